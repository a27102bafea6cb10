//! YAML as a tree of text, with limits on nesting and on what aliases expand to.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle};

use crate::error::{Error, Result};

const MAX_DEPTH: usize = 32;
/// Bounds the tree with every alias written out, and so the memory that a small file can claim.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
const BYTES_PER_NODE: usize = 128;

/// Scalars stay as written, so that a password such as `0123` or `no` is not taken for another type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Yaml {
    #[default]
    Null,
    Text(String),
    List(Vec<Yaml>),
    Map(BTreeMap<String, Yaml>),
}

impl Yaml {
    pub fn get(&self, key: &str) -> &Self {
        match self {
            Self::Map(map) => map.get(key).unwrap_or(&Self::Null),
            _ => &Self::Null,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        let map = if let Self::Map(map) = self {
            Some(map)
        } else {
            None
        };
        map.into_iter().flatten()
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    fn weight(&self) -> usize {
        BYTES_PER_NODE
            + match self {
                Self::Null => 0,
                Self::Text(text) => text.len(),
                Self::List(items) => items.iter().map(Self::weight).sum(),
                Self::Map(map) => map
                    .iter()
                    .map(|(key, value)| key.len() + value.weight())
                    .sum(),
            }
    }
}

/// Errors give the line's number and never its text, which may hold a secret.
pub fn parse(text: &str) -> Result<Yaml> {
    let mut reader = Reader {
        events: Parser::new_from_str(text),
        anchors: BTreeMap::new(),
        spent: 0,
        line: 1,
    };
    let mut root = Yaml::Null;
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(root),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            event => match reader.node(event, 0)? {
                Yaml::Null => {}
                document if root == Yaml::Null => root = document,
                _ => {
                    return Err(reader
                        .error("is in a second document")
                        .fix("Remove the --- above it"));
                }
            },
        }
    }
}

/// Builds the tree from the parser's events, and counts what it costs.
struct Reader<'a> {
    events: Parser<'a, saphyr_parser::StrInput<'a>>,
    anchors: BTreeMap<usize, Yaml>,
    spent: usize,
    line: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        match self.events.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(cause)) => {
                self.line = cause.marker().line();
                // The parser notices bad indentation at the end of the line before it.
                let fix = format!(
                    "Check it and line {}: indent with spaces and not tabs, and quote a value that holds punctuation",
                    self.line + 1
                );
                // After a colon the parser quotes the input.
                let why = cause.info().split(": ").next().unwrap_or_default();
                Err(self.error(&format!("is not valid YAML ({why})")).fix(fix))
            }
            None => Ok(Event::StreamEnd),
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Yaml> {
        if depth > MAX_DEPTH {
            return Err(self.error(&format!(
                "is nested deeper than the limit of {MAX_DEPTH} levels"
            )));
        }
        self.spend(BYTES_PER_NODE)?;
        let (node, anchor) = match event {
            Event::Alias(anchor) => {
                self.spend(
                    self.anchors
                        .get(&anchor)
                        .map(Yaml::weight)
                        .unwrap_or_default(),
                )?;
                return self
                    .anchors
                    .get(&anchor)
                    .cloned()
                    .ok_or_else(|| self.error("has an alias to itself"));
            }
            // `password: !x9` is a tag on an empty value, which nobody means.
            Event::Scalar(.., Some(tag)) if !tag.is_yaml_core_schema() => {
                return Err(self
                    .error("has a value that starts with !")
                    .fix("Put the value in quotes"));
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null") =>
            {
                (Yaml::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Yaml::Text(text.into_owned()), anchor),
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            _ => return Err(self.error("is not valid YAML")),
        };
        if anchor != 0 {
            self.spend(node.weight())?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Yaml> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Yaml::List(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Yaml> {
        let mut map = BTreeMap::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                event => self.node(event, depth + 1)?,
            };
            let key = key.text().ok_or_else(|| {
                self.error("has a key that is not text")
                    .fix("Quote { and [")
            })?;
            if map.contains_key(key) {
                return Err(self.error("repeats a key").fix("Remove one of the two"));
            }
            let event = self.next()?;
            map.insert(key.to_owned(), self.node(event, depth + 1)?);
        }
        let merged = match map.remove("<<") {
            Some(Yaml::List(maps)) => maps,
            other => other.into_iter().collect(),
        };
        for (key, value) in merged.iter().flat_map(Yaml::entries) {
            map.entry(key.clone()).or_insert_with(|| value.clone());
        }
        Ok(Yaml::Map(map))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        if self.spent > MAX_EXPANDED_BYTES {
            return Err(
                self.error("takes the file, with its aliases expanded, past the limit of 4 MiB")
            );
        }
        Ok(())
    }

    fn error(&self, what: &str) -> Error {
        Error::usage(format!("line {} {what}", self.line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        parse(text).unwrap_err().to_string()
    }

    #[test]
    fn scalars_stay_as_written() {
        let root = parse("---\na: 0123\nb: no\nc: 'null'\nd: null\ne:\nf: !!str 1e3 # why\n---\n")
            .unwrap();
        let texts = ["a", "b", "c", "d", "e", "f"].map(|key| root.get(key).text());
        assert_eq!(
            texts,
            [
                Some("0123"),
                Some("no"),
                Some("null"),
                None,
                None,
                Some("1e3")
            ]
        );
    }

    #[test]
    fn own_keys_beat_merged_ones_and_earlier_merges_beat_later() {
        let root =
            parse("x: &x {a: x, b: x}\ny: &y {b: y, c: y}\nz: {a: z, <<: [*x, *y]}\n").unwrap();
        assert_eq!(
            ["a", "b", "c"].map(|key| root.get("z").get(key).text().unwrap()),
            ["z", "x", "y"]
        );
    }

    #[test]
    fn expansion_and_nesting_are_bounded() {
        let grow = |width: usize, levels: usize| -> String {
            let level =
                |n: usize| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(width));
            format!("k0: &k0 x\n{}", (1..levels).map(level).collect::<String>())
        };
        assert!(error(&grow(9, 30)).contains("limit of 4 MiB"));
        assert!(error(&grow(1, 20_000)).contains("limit of 4 MiB"));
        assert!(error(&"- ".repeat(100_000)).contains("limit of 32 levels"));
        assert!(error("a: &a [*a]").contains("alias to itself"));
    }

    #[test]
    fn a_bad_line_is_named_but_not_shown() {
        for value in [
            "@hunter2",
            "!hunter2",
            "*hunter2",
            "hunter2: x",
            "{{ hunter2 }}",
            "x\nb: hunter2",
        ] {
            let error = error(&format!("a: 1\nb: {value}\n"));
            assert!(
                error.starts_with("line ") && !error.contains("hunter2") && !error.contains('@'),
                "{error}"
            );
        }
    }
}
