//! The INI dialects of AWS's shared files and Kubernetes' cloud config.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{Error, Exit, OrExit, Result};
use crate::files;

/// A section or a setting costs far more in memory than in the file, so their number is limited.
const MAX_ENTRIES: usize = 50_000;
const MAX_KEY_BYTES: usize = 128;
const NOT_A_SETTING: &str = "is not of the form key = value";

/// Keys are in lower case. A key indented under an empty one is `outer.inner`.
pub type Section = BTreeMap<String, String>;
pub type Ini = BTreeMap<String, Section>;

/// The rules by which a file is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Values have no escapes, and section names keep their case.
    Aws,
    /// Git's style: values may be quoted, and section names are in lower case.
    Gcfg,
}

/// `None` if the file does not exist.
pub fn read(path: &Path, dialect: Dialect) -> Result<Option<Ini>> {
    let text = files::if_present(files::read_edited(path))
        .or_exit(Exit::Usage, || format!("cannot read {}", path.display()))?;
    let Some(text) = text else { return Ok(None) };
    let ini = parse(&text, dialect).map_err(|error| error.at(path.display()))?;
    Ok(Some(ini))
}

pub fn parse(text: &str, dialect: Dialect) -> Result<Ini> {
    let mut parser = IniParser {
        dialect,
        ini: Ini::new(),
        section: None,
        last: None,
        entries: 0,
    };
    for (index, line) in text.lines().enumerate() {
        // The line itself stays out of the message, since it may hold a secret.
        parser
            .add_line(line)
            .map_err(|what| Error::usage(format!("line {} {what}", index + 1)))?;
    }
    if let Some((name, section)) = parser.section {
        parser.ini.insert(name, section);
    }
    if dialect == Dialect::Aws {
        inherit_defaults(&mut parser.ini)?;
    }
    Ok(parser.ini)
}

/// Python's parser, which AWS's tools use, gives every section the keys of one named `DEFAULT`.
fn inherit_defaults(ini: &mut Ini) -> Result<()> {
    let Some(defaults) = ini.remove("DEFAULT") else {
        return Ok(());
    };
    let bytes: usize = defaults
        .iter()
        .map(|(key, value)| MAX_KEY_BYTES + key.len() + value.len())
        .sum();
    if bytes * ini.len() > files::MAX_FILE_BYTES as usize {
        return Err(Error::usage(
            "[DEFAULT] takes its sections past the limit of 1 MiB",
        ));
    }
    for section in ini.values_mut() {
        for (key, value) in &defaults {
            section.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
    Ok(())
}

/// A file as far as it has been read.
struct IniParser {
    dialect: Dialect,
    ini: Ini,
    /// The section that is being read, and its name. It joins `ini` when it ends.
    section: Option<(String, Section)>,
    /// In AWS's files, the last key and its indentation. Lines that are indented further belong to it.
    last: Option<(String, usize)>,
    entries: usize,
}

impl IniParser {
    fn add_line(&mut self, raw: &str) -> Result<(), String> {
        let line = raw.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            return Ok(());
        }
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(format!(
                "is past the limit of {MAX_ENTRIES} sections and settings"
            ));
        }
        let indent = raw.len() - raw.trim_start().len();
        if let Some((key, outer_indent)) = &self.last
            && indent > *outer_indent
        {
            return self.continue_setting(&key.clone(), line);
        }
        match line.strip_prefix('[') {
            Some(heading) => self.start_section(heading),
            None => self.add_setting(line, indent),
        }
    }

    /// Under a key with no value the line is a setting, and otherwise more of the value.
    fn continue_setting(&mut self, outer: &str, line: &str) -> Result<(), String> {
        let (_, section) = self.section.as_mut().ok_or("comes before any [section]")?;
        if let Some(value) = section.get_mut(outer).filter(|value| !value.is_empty()) {
            value.extend(["\n", aws_value(outer, line)]);
            return Ok(());
        }
        let (key, value) = aws_setting(line)?;
        self.insert(&format!("{outer}."), &key.trim().to_lowercase(), value)
    }

    fn start_section(&mut self, heading: &str) -> Result<(), String> {
        let (name, _) = heading.split_once(']').ok_or("lacks its closing ]")?;
        let mut name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        if self.dialect == Dialect::Gcfg {
            name = name.to_lowercase();
        }
        self.ini.extend(self.section.take());
        // A section that is named twice goes on where it left off.
        let section = self.ini.remove(&name).unwrap_or_default();
        self.section = Some((name, section));
        self.last = None;
        Ok(())
    }

    fn add_setting(&mut self, line: &str, indent: usize) -> Result<(), String> {
        let (key, value) = match self.dialect {
            Dialect::Aws => aws_setting(line)?,
            Dialect::Gcfg => gcfg_setting(line)?,
        };
        let key = key.trim().to_lowercase();
        if self.dialect == Dialect::Aws {
            self.last = Some((key.clone(), indent));
        }
        self.insert("", &key, value)
    }

    fn insert(&mut self, prefix: &str, key: &str, value: String) -> Result<(), String> {
        let (_, section) = self.section.as_mut().ok_or("comes before any [section]")?;
        if key.len() > MAX_KEY_BYTES {
            return Err(format!("has a key past the limit of {MAX_KEY_BYTES} bytes"));
        }
        section.insert(format!("{prefix}{key}"), value);
        Ok(())
    }
}

