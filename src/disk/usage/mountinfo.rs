//! Parses /proc/PID/mountinfo.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::Dev;

use crate::disk::block::sysfs;
use crate::disk::plan::options::{FsKind, Subdir};

/// One line of the mount table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountEntry {
    pub id: u64,
    /// The ID of the mount that this one is mounted on.
    pub parent: u64,
    /// The peer group with which this mount exchanges mounts and unmounts.
    pub shared: Option<u64>,
    /// The peer group from which this mount receives them, without sending any back.
    pub master: Option<u64>,
    /// As `stat` reports it. btrfs makes one up.
    pub device: Dev,
    /// The directory of the file system that shows at `target`.
    pub root: PathBuf,
    pub target: PathBuf,
    pub fs: String,
    pub source: PathBuf,
    /// Whether this mount or the whole file system is read-only.
    pub read_only: bool,
    /// Whether the file system has shut down after an error. Only ext4 shows it, on recent kernels.
    pub shut_down: bool,
    /// The options of this mount alone, such as `nosuid`.
    pub options: String,
    /// The options of the whole file system, such as `commit=5`. Most defaults are left out.
    pub fs_options: String,
    /// The btrfs subvolume that is mounted.
    pub subvolume: Option<PathBuf>,
}

impl MountEntry {
    pub fn kind(&self) -> Option<FsKind> {
        match self.fs.as_str() {
            "ext2" | "ext3" => Some(FsKind::Ext4),
            other => other.parse().ok(),
        }
    }

    /// Whether the file system itself is mounted for writing, even if this mount of it is read-only.
    pub fn fs_is_writable(&self) -> bool {
        self.fs_options.split(',').any(|option| option == "rw")
    }

    /// Whether this mount shows `subdir` of its volume, or for `None` the volume's top.
    pub fn shows(&self, subdir: Option<&Subdir>) -> bool {
        match (subdir, &self.subvolume) {
            (None, subvolume) => {
                self.root == Path::new("/") || subvolume.as_ref() == Some(&self.root)
            }
            (Some(subdir), None) => self.root == Path::new("/").join(subdir.as_path()),
            // The top may be any subvolume, and the directory may be one itself.
            (Some(subdir), Some(subvolume)) => {
                self.root == subvolume.join(subdir.as_path())
                    || self.root.ends_with(subdir.as_path()) && subvolume.components().count() > 1
            }
        }
    }
}

/// What a line is looked up by. It costs far less than the whole entry.
pub(super) struct Heading {
    pub id: u64,
    pub parent: u64,
    pub device: Dev,
    pub is_btrfs: bool,
}

impl Heading {
    pub(super) fn of(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ');
        Some(Self {
            id: number(fields.next()?)?,
            parent: number(fields.next()?)?,
            device: sysfs::parse_number(str::from_utf8(fields.next()?).ok()?)?,
            is_btrfs: fields.nth_back(2)? == b"btrfs",
        })
    }
}

/// In the order in which they were mounted. Lines that make no sense are left out.
pub fn parse(table: &[u8]) -> Vec<MountEntry> {
    table
        .split(|byte| *byte == b'\n')
        .filter_map(parse_line)
        .collect()
}

pub(super) fn parse_line(line: &[u8]) -> Option<MountEntry> {
    let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
    let heading = Heading::of(line)?;
    let [_, _, _, root, target, options, rest @ ..] = &fields[..] else {
        return None;
    };
    let (propagation, rest) = rest.split_at(rest.iter().position(|field| *field == b"-")?);
    let [_, fs, source, fs_options, ..] = rest else {
        return None;
    };
    let mut all_options = options
        .split(|byte| *byte == b',')
        .chain(fs_options.split(|byte| *byte == b','));
    Some(MountEntry {
        id: heading.id,
        parent: heading.parent,
        shared: peer_group(propagation, b"shared:"),
        master: peer_group(propagation, b"master:"),
        device: heading.device,
        root: unescape(root),
        target: unescape(target),
        fs: text(fs),
        source: unescape(source),
        subvolume: all_options
            .clone()
            .find_map(|option| option.strip_prefix(b"subvol="))
            .map(unescape),
        shut_down: all_options.clone().any(|option| option == b"shutdown"),
        read_only: all_options.any(|option| option == b"ro" || option == b"emergency_ro"),
        options: text(options),
        fs_options: text(fs_options),
    })
}

fn peer_group(fields: &[&[u8]], tag: &[u8]) -> Option<u64> {
    number(fields.iter().find_map(|field| field.strip_prefix(tag))?)
}

fn number(field: &[u8]) -> Option<u64> {
    str::from_utf8(field).ok()?.parse().ok()
}

/// The kernel writes a space as `\040`, and likewise a tab, a newline and a backslash.
pub(in crate::disk) fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        match field {
            [
                b'\\',
                a @ b'0'..=b'3',
                b @ b'0'..=b'7',
                c @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                field = rest;
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                field = rest;
            }
            [] => return OsString::from_vec(bytes).into(),
        }
    }
}

fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] =
        b"36 35 7:3 /db /mnt/a\\040b\\012 rw,noatime shared:1 master:2 - ext4 /dev/loop3 ro,commit=5\n\
        nonsense\n\
        37 35 0:51 /@/db /srv rw - btrfs /dev/vdb rw,subvolid=256,subvol=/@\n\
        38 35 0:52 / /tmp rw - tmpfs  rw\n";

    #[test]
    fn escapes_optional_fields_and_an_empty_source_are_read() {
        let [ext4, btrfs, tmpfs] = &parse(TABLE)[..] else {
            panic!("expected three mounts")
        };
        let db = "db".parse().ok();
        assert_eq!(
            (&*ext4.target, ext4.read_only),
            (Path::new("/mnt/a b\n"), true)
        );
        assert_eq!(
            (ext4.parent, ext4.shared, ext4.master),
            (35, Some(1), Some(2))
        );
        assert_eq!((btrfs.shared, btrfs.master), (None, None));
        assert!(ext4.shows(db.as_ref()) && !ext4.shows(None));
        assert!(btrfs.shows(db.as_ref()) && !btrfs.shows(None) && !btrfs.read_only);
        assert!(tmpfs.shows(None) && tmpfs.kind().is_none());
    }

    #[test]
    fn damage_to_one_line_does_not_spread() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let mut table = TABLE.to_vec();
            for _ in 0..rng.usize(1..8) {
                table[rng.usize(..80)] = *rng.choice(b" \\-\n:7\xff").unwrap();
            }
            assert_eq!(parse(&table).last(), parse(TABLE).last());
        }
    }
}
