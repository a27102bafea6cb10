//! `volinit restore`: new volumes from one whole set take over the old ones' tags.
//!
//! First every new volume is made, as a draft that no selector matches. Then every old one gives up
//! its tags, and only then does any new one get them. So old and new are never selectable together.

mod draft;
mod slot;
mod source;
mod switch;

use serde_json::{Value, json};

use self::slot::Slot;
use self::source::Source;
use super::shared::details::details;
use super::shared::selection::Selection;
use crate::cloud::{Cloud, TagFilter, Volume};
use crate::commands::shared::view::Shown;
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::note::Note;
use crate::state::tags::RESTORE_TAG;
use crate::text::fingerprint;

/// The flags of `restore`.
pub(crate) struct RestoreRequest<'a> {
    /// `latest`, a set or a snapshot.
    pub source: &'a str,
    pub zone: Option<&'a str>,
    pub is_dry_run: bool,
}

pub(crate) fn restore(
    cloud: Cloud<'_>,
    specs: &[VolumeSpec],
    request: &RestoreRequest<'_>,
) -> Result<Shown> {
    let mut slots = survey(cloud, specs)?;
    let source = Source::choose(cloud, &slots, request.source)?;
    let note = UnreportedResult::of(&slots, request.source);
    let has_switched = note.names(&slots) || slots.iter().any(Slot::has_switched);
    for (slot, snapshot) in slots.iter_mut().zip(&source.snapshots) {
        slot.recognise(&source.name, snapshot, has_switched);
        slot.check(cloud)?;
    }
    let mut requests = Vec::new();
    for (slot, snapshot) in slots.iter().zip(&source.snapshots) {
        requests.push(draft::request(
            cloud,
            slot,
            &source.name,
            snapshot,
            request.zone,
        )?);
    }
    if request.is_dry_run {
        return Ok(show(cloud, &slots, &source));
    }

    for (slot, request) in slots.iter_mut().zip(requests) {
        draft::make(cloud, slot, request)?;
    }
    switch::switch(cloud, &mut slots, &source)?;
    note.write(&slots);
    switch::remove_marks(cloud, &mut slots)?;
    note.0.clear();
    Ok(show(cloud, &slots, &source))
}

fn survey<'a>(cloud: Cloud<'_>, specs: &'a [VolumeSpec]) -> Result<Vec<Slot<'a>>> {
    let mut selections = Vec::new();
    for spec in specs {
        if spec.selector.takes_any() {
            return Err(Error::usage(
                "with --pool or --kops, nothing says which member is to be restored",
            )
            .fix("Give its --id, or a --tag that only it has"));
        }
        selections.push(Selection::of(cloud, spec)?);
    }
    // A volume is marked before it loses its tags, so one that the searches missed is in this list.
    let marked = cloud.list(&[TagFilter::any_value(RESTORE_TAG)])?;
    let mut slots: Vec<Slot<'a>> = Vec::new();
    for selection in selections {
        let slot = Slot::new(selection, &marked)?;
        if let Some(Volume { id, .. }) = &slot.old
            && slots
                .iter()
                .flat_map(|other| &other.old)
                .any(|other| other.id == *id)
        {
            return Err(Error::new(
                Exit::Ambiguous,
                format!("{id} matches two of the configured volumes"),
            )
            .fix("Give each a tag of its own"));
        }
        slots.push(slot);
    }
    Ok(slots)
}

/// After the last call, the cloud looks as it does after any restore, and a second one is a fair
/// wish. So a run that may be killed just then leaves a note on this machine.
struct UnreportedResult(Note<String>);

impl UnreportedResult {
    fn of(slots: &[Slot<'_>], source: &str) -> Self {
        let keys: String = slots.iter().map(|slot| slot.selection.key()).collect();
        Self(Note::named(fingerprint(&[&keys, source]) + ".restored"))
    }

    fn names(&self, slots: &[Slot<'_>]) -> bool {
        let ids = self.0.read().unwrap_or_default();
        slots.iter().all(|slot| {
            slot.old
                .as_ref()
                .is_some_and(|volume| ids.lines().any(|id| id == volume.id.as_str()))
        })
    }

    fn write(&self, slots: &[Slot<'_>]) {
        let ids: Vec<_> = slots
            .iter()
            .flat_map(|slot| &slot.new)
            .map(|volume| volume.id.as_str())
            .collect();
        self.0.write(&ids.join("\n"));
    }
}

fn show(cloud: Cloud<'_>, slots: &[Slot<'_>], source: &Source) -> Shown {
    let (mut objects, mut lines) = (Vec::new(), Vec::new());
    for (slot, snapshot) in slots.iter().zip(&source.snapshots) {
        let old = slot.old.as_ref().map(|volume| &volume.id);
        let mut object = json!({"id": null});
        match &slot.new {
            Some(new) if slot.has_switched() || slot.is_finished => {
                object = details(cloud, new);
                lines.push(new.id.to_string());
            }
            _ => {
                let replaced = old
                    .map(|id| format!(", in place of {id}"))
                    .unwrap_or_default();
                lines.push(format!(
                    "would restore {} for {}{replaced}",
                    snapshot.id, slot.selection.wanted
                ));
            }
        }
        object["name"] = json!(slot.selection.spec.name);
        object["snapshot"] = json!(snapshot.id);
        object["replaces"] = json!(old);
        objects.push(object);
    }
    Shown {
        json: Value::Array(objects),
        text: lines.join("\n"),
    }
}
