//! Builds mkfs's command line, and keeps `--mkfs-arg` from undoing what makes a format safe.
//!
//! The user's words are parsed the way each tool parses them. A word that mkfs took for a device would be formatted.

use super::options::FsKind;

const SETS_UUID: &str = "sets the UUID, by which volinit recognises an interrupted format";
const DISCARDS: &str = "discards the device, and with it the marker of an interrupted format";
const OTHER_DEVICE: &str = "writes to another device or place than the one that volinit checked";
const OVERWRITES: &str = "may overwrite the marker of an interrupted format";
const NO_FILE_SYSTEM: &str = "does not make a file system that can be mounted";
const HIDES_OPTIONS: &str = "reads options that volinit cannot check";

/// The options of one mkfs.
struct Grammar {
    /// Options that take no value, separated by spaces.
    switches: &'static str,
    valued: &'static str,
    /// An option, one of its comma-separated keys (or "" for any use), and why it is refused.
    forbidden: &'static [(&'static str, &'static str, &'static str)],
}

const EXT4: Grammar = Grammar {
    switches: "-j -q -v -D -F -K",
    valued: "-b -e -g -i -m -o -r -t -C -E -G -I -J -L -M -N -O -T",
    forbidden: &[
        ("-U", "", SETS_UUID),
        ("-E", "discard", DISCARDS),
        ("-E", "offset", OTHER_DEVICE),
        ("-J", "device", OTHER_DEVICE),
        ("-z", "", OTHER_DEVICE),
        ("-c", "", OVERWRITES),
        ("-d", "", OVERWRITES),
        ("-O", "journal_dev", NO_FILE_SYSTEM),
        ("-n", "", NO_FILE_SYSTEM),
        ("-S", "", NO_FILE_SYSTEM),
    ],
};

const XFS: Grammar = Grammar {
    switches: "-f -q -K",
    valued: "-b -d -i -l -m -n -s -L",
    forbidden: &[
        ("-m", "uuid", SETS_UUID),
        ("-d", "name", OTHER_DEVICE),
        ("-d", "file", OTHER_DEVICE),
        ("-l", "logdev", OTHER_DEVICE),
        ("-l", "name", OTHER_DEVICE),
        ("-l", "file", OTHER_DEVICE),
        ("-r", "", OTHER_DEVICE),
        ("-p", "", OVERWRITES),
        ("-c", "", HIDES_OPTIONS),
        ("-N", "", NO_FILE_SYSTEM),
    ],
};

const BTRFS: Grammar = Grammar {
    switches: "-f -q -v -K -M --force --quiet --verbose --nodiscard --mixed",
    valued: "-b -d -m -n -s -L -O -R --byte-count --data --metadata --nodesize --sectorsize --label --features \
             --runtime-features --csum --checksum",
    forbidden: &[
        ("-U", "", SETS_UUID),
        ("--uuid", "", SETS_UUID),
        ("-r", "", OVERWRITES),
        ("--rootdir", "", OVERWRITES),
    ],
};

impl Grammar {
    fn of(kind: FsKind) -> &'static Self {
        match kind {
            FsKind::Ext4 => &EXT4,
            FsKind::Xfs => &XFS,
            FsKind::Btrfs => &BTRFS,
        }
    }

    fn refuse_forbidden(&self, option: &str, value: &str) -> Result<(), String> {
        for (_, key, why) in self.forbidden.iter().filter(|(name, ..)| *name == option) {
            if key.is_empty() {
                return Err(format!("--mkfs-arg `{option}` {why}; remove it"));
            }
            if value
                .split([',', ' '])
                .any(|pair| key_of(pair).eq_ignore_ascii_case(key))
            {
                return Err(format!("--mkfs-arg `{option} {key}` {why}; remove it"));
            }
        }
        Ok(())
    }
}

/// The user's options for one mkfs, each with its value, known to be harmless.
#[derive(Debug)]
pub struct MkfsArgs {
    kind: FsKind,
    options: Vec<(String, Option<String>)>,
}

impl MkfsArgs {
    pub fn parse(kind: FsKind, args: &[String]) -> Result<Self, String> {
        let grammar = Grammar::of(kind);
        if args.iter().any(|arg| arg.contains(char::is_control)) {
            return Err("--mkfs-arg has a control character in it; remove it".into());
        }
        let mut options = Vec::new();
        let mut words = args.iter().flat_map(|arg| words_of(arg));
        while let Some(word) = words.next() {
            let Some((option, attached)) = split_option(word) else {
                return Err(format!(
                    "--mkfs-arg {word:?} is not an option, and mkfs.{kind} would take it for a device or a size"
                ));
            };
            let takes_value = is_listed(grammar.valued, option);
            let value = if takes_value {
                attached.or_else(|| words.next())
            } else {
                None
            };
            grammar.refuse_forbidden(option, value.unwrap_or(""))?;
            if takes_value && value.is_none() {
                return Err(format!(
                    "--mkfs-arg {option} needs a value; write it as --mkfs-arg='{option} VALUE'"
                ));
            }
            if !takes_value && (attached.is_some() || !is_listed(grammar.switches, option)) {
                return Err(format!(
                    "--mkfs-arg {word:?} is not an option that volinit passes to mkfs.{kind}; \
                     check --fs, or use these, one to a word: {} {}",
                    grammar.valued, grammar.switches
                ));
            }
            options.push((option.to_owned(), value.map(str::to_owned)));
        }
        Ok(Self { kind, options })
    }

