//! Waits for a volume's device: woken by the kernel, with a timer for the events that get lost.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::device::Device;
use super::find::{self, Lookup};
use super::sysfs::{self, Block};
use crate::clock::Deadline;
use crate::error::Result;
use crate::identity::Locator;

const KERNEL_GROUP: u32 = 1;
const FIRST_LOOK_FOR_LINK: Duration = Duration::from_micros(500);
const QUICK_SCAN: Duration = Duration::from_millis(10);
const BACKUP_SCAN: Duration = Duration::from_millis(100);
const SLOWEST_SCAN: Duration = Duration::from_secs(2);
/// A timer scan is followed by a rest this many times as long, so that a host with many disks stays idle.
const REST_FACTOR: u32 = 200;
const SCSI_RESCAN: Duration = Duration::from_secs(5);

/// A subscription to the kernel's disk events.
pub(crate) struct Watcher {
    uevents: Option<OwnedFd>,
    /// When the kernel last spoke of a disk that only a link might tie to the volume.
    link_due_since: Instant,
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
            link_due_since: Instant::now(),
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
                Lookup::Found(device) => return Ok(Some(device)),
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

    /// Returns at `until`, or once the volume may be here. An event costs a look at one disk, not at all.
    fn sleep(&mut self, locator: &Locator, until: Deadline) {
        loop {
            // udev makes a link soon after the event. inotify could say when, but takes 10 ms to close.
            let next_look = FIRST_LOOK_FOR_LINK.max(self.link_due_since.elapsed() / 2);
            let pause = until.left(Instant::now()).min(next_look);
            let mut sources = Vec::new();
            sources.extend(
                self.uevents
                    .as_ref()
                    .map(|uevents| PollFd::new(uevents, PollFlags::IN)),
            );
            let _ = poll(&mut sources, Timespec::try_from(pause).ok().as_ref());
            if self.drain(locator) || has_link_or_name(locator) || until.passed(Instant::now()) {
                return;
            }
        }
    }

    /// Empties the queue, and says whether a full scan is called for.
    fn drain(&mut self, locator: &Locator) -> bool {
        let Some(uevents) = &self.uevents else {
            return false;
        };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut concerned = false;
        loop {
            match rustix::io::read(uevents, &mut buffer) {
                // An event is only a hint: what counts is read from sysfs.
                Ok((event, _)) => match disk_in(event) {
                    Some(disk) if find::kernel_shows(&disk, locator) => concerned = true,
                    Some(disk) if find::must_ask(&disk, locator) => concerned = true,
                    Some(disk) if disk.serial().is_none() => {
                        self.link_due_since = Instant::now();
                    }
                    _ => {}
                },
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
