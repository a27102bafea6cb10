//! Mounts a prepared device and shapes what shows where. Each step is skipped if done, so a rerun finishes the job.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::mount::{UnmountFlags, mount_bind};

use super::call::{MountCall, is_read_only_beside_a_writer};
use super::layout::Layout;
use super::place::{Place, Places};
use super::temp::{self, TempMount};
use super::verify::{check_earlier_mounts, verify};
use super::{failure, guards, options, peephole, seal, selinux};
use crate::clock::{Deadline, Timings, Took};
use crate::disk::block::device::Device;
use crate::disk::block::retry::{lock_wait, retry_for};
use crate::disk::content::copy::{Copier, Work};
use crate::disk::content::directories::{self, Top};
use crate::disk::content::ownership::Ownership;
use crate::disk::content::{listing, owner_mismatch};
use crate::disk::fs::found::FileSystem;
use crate::disk::fs::{fsck, grow};
use crate::disk::lock::DiskLock;
use crate::disk::plan::options::OwnerMismatch;
use crate::disk::plan::{Plan, Site};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files::{Lock, LockError};
use crate::text::fingerprint;

/// The purposes of a device's two temporary mounts.
const FOR_TOP: &str = "top";
const FOR_BIND: &str = "bind";

/// Shows the file system at the plan's mount point and at each of its binds, and verifies that.
pub(crate) fn mount(
    device: &Device,
    file_system: &FileSystem,
    plan: &Plan,
    site: Site<'_>,
    timings: &mut Timings,
) -> Result<()> {
    let fs_device = &device.fs_device(plan.partition)?;
    let disk_lock = DiskLock::take(device, fs_device, site.deadline)?;
    let places = &Places::of(plan, site.root)?;
    let main = places.main()?;
    let ownership = Ownership::look_up(plan, site.root)?;
    let mounter = Mounter {
        fs_device,
        file_system,
        plan,
        places,
    };
    TempMount::clear(&mounter.temp_name(FOR_TOP));
    TempMount::clear(&mounter.temp_name(FOR_BIND));

    let _mount_point_lock = lock_mount_point(main, site.deadline)?;
    let was_mounted = main.mounted(Some(fs_device))?.is_some();
    check_earlier_mounts(device, plan, site)?;
    guards::check_bare(places)?;
    let time_before_growth = mounter.mount_all(&disk_lock, &ownership, timings)?;
    verify(device, plan, site)?;

    let target = main.target.display();
    let took = Took(time_before_growth + timings.finish("mount").0);
    if was_mounted {
        log::info!("verified {fs_device} on {target} ({took})");
    } else {
        let mode = if main.read_only { ", read-only" } else { "" };
        log::info!("mounted {fs_device} on {target}{mode} ({took})");
    }
    Ok(())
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

/// The steps of mounting one device by one plan.
struct Mounter<'a> {
    fs_device: &'a Device,
    file_system: &'a FileSystem,
    plan: &'a Plan,
    places: &'a Places,
}

/// Where the volume's top is mounted while its directories are checked and made.
enum Stage {
    /// On the mount point, by an earlier run.
    Found,
    /// On the mount point, by this run.
    InPlace,
    /// Out of sight, and only until the binds are made.
    Hidden(TempMount),
}

impl<'a> Mounter<'a> {
    /// Returns the time that it took up to the growth, which is a step of its own.
    fn mount_all(
        &self,
        lock: &DiskLock,
        ownership: &Ownership,
        timings: &mut Timings,
    ) -> Result<Duration> {
        let main = self.places.main()?;
        for place in self.places.all() {
            self.make_ready(place)?;
        }
        let copier = Copier::new(self.fs_device, self.places, self.plan)?;
        let earlier = table::first_mount_of(self.fs_device)?;
        let stage = self.choose_stage(main, &copier, earlier.as_ref())?;
        let top_path = match &stage {
            Stage::Found | Stage::InPlace => &main.target,
            Stage::Hidden(hidden) => hidden.path(),
        };
        if !matches!(stage, Stage::Found) {
            self.mount_device(lock, top_path, earlier.as_ref(), timings)?;
        }
        let (mut layout, copy) = self.judge(top_path, &copier, ownership).inspect_err(|_| {
            if matches!(stage, Stage::InPlace) {
                let _ = rustix::mount::unmount(top_path, UnmountFlags::DETACH);
            }
        })?;

        let top = self.open_top(top_path)?;
        let Took(time_before_growth) = timings.finish("mount");
        // Growth comes first, since a volume that was enlarged for being full may have no room for a directory.
        self.grow(&top, timings);
        if let Some(layout) = &mut layout
            && copy != Work::Nothing
        {
            copier.carry_out(copy, &top, layout, timings)?;
            self.check_owner(top_path, ownership)?;
        }
        let directories =
            top.directories(self.places.all(), ownership, self.plan.owner_mismatch)?;
        if let Some(layout) = layout
            && !self.plan.is_read_only()
        {
            if matches!(stage, Stage::Hidden(_)) && !layout.was_served() {
                self.label_new(&layout, &directories);
            }
            layout.stamp()?;
        }
        for (place, directory) in self.places.all().iter().zip(directories) {
            self.show(place, &directory)?;
        }
        Ok(time_before_growth)
    }