    pub fn sets_label(&self) -> bool {
        self.has("-L") || self.has("--label")
    }

    fn has(&self, wanted: &str) -> bool {
        self.options.iter().any(|(option, _)| option == wanted)
    }

    /// Every argument but the device. `over_old_data` says that a journal may meet the records of an earlier one.
    pub fn command_line(
        &self,
        uuid: &str,
        label: Option<&str>,
        over_old_data: bool,
    ) -> Vec<String> {
        let mut extended = format!(
            "nodiscard,lazy_itable_init=1,lazy_journal_init={}",
            u8::from(!over_old_data)
        );
        let mut line: Vec<String> = vec!["-q".into()];
        if self.kind == FsKind::Ext4 && !self.has("-e") {
            // By default, ext4 goes on writing after it has found itself damaged.
            line.extend(["-e".into(), "remount-ro".into()]);
        }
        for (option, value) in &self.options {
            match (self.kind, option.as_str(), value) {
                // mke2fs keeps only its last -E.
                (FsKind::Ext4, "-E", Some(value)) => extended = format!("{extended},{value}"),
                // Twice, this would let mke2fs format a mounted device.
                (FsKind::Ext4, "-F", _) => {}
                _ => line.extend(std::iter::once(option).chain(value).cloned()),
            }
        }
        let xfs_uuid = format!("uuid={uuid}");
        // The tools' own checks are forced, because noise can fool them and the probe has made a stricter one.
        let own: &[&str] = match self.kind {
            FsKind::Ext4 => &["-F", "-E", &extended, "-U", uuid],
            FsKind::Xfs => &["-f", "-K", "-m", &xfs_uuid],
            FsKind::Btrfs => &["-f", "-K", "-U", uuid],
        };
        line.extend(own.iter().copied().map(str::to_owned));
        if let Some(label) = label {
            line.extend(["-L".to_owned(), label.to_owned()]);
        }
        line
    }
}

/// `-m0` and `--data=dup` become an option and a value.
fn split_option(word: &str) -> Option<(&str, Option<&str>)> {
    if word.starts_with("--") {
        return match word.split_once('=') {
            Some((option, value)) => Some((option, Some(value))),
            None => Some((word, None)),
        };
    }
    if !word.starts_with('-') {
        return None;
    }
    match word.split_at_checked(2)? {
        (option, "") => Some((option, None)),
        (option, value) => Some((option, Some(value))),
    }
}

/// People write an option and its value both as one argument, "-m 0", and as two.
fn words_of(arg: &str) -> Vec<&str> {
    match arg.trim() {
        "" => Vec::new(),
        option if option.starts_with('-') => {
            option.split(' ').filter(|word| !word.is_empty()).collect()
        }
        value => vec![value],
    }
}

fn is_listed(list: &str, option: &str) -> bool {
    list.split(' ').any(|known| known == option)
}

fn key_of(pair: &str) -> &str {
    pair.split('=')
        .next()
        .unwrap_or(pair)
        .trim_start_matches('+')
}

#[cfg(test)]
mod tests {
    use super::*;
    use FsKind::*;

    fn parse(kind: FsKind, args: &[&str]) -> Result<MkfsArgs, String> {
        MkfsArgs::parse(
            kind,
            &args.iter().map(|arg| arg.to_string()).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn extended_options_are_merged_so_that_nodiscard_survives() {
        let args = parse(Ext4, &["-m 0", "-Estride=4", "-F", "-E", "stripe_width=8"]).unwrap();
        assert_eq!(
            args.command_line("U", Some("a b"), false).join("|"),
            "-q|-e|remount-ro|-m|0|-F|-E|nodiscard,lazy_itable_init=1,lazy_journal_init=1,stride=4,stripe_width=8|-U|U|-L|a b"
        );
    }

    #[test]
    fn no_spelling_gets_a_dangerous_option_through() {
        let cases: &[(FsKind, &[&str])] = &[
            (Ext4, &["-U", "random"]),
            (Ext4, &["-Urandom"]),
            (Ext4, &["-qU", "random"]),
            (Ext4, &["-m 0 -U random"]),
            (Ext4, &["-E stride=4,discard"]),
            (Ext4, &["-Eoffset=4096"]),
            (Ext4, &["-O", "extent journal_dev"]),
            (Ext4, &["-J", "device=/dev/sdb"]),
            (Ext4, &["/dev/sdb"]),
            (Ext4, &["-m"]),
            (Ext4, &["--", "-q"]),
            (Xfs, &["-m", "crc=1,uuid=1"]),
            (Xfs, &["-d name=/dev/sdb"]),
            (Btrfs, &["--uuid=1"]),
            (Btrfs, &["--uu", "1"]),
            (Btrfs, &["-M", "/dev/sdb"]),
            (Btrfs, &["-é"]),
        ];
        for (kind, args) in cases {
            assert!(parse(*kind, args).is_err(), "{kind} {args:?}");
        }
    }
}
