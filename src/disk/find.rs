//! Finds the block device that is a volume. Kernel names change between boots, so they are the last resort.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::device::{Device, number_at};
use super::sys;
use super::sysfs::{self, Block};
use crate::error::{Error, Exit, Result};

pub(super) const BY_ID: &str = "/dev/disk/by-id";
/// virtio cuts a serial to this length.
const SHORT_SERIAL: usize = 20;
const UUID_LENGTH: usize = 36;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Locator {
    /// By the kernel's serial, or by a link in /dev/disk/by-id if the device has none.
    Serial,
    /// The loop device on this image.
    BackingFile(PathBuf),
    /// As `Serial`, and failing that the device at `path`, provided that it has no serial.
    Name { path: PathBuf, may_format: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub volume_id: String,
    pub locator: Locator,
}

pub(super) enum Lookup {
    Found(Device),
    /// The kernel lists it, but it cannot be opened or has no size yet.
    Arriving,
    Absent,
}

pub fn find(identity: &Identity) -> Result<Option<Device>> {
    Ok(match search(identity)? {
        Lookup::Found(device) => Some(device),
        Lookup::Arriving | Lookup::Absent => None,
    })
}

/// The first of these volumes that a serial or a link names, from one pass over the disks. [`find`] can confirm it.
pub fn first_present<'a>(volume_ids: &[&'a str]) -> Option<&'a str> {
    let mut texts: Vec<String> = Block::disks()
        .flat_map(|disk| ids_of(&disk).collect::<Vec<_>>())
        .collect();
    let links = sysfs::entries(Path::new(BY_ID)).filter(|link| disk_without_serial(link).is_some());
    texts.extend(links.map(|link| link_name(&link)));
    volume_ids
        .iter()
        .copied()
        .find(|id| texts.iter().any(|text| carries(text, id)))
}

fn ids_of(block: &Block) -> impl Iterator<Item = String> {
    block.serial().into_iter().chain(block.other_ids())
}

pub(super) fn search(identity: &Identity) -> Result<Lookup> {
    let id = &identity.volume_id;
    let mut may_format = true;
    let mut blocks: Vec<Block> = Block::disks()
        .filter(|block| identity.is_shown_by(block))
        .collect();
    if blocks.is_empty() {
        blocks = identity.linked();
    }
    if let (
        true,
        Locator::Name {
            may_format: trusted,
            ..
        },
    ) = (blocks.is_empty(), &identity.locator)
    {
        may_format = *trusted;
        blocks.extend(identity.named());
    }

    let mut outcome = Lookup::Absent;
    for block in blocks {
        let device = match Device::open(block.clone(), id, may_format) {
            Ok(device) => device,
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                let what = format!("cannot open {} for {id}: {cause}", block.node().display());
                return Err(Error::new(Exit::Other, what)
                    .fix("Run volinit as root, with access to the host's devices"));
            }
            Err(cause) => {
                log::debug!("{} is not ready: {cause}", block.node().display());
                outcome = outcome.or_arriving();
                continue;
            }
        };
        // The name could have passed to another disk before it was opened. It cannot now.
        if !identity.is(&device) {
            continue;
        }
        outcome = match outcome {
            outcome if device.size_bytes()? == 0 => outcome.or_arriving(),
            Lookup::Found(first) => {
                let (first, second) = (first.path().display(), device.path().display());
                return Err(Error::new(
                    Exit::Refused,
                    format!("both {first} and {second} claim to be {id}"),
                )
                .fix("volinit will not guess; detach the one that is not"));
            }
            _ => Lookup::Found(device),
        };
    }
    Ok(outcome)
}

impl Lookup {
    fn or_arriving(self) -> Self {
        if let Self::Found(_) = self {
            self
        } else {
            Self::Arriving
        }
    }
}

impl Identity {
    /// Whether an open device is this volume.
    pub fn is(&self, device: &Device) -> bool {
        let block = device.block();
        match &self.locator {
            // Two mount namespaces can have different files at one path.
            Locator::BackingFile(image) => image
                .metadata()
                .is_ok_and(|image| sys::loop_backing(device) == Ok((image.dev(), image.ino()))),
            _ => {
                self.is_shown_by(block)
                    || self.linked().contains(block)
                    || self.named().as_ref() == Some(block)
            }
        }
    }

    /// Whether the kernel itself ties `block` to the volume.
    pub(super) fn is_shown_by(&self, block: &Block) -> bool {
        let matches = match &self.locator {
            Locator::BackingFile(image) => {
                let image = image.canonicalize().unwrap_or_default();
                backing_file(block).is_some_and(|file| file.file_name() == image.file_name())
            }
            _ => ids_of(block).any(|text| carries(&text, &self.volume_id)),
        };
        // NVMe multipath lists each path as a hidden disk with the same serial.
        matches && block.text("hidden").as_deref() != Some("1")
    }

