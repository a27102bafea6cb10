#!/bin/sh
# Mounts the volumes under the new root, before the switch. dracut sources this file.
# shellcheck source=/dev/null

# systemd-networkd and NetworkManager learn the name servers, but may leave /etc/resolv.conf
# to a resolver that the image lacks.
volinit_name_servers() {
    sed -n '/^nameserver /p' /run/NetworkManager/resolv.conf
    sed -n '/^DNS=./{s/^DNS=/ /; s/ /\nnameserver /g; p}' /run/systemd/netif/state
} 2>/dev/null

# Gives up after 30 s: a volume that is still attached needs no network.
volinit_wait_for_dns() (
    tries=150
    while [ ! -s /etc/resolv.conf ] && [ $((tries -= 1)) -gt 0 ]; do
        servers=$(volinit_name_servers)
        if [ -n "$servers" ]; then
            rm -f /etc/resolv.conf
            echo "$servers" >/etc/resolv.conf
        else
            sleep 0.2
        fi
    done
)

volinit_up() (
    volinit_wait_for_dns
    set -a
    [ ! -e /etc/default/volinit ] || . /etc/default/volinit
    exec volinit initramfs up --root "$NEWROOT"
)

# volinit's own rd.neednet is one of them.
volinit_others_need_the_network() {
    [ -n "${netroot:-}$(getargs ip=)" ] || [ "$(getargs rd.neednet | sed -n '$=')" != 1 ]
}

# NetworkManager would keep the connection that it finds, in place of the machine's own settings.
volinit_release_network() {
    for volinit_name in nm-initrd NetworkManager-initrd NetworkManager; do
        systemctl stop "$volinit_name.service"
    done 2>/dev/null
    systemctl stop systemd-networkd.socket systemd-networkd.service 2>/dev/null
    rm -rf /run/NetworkManager/system-connections /run/NetworkManager/devices /run/systemd/network/*dracut*
    for volinit_name in /sys/class/net/*/device; do
        [ -e "$volinit_name" ] || continue
        volinit_name=${volinit_name%/device}
        ip address flush dev "${volinit_name##*/}"
        ip link set "${volinit_name##*/}" down
    done
}

# A crash kernel has only its dump to save.
if [ ! -e /proc/vmcore ]; then
    until volinit_up; do
        emergency_shell -n volinit "volinit could not mount a volume; see above. Leave the shell to try again."
    done
    volinit_others_need_the_network || volinit_release_network
fi
