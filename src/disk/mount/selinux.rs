//! SELinux: whether it is on, and the mount options that only a loaded policy understands.

use std::path::Path;

use crate::disk::plan::mount_options::MountOptions;
use crate::error::{Error, Result};
use crate::files;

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

/// Whether init is still to start, and is going to load a policy.
fn awaits_policy(root: Option<&Path>) -> bool {
    let is_before_init = root.is_some() || std::process::id() == 1;
    if !is_before_init || !is_in_kernel() || has_policy() {
        return false;
    }
    let config = files::read_edited(&files::under(root, Path::new("/etc/selinux/config")))
        .unwrap_or_default();
    config
        .lines()
        .any(|line| matches!(line.trim(), "SELINUX=enforcing" | "SELINUX=permissive"))
}

/// Whether the services that start under `root` can be confined.
pub(in crate::disk) fn is_on(root: Option<&Path>) -> bool {
    has_policy() || awaits_policy(root)
}

/// Whether the mount gets this option, such as `context=`.
pub(in crate::disk) fn has_option(options: &MountOptions, name: &str) -> bool {
    usable_data(options)
        .iter()
        .any(|option| option.starts_with(name))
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
    if awaits_policy(root) {
        return Err(Error::usage(format!(
            "the mount option {option} cannot work before init has loaded SELinux's policy"
        ))
        .fix("Drop it, or mount the volume from a unit made by `volinit install`"));
    }
    Ok(())
}
