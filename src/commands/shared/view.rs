//! The results of the `volume` and `group` commands, for scripts and for people.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::text::printable;

/// What a command prints.
pub(crate) struct Shown {
    pub json: Value,
    pub text: String,
}

pub(crate) fn timestamp(time: Option<SystemTime>) -> Value {
    json!(time.map(|time| humantime::format_rfc3339_seconds(time).to_string()))
}

/// A JSON value as a table's cell.
pub(crate) fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Object(pairs) => {
            let pairs = pairs
                .iter()
                .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
            pairs.collect::<Vec<_>>().join(",")
        }
    };
    if text.is_empty() { "-".into() } else { text }
}

/// A heading, and under it a row for each object. Each column is a heading and a JSON key.
pub(crate) fn rows(columns: &[(&str, &str)], objects: &[Value]) -> Vec<Vec<String>> {
    let mut rows = vec![
        columns
            .iter()
            .map(|(heading, _)| (*heading).to_owned())
            .collect(),
    ];
    for object in objects {
        rows.push(columns.iter().map(|(_, key)| cell(&object[key])).collect());
    }
    rows
}

/// The rows, with their columns lined up.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (text, width) in row.iter().zip(&mut widths) {
            *width = printable(text).chars().count().max(*width);
        }
    }
    let mut lines = Vec::new();
    for row in rows {
        let padded: String = row
            .iter()
            .zip(&widths)
            .map(|(text, width)| format!("{:width$}  ", printable(text)))
            .collect();
        lines.push(padded.trim_end().to_owned());
    }
    lines.join("\n")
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
