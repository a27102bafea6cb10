//! What volinit inherits from its caller, and must not depend on.

#![expect(
    unsafe_code,
    reason = "there is no safe call that sets a signal's action or removes a variable"
)]

use std::ffi::c_int;
use std::sync::OnceLock;

use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::fs::Mode;
use rustix::process::umask;

static CALLERS_UMASK: OnceLock<Mode> = OnceLock::new();

pub(crate) fn reset() {
    // The caller's umask should not decide who can reach a service's directory or read its variables.
    CALLERS_UMASK.get_or_init(|| umask(Mode::from_raw_mode(0o022)));
    // While SIGCHLD is ignored, the kernel discards the exit status of mkfs.
    // SAFETY: the default action runs no code of this program.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}

/// Keeps a variable from every program that volinit runs or becomes. Only for use before threads start.
pub(crate) fn withhold(variable: &str) {
    // SAFETY: no other thread is in the C library, which reads the environment without Rust's lock.
    unsafe { std::env::remove_var(variable) }
}

/// For the program that volinit becomes.
pub(crate) fn restore_umask() {
    if let Some(mask) = CALLERS_UMASK.get() {
        umask(*mask);
    }
}

/// The kernel gives a container's first process only the signals that it has a handler for.
pub(crate) fn end_on_signals() {
    for kind in [Signal::SIGTERM, Signal::SIGINT] {
        // SAFETY: the handler makes one system call, which is safe in a handler.
        let _ = unsafe { signal(kind, SigHandler::Handler(end)) };
    }
}

extern "C" fn end(number: c_int) {
    // SAFETY: _exit runs no exit handlers, and every step of volinit is safe to kill.
    unsafe { nix::libc::_exit(128 + number) }
}
