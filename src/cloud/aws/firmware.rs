//! Whether this machine is an EC2 instance, by its firmware.

use std::path::Path;

use crate::cloud::dmi;

pub(crate) fn is_ec2() -> bool {
    dmi::field("sys_vendor").is_some_and(|vendor| vendor == "Amazon EC2") || is_ec2_on_xen()
}

/// Older instance types run on Xen, where disks show no serial.
pub(crate) fn is_ec2_on_xen() -> bool {
    let by_uuid =
        dmi::read(Path::new("/sys/hypervisor/uuid")).is_some_and(|uuid| uuid.starts_with("ec2"));
    let by_bios = dmi::field("sys_vendor").is_some_and(|vendor| vendor == "Xen")
        && dmi::field("bios_version").is_some_and(|version| version.contains("amazon"));
    by_uuid || by_bios
}
