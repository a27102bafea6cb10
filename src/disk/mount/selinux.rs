//! SELinux: a new volume's labels, and the mount options that only a loaded policy understands.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{XattrFlags, fsetxattr, getxattr};

use super::place::Place;
use crate::disk::plan::mount_options::MountOptions;
use crate::error::{Error, Result};
use crate::files;

const LABEL: &str = "security.selinux";
const MAX_LABEL_BYTES: usize = 4096;
const CONTEXT_OPTIONS: [&str; 4] = ["context=", "fscontext=", "defcontext=", "rootcontext="];

/// The kernel makes this directory if SELinux is its security module.
fn is_in_kernel() -> bool {
    Path::new("/sys/fs/selinux").exists()
}

/// Until a policy is loaded, every process has the context `kernel`.
fn has_policy() -> bool {
    is_in_kernel()
        && files::read_utf8(Path::new("/proc/self/attr/current"))
            .is_ok_and(|context| context.contains(':'))
}

fn is_context(option: &str) -> bool {
    CONTEXT_OPTIONS.iter().any(|name| option.starts_with(name))
}

/// The options for the driver and the security module. As mount(8) does, it drops contexts where SELinux is off.
pub(super) fn usable_data(options: &MountOptions) -> Vec<&str> {
    let mut data = options.data();
    data.retain(|option| !is_context(option) || has_policy());
    data
}

/// Before init, a context can neither be applied nor be dropped, if init is going to load a policy.
pub(in crate::disk) fn check_options(options: &MountOptions, root: Option<&Path>) -> Result<()> {
    let Some(option) = options.data().into_iter().find(|option| is_context(option)) else {
        return Ok(());
    };
    let is_before_init = root.is_some() || std::process::id() == 1;
    let config = files::read_edited(&files::under(root, Path::new("/etc/selinux/config")))
        .unwrap_or_default();
    let is_wanted = config
        .lines()
        .any(|line| matches!(line.trim(), "SELINUX=enforcing" | "SELINUX=permissive"));
    if is_before_init && is_wanted && is_in_kernel() && !has_policy() {
        return Err(Error::usage(format!(
            "the mount option {option} cannot work before init has loaded SELinux's policy"
        ))
        .fix("Drop it, or mount the volume from a unit made by `volinit install`"));
    }
    Ok(())
}

/// The label of the bare mount point. One that was made before a policy was loaded has none, and counts as its parent.
pub(super) fn label_under(place: &Place) -> Option<Vec<u8>> {
    let mut label = vec![0; MAX_LABEL_BYTES];
    let length = place
        .target
        .ancestors()
        .find_map(|path| getxattr(path, LABEL, &mut label[..]).ok())?;
    label.truncate(length);
    Some(label)
}

/// The service may not be confined, so a failure is only a warning.
pub(super) fn apply(label: &[u8], directory: &OwnedFd, place: &Place, options: &MountOptions) {
    if usable_data(options).into_iter().any(is_context) {
        return;
    }
    if let Err(cause) = fsetxattr(directory, LABEL, label, XattrFlags::empty()) {
        log::warn!(
            "cannot give the volume the SELinux label of {}: {cause}",
            place.target.display()
        );
    }
}
