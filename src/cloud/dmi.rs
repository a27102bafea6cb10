//! What the firmware says about this machine. Needs no network.

use std::path::Path;

use crate::files;

pub fn field(name: &str) -> Option<String> {
    read(&Path::new("/sys/class/dmi/id").join(name))
}

fn read(path: &Path) -> Option<String> {
    files::read_utf8(path)
        .ok()
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty())
}

pub fn is_ec2() -> bool {
    field("sys_vendor").is_some_and(|vendor| vendor == "Amazon EC2") || is_ec2_on_xen()
}

/// Older instance types, whose disks show no serial.
pub fn is_ec2_on_xen() -> bool {
    let by_uuid =
        read(Path::new("/sys/hypervisor/uuid")).is_some_and(|uuid| uuid.starts_with("ec2"));
    let by_bios = field("sys_vendor").is_some_and(|vendor| vendor == "Xen")
        && field("bios_version").is_some_and(|version| version.contains("amazon"));
    by_uuid || by_bios
}

pub fn is_openstack() -> bool {
    const NOVA: [&str; 2] = ["OpenStack Nova", "OpenStack Compute"];
    const RESELLERS: [&str; 3] = ["OpenTelekomCloud", "HUAWEICLOUD", "SAP CCloud VM"];
    let is_any =
        |name, values: &[&str]| field(name).is_some_and(|value| values.contains(&value.as_str()));
    is_any("sys_vendor", &["OpenStack Foundation"])
        || is_any("product_name", &NOVA)
        || is_any("chassis_asset_tag", &[NOVA.as_slice(), &RESELLERS].concat())
}

/// Differs between machines, even those made from one image.
pub fn machine_id() -> Option<String> {
    field("board_asset_tag")
        .filter(|tag| tag.starts_with("i-"))
        .or_else(|| field("product_uuid"))
}
