//! The input is a mount table, and each of its lines also the value of a flag.

use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::Component;
use std::str::FromStr;

use volinit::testing::disk::MkfsArgs;
use volinit::testing::disk::{Bind, FsKind, Mode, MountOptions, Owner, Subdir, mountinfo};

pub(crate) fn check(bytes: &[u8]) -> bool {
    any_path_is_read_back(bytes);
    let values = String::from_utf8_lossy(bytes)
        .lines()
        .filter(|line| value(line) | mkfs_args(line))
        .count();
    values + mountinfo::parse(bytes).len() > 0
}

/// Whatever stands before it in the table.
fn any_path_is_read_back(path: &[u8]) {
    let escape = |byte: &u8| {
        if b" \t\n\\".contains(byte) {
            format!("\\{byte:03o}").into_bytes()
        } else {
            vec![*byte]
        }
    };
    let escaped: Vec<u8> = path.iter().flat_map(escape).collect();
    let table = [path, b"\n7 1 8:0 / ", &escaped, b" rw - ext4 /dev/sda rw\n"].concat();
    let last = mountinfo::parse(&table).pop().unwrap();
    assert_eq!(
        (last.target.as_os_str().as_bytes(), last.read_only),
        (path, false)
    );
}

fn value(text: &str) -> bool {
    let stays_inside = |subdir: &Subdir| {
        assert!(
            subdir
                .as_path()
                .components()
                .all(|part| matches!(part, Component::Normal(_))),
            "{subdir:?}"
        );
    };
    text.parse().iter().for_each(stays_inside);
    if let Ok(Bind { subdir, target, .. }) = text.parse() {
        stays_inside(&subdir);
        assert!(
            target.is_absolute()
                && target.file_name().is_some()
                && target.iter().all(|part| part != "..")
        );
    }
    let options = round_trip::<MountOptions>(text);
    for word in options.iter().flat_map(MountOptions::data) {
        assert!(
            !word.contains('\0') && !["bind", "remount", "ro", "rw"].contains(&word),
            "{word:?}"
        );
    }
    options.is_some() | round_trip::<Owner>(text).is_some() | round_trip::<Mode>(text).is_some()
}

fn round_trip<T: FromStr<Err = String> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().as_ref(), Ok(&value));
    Some(value)
}

/// Reads the command line as getopt would: a word that is neither an option nor its value would be formatted.
fn mkfs_args(line: &str) -> bool {
    const LONG_SWITCHES: [&str; 5] = ["--force", "--quiet", "--verbose", "--nodiscard", "--mixed"];
    let args: Vec<String> = line.split('|').map(str::to_owned).collect();
    let mut understood = false;
    for (kind, switches) in [
        (FsKind::Ext4, "cjnqvDFKSV"),
        (FsKind::Xfs, "fqCKNV"),
        (FsKind::Btrfs, "fqvKMV"),
    ] {
        let Ok(args) = MkfsArgs::parse(kind, &args) else {
            continue;
        };
        let mut words = args.command_line("OURS", None, false).into_iter();
        let mut uuids = 0;
        while let Some(option) = words.next() {
            assert!(
                option.starts_with('-') && option.len() > 1 && option != "--",
                "mkfs.{kind} gets {option:?}"
            );
            if !(LONG_SWITCHES.contains(&&*option)
                || option.len() == 2 && switches.contains(&option[1..]))
            {
                let value = words.next().unwrap();
                let has = |key: &str| {
                    value
                        .split(',')
                        .any(|part| part.split('=').next() == Some(key))
                };
                assert!(
                    !(option == "-E" && (has("discard") || has("offset"))),
                    "{value}"
                );
                uuids += usize::from(
                    option == "-U" || kind == FsKind::Xfs && option == "-m" && has("uuid"),
                );
            }
        }
        assert_eq!(uuids, 1);
        understood = true;
    }
    understood
}
