#!/bin/bash
# Puts volinit, its config, and the programs and modules that it needs into the image.
# dracut sets the variables that this file does not.
# shellcheck disable=SC2154

# The switch is volinit's own, so that dracut's settings still work once this module is gone.
check() {
    [[ ${volinit:-} == yes ]] || return 255
    # dracut would otherwise leave it out, and succeed, if the network module is missing.
    add_dracutmodules+=" volinit "
}

# kdump builds its image with the same settings. After a panic it must save the dump, and wait for nothing.
volinit_is_for_kdump() {
    [[ ${IN_KDUMP:-} == 1 || " $add_dracutmodules $force_add_dracutmodules " == *" kdumpbase "* ]]
}

depends() {
    volinit_is_for_kdump || echo network
}

# dracut ignores what these functions return, so a failure has to end it.
volinit_fail() {
    dfatal "volinit: $*"
    exit 1
}

volinit_path() {
    echo "/usr/local/sbin:/usr/local/bin:$PATH"
}

volinit_find() {
    PATH=$(volinit_path) type -P "$1"
}

# Sets `needs` to the names of one kind of thing.
volinit_needs() {
    local program all
    program=$(volinit_find volinit) || volinit_fail "volinit is not installed"
    # shellcheck disable=SC2086
    all=$(PATH=$(volinit_path) "$program" initramfs needs $volinit_fs) ||
        volinit_fail "correct the config, then build the image again"
    mapfile -t needs < <(sed -n "s/^$1 //p" <<<"$all")
}

volinit_set_up_networkd() {
    local drop_ins=$initdir/etc/systemd/system/systemd-networkd-wait-online.service.d
    # Before version 103, dracut leaves networkd idle unless ip= configures an interface.
    if [[ -z $(find "$initdir" -name '*dracut-default.network') ]]; then
        inst_simple "$moddir/dhcp.network" /usr/lib/systemd/network/zz-volinit.network
    fi
    # A second interface may have no DHCP server.
    mkdir -p "$drop_ins"
    printf '[Service]\nExecStart=\nExecStart=%s/systemd-networkd-wait-online --any\n' "$systemdutildir" \
        >"$drop_ins/zz-volinit.conf"
}

installkernel() {
    volinit_is_for_kdump && return 0
    local needs name
    volinit_needs module
    for name in "${needs[@]}"; do
        hostonly='' instmods -c "$name" || volinit_fail "kernel $kernel has no $name module"
    done
    volinit_needs optional-module
    hostonly='' instmods "${needs[@]}"
}

install() {
    volinit_is_for_kdump && return 0
    local needs name path
    volinit_needs program
    for name in volinit "${needs[@]}"; do
        path=$(volinit_find "$name") || volinit_fail "$name is not installed, and the initramfs needs it"
        [[ $name == /* ]] || name=/usr/sbin/$name
        inst_binary "$path" "$name" || volinit_fail "cannot copy $path"
    done
    if [[ " ${needs[*]} " == *" dmsetup "* ]]; then
        inst_simple "$moddir/11-volinit.rules" /etc/udev/rules.d/11-volinit.rules
    fi
    volinit_needs file
    for name in "${needs[@]}"; do
        inst_simple "$name" || volinit_fail "cannot copy $name"
    done

    mkdir -p "$initdir/etc/cmdline.d"
    echo rd.neednet=1 >"$initdir/etc/cmdline.d/90volinit.conf"
    if dracut_module_included systemd-networkd; then volinit_set_up_networkd; fi
    inst_multiple ip sed sleep
    inst_hook pre-pivot 50 "$moddir/volinit-up.sh"
}
