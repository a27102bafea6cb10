#!/bin/sh
# bootstrap.sh DIR: unpack into DIR a Debian 13 that has what the etcd module expects of its image.
set -eu
tree=$1

packages="linux-image-cloud-amd64 systemd systemd-sysv udev dbus kmod iproute2 procps e2fsprogs
    curl ca-certificates cloud-init sudo prometheus-node-exporter"

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)

# etcd is only downloaded, into a repository on the guest's disk, since the user-data installs it.
# shellcheck disable=SC2016,SC2086
INITRD=No unshare --mount mmdebstrap --mode=root --variant=apt --architectures=amd64 \
    --include="$(echo $packages | tr ' ' ,)" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='mkdir -p "$1/srv/apt" && cd "$1/srv/apt" &&
        APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download etcd-server etcd-client' \
    trixie "$tree" ${mirror:+"$mirror"}
