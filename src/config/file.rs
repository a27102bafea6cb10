//! A TOML file as entries. It only reads the shape; the settings parse the values.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::setting::{self, Entry, Takes};
use super::{backup, globals, values, volume_settings};
use crate::error::{Error, Result};
use crate::order::Order;
use crate::text::invisible_character;

const SYNTAX_ADVICE: &str =
    "The file is TOML: key = \"value\" lines, with straight quotes, under [volume.NAME]";
const VOLUME_ADVICE: &str = "A volume's keys go under a heading such as [volume.etcd]";
const BACKUP_ADVICE: &str = "The backup's keys go under [backup], which holds for all volumes";
const GLOBAL_ADVICE: &str = "Move it to the top of the file, above any heading";
/// `.a` is 2 bytes in a file and over 1,000 in memory, so a file of 1 MiB could take 500 MiB.
const MAX_SETTINGS_BYTES: usize = 96 << 10;

/// One file's entries.
#[derive(Debug, Default)]
pub struct Document {
    pub globals: Vec<Entry>,
    /// In the order of the file.
    pub volumes: Vec<Table>,
    pub backup: Option<Result<Vec<Entry>>>,
}

/// The entries under one `[volume.NAME]`, and where that heading is.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub place: String,
    pub entries: Vec<Entry>,
}

impl Table {
    /// Puts an error at the line of the first key that it names as a flag, and calls the keys keys.
    pub(super) fn locate(&self, error: Error, flags: &[Entry]) -> Error {
        let is_flag = |key: &str| flags.iter().any(|flag| flag.key == key);
        let (what, fix) = error.into_parts();
        let mut place = None;
        let mut words = Vec::new();
        for word in what.split(' ') {
            let key = word.strip_prefix("--").unwrap_or_default();
            let name = key.trim_end_matches([',', ';']);
            match self.entries.iter().find(|entry| entry.key == name) {
                Some(entry) if !is_flag(name) => {
                    place = place.or(entry.place.as_ref());
                    words.push(key);
                }
                _ => words.push(word),
            }
        }
        let place = place.unwrap_or(&self.place);
        let error = Error::usage(format!(
            "{place}: volume {}: {}",
            self.name,
            words.join(" ")
        ));
        match fix {
            Some(fix) => error.fix(fix),
            None => error,
        }
    }
}

/// The file that is being read, for messages that name a line.
struct Source<'a> {
    name: &'a str,
    line_starts: Vec<usize>,
}

type Pair<'t, 'i> = (
    &'t Spanned<std::borrow::Cow<'i, str>>,
    &'t Spanned<DeValue<'i>>,
);

pub fn parse(name: &str, text: &str) -> Result<Document> {
    check_size(text).map_err(|error| error.at(name))?;
    let source = Source {
        name,
        line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect(),
    };
    let root = DeTable::parse(text).map_err(|cause| {
        let place = match cause.span() {
            Some(span) => source.place(span.start),
            None => name.to_owned(),
        };
        let start = cause.span().unwrap_or_default().start;
        Error::usage(format!("{place}: {}", cause.message().trim())).fix(syntax_advice(text, start))
    })?;
    let mut document = Document::default();
    for pair @ (key, value) in in_file_order(root.get_ref()) {
        let place = source.place(key.span().start);
        match (key.get_ref().as_ref(), value.get_ref()) {
            ("volume", DeValue::Table(volumes)) => {
                document.volumes = in_file_order(volumes)
                    .into_iter()
                    .map(|pair| source.table(pair))
                    .collect::<Result<_>>()?;
            }
            ("backup", DeValue::Table(table)) => {
                source.check_backup_keys(table)?;
                document.backup = Some(source.entries_of(table));
            }
            (name, _) if name == "backup" || is_backup_key(name) => {
                return Err(out_of_place(&place, name).fix(BACKUP_ADVICE));
            }
            (name, value) if name == "volume" || value.is_table() || is_volume_key(name) => {
                return Err(
                    out_of_place(&place, name).fix(format!("{VOLUME_ADVICE}. {BACKUP_ADVICE}"))
                );
            }
            _ => document.globals.extend(source.entries(pair)?),
        }
    }
    Ok(document)
}

