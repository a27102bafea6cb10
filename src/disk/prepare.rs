//! Takes a device to where it can be mounted: probe, then format or check.

use super::claim::{DiskLock, Exclusive};
use super::layout::Bytes;
use super::layout::superblock::{Health, Superblock};
use super::mount_point::Places;
use super::probe::{self, Grounds, Permit, Verdict};
use super::tool::Tool;
use super::{Device, Facts, FsKind, Plan, format, fsck, mounts, users};
use crate::clock::Timings;
use crate::error::{Error, Exit, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileSystem {
    pub kind: FsKind,
    pub uuid: String,
    /// By this run.
    pub formatted: bool,
    pub(super) superblock: Superblock,
}

impl FileSystem {
    fn new(superblock: Superblock, formatted: bool) -> Self {
        Self {
            kind: superblock.kind(),
            uuid: superblock.uuid.to_string(),
            formatted,
            superblock,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preview {
    pub fs: FsKind,
    pub would_format: bool,
    /// At the plan's mount point.
    pub mounted: bool,
}

pub fn prepare(
    device: &Device,
    plan: &Plan,
    facts: &Facts,
    timings: &mut Timings,
) -> Result<FileSystem> {
    let part = device.part(plan.partition)?;
    let claim = DiskLock::take(device, &part, plan.deadline)?;
    let places = Places::of(plan)?;
    places.check(Some(&part))?;
    if let Some(superblock) = mounted_file_system(&part, plan)? {
        log::info!(
            "found {} on {part}, already mounted ({})",
            superblock.kind(),
            timings.finish("probe")
        );
        return Ok(FileSystem::new(superblock, false));
    }

    claim.drop_cache();
    // A device that is busy but not mounted here may be mounted in another namespace. It can be mounted again, but
    // nothing else may be done to it.
    let mut exclusive = Exclusive::try_take(&part)?;
    loop {
        let verdict = probe::examine(&part, plan, facts)?;
        match (verdict, exclusive) {
            (
                Verdict::Keep {
                    superblock,
                    stale_marker,
                },
                exclusive,
            ) => {
                log::info!(
                    "found {} on {part} ({})",
                    superblock.kind(),
                    timings.finish("probe")
                );
                keep(
                    &claim,
                    exclusive,
                    &superblock,
                    stale_marker.is_some(),
                    plan,
                    timings,
                )?;
                return Ok(FileSystem::new(superblock, false));
            }
            (Verdict::Format(permit), Some(exclusive)) => {
                places.refuse_existing_files(&part, plan)?;
                log::info!("{part} {} ({})", describe(&permit), timings.finish("probe"));
                return make(&claim, exclusive, &permit, plan, timings);
            }
            // Whoever holds it may be writing, so the probe does not count.
            (Verdict::Format(_), None) => exclusive = Some(Exclusive::take(&part)?),
        }
    }
}

fn keep(
    claim: &DiskLock<'_>,
    exclusive: Option<Exclusive>,
    superblock: &Superblock,
    is_marked: bool,
    plan: &Plan,
    timings: &mut Timings,
) -> Result<()> {
    let (part, check) = (claim.part, fsck::reason(superblock, plan));
    if exclusive.is_none() {
        if check.is_some() {
            log::warn!("not checking {part}, because it is in use");
        }
        return Ok(());
    }
    if is_marked && !plan.is_read_only() {
        log::info!(
            "keeping the file system on {part}, and clearing the marker of an earlier format"
        );
        format::clear_markers(claim)?;
    }
    drop(exclusive);
    check.map_or(Ok(()), |reason| fsck::check(claim, reason, timings))
}

fn make(
    claim: &DiskLock<'_>,
    exclusive: Exclusive,
    permit: &Permit,
    plan: &Plan,
    timings: &mut Timings,
) -> Result<FileSystem> {
    let made = FileSystem::new(format::format(claim, exclusive, permit, plan)?, true);
    let size = Bytes(claim.part.size_bytes()?);
    log::info!(
        "formatted {} as {}, {size}, UUID {} ({})",
        claim.part,
        made.kind,
        made.uuid,
        timings.finish("format")
    );
    Ok(made)
}

fn describe(permit: &Permit) -> &'static str {
    match permit.grounds() {
        Grounds::Zeros => "is blank",
        Grounds::EncryptedNoise => "is blank: it has only the noise of a new encrypted volume",
        Grounds::Interrupted(_) => "holds an interrupted format and was never mounted",
        Grounds::Erase => "is to be erased",
    }
}

/// Makes the decisions of [`prepare`], and writes nothing.
pub fn preview(device: &Device, plan: &Plan, facts: &Facts) -> Result<Preview> {
    let part = device.part(plan.partition)?;
    let places = Places::of(plan)?;
    places.check(Some(&part))?;
    if let Some(superblock) = mounted_file_system(&part, plan)? {
        return Ok(Preview {
            fs: superblock.kind(),
            would_format: false,
            mounted: places.main_is_mounted()?,
        });
    }
    match probe::examine(&part, plan, facts)? {
        Verdict::Keep { superblock, .. } => {
            fsck::reason(&superblock, plan)
                .map(fsck::tool)
                .transpose()?;
            Ok(Preview {
                fs: superblock.kind(),
                would_format: false,
                mounted: false,
            })
        }
        Verdict::Format(_) => {
            places.refuse_existing_files(&part, plan)?;
            Tool::mkfs(plan.new_fs())?;
            Ok(Preview {
                fs: plan.new_fs(),
                would_format: true,
                mounted: false,
            })
        }
    }
}

/// The file system that the superblock describes, if there is a sound one.
pub fn peek(device: &Device, plan: &Plan) -> Result<Option<FileSystem>> {
    let primaries = probe::primaries(&device.part(plan.partition)?)?;
    Ok(primaries
        .into_iter()
        .find(|sb| sb.health == Health::Sound)
        .map(|sb| FileSystem::new(sb, false)))
}

/// Formats the whole device, whatever it holds.
pub fn erase_and_format(device: &Device, plan: &Plan, timings: &mut Timings) -> Result<FileSystem> {
    if plan.partition.is_some() || plan.is_read_only() {
        return Err(Error::usage(
            "an erase takes the whole volume; leave out --partition and --read-only",
        ));
    }
    let claim = DiskLock::take(device, device, plan.deadline)?;
    if !mounts::mounts_of(device)?.is_empty() {
        return Err(users::in_use(device));
    }
    claim.drop_cache();
    let exclusive = Exclusive::take(device)?;
    let permit = probe::permit_erase(device)?;
    let took = timings.finish("probe");
    match permit.signatures().first() {
        Some(signature) => log::info!("erasing {device}, which holds {signature} ({took})"),
        None => log::info!("{device} {} ({took})", describe(&permit)),
    }
    let made = make(&claim, exclusive, &permit, plan, timings)?;
    format::forget_partitions(&claim);
    Ok(made)
}

/// The kernel has already judged a mounted file system, and a live superblock's checksum may lag.
pub(super) fn mounted_file_system(part: &Device, plan: &Plan) -> Result<Option<Superblock>> {
    let Some(entry) = mounts::table()?.into_iter().find(|entry| entry.is_on(part)) else {
        return Ok(None);
    };
    let kind = entry
        .kind()
        .filter(|kind| plan.fs.is_none_or(|wanted| wanted == *kind));
    let superblock = probe::primaries(part)?
        .into_iter()
        .find(|superblock| Some(superblock.kind()) == kind);
    superblock.map(Some).ok_or_else(|| {
        let wanted = plan.fs.map_or("ext4, xfs or btrfs", FsKind::name);
        let what = format!(
            "{part} is mounted on {} as {}, but is not a sound {wanted}",
            entry.target.display(),
            entry.fs
        );
        Error::new(Exit::Refused, what).fix("Check --fs, and that this is the right volume")
    })
}
