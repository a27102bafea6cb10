//! What the firmware says about this machine. Needs no network.

use std::path::Path;

use crate::files;

pub(crate) fn field(name: &str) -> Option<String> {
    read(&Path::new("/sys/class/dmi/id").join(name))
}

/// A one-line file of sysfs, unless it is missing or empty.
pub(crate) fn read(path: &Path) -> Option<String> {
    files::read_utf8(path)
        .ok()
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty())
}

/// A name that differs between machines, even those made from one image.
pub(crate) fn machine_id() -> Option<String> {
    field("board_asset_tag")
        .filter(|tag| tag.starts_with("i-"))
        .or_else(|| field("product_uuid"))
}
