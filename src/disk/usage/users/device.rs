//! What keeps a block device from being had exclusively.

use std::fmt::Display;
use std::path::Path;

use super::MOST_NAMED;
use super::mounts::describe_foreign_mount;
use super::process::Process;
use crate::disk::block::device::Device;
use crate::disk::block::mapping::{self, Mapping};
use crate::disk::usage::table::{self, Sought};
use crate::error::{Error, Exit};

/// The error for a device that cannot be had exclusively.
pub(crate) fn in_use(device: &Device) -> Error {
    let mut uses = Vec::new();
    for mount in table::mounts_of(device).unwrap_or_default() {
        uses.push(format!("it is mounted on {}", mount.target.display()));
    }
    uses.extend(built_on(device));
    for mapping in Mapping::on_disk(device.block()) {
        uses.push(format!("it is open as {mapping}"));
    }
    let sought = Sought::with_layers(device);
    for process in Process::one_of_each_other_namespace() {
        if let Some(mount) = sought.mounts_in(&process.mounts()).first() {
            uses.push(describe_foreign_mount(process, mount));
        }
    }
    uses.extend(openers(&[device.path(), device.lasting_path()]));
    uses.truncate(MOST_NAMED);
    if uses.is_empty() {
        uses.push("it may be swap, or mounted in a container or lazily unmounted".into());
    }
    in_use_by(device, &uses)
}

/// Names the processes that would keep the disk's mappings from being closed.
pub(crate) fn of_mappings(disk: &Device) -> Vec<String> {
    let mut uses = Vec::new();
    for mapping in Mapping::on_disk(disk.block()) {
        uses.extend(openers(&[&mapping.block.node(), &mapping.path()]));
    }
    uses
}

fn openers(nodes: &[&Path]) -> Vec<String> {
    let mut uses = Vec::new();
    for process in Process::others() {
        if process
            .open_files()
            .any(|file| nodes.contains(&&*file.path))
        {
            uses.push(format!("{process} has it open"));
        }
    }
    uses
}

pub(crate) fn in_use_by(device: impl Display, uses: &[String]) -> Error {
    Error::new(
        Exit::Unavailable,
        format!("{device} is in use: {}", uses.join("; ")),
    )
    .fix("Stop that use and try again")
}

/// Names the devices, such as LVM's or a RAID array, that are built on a disk or its layers.
pub(crate) fn built_on(device: &Device) -> Vec<String> {
    let mut blocks = mapping::layers_on(device.block());
    blocks.push(device.block().clone());
    let holders = blocks.iter().flat_map(|block| block.holders());
    holders
        .filter(|holder| blocks.iter().all(|block| block.name() != *holder))
        .map(|holder| format!("{holder} is built on it"))
        .collect()
}
