//! The file system that a device holds.

use super::marking;
use crate::disk::block::device::Device;
use crate::disk::plan::Plan;
use crate::disk::plan::options::FsKind;
use crate::disk::probe;
use crate::disk::probe::layout::superblock::{Health, Superblock};
use crate::disk::stack::Stack;
use crate::disk::usage::table;
use crate::error::{Error, Exit, Result};

/// A file system that is fit to be mounted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileSystem {
    pub kind: FsKind,
    pub uuid: String,
    /// Whether this run made it.
    pub is_new: bool,
    pub(in crate::disk) superblock: Superblock,
}

impl FileSystem {
    pub(in crate::disk) fn existing(superblock: Superblock) -> Self {
        Self {
            kind: superblock.kind(),
            uuid: superblock.uuid.to_string(),
            is_new: false,
            superblock,
        }
    }

    /// Whether `format --erase` made it, on this very volume.
    pub(crate) fn is_erasure_of(&self, volume_id: &str) -> bool {
        marking::as_erasure(self.superblock.uuid, volume_id) == self.superblock.uuid
    }

    /// Whether a growth would give it more room.
    pub(crate) fn is_smaller_than(&self, fs_device: &Device) -> Result<bool> {
        Ok(
            super::grow::room_of(fs_device)?.saturating_sub(self.superblock.size_bytes)
                >= super::grow::LEAST_GAIN,
        )
    }

    pub(in crate::disk) fn made(superblock: Superblock) -> Self {
        Self {
            is_new: true,
            ..Self::existing(superblock)
        }
    }
}

/// What a volume shows without a key.
pub(crate) enum Outermost {
    Nothing,
    FileSystem(FileSystem),
    /// A closed LUKS layer, by its UUID.
    Luks(String),
}

impl Outermost {
    pub(crate) fn kind(&self) -> Option<FsKind> {
        match self {
            Self::FileSystem(file_system) => Some(file_system.kind),
            Self::Nothing | Self::Luks(_) => None,
        }
    }
}

/// Goes by the first bytes alone, of the mapping if one is open.
pub(crate) fn peek(device: &Device, plan: &Plan) -> Result<Outermost> {
    let stack = Stack::find(device, plan)?;
    let sound = probe::primaries(&stack.top)?
        .into_iter()
        .find(|superblock| superblock.health == Health::Sound);
    if let Some(superblock) = sound {
        return Ok(Outermost::FileSystem(FileSystem::existing(superblock)));
    }
    let uuid = probe::luks_uuid(&stack.base)?;
    Ok(uuid.map_or(Outermost::Nothing, |uuid| Outermost::Luks(uuid.to_string())))
}

/// What the plan's part of a disk holds, mounted or not. A plan that names no partition may mean any.
pub(crate) fn contents_of(device: &Device, plan: &Plan) -> Vec<Outermost> {
    let mut parts = vec![plan.partition];
    if plan.partition.is_none() {
        parts.extend(
            device
                .block()
                .partitions()
                .map(|one| one.partition_number()),
        );
    }
    let mut contents = Vec::new();
    let mut plan = Plan::default();
    for partition in parts {
        plan.partition = partition;
        contents.extend(match file_system_of(device, &plan) {
            Ok(Some(file_system)) => Some(Outermost::FileSystem(file_system)),
            _ => peek(device, &plan).ok(),
        });
    }
    contents
}

/// The file system of a device that may be mounted, if it shows without a key.
pub(crate) fn file_system_of(device: &Device, plan: &Plan) -> Result<Option<FileSystem>> {
    if let Some(superblock) = mounted_superblock(&Stack::find(device, plan)?.top, None)? {
        return Ok(Some(FileSystem::existing(superblock)));
    }
    Ok(match peek(device, plan)? {
        Outermost::FileSystem(file_system) => Some(file_system),
        Outermost::Nothing | Outermost::Luks(_) => None,
    })
}

/// The superblock of a device that is mounted, which must be of the `wanted` kind if one is given.
///
/// The kernel has already judged such a file system, and a live superblock's checksum may lag.
pub(crate) fn mounted_superblock(
    fs_device: &Device,
    wanted: Option<FsKind>,
) -> Result<Option<Superblock>> {
    let Some(entry) = table::first_mount_of(fs_device)? else {
        return Ok(None);
    };
    for superblock in probe::primaries(fs_device)? {
        let kind = superblock.kind();
        if entry.kind() == Some(kind) && wanted.is_none_or(|wanted| wanted == kind) {
            return Ok(Some(superblock));
        }
    }
    let wanted = wanted.map(FsKind::name).unwrap_or("ext4, xfs or btrfs");
    let target = entry.target.display();
    let what = format!(
        "{fs_device} is mounted on {target} as {}, but is not a sound {wanted}",
        entry.fs
    );
    Err(Error::new(Exit::Refused, what).fix("Check --fs, and that this is the right volume"))
}
