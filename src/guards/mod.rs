//! The one list of guards, for `up`, `up --dry-run` and `check`.
//!
//! An [`Inquiry`] gathers facts into a [`Scene`], and each guard is a pure function of that. The
//! commands differ only in what they do with the findings. A guard warns only of what leaves the
//! data right. If a path could show empty, foreign, older or mismatched data, it refuses.

mod company;
mod files;
mod inquiry;
mod layout;
mod lineage;
mod machine;
mod owners;
mod scene;
mod testimony;
mod together;
mod volume;

pub(crate) use self::company::Company;
pub(crate) use self::files::Work;
pub(crate) use self::inquiry::{Inquiry, Patience, rehearsal};
pub(crate) use self::scene::Scene;
use crate::error::Error;

/// What a guard has to say. One that passes says nothing.
pub(crate) enum Finding {
    /// It cannot tell yet.
    Unknown(String),
    Warn(Error),
    Refuse(Error),
}

impl Finding {
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Refuse(_))
    }
}

/// What a guard is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Config,
    MountPoint,
    Volume,
}

type Guard = fn(&Scene<'_>) -> Vec<Finding>;

/// In the order in which they speak. `tests/disk/test_every_guard.py` has a case for each that AWS can meet.
const GUARDS: &[(Subject, Guard)] = &[
    (Subject::Config, machine::hidden_record),
    (Subject::Config, volume::reserved_node_tag),
    (Subject::Volume, volume::shared),
    (Subject::Volume, volume::replaced),
    (Subject::Volume, volume::wrong_source),
    (Subject::Volume, volume::detaching),
    (Subject::Volume, volume::other_tenant),
    (Subject::MountPoint, machine::unusable_path),
    (Subject::MountPoint, machine::fstab_line),
    (Subject::MountPoint, machine::no_audience),
    (Subject::MountPoint, machine::taken),
    (Subject::MountPoint, machine::unfit_mount),
    (Subject::MountPoint, machine::covered_mounts),
    (Subject::MountPoint, machine::cut_off_processes),
    (Subject::Volume, volume::rejected_option),
    (Subject::Volume, layout::unusable_directory),
    (Subject::Volume, layout::damaged_stamp),
    (Subject::Volume, lineage::other_data),
    (Subject::Volume, lineage::other_companion),
    (Subject::Volume, lineage::other_moment),
    (Subject::Volume, layout::lost_path),
    (Subject::Volume, layout::forgotten_path),
    (Subject::Volume, layout::dropped_companion),
    (Subject::Volume, layout::new_subdir),
    (Subject::Volume, volume::lost_backups),
    (Subject::Volume, volume::near_match),
    (Subject::Volume, files::unfinished_copy),
    (Subject::Volume, files::split_copy),
    (Subject::Volume, files::impossible_copy),
    (Subject::MountPoint, files::changed_originals),
    (Subject::MountPoint, files::hidden_files),
    (Subject::Volume, owners::other_owner),
];

/// All that the guards have to say, whether or not a person has accepted it.
fn judge(scene: &Scene<'_>) -> Vec<(Subject, Finding)> {
    let mut findings = Vec::new();
    for (subject, guard) in GUARDS {
        findings.extend(guard(scene).into_iter().map(|finding| (*subject, finding)));
    }
    findings
}

fn refusals(errors: impl IntoIterator<Item = Error>) -> Vec<Finding> {
    errors.into_iter().map(Finding::Refuse).collect()
}
