//! Finds the config drive by its label, and reads one file from it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use crate::cloud::transport::http::Limits;
use crate::files;

/// A Cinder volume has at least 1 GiB, so a data volume is never read here, whatever its label.
const PLAUSIBLE_BYTES: Range<u64> = (64 << 10)..(1 << 30);
const ISO_DESCRIPTOR: usize = 32 << 10;
const HEAD_BYTES: usize = ISO_DESCRIPTOR + 2048;

/// `None` if the machine has no config drive.
pub(crate) fn read(file: &str) -> io::Result<Option<String>> {
    let Some((device, fs)) = candidates().find_map(|device| probe(&device).map(|fs| (device, fs)))
    else {
        return Ok(None);
    };
    let text = read_mounted(&device, fs, file);
    text.map(Some).map_err(|cause| {
        io::Error::other(format!("cannot read {} as {fs}: {cause}", device.display()))
    })
}

/// Small hardware disks, since udev may not be running; then udev's links, which also cover partitions.
fn candidates() -> impl Iterator<Item = PathBuf> {
    let disks = fs::read_dir("/sys/class/block")
        .into_iter()
        .flatten()
        .flatten();
    let small = disks.filter(|disk| is_small_disk(&disk.path()));
    let links = ["config-2", "CONFIG-2"].map(|label| Path::new("/dev/disk/by-label").join(label));
    small
        .map(|disk| Path::new("/dev").join(disk.file_name()))
        .chain(links)
}

fn is_small_disk(directory: &Path) -> bool {
    let size = fs::read_to_string(directory.join("size")).unwrap_or_default();
    let Ok(sectors) = size.trim().parse::<u64>() else {
        return false;
    };
    directory.join("device").exists() && PLAUSIBLE_BYTES.contains(&sectors.saturating_mul(512))
}

/// The file system's type, if this is a config drive.
fn probe(device: &Path) -> Option<&'static str> {
    // Without O_NONBLOCK, opening an empty CD drive waits for a disc.
    let mut file = OpenOptions::new()
        .read(true)
        .custom_flags(files::open_flags(OFlags::NONBLOCK))
        .open(device)
        .ok()?;
    file.seek(SeekFrom::End(0))
        .ok()
        .filter(|size| PLAUSIBLE_BYTES.contains(size))?;
    let mut head = vec![0; HEAD_BYTES];
    file.read_exact_at(&mut head, 0).ok()?;
    labelled_fs(&head)
}

fn labelled_fs(head: &[u8]) -> Option<&'static str> {
    let (fs, is_labelled) = if head[ISO_DESCRIPTOR..].starts_with(b"\x01CD001") {
        ("iso9660", is_label(&head[ISO_DESCRIPTOR + 40..][..32]))
    } else if head[510..512] == [0x55, 0xaa] {
        // FAT12 and FAT16 keep the label in one place, and FAT32 in another.
        (
            "vfat",
            is_label(&head[43..][..11]) || is_label(&head[71..][..11]),
        )
    } else {
        return None;
    };
    if is_labelled { Some(fs) } else { None }
}

fn is_label(field: &[u8]) -> bool {
    let label = field.split(|byte| *byte == 0).next().unwrap_or_default();
    label.trim_ascii_end().eq_ignore_ascii_case(b"config-2")
}

/// The mount is attached to no directory: nobody else sees it, and it ends with its descriptor, even on a kill.
fn read_mounted(device: &Path, fs: &str, file: &str) -> io::Result<String> {
    let context = mount::fsopen(fs, FsOpenFlags::FSOPEN_CLOEXEC).map_err(|errno| match errno {
        rustix::io::Errno::NODEV => io::Error::other("the kernel lacks that file system's module"),
        other => other.into(),
    })?;
    mount::fsconfig_set_string(&context, "source", device)?;
    mount::fsconfig_set_flag(&context, "ro")?;
    mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NODEV;
    let root = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let mut text = String::new();
    let limit = Limits::METADATA.bytes;
    File::from(rustix::fs::openat(&root, file, flags, Mode::empty())?)
        .take(limit + 1)
        .read_to_string(&mut text)?;
    if text.len() as u64 > limit {
        return Err(io::Error::other(format!(
            "{file} is larger than the limit of {} KiB",
            limit >> 10
        )));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(parts: &[(usize, &[u8])]) -> Option<&'static str> {
        let mut head = vec![0; HEAD_BYTES];
        for (at, bytes) in parts {
            head[*at..at + bytes.len()].copy_from_slice(bytes);
        }
        labelled_fs(&head)
    }

    #[test]
    fn only_the_whole_label_on_a_known_file_system_counts() {
        let (iso, fat) = ((32768, &b"\x01CD001"[..]), (510, &b"\x55\xaa"[..]));
        assert_eq!(head(&[iso, (32808, b"config-2   ")]), Some("iso9660"));
        assert_eq!(head(&[fat, (43, b"CONFIG-2   ")]), Some("vfat"));
        assert_eq!(head(&[fat, (71, b"config-2   ")]), Some("vfat"));
        assert_eq!(head(&[iso, (32808, b"config-22")]), None);
        assert_eq!(head(&[fat, (43, b"cidata     ")]), None);
        assert_eq!(head(&[(43, b"config-2   ")]), None);
    }
}
