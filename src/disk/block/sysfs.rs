//! What the kernel says about block devices.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Dev, major, makedev, minor};

use crate::identity::ScsiName;

pub(in crate::disk) const DISKS: &str = "/sys/block";
const MAX_ATTRIBUTE_BYTES: usize = 4096;

/// A whole disk or a partition, by its directory in sysfs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Block(PathBuf);

impl Block {
    pub(crate) fn disks() -> impl Iterator<Item = Self> {
        entries(Path::new(DISKS)).map(Self)
    }

    pub(crate) fn disk_named(name: &str) -> Self {
        Self(Path::new(DISKS).join(name))
    }

    pub(crate) fn numbered(number: Dev) -> Option<Self> {
        let link = format!("/sys/dev/block/{}:{}", major(number), minor(number));
        let place = fs::read_link(&link).ok()?;
        // Blocks are compared by path, so every one is spelled as under /sys/block.
        let mut path = PathBuf::from(DISKS);
        if Self(link.into()).partition_number().is_some() {
            path.push(place.parent()?.file_name()?);
        }
        Some(Self(path.join(place.file_name()?)))
    }

    /// The disk or partition that the kernel calls as `node` is called.
    pub(crate) fn named_as(node: &Path) -> Option<Self> {
        let name = node.strip_prefix("/dev").ok()?;
        let class = Self(Path::new("/sys/class/block").join(name));
        Self::numbered(class.number()?)
    }

    /// Whether the kernel still lists the disk, but has given up on it.
    pub(crate) fn is_out_of_service(&self) -> bool {
        let state = self.text("device/state").unwrap_or_default();
        ["offline", "dead"].contains(&&*state) || self.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text("size").as_deref() == Some("0")
    }

