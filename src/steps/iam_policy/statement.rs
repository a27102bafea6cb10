//! IAM's policy language, as far as volinit needs it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::cloud::TagFilter;

/// By region prefix. The first match holds.
const PARTITIONS: [(&str, &str); 8] = [
    ("cn-", "aws-cn"),
    ("eusc-", "aws-eusc"),
    ("us-gov-", "aws-us-gov"),
    ("us-iso-", "aws-iso"),
    ("us-isob-", "aws-iso-b"),
    ("eu-isoe-", "aws-iso-e"),
    ("us-isof-", "aws-iso-f"),
    ("", "aws"),
];

/// With no region, it holds in every region of every partition.
pub fn arn(region: Option<&str>, service: &str, resource: &str) -> String {
    let partition = region.and_then(|region| {
        PARTITIONS
            .iter()
            .find(|(prefix, _)| region.starts_with(prefix))
    });
    format!(
        "arn:{}:{service}:{}:*:{resource}",
        partition.map_or("*", |(_, name)| name),
        region.unwrap_or("*")
    )
}

/// For an operator without wildcards, where only `${` is special: it would start a variable.
pub fn exactly(text: &str) -> String {
    text.replace("${", "${$}{")
}

/// For a place where `*` and `?` are wildcards.
pub fn without_wildcards(text: &str) -> String {
    exactly(text).replace('*', "${*}").replace('?', "${?}")
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Statement {
    effect: &'static str,
    action: Vec<&'static str>,
    resource: String,
    /// Operator, key, value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    condition: BTreeMap<&'static str, BTreeMap<String, Value>>,
}

impl Statement {
    pub fn allow(actions: &[&'static str], resource: impl Into<String>) -> Self {
        Self {
            effect: "Allow",
            action: actions.to_vec(),
            resource: resource.into(),
            condition: BTreeMap::new(),
        }
    }

    #[must_use]
    pub fn when(
        mut self,
        operator: &'static str,
        key: impl Into<String>,
        value: impl Into<Value>,
    ) -> Self {
        self.condition
            .entry(operator)
            .or_default()
            .insert(key.into(), value.into());
        self
    }

    #[must_use]
    pub fn when_present(self, key: impl Into<String>) -> Self {
        self.when("Null", key, "false")
    }

    /// `prefix` says whose tags they are: the resource's, or the request's.
    #[must_use]
    pub fn when_tagged(self, prefix: &str, tags: &[TagFilter]) -> Self {
        let same_key = |a: &TagFilter, b: &TagFilter| a.key.to_lowercase() == b.key.to_lowercase();
        let firsts = tags
            .iter()
            .enumerate()
            .filter(|(at, tag)| !tags[..*at].iter().any(|other| same_key(tag, other)));
        firsts.fold(self, |statement, (_, tag)| {
            // IAM ignores the case of keys, so it cannot hold two spellings to a value each.
            let mut values = tags
                .iter()
                .filter(|other| same_key(tag, other))
                .filter_map(|other| other.value.as_ref());
            let has_twin = tags
                .iter()
                .any(|other| same_key(tag, other) && other.key != tag.key);
            match values.next().filter(|_| !has_twin) {
                Some(value) => statement.when(
                    "StringEquals",
                    format!("{prefix}/{}", tag.key),
                    exactly(value),
                ),
                None => statement.when_present(format!("{prefix}/{}", tag.key)),
            }
        })
    }

    #[must_use]
    pub fn with_only_tag_keys<'a>(self, keys: impl IntoIterator<Item = &'a str>) -> Self {
        let keys: std::collections::BTreeSet<_> = keys.into_iter().map(exactly).collect();
        self.when(
            "ForAllValues:StringEquals",
            "aws:TagKeys",
            Value::from_iter(keys),
        )
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Policy {
    version: &'static str,
    statement: Vec<Statement>,
}

impl Policy {
    pub fn new() -> Self {
        Self {
            version: "2012-10-17",
            statement: Vec::new(),
        }
    }

    /// Statements that differ only in their actions become one, since a policy's size is limited.
    pub fn add(&mut self, new: Statement) {
        match self
            .statement
            .iter_mut()
            .find(|old| old.resource == new.resource && old.condition == new.condition)
        {
            Some(old) => {
                old.action.extend(new.action);
                old.action.sort_unstable();
                old.action.dedup();
            }
            None => self.statement.push(new),
        }
    }

    /// In ASCII: IAM takes few other characters unless they are escaped.
    pub fn to_text(&self) -> String {
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        serde_json::to_string_pretty(self)
            .unwrap_or_default()
            .encode_utf16()
            .map(escape)
            .collect()
    }
}
