#!/bin/sh
# unpack.sh DIR SUITE ARCH: unpack a Debian release's kernel and disk tools into DIR. None of them is run.
set -eu
tree=$1 suite=$2 arch=$3

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)

# Most of what the kernel and xfsprogs depend on is of no use here, so they are fetched alone.
# shellcheck disable=SC2016
unshare --mount mmdebstrap --mode=root --variant=extract --architectures="$arch" \
    --include=busybox-static,e2fsprogs,btrfs-progs,cryptsetup-bin,libinih1,liburcu-dev \
    --extract-hook='export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG && cd "$1" &&
        image=$(apt-cache depends linux-image-cloud-'"$arch"' | sed -n "s/ *Depends: //p") &&
        apt-get download xfsprogs $image &&
        for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink; done' \
    "$suite" "$tree" ${mirror:+"$mirror"}