    /// The guards that need to see the volume's files. They change nothing.
    fn judge(
        &self,
        top_path: &Path,
        copier: &Copier<'_>,
        ownership: &Ownership,
    ) -> Result<(Option<Layout<'a>>, Work)> {
        let layout = self.check_layout(top_path)?;
        let copy = copier.decide(layout.as_ref())?;
        if copy == Work::Nothing {
            self.check_owner(top_path, ownership)?;
        }
        Ok((layout, copy))
    }

    fn check_owner(&self, top_path: &Path, ownership: &Ownership) -> Result<()> {
        let main = self.places.main()?;
        match listing::open_below(&self.open_top(top_path)?.directory, main.directory()) {
            Some(directory) => owner_mismatch::check(
                &directory,
                self.places.all(),
                ownership,
                self.plan.owner_mismatch,
            ),
            None => Ok(()),
        }
    }

    /// A confined service could not write to a directory without a label.
    fn label_new(&self, layout: &Layout<'_>, directories: &[OwnedFd]) {
        for (place, directory) in self.places.all().iter().zip(directories) {
            if !layout.has_files_for(place)
                && let Some(label) = selinux::label_under(place)
            {
                selinux::apply(&label, directory, place, &self.plan.mount_options);
            }
        }
    }

    fn temp_name(&self, purpose: &str) -> String {
        format!("{}-{purpose}", self.fs_device.block().name())
    }

    /// Makes a bare mount point, or finishes a mount that an earlier run made there.
    fn make_ready(&self, place: &Place) -> Result<()> {
        let Some(entry) = place.mounted(Some(self.fs_device))? else {
            return if self.plan.seal {
                seal::seal_bare(place)
            } else {
                place.create()
            };
        };
        options::apply_flags(&entry, place, self.plan)?;
        if self.plan.seal {
            seal::seal_covered(place, &TempMount::new(&self.temp_name(FOR_BIND))?)?;
        }
        Ok(())
    }

    fn choose_stage(
        &self,
        main: &Place,
        copier: &Copier<'_>,
        earlier: Option<&MountEntry>,
    ) -> Result<Stage> {
        if main.subdir.is_none() && main.mounted(Some(self.fs_device))?.is_some() {
            return Ok(Stage::Found);
        }
        // Files in the mount point must stay in sight until the volume's own are known, and the
        // volume's must stay out of sight until they have their owner and their label.
        if main.subdir.is_some()
            || is_read_only_beside_a_writer(self.plan, earlier)
            || copier.has_sources()
            || selinux::label_under(main).is_some()
            || self.plan.owner_mismatch == OwnerMismatch::Chown
            || (self.plan.existing_files.is_some() && main.existing_file()?.is_some())
        {
            return Ok(Stage::Hidden(TempMount::new(&self.temp_name(FOR_TOP))?));
        }
        warn_of_hidden_files(main, self.plan)?;
        Ok(Stage::InPlace)
    }

