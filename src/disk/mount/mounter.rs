//! Mounts a prepared device and shapes what shows where. Each step is skipped if done, so a rerun finishes the job.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind, mount_remount};

use super::directories::{self, Top};
use super::ownership::Ownership;
use super::place::{Place, Places};
use super::seal;
use super::temp::{self, TempMount};
use crate::clock::{Deadline, Timings, Took};
use crate::disk::block::device::Device;
use crate::disk::block::retry::{lock_wait, retry_for};
use crate::disk::fs::found::FileSystem;
use crate::disk::fs::{fsck, grow};
use crate::disk::lock::DiskLock;
use crate::disk::plan::mount_options::MountOptions;
use crate::disk::plan::options::FsKind;
use crate::disk::plan::{Plan, Site};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::{table, users};
use crate::error::{Error, Exit, OrExit, Result};
use crate::files::{Lock, LockError};
use crate::text::fingerprint;

const BUSY_WAIT: Duration = Duration::from_secs(3);
/// The purposes of a device's two temporary mounts.
const FOR_TOP: &str = "top";
const FOR_BIND: &str = "bind";

/// Mounts that have been made and not yet checked. It holds their locks until [`verify`] has run.
#[must_use = "a mount counts only once it is verified"]
pub(crate) struct Unverified {
    disk_lock: DiskLock,
    _mount_point_lock: Option<Lock>,
    places: Places,
    was_mounted: bool,
    time_before_growth: Duration,
}

/// Shows the file system at the plan's mount point and at each of its binds.
pub(crate) fn mount(
    device: &Device,
    file_system: &FileSystem,
    plan: &Plan,
    site: Site<'_>,
    timings: &mut Timings,
) -> Result<Unverified> {
    let fs_device = &device.fs_device(plan.partition)?;
    let disk_lock = DiskLock::take(device, fs_device, site.deadline)?;
    let places = Places::of(plan, site.root)?;
    let main = places.main()?;
    let ownership = Ownership::look_up(plan, site.root)?;
    let mounter = Mounter { fs_device, plan };
    TempMount::clear(&mounter.temp_name(FOR_TOP));
    TempMount::clear(&mounter.temp_name(FOR_BIND));

    let mount_point_lock = lock_mount_point(main, site.deadline)?;
    let was_mounted = main.mounted(Some(fs_device))?.is_some();
    for place in places.all() {
        mounter.make_ready(place)?;
    }
    // With --subdir, the volume's top is mounted out of sight, and only until the binds are made.
    let hidden_top = match main.subdir {
        Some(_) => Some(TempMount::new(&mounter.temp_name(FOR_TOP))?),
        None => None,
    };
    let top_path = hidden_top
        .as_ref()
        .map(TempMount::path)
        .unwrap_or(&main.target);
    if hidden_top.is_some() || !was_mounted {
        mounter.mount_device(&disk_lock, file_system, top_path, timings)?;
    }
    let top = mounter.open_top(top_path)?;
    let Took(time_before_growth) = timings.finish("mount");
    // Growth comes first, since a volume that was enlarged for being full may have no room for a directory.
    mounter.grow(file_system, &top, timings);
    for (place, directory) in places
        .all()
        .iter()
        .zip(top.directories(places.all(), &ownership)?)
    {
        mounter.show(place, &directory)?;
    }
    Ok(Unverified {
        disk_lock,
        _mount_point_lock: mount_point_lock,
        places,
        was_mounted,
        time_before_growth,
    })
}

/// Checks in the kernel's table that each place shows the planned directory, and is fit to serve.
pub(crate) fn verify(mounts: Unverified, timings: &mut Timings) -> Result<()> {
    let fs_device = mounts.disk_lock.device().clone();
    for place in mounts.places.all() {
        verify_place(place, &fs_device)?;
    }
    // udev ignores an event for a disk that is locked.
    drop(mounts.disk_lock);
    if !mounts.was_mounted {
        fs_device.block().announce();
    }

    let main = mounts.places.main()?;
    let target = main.target.display();
    let took = Took(mounts.time_before_growth + timings.finish("mount").0);
    if mounts.was_mounted {
        log::info!("verified {fs_device} on {target} ({took})");
    } else {
        let mode = if main.read_only { ", read-only" } else { "" };
        log::info!("mounted {fs_device} on {target}{mode} ({took})");
    }
    Ok(())
}

fn verify_place(place: &Place, fs_device: &Device) -> Result<()> {
    let entry = place
        .mounted(Some(fs_device))?
        .ok_or_else(|| vanished(fs_device, &place.target))?;
    let Some(state) = place.wrong_state(&entry) else {
        return Ok(());
    };
    Err(Error::new(Exit::Disk, format!("{fs_device} on {} is {state}", place.target.display()))
        .fix("Look for I/O errors in `dmesg`, then run `volinit down --keep-attached` and `volinit up` again"))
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
    plan: &'a Plan,
}

impl<'a> Mounter<'a> {
    fn temp_name(&self, purpose: &str) -> String {
        format!("{}-{purpose}", self.fs_device.block().name())
    }

