//! Mounts a prepared device and shapes what shows where. Each step is skipped if done, so a rerun finishes the job.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind, mount_remount};

use super::claim::DiskLock;
use super::mount_point::{Place, Places};
use super::mountinfo::MountEntry;
use super::ownership::Ownership;
use super::patience::{lock_wait, retry_for};
use super::stage::{self, TempMount};
use super::{
    Device, FileSystem, FsKind, MountOptions, Plan, Subdir, fsck, grow, mounts, seal, users,
};
use crate::clock::{Deadline, Timings, Took};
use crate::error::{Error, Exit, OrExit, Result};
use crate::files::Lock;

const BUSY_WAIT: Duration = Duration::from_secs(3);
const DIRECTORY: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

pub fn mount(device: &Device, plan: &Plan, fs: &FileSystem, timings: &mut Timings) -> Result<()> {
    let part = &device.part(plan.partition)?;
    let claim = DiskLock::take(device, part, plan.deadline)?;
    let Places(places) = Places::of(plan)?;
    let Some(main) = places.first() else {
        return Ok(());
    };
    let job = Mounter {
        part,
        plan,
        ownership: Ownership::look_up(plan)?,
    };
    for purpose in ["top", "bind"] {
        TempMount::clear(&job.stage_name(purpose));
    }

    let _turn = take_turn(main, plan.deadline)?;
    let was_mounted = main.mounted(Some(part))?.is_some();
    places.iter().try_for_each(|place| job.ready(place))?;
    // With --subdir, the volume's top shows nowhere once the binds are made.
    let stage = main
        .subdir
        .as_ref()
        .map(|_| TempMount::new(&job.stage_name("top")))
        .transpose()?;
    let top_path = stage.as_ref().map_or(&*main.target, TempMount::path);
    if stage.is_some() || !was_mounted {
        job.mount_device(&claim, fs, top_path, timings)?;
    }
    let top = job.open_top(top_path)?;
    let Took(before_growth) = timings.finish("mount");
    // Growth comes first, since a volume that was enlarged for being full may have no room for a directory.
    if !(plan.no_grow || plan.is_read_only() || fs.formatted)
        && let Err(error) = grow::grow(part, &fs.superblock, &top, Some(timings))
    {
        log::warn!("{error}");
    }
    for (place, directory) in places.iter().zip(job.directories(&top, &places)?) {
        job.show(place, &directory)?;
    }
    places.iter().try_for_each(|place| job.verify(place))?;
    drop(claim);
    if !was_mounted {
        part.block().announce();
    }

    let (target, took) = (
        main.target.display(),
        Took(before_growth + timings.finish("mount").0),
    );
    match was_mounted {
        true => log::info!("verified {part} on {target} ({took})"),
        false => log::info!(
            "mounted {part} on {target}{} ({took})",
            if main.read_only { ", read-only" } else { "" }
        ),
    }
    Ok(())
}

/// Two volumes that are given one mount point must not both find it free. Without /run, this is done without.
fn take_turn(main: &Place, deadline: Deadline) -> Result<Option<Lock>> {
    let name = format!(
        "mount-{}",
        crate::text::fingerprint(&[&main.target.to_string_lossy()])
    );
    let attempt = || Lock::try_take(&name).map_or(Ok(None), |lock| lock.map(Some).ok_or(()));
    retry_for(lock_wait(deadline), attempt, |()| true).map_err(|()| {
        Error::new(
            Exit::Unavailable,
            format!(
                "another run is mounting a volume on {}",
                main.target.display()
            ),
        )
        .fix("Give each volume a mount point of its own")
    })
}

struct Mounter<'a> {
    part: &'a Device,
    plan: &'a Plan,
    ownership: Ownership,
}

