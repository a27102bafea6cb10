//! Parsers for the values of settings. Each error says what would be right.

use std::path::{Component, PathBuf};
use std::time::Duration;

use crate::cloud::{TagFilter, is_plain_id, registry};
use crate::identity::VolumeId;
use crate::text::{check_literal, is_alphanumeric_or};

const MAX_KEY_CHARS: usize = 255;
const MAX_VALUE_CHARS: usize = 256;
const MAX_GIB: u64 = 1 << 20;

/// A value, or what to write instead.
pub type Parsed<T> = Result<T, String>;

pub fn switch(text: &str) -> Parsed<bool> {
    crate::text::parse_bool(text).ok_or_else(|| "use true or false".into())
}

pub fn count(text: &str) -> Parsed<u32> {
    text.parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| "use a whole number from 1".into())
}

/// `10`, `10G`, `10GB` and `10GiB` all mean GiB, as in the clouds' consoles.
pub fn size_gib(text: &str) -> Parsed<u64> {
    match parse_gib(&text.to_lowercase()) {
        Some(gib) if gib.fract() == 0.0 && (1.0..=MAX_GIB as f64).contains(&gib) => Ok(gib as u64),
        _ => Err("use a whole number of GiB, from 1G to 1024T, such as 10G".into()),
    }
}

fn parse_gib(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let gib_per_unit = match &text[number.len()..] {
        "m" | "mb" | "mi" | "mib" => 1.0 / 1024.0,
        "" | "g" | "gb" | "gi" | "gib" => 1.0,
        "t" | "tb" | "ti" | "tib" => 1024.0,
        _ => return None,
    };
    let digits = number.trim();
    // "1.000" is one thousand to some and one to others.
    if digits.ends_with(".000")
        || !digits
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        return None;
    }
    Some(digits.parse::<f64>().ok()? * gib_per_unit)
}

/// `never` is the longest duration there is.
pub fn duration(text: &str) -> Parsed<Duration> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(Duration::MAX);
    }
    // To the parser, a capital M is a month.
    let parsed = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(&text.to_lowercase()));
    parsed.map_err(|_| "use a duration such as 90s, 15m or 1h, or never".into())
}

pub fn tag_key(text: &str) -> Parsed<String> {
    match text.chars().count() {
        1..=MAX_KEY_CHARS => Ok(text.into()),
        _ => Err(format!("a tag's key has 1 to {MAX_KEY_CHARS} characters")),
    }
}

pub fn tag(text: &str) -> Parsed<TagFilter> {
    let (key, value) = match text.split_once('=') {
        Some((key, value)) => (key, Some(value.trim())),
        None => (text, None),
    };
    if value.is_some_and(|value| value.chars().count() > MAX_VALUE_CHARS) {
        return Err(format!(
            "a tag's value has at most {MAX_VALUE_CHARS} characters"
        ));
    }
    Ok(TagFilter {
        key: tag_key(key.trim())?,
        value: value.map(str::to_owned),
    })
}

/// A tag that volinit puts on a new volume for the user.
pub fn extra_tag(text: &str) -> Parsed<TagFilter> {
    let tag = tag(text)?;
    if tag.key.starts_with("volinit:") || registry::reserver_of(&tag.key).is_some() {
        return Err("that key is reserved; use another".into());
    }
    if tag.value.is_none() {
        return Err("use KEY=VALUE".into());
    }
    Ok(tag)
}

pub fn initialization_rate(text: &str) -> Parsed<u32> {
    match text.parse() {
        Ok(rate @ 100..=300) => Ok(rate),
        _ => Err("use a number of MiB/s from 100 to 300".into()),
    }
}

/// An ID of any cloud, in any of the forms that people write it in.
pub fn volume_id(text: &str) -> Parsed<VolumeId> {
    registry::parse_volume_id(text)
}

pub fn snapshot_id(text: &str) -> Parsed<String> {
    let id = text.to_lowercase();
    if is_plain_id(&id) {
        Ok(id)
    } else {
        Err("use a snapshot's ID, or latest".into())
    }
}

pub fn role_arn(text: &str) -> Parsed<String> {
    if text.starts_with("arn:") && text.contains(":role/") {
        return Ok(text.into());
    }
    Err("use a role's ARN, such as arn:aws:iam::123456789012:role/NAME".into())
}

/// Tidied, so that `/a//b/` and `/a/b` are one directory.
pub fn mount_point(text: &str) -> Parsed<PathBuf> {
    let path: PathBuf = PathBuf::from(text).components().collect();
    if !path.is_absolute()
        || path.parent().is_none()
        || path.components().any(|part| part == Component::ParentDir)
    {
        return Err("use an absolute path below /, without ..".into());
    }
    Ok(path)
}

/// A name without a type is a service, as it is to systemctl.
pub fn unit_name(text: &str) -> Parsed<String> {
    const TYPES: [&str; 8] = [
        "service",
        "socket",
        "target",
        "mount",
        "automount",
        "path",
        "timer",
        "swap",
    ];
    if text.len() > 240 || text.starts_with(['.', '@']) || !is_alphanumeric_or(text, ":-_.@\\") {
        return Err("use a systemd unit's name, such as etcd.service".into());
    }
    let has_type = text
        .rsplit_once('.')
        .is_some_and(|(_, suffix)| TYPES.contains(&suffix));
    Ok(if has_type {
        text.into()
    } else {
        format!("{text}.service")
    })
}

pub fn volume_name(text: &str) -> Parsed<String> {
    if (1..=64).contains(&text.len()) && !text.starts_with('-') && is_alphanumeric_or(text, "-_") {
        return Ok(text.into());
    }
    Err("a volume's name has 1 to 64 letters, digits, - and _".into())
}

/// Nothing expands `~` or a variable in a config file, so such a path would be made as it is written.
pub fn path(text: &str) -> Parsed<PathBuf> {
    if text.starts_with(['~', '$', '%']) {
        return Err("volinit expands neither ~ nor variables; use the full path".into());
    }
    check_literal(text).map_err(|why| format!("it {why}; type the full path"))?;
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_gib_however_they_are_written() {
        for text in [
            "10", "10G", "10g", "10GB", "10 GiB", "10Gi", "10240M", "10.0",
        ] {
            assert_eq!(size_gib(text), Ok(10), "{text}");
        }
        assert_eq!(size_gib("1.5T"), Ok(1536));
        for text in [
            "0",
            "-1",
            "1.5G",
            "500M",
            "10K",
            "G",
            "1e3",
            "inf",
            "1,000",
            "1.000",
            "99999999999999999999T",
        ] {
            assert!(size_gib(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_take_units_or_mean_seconds() {
        for (text, seconds) in [
            ("90", 90),
            ("90s", 90),
            ("15M", 900),
            ("1h 30m", 5400),
            ("2 min", 120),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert!(duration("soon").is_err());
    }

    #[test]
    fn a_tag_splits_at_its_first_equals_sign() {
        assert_eq!(tag("a = b=c"), Ok(TagFilter::equals("a", "b=c")));
        assert_eq!(tag("a="), Ok(TagFilter::equals("a", "")));
        assert_eq!(tag("a").unwrap().value, None);
        assert!(tag("=b").is_err());
    }

    #[test]
    fn kubernetes_volume_names_are_ids() {
        for text in ["vol-0A", "aws://eu-west-1a/vol-0a", "aws:///vol-0a"] {
            assert_eq!(volume_id(text), Ok(VolumeId::new("vol-0a")));
        }
        for text in ["-vol", "vol-../x", "aws://vol-0a", "aws://zone/name"] {
            assert!(volume_id(text).is_err(), "{text}");
        }
    }
}
