"""The commands of the two tools that build an initramfs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tool:
    enable: str
    build: str
    list: str
    extras: str
    emergency: str


INITRAMFS_TOOLS = Tool(
    enable="echo VOLINIT=y >>/etc/initramfs-tools/conf.d/volinit",
    build="COMPRESSLEVEL=1 mkinitramfs -c gzip -o /boot/image $(ls /lib/modules)",
    list="lsinitramfs /boot/image",
    extras="printf 'VOLINIT_FS=xfs\\nVOLINIT_FILES=/etc/ca.pem\\n' >>/etc/initramfs-tools/conf.d/volinit",
    emergency="(initramfs)",
)
DRACUT = Tool(
    enable="echo volinit=yes >/etc/dracut.conf.d/volinit.conf",
    build="dracut --no-compress --nostrip --no-hostonly --force /boot/image $(ls /lib/modules)",
    list="lsinitrd /boot/image",
    extras="""echo 'volinit_fs=xfs install_items+=" /etc/ca.pem "' >>/etc/dracut.conf.d/volinit.conf""",
    emergency="Entering emergency mode",
)
