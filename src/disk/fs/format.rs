//! Makes a file system so that the next run, on any node, can finish the job after a kill or a power cut.
//!
//! The order is: write the marker, flush, mkfs, flush, clear the marker, flush. Only then may it be mounted.

use super::tool::Tool;
use crate::disk::block::device::Buffer;
use crate::disk::block::ioctl;
use crate::disk::lock::DiskLock;
use crate::disk::plan::Plan;
use crate::disk::plan::mkfs_args::MkfsArgs;
use crate::disk::plan::options::FsKind;
use crate::disk::probe::layout::marker::{self, Marker};
use crate::disk::probe::layout::signature::Signature;
use crate::disk::probe::layout::superblock::{Health, Superblock};
use crate::disk::probe::layout::{Uuid, crc32c};
use crate::disk::probe::permit::Permit;
use crate::disk::probe::{self, Aftermath, Grounds};
use crate::disk::units::{BLOCK, MIB};
use crate::error::{Error, Exit, OrExit, Result};

/// Holds every primary superblock and header.
const HEAD: u64 = 128 << 10;
/// How much of each end an erase zeroes, for the formats that the probe has no name for.
const ERASED_EDGE: u64 = MIB;

/// Formats the device that the permit is for, and uses the permit up.
pub(crate) fn format(permit: Permit<'_>, plan: &Plan) -> Result<Superblock> {
    let lock = permit.lock();
    let kind = plan.new_fs();
    let mkfs = Tool::mkfs(kind)?;
    let args = MkfsArgs::parse(kind, &plan.mkfs_args).map_err(Error::usage)?;

    let covered = CoveredSector::read(&permit)?;
    let marker = mark(&permit)?;
    lock.drop_cache();
    // mkfs needs the device to itself.
    drop(permit);

    let line = args.command_line(
        &marker.uuid.to_string(),
        plan.label.as_deref(),
        marker.erased,
    );
    let made = run_mkfs(&mkfs, lock, &line).and_then(|()| new_superblock(lock, kind, marker.uuid));
    let superblock = made.map_err(|error| after_failure(error, lock, covered))?;
    clear_markers(lock)?;
    Ok(superblock)
}

fn run_mkfs(mkfs: &Tool, lock: &DiskLock, line: &[String]) -> Result<()> {
    let run = mkfs.run(lock, line, &[])?;
    lock.flush()?;
    if !run.status.success() {
        return Err(mkfs
            .failure(lock, &run)
            .fix("The next run will start the format again"));
    }
    Ok(())
}

/// What a blank volume had where the marker goes.
struct CoveredSector {
    offset: u64,
    bytes: Buffer,
}

impl CoveredSector {
    fn read(permit: &Permit<'_>) -> Result<Option<Self>> {
        let terms = permit.terms();
        if !matches!(terms.grounds, Grounds::Zeros | Grounds::EncryptedNoise) {
            return Ok(None);
        }
        let offset = terms.marker_offset;
        let mut bytes = sector(permit.lock())?;
        permit.lock().device().read(offset, &mut bytes)?;
        Ok(Some(Self { offset, bytes }))
    }
}

/// A person may take over after a failure. The marker must not excuse a format of what they make,
/// so it stays only where mkfs has left something to redo.
fn after_failure(error: Error, lock: &DiskLock, covered: Option<CoveredSector>) -> Error {
    match (probe::aftermath(lock.device()), covered) {
        (Ok(Aftermath::OnlyMarker), Some(CoveredSector { offset, bytes })) => {
            if let Err(cause) = lock.write(offset, &bytes).and_then(|()| lock.flush()) {
                log::warn!("the marker of this format stays on the volume: {cause}");
            }
            error
        }
        (Ok(Aftermath::NoMarker), _) => error.fix(format!(
            "It wrote over the marker, so no run will try again by itself. Correct --mkfs-arg, \
             and run `volinit format --id {} --erase`",
            lock.device().volume_id()
        )),
        _ => error,
    }
}

/// Leaves the device with a flushed marker, and with no old signature that could outlast mkfs.
fn mark(permit: &Permit<'_>) -> Result<Marker> {
    let lock = permit.lock();
    let terms = permit.terms();
    // An interrupted format keeps its UUID, so that what it left behind still counts as volinit's own.
    if let Grounds::Interrupted(marker) = &terms.grounds {
        wipe_attempt(lock, &terms.signatures)?;
        return Ok(marker.clone());
    }
    let mut marker = Marker {
        volume_id: lock.device().volume_id().to_owned(),
        uuid: new_uuid()?,
        erased: terms.grounds == Grounds::Erase,
        first_sector: terms.first_sector,
    };
    if marker.erased {
        marker.uuid = as_erasure(marker.uuid, &marker.volume_id);
        erase(lock, &terms.signatures)?;
    }
    write_marker(lock, terms.marker_offset, &marker)?;
    Ok(marker)
}