    pub(crate) fn name(&self) -> String {
        self.0
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub(crate) fn node(&self) -> PathBuf {
        Path::new("/dev").join(self.name().replace('!', "/"))
    }

    pub(crate) fn number(&self) -> Option<Dev> {
        parse_number(&self.text("dev")?)
    }

    pub(crate) fn partition_number(&self) -> Option<u32> {
        self.text("partition")?.parse().ok()
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = Self> + use<> {
        let own = self.name();
        let children = entries_named(&self.0, |name| name.starts_with(&own));
        let children = children.into_iter().map(Self);
        children.filter(|child| child.partition_number().is_some())
    }

    pub(crate) fn whole_disk(&self) -> Self {
        match self.0.parent() {
            Some(disk) if self.partition_number().is_some() => Self(disk.to_owned()),
            _ => self.clone(),
        }
    }

    /// The device mapper or RAID devices that are built on this one.
    pub(crate) fn holders(&self) -> impl Iterator<Item = String> + use<> {
        entries(&self.0.join("holders")).map(|holder| Self(holder).name())
    }

    /// The device that a mapping is built on. One that has only taken the name of a lost disk does not hold it.
    pub(super) fn below(&self) -> Option<Self> {
        let name = Self(entries(&self.0.join("slaves")).next()?).name();
        let below = Self::named_as(&Path::new("/dev").join(name))?;
        let is_held = below.holders().any(|holder| holder == self.name());
        is_held.then_some(below)
    }

    /// The serial number, from wherever virtio, NVMe or SCSI keeps it.
    pub(crate) fn serial(&self) -> Option<String> {
        self.text("serial")
            .or_else(|| self.text("device/serial"))
            .or_else(|| self.scsi_page("device/vpd_pg80"))
    }

    /// The serial, the world-wide name and SCSI's other designators.
    pub(super) fn ids(&self) -> Vec<String> {
        let ids = [
            self.serial(),
            self.text("device/wwid"),
            self.scsi_page("device/vpd_pg83"),
        ];
        ids.into_iter().flatten().collect()
    }

    /// Whether no hardware is behind it, as with a loop device.
    pub(super) fn is_virtual(&self) -> bool {
        !self.0.join("device").exists() && !self.0.join("serial").exists()
    }

    pub(crate) fn scsi_name(&self) -> Option<ScsiName> {
        let designator = self
            .bytes("device/vpd_pg83")
            .and_then(|page| vendors_designator(&page));
        Some(ScsiName {
            vendor: self.text("device/vendor")?,
            model: self.text("device/model")?,
            name: designator.or_else(|| self.scsi_page("device/vpd_pg80"))?,
        })
    }

    /// An attribute without its padding, unless it is missing or empty.
    pub(crate) fn text(&self, attribute: &str) -> Option<String> {
        trimmed(&self.bytes(attribute)?)
    }

    /// Asks a SCSI disk for its size again. Other drivers have no such file, and learn of a change by themselves.
    pub(crate) fn rescan(&self) {
        poke(&self.0.join("device/rescan"), "1");
    }

    /// Has udev read the device again, or for the first time if it has missed its arrival.
    pub(crate) fn announce(&self) {
        let entry = format!("b{}", self.text("dev").unwrap_or_default());
        let database = Path::new("/run/udev/data");
        let is_news = database.exists() && !database.join(entry).exists();
        poke(
            &self.0.join("uevent"),
            if is_news { "add" } else { "change" },
        );
    }

    /// The devices of the mounted btrfs that this one is a part of.
    pub(crate) fn btrfs_members(&self) -> Vec<Dev> {
        let mut lists = entries(Path::new("/sys/fs/btrfs")).map(|fs| fs.join("devices"));
        let Some(list) = lists.find(|list| list.join(self.name()).exists()) else {
            return Vec::new();
        };
        entries(&list)
            .filter_map(|member| Self(member).number())
            .collect()
    }

    fn scsi_page(&self, attribute: &str) -> Option<String> {
        trimmed(self.bytes(attribute)?.get(4..)?)
    }

    fn bytes(&self, attribute: &str) -> Option<Vec<u8>> {
        let mut bytes = [0; MAX_ATTRIBUTE_BYTES];
        // sysfs gives all of an attribute at once.
        let length = File::open(self.0.join(attribute))
            .ok()?
            .read(&mut bytes)
            .ok()?;
        Some(bytes[..length].to_vec())
    }
}

/// Some hypervisors add a SCSI disk without telling the guest.
pub(crate) fn rescan_scsi_hosts() {
    for host in entries(Path::new("/sys/class/scsi_host")) {
        // Scanning an ATA port resets its link, and no cloud adds volumes there.
        let driver = Block(host.clone()).text("proc_name").unwrap_or_default();
        if !driver.contains("ata") && driver != "ahci" {
            poke(&host.join("scan"), "- - -");
        }
    }
}

/// The descriptor of page 0x83 that is in ASCII (code set 2) and in the vendor's own form (type 0).
fn vendors_designator(page: &[u8]) -> Option<String> {
    let mut rest = page.get(4..)?;
    loop {
        let (&[code_set, kind, _, length], after) = rest.split_first_chunk()?;
        let (designator, after) = after.split_at_checked(length.into())?;
        if code_set & 0xf == 2 && kind & 0x3f == 0 {
            return trimmed(designator);
        }
        rest = after;
    }
}

/// `MAJOR:MINOR`.
pub(crate) fn parse_number(text: &str) -> Option<Dev> {
    let (major, minor) = text.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// The paths in a directory. One that cannot be read is as good as empty.
pub(crate) fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Like [`entries`], but it spares making a path for those that are not wanted.
pub(super) fn entries_named(directory: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let wanted = entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    wanted.map(|entry| entry.path()).collect()
}

fn poke(path: &Path, request: &str) {
    if path.exists()
        && let Err(cause) = fs::write(path, request)
    {
        log::debug!("cannot write to {}: {cause}", path.display());
    }
}

fn trimmed(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    Some(
        text.trim_matches(|c: char| c == '\0' || c.is_whitespace())
            .to_owned(),
    )
    .filter(|text| !text.is_empty())
}
