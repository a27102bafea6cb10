//! What the user wants done with a device, and what the cloud and the node know about it.

use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;

use super::mkfs_args::MkfsArgs;
use super::options::check_target;
use super::{
    Bind, ExistingFiles, FormatPolicy, FsKind, FsckPolicy, Mode, MountOptions, Owner, Subdir,
    UnixGroup,
};
use crate::clock::Deadline;
use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub fs: Option<FsKind>,
    pub format: FormatPolicy,
    pub label: Option<String>,
    pub mkfs_args: Vec<String>,
    pub fsck: FsckPolicy,
    pub partition: Option<u32>,
    pub no_grow: bool,
    pub mount: Option<PathBuf>,
    pub mount_options: MountOptions,
    pub read_only: bool,
    pub owner: Option<Owner>,
    pub mode: Option<Mode>,
    pub subdir: Option<Subdir>,
    pub binds: Vec<Bind>,
    pub fs_group: Option<UnixGroup>,
    pub existing_files: ExistingFiles,
    pub seal: bool,
    /// An initramfs's new root. Mount points are under it, and owners are looked up in it.
    pub root: Option<PathBuf>,
    /// Ends the wait for a lock that another program holds.
    pub deadline: Deadline,
}

/// The default is what is known without a cloud: nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub encrypted: bool,
    /// The snapshot, image or volume that this one was made from.
    pub source: Option<String>,
    /// Why the node's record forbids formatting, as a clause for the message.
    pub used_before: Option<String>,
    pub format_tagged: bool,
    /// The cloud did not answer, and the volume was chosen from the record.
    pub offline: bool,
}

impl Plan {
    /// The file system that a blank volume gets.
    pub fn new_fs(&self) -> FsKind {
        self.fs.unwrap_or(FsKind::Ext4)
    }

    /// `ro` among the mount options means the same as `--read-only`.
    pub fn is_read_only(&self) -> bool {
        self.read_only || self.mount_options.flags().contains(MountFlags::RDONLY)
    }

    /// Finds what is wrong with the plan itself, without looking at the machine.
    pub fn validate(&self) -> Result<()> {
        self.validate_format()
            .and_then(|()| self.validate_mounts())
            .map_err(Error::usage)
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
        let first = |flags: &[(bool, &'static str)]| {
            flags
                .iter()
                .find(|(given, _)| *given)
                .map(|(_, flag)| *flag)
        };
        let changes_files = first(&[
            (self.owner.is_some(), "--owner"),
            (self.mode.is_some(), "--mode"),
            (self.fs_group.is_some(), "--fs-group"),
        ]);
        let Some(mount) = &self.mount else {
            let shapes_mount = first(&[
                (self.subdir.is_some(), "--subdir"),
                (!self.binds.is_empty(), "--bind"),
                (!self.mount_options.is_empty(), "--mount-options"),
                (self.seal, "--seal"),
            ]);
            return changes_files
                .or(shapes_mount)
                .map_or(Ok(()), |flag| Err(format!("{flag} needs --mount DIR")));
        };
        let writes = changes_files.or(first(&[
            (self.fsck == FsckPolicy::Always, "--fsck always"),
            (
                self.read_only && self.mount_options.has("rw"),
                "the mount option rw",
            ),
        ]));
        if let (true, Some(flag)) = (self.is_read_only(), writes) {
            return Err(format!(
                "{flag} would write to a volume that is to be read-only; remove one of the two"
            ));
        }
        if let (
            Some(Owner {
                group: Some(group), ..
            }),
            Some(fs_group),
        ) = (&self.owner, &self.fs_group)
            && group != fs_group
        {
            return Err(format!(
                "--owner names the group {group} and --fs-group {fs_group}; give --owner only a user"
            ));
        }
        let targets: Vec<&Path> = self
            .binds
            .iter()
            .map(|bind| &*bind.target)
            .chain([&**mount])
            .collect();
        targets.iter().try_for_each(|target| check_target(target))?;
        check_apart(&targets)
    }
}

/// A mount point inside another would be a path on the volume, where a symlink could send the mount anywhere.
pub(super) fn check_apart(targets: &[&Path]) -> Result<(), String> {
    for (index, inner) in targets.iter().enumerate() {
        if let Some((_, outer)) = targets
            .iter()
            .enumerate()
            .find(|(at, outer)| *at != index && inner.starts_with(outer))
        {
            let (inner, outer) = (inner.display(), outer.display());
            return Err(format!(
                "the mount points {inner} and {outer} overlap; give each --bind a place of its own"
            ));
        }
    }
    Ok(())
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