fn new_superblock(lock: &DiskLock, kind: FsKind, uuid: Uuid) -> Result<Superblock> {
    let device = lock.device();
    for superblock in probe::primaries(device)? {
        if superblock.kind() == kind
            && superblock.uuid == uuid
            && superblock.health == Health::Sound
        {
            return Ok(superblock);
        }
    }
    let what = format!("mkfs.{kind} succeeded, but {device} does not hold the new file system");
    Err(Error::new(Exit::Disk, what).fix("Check --mkfs-arg, and which mkfs is in PATH"))
}

/// Zeroes each marker that is still there. Where mkfs or a user has since put something else, that stays.
pub(crate) fn clear_markers(lock: &DiskLock) -> Result<()> {
    let size = lock.device().size_bytes()?;
    for (offset, _) in marker::PLACES
        .into_iter()
        .filter(|(_, least)| size >= *least)
    {
        let mut sector = sector(lock)?;
        lock.device().read(offset, &mut sector)?;
        if Marker::parse(&sector).is_some() {
            // A killed mkfs may have left its last writes unflushed.
            lock.flush()?;
            sector[..marker::LENGTH].fill(0);
            lock.write(offset, &sector)?;
            lock.flush()?;
        }
    }
    Ok(())
}

/// Writes one sector only. A longer write could be torn, and leave a volume neither blank nor marked.
fn write_marker(lock: &DiskLock, offset: u64, marker: &Marker) -> Result<()> {
    let Some(encoded) = marker.encode() else {
        return Err(Error::usage(format!(
            "the volume ID is longer than {} bytes",
            marker::MAX_ID_BYTES
        )));
    };
    let mut sector = sector(lock)?;
    sector[..marker::LENGTH].copy_from_slice(&encoded);
    lock.write(offset, &sector)?;
    lock.flush()
}

/// Removes an interrupted format's superblocks: the backups first, since btrfs's alone would look like damage.
fn wipe_attempt(lock: &DiskLock, signatures: &[Signature]) -> Result<()> {
    zero_signatures(lock, signatures)?;
    lock.flush()?;
    zero(lock, 0, HEAD)?;
    lock.flush()
}

/// The head goes first, so that a half-erased file system can never be mounted.
fn erase(lock: &DiskLock, signatures: &[Signature]) -> Result<()> {
    zero(lock, 0, HEAD)?;
    lock.flush()?;
    let size = lock.device().size_bytes()?;
    zero(lock, HEAD, ERASED_EDGE - HEAD)?;
    zero(lock, size - ERASED_EDGE, ERASED_EDGE)?;
    zero_signatures(lock, signatures)?;
    clear_markers(lock)?;
    lock.flush()
}

/// Makes the kernel forget the partitions of an erased disk.
pub(crate) fn forget_partitions(lock: &DiskLock) {
    if lock.device().block().partitions().next().is_some()
        && let Err(cause) = ioctl::reread_partitions(lock.device())
    {
        log::warn!(
            "the kernel still lists the old partitions of {}: {cause}",
            lock.device()
        );
    }
}

fn zero_signatures(lock: &DiskLock, signatures: &[Signature]) -> Result<()> {
    let size = lock.device().size_bytes()?;
    let block = BLOCK as u64;
    for signature in signatures
        .iter()
        .filter(|signature| signature.offset >= HEAD)
    {
        let offset = signature.offset / block * block;
        zero(lock, offset, block.min(size - offset))?;
    }
    Ok(())
}

fn zero(lock: &DiskLock, offset: u64, length: u64) -> Result<()> {
    lock.write(offset, &Buffer::new(length as usize))
}

fn sector(lock: &DiskLock) -> Result<Buffer> {
    let size = rustix::fs::ioctl_blksszget(lock.device());
    Ok(Buffer::new(size.or_exit(Exit::Disk, || {
        format!("cannot read the sector size of {}", lock.device())
    })? as usize))
}

/// An erase ends the UUID with a checksum of the rest and of the volume's ID. So every node can tell
/// that a person meant this volume to be empty, and no kill can part the file system from that fact.
pub(super) fn as_erasure(uuid: Uuid, volume_id: &str) -> Uuid {
    let mut bytes = uuid.into_bytes();
    let checksum = crc32c(&[&bytes[..12], volume_id.as_bytes()].concat());
    bytes[12..].copy_from_slice(&checksum.to_be_bytes());
    Uuid::from_bytes(bytes)
}

fn new_uuid() -> Result<Uuid> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .or_exit(Exit::Other, || "cannot get random bytes for a UUID".into())?;
    Ok(uuid::Builder::from_random_bytes(bytes).into_uuid())
}