/// Names the mistakes that come from pasting, which the parser's own words do not.
fn syntax_advice(text: &str, offset: usize) -> String {
    let (before, rest) = text.split_at_checked(offset).unwrap_or_default();
    let line_start = before.rfind('\n').map_or(0, |end| end + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    if let Some(character) = invisible_character(&line.replace('\t', " ")) {
        return format!("The line has {character} in it; type it again");
    }
    if line.trim_start().starts_with("```") || line.trim_start().starts_with("~~~") {
        return "That is a Markdown fence; remove it, and its other half".into();
    }
    // TOML has no numbers with a leading zero, which is how people write a mode.
    let digits: String = rest
        .chars()
        .take_while(char::is_ascii_digit)
        .take(8)
        .collect();
    if digits.len() > 1 && digits.starts_with('0') {
        return format!("Put it in quotes: \"{digits}\"");
    }
    SYNTAX_ADVICE.into()
}

fn check_size(text: &str) -> Result<()> {
    let mut bytes = 0;
    for line in text.lines().map(str::trim_start) {
        // Such a line may also be the end of a long string, after which the settings go on.
        let is_comment = line.starts_with('#') && !line.contains("\"\"\"") && !line.contains("'''");
        bytes += 1 + if is_comment { 0 } else { line.len() };
    }
    if bytes > MAX_SETTINGS_BYTES {
        return Err(
            Error::usage("apart from comments, it is larger than the limit of 96 KiB")
                .fix("Check that this is volinit's config, or split it up in /etc/volinit.d"),
        );
    }
    Ok(())
}

fn is_global_key(key: &str) -> bool {
    setting::is_known(globals::GROUPS, key) && !setting::is_known(volume_settings::GROUPS, key)
}

fn is_volume_key(key: &str) -> bool {
    setting::is_known(volume_settings::GROUPS, key) && !setting::is_known(globals::GROUPS, key)
}

fn is_backup_key(key: &str) -> bool {
    setting::is_known(backup::GROUPS, key)
}

fn out_of_place(place: &str, key: &str) -> Error {
    Error::usage(format!("{place}: {key} is out of place"))
}

fn in_file_order<'t, 'i>(table: &'t DeTable<'i>) -> Vec<Pair<'t, 'i>> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.order_by_key(|(key, _)| key.span().start);
    pairs
}

impl Source<'_> {
    fn place(&self, offset: usize) -> String {
        format!(
            "{} line {}",
            self.name,
            self.line_starts.partition_point(|start| *start <= offset) + 1
        )
    }

    fn table(&self, (name, value): Pair<'_, '_>) -> Result<Table> {
        let place = self.place(name.span().start);
        let Some(table) = value.get_ref().as_table() else {
            return Err(Error::usage(format!("{place}: the volume has no name"))
                .fix("Write its heading like [volume.etcd]"));
        };
        let name =
            values::volume_name(name.get_ref()).map_err(|why| Error::usage(why).at(&place))?;
        let entries = self.entries_of(table)?;
        for entry in &entries {
            if is_global_key(&entry.key) {
                return Err(entry.error("holds for all volumes").fix(GLOBAL_ADVICE));
            }
            if entry.key == "backup" || is_backup_key(&entry.key) {
                return Err(entry.error("is out of place").fix(BACKUP_ADVICE));
            }
        }
        Ok(Table {
            name,
            place,
            entries,
        })
    }

    /// A key that has slipped under `[backup]` is missing elsewhere, so no command may go on.
    fn check_backup_keys(&self, table: &DeTable<'_>) -> Result<()> {
        for (key, _) in in_file_order(table) {
            let advice = if is_global_key(key.get_ref()) {
                GLOBAL_ADVICE
            } else if setting::is_known(volume_settings::GROUPS, key.get_ref()) {
                VOLUME_ADVICE
            } else {
                continue;
            };
            return Err(out_of_place(&self.place(key.span().start), key.get_ref()).fix(advice));
        }
        Ok(())
    }

    fn entries_of(&self, table: &DeTable<'_>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for pair in in_file_order(table) {
            entries.extend(self.entries(pair)?);
        }
        Ok(entries)
    }

    fn entries(&self, (key, value): Pair<'_, '_>) -> Result<Vec<Entry>> {
        let blank = Entry {
            key: key.get_ref().to_string(),
            value: String::new(),
            place: Some(self.place(key.span().start)),
        };
        // An unknown key is reported, with a suggestion, when the entries are applied.
        let takes = setting::takes(volume_settings::GROUPS, &blank.key)
            .or(setting::takes(globals::GROUPS, &blank.key))
            .or(setting::takes(backup::GROUPS, &blank.key));
        let Some(takes) = takes else {
            return Ok(vec![blank]);
        };
        let items = match value.get_ref() {
            DeValue::Array(array) => array.as_ref(),
            _ => std::slice::from_ref(value),
        };
        if items.is_empty() && !matches!(takes, Takes::Many(_)) {
            return Err(blank.error("takes one value, and was given an empty list"));
        }
        // One more than any setting takes is enough to have the excess reported.
        let items = items.iter().take(setting::MAX_REPEATS + 1);
        items
            .map(|item| with_value(&blank, takes, item.get_ref()))
            .collect()
    }
}

fn with_value(blank: &Entry, takes: Takes, value: &DeValue<'_>) -> Result<Entry> {
    let is_path = matches!(takes, Takes::One("DIR" | "FILE"));
    let value = match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Boolean(on) if takes == Takes::Nothing => on.to_string(),
        DeValue::Float(number) if !is_path => number.as_str().to_owned(),
        DeValue::Integer(number)
            if (number.radix() == 10 && !is_path)
                || (number.radix() == 8 && blank.key == "mode") =>
        {
            number.as_str().to_owned()
        }
        _ => {
            return Err(blank
                .error("has a value of the wrong kind")
                .fix("Write a \"string\", or a list of them"));
        }
    };
    Ok(Entry {
        value,
        ..blank.clone()
    })
}
