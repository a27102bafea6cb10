//! Lines of /etc/fstab, and mount units, that would undo a mount after it has been verified.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::disk::usage::{mountinfo, table};
use crate::error::{Error, Result};
use crate::files;

const FSTAB: &str = "/etc/fstab";
/// A unit is masked in the first of these.
const UNIT_DIRS: [&str; 2] = ["/etc/systemd/system", "/usr/lib/systemd/system"];

/// A line for `target` itself. systemd ties the mount to that line's device, and may unmount ours.
pub(crate) fn rival(target: &Path, root: Option<&Path>) -> Option<Error> {
    let (line, _) = read(root)
        .into_iter()
        .find(|(_, directory)| directory == target)?;
    let what = format!(
        "{FSTAB} line {line} also mounts {}, so systemd may unmount or cover the volume",
        target.display()
    );
    Some(Error::usage(what).fix("Remove that line"))
}

/// Before init has run: refuses a `target` that a file system which init is yet to mount would cover.
pub(crate) fn check_not_covered_later(target: &Path, root: Option<&Path>) -> Result<()> {
    let mounts = table::read()?;
    let lines = read(root)
        .into_iter()
        .map(|(line, directory)| (format!("{FSTAB} line {line}"), directory));
    for (source, directory) in lines.chain(enabled_units(root)) {
        let covers =
            directory.parent().is_some() && directory != target && target.starts_with(&directory);
        if !covers {
            continue;
        }
        let real = files::under(root, &directory).canonicalize();
        if real.is_ok_and(|real| mounts.iter().any(|mount| mount.target == real)) {
            continue;
        }
        let what = format!(
            "{source} mounts {} later in the boot, which would cover {}",
            directory.display(),
            target.display()
        );
        return Err(Error::usage(what)
            .fix("Mount the volume elsewhere, or from a unit made by `volinit install`"));
    }
    Ok(())
}

/// The name and the directory of each mount unit that some other unit pulls in.
fn enabled_units(root: Option<&Path>) -> Vec<(String, PathBuf)> {
    let places = UNIT_DIRS.map(|place| files::under(root, Path::new(place)));
    let mut names = Vec::new();
    for place in &places {
        let mut lists = files::names_in(place).unwrap_or_default();
        lists.retain(|list| list.ends_with(".wants") || list.ends_with(".requires"));
        names.extend(
            lists
                .iter()
                .flat_map(|list| files::names_in(&place.join(list)).unwrap_or_default()),
        );
    }
    names.retain(|name| {
        !places[0]
            .join(name)
            .read_link()
            .is_ok_and(|target| target == Path::new("/dev/null"))
    });
    names
        .into_iter()
        .filter_map(|name| Some((name.clone(), directory_of_unit(&name)?)))
        .collect()
}

/// A mount unit is named after its directory, with `-` for a slash and `\xNN` for other bytes.
fn directory_of_unit(name: &str) -> Option<PathBuf> {
    let stem = name
        .strip_suffix(".mount")
        .or(name.strip_suffix(".automount"))?
        .replace('-', "/");
    let mut pieces = stem.split("\\x");
    let mut bytes = format!("/{}", pieces.next()?).into_bytes();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(OsString::from_vec(bytes).into())
}

/// A file that cannot be read mounts nothing.
fn read(root: Option<&Path>) -> Vec<(usize, PathBuf)> {
    parse(
        &File::open(files::under(root, Path::new(FSTAB)))
            .and_then(read_bounded)
            .unwrap_or_default(),
    )
}

/// Reads bytes and not text, since a comment may be in any encoding.
fn read_bounded(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(files::MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .map(|_| bytes)
}

/// The number and the directory of each line that is mounted at boot.
fn parse(fstab: &[u8]) -> Vec<(usize, PathBuf)> {
    let lines = (1..).zip(fstab.split(|byte| *byte == b'\n'));
    lines
        .filter_map(|(number, line)| Some((number, mounted_at_boot(line)?)))
        .collect()
}

fn mounted_at_boot(line: &[u8]) -> Option<PathBuf> {
    let mut fields = line
        .split(u8::is_ascii_whitespace)
        .filter(|field| !field.is_empty());
    let source = fields.next()?;
    let directory = fields.next()?;
    let options: Vec<&[u8]> = fields
        .nth(1)
        .unwrap_or_default()
        .split(|byte| *byte == b',')
        .collect();
    let is_manual =
        options.contains(&&b"noauto"[..]) && !options.contains(&&b"x-systemd.automount"[..]);
    if is_manual || source.starts_with(b"#") || !directory.starts_with(b"/") {
        return None;
    }
    Some(mountinfo::unescape(directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_that_mount_at_boot_count() {
        let fstab = b"#/dev/a /old ext4 caf\xe9\n\n /dev/b\t/a\\040b/ xfs\r\n/dev/c none swap sw\n\
            /dev/d /d ext4 ro,noauto 0 0\n/dev/e /e ext4 noauto,x-systemd.automount\n";
        assert_eq!(parse(fstab), [(3, "/a b".into()), (6, "/e".into())]);
    }
}
