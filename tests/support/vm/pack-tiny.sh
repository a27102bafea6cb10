#!/bin/sh
# pack-tiny.sh TREE DIR BUSYBOX: write the kernel of a Debian tree, and a tiny initramfs for it, into DIR.
# The tree may be of another architecture, so BUSYBOX, which runs on this machine, names the applets.
set -eu
tree=$1 into=$2 busybox=$3
guest=$(realpath "$(dirname "$0")/guest")
mkdir "$into/root"
cd "$into/root"
mkdir -p bin sbin dev etc lib proc run sys tmp usr/bin usr/sbin
ln -s lib lib64

# Releases differ in whether their files are under /usr.
in_tree() {
    for path in "$tree"/usr/sbin/"$1" "$tree"/sbin/"$1" "$tree"/usr/bin/"$1" "$tree"/bin/"$1" \
        "$tree"/usr/lib/*-linux-gnu/"$1" "$tree"/lib/*-linux-gnu/"$1"; do
        if [ -f "$path" ]; then echo "$path" && return; fi
    done
    echo "$tree has no $1" >&2
    return 1
}

copy_with_libraries() {
    [ ! -e "$2/$1" ] || return 0
    cp -L "$(in_tree "$1")" "$2/$1"
    for library in $(readelf --dynamic "$2/$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
        copy_with_libraries "$library" lib
    done
}

cp "$(in_tree busybox)" bin/
for applet in $("$busybox" --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
ln -s ../bin/busybox sbin/modprobe
cp "$guest/agent" "$guest/network-up" usr/bin/
cp "$guest/tiny-init" init
echo root:x:0:0::/:/bin/sh >etc/passwd
echo root:x:0: >etc/group
cp "$tree/etc/mke2fs.conf" etc/
ln -s /proc/mounts etc/mtab
mknod dev/console c 5 1

for program in mkfs.ext4 e2fsck dumpe2fs mkfs.xfs mkfs.btrfs cryptsetup; do
    copy_with_libraries $program usr/sbin
done
# For cryptsetup's threads, and for a volinit that was built for the host, with glibc.
for library in libgcc_s.so.1 libm.so.6; do copy_with_libraries $library lib; done

version=$(basename "$tree"/boot/vmlinuz-* | cut -d - -f 2-)
cp "$tree/boot/vmlinuz-$version" "$into/kernel"
mkdir -p "$into/all/lib/modules" "lib/modules/$version"
cp -r "$(find "$tree/usr/lib/modules" "$tree/lib/modules" -maxdepth 1 -name "$version" -print -quit 2>/dev/null)" \
    "$into/all/lib/modules/"
depmod --basedir "$into/all" "$version"
for module in virtio_pci virtio_net virtio_blk virtio_scsi sd_mod sr_mod ata_piix isofs vfat \
    nls_cp437 nls_ascii nls_utf8 xfs btrfs loop dm-crypt xts ecb aesni-intel aes-ce-blk; do
    # No kernel has them all.
    modprobe --dirname "$into/all" --set-version "$version" --show-depends --quiet $module || true
done | awk '$1 == "insmod" { print $2 }' | sort -u | xargs cp -t "lib/modules/$version"
find lib/modules -name '*.xz' -exec unxz {} +
cp "$into/all/lib/modules/$version"/modules.builtin* "$into/all/lib/modules/$version/modules.order" "lib/modules/$version/"
depmod --basedir . "$version"

find . | cpio --quiet --create --format=newc >"$into/tiny.cpio"
rm -r "$into/root" "$into/all"
