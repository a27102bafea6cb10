//! Finds the block device that is a volume. Kernel names change between boots, so they are the last resort.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::device::{Device, Formatting, number_at};
use super::sysfs::{self, Block};
use super::{ioctl, nvme, roster};
use crate::error::{Error, Exit, Result};
use crate::identity::{Clue, DiskLabels, Locator, NamedDisk, ScsiName};
use crate::order::Order;

const BY_ID: &str = "/dev/disk/by-id";
/// udev puts these directly before a world-wide name, with no separator.
const WWN_PREFIXES: [&str; 2] = ["wwn-0x", "scsi-3"];

/// What one pass over the disks showed of a volume.
pub(super) enum Lookup {
    Found(Device),
    /// The kernel lists it, but it cannot be opened or has no size yet.
    Arriving,
    Absent,
}

/// The volume's device, if it is here now.
pub(crate) fn find(locator: &Locator) -> Result<Option<Device>> {
    match look_up(locator)? {
        Lookup::Found(device) => Ok(Some(device)),
        Lookup::Arriving | Lookup::Absent => Ok(None),
    }
}

/// The first of these volumes that a disk or a link suggests, from one pass over the disks. [`find`] can confirm it.
pub(crate) fn first_present(locators: &[Locator]) -> Option<&Locator> {
    let asks_nvme = locators.iter().any(|one| nvme_name_of(one).is_some());
    let mut roll = Roll::default();
    for disk in Block::disks() {
        roll.texts.extend(disk.ids());
        roll.scsi_names.extend(disk.scsi_name());
        if asks_nvme && let Ok(Some(name)) = nvme::name_at(&disk) {
            roll.nvme_names.push(name);
        }
    }
    for link in sysfs::entries(Path::new(BY_ID)) {
        if disk_without_serial(&link).is_some() {
            roll.texts.push(link_name(&link));
        }
    }
    locators.iter().find(|locator| match &locator.clue {
        Clue::Named(disk) => roll.suggests(disk),
        _ => (roll.texts.iter()).any(|text| carries(text, locator.serials())),
    })
}

/// What all of this machine's disks are called.
#[derive(Default)]
struct Roll {
    /// Their IDs, and the links of those that have no serial.
    texts: Vec<String>,
    scsi_names: Vec<ScsiName>,
    nvme_names: Vec<String>,
}

impl Roll {
    fn suggests(&self, disk: &NamedDisk) -> bool {
        let is_its_scsi_name = |found: &ScsiName| {
            found.vendor == disk.scsi.vendor
                && found.model == disk.scsi.model
                && disk.is_suggested_by(&found.name)
        };
        let is_its_link = |text: &String| {
            let mut names = (disk.link_prefixes.iter()).filter_map(|one| text.strip_prefix(one));
            names.any(|name| disk.is_suggested_by(name))
        };
        self.scsi_names.iter().any(is_its_scsi_name)
            || self
                .nvme_names
                .iter()
                .any(|name| disk.is_suggested_by(name))
            || self.texts.iter().any(is_its_link)
    }
}

pub(super) fn look_up(locator: &Locator) -> Result<Lookup> {
    let (blocks, formatting) = candidates(locator)?;
    let mut found: Option<Device> = None;
    let mut is_arriving = false;
    for block in blocks {
        let Some(device) = try_open(block, locator, formatting)? else {
            is_arriving = true;
            continue;
        };
        // The name may have passed to another disk before it was opened, so it is checked again.
        if !is_located_by(&device, locator) {
            continue;
        }
        if device.size_bytes()? == 0 {
            is_arriving = true;
            continue;
        }
        if let Some(first) = &found {
            let what = format!(
                "both {} and {} claim to be {}",
                first.path().display(),
                device.path().display(),
                locator.volume
            );
            return Err(Error::new(Exit::Refused, what)
                .fix("volinit will not guess. If they are two paths to one disk, it does not support multipath; otherwise detach the one that is not"));
        }
        found = Some(device);
    }
    match found {
        Some(device) => Ok(Lookup::Found(device)),
        None if is_arriving => Ok(Lookup::Arriving),
        None => Ok(Lookup::Absent),
    }
}

