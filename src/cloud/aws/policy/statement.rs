//! IAM's policy language, as far as volinit needs it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::cloud::TagFilter;
use crate::cloud::aws::region::partition_of;
use crate::order::Order;
use crate::order::gather;

/// With no region, it holds in every region of every partition.
pub(crate) fn arn(region: Option<&str>, service: &str, resource: &str) -> String {
    match region {
        Some(region) => format!(
            "arn:{}:{service}:{region}:*:{resource}",
            partition_of(region).name
        ),
        None => format!("arn:*:{service}:*:*:{resource}"),
    }
}

/// For an operator without wildcards, where only `${` is special: it would start a variable.
pub(crate) fn exactly(text: &str) -> String {
    text.replace("${", "${$}{")
}

/// For a place where `*` and `?` are wildcards.
pub(crate) fn without_wildcards(text: &str) -> String {
    exactly(text).replace('*', "${*}").replace('?', "${?}")
}

/// Some actions that are allowed on a resource, under conditions.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Statement {
    effect: &'static str,
    action: Vec<&'static str>,
    /// One, or a list.
    resource: Value,
    /// Operator, key, value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    condition: BTreeMap<&'static str, BTreeMap<String, Value>>,
}

impl Statement {
    pub(crate) fn allow(actions: &[&'static str], resource: impl Into<String>) -> Self {
        Self {
            effect: "Allow",
            action: actions.to_vec(),
            resource: Value::String(resource.into()),
            condition: BTreeMap::new(),
        }
    }

    /// The same resource and conditions.
    #[must_use]
    pub(crate) fn with_actions(&self, actions: &[&'static str]) -> Self {
        Self {
            action: actions.to_vec(),
            ..self.clone()
        }
    }

    #[must_use]
    pub(crate) fn also_on(mut self, resource: String) -> Self {
        self.resource = Value::Array(vec![self.resource, resource.into()]);
        self
    }

    #[must_use]
    pub(crate) fn when(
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
    pub(crate) fn when_present(self, key: impl Into<String>) -> Self {
        self.when("Null", key, "false")
    }

    /// `prefix` says whose tags they are: the resource's, or the request's.
    #[must_use]
    pub(crate) fn when_tagged(mut self, prefix: &str, tags: &[TagFilter]) -> Self {
        for (key, value) in one_for_each_key(tags) {
            self = match value {
                Some(value) => self.when("StringEquals", format!("{prefix}/{key}"), value),
                None => self.when_present(format!("{prefix}/{key}")),
            };
        }
        self
    }

    /// Each of the tags may be missing, but must not have another value.
    #[must_use]
    pub(crate) fn unless_tagged_otherwise(mut self, prefix: &str, tags: &[TagFilter]) -> Self {
        for (key, value) in one_for_each_key(tags) {
            if let Some(value) = value {
                self = self.when("StringEqualsIfExists", format!("{prefix}/{key}"), value);
            }
        }
        self
    }

    #[must_use]
    pub(crate) fn with_only_tag_keys<'a>(self, keys: impl IntoIterator<Item = &'a str>) -> Self {
        let keys: std::collections::BTreeSet<_> = gather(keys.into_iter().map(exactly));
        self.when(
            "ForAllValues:StringEquals",
            "aws:TagKeys",
            Value::from_iter(keys),
        )
    }
}

/// IAM ignores the case of keys, so it cannot hold two spellings to a value each. Either's value passes.
fn one_for_each_key(tags: &[TagFilter]) -> Vec<(&str, Option<Value>)> {
    let mut by_key = BTreeMap::<String, Vec<&TagFilter>>::new();
    for tag in tags {
        by_key.entry(tag.key.to_lowercase()).or_default().push(tag);
    }
    let mut merged = Vec::new();
    for same_key in by_key.values() {
        let mut values = Vec::new();
        for value in same_key.iter().filter_map(|tag| tag.value.as_deref()) {
            values.push(Value::from(exactly(value)));
        }
        values.dedup();
        let is_open = |tag: &&TagFilter| {
            let mut spelt_alike = same_key.iter().filter(|other| other.key == tag.key);
            spelt_alike.all(|other| other.value.is_none())
        };
        let allowed = match values.len() {
            _ if same_key.iter().any(is_open) => None,
            1 => values.pop(),
            _ => Some(Value::Array(values)),
        };
        merged.push((same_key[0].key.as_str(), allowed));
    }
    merged
}

/// A policy document.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Policy {
    version: &'static str,
    statement: Vec<Statement>,
}

impl Policy {
    pub(crate) fn new() -> Self {
        Self {
            version: "2012-10-17",
            statement: Vec::new(),
        }
    }

    /// Statements that differ only in their actions become one, since a policy's size is limited.
    pub(crate) fn add(&mut self, new: Statement) {
        match self
            .statement
            .iter_mut()
            .find(|old| old.resource == new.resource && old.condition == new.condition)
        {
            Some(old) => {
                old.action.extend(new.action);
                old.action.order();
                old.action.dedup();
            }
            None => self.statement.push(new),
        }
    }

    /// In ASCII: IAM takes few other characters unless they are escaped.
    pub(crate) fn to_text(&self) -> String {
        let mut text = String::new();
        for unit in serde_json::to_string_pretty(self)
            .unwrap_or_default()
            .encode_utf16()
        {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => text.push(char::from(byte)),
                _ => text += &format!("\\u{unit:04x}"),
            }
        }
        text
    }
}
