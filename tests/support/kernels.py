"""The tiny guests whose kernels are older and newer than Debian 12's."""

from support.vm import tiny


def prepare() -> None:
    tiny.LINUX_5_10.images()
    tiny.LINUX_6_12.images()
