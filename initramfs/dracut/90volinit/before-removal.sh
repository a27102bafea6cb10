#!/bin/sh
# The packages run this before they are removed. dracut builds no image if its settings ask for a module
# that is missing, and the next kernel would then not boot. To omit it helps only against add_dracutmodules.
grep -qsE '^([^#]*add_|[[:space:]]*)dracutmodules.*volinit' /etc/dracut.conf /etc/dracut.conf.d/*.conf || exit 0
mkdir -p /etc/dracut.conf.d
cat >/etc/dracut.conf.d/zz-volinit-removed.conf <<'END'
# volinit was removed while dracut's settings named it. Delete this file once they no longer do.
if [ ! -e /usr/lib/dracut/modules.d/90volinit/module-setup.sh ]; then
    omit_dracutmodules+=" volinit "
    force_add_dracutmodules=${force_add_dracutmodules//volinit/}
    dracutmodules=${dracutmodules//volinit/}
fi
END