/// The disks that fit the strongest clue: the kernel's own, then udev's link, then the cloud's name.
fn candidates(locator: &Locator) -> Result<(Vec<Block>, Formatting)> {
    let mut blocks = match locator.clue {
        Clue::BackingFile(_) | Clue::Named(_) => Block::disks().collect(),
        _ => roster::disks_with_id(|id| carries(id, locator.serials())),
    };
    blocks.retain(|block| kernel_shows(block, locator));
    blocks.append(&mut disks_that_answer(locator)?);
    if blocks.is_empty() {
        blocks = linked_disks(locator);
    }
    if blocks.is_empty()
        && let Some(name) = locator.name()
    {
        let formatting = if name.is_certain {
            Formatting::Allowed
        } else {
            Formatting::Forbidden
        };
        return Ok((Vec::from_iter(named_disk(locator)), formatting));
    }
    Ok((blocks, Formatting::Allowed))
}

/// The NVMe disks that give the locator's name when they are asked.
fn disks_that_answer(locator: &Locator) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    let Some(wanted) = nvme_name_of(locator) else {
        return Ok(blocks);
    };
    for block in Block::disks() {
        match nvme::name_at(&block) {
            Ok(name) if name.as_deref() == Some(wanted) => blocks.push(block),
            Ok(_) => {}
            // It may be the volume, and be mounted, so it must not pass for absent.
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                return Err(not_allowed(&block.node(), locator, &cause));
            }
            Err(cause) => log::debug!("{} does not say its name: {cause}", block.name()),
        }
    }
    Ok(blocks)
}

fn nvme_name_of(locator: &Locator) -> Option<&str> {
    match &locator.clue {
        Clue::Named(disk) if disk.may_be_nvme => Some(&disk.scsi.name),
        _ => None,
    }
}

/// Whether only asking the disk can tell if it is the volume.
pub(super) fn must_ask(block: &Block, locator: &Locator) -> bool {
    nvme_name_of(locator).is_some() && nvme::must_be_asked(block)
}

fn not_allowed(node: &Path, locator: &Locator, cause: &io::Error) -> Error {
    let what = format!(
        "cannot open {} for {}: {cause}",
        node.display(),
        locator.volume
    );
    Error::new(Exit::Other, what).fix("Run volinit as root, with access to the host's devices")
}

/// `None` if the device is not ready yet.
fn try_open(block: Block, locator: &Locator, formatting: Formatting) -> Result<Option<Device>> {
    let node = block.node();
    match Device::open(block, Some(&locator.volume), formatting) {
        Ok(mut device) => {
            device.attached_as = locator.attachment_name().map(str::to_owned);
            Ok(Some(device))
        }
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
            Err(not_allowed(&node, locator, &cause))
        }
        Err(cause) => {
            log::debug!("{} is not ready: {cause}", node.display());
            Ok(None)
        }
    }
}

/// Whether an open device is the locator's volume.
pub(crate) fn is_located_by(device: &Device, locator: &Locator) -> bool {
    // Two mount namespaces can have different files at one path, so the inode decides.
    if let Clue::BackingFile(image) = &locator.clue {
        return image
            .metadata()
            .is_ok_and(|image| ioctl::loop_backing(device) == Ok((image.dev(), image.ino())));
    }
    let block = device.block();
    if must_ask(block, locator) {
        return nvme::name_of(device).is_ok_and(|name| name.as_deref() == nvme_name_of(locator));
    }
    kernel_shows(block, locator)
        || linked_disks(locator).contains(block)
        || named_disk(locator).as_ref() == Some(block)
}

/// Whether the kernel itself ties `block` to the volume.
pub(super) fn kernel_shows(block: &Block, locator: &Locator) -> bool {
    let matches = if let Clue::BackingFile(image) = &locator.clue {
        let image = image.canonicalize().unwrap_or_default();
        backing_file(block).is_some_and(|file| file.file_name() == image.file_name())
    } else if let Clue::Named(disk) = &locator.clue {
        block.scsi_name().as_ref() == Some(&disk.scsi)
    } else {
        block.ids().iter().any(|id| carries(id, locator.serials()))
    };
    // NVMe multipath lists each path as a hidden disk with the same serial.
    matches && block.text("hidden").as_deref() != Some("1")
}

/// Disks with no serial that a link ties to the volume. udev's links can be stale, so a serial overrules them.
pub(super) fn linked_disks(locator: &Locator) -> Vec<Block> {
    let mut blocks: Vec<Block> = match &locator.clue {
        Clue::Named(disk) => disk
            .link_prefixes
            .iter()
            .filter_map(|prefix| behind_exact_link(&format!("{prefix}{}", disk.scsi.name)))
            .collect(),
        _ => sysfs::entries_named(Path::new(BY_ID), |name| carries(name, locator.serials()))
            .into_iter()
            .filter_map(|link| disk_without_serial(&link))
            .collect(),
    };
    blocks.order_by_key(Block::name);
    blocks.dedup();
    blocks
}

