//! Runs the guards of the format and of the mount, and changes nothing.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::block::device::Device;
use super::fs::found::mounted_superblock;
use super::fs::fsck::{self, FsckReason};
use super::fs::grow;
use super::fs::tool::Tool;
use super::lock::DiskLock;
use super::plan::history::VolumeHistory;
use super::plan::options::FsKind;
use super::plan::{Plan, Site};
use super::prepare::check_before_format;
use super::probe::layout::superblock::Superblock;
use super::probe::{self, Verdict};
use super::usage::table;
use crate::disk::content::copy::{Copier, Work};
use crate::disk::content::ownership::Ownership;
use crate::disk::content::{directories, listing, owner_mismatch};
use crate::disk::mount::layout::Layout;
use crate::disk::mount::place::Places;
use crate::disk::mount::{guards, options, peephole, verify};
use crate::error::{Error, Exit, Result};
use crate::suspicion;

/// A file system counts as full when less than one part in this many is free.
const FULL_BELOW: u64 = 200;

/// What `prepare` and the mount would do to a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Preview {
    pub fs: FsKind,
    pub would_format: bool,
    pub would_copy: bool,
    pub would_mount: bool,
    /// Whether there are files that could not be looked at without writing to the volume.
    pub is_unseen: bool,
}

pub(crate) fn preview(
    device: &Device,
    history: &VolumeHistory,
    plan: &Plan,
    site: Site<'_>,
) -> Result<Preview> {
    let fs_device = &device.fs_device(plan.partition)?;
    let places = Places::of(plan, site.root)?;
    places.check(Some(fs_device))?;
    verify::check_earlier_mounts(device, plan, site)?;
    guards::check_bare(&places)?;
    let superblock = match mounted_superblock(fs_device, plan.fs)? {
        Some(superblock) => superblock,
        None => match probe::examine(fs_device, plan, history)? {
            Verdict::Keep { superblock, .. } => superblock,
            Verdict::Format(_) => return preview_format(&places, fs_device, plan),
        },
    };
    options::check_known(superblock.kind(), &plan.mount_options)?;
    foresee_fsck(fs_device, &superblock, plan)?;
    let inspection = Inspection {
        fs_device,
        superblock: &superblock,
        places: &places,
        plan,
    };
    // While the volume is mounted read-only for a look, an `up` could not mount it.
    let _lock = DiskLock::take(device, fs_device, site.briefly().deadline)?;
    let mut copy = None;
    if let Some(inside) = inspection.open() {
        copy = Some(inspection.run(inside, &Ownership::look_up(plan, site.root)?)?);
    }
    Ok(Preview {
        fs: superblock.kind(),
        would_format: false,
        would_mount: table::visible_at(&places.main()?.target)?.is_none(),
        would_copy: copy.is_some_and(|work| work != Work::Nothing),
        is_unseen: copy.is_none(),
    })
}

fn preview_format(places: &Places, fs_device: &Device, plan: &Plan) -> Result<Preview> {
    check_before_format(places, fs_device, plan)?;
    Tool::mkfs(plan.new_fs())?;
    Ok(Preview {
        fs: plan.new_fs(),
        would_format: true,
        would_copy: Copier::new(fs_device, places, plan)?.has_sources(),
        would_mount: true,
        is_unseen: false,
    })
}

fn foresee_fsck(fs_device: &Device, superblock: &Superblock, plan: &Plan) -> Result<()> {
    let Some(reason) = fsck::reason(superblock, plan) else {
        return Ok(());
    };
    // Without a journal, a file system counts as unclean for as long as it is mounted.
    if reason == FsckReason::Unclean && table::is_mounted(fs_device)? {
        return Ok(());
    }
    fsck::tool(reason)?;
    if reason != FsckReason::Asked {
        suspicion::warn(
            format!(
                "the next mount of {fs_device} runs e2fsck, because {}, and fails if that cannot repair it by itself",
                reason.why()
            ),
            format!(
                "Take a snapshot, and run `e2fsck -f {}` while it is unmounted",
                fs_device.path().display()
            ),
        );
    }
    Ok(())
}

/// The guards that need to see the volume's files.
struct Inspection<'a> {
    fs_device: &'a Device,
    superblock: &'a Superblock,
    places: &'a Places,
    plan: &'a Plan,
}

/// The very top of a file system, and the btrfs subvolume that the plan would mount.
struct Inside {
    top: OwnedFd,
    subvolume: PathBuf,
}

impl Inspection<'_> {
    fn open(&self) -> Option<Inside> {
        let mut subvolume = PathBuf::new();
        if self.superblock.kind() != FsKind::Btrfs {
            return Some(Inside {
                top: self.peep(&[])?,
                subvolume,
            });
        }
        let top = self.peep(&[peephole::BTRFS_TOP])?;
        if let Some(named) = self.plan.mount_options.subvolume() {
            subvolume = named;
        } else {
            // The path of a subvolume that is the default, or is given by its number, shows only in a real mount.
            let mut choice = self.plan.mount_options.data();
            choice.retain(|option| option.starts_with("subvolid="));
            let planned = rustix::fs::fstat(self.peep(&choice)?).ok()?;
            if planned.st_dev != rustix::fs::fstat(&top).ok()?.st_dev {
                return None;
            }
        }
        Some(Inside { top, subvolume })
    }

    fn peep(&self, options: &[&str]) -> Option<OwnedFd> {
        peephole::open(self.fs_device, self.superblock, options)
            .inspect_err(|cause| log::debug!("cannot look into {}: {cause}", self.fs_device))
            .ok()
    }

    /// Returns what would be left to do of a copy.
    fn run(&self, Inside { top, subvolume }: Inside, ownership: &Ownership) -> Result<Work> {
        for (index, place) in self.places.all().iter().enumerate() {
            let path = subvolume.join(place.directory());
            directories::refuse_symlink(&top, &path, self.fs_device)?;
            match listing::open_below(&top, &path) {
                Some(directory) if index == 0 => {
                    owner_mismatch::check(
                        &directory,
                        self.places.all(),
                        ownership,
                        self.plan.owner_mismatch,
                    )?;
                }
                None if self.plan.is_read_only() => {
                    let what = format!(
                        "{} has no directory {path:?}, and is to be read-only",
                        self.fs_device
                    );
                    return Err(Error::new(Exit::Disk, what).fix("Check subdir and bind"));
                }
                _ => {}
            }
        }
        if !self.plan.is_read_only() {
            self.warn_of_no_room(&top)?;
        }
        let layout = Layout::read(top, subvolume, self.fs_device, self.places, self.plan);
        layout.check()?;
        Copier::new(self.fs_device, self.places, self.plan)?.decide(Some(&layout))
    }

    fn warn_of_no_room(&self, top: &OwnedFd) -> Result<()> {
        let fs_device = self.fs_device;
        if !self.plan.no_grow && table::is_mounted(fs_device)? {
            grow::warn_if_not_grown(fs_device, self.superblock, top)?;
        }
        if let Ok(space) = rustix::fs::fstatvfs(top)
            && (space.f_bavail < space.f_blocks / FULL_BELOW
                || space.f_favail < space.f_files / FULL_BELOW)
        {
            suspicion::warn(
                format!("the file system on {fs_device} is full"),
                "Enlarge it with `volinit volume resize`, or delete files",
            );
        }
        Ok(())
    }
}
