//! A file system that is mounted out of sight until its files are judged and have their owner.
//! Each step is skipped if done, so a rerun finishes the job.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::mount::mount_bind;

use super::call::{MountCall, is_read_only_beside_a_writer};
use super::place::{Place, Places};
use super::temp::{self, TempMount};
use super::verify::verify;
use super::{failure, options, seal, selinux};
use crate::clock::{Deadline, Timings, Took};
use crate::disk::block::device::Device;
use crate::disk::block::retry::{lock_wait, retry_for};
use crate::disk::content::directories::{self, Top};
use crate::disk::content::labels::Labeller;
use crate::disk::fs::found::FileSystem;
use crate::disk::fs::{fsck, grow};
use crate::disk::lock::DiskLock;
use crate::disk::plan::options::FsKind;
use crate::disk::plan::{Plan, Site};
use crate::disk::stack::Stack;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files::{Lock, LockError};
use crate::text::fingerprint;

/// The purposes of a device's two temporary mounts.
const FOR_TOP: &str = "top";
const FOR_BIND: &str = "bind";

/// One device on its way to the mount points of one plan.
pub(crate) struct Staged<'a> {
    stack: &'a Stack,
    file_system: &'a FileSystem,
    plan: &'a Plan,
    site: Site<'a>,
    pub places: Places,
    /// `None` if an earlier run has put the top on the mount point.
    hidden: Option<TempMount>,
    was_mounted: bool,
    time_before_growth: Duration,
    _mount_point_lock: Option<Lock>,
    disk_lock: DiskLock,
}

impl<'a> Staged<'a> {
    pub(crate) fn new(
        stack: &'a Stack,
        file_system: &'a FileSystem,
        plan: &'a Plan,
        site: Site<'a>,
        timings: &mut Timings,
    ) -> Result<Self> {
        let disk_lock = stack.lock(site.deadline)?;
        TempMount::clear(&temp_name(&stack.top, FOR_TOP));
        TempMount::clear(&temp_name(&stack.top, FOR_BIND));
        let places = Places::of(plan, site.root)?;
        let main = places.main()?;
        let mount_point_lock = lock_mount_point(main, site.deadline)?;
        let was_mounted = main.mounted(Some(&stack.top))?.is_some();
        // Only a new mount shows which btrfs subvolume the plan means.
        let shows_top = was_mounted && main.subdir.is_none() && file_system.kind != FsKind::Btrfs;
        let mut staged = Self {
            stack,
            file_system,
            plan,
            site,
            places,
            hidden: None,
            was_mounted,
            time_before_growth: Duration::ZERO,
            _mount_point_lock: mount_point_lock,
            disk_lock,
        };
        if !shows_top {
            let hidden = TempMount::new(&temp_name(&stack.top, FOR_TOP))?;
            staged.mount_device(hidden.path(), timings)?;
            staged.hidden = Some(hidden);
        }
        Ok(staged)
    }

    fn mount_device(&self, at: &Path, timings: &mut Timings) -> Result<()> {
        let fs_device = &self.stack.top;
        let earlier = table::first_mount_of(fs_device)?;
        let call = MountCall::new(self.file_system.kind, self.plan, earlier.as_ref())?;
        fs_device.verify()?;
        let mut outcome = call.make(fs_device, at);
        if matches!(outcome, Err(Errno::UCLEAN | Errno::BADMSG))
            && let Some(reason) =
                fsck::reason_after_rejection(&self.file_system.superblock, self.plan)
        {
            fsck::check(&self.disk_lock, reason, timings)?;
            outcome = call.make(fs_device, at);
        }
        outcome.map_err(|cause| failure::explain(fs_device, self.file_system, self.plan, cause))?;
        if earlier.is_none() {
            options::note_given(fs_device, &self.plan.mount_options);
        }
        if is_read_only_beside_a_writer(self.plan, earlier.as_ref()) {
            self.give_flags(at, self.places.main()?)?;
        }
        Ok(())
    }

