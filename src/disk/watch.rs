//! Waits for a volume's device: woken by the kernel, with a timer for the events that get lost.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::find::{BY_ID, Lookup, search};
use super::sysfs::{self, Block};
use super::{Device, Identity};
use crate::clock::Deadline;
use crate::error::Result;

const KERNEL_GROUP: u32 = 1;
const QUICK_SCAN: Duration = Duration::from_millis(10);
const BACKUP_SCAN: Duration = Duration::from_millis(100);
const SLOWEST_SCAN: Duration = Duration::from_secs(2);
/// A timer scan is followed by a rest this many times as long, so that a host with many disks stays idle.
const REST_FACTOR: u32 = 200;
const SCSI_RESCAN: Duration = Duration::from_secs(5);

pub struct Watcher {
    uevents: Option<OwnedFd>,
    links: Option<OwnedFd>,
    /// Time spent waiting since the SCSI hosts were last scanned.
    waited: Duration,
}

impl Watcher {
    /// Subscribes to the kernel's events. Where that is not allowed, the timer does the work.
    pub fn start() -> Self {
        let uevents = subscribe()
            .inspect_err(|cause| log::debug!("no kernel events, so polling: {cause}"))
            .ok();
        Self {
            uevents,
            links: None,
            waited: Duration::ZERO,
        }
    }

    /// `None` if the device has not come within `limit`.
    pub fn wait_for(&mut self, identity: &Identity, limit: Duration) -> Result<Option<Device>> {
        let deadline = Deadline::after(Instant::now(), limit);
        loop {
            let began = Instant::now();
            let rest = match search(identity)? {
                Lookup::Found(device) => {
                    // Closing an inotify descriptor blocks for some 10 ms, which a boot need not wait for.
                    let _ = self
                        .links
                        .take()
                        .map(|links| thread::Builder::new().spawn(move || drop(links)));
                    return Ok(Some(device));
                }
                Lookup::Arriving => QUICK_SCAN,
                Lookup::Absent if self.uevents.is_none() => QUICK_SCAN.max(began.elapsed()),
                Lookup::Absent => (began.elapsed() * REST_FACTOR).clamp(BACKUP_SCAN, SLOWEST_SCAN),
            };
            if deadline.passed(Instant::now()) {
                return Ok(None);
            }
            self.sleep(identity, deadline.within(Instant::now(), rest));
            self.waited += began.elapsed();
            if self.waited >= SCSI_RESCAN {
                self.waited = Duration::ZERO;
                sysfs::rescan_scsi_hosts();
            }
        }
    }

    /// Returns at `until`, or once an event concerns the volume. An event costs a look at one disk, not at all.
    fn sleep(&mut self, identity: &Identity, until: Deadline) {
        let is_linked = || !identity.linked().is_empty() || identity.named().is_some();
        loop {
            self.watch_links();
            // A link may have come just before the watch began. If it leads to a device that is not ready, the
            // pause keeps this from spinning.
            let was_linked = is_linked();
            let left = until.left(Instant::now());
            let pause = if was_linked {
                left.min(QUICK_SCAN)
            } else {
                left
            };
            let sources = self.uevents.iter().chain(&self.links);
            let mut sources: Vec<_> = sources
                .map(|source| PollFd::new(source, PollFlags::IN))
                .collect();
            let _ = poll(&mut sources, Timespec::try_from(pause).ok().as_ref());
            if self.drain(identity) || was_linked || is_linked() || until.passed(Instant::now()) {
                return;
            }
        }
    }

    /// Watches the deepest directory that exists on the way to the links, since udev makes them on demand.
    fn watch_links(&mut self) {
        if self.links.is_none() {
            self.links = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let Some(links) = &self.links else { return };
        let changes = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        let _ = Path::new(BY_ID)
            .ancestors()
            .find(|path| inotify::add_watch(links, *path, changes).is_ok());
    }

    /// Empties both queues, and says whether a full scan is called for.
    fn drain(&self, identity: &Identity) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        while self
            .links
            .as_ref()
            .is_some_and(|links| rustix::io::read(links, &mut buffer).is_ok())
        {}
        let Some(uevents) = &self.uevents else {
            return false;
        };
        let mut concerned = false;
        loop {
            match rustix::io::read(uevents, &mut buffer) {
                // An event is only a hint: what counts is read from sysfs.
                Ok((event, _)) => {
                    concerned =
                        concerned || disk_in(event).is_some_and(|disk| identity.is_shown_by(&disk));
                }
                Err(Errno::NOBUFS) => concerned = true,
                Err(_) => return concerned,
            }
        }
    }
}

fn subscribe() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        flags,
        Some(KOBJECT_UEVENT),
    )?;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
    Ok(socket)
}

fn disk_in(event: &[u8]) -> Option<Block> {
    let fields = || {
        event
            .split(|byte| *byte == 0)
            .filter_map(|field| str::from_utf8(field).ok())
    };
    let path = fields().find_map(|field| field.strip_prefix("DEVPATH="))?;
    fields()
        .any(|field| field == "DEVTYPE=disk")
        .then(|| Block::disk_named(path.rsplit('/').next().unwrap_or(path)))
}
