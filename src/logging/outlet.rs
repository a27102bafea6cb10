//! Where a log line goes: stderr or the journal, the kernel's log, and systemd's status line.
//!
//! Every failure here is ignored: a log that cannot be written must not stop a boot.

use std::env;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use log::Level;

/// The kernel refuses a record of about 1 KiB.
const MAX_KERNEL_RECORD: usize = 900;
/// systemd drops a notification of more than 4 KiB.
const MAX_STATUS: usize = 2000;
const DAEMON_FACILITY: u8 = 3 << 3;

static TO_KERNEL: AtomicBool = AtomicBool::new(false);

/// systemd names its stream, since a script may have redirected stderr since.
static STDERR_IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let stream =
        rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    matches!((stream, env::var("JOURNAL_STREAM")), (Ok(actual), Ok(named)) if actual == named)
});

/// From now on, logs to the kernel's log and the console. For use before the real init runs.
pub fn log_to_kernel() {
    TO_KERNEL.store(true, Ordering::Relaxed);
}

pub(super) fn write(level: Level, text: &str) {
    let priority = syslog_priority(level);
    if level <= Level::Info {
        let _ = set_unit_status(text);
    }
    let line = format!("volinit: {text}\n");
    if TO_KERNEL.load(Ordering::Relaxed) {
        let shown = write_to_kernel(priority, text).is_ok() && kernel_prints(priority);
        if shown || write_to_device("/dev/console", &line).is_ok() {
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

fn syslog_priority(level: Level) -> u8 {
    match level {
        Level::Error => 3,
        Level::Warn => 4,
        Level::Info => 6,
        Level::Debug | Level::Trace => 7,
    }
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
        .custom_flags(libc::O_NOCTTY)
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
