//! What the user wants done with a device.

pub(crate) mod history;
pub(crate) mod key_source;
pub(crate) mod mkfs_args;
pub(crate) mod mount_options;
pub(crate) mod options;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::mount::MountFlags;

use self::key_source::KeySource;
use self::mkfs_args::MkfsArgs;
use self::mount_options::MountOptions;
use self::options::{
    Bind, ExistingFiles, FormatPolicy, FsKind, FsckPolicy, Mode, Owner, OwnerMismatch, Subdir,
    UnixGroup, check_target,
};
use crate::clock::Deadline;
use crate::error::{Error, Result};

/// One volume's file system and mount settings. The defaults are those of the flags.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub fs: Option<FsKind>,
    pub format: FormatPolicy,
    pub label: Option<String>,
    pub mkfs_args: Vec<String>,
    pub fsck: FsckPolicy,
    pub partition: Option<u32>,
    pub no_grow: bool,
    /// With a key, LUKS lies between the disk and the file system.
    pub luks: Option<KeySource>,
    pub mount: Option<PathBuf>,
    pub mount_options: MountOptions,
    pub read_only: bool,
    pub owner: Option<Owner>,
    pub owner_mismatch: OwnerMismatch,
    pub mode: Option<Mode>,
    pub subdir: Option<Subdir>,
    pub binds: Vec<Bind>,
    pub fs_group: Option<UnixGroup>,
    pub existing_files: ExistingFiles,
    pub seal: bool,
    /// `up --new-layout`: every finding of layout is accepted.
    pub new_layout: bool,
}

/// Where a run carries out its plans, and until when it waits.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// An initramfs's new root. Mount points are under it, and owners are looked up in it.
    pub root: Option<&'a Path>,
    /// Ends the wait for a lock that another program holds.
    pub deadline: Deadline,
}

impl Site<'_> {
    /// The running system, with no deadline.
    pub const HERE: Site<'static> = Site {
        root: None,
        deadline: Deadline::NEVER,
    };

    /// For a command that a person waits for: a lock gets no more than the shortest wait.
    #[must_use]
    pub fn briefly(self) -> Self {
        Self {
            deadline: Deadline::after(Instant::now(), Duration::ZERO),
            ..self
        }
    }
}

impl Plan {
    /// The file system that a blank volume gets.
    pub fn new_fs(&self) -> FsKind {
        self.fs.unwrap_or(FsKind::Ext4)
    }

    /// The mount point, and the directory of each bind.
    pub fn mount_points(&self) -> impl Iterator<Item = &PathBuf> {
        self.mount
            .iter()
            .chain(self.binds.iter().map(|bind| &bind.target))
    }

    /// `ro` among the mount options means the same as `--read-only`.
    pub fn is_read_only(&self) -> bool {
        self.read_only || self.mount_options.flags().contains(MountFlags::RDONLY)
    }

    pub fn copies_files(&self) -> bool {
        self.existing_files == ExistingFiles::Copy
    }

    /// Whether these settings let a blank volume be formatted.
    pub fn may_format(&self) -> bool {
        self.format != FormatPolicy::Never && !self.is_read_only()
    }

    /// Whether these settings let a file system be checked and repaired.
    pub fn may_fsck(&self) -> bool {
        self.fsck != FsckPolicy::Never && !self.is_read_only()
    }

    /// Finds what is wrong with the plan itself, without looking at the machine.
    pub fn validate(&self) -> Result<()> {
        self.validate_format().map_err(Error::usage)?;
        self.validate_mounts().map_err(Error::usage)
    }

    fn validate_format(&self) -> Result<(), String> {
        let kind = self.new_fs();
        let args = MkfsArgs::parse(kind, &self.mkfs_args)?;
        if let Some(label) = &self.label {
            let limit = match kind {
                FsKind::Ext4 => 16,
                FsKind::Xfs => 12,
                FsKind::Btrfs => 254,
            };
            if label.is_empty() || label.len() > limit || label.contains(char::is_control) {
                return Err(format!(
                    "--label {label:?} does not fit {kind}; use 1 to {limit} bytes of plain text"
                ));
            }
            if args.sets_label() {
                return Err("both --label and --mkfs-arg set the label; keep --label".into());
            }
        }
        if self.partition == Some(0) {
            return Err(
                "partitions are numbered from 1; leave --partition out to use the whole volume"
                    .into(),
            );
        }
        Ok(())
    }