    /// The top that the plan means, which on btrfs may be a subvolume.
    pub(crate) fn top(&self) -> Result<Top<'a>> {
        let fs_device = &self.stack.top;
        let path = match &self.hidden {
            Some(hidden) => hidden.path(),
            None => &self.places.main()?.target,
        };
        let directory = directories::open(path)?;
        if !table::entry_of(&directory)?.is_some_and(|entry| entry.is_on(fs_device)) {
            return Err(vanished(fs_device, path));
        }
        Ok(Top {
            directory,
            fs_device,
            is_read_only: self.plan.is_read_only(),
        })
    }

    /// A file system that cannot grow still holds its data, so a failure is only a warning.
    pub(crate) fn grow(&mut self, top: &Top<'_>, timings: &mut Timings) {
        self.time_before_growth = timings.finish("mount").0;
        if self.plan.no_grow || self.plan.is_read_only() || self.file_system.is_new {
            return;
        }
        let superblock = &self.file_system.superblock;
        if let Err(error) = grow::grow(&self.stack.top, superblock, &top.directory, timings) {
            log::warn!("{error}");
        }
    }

    /// `directories` are the places'. `is_new` says whether the volume has never shown at a place.
    pub(crate) fn label(
        &self,
        top: &Top<'_>,
        directories: &[OwnedFd],
        is_new: &dyn Fn(&Place) -> bool,
    ) -> Result<()> {
        let mut bare = Vec::new();
        for (place, directory) in self.places.all().iter().zip(directories) {
            if place.mounted(Some(&self.stack.top))?.is_none() {
                bare.push((place, directory));
            }
        }
        let labeller = Labeller {
            top,
            places: self.places.all(),
            options: &self.plan.mount_options,
            is_on: selinux::is_on(self.site.root),
            is_new,
        };
        labeller.label(bare);
        Ok(())
    }

    /// Shows each of `directories` at its place, and verifies that.
    pub(crate) fn show(self, directories: &[OwnedFd], timings: &mut Timings) -> Result<()> {
        for (place, directory) in self.places.all().iter().zip(directories) {
            self.show_at(place, directory)?;
        }
        verify(&self.stack.disk, self.plan, self.site)?;

        let main = self.places.main()?;
        let (fs_device, target) = (&self.stack.top, main.target.display());
        drop(self.hidden);
        let took = Took(self.time_before_growth + timings.finish("mount").0);
        if self.was_mounted {
            log::info!("verified {fs_device} on {target} ({took})");
        } else {
            let mode = if main.read_only { ", read-only" } else { "" };
            log::info!("mounted {fs_device} on {target}{mode} ({took})");
        }
        Ok(())
    }

    fn show_at(&self, place: &Place, directory: &OwnedFd) -> Result<()> {
        let second_mount = || TempMount::new(&temp_name(&self.stack.top, FOR_BIND));
        if let Some(entry) = place.mounted(Some(&self.stack.top))? {
            options::apply_flags(&entry, place, self.plan)?;
            if self.plan.seal {
                seal::seal_covered(place, &second_mount()?)?;
            }
            return Ok(());
        }
        if self.plan.seal {
            seal::seal_bare(place)?;
        } else {
            place.create()?;
        }
        if !place.read_only || self.plan.is_read_only() {
            return self.bind(place, &temp::path_of(directory), &place.target);
        }
        // A bind starts out writable, and a remount does not reach its copies in other namespaces. So it is made
        // read-only out of sight, and that is bound.
        let hidden = second_mount()?;
        self.bind(place, &temp::path_of(directory), hidden.path())?;
        self.give_flags(hidden.path(), place)?;
        self.bind(place, hidden.path(), &place.target)
    }

    /// Gives a temporary mount the flags that the binds of it need at `place`.
    fn give_flags(&self, hidden: &Path, place: &Place) -> Result<()> {
        let entry = table::visible_at(&hidden.canonicalize().unwrap_or_default())?;
        let entry = entry.ok_or_else(|| vanished(&self.stack.top, hidden))?;
        options::apply_flags(&entry, place, self.plan)
    }

    fn bind(&self, place: &Place, from: &Path, to: &Path) -> Result<()> {
        mount_bind(from, to).or_exit(Exit::Disk, || {
            format!(
                "cannot bind {} on {}",
                self.stack.top,
                place.target.display()
            )
        })
    }
}

fn temp_name(fs_device: &Device, purpose: &str) -> String {
    format!("{}-{purpose}", fs_device.block().name())
}

/// Keeps two volumes that are given one mount point from both finding it free.
fn lock_mount_point(main: &Place, deadline: Deadline) -> Result<Option<Lock>> {
    let name = format!("mount-{}", fingerprint(&[&main.target.to_string_lossy()]));
    match retry_for(
        lock_wait(deadline),
        || Lock::try_take(&name),
        LockError::is_held,
    ) {
        Ok(lock) => Ok(Some(lock)),
        Err(LockError::Held) => {
            let what = format!(
                "another run is mounting a volume on {}",
                main.target.display()
            );
            Err(Error::new(Exit::Unavailable, what)
                .fix("Give each volume a mount point of its own"))
        }
        Err(LockError::Unusable(cause)) => {
            Lock::warn_of_failure(&cause);
            Ok(None)
        }
    }
}

fn vanished(fs_device: &Device, path: &Path) -> Error {
    Error::new(
        Exit::Disk,
        format!(
            "{fs_device} was mounted on {}, but is not there now",
            path.display()
        ),
    )
    .fix("Look for a mount unit or another program that manages this directory")
}
