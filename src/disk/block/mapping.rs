//! The device mapper's side of LUKS: which mapping is on a disk, which disk is under a mapping, and closing one.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use uuid::Uuid;

use super::ioctl::{self, Removal};
use super::retry::{is_busy, retry_for, retry_until_some};
use super::sysfs::Block;
use crate::error::{Error, Exit, OrExit, Result};

const DIRECTORY: &str = "/dev/mapper";
/// How the names of volinit's own mappings begin.
const FOR_MOUNT: &str = "volinit-";
const FOR_LOOK: &str = "volinit_look-";
/// With this, a name is still whole in the mapping's UUID, which must be unique too.
const MAX_ID_BYTES: usize = 64;
/// udev reads each new device.
const BUSY_WAIT: Duration = Duration::from_secs(3);

/// A device that cryptsetup has made of a LUKS volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub(in crate::disk) block: Block,
    pub(in crate::disk) name: String,
    /// The header's. The integrity layer that may lie under a mapping has none.
    pub(in crate::disk) uuid: Option<Uuid>,
}

/// What a mapping is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::disk) enum Purpose {
    Mount,
    /// It is read-only, and lasts only while its maker has the disk's lock.
    Look,
}

impl Mapping {
    pub(in crate::disk) fn of(block: &Block) -> Option<Self> {
        if !block.name().starts_with("dm-") {
            return None;
        }
        let (name, label) = (block.text("dm/name")?, block.text("dm/uuid")?);
        let mut parts = label.strip_prefix("CRYPT-")?.split('-');
        let uuid = match parts.next()? {
            "LUKS1" | "LUKS2" => Some(Uuid::try_parse(parts.next()?).unwrap_or_default()),
            "SUBDEV" | "INTEGRITY" if name.ends_with("_dif") => None,
            _ => return None,
        };
        let block = block.clone();
        Some(Self { block, name, uuid })
    }

    /// Those on exactly this disk or partition, the innermost first.
    pub(in crate::disk) fn on(base: &Block) -> Vec<Self> {
        let mut found = Vec::new();
        for holder in base.holders() {
            if let Some(mapping) = Self::of(&Block::disk_named(&holder)) {
                found.append(&mut Self::on(&mapping.block));
                found.push(mapping);
            }
        }
        found
    }

    /// Those on the disk and on its partitions.
    pub(in crate::disk) fn on_disk(disk: &Block) -> Vec<Self> {
        Vec::from_iter(layers_on(disk).iter().filter_map(Self::of))
    }

    fn all() -> impl Iterator<Item = Self> {
        Block::disks().filter_map(|block| Self::of(&block))
    }

    /// Whether a file system can be mounted from it.
    pub(in crate::disk) fn is_usable(&self) -> bool {
        self.uuid.is_some() && !self.is_half_made() && !self.name.starts_with(FOR_LOOK)
    }

    /// As a killed cryptsetup leaves it.
    fn is_half_made(&self) -> bool {
        self.block.is_empty()
    }

    /// A disk that is only offline may come back.
    fn is_orphan(&self) -> bool {
        !self.is_half_made() && self.block.base().is_none()
    }

    /// As by `cryptsetup luksSuspend`. A read then waits, and no signal ends that wait.
    pub(in crate::disk) fn is_suspended(&self) -> bool {
        // A mapping is also suspended for a moment while it grows.
        let is_live = || (self.block.text("dm/suspended").as_deref() != Some("1")).then_some(());
        retry_until_some(BUSY_WAIT, is_live).is_none()
    }

    pub(in crate::disk) fn refuse_suspended(&self) -> Result<()> {
        if self.is_suspended() {
            let error = Error::new(Exit::Unavailable, format!("{self} is suspended"));
            return Err(error.fix(format!("Run `cryptsetup luksResume {}`", self.name)));
        }
        Ok(())
    }

    pub(in crate::disk) fn is_read_only(&self) -> bool {
        self.block.text("ro").as_deref() == Some("1")
    }

    /// Unlike the kernel's name, this never passes to another volume.
    pub(in crate::disk) fn path(&self) -> PathBuf {
        Path::new(DIRECTORY).join(&self.name)
    }

