#!/bin/sh
# The packages run this before they are removed. dracut builds no image if its settings ask for a module
# that is missing, unless they also omit it. The next kernel would then not boot.
grep -qsE '^[^#]*add_dracutmodules.*volinit' /etc/dracut.conf /etc/dracut.conf.d/*.conf || exit 0
mkdir -p /etc/dracut.conf.d
cat >/etc/dracut.conf.d/zz-volinit-removed.conf <<'END'
# volinit was removed while add_dracutmodules named it. Delete this file once it no longer does.
[ -e /usr/lib/dracut/modules.d/90volinit/module-setup.sh ] || omit_dracutmodules+=" volinit "
END
