//! The INI dialects of AWS's shared files and Kubernetes' cloud config.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{Error, Exit, OrExit, Result};
use crate::files;

/// Each costs far more in memory than in the file.
const MAX_SECTIONS: usize = 10_000;
const MAX_SETTINGS: usize = 40_000;
const MAX_KEY_BYTES: usize = 128;

/// Keys are in lower case. A key indented under an empty one is `outer.inner`.
pub type Section = BTreeMap<String, String>;
pub type Ini = BTreeMap<String, Section>;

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
    let mut ini = Ini::new();
    let mut section = None;
    let mut outer: Option<(String, usize)> = None;
    let (mut sections, mut settings) = (0, 0);
    for (index, raw) in text.lines().enumerate() {
        // The line itself stays out of the message, since it may hold a secret.
        let bad = |what: &str| Error::usage(format!("line {} {what}", index + 1));
        let line = raw.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some(rest) = line.strip_prefix('[') {
            sections += 1;
            if sections > MAX_SECTIONS {
                return Err(bad(&format!(
                    "is past the limit of {MAX_SECTIONS} sections"
                )));
            }
            let (name, _) = rest
                .split_once(']')
                .ok_or_else(|| bad("lacks its closing ]"))?;
            let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
            section = Some(
                ini.entry(if dialect == Dialect::Gcfg {
                    name.to_lowercase()
                } else {
                    name
                })
                .or_default(),
            );
            outer = None;
            continue;
        }
        let section = section
            .as_mut()
            .ok_or_else(|| bad("comes before any [section]"))?;
        let (key, value) = match dialect {
            Dialect::Aws => line
                .split_once(['=', ':'])
                .map(|(key, value)| (key, aws_value(key, value).to_owned())),
            Dialect::Gcfg => match line.split_once('=') {
                Some((key, value)) => Some((
                    key,
                    unquote(value).ok_or_else(|| bad("has an unclosed quote"))?,
                )),
                None => Some((without_comment(line), "true".to_owned()))
                    .filter(|(key, _)| !key.contains([' ', ':'])),
            },
        }
        .ok_or_else(|| bad("is not of the form key = value"))?;
        let indent = raw.len() - raw.trim_start().len();
        let key = key.trim().to_lowercase();
        settings += 1;
        if settings > MAX_SETTINGS || key.len() > MAX_KEY_BYTES {
            return Err(bad(&format!(
                "is past the limit of {MAX_SETTINGS} settings, or of {MAX_KEY_BYTES} bytes in a key"
            )));
        }
        match &outer {
            Some((name, depth)) if indent > *depth => {
                section.insert(format!("{name}.{key}"), value)
            }
            _ => {
                outer =
                    (dialect == Dialect::Aws && value.is_empty()).then(|| (key.clone(), indent));
                section.insert(key, value)
            }
        };
    }
    Ok(ini)
}

/// No key, region or ARN has quotes around it, so they can go. In a command line they keep words together.
fn aws_value<'a>(key: &str, value: &'a str) -> &'a str {
    let value = without_comment(value);
    let inside = |quote| {
        value
            .strip_prefix(quote)?
            .strip_suffix(quote)
            .filter(|inside| !inside.contains(quote))
    };
    let is_command = key.trim().eq_ignore_ascii_case("credential_process");
    inside('"')
        .or_else(|| inside('\''))
        .filter(|_| !is_command)
        .unwrap_or(value)
}

fn without_comment(value: &str) -> &str {
    let end = [" #", " ;", "\t#", "\t;"]
        .iter()
        .filter_map(|mark| value.find(mark))
        .min();
    value[..end.unwrap_or(value.len())].trim()
}

fn unquote(value: &str) -> Option<String> {
    let mut text = String::new();
    let mut kept = 0;
    let mut quoted = false;
    let mut characters = value.trim().chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '#' | ';' if !quoted => break,
            '\\' => text.push(match characters.next()? {
                'n' => '\n',
                't' => '\t',
                other => other,
            }),
            other => text.push(other),
        }
        if quoted || !character.is_whitespace() {
            kept = text.len();
        }
    }
    text.truncate(kept);
    (!quoted).then_some(text)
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
