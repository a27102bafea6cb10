#!/bin/sh
# bootstrap.sh DIR: unpack a small Debian 12 system into DIR. Every guest is made from it.
set -eu
tree=$1

packages="linux-image-cloud-amd64 systemd systemd-sysv udev dbus kmod iproute2 procps
    e2fsprogs xfsprogs btrfs-progs cryptsetup-bin busybox-static curl ca-certificates
    cloud-init initramfs-tools dracut-core dracut-network iputils-arping etcd-client"

# On a host that is not Debian this is empty, and mmdebstrap picks its own mirror.
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)

# etcd-server is only downloaded, into a repository on the guest's disk: the user-data
# examples install it themselves. So is PostgreSQL, less the large libraries that only its
# JIT compiler loads. INITRD=No spares the kernel package its initramfs.
# shellcheck disable=SC2016,SC2086
INITRD=No unshare --mount mmdebstrap --mode=root --variant=apt --architectures=amd64 \
    --include="$(echo $packages | tr ' ' ,)" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/i18n/*' \
    --customize-hook='mkdir -p "$1/srv/apt" && cd "$1/srv/apt" &&
        APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download etcd-server' \
    --customize-hook='mkdir -p "$1/srv/postgresql/partial" && cd "$1/srv/postgresql" &&
        APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only \
            --no-install-recommends --option Dir::Cache::Archives="$PWD" postgresql-15 &&
        rm libllvm*.deb libz3*.deb' \
    bookworm "$tree" ${mirror:+"$mirror"}
