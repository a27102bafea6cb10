//! What a volume's disk holds, found out without a write.

use super::block::device::Device;
use super::content::inside::Inside;
use super::fs::found::{FileSystem, mounted_superblock};
use super::fs::fsck::{self, FsckReason};
use super::fs::grow;
use super::fs::tool::Tool;
use super::luks::key::Key;
use super::luks::look::Hold;
use super::plan::history::VolumeHistory;
use super::plan::{Plan, Site};
use super::probe::outer::Outer;
use super::probe::{self, Verdict};
use super::stack::Stack;
use super::usage::table;
use crate::error::{Error, Exit, Result};

/// A file system counts as full when less than one part in this many is free.
const FULL_BELOW: u64 = 200;

pub(crate) enum Sight {
    /// `prepare` would format it. A person may have asked for that, with an erase that was cut short.
    Blank {
        is_erased: bool,
    },
    Files(Box<Peek>),
    /// Its files cannot be read without a write, such as the replay of its journal.
    Closed(FileSystem),
}

pub(crate) struct Peek {
    pub inside: Inside,
    /// While the volume is mounted read-only for a look, an `up` could not mount it.
    _hold: Hold,
}

impl Sight {
    /// Fails where the probes of `Unlock` and `prepare` would. A closed volume is opened read-only.
    pub(crate) fn of(
        stack: &Stack,
        history: &VolumeHistory,
        plan: &Plan,
        site: Site<'_>,
        key: Option<&Key<'_>>,
    ) -> Result<Self> {
        let mut held = None;
        let mut stack = stack.clone();
        if let Some(key) = key {
            stack.check_header()?;
            let layer = match probe::examine_outer(&stack.base, plan, history)? {
                Outer::Open(layer) => layer,
                Outer::Encrypt(terms) => {
                    key.fetch()?;
                    return Ok(Self::blank(terms.grounds.is_erase()));
                }
            };
            if !stack.is_open() {
                key.fetch()?;
                let (hold, inner) = Hold::open(&stack, key, site.briefly())?;
                (held, stack) = (Some(hold), inner);
            }
            if let Some(marker) = layer.unfinished {
                return Ok(Self::blank(marker.erased));
            }
        }
        stack.check_layer(plan)?;
        let superblock = match mounted_superblock(&stack.top, plan.fs)? {
            Some(superblock) => superblock,
            None => match probe::examine(&stack.top, plan, history)? {
                Verdict::Keep { superblock, .. } => superblock,
                Verdict::Format(terms) => return Ok(Self::blank(terms.grounds.is_erase())),
            },
        };
        let file_system = FileSystem::existing(superblock);
        let _hold = match held.take() {
            Some(hold) => hold,
            None => Hold::lock(&stack, site.briefly())?,
        };
        let inside = Inside::of_device(&stack.top, &file_system, plan);
        drop(stack);
        Ok(match inside {
            Some(inside) => Self::Files(Box::new(Peek { inside, _hold })),
            None => Self::Closed(file_system),
        })
    }

    fn blank(is_erased: bool) -> Self {
        Self::Blank { is_erased }
    }

    pub(crate) fn inside(&self) -> Option<&Inside> {
        match self {
            Self::Files(peek) => Some(&peek.inside),
            Self::Blank { .. } | Self::Closed(_) => None,
        }
    }

    pub(crate) fn file_system(&self) -> Option<&FileSystem> {
        match self {
            Self::Blank { .. } => None,
            Self::Files(peek) => Some(&peek.inside.file_system),
            Self::Closed(file_system) => Some(file_system),
        }
    }

    /// Warnings of what the format, the check and the growth will meet. It fails if a tool is missing.
    pub(crate) fn forecast(&self, stack: &Stack, plan: &Plan) -> Result<Vec<Error>> {
        let fs_device = &stack.top;
        let Some(file_system) = self.file_system() else {
            Tool::mkfs(plan.new_fs())?;
            return Ok(Vec::new());
        };
        let mut warnings = Vec::from_iter(coming_fsck(fs_device, file_system, plan)?);
        if let Some(inside) = self.inside()
            && !plan.is_read_only()
            && let Some(top) = inside.open(inside.planned_top())
        {
            if !plan.no_grow && table::is_mounted(fs_device)? {
                warnings.extend(grow::why_not_grown(
                    fs_device,
                    &file_system.superblock,
                    &top,
                )?);
            }
            if let Ok(space) = rustix::fs::fstatvfs(&top)
                && (space.f_bavail < space.f_blocks / FULL_BELOW
                    || space.f_favail < space.f_files / FULL_BELOW)
            {
                let full = Error::new(
                    Exit::Disk,
                    format!("the file system on {fs_device} is full"),
                );
                warnings.push(full.fix("Enlarge it with `volinit volume resize`, or delete files"));
            }
        }
        Ok(warnings)
    }
}

fn coming_fsck(fs_device: &Device, file_system: &FileSystem, plan: &Plan) -> Result<Option<Error>> {
    let Some(reason) = fsck::reason(&file_system.superblock, plan) else {
        return Ok(None);
    };
    // Without a journal, a file system counts as unclean for as long as it is mounted.
    if reason == FsckReason::Unclean && table::is_mounted(fs_device)? {
        return Ok(None);
    }
    fsck::tool(reason)?;
    if reason == FsckReason::Asked {
        return Ok(None);
    }
    let what = format!(
        "the next mount of {fs_device} runs e2fsck, because {}, and fails if that cannot repair it by itself",
        reason.why()
    );
    let device = match (&plan.luks, fs_device.mapping()) {
        (Some(_), None) => "MAPPING".as_ref(),
        _ => fs_device.lasting_path(),
    };
    let device = device.display();
    let state = if plan.luks.is_some() {
        "opened with cryptsetup, but "
    } else {
        ""
    };
    Ok(Some(Error::new(Exit::Disk, what).fix(format!(
        "Take a snapshot, and run `e2fsck -f {device}` while it is {state}unmounted"
    ))))
}
