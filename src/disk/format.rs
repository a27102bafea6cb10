//! Makes a file system so that the next run, on any node, can finish the job after a kill or a power cut.
//!
//! The order is: write the marker, flush, mkfs, flush, clear the marker, flush. Only then may it be mounted.

use super::claim::{DiskLock, Exclusive};
use super::device::Buffer;
use super::layout::marker::{self, Marker};
use super::layout::signature::Signature;
use super::layout::superblock::{Health, Superblock};
use super::layout::{BLOCK, MIB, Uuid};
use super::mkfs_args::MkfsArgs;
use super::probe::{self, Grounds, Permit};
use super::tool::Tool;
use super::{Plan, sys};
use crate::error::{Error, Exit, OrExit, Result};

/// Holds every primary superblock and header.
const HEAD: u64 = 128 << 10;
/// How much of each end an erase zeroes, for the formats that the probe has no name for.
const ERASED_EDGE: u64 = MIB;

pub fn format(
    claim: &DiskLock<'_>,
    exclusive: Exclusive,
    permit: &Permit,
    plan: &Plan,
) -> Result<Superblock> {
    let (device, kind) = (claim.part, plan.new_fs());
    let mkfs = Tool::mkfs(kind)?;
    let args = MkfsArgs::parse(kind, &plan.mkfs_args).map_err(Error::usage)?;
    let marker = match permit.grounds() {
        // The same UUID again, so that what the last attempt left behind still counts as volinit's own.
        Grounds::Interrupted(marker) => marker.clone(),
        grounds => Marker {
            volume_id: device.volume_id().to_owned(),
            uuid: new_uuid()?,
            erased: *grounds == Grounds::Erase,
            first_sector: permit.first_sector(),
        },
    };
    match permit.grounds() {
        Grounds::Zeros | Grounds::EncryptedNoise => {
            write_marker(claim, permit.marker_offset(), &marker)?
        }
        Grounds::Interrupted(_) => wipe_attempt(claim, permit.signatures())?,
        Grounds::Erase => {
            erase(claim, permit.signatures())?;
            write_marker(claim, permit.marker_offset(), &marker)?;
        }
    }
    claim.drop_cache();
    drop(exclusive);

    let line = args.command_line(
        &marker.uuid.to_string(),
        plan.label.as_deref(),
        marker.erased,
    );
    let outcome = mkfs.run(claim, &line, &[])?;
    if !outcome.status.success() {
        return Err(mkfs
            .failure(claim, &outcome)
            .fix("The next run will start the format again"));
    }
    claim.flush()?;
    let is_new =
        |sb: &Superblock| sb.kind() == kind && sb.uuid == marker.uuid && sb.health == Health::Sound;
    let superblock = probe::primaries(device)?
        .into_iter()
        .find(is_new)
        .ok_or_else(|| {
            Error::new(
                Exit::Disk,
                format!("mkfs.{kind} succeeded, but {device} does not hold the new file system"),
            )
            .fix("Check --mkfs-arg, and which mkfs is in PATH")
        })?;
    clear_markers(claim)?;
    Ok(superblock)
}

/// Zeroes each marker that is still there. Where mkfs or a user has since put something else, that stays.
pub fn clear_markers(claim: &DiskLock<'_>) -> Result<()> {
    let size = claim.part.size_bytes()?;
    for (offset, _) in marker::PLACES
        .into_iter()
        .filter(|(_, least)| size >= *least)
    {
        let mut sector = sector(claim)?;
        claim.part.read(offset, &mut sector)?;
        if Marker::parse(&sector).is_some() {
            // A killed mkfs may have left its last writes unflushed.
            claim.flush()?;
            sector[..marker::LENGTH].fill(0);
            claim.write(offset, &sector)?;
            claim.flush()?;
        }
    }
    Ok(())
}

/// One sector, because a longer write could be torn and leave a volume that is neither blank nor marked.
fn write_marker(claim: &DiskLock<'_>, offset: u64, marker: &Marker) -> Result<()> {
    let too_long = || {
        Error::usage(format!(
            "the volume ID is longer than {} bytes",
            marker::MAX_ID_BYTES
        ))
    };
    let mut sector = sector(claim)?;
    sector[..marker::LENGTH].copy_from_slice(&marker.encode().ok_or_else(too_long)?);
    claim.write(offset, &sector)?;
    claim.flush()
}

/// Removes an interrupted format's superblocks: the backups first, since btrfs's alone would look like damage.
fn wipe_attempt(claim: &DiskLock<'_>, signatures: &[Signature]) -> Result<()> {
    zero_signatures(claim, signatures)?;
    claim.flush()?;
    zero(claim, 0, HEAD)?;
    claim.flush()
}

/// The head goes first, so that a half-erased file system can never be mounted.
fn erase(claim: &DiskLock<'_>, signatures: &[Signature]) -> Result<()> {
    zero(claim, 0, HEAD)?;
    claim.flush()?;
    let size = claim.part.size_bytes()?;
    zero(claim, HEAD, ERASED_EDGE - HEAD)?;
    zero(claim, size - ERASED_EDGE, ERASED_EDGE)?;
    zero_signatures(claim, signatures)?;
    clear_markers(claim)?;
    claim.flush()
}

/// Makes the kernel forget the partitions of an erased disk.
pub fn forget_partitions(claim: &DiskLock<'_>) {
    if claim.part.block().partitions().next().is_some()
        && let Err(cause) = sys::reread_partitions(claim.part)
    {
        log::warn!(
            "the kernel still lists the old partitions of {}: {cause}",
            claim.part
        );
    }
}

fn zero_signatures(claim: &DiskLock<'_>, signatures: &[Signature]) -> Result<()> {
    let (size, block) = (claim.part.size_bytes()?, BLOCK as u64);
    let mut blocks = signatures
        .iter()
        .map(|signature| signature.offset / block * block)
        .filter(|at| *at >= HEAD);
    blocks.try_for_each(|offset| zero(claim, offset, block.min(size - offset)))
}

fn zero(claim: &DiskLock<'_>, offset: u64, length: u64) -> Result<()> {
    claim.write(offset, &Buffer::new(length as usize))
}

fn sector(claim: &DiskLock<'_>) -> Result<Buffer> {
    let size = rustix::fs::ioctl_blksszget(claim.part);
    Ok(Buffer::new(size.or_exit(Exit::Disk, || {
        format!("cannot read the sector size of {}", claim.part)
    })? as usize))
}

fn new_uuid() -> Result<Uuid> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .or_exit(Exit::Other, || "cannot get random bytes for a UUID".into())?;
    Ok(uuid::Builder::from_random_bytes(bytes).into_uuid())
}
