//! Where a log line goes: stderr or the journal, the kernel's log, and systemd's status line.
//!
//! Every failure here is ignored: a log that cannot be written must not stop a boot.

use std::env;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustix::fs::OFlags;

use crate::files;

/// The kernel refuses a record of about 1 KiB.
const MAX_KERNEL_RECORD: usize = 900;
/// systemd drops a notification of more than 4 KiB.
const MAX_STATUS: usize = 2000;
const DAEMON_FACILITY: u8 = 3 << 3;
const DEBUG_PRIORITY: u8 = 7;

static TO_KERNEL: AtomicBool = AtomicBool::new(false);

/// systemd names its stream, since a script may have redirected stderr since.
static STDERR_IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let stream =
        rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    matches!((stream, env::var("JOURNAL_STREAM")), (Ok(actual), Ok(named)) if actual == named)
});

/// From now on, logs to the kernel's log and the console. For use before the real init runs.
pub(crate) fn log_to_kernel() {
    TO_KERNEL.store(true, Ordering::Relaxed);
}

static HELD: Mutex<Option<Vec<(u8, String)>>> = Mutex::new(None);

/// Keeps the log in memory until this is dropped, since it may be on a file system that is frozen.
pub(crate) struct HeldLog(());

impl HeldLog {
    pub(crate) fn start() -> Self {
        HELD.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_default();
        Self(())
    }
}

impl Drop for HeldLog {
    fn drop(&mut self) {
        let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        for (priority, text) in held.take().unwrap_or_default() {
            deliver(priority, &text);
        }
    }
}

/// The logger's target. Each write is one whole record, as `<PRIORITY>TEXT`.
pub(super) struct Outlet;

impl Write for Outlet {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        if let [b'<', digit, b'>', text @ ..] = record {
            let (priority, text) = (digit - b'0', String::from_utf8_lossy(text));
            match HELD.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
                Some(held) => held.push((priority, text.into_owned())),
                None => deliver(priority, &text),
            }
        }
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn deliver(priority: u8, text: &str) {
    if priority < DEBUG_PRIORITY {
        let _ = set_unit_status(text);
    }
    let line = format!("volinit: {text}\n");
    if TO_KERNEL.load(Ordering::Relaxed) {
        let is_on_console = write_to_kernel(priority, text).is_ok() && kernel_prints(priority);
        if is_on_console || write_to_device("/dev/console", &line).is_ok() {
            return;
        }
    }
    let line = if *STDERR_IS_JOURNAL {
        format!("<{priority}>{text}\n")
    } else {
        line
    };
    let _ = io::stderr().write_all(line.as_bytes());
}

fn write_to_kernel(priority: u8, mut text: &str) -> io::Result<()> {
    while !text.is_empty() {
        let (record, rest) = text.split_at(text.floor_char_boundary(MAX_KERNEL_RECORD));
        // Opened anew each time, as the kernel drops all but 10 records in 5 s from one open file.
        write_to_device(
            "/dev/kmsg",
            &format!("<{}>volinit: {record}\n", DAEMON_FACILITY | priority),
        )?;
        text = rest;
    }
    Ok(())
}

/// Whether the kernel copies such a record to the console itself. Under `quiet` it copies only errors.
fn kernel_prints(priority: u8) -> bool {
    let levels = fs::read_to_string("/proc/sys/kernel/printk").unwrap_or_default();
    let console_level = levels
        .split_whitespace()
        .next()
        .and_then(|level| level.parse::<u8>().ok());
    console_level.is_some_and(|console_level| priority < console_level)
}

fn write_to_device(path: &str, text: &str) -> io::Result<()> {
    OpenOptions::new()
        .write(true)
        .custom_flags(files::open_flags(OFlags::NOCTTY))
        .open(path)?
        .write_all(text.as_bytes())
}

/// Makes `text` the line that `systemctl status` shows; see sd_notify(3).
fn set_unit_status(text: &str) -> io::Result<()> {
    let Ok(name) = env::var("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let address = match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    let status = format!("STATUS={}", &text[..text.floor_char_boundary(MAX_STATUS)]);
    socket.send_to_addr(status.as_bytes(), &address).map(drop)
}
