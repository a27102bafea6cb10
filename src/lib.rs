//! The `volinit` binary. Its command line is the stable interface; ARCHITECTURE.md is the map of this code.

// A build for one cloud leaves unused some of what all clouds share.
#![cfg_attr(
    not(all(
        feature = "aws",
        feature = "openstack",
        feature = "hetzner",
        feature = "gce"
    )),
    allow(dead_code, unused_imports, unreachable_pub)
)]

mod accept;
mod acquire;
mod address;
mod backup;
mod boot;
mod budget;
mod calendar;
mod cli;
mod clock;
mod cloud;
mod commands;
mod config;
mod context;
mod credential;
mod disk;
mod error;
mod files;
mod guards;
mod identity;
mod inherited;
mod logging;
mod metrics;
mod note;
mod order;
mod programs;
mod sets;
mod state;
#[doc(hidden)]
pub mod testing;
mod text;
mod units;
mod wait;

use std::process::ExitCode;

use boot::pid1;

/// Runs the command line, or as the machine's first process, the boot.
pub fn main() -> ExitCode {
    inherited::reset();
    cloud::registry::hide_secrets();
    if !pid1::is_init() {
        if std::process::id() == 1 {
            inherited::end_on_signals();
        }
        return cli::main();
    }
    pid1::halt_on_panic();
    if !cli::names_a_command() {
        pid1::run();
    }
    cli::main();
    pid1::halt()
}
