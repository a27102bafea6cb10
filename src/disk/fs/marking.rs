//! Writes and clears the marker, under which a file system or a LUKS header is made.

use crate::disk::block::device::Buffer;
use crate::disk::lock::{DiskLock, Exclusive};
use crate::disk::probe::layout::marker::{self, Marker};
use crate::disk::probe::layout::signature::Signature;
use crate::disk::probe::layout::{Uuid, crc32c};
use crate::disk::probe::permit::Permit;
use crate::disk::probe::{self, Aftermath, Grounds};
use crate::disk::units::{BLOCK, MIB};
use crate::error::{Error, Exit, OrExit, Result};

/// Holds every primary superblock and header.
const HEAD: u64 = 128 << 10;
/// How much of each end an erase zeroes, for the formats that the probe has no name for.
const ERASED_EDGE: u64 = MIB;

/// What is to be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::disk) enum Target {
    FileSystem,
    Luks,
}

/// A device with a flushed marker, which a tool may now have to itself.
pub(in crate::disk) struct Marked<'l> {
    lock: &'l DiskLock,
    pub marker: Marker,
    covered: Option<CoveredSector>,
}

impl<'l> Marked<'l> {
    pub(in crate::disk) fn new(permit: Permit<'l>, target: Target) -> Result<Self> {
        let lock = permit.lock();
        let covered = CoveredSector::read(&permit)?;
        let marker = mark(&permit, target)?;
        lock.drop_cache();
        Ok(Self {
            lock,
            marker,
            covered,
        })
    }

    /// A person may take over after a failure. The marker must not excuse a format of what they make,
    /// so it stays only where the tool has left something to redo.
    pub(in crate::disk) fn after_failure(&self, error: Error) -> Error {
        let lock = self.lock;
        match (probe::aftermath(lock.device()), &self.covered) {
            (Ok(Aftermath::OnlyMarker), Some(CoveredSector { offset, bytes })) => {
                if let Err(cause) = lock.write(*offset, bytes).and_then(|()| lock.flush()) {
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

/// Leaves the device with a flushed marker, and with no old signature that could outlast mkfs.
fn mark(permit: &Permit<'_>, target: Target) -> Result<Marker> {
    let (lock, terms) = (permit.lock(), permit.terms());
    match &terms.grounds {
        Grounds::Interrupted(marker) => {
            wipe_attempt(lock, &terms.signatures)?;
            // It keeps its UUID, so that what it left behind still counts as volinit's own.
            if marker.inner_start.is_some() == (target == Target::Luks) {
                return Ok(marker.clone());
            }
        }
        Grounds::Erase => erase(lock, &terms.signatures)?,
        Grounds::Zeros | Grounds::EncryptedNoise => {}
    }
    let mut marker = new_marker(lock, terms.grounds.is_erase(), terms.first_sector)?;
    if target == Target::Luks {
        marker.inner_start = Some(probe::inner_start(lock.device())?);
    }
    write_marker(lock, terms.marker_offset, &marker)?;
    Ok(marker)
}

/// Marks a new mapping, on the word of the marker under it. Only that lets mkfs in.
pub(in crate::disk) fn hand_inward(outer: &Marker, lock: &DiskLock) -> Result<()> {
    let (device, _sole_use) = (lock.device(), Exclusive::take(lock)?);
    let offset = marker::place_on(device.size_bytes()?)
        .ok_or_else(|| Error::refused(format!("{device} is too small to format")))?;
    let mut first = sector(lock)?;
    device.read(0, &mut first)?;
    let marker = new_marker(lock, outer.erased, crc32c(&first[..512]))?;
    write_marker(lock, offset, &marker)
}

fn new_marker(lock: &DiskLock, erased: bool, first_sector: u32) -> Result<Marker> {
    let volume_id = lock.device().volume_id().to_owned();
    let mut uuid = new_uuid()?;
    if erased {
        uuid = as_erasure(uuid, &volume_id);
    }
    Ok(Marker {
        volume_id,
        uuid,
        erased,
        first_sector,
        inner_start: None,
    })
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
        return Err(Error::usage("the volume ID is too long for the marker"));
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

/// The superblocks go first, so that a half-erased file system can never be mounted. Each gets a
/// write of one sector, since a longer one could be torn.
fn erase(lock: &DiskLock, signatures: &[Signature]) -> Result<()> {
    let zeros = sector(lock)?;
    for signature in signatures.iter().filter(|one| one.offset < HEAD) {
        lock.write(
            signature.offset - signature.offset % zeros.len() as u64,
            &zeros,
        )?;
    }
    lock.flush()?;
    let size = lock.device().size_bytes()?;
    zero(lock, 0, ERASED_EDGE)?;
    zero(lock, size - ERASED_EDGE, ERASED_EDGE)?;
    zero_signatures(lock, signatures)?;
    clear_markers(lock)?;
    lock.flush()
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
