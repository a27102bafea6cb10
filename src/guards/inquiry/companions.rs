//! What the companions say, and what must be looked up in a volume to judge that.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Inquiry;
use crate::acquire::with_grace;
use crate::cloud::{Cloud, TagFilter};
use crate::config::Selector;
use crate::disk::Inside;
use crate::guards::Work;
use crate::guards::company::Company;
use crate::guards::layout::Comparison;
use crate::guards::lineage;
use crate::guards::scene::Change;
use crate::guards::testimony::{Holds, Testimony};
use crate::state::showing::Role;

/// How long a file system that is new to its place waits for its companions, before its files are
/// changed. Whichever comes later is refused in any case. A format waits for good.
const COMPANION_WAIT: Duration = Duration::from_secs(5);

/// Whether a volume that is new to its place waits for the companions of this run to speak.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    None,
}

/// Shows a volume's files to the function that it is given, if they can be seen.
pub(crate) type Look<'l> = &'l dyn Fn(&mut dyn FnMut(&Inside));

impl Inquiry<'_> {
    /// Takes in what the companions say. Without `own_look`, this volume can be seen only if it is mounted.
    pub(crate) fn hear_companions(&mut self, own_look: Option<Look<'_>>, patience: Patience) {
        let (company, spec) = (self.company, self.scene.spec);
        let Some(content) = &self.scene.content else {
            return;
        };
        let own = &content.own;
        let mut tables = spec.companions.clone();
        // A copy that is only looked at has no companions, but its original must be in its own place.
        if !content.is_for_service {
            tables = spec.neighbours.clone();
            tables.retain(|table| {
                let at = company.resolve(table.mount.as_deref().unwrap_or(Path::new("/")));
                spec.table.is_some() && own.served.iter().any(|served| served.has_path(&at))
            });
        }
        if patience == Patience::Wait {
            let will_write =
                self.scene.work() != Work::Nothing || !self.scene.owner_changes().is_empty();
            if own.holds == Holds::NoFileSystem {
                company.await_testimonies(&tables, Duration::MAX);
            } else if own.is_restored() || (will_write && !content.is_known_here) {
                company.await_testimonies(&tables, COMPANION_WAIT);
            }
        }
        let list_lag = company.context.list_lag;
        self.scene.companions.clear();
        for table in &tables {
            if let Some(other) = company.testimony_of(table) {
                check_tags(self.cloud, list_lag, &other, &table.selector, own);
                check_tags(self.cloud, list_lag, own, &spec.selector, &other);
                self.scene.companions.push(other);
            }
        }

        self.scene.forgotten.clear();
        let mut served = self.scene.machine.neighbours.to_vec();
        served.extend(own.now.ats().map(Path::to_owned));
        for other in &self.scene.companions {
            let needs_last_writes = lineage::needs_last_writes(own, other);
            for (volume, look, witness) in [(own, own_look, other), (other, None, own)] {
                let if_mounted = |see: &mut dyn FnMut(&Inside)| company.look_into(volume, see);
                let look = look.unwrap_or(&if_mounted);
                if needs_last_writes && volume.last_write.get().is_none() {
                    look(&mut |inside| _ = volume.last_write.set(inside.last_write()));
                }
                let changes = forgotten(witness, volume, &served, look).into_iter();
                self.scene
                    .forgotten
                    .extend(changes.map(|change| (volume.clone(), change)));
            }
        }
    }
}

/// If both were copied between this node's two choices, `original` would serve beside `copy` while its own copy has the tags.
pub(super) fn check_tags(
    cloud: Cloud<'_>,
    list_lag: Duration,
    original: &Testimony,
    selector: &Selector,
    copy: &Testimony,
) {
    if selector.tags.is_empty()
        || original.is_restored()
        || !lineage::needs_last_writes(original, copy)
    {
        return;
    }
    let describe = |one: &Testimony| with_grace(cloud).describe(one.now.volume.as_ref()?).ok()?;
    original.has_lost_its_tags.get_or_init(|| {
        // A description may be older than a copy that has only just been made.
        if let Some(created) = describe(copy).and_then(|volume| volume.created) {
            let age = cloud
                .clock
                .time_of_day()
                .duration_since(created)
                .unwrap_or_default();
            cloud
                .clock
                .sleep(list_lag.saturating_sub(age).min(cloud.time_left()));
        }
        describe(original).is_some_and(|volume| !TagFilter::all_match(&selector.tags, &volume.tags))
    });
}

/// The changes to the paths of `volume` that `witness` knows of. They are looked for only where its
/// own stamp may have been lost. `served` has the paths of all tables.
pub(in crate::guards) fn forgotten(
    witness: &Testimony,
    volume: &Testimony,
    served: &[PathBuf],
    look: Look<'_>,
) -> Vec<Change> {
    let now = &volume.now;
    let is_settled = now.arrival.is_none() && !volume.served.is_empty();
    if is_settled || !matches!(now.role, Role::Table(..)) {
        return Vec::new();
    }
    let mut memories = witness.companions.clone();
    memories.retain(|memory| memory.lineage == now.lineage);
    let comparison = Comparison {
        now,
        neighbours: &Vec::from_iter(served.iter().filter(|at| !now.has_path(at)).cloned()),
        is_for_service: true,
        is_known_here: false,
    };
    let mut changes = Vec::new();
    if !comparison.changes(&memories).is_empty() {
        look(&mut |inside| changes = comparison.changes_in(inside, &memories));
    }
    changes
}

impl Company<'_> {
    /// A [`Look`] at a volume that is mounted.
    pub(in crate::guards) fn look_into(&self, volume: &Testimony, see: &mut dyn FnMut(&Inside)) {
        if let Some(inside) = self.inside_at(volume.now.mount_point())
            && inside.file_system.uuid == volume.now.lineage
        {
            see(&inside);
        }
    }
}
