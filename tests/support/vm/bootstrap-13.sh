#!/bin/sh
# bootstrap-13.sh DIR AGENT: unpack a small Debian 13 system into DIR, with the test's agent.
set -eu
tree=$1

packages="linux-image-cloud-amd64 systemd systemd-sysv udev dbus kmod iproute2 procps e2fsprogs
    dracut-core dracut-network network-manager iputils-arping selinux-policy-default policycoreutils redis-server"

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)

# shellcheck disable=SC2086
INITRD=No unshare --mount mmdebstrap --mode=root --variant=apt --architectures=amd64 \
    --include="$(echo $packages | tr ' ' ,)" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    trixie "$tree" ${mirror:+"$mirror"}

install "$2" "$tree/usr/bin/agent"
cd "$tree"
echo guest >etc/hostname
printf '127.0.0.1 localhost guest\n' >etc/hosts
echo "nameserver 10.0.2.3" >etc/resolv.conf
echo 0123456789abcdef0123456789abcdef >etc/machine-id
echo "/dev/disk/by-partuuid/0badd15c-01 / ext4 defaults 0 0" >etc/fstab
cat >etc/systemd/system/agent.service <<END
[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
[Service]
ExecStart=/usr/bin/agent
[Install]
WantedBy=sysinit.target
END
chroot . systemctl --quiet enable agent.service
chroot . systemctl --quiet disable redis-server.service
chroot . systemctl --quiet mask timers.target e2scrub_reap.service getty.target systemd-logind.service