    /// `None` if the stamp is out of reach, as in a btrfs subvolume on an old kernel.
    fn check_layout(&self, top_path: &Path) -> Result<Option<Layout<'a>>> {
        let mut top = self.open_top(top_path)?.directory;
        let mut subvolume = PathBuf::new();
        if let Some(entry) = table::entry_of(&top)?
            && let Ok(below_the_top) = entry.root.strip_prefix("/")
            && below_the_top != subvolume
        {
            subvolume = below_the_top.to_owned();
            match peephole::open(
                self.fs_device,
                &self.file_system.superblock,
                &[peephole::BTRFS_TOP],
            ) {
                Ok(very_top) => top = very_top,
                Err(cause) => {
                    log::debug!("cannot reach the stamp on {}: {cause}", self.fs_device);
                    return Ok(None);
                }
            }
        }
        let layout = Layout::read(top, subvolume, self.fs_device, self.places, self.plan);
        layout.check()?;
        Ok(Some(layout))
    }

    fn mount_device(
        &self,
        lock: &DiskLock,
        at: &Path,
        earlier: Option<&MountEntry>,
        timings: &mut Timings,
    ) -> Result<()> {
        let call = MountCall::new(self.file_system.kind, self.plan, earlier)?;
        self.fs_device.verify()?;
        let mut outcome = call.make(self.fs_device, at);
        if matches!(outcome, Err(Errno::UCLEAN | Errno::BADMSG))
            && let Some(reason) =
                fsck::reason_after_rejection(&self.file_system.superblock, self.plan)
        {
            fsck::check(lock, reason, timings)?;
            outcome = call.make(self.fs_device, at);
        }
        outcome.map_err(|cause| {
            failure::explain(self.fs_device, self.file_system, self.plan, cause)
        })?;
        if earlier.is_none() {
            options::note_given(self.fs_device, &self.plan.mount_options);
        }
        if is_read_only_beside_a_writer(self.plan, earlier) {
            self.give_flags(at, self.places.main()?)?;
        }
        Ok(())
    }

    /// Gives a temporary mount the flags that the binds of it need at `place`.
    fn give_flags(&self, hidden: &Path, place: &Place) -> Result<()> {
        let entry = table::visible_at(&hidden.canonicalize().unwrap_or_default())?;
        let entry = entry.ok_or_else(|| vanished(self.fs_device, hidden))?;
        options::apply_flags(&entry, place, self.plan)
    }

    fn open_top(&self, path: &Path) -> Result<Top<'a>> {
        let directory = directories::open(path)?;
        if !table::entry_of(&directory)?.is_some_and(|entry| entry.is_on(self.fs_device)) {
            return Err(vanished(self.fs_device, path));
        }
        Ok(Top {
            directory,
            fs_device: self.fs_device,
            is_read_only: self.plan.is_read_only(),
        })
    }

    /// A file system that cannot grow still holds its data, so a failure is only a warning.
    fn grow(&self, top: &Top<'_>, timings: &mut Timings) {
        let file_system = self.file_system;
        if self.plan.no_grow || self.plan.is_read_only() || file_system.is_new {
            return;
        }
        if let Err(error) = grow::grow(
            self.fs_device,
            &file_system.superblock,
            &top.directory,
            timings,
        ) {
            log::warn!("{error}");
        }
    }

    fn show(&self, place: &Place, directory: &OwnedFd) -> Result<()> {
        if place.mounted(Some(self.fs_device))?.is_some() {
            return Ok(());
        }
        warn_of_hidden_files(place, self.plan)?;
        if !place.read_only || self.plan.is_read_only() {
            return self.bind(place, &temp::path_of(directory), &place.target);
        }
        // A bind starts out writable, and a remount does not reach its copies in other namespaces. So it is made
        // read-only out of sight, and that is bound.
        let hidden = TempMount::new(&self.temp_name(FOR_BIND))?;
        self.bind(place, &temp::path_of(directory), hidden.path())?;
        self.give_flags(hidden.path(), place)?;
        self.bind(place, hidden.path(), &place.target)
    }

    fn bind(&self, place: &Place, from: &Path, to: &Path) -> Result<()> {
        mount_bind(from, to).or_exit(Exit::Disk, || {
            format!(
                "cannot bind {} on {}",
                self.fs_device,
                place.target.display()
            )
        })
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

fn warn_of_hidden_files(place: &Place, plan: &Plan) -> Result<()> {
    if !plan.copies_files()
        && let Some(name) = place.existing_file()?
    {
        log::warn!(
            "{} holds files, such as {name:?}, which the volume will hide",
            place.target.display()
        );
    }
    Ok(())
}