    fn validate_mounts(&self) -> Result<(), String> {
        let changes_files = first_given(&[
            (self.owner.is_some(), "--owner"),
            (self.mode.is_some(), "--mode"),
            (self.fs_group.is_some(), "--fs-group"),
            (self.copies_files(), "--existing-files copy"),
        ]);
        if self.owner.is_none() && self.owner_mismatch == OwnerMismatch::Refuse {
            return Err("--owner-mismatch needs --owner".into());
        }
        let shapes_mount = first_given(&[
            (self.subdir.is_some(), "--subdir"),
            (!self.binds.is_empty(), "--bind"),
            (!self.mount_options.is_empty(), "--mount-options"),
            (self.seal, "--seal"),
        ]);
        let Some(mount) = &self.mount else {
            return match changes_files.or(shapes_mount) {
                Some(flag) => Err(format!("{flag} needs --mount DIR")),
                None => Ok(()),
            };
        };
        let writes = changes_files.or(first_given(&[
            (self.fsck == FsckPolicy::Always, "--fsck always"),
            (
                self.read_only && self.mount_options.has("rw"),
                "the mount option rw",
            ),
        ]));
        if self.is_read_only()
            && let Some(flag) = writes
        {
            return Err(format!(
                "{flag} would write to a volume that is to be read-only; remove one of the two"
            ));
        }
        if let Some(Owner {
            group: Some(group), ..
        }) = &self.owner
            && let Some(fs_group) = &self.fs_group
            && group != fs_group
        {
            return Err(format!(
                "--owner names the group {group} and --fs-group {fs_group}; give --owner only a user"
            ));
        }
        if let Some(source) = &self.luks
            && (source.paths().iter())
                .any(|key| self.mount_points().any(|point| key.starts_with(point)))
        {
            return Err(format!(
                "{source} would be on the volume that it opens; move it"
            ));
        }
        let mut targets: Vec<&Path> = self.binds.iter().map(|bind| &*bind.target).collect();
        targets.push(mount);
        check_target(mount).map_err(|why| format!("--mount {why}"))?;
        check_apart(&targets)
    }
}

/// Refuses a mount point inside another. It would be a path on the volume, where a symlink could
/// send the mount anywhere.
pub(in crate::disk) fn check_apart(targets: &[&Path]) -> Result<(), String> {
    for (inner_index, inner) in targets.iter().enumerate() {
        for (outer_index, outer) in targets.iter().enumerate() {
            if inner_index != outer_index && inner.starts_with(outer) {
                return Err(format!(
                    "the mount points {} and {} overlap; give each --bind a place of its own",
                    inner.display(),
                    outer.display()
                ));
            }
        }
    }
    Ok(())
}

/// The name of the first flag that was given.
fn first_given(flags: &[(bool, &'static str)]) -> Option<&'static str> {
    flags
        .iter()
        .find(|(is_given, _)| *is_given)
        .map(|(_, name)| *name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contradictions_are_named() {
        let base = || Plan {
            mount: Some("/data".into()),
            ..Plan::default()
        };
        let cases = [
            (
                Plan {
                    fs: Some(FsKind::Xfs),
                    label: Some("thirteen-char".into()),
                    ..base()
                },
                "12 bytes",
            ),
            (
                Plan {
                    read_only: true,
                    owner: "a".parse().ok(),
                    ..base()
                },
                "--owner",
            ),
            (
                Plan {
                    mount_options: "ro".parse().unwrap(),
                    fsck: FsckPolicy::Always,
                    ..base()
                },
                "--fsck",
            ),
            (
                Plan {
                    binds: vec!["a:/data/b".parse().unwrap()],
                    ..base()
                },
                "overlap",
            ),
            (
                Plan {
                    owner: "a:b".parse().ok(),
                    fs_group: "c".parse().ok(),
                    ..base()
                },
                "--fs-group",
            ),
            (
                Plan {
                    mount: None,
                    seal: true,
                    ..base()
                },
                "needs --mount",
            ),
            (
                Plan {
                    mount: Some("/".into()),
                    ..base()
                },
                "root directory",
            ),
        ];
        assert_eq!(base().validate(), Ok(()));
        for (plan, fact) in cases {
            assert!(
                plan.validate().unwrap_err().to_string().contains(fact),
                "{fact}"
            );
        }
    }
}
