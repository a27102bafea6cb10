//! Lines of /etc/fstab that would undo a mount after it has been verified.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::mountinfo;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files;

const FSTAB: &str = "/etc/fstab";

/// A line for `target` itself. systemd ties the mount to that line's device, and may unmount ours.
pub fn rival(target: &Path, root: Option<&Path>) -> Option<Error> {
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
pub fn check_not_covered_later(target: &Path, root: Option<&Path>) -> Result<()> {
    let table = fs::read("/proc/self/mountinfo")
        .or_exit(Exit::Other, || "cannot read the mount table".into())?;
    let mounts = mountinfo::parse(&table);
    let is_mounted = |directory: &Path| {
        let real = files::under(root, directory).canonicalize();
        real.is_ok_and(|real| mounts.iter().any(|mount| mount.target == real))
    };
    let covers = |directory: &Path| {
        directory.parent().is_some() && directory != target && target.starts_with(directory)
    };
    match read(root)
        .into_iter()
        .find(|(_, directory)| covers(directory) && !is_mounted(directory))
    {
        None => Ok(()),
        Some((line, directory)) => Err(Error::usage(format!(
            "{FSTAB} line {line} mounts {} later in the boot, which would cover {}",
            directory.display(),
            target.display()
        ))
        .fix("Mount the volume elsewhere, or from a unit made by `volinit install`")),
    }
}

/// A file that cannot be read mounts nothing.
fn read(root: Option<&Path>) -> Vec<(usize, PathBuf)> {
    parse(
        &File::open(files::under(root, Path::new(FSTAB)))
            .and_then(read_bounded)
            .unwrap_or_default(),
    )
}

/// As bytes, since a comment may be in any encoding.
fn read_bounded(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(files::MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .map(|_| bytes)
}

/// The number and the directory of each line that is mounted at boot.
fn parse(fstab: &[u8]) -> Vec<(usize, PathBuf)> {
    let directory = |line: &[u8]| {
        let mut fields = line
            .split(u8::is_ascii_whitespace)
            .filter(|field| !field.is_empty());
        let (source, directory, options) = (
            fields.next()?,
            fields.next()?,
            fields.nth(1).unwrap_or_default(),
        );
        let has = |wanted: &[u8]| {
            options
                .split(|byte| *byte == b',')
                .any(|option| option == wanted)
        };
        let at_boot = !has(b"noauto") || has(b"x-systemd.automount");
        (at_boot && !source.starts_with(b"#") && directory.starts_with(b"/"))
            .then(|| mountinfo::unescape(directory))
    };
    (1..)
        .zip(fstab.split(|byte| *byte == b'\n'))
        .filter_map(|(number, line)| Some((number, directory(line)?)))
        .collect()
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
