//! NVMe disks that all have one serial, and say their names only when they are asked.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use serde_json::Value;

use super::ioctl;
use super::sysfs::Block;

/// Both the model and the serial of such a disk's controller.
const CONTROLLER: &str = "nvme_card-pd";
/// Where the vendor's own part of Identify Namespace begins.
const VENDORS_PART: usize = 384;

pub(super) fn must_be_asked(disk: &Block) -> bool {
    ["device/model", "device/serial"]
        .iter()
        .any(|attribute| disk.text(attribute).as_deref() == Some(CONTROLLER))
}

/// The name of whichever disk has this node now. `None` for a disk of another kind.
pub(super) fn name_at(disk: &Block) -> io::Result<Option<String>> {
    if !must_be_asked(disk) {
        return Ok(None);
    }
    name_of(File::open(disk.node())?)
}

/// The name of an open disk that [`must_be_asked`].
pub(super) fn name_of(disk: impl AsFd) -> io::Result<Option<String>> {
    Ok(name_in(&ioctl::identify_namespace(disk)?))
}

fn name_in(identity: &[u8]) -> Option<String> {
    let mut texts = identity.get(VENDORS_PART..)?.split(|byte| *byte == 0);
    let facts: Value = serde_json::from_str(str::from_utf8(texts.next()?).ok()?).ok()?;
    facts["device_name"].as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(vendors_part: &[u8]) -> Option<String> {
        let mut identity = [&[0xff; VENDORS_PART], vendors_part].concat();
        identity.resize(4096, 0);
        name_in(&identity)
    }

    #[test]
    fn the_name_is_read_from_the_vendors_json() {
        for text in [
            r#"{"device_name":"etcd_main","disk_type":"PERSISTENT"}"#,
            "{\"a\":{\"device_name\":\"other\"}, \"device_name\": \"etcd_main\"}\n\0left over",
        ] {
            assert_eq!(name(text.as_bytes()).as_deref(), Some("etcd_main"));
        }
    }

    #[test]
    fn anything_else_names_no_disk() {
        for bytes in [
            &b""[..],
            b"etcd_main",
            br#"{"device_name":"etcd_main"#,
            br#"{"device_name":7}"#,
            br#"["device_name"]"#,
            &[b'['; 3712],
            &[0xff; 3712],
        ] {
            assert_eq!(name(bytes), None);
        }
    }
}
