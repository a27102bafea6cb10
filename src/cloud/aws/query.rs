//! The parameters of one call in AWS's query protocol.

use std::fmt::Display;

use super::service::{EC2, Service};
use crate::cloud::{TagFilter, Tags};

const MAX_FILTER_CHARS: usize = 255;

/// An action and its parameters, built up step by step.
#[derive(Clone)]
pub struct Query {
    pub service: Service,
    pub action: &'static str,
    parameters: Vec<(String, String)>,
    filters: usize,
}

pub(crate) fn ec2(action: &'static str) -> Query {
    Query::new(EC2, action)
}

impl Query {
    pub fn new(service: Service, action: &'static str) -> Self {
        let query = Self {
            service,
            action,
            parameters: Vec::new(),
            filters: 0,
        };
        query
            .with("Action", action)
            .with("Version", service.api_version)
    }

    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    #[must_use]
    pub fn with_optional(self, name: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    /// Adds `name.1`, `name.2` and so on.
    #[must_use]
    pub fn with_list(mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        for (number, value) in (1..).zip(values) {
            self = self.with(format!("{name}.{number}"), value);
        }
        self
    }

    #[must_use]
    pub fn with_tags(mut self, name: &str, tags: &Tags) -> Self {
        for (number, (key, value)) in (1..).zip(tags) {
            self = self
                .with(format!("{name}.{number}.Key"), key)
                .with(format!("{name}.{number}.Value"), value);
        }
        self
    }

    /// Tags the new resource in the same call, so that it never exists without them.
    #[must_use]
    pub fn tagging(self, resource_type: &str, tags: &Tags) -> Self {
        if tags.is_empty() {
            return self;
        }
        self.with("TagSpecification.1.ResourceType", resource_type)
            .with_tags("TagSpecification.1.Tag", tags)
    }

    pub fn tags_at_creation(&self) -> bool {
        self.parameters
            .iter()
            .any(|(name, _)| name.starts_with("TagSpecification"))
    }

    /// A filter that any one of `values` passes. Wildcards in them are text.
    #[must_use]
    pub fn with_filter(mut self, name: &str, values: &[impl AsRef<str>]) -> Self {
        self.filters += 1;
        let filter = format!("Filter.{}", self.filters);
        let values = values.iter().map(|value| escape(value.as_ref()));
        self.with(format!("{filter}.Name"), name)
            .with_list(&format!("{filter}.Value"), values)
    }

    /// May let too much through, so the caller compares the tags again.
    #[must_use]
    pub fn with_tag_filters(mut self, tags: &[TagFilter]) -> Self {
        for TagFilter { key, value } in tags {
            if let Some(value) = value
                && fits_a_filter(value)
            {
                self = self.with_filter(&format!("tag:{key}"), &[value]);
            } else if fits_a_filter(key) {
                self = self.with_filter("tag-key", &[key]);
            }
        }
        self
    }

    /// Spelled as AWS's own clients spell it, for servers that encode the form anew to check its signature.
    pub fn encode(&self) -> String {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.parameters)
            .finish();
        form.replace('*', "%2A").replace("%7E", "~")
    }
}

fn escape(value: &str) -> String {
    value
        .replace('\\', "\\\\")
        .replace('*', "\\*")
        .replace('?', "\\?")
}

fn fits_a_filter(text: &str) -> bool {
    !text.is_empty() && escape(text).chars().count() <= MAX_FILTER_CHARS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filters(tag: TagFilter) -> Vec<String> {
        let query = Query::new(EC2, "DescribeVolumes").with_tag_filters(&[tag]);
        query
            .parameters
            .into_iter()
            .skip(2)
            .map(|(_, value)| value)
            .collect()
    }

    #[test]
    fn wildcards_stay_text() {
        assert_eq!(
            filters(TagFilter::equals("k", r"a*b?\")),
            ["tag:k", r"a\*b\?\\"]
        );
    }

    #[test]
    fn a_value_too_long_for_a_filter_is_left_to_the_caller() {
        assert_eq!(
            filters(TagFilter::equals("k", "*".repeat(200))),
            ["tag-key", "k"]
        );
    }
}