    /// The mapping that `path` would lead to, where there may be no such node.
    pub(in crate::disk) fn at(path: &Path) -> Option<Self> {
        if path.starts_with(DIRECTORY) {
            return Self::all().find(|mapping| mapping.path() == path);
        }
        Self::of(&Block::disk_named(path.file_name()?.to_str()?))
    }

    /// cryptsetup cannot close a mapping that is half made, so the kernel is asked directly.
    pub(in crate::disk) fn close(&self) -> Result<()> {
        remove_now(&self.name)
            .or_exit(Exit::Unavailable, || format!("cannot close {self}"))
            .map_err(|error| error.fix(format!("`lsblk` and `fuser -v {self}` show its users")))
    }
}

impl Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().display().fmt(f)
    }
}

fn remove_now(name: &str) -> io::Result<()> {
    retry_for(BUSY_WAIT, || remove(name, Removal::Now), is_busy)
}

fn remove(name: &str, when: Removal) -> io::Result<()> {
    let control = File::open(Path::new(DIRECTORY).join("control"))?;
    match ioctl::remove_mapping(control, name, when) {
        Ok(()) | Err(rustix::io::Errno::NXIO) => {}
        Err(cause) => return Err(cause.into()),
    }
    // Without udev, cryptsetup has made a node, which would lead to the next device of this number.
    let node = Path::new(DIRECTORY).join(name);
    if (node.symlink_metadata()).is_ok_and(|node| node.file_type().is_block_device()) {
        fs::remove_file(node)?;
    }
    Ok(())
}

/// A disk's partitions, and the mappings on it and on them.
pub(in crate::disk) fn layers_on(disk: &Block) -> Vec<Block> {
    let mut layers = Vec::from_iter(disk.partitions());
    let mut mappings = Mapping::on(disk);
    for partition in &layers {
        mappings.append(&mut Mapping::on(partition));
    }
    layers.extend(mappings.into_iter().map(|mapping| mapping.block));
    layers
}

/// Closes volinit's mappings whose disks are gone. One that is still mounted somewhere goes with its last mount.
pub(in crate::disk) fn close_orphans() {
    for mapping in Mapping::all() {
        if (mapping.name.starts_with(FOR_MOUNT) || mapping.name.starts_with(FOR_LOOK))
            && mapping.is_orphan()
            && let Err(cause) = remove(&mapping.name, Removal::WhenUnused)
        {
            log::warn!("cannot close {mapping}, whose disk is gone: {cause}");
        }
    }
}

/// A name for a new mapping of a volume whose disk is locked. It has a number if a dead mount still holds the plain one.
pub(in crate::disk) fn free_name(volume_id: &str, purpose: Purpose) -> String {
    close_orphans();
    let id = volume_id.chars().take(MAX_ID_BYTES);
    let id = String::from_iter(id.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }));
    let plain = match purpose {
        Purpose::Mount => format!("{FOR_MOUNT}{id}"),
        Purpose::Look => format!("{FOR_LOOK}{id}"),
    };
    let mut name = plain.clone();
    for number in 2.. {
        // A mapping that was killed before it got its table may not show in sysfs, so it is removed unseen.
        if !is_taken(&name) && !remove_now(&name).is_err_and(|cause| is_busy(&cause)) {
            break;
        }
        name = format!("{plain}-{number}");
    }
    name
}

fn is_taken(name: &str) -> bool {
    Block::disks().any(|block| {
        block.name().starts_with("dm-")
            && block.text("dm/name").as_deref() == Some(name)
            && !block.is_empty()
    })
}

impl Block {
    /// The disk or partition under a mapping, or `None` if that is gone. Any other block is its own base.
    pub(in crate::disk) fn base(&self) -> Option<Self> {
        if Mapping::of(self).is_none() {
            return Some(self.clone());
        }
        self.below()?.base()
    }

    pub(in crate::disk) fn has_lost_its_disk(&self) -> bool {
        self.base()
            .is_none_or(|base| base.whole_disk().is_out_of_service())
    }
}
