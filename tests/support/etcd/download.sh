#!/bin/sh
# download.sh SUITE DIR: unpack that Debian release's etcd into DIR. The host's package lists are not touched.
set -eu
suite=$1 tree=$2
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keyring target=Packages] ${mirror:-http://deb.debian.org/debian} $suite main" >sources.list
mkdir -p lists/partial
set -- -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists" \
    -o "Dir::Cache=$work" -o Dir::State::Status=/dev/null -o APT::Sandbox::User=root
apt-get "$@" update
apt-get "$@" download etcd-server etcd-client
for package in *.deb; do dpkg-deb --extract "$package" "$tree"; done