    /// Makes a bare mount point, or finishes and checks a mount that an earlier run made there.
    fn make_ready(&self, place: &Place) -> Result<()> {
        let Some(entry) = place.mounted(Some(self.fs_device))? else {
            if let Some(name) = place.existing_file()? {
                log::warn!(
                    "{} holds files, such as {name:?}, which the volume will hide",
                    place.target.display()
                );
            }
            return if self.plan.seal {
                seal::seal_bare(place)
            } else {
                place.create()
            };
        };
        if place.read_only && !entry.read_only {
            make_read_only(&entry)?;
        }
        if self.plan.seal {
            seal::seal_covered(place, &TempMount::new(&self.temp_name(FOR_BIND))?)?;
        }
        verify_place(place, self.fs_device)
    }

    fn mount_device(
        &self,
        lock: &DiskLock,
        file_system: &FileSystem,
        at: &Path,
        timings: &mut Timings,
    ) -> Result<()> {
        let call = self.mount_call(file_system.kind)?;
        self.fs_device.verify()?;
        let mut outcome = call.make(self.fs_device, at);
        if matches!(outcome, Err(Errno::UCLEAN | Errno::BADMSG))
            && let Some(reason) = fsck::reason_after_rejection(&file_system.superblock, self.plan)
        {
            fsck::check(lock, reason, timings)?;
            outcome = call.make(self.fs_device, at);
        }
        outcome.map_err(|cause| self.explain(file_system.kind, cause))
    }

    fn mount_call(&self, kind: FsKind) -> Result<MountCall> {
        let options = &self.plan.mount_options;
        let mut flags = options.flags();
        flags.set(MountFlags::RDONLY, self.plan.is_read_only());
        let mut data = options.data();
        // A restored snapshot has its source's UUID, and the source may be mounted too.
        if kind == FsKind::Xfs && !options.has("nouuid") {
            data.push("nouuid");
        }
        let data =
            CString::new(data.join(",")).or_exit(Exit::Usage, || "bad mount options".into())?;
        // A file system that is already mounted must be mounted again under the same driver's name.
        let driver = match table::first_mount_of(self.fs_device)? {
            Some(earlier) => earlier.fs,
            None => kind.name().to_owned(),
        };
        Ok(MountCall {
            driver,
            flags,
            data,
        })
    }

    fn explain(&self, kind: FsKind, cause: Errno) -> Error {
        let fix = match cause {
            Errno::BUSY => return users::in_use(self.fs_device),
            Errno::NODEV => {
                &format!("This kernel has no {kind} driver; install or load its module")
            }
            Errno::PERM => "Run volinit as root, with CAP_SYS_ADMIN",
            Errno::ACCESS | Errno::ROFS if self.plan.is_read_only() => {
                "Its journal cannot be replayed on a read-only device; the mount option norecovery skips that"
            }
            Errno::ACCESS | Errno::ROFS => "If the device is read-only, use --read-only",
            Errno::INVAL if !self.plan.mount_options.is_empty() => {
                "Check --mount-options; `dmesg` has the kernel's reason"
            }
            _ => "`dmesg` has the kernel's reason; take a snapshot before any repair",
        };
        let target = self
            .plan
            .mount
            .as_deref()
            .unwrap_or(Path::new(""))
            .display();
        Error::new(
            Exit::Disk,
            format!(
                "cannot mount {kind} from {} on {target}: {cause}",
                self.fs_device
            ),
        )
        .fix(fix)
    }

    fn open_top(&self, path: &Path) -> Result<Top<'a>> {
        let directory = directories::open(path)?;
        let id = table::mount_id(&directory);
        let is_ours = table::read()?
            .iter()
            .any(|entry| Some(entry.id) == id && entry.is_on(self.fs_device));
        if !is_ours {
            return Err(vanished(self.fs_device, path));
        }
        Ok(Top {
            directory,
            fs_device: self.fs_device,
            is_read_only: self.plan.is_read_only(),
        })
    }

    /// A file system that cannot grow still holds its data, so a failure is only a warning.
    fn grow(&self, file_system: &FileSystem, top: &Top<'_>, timings: &mut Timings) {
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
        if !place.read_only || self.plan.is_read_only() {
            return self.bind(place, &temp::path_of(directory), &place.target);
        }
        // A bind starts out writable, and a remount does not reach its copies in other namespaces. So it is made
        // read-only out of sight, and that is bound.
        let hidden = TempMount::new(&self.temp_name(FOR_BIND))?;
        self.bind(place, &temp::path_of(directory), hidden.path())?;
        let entry = table::visible_at(&hidden.path().canonicalize().unwrap_or_default())?;
        make_read_only(&entry.ok_or_else(|| vanished(self.fs_device, hidden.path()))?)?;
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

/// The arguments of mount(2), apart from the two paths.
struct MountCall {
    driver: String,
    flags: MountFlags,
    data: CString,
}

impl MountCall {
    fn make(&self, fs_device: &Device, at: &Path) -> Result<(), Errno> {
        retry_for(
            BUSY_WAIT,
            || {
                rustix::mount::mount(
                    fs_device.path(),
                    at,
                    &self.driver,
                    self.flags,
                    Some(&*self.data),
                )
            },
            |cause| *cause == Errno::BUSY,
        )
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

fn make_read_only(entry: &MountEntry) -> Result<()> {
    // A remount drops the flags that it does not repeat, such as nosuid.
    let kept = entry
        .options
        .parse::<MountOptions>()
        .unwrap_or_default()
        .flags();
    mount_remount(
        &entry.target,
        kept | MountFlags::BIND | MountFlags::RDONLY,
        "",
    )
    .or_exit(Exit::Disk, || {
        format!("cannot make {} read-only", entry.target.display())
    })
}
