//! The parts of the `volinit` binary. Its command line is the stable interface; this API is not.

pub mod boot;
pub mod cli;
pub mod clock;
pub mod cloud;
pub mod config;
pub mod disk;
pub mod error;
pub mod files;
pub mod logging;
pub mod metrics;
pub mod steps;
pub mod text;
