//! What to tell a person when mount(2) fails.

use std::path::Path;

use rustix::io::Errno;

use super::options;
use crate::disk::block::device::Device;
use crate::disk::fs::found::FileSystem;
use crate::disk::plan::Plan;
use crate::disk::probe;
use crate::disk::probe::layout::superblock::Detail;
use crate::disk::usage::users;
use crate::error::{Error, Exit};

pub(super) fn explain(
    fs_device: &Device,
    file_system: &FileSystem,
    plan: &Plan,
    cause: Errno,
) -> Error {
    let kind = file_system.kind;
    if cause == Errno::BUSY {
        return users::in_use(fs_device);
    }
    if let Err(rejected) = options::check_known(kind, &plan.mount_options) {
        return rejected;
    }
    // musl has no text for this error.
    let reason = match cause {
        Errno::UCLEAN | Errno::BADMSG => "the kernel found the file system corrupt".to_owned(),
        other => other.to_string(),
    };
    let target = plan.mount.as_deref().unwrap_or(Path::new("")).display();
    let what = format!("cannot mount {kind} from {fs_device} on {target}: {reason}");
    Error::new(Exit::Disk, what).fix(advice(fs_device, file_system, plan, cause))
}

fn advice(fs_device: &Device, file_system: &FileSystem, plan: &Plan, cause: Errno) -> String {
    if let Detail::Btrfs {
        devices: devices @ 2..,
        ..
    } = file_system.superblock.detail
    {
        return format!(
            "It spans {devices} devices: attach the others, and run `btrfs device scan`"
        );
    }
    match cause {
        Errno::NODEV => format!("This kernel has no {} driver; install or load its module", file_system.kind),
        Errno::PERM => "Run volinit as root, with CAP_SYS_ADMIN".into(),
        Errno::ACCESS | Errno::ROFS if plan.is_read_only() => {
            "Its journal cannot be replayed on a read-only device; the mount option norecovery skips that".into()
        }
        Errno::ACCESS | Errno::ROFS => "If the device is read-only, use --read-only".into(),
        Errno::INVAL if !plan.mount_options.data().is_empty() => {
            "Check --mount-options; `dmesg` has the kernel's reason".into()
        }
        Errno::INVAL | Errno::NOTSUP if file_system.is_new || probe::shows_use(fs_device) == Ok(false) => format!(
            "It was never mounted, so mkfs may have turned on a feature that this kernel lacks; see `dmesg`. \
             If nothing was put on it, correct --mkfs-arg and run `volinit format --id {} --erase`",
            fs_device.volume_id()
        ),
        _ => "`dmesg` has the kernel's reason; take a snapshot before any repair".into(),
    }
}
