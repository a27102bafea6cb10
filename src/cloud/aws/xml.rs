//! XML replies as a small tree, with limits on its depth and size.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::SystemTime;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use crate::cloud::parse_time;

const MAX_DEPTH: usize = 32;
/// A full page of volumes with 50 tags each has fewer than half as many.
const MAX_ELEMENTS: usize = 200_000;
const MAX_CHILDREN: usize = 10_000;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// Why a reply was not read. Each holds a clause for the message.
#[derive(Debug)]
pub enum XmlError {
    /// The reply may have been cut off or come from something else, and may be right next time.
    Malformed(String),
    TooLarge(String),
}

impl Display for XmlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Malformed(why) | Self::TooLarge(why)) = self;
        f.write_str(why)
    }
}

/// An element with its text or its children. Attributes are dropped.
#[derive(Debug, Default)]
pub struct Element {
    name: Box<str>,
    text: String,
    children: Vec<Element>,
}

impl Element {
    pub fn parse(xml: &str) -> Result<Self, XmlError> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        let mut elements = 0;
        loop {
            match reader.read_event().map_err(not_xml)? {
                Event::Start(tag) => {
                    check_room(&open, elements).map_err(XmlError::TooLarge)?;
                    elements += 1;
                    open.push(Self::opened_by(&tag));
                }
                Event::End(_) => {
                    let mut element = open
                        .pop()
                        .ok_or_else(|| not_xml("an end tag has no start"))?;
                    if element.text.len() > MAX_TEXT_BYTES {
                        let why = format!(
                            "it has a text longer than the limit of {MAX_TEXT_BYTES} bytes"
                        );
                        return Err(XmlError::TooLarge(why));
                    }
                    element.children.shrink_to_fit();
                    match open.last_mut() {
                        Some(parent) => parent.children.push(element),
                        None => return Ok(element),
                    }
                }
                Event::Text(text) => append(&mut open, &text),
                Event::CData(text) => append(&mut open, &text),
                Event::GeneralRef(name) => {
                    let reference = format!("&{};", &*name);
                    append(&mut open, &unescape(&reference).map_err(not_xml)?);
                }
                Event::Eof => return Err(XmlError::Malformed("it is not complete XML".into())),
                _ => {}
            }
        }
    }

    fn opened_by(tag: &BytesStart<'_>) -> Self {
        Self {
            name: tag.local_name().as_ref().into(),
            ..Self::default()
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn own_text(&self) -> &str {
        self.text.trim()
    }

    /// The element at a path such as `placement/availabilityZone`.
    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| {
            parent.children.iter().find(|child| *child.name == *name)
        })
    }

    /// The members of the list at `path`.
    pub fn items(&self, path: &str) -> &[Self] {
        self.at(path)
            .map(|list| list.children.as_slice())
            .unwrap_or_default()
    }

    /// The text at `path`, exactly. Empty if it is absent.
    pub fn text(&self, path: &str) -> &str {
        self.at(path)
            .map(|element| element.text.as_str())
            .unwrap_or_default()
    }

    /// The trimmed text at `path`, unless that is empty.
    pub fn string(&self, path: &str) -> Option<String> {
        Some(self.text(path).trim())
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    }

    pub fn parsed<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path).trim().parse().ok()
    }

    pub fn flag(&self, path: &str) -> bool {
        self.text(path).trim().eq_ignore_ascii_case("true")
    }

    pub fn time(&self, path: &str) -> Option<SystemTime> {
        parse_time(self.text(path))
    }
}

/// Only leaves keep their text: between elements there is nothing but layout.
fn append(open: &mut [Element], text: &str) {
    if let Some(element) = open
        .last_mut()
        .filter(|element| element.children.is_empty())
    {
        element.text.push_str(text);
    }
}

/// Whether one more element may start, within `open` and after so many others.
fn check_room(open: &[Element], elements: usize) -> Result<(), String> {
    if open.len() == MAX_DEPTH {
        return Err(format!("it is nested deeper than the limit of {MAX_DEPTH}"));
    }
    if elements == MAX_ELEMENTS {
        return Err(format!(
            "it has more than the limit of {MAX_ELEMENTS} elements"
        ));
    }
    if open
        .last()
        .is_some_and(|parent| parent.children.len() == MAX_CHILDREN)
    {
        return Err(format!(
            "it has a list longer than the limit of {MAX_CHILDREN} items"
        ));
    }
    Ok(())
}

fn not_xml(cause: impl Display) -> XmlError {
    XmlError::Malformed(format!("it is not XML ({cause})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_unescaped_and_not_trimmed() {
        let root =
            Element::parse("<?xml version='1.0'?><r xmlns='u'><a> x&amp;&#10;&lt;y </a><b/></r>")
                .unwrap();
        assert_eq!(root.text("a"), " x&\n<y ");
        assert_eq!(root.string("b"), None);
    }

    #[test]
    fn deep_huge_and_cut_off_documents_are_refused() {
        assert!(
            Element::parse(&"<a>".repeat(1_000_000))
                .unwrap_err()
                .to_string()
                .contains("nested")
        );
        assert!(
            Element::parse(&format!("<r>{}</r>", "<a/>".repeat(MAX_ELEMENTS)))
                .unwrap_err()
                .to_string()
                .contains("items")
        );
        let wide = format!(
            "<r>{}</r>",
            format!("<a>{}</a>", "<b/>".repeat(1000)).repeat(200)
        );
        assert!(
            Element::parse(&wide)
                .unwrap_err()
                .to_string()
                .contains("elements")
        );
        assert!(Element::parse("<r><volumeSet>").is_err());
    }
}