fn aws_setting(line: &str) -> Result<(&str, String), &'static str> {
    let (key, value) = line.split_once(['=', ':']).ok_or(NOT_A_SETTING)?;
    Ok((key, aws_value(key, value).to_owned()))
}

/// A key alone is a switch that is on.
fn gcfg_setting(line: &str) -> Result<(&str, String), &'static str> {
    if let Some((key, value)) = line.split_once('=') {
        return Ok((key, unquote(value)?));
    }
    let key = without_comment(line);
    if key.contains([' ', ':']) {
        return Err(NOT_A_SETTING);
    }
    Ok((key, "true".to_owned()))
}

/// AWS's tools keep quotes and comments. No key, region or ARN can have them, so there they can go.
fn aws_value<'a>(key: &str, value: &'a str) -> &'a str {
    if key.trim().eq_ignore_ascii_case("credential_process") {
        return value.trim();
    }
    let value = without_comment(value);
    inside_quotes(value, '"')
        .or(inside_quotes(value, '\''))
        .unwrap_or(value)
}

fn inside_quotes(value: &str, quote: char) -> Option<&str> {
    value
        .strip_prefix(quote)?
        .strip_suffix(quote)
        .filter(|inside| !inside.contains(quote))
}

fn without_comment(value: &str) -> &str {
    let end = [" #", " ;", "\t#", "\t;"]
        .iter()
        .filter_map(|mark| value.find(mark))
        .min();
    value[..end.unwrap_or(value.len())].trim()
}

fn unquote(value: &str) -> Result<String, &'static str> {
    let mut text = String::new();
    let mut kept = 0;
    let mut quoted = false;
    let mut characters = value.trim().chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '#' | ';' if !quoted => break,
            '\\' => text.push(match characters.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                Some('b') => '\u{8}',
                Some(plain @ ('"' | '\\')) => plain,
                _ => return Err("has a lone backslash; put the value on one line, in quotes, with each backslash doubled"),
            }),
            other => text.push(other),
        }
        if quoted || !character.is_whitespace() {
            kept = text.len();
        }
    }
    text.truncate(kept);
    if quoted {
        Err("has an unclosed quote")
    } else {
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aws_files_nest_and_keep_values_as_written() {
        let text = "[ profile  a ] # x\nRegion = r ; why\nsecret=a#b=\n[services s]\nec2 =\n  endpoint_url = http://h:1\n";
        let ini = parse(text, Dialect::Aws).unwrap();
        assert_eq!(ini["profile a"]["region"], "r");
        assert_eq!(ini["profile a"]["secret"], "a#b=");
        assert_eq!(ini["services s"]["ec2.endpoint_url"], "http://h:1");
    }

    #[test]
    fn aws_values_lose_their_quotes_unless_they_are_commands() {
        let text =
            "[a]\nregion = \"r\" # why\nsecret = 's'\ncredential_process = \"/my tools/keys\"\n";
        let ini = parse(text, Dialect::Aws).unwrap();
        assert_eq!([&ini["a"]["region"], &ini["a"]["secret"]], ["r", "s"]);
        assert_eq!(ini["a"]["credential_process"], "\"/my tools/keys\"");
    }

    #[test]
    fn gcfg_values_are_unquoted() {
        let ini = parse(
            "[Global]\nPassword = \" a#\\\"b \" ; why\nuse-clouds\n",
            Dialect::Gcfg,
        )
        .unwrap();
        assert_eq!(ini["global"]["password"], " a#\"b ");
        assert_eq!(ini["global"]["use-clouds"], "true");
    }

    #[test]
    fn a_bad_line_is_named_but_not_shown() {
        let error = parse("[a]\nhunter2\n", Dialect::Aws)
            .unwrap_err()
            .to_string();
        assert_eq!(error, "line 2 is not of the form key = value");
    }
}