fn behind_exact_link(name: &str) -> Option<Block> {
    disk_without_serial(&Path::new(BY_ID).join(name))
        .filter(|block| block.scsi_name().is_none() && !nvme::must_be_asked(block))
}

/// The disk that has the cloud's name for the attachment, provided that it has no serial.
pub(super) fn named_disk(locator: &Locator) -> Option<Block> {
    let path = &locator.name()?.path;
    // Xen's driver shows sdf as xvdf.
    if let Some(letters) = path.to_string_lossy().strip_prefix("/dev/sd")
        && let Some(disk) = disk_without_serial(Path::new(&format!("/dev/xvd{letters}")))
    {
        return Some(disk);
    }
    disk_without_serial(path)
}

pub(in crate::disk) fn labels_of(device: &Device) -> DiskLabels {
    let disk = device.block();
    let mut nvme_name = None;
    if nvme::must_be_asked(disk) {
        nvme_name = nvme::name_of(device).unwrap_or_default();
    }
    let serials = match disk.serial() {
        Some(serial) => vec![serial],
        None => sysfs::entries(Path::new(BY_ID))
            .filter(|link| number_at(link).is_some_and(|number| disk.number() == Some(number)))
            .map(|link| link_name(&link))
            .collect(),
    };
    DiskLabels {
        serials,
        scsi: disk.scsi_name(),
        nvme_name,
        backing_file: backing_file(disk),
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

fn backing_file(block: &Block) -> Option<PathBuf> {
    block.text("loop/backing_file").map(PathBuf::from)
}

/// Whether a serial, a world-wide name or a link's name holds one of `serials` as a word of its own.
fn carries(text: &str, serials: &[String]) -> bool {
    let text = text.as_bytes();
    for serial in serials.iter().filter(|serial| !serial.is_empty()) {
        // Every volume tries every link, so only the ends of words are compared.
        for end in serial.len()..text.len() + 1 {
            if end < text.len() && text[end].is_ascii_alphanumeric() {
                continue;
            }
            let (before, word) = text[..end].split_at(end - serial.len());
            if word_can_follow(before) && word.eq_ignore_ascii_case(serial.as_bytes()) {
                return true;
            }
        }
    }
    false
}

fn word_can_follow(before: &[u8]) -> bool {
    let mut prefixes = WWN_PREFIXES.iter();
    !before.last().is_some_and(u8::is_ascii_alphanumeric)
        || prefixes.any(|prefix| before.eq_ignore_ascii_case(prefix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_is_recognised_wherever_the_kernel_and_udev_put_it() {
        for (text, serial) in [
            ("vol0123456789abcdef0", "vol0123456789abcdef0"),
            (
                "nvme-Amazon_Elastic_Block_Store_vol0123456789abcdef0-ns-1",
                "vol0123456789abcdef0",
            ),
            ("virtio-6a1b2c3d-1111-4222-8", "6a1b2c3d-1111-4222-8"),
            (
                "scsi-0QEMU_QEMU_HARDDISK_6a1b2c3d-1111-4222-8333",
                "6a1b2c3d-1111-4222-8333",
            ),
            (
                "naa.6A1B2C3D111142228333444455556666",
                "6a1b2c3d111142228333444455556666",
            ),
            (
                "wwn-0x6a1b2c3d111142228333444455556666",
                "6a1b2c3d111142228333444455556666",
            ),
        ] {
            assert!(carries(text, &["other".into(), serial.into()]), "{text}");
        }
    }

    #[test]
    fn a_shared_prefix_is_another_volume() {
        for (text, serial) in [
            ("vol0123456789abcdef0", "vol01234567"),
            ("vol-0123456789abcdef", "vol-0123456789abcdef0"),
            (
                "6a1b2c3d-1111-4222-8333-000000000000",
                "6a1b2c3d-1111-4222-8",
            ),
            ("6a1b2c3d-1111-4222", "6a1b2c3d-1111-4222-8"),
            ("anything", ""),
        ] {
            assert!(!carries(text, &[serial.into()]), "{text}");
        }
    }
}
