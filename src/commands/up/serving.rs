//! The step of `up` that takes a file system to its mount points: judge, grow, copy, own, stamp and show.

use crate::clock::Timings;
use crate::disk::copy::Copier;
use crate::disk::{FileSystem, Inside, Stack, Staged, Top};
use crate::error::{Exit, OrExit, Result};
use crate::guards::{Inquiry, Patience, Work};
use crate::state::showing::{Role, Showing};
use crate::state::stamp::{CopyState, Stamp};

/// Nothing shows before the guards have passed the volume's files. Returns the ledger's entry for it.
pub(super) fn serve(
    inquiry: &mut Inquiry<'_>,
    stack: &Stack,
    file_system: &FileSystem,
    timings: &mut Timings,
) -> Result<Showing> {
    let plan = inquiry.scene.plan.clone();
    let mut staged = Staged::new(stack, file_system, &plan, inquiry.site(), timings)?;
    let top = staged.top()?;
    let inside = Inside::of_mount(&top, file_system)?;
    judge(inquiry, &inside)?;

    // Growth comes first, since a volume that was enlarged for being full may have no room for a directory.
    staged.grow(&top, timings);
    if inquiry.scene.work() != Work::Nothing {
        copy(inquiry, &staged, &top, &inside)?;
        log::info!(
            "copied the files to {}, and left the originals ({})",
            stack.top,
            timings.finish("copy")
        );
        judge(inquiry, &inside)?;
    }
    inquiry.company.release_companions(inquiry.scene.spec);

    let mut found = inquiry.stamp();
    let changes = inquiry.scene.owner_changes();
    if !changes.is_empty() && found.own.iter().any(|own| own.owner.is_some()) {
        // A kill must not leave the old IDs in the ledger, beside files that have the new ones.
        found.own.iter_mut().for_each(|own| own.owner = None);
        write(&found, &top, &inside)?;
    }
    let directories = top.directories(staged.places.all(), &inquiry.scene.ownership, &changes)?;
    staged.label(&top, &directories, &|place| {
        !found.own.iter().any(|own| own.has_path(&place.configured))
    })?;

    let stamp = inquiry.next_stamp();
    let showing = stamp.own[0].clone();
    // A look goes unnoted rather than take the room of what the service relies on.
    let is_look = showing.role == Role::Look && inquiry.scene.spec.companions.is_empty();
    let stamp = if is_look && stamp.is_crowded(inside.stamp_room()) {
        found.clone()
    } else {
        stamp.fitted(inside.stamp_room())
    };
    // A volume that cannot be stamped still holds its data, and the record is still a witness.
    if !plan.is_read_only()
        && stamp != found
        && let Err(error) = write(&stamp, &top, &inside)
    {
        log::warn!("{error}");
    }
    inquiry.announce(stamp, &inside);
    drop((top, inside));
    staged.show(&directories, timings)?;
    Ok(showing)
}

fn judge(inquiry: &mut Inquiry<'_>, inside: &Inside) -> Result<()> {
    inquiry.see_files(inside)?;
    inquiry.hear_companions(Some(&|see| see(inside)), Patience::Wait);
    inquiry.enforce()
}

/// The stamp says at each moment how far the copy has come, so that half of one never passes for data.
fn copy(
    inquiry: &mut Inquiry<'_>,
    staged: &Staged<'_>,
    top: &Top<'_>,
    inside: &Inside,
) -> Result<()> {
    let mut stamp = inquiry.stamp();
    if inquiry.scene.work() == Work::Whole {
        stamp = inquiry.stamp_for_copy()?.fitted(inside.stamp_room());
        Copier::new(top.fs_device, inquiry.scene.sources())
            .gather(top, &|| write(&stamp, top, inside))?;
        inquiry.see_mount_points()?;
        inquiry.enforce()?;
        stamp
            .copy
            .iter_mut()
            .for_each(|copy| copy.state = CopyState::Flushed);
        write(&stamp, top, inside)?;
    } else {
        log::info!("finishing an earlier copy");
    }
    let awaited = stamp.copied.as_ref().map(|copied| &copied.awaited[..]);
    inquiry
        .company
        .await_copies(inquiry.scene.spec, awaited.unwrap_or_default())?;
    Copier::new(top.fs_device, Vec::new()).put_in_place(top, staged.places.all())?;
    stamp.copy = None;
    write(&stamp, top, inside)
}

fn write(stamp: &Stamp, top: &Top<'_>, inside: &Inside) -> Result<()> {
    let written = stamp.write(inside);
    written.or_exit(Exit::Disk, || format!("cannot stamp {}", top.fs_device))
}