impl Mounter<'_> {
    fn stage_name(&self, purpose: &str) -> String {
        format!("{}-{purpose}", self.part.block().name())
    }

    fn ready(&self, place: &Place) -> Result<()> {
        let Some(entry) = place.mounted(Some(self.part))? else {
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
            seal::seal_covered(place, &TempMount::new(&self.stage_name("bind"))?)?;
        }
        self.verify(place)
    }

    fn mount_device(
        &self,
        claim: &DiskLock<'_>,
        fs: &FileSystem,
        at: &Path,
        timings: &mut Timings,
    ) -> Result<()> {
        let (part, options) = (self.part, &self.plan.mount_options);
        let mut flags = options.flags();
        flags.set(MountFlags::RDONLY, self.plan.is_read_only());
        let mut data = options.data();
        // A restored snapshot has its source's UUID, and the source may be mounted too.
        data.extend((fs.kind == FsKind::Xfs && !options.has("nouuid")).then_some("nouuid"));
        let data =
            CString::new(data.join(",")).or_exit(Exit::Usage, || "bad mount options".into())?;
        // A file system that is already mounted must be mounted again under the same driver's name.
        let earlier = mounts::table()?.into_iter().find(|entry| entry.is_on(part));
        let driver = earlier.as_ref().map_or(fs.kind.name(), |entry| &entry.fs);
        let attempt = || rustix::mount::mount(part.path(), at, driver, flags, Some(&*data));

        part.verify()?;
        let mut outcome = retry_for(BUSY_WAIT, attempt, |cause| *cause == Errno::BUSY);
        if matches!(outcome, Err(Errno::UCLEAN | Errno::BADMSG))
            && let Some(reason) = fsck::reason_after_rejection(&fs.superblock, self.plan)
        {
            fsck::check(claim, reason, timings)?;
            outcome = retry_for(BUSY_WAIT, attempt, |cause| *cause == Errno::BUSY);
        }
        outcome.map_err(|cause| self.explain(fs.kind, cause))
    }

    fn explain(&self, kind: FsKind, cause: Errno) -> Error {
        let fix = match cause {
            Errno::BUSY => return users::in_use(self.part),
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
                self.part
            ),
        )
        .fix(fix)
    }

    fn open_top(&self, path: &Path) -> Result<OwnedFd> {
        let top = fs::open(path, DIRECTORY, Mode::empty())
            .or_exit(Exit::Disk, || format!("cannot open {}", path.display()))?;
        let id = mounts::mount_id(&top);
        let is_ours = mounts::table()?
            .iter()
            .any(|entry| Some(entry.id) == id && entry.is_on(self.part));
        if is_ours {
            Ok(top)
        } else {
            Err(self.vanished(path))
        }
    }

    /// The directory of each place, with its owner set. A bind's gets the owner only while it is empty, so outer ones
    /// go first. The mount point's goes last, since --fs-group must reach everything that is made.
    fn directories(&self, top: &OwnedFd, places: &[Place]) -> Result<Vec<OwnedFd>> {
        let mut order: Vec<_> = places.iter().enumerate().collect();
        order.sort_by_key(|(index, place)| {
            (*index == 0, place.subdir.as_ref().map(Subdir::as_path))
        });
        let mut directories = BTreeMap::new();
        for (index, place) in order {
            let directory = self.descend(top, place.subdir.as_ref())?;
            self.ownership
                .apply(&directory, index == 0 || is_empty(&directory))
                .or_exit(Exit::Disk, || {
                    format!(
                        "cannot set the owner or mode of {} on {}",
                        place.target.display(),
                        self.part
                    )
                })?;
            directories.insert(index, directory);
        }
        Ok(directories.into_values().collect())
    }

    /// Opens a directory of the volume, making it if need be. Whoever wrote the volume chose its symlinks, so none
    /// is followed.
    fn descend(&self, top: &OwnedFd, subdir: Option<&Subdir>) -> Result<OwnedFd> {
        let (part, path) = (self.part, subdir.map_or(Path::new(""), Subdir::as_path));
        let mut directory = top
            .try_clone()
            .or_exit(Exit::Disk, || format!("cannot open the top of {part}"))?;
        for name in path {
            let refuse = |why: &str| {
                Error::new(
                    Exit::Refused,
                    format!("{name:?}, in {path:?} on {part}, {why}"),
                )
                .fix("Name a real directory of the volume")
            };
            let open = || fs::openat(&directory, name, DIRECTORY, Mode::empty());
            let mode = Mode::from_raw_mode(0o755);
            let opened = match open() {
                Err(Errno::NOENT) if !self.plan.is_read_only() => {
                    fs::mkdirat(&directory, name, mode)
                        .and_then(|()| open())
                        // The umask is the caller's, and should not decide who can reach the service's directory.
                        .and_then(|made| fs::fchmod(&made, mode).map(|()| made))
                }
                opened => opened,
            };
            directory = match opened {
                Err(Errno::NOTDIR | Errno::LOOP) => return Err(refuse("is a symlink or a file")),
                opened => opened.or_exit(Exit::Disk, || {
                    format!("cannot open the directory {path:?} on {part}")
                })?,
            };
            if mounts::mount_id(&directory) != mounts::mount_id(top) {
                return Err(refuse("has something else mounted on it"));
            }
        }
        Ok(directory)
    }

    fn show(&self, place: &Place, directory: &OwnedFd) -> Result<()> {
        if place.mounted(Some(self.part))?.is_some() {
            return Ok(());
        }
        let bind = |from: &Path, to: &Path| {
            mount_bind(from, to).or_exit(Exit::Disk, || {
                format!("cannot bind {} on {}", self.part, place.target.display())
            })
        };
        if !place.read_only || self.plan.is_read_only() {
            return bind(&stage::path_of(directory), &place.target);
        }
        // A bind starts out writable, and a remount does not reach its copies in other namespaces. So it is made
        // read-only out of sight, and that is bound.
        let stage = TempMount::new(&self.stage_name("bind"))?;
        bind(&stage::path_of(directory), stage.path())?;
        let staged = stage.path().canonicalize().unwrap_or_default();
        make_read_only(&mounts::visible_at(&staged)?.ok_or_else(|| self.vanished(stage.path()))?)?;
        bind(stage.path(), &place.target)
    }

    fn verify(&self, place: &Place) -> Result<()> {
        let entry = place
            .mounted(Some(self.part))?
            .ok_or_else(|| self.vanished(&place.target))?;
        let Some(state) = place.wrong_state(&entry) else {
            return Ok(());
        };
        Err(Error::new(Exit::Disk, format!("{} on {} is {state}", self.part, place.target.display()))
            .fix("Look for I/O errors in `dmesg`, then run `volinit down --keep-attached` and `volinit up` again"))
    }

    fn vanished(&self, path: &Path) -> Error {
        Error::new(
            Exit::Disk,
            format!(
                "{} was mounted on {}, but is not there now",
                self.part,
                path.display()
            ),
        )
        .fix("Look for a mount unit or another program that manages this directory")
    }
}

/// A remount drops the flags that it does not repeat, such as nosuid.
fn make_read_only(entry: &MountEntry) -> Result<()> {
    let kept = entry
        .options
        .parse()
        .unwrap_or_else(|_| MountOptions::default())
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

fn is_empty(directory: &OwnedFd) -> bool {
    std::fs::read_dir(stage::path_of(directory)).is_ok_and(|mut entries| entries.next().is_none())
}
