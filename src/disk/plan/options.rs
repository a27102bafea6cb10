//! The values that the file system and mount flags take.

use std::fmt::{self, Display};
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use crate::text::check_literal;

const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4095;

/// Gives an enum the words that name its variants.
macro_rules! keywords {
    ($type:ty, $($word:literal => $variant:ident),+) => {
        impl $type {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("{text:?} is not known; use one of: {}", [$($word),+].join(", "))),
                }
            }
        }

        impl Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

/// `--fs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FsKind {
    Ext4,
    Xfs,
    Btrfs,
}
keywords!(FsKind, "ext4" => Ext4, "xfs" => Xfs, "btrfs" => Btrfs);

/// `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FormatPolicy {
    #[default]
    Auto,
    Never,
    Tagged,
}
keywords!(FormatPolicy, "auto" => Auto, "never" => Never, "tagged" => Tagged);

/// `--fsck`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FsckPolicy {
    #[default]
    Auto,
    Always,
    Never,
}
keywords!(FsckPolicy, "auto" => Auto, "always" => Always, "never" => Never);

/// `--existing-files`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExistingFiles {
    #[default]
    Refuse,
    Hide,
    Copy,
}
keywords!(ExistingFiles, "refuse" => Refuse, "hide" => Hide, "copy" => Copy);

/// `--owner-mismatch`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OwnerMismatch {
    Warn,
    Refuse,
    #[default]
    Chown,
}
keywords!(OwnerMismatch, "warn" => Warn, "refuse" => Refuse, "chown" => Chown);

/// `USER[:GROUP]`, by name or number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub user: String,
    pub group: Option<UnixGroup>,
}

impl FromStr for Owner {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names: Option<Vec<String>> = text.split(':').map(account_name).collect();
        match names.as_deref() {
            Some([user]) => Ok(Self {
                user: user.clone(),
                group: None,
            }),
            Some([user, group]) => Ok(Self {
                user: user.clone(),
                group: Some(UnixGroup(group.clone())),
            }),
            _ => Err(format!(
                "{text:?} is not an owner; write USER or USER:GROUP, such as etcd:etcd or 1000"
            )),
        }
    }
}

impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.group {
            Some(group) => write!(f, "{}:{group}", self.user),
            None => f.write_str(&self.user),
        }
    }
}

/// A group, by name or number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnixGroup(pub(in crate::disk) String);

impl FromStr for UnixGroup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        account_name(text)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a group; give its name or number"))
    }
}

impl Display for UnixGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn account_name(text: &str) -> Option<String> {
    let name = text.trim();
    let has_odd_character =
        name.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control());
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.starts_with('-') || has_odd_character
    {
        return None;
    }
    Some(name.to_owned())
}

/// Permission bits, written in octal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub(in crate::disk) u32);

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().trim_start_matches("0o");
        match u32::from_str_radix(digits, 8) {
            Ok(bits) if bits <= 0o7777 && digits.len() >= 3 && !digits.starts_with('+') => {
                Ok(Self(bits))
            }
            _ => Err(format!(
                "{text:?} is not a mode; write three or four octal digits, such as 0750"
            )),
        }
    }
}

impl Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

/// A directory on the volume: a relative path with no `..` in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subdir(PathBuf);

impl Subdir {
    pub fn as_path(&self) -> &Path {
        &self.0
    }
}

impl FromStr for Subdir {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match relative_path(text) {
            Ok(path) => Ok(Self(path)),
            Err(why) => Err(format!(
                "{text:?} {why}; name a directory on the volume, such as data or db/wal"
            )),
        }
    }
}

impl Display for Subdir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

/// `SUBDIR:DIR[:ro]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bind {
    pub subdir: Subdir,
    pub target: PathBuf,
    pub read_only: bool,
}

impl FromStr for Bind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split(':').map(str::trim).collect();
        let (subdir, target, read_only) = match parts[..] {
            [subdir, target] | [subdir, target, "rw"] => (subdir, target, false),
            [subdir, target, "ro"] => (subdir, target, true),
            _ => {
                return Err(format!(
                    "{text:?} is not a bind; write SUBDIR:DIR or SUBDIR:DIR:ro"
                ));
            }
        };
        check_target(Path::new(target))?;
        Ok(Self {
            subdir: subdir.parse()?,
            target: Path::new(target).components().collect(),
            read_only,
        })
    }
}

impl Display for Bind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}{}",
            self.subdir,
            self.target.display(),
            if self.read_only { ":ro" } else { "" }
        )
    }
}

/// Whether `path` is fit to name a mount point.
pub(in crate::disk) fn check_target(path: &Path) -> Result<(), String> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let literal = check_literal(&path.to_string_lossy());
    let why = if bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
        "is not a usable path"
    } else if !path.is_absolute() {
        "is not an absolute path"
    } else if path
        .components()
        .any(|component| component == Component::ParentDir)
    {
        "has `..` in it"
    } else if path.parent().is_none() {
        "is the root directory"
    } else if let Err(why) = &literal {
        why
    } else {
        return Ok(());
    };
    Err(format!(
        "{path:?} {why}; name a directory to mount on, such as /var/lib/data"
    ))
}

/// `text` as a tidy relative path, or what keeps it from being one.
fn relative_path(text: &str) -> Result<PathBuf, String> {
    if text.len() > MAX_PATH_BYTES || text.contains('\0') {
        return Err("is not a usable path".into());
    }
    check_literal(text.trim())?;
    let mut path = PathBuf::new();
    for component in Path::new(text.trim()).components() {
        match component {
            Component::Normal(name) if name.len() <= MAX_NAME_BYTES => path.push(name),
            Component::Normal(_) => return Err("has a name longer than 255 bytes".into()),
            Component::CurDir => {}
            Component::ParentDir => return Err("has `..` in it".into()),
            Component::RootDir | Component::Prefix(_) => return Err("is an absolute path".into()),
        }
    }
    if path.as_os_str().is_empty() {
        return Err("is empty".into());
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown<T: FromStr + Display>(text: &str) -> Option<String> {
        text.parse::<T>().ok().map(|value| value.to_string())
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(shown::<FsKind>(" XFS ").as_deref(), Some("xfs"));
        assert_eq!(shown::<Owner>("etcd : 12").as_deref(), Some("etcd:12"));
        assert_eq!(shown::<Mode>("750").as_deref(), Some("0750"));
        assert_eq!(shown::<Mode>("0o2770").as_deref(), Some("2770"));
        assert_eq!(shown::<Subdir>("./a//b/").as_deref(), Some("a/b"));
        assert_eq!(
            shown::<Bind>("logs:/var//log/:ro").as_deref(),
            Some("logs:/var/log:ro")
        );
    }

    #[test]
    fn doubtful_values_are_refused() {
        for text in ["", "a:", ":b", "a:b:c", "a b", "-1"] {
            assert_eq!(shown::<Owner>(text), None, "{text}");
        }
        for text in ["", "7", "888", "17777", "+750", "u+rwx"] {
            assert_eq!(shown::<Mode>(text), None, "{text}");
        }
        for text in ["", ".", "/a", "..", "a/../../b", "a\0"] {
            assert_eq!(shown::<Subdir>(text), None, "{text}");
        }
        for text in ["a", "a:b", "a:/", "a:/b:readonly", "../a:/b", "a:/b/../c"] {
            assert_eq!(shown::<Bind>(text), None, "{text}");
        }
    }
}
