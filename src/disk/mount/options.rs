//! Whether the kernel takes a plan's mount options, and whether they are in force.

use rustix::io::Errno;
use rustix::mount::{FsOpenFlags, MountFlags, fsopen, mount_remount};

use super::place::Place;
use super::{peephole, selinux};
use crate::disk::block::device::Device;
use crate::disk::plan::Plan;
use crate::disk::plan::mount_options::MountOptions;
use crate::disk::plan::options::FsKind;
use crate::disk::usage::mountinfo::MountEntry;
use crate::error::{Error, Exit, OrExit, Result};
use crate::note::Note;

/// The flags that each mount has for itself, and that can change under a running service.
const OF_ONE_MOUNT: MountFlags = RESTRICTIONS
    .union(MountFlags::NOATIME)
    .union(MountFlags::NODIRATIME)
    .union(MountFlags::RELATIME)
    .union(MountFlags::STRICTATIME);
const RESTRICTIONS: MountFlags = MountFlags::NOSUID
    .union(MountFlags::NODEV)
    .union(MountFlags::NOEXEC)
    .union(MountFlags::NOSYMFOLLOW);
/// The longest option that the kernel judges outside mount(2).
const MAX_JUDGED_BYTES: usize = 255;

/// Refuses an option that the driver does not know. Before Linux 5.17 it may not tell without a mount.
pub(crate) fn check_known(kind: FsKind, options: &MountOptions) -> Result<()> {
    // mount(2) takes quotes off, and the security module its own options, before the driver sees them.
    let mut judged = selinux::usable_data(options);
    judged.retain(|option| {
        option.len() <= MAX_JUDGED_BYTES && !option.contains('"') && !option.ends_with('=')
    });
    if judged.is_empty() {
        return Ok(());
    }
    let Ok(context) = fsopen(kind.name(), FsOpenFlags::FSOPEN_CLOEXEC) else {
        return Ok(());
    };
    for option in judged {
        if peephole::set_option(&context, option) == Err(Errno::INVAL) {
            let what = format!("this kernel's {kind} rejects the mount option {option}");
            return Err(Error::new(Exit::Disk, what)
                .fix("Correct --mount-options; `dmesg` may have the kernel's reason"));
        }
    }
    Ok(())
}

fn flags_of(entry: &MountEntry) -> MountFlags {
    let mut flags = entry
        .options
        .parse::<MountOptions>()
        .unwrap_or_default()
        .flags();
    // The table has no word for this one.
    if !flags.intersects(MountFlags::NOATIME | MountFlags::RELATIME) {
        flags |= MountFlags::STRICTATIME;
    }
    flags
}

/// The mount's flags with the plan's applied. One that the plan does not name stays as it is.
fn wanted_flags(entry: &MountEntry, place: &Place, plan: &Plan) -> MountFlags {
    let mut flags = plan.mount_options.applied_to(flags_of(entry)) & OF_ONE_MOUNT;
    if !flags.intersects(MountFlags::NOATIME | MountFlags::STRICTATIME) {
        flags |= MountFlags::RELATIME;
    }
    let is_read_only = place.read_only || flags_of(entry).contains(MountFlags::RDONLY);
    flags.set(MountFlags::RDONLY, is_read_only);
    flags
}

pub(super) fn has_planned_flags(entry: &MountEntry, place: &Place, plan: &Plan) -> bool {
    wanted_flags(entry, place, plan) == flags_of(entry)
}

/// Gives a mount the flags that it lacks. It never makes one writable: an error may have made it read-only.
pub(super) fn apply_flags(entry: &MountEntry, place: &Place, plan: &Plan) -> Result<()> {
    if has_planned_flags(entry, place, plan) {
        return Ok(());
    }
    let flags = wanted_flags(entry, place, plan) | MountFlags::BIND;
    mount_remount(&entry.target, flags, "").or_exit(Exit::Disk, || {
        format!(
            "cannot change the mount options of {}",
            entry.target.display()
        )
    })?;
    log::debug!("changed the mount options of {}", entry.target.display());
    Ok(())
}

/// The kernel leaves defaults out of its table and respells the rest, so the options are noted as given.
pub(super) fn note_given(fs_device: &Device, options: &MountOptions) {
    let (note, given) = (note_of(fs_device), options.to_string());
    if !given.is_empty() || note.exists() {
        note.write(&given);
    }
}

fn note_of(fs_device: &Device) -> Note<String> {
    Note::named(format!("{}.options", fs_device.block().name()))
}

/// Where a mount that was there already differs from the plan in ways that only a new mount changes.
pub(super) fn differences(entry: &MountEntry, fs_device: &Device, plan: &Plan) -> Vec<Error> {
    const FIX: &str = "Stop the service, and run `volinit down --keep-attached` and `volinit up`";
    let target = entry.target.display();
    let given = note_of(fs_device).read().unwrap_or_default();
    let in_force: Vec<&str> = given
        .split(',')
        .chain(entry.fs_options.split(','))
        .collect();
    let mut missing = plan
        .mount_options
        .other_than(OF_ONE_MOUNT | MountFlags::RDONLY);
    missing.retain(|word| {
        !word.starts_with("subvol=") && !word.split(',').all(|part| in_force.contains(&part))
    });
    let mut differences = Vec::new();
    if !missing.is_empty() {
        let missing = missing.join(",");
        differences.push(
            Error::usage(format!(
                "{target} was mounted without {missing}, which is not in force yet"
            ))
            .fix(FIX),
        );
    }
    let dropped = plan.mount_options.applied_to(flags_of(entry)) - plan.mount_options.flags();
    if dropped.intersects(RESTRICTIONS) {
        let options = &entry.options;
        differences.push(
            Error::usage(format!(
                "{target} is still mounted with {options}, which is more than is asked for"
            ))
            .fix(FIX),
        );
    }
    differences
}
