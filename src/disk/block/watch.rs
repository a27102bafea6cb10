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

use super::device::Device;
use super::find::{self, BY_ID, Lookup};
use super::sysfs::{self, Block};
use crate::clock::Deadline;
use crate::error::Result;
use crate::identity::Locator;

const KERNEL_GROUP: u32 = 1;
const QUICK_SCAN: Duration = Duration::from_millis(10);
const BACKUP_SCAN: Duration = Duration::from_millis(100);
const SLOWEST_SCAN: Duration = Duration::from_secs(2);
/// A timer scan is followed by a rest this many times as long, so that a host with many disks stays idle.
const REST_FACTOR: u32 = 200;
const SCSI_RESCAN: Duration = Duration::from_secs(5);

/// A subscription to the kernel's disk events and to udev's links.
pub(crate) struct Watcher {
    uevents: Option<OwnedFd>,
    links: Option<OwnedFd>,
    /// Time spent waiting since the SCSI hosts were last scanned.
    waited: Duration,
}

impl Watcher {
    /// Subscribes to the kernel's events. Where that is not allowed, the timer does the work.
    pub(crate) fn start() -> Self {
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
    pub(crate) fn wait_for(
        &mut self,
        locator: &Locator,
        limit: Duration,
    ) -> Result<Option<Device>> {
        let deadline = Deadline::after(Instant::now(), limit);
        loop {
            let began = Instant::now();
            let rest = match find::look_up(locator)? {
                Lookup::Found(device) => {
                    // Closing an inotify descriptor blocks for some 10 ms, which a boot need not wait for.
                    if let Some(links) = self.links.take() {
                        let _ = thread::Builder::new().spawn(move || drop(links));
                    }
                    return Ok(Some(device));
                }
                Lookup::Arriving => QUICK_SCAN,
                Lookup::Absent if self.uevents.is_none() => QUICK_SCAN.max(began.elapsed()),
                Lookup::Absent => (began.elapsed() * REST_FACTOR).clamp(BACKUP_SCAN, SLOWEST_SCAN),
            };
            if deadline.passed(Instant::now()) {
                return Ok(None);
            }
            self.sleep(locator, deadline.within(Instant::now(), rest));
            self.waited += began.elapsed();
            if self.waited >= SCSI_RESCAN {
                self.waited = Duration::ZERO;
                sysfs::rescan_scsi_hosts();
            }
        }
    }

    /// Returns at `until`, or once an event concerns the volume. An event costs a look at one disk, not at all.
    fn sleep(&mut self, locator: &Locator, until: Deadline) {
        loop {
            self.watch_links();
            // A link may have come just before the watch began. If it leads to a device that is not ready, the
            // pause keeps this from spinning.
            let was_linked = has_link_or_name(locator);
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
            if self.drain(locator)
                || was_linked
                || has_link_or_name(locator)
                || until.passed(Instant::now())
            {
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
    fn drain(&self, locator: &Locator) -> bool {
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
                    concerned = concerned
                        || disk_in(event).is_some_and(|disk| find::kernel_shows(&disk, locator));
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

/// The disk that a kernel event is about.
fn disk_in(event: &[u8]) -> Option<Block> {
    let fields: Vec<&str> = event
        .split(|byte| *byte == 0)
        .filter_map(|field| str::from_utf8(field).ok())
        .collect();
    if !fields.contains(&"DEVTYPE=disk") {
        return None;
    }
    let path = fields
        .iter()
        .find_map(|field| field.strip_prefix("DEVPATH="))?;
    path.rsplit('/').next().map(Block::disk_named)
}

fn has_link_or_name(locator: &Locator) -> bool {
    !find::linked_disks(locator).is_empty() || find::named_disk(locator).is_some()
}
