//! The results of the `volume` commands, for scripts and for people.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::cloud::{Cloud, Volume};
use crate::steps::report::volume_json;
use crate::text::printable;

/// What a command prints.
pub struct Shown {
    pub json: Value,
    pub text: String,
}

/// Everything that is known of a volume.
pub(super) fn details(cloud: Cloud<'_>, volume: &Volume) -> Value {
    let region = cloud
        .try_once(|provider, deadline| provider.region(deadline))
        .flatten();
    let device = (!volume.attachments.is_empty())
        .then(|| super::local_device(cloud, volume).ok()?)
        .flatten();
    // A volume that is gone is known by its ID alone.
    let zone = Some(&volume.zone).filter(|zone| !zone.is_empty());
    let ebs_zone = zone.filter(|_| region.is_some() && volume.id.starts_with("vol-"));
    let mut object = volume_json(Some(volume));
    let labels = [
        ("topology.kubernetes.io/zone", zone),
        ("topology.kubernetes.io/region", region.as_ref()),
    ];
    object["labels"] = labels
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?.as_str())))
        .collect();
    object["region"] = json!(region);
    object["kubernetes_name"] = json!(ebs_zone.map(|zone| format!("aws://{zone}/{}", volume.id)));
    object["device"] = json!(device.map(|device| device.path().display().to_string()));
    object["volume_type"] = json!(volume.volume_type);
    object["iops"] = json!(volume.iops);
    object["throughput"] = json!(volume.throughput);
    object["encrypted"] = json!(volume.encrypted);
    object["kms_key"] = json!(volume.kms_key);
    object["multi_attach"] = json!(volume.multi_attach);
    object["source"] = json!(volume.source);
    object["created_at"] = timestamp(volume.created);
    object
}

pub(super) fn timestamp(time: Option<SystemTime>) -> Value {
    json!(time.map(|time| humantime::format_rfc3339_seconds(time).to_string()))
}

/// A JSON value as a table's cell.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Object(pairs) => {
            let pair = |(key, value): (&String, &Value)| {
                format!("{key}={}", value.as_str().unwrap_or_default())
            };
            pairs.iter().map(pair).collect::<Vec<_>>().join(",")
        }
    };
    if text.is_empty() { "-".into() } else { text }
}

/// A heading, and under it a row for each object. Each column is a heading and a JSON key.
pub fn rows(columns: &[(&str, &str)], objects: &[Value]) -> Vec<Vec<String>> {
    let row = |object: &Value| columns.iter().map(|(_, key)| cell(&object[key])).collect();
    let heading = columns
        .iter()
        .map(|(heading, _)| (*heading).to_owned())
        .collect();
    std::iter::once(heading)
        .chain(objects.iter().map(row))
        .collect()
}

pub fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.iter().map(|text| printable(text)).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.chars().count()))
            .max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let padded: String = row
            .iter()
            .zip(&widths)
            .map(|(text, width)| format!("{text:width$}  "))
            .collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_a_tag_cannot_add_a_row() {
        let objects = [
            json!({"id": "long", "tags": {"é": "a\nb"}}),
            json!({"id": "x", "tags": {}}),
        ];
        assert_eq!(
            table(&rows(&[("ID", "id"), ("TAGS", "tags")], &objects)),
            "ID    TAGS\nlong  é=a\\nb\nx     -"
        );
    }
}