    /// Disks with no serial that a link ties to the volume. udev's links can be stale, so a serial overrules them.
    pub(super) fn linked(&self) -> Vec<Block> {
        if let Locator::BackingFile(_) = self.locator {
            return Vec::new();
        }
        let links = sysfs::entries(Path::new(BY_ID))
            .filter(|link| carries(&link_name(link), &self.volume_id));
        let mut blocks: Vec<Block> = links
            .filter_map(|link| disk_without_serial(&link))
            .collect();
        blocks.sort_by_key(Block::name);
        blocks.dedup();
        blocks
    }

    pub(super) fn named(&self) -> Option<Block> {
        let Locator::Name { path, .. } = &self.locator else {
            return None;
        };
        // Xen's driver calls sdf xvdf.
        let on_xen = path
            .to_str()
            .and_then(|path| path.strip_prefix("/dev/sd"))
            .map(|rest| format!("/dev/xvd{rest}"));
        on_xen
            .and_then(|path| disk_without_serial(path.as_ref()))
            .or_else(|| disk_without_serial(path))
    }
}

fn disk_without_serial(path: &Path) -> Option<Block> {
    Block::numbered(number_at(path)?)
        .filter(|block| block.partition_number().is_none() && block.serial().is_none())
}

fn link_name(link: &Path) -> String {
    link.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

pub(super) fn backing_file(block: &Block) -> Option<PathBuf> {
    block.text("loop/backing_file").map(PathBuf::from)
}

/// The volume that a disk is, if its serial or a link gives the whole ID.
pub(super) fn volume_id_of(block: &Block) -> Option<String> {
    match block.serial() {
        Some(serial) => whole_id_in(&serial),
        None => sysfs::entries(Path::new(BY_ID))
            .filter(|link| number_at(link).is_some_and(|number| block.number() == Some(number)))
            .find_map(|link| whole_id_in(&link_name(&link))),
    }
}

fn whole_id_in(text: &str) -> Option<String> {
    let ebs = text.match_indices("vol").find_map(|(at, _)| {
        let digits = text[at + 3..]
            .trim_start_matches('-')
            .split(|c: char| !c.is_ascii_alphanumeric())
            .next()?;
        let is_id =
            matches!(digits.len(), 8 | 17) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_id.then(|| format!("vol-{digits}"))
    });
    let uuid = || {
        (0..text.len())
            .filter_map(|at| text.get(at..at + UUID_LENGTH))
            .find(|part| is_uuid(part))
    };
    ebs.or_else(|| uuid().map(str::to_owned))
}

fn is_uuid(text: &str) -> bool {
    let fits = |(at, byte): (usize, u8)| {
        if matches!(at, 8 | 13 | 18 | 23) {
            byte == b'-'
        } else {
            byte.is_ascii_hexdigit()
        }
    };
    text.len() == UUID_LENGTH && text.bytes().enumerate().all(fits)
}

/// Whether a serial, a world-wide name or a link's name holds the ID as a word of its own.
fn carries(text: &str, volume_id: &str) -> bool {
    let (text, id) = (text.to_ascii_lowercase(), volume_id.to_ascii_lowercase());
    let short = id.get(..SHORT_SERIAL).filter(|_| is_uuid(&id));
    let forms = [Some(id.as_str()), Some(&id.replace('-', "")), short]
        .map(|form| form.unwrap_or("").to_owned());
    forms.iter().filter(|form| !form.is_empty()).any(|form| {
        text.match_indices(form).any(|(at, _)| {
            let (before, after) = (&text[..at], &text[at + form.len()..]);
            let starts = !before.ends_with(|c: char| c.is_ascii_alphanumeric())
                || ["wwn-0x", "scsi-3"].contains(&before);
            starts && !after.starts_with(|c: char| c.is_ascii_alphanumeric())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const EBS: &str = "vol-0123456789abcdef0";
    const CINDER: &str = "6a1b2c3d-1111-4222-8333-444455556666";

    #[test]
    fn every_known_form_of_an_id_is_recognised() {
        for (text, id) in [
            ("vol0123456789abcdef0", EBS),
            ("vol-0123456789abcdef0", EBS),
            (
                "nvme-Amazon_Elastic_Block_Store_vol0123456789abcdef0-ns-1",
                EBS,
            ),
            ("6a1b2c3d-1111-4222-8", CINDER),
            ("virtio-6a1b2c3d-1111-4222-8", CINDER),
            (
                "scsi-0QEMU_QEMU_HARDDISK_6a1b2c3d-1111-4222-8333-444455556666",
                CINDER,
            ),
            ("naa.6A1B2C3D111142228333444455556666", CINDER),
            ("wwn-0x6a1b2c3d111142228333444455556666", CINDER),
        ] {
            assert!(carries(text, id), "{text}");
            assert!(whole_id_in(text).is_none_or(|found| found == id), "{text}");
        }
    }

    #[test]
    fn a_shared_prefix_is_another_volume() {
        for (text, id) in [
            ("vol0123456789abcdef0", "vol-01234567"),
            ("vol-0123456789abcdef", EBS),
            ("6a1b2c3d-1111-4222-8333-000000000000", CINDER),
            ("6a1b2c3d-1111-4222", CINDER),
            ("anything", ""),
        ] {
            assert!(!carries(text, id), "{text}");
        }
    }
}
