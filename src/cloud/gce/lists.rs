//! Lists, which come in pages, and leave out a zone that does not answer.

use std::cell::RefCell;

use serde_json::Value;

use super::api::{Api, NEXT_PAGE};
use super::names::{LABELS, is_in_region, is_name, is_number, last_part};
use super::replies::{items, text};
use crate::clock::Deadline;
use crate::cloud::transport::listing::Listed;
use crate::cloud::transport::rest::{Call, Rest, encode, required, whole};
use crate::cloud::{CloudError, CloudResult, TagFilter};

type Visit<'a> = &'a mut dyn FnMut(&Value) -> CloudResult<()>;

/// A question for a list.
pub(super) struct Query<'a> {
    pub action: &'a str,
    /// Such as `aggregated/disks`.
    pub collection: &'a str,
    pub filter: &'a str,
    pub page_size: u32,
}

impl Query<'_> {
    fn path(&self) -> String {
        let mut path = format!("{}?maxResults={}", self.collection, self.page_size);
        // Otherwise one dead zone can fail the whole list.
        if self.collection.starts_with("aggregated") {
            path += "&returnPartialSuccess=true";
        }
        if !self.filter.is_empty() {
            path += &format!("&filter={}", encode(self.filter.trim()));
        }
        path
    }
}

impl Api {
    /// What `read` makes of the items of every page, and whether a zone was left out.
    pub(super) fn list<T: Listed>(
        &self,
        query: &Query<'_>,
        deadline: Deadline,
        read: &dyn Fn(&Value) -> CloudResult<Option<T>>,
    ) -> CloudResult<(Vec<T>, Silence)> {
        let (path, silence) = (query.path(), RefCell::new(Silence::default()));
        let call = Call::new(query.action, "GET", &path);
        let all = Rest(&self.connection()?).pages(call, "items", deadline, &|reply| {
            let mut found = Vec::new();
            let mut keep = |item: &Value| read(item).map(|item| found.extend(item));
            self.read_page(
                query,
                &whole(query.action, reply)?,
                &mut keep,
                &mut silence.borrow_mut(),
            )?;
            Ok(found)
        })?;
        Ok((all, silence.into_inner()))
    }

    /// Shows each item to `visit`, and says whether these are all.
    pub(super) fn first_page(
        &self,
        query: &Query<'_>,
        visit: Visit<'_>,
        deadline: Deadline,
    ) -> CloudResult<bool> {
        let page = self.get(query.action, &query.path(), deadline)?;
        let mut silence = Silence::default();
        self.read_page(query, &page, visit, &mut silence)?;
        silence.refuse()?;
        Ok(text(&page, NEXT_PAGE).is_empty())
    }

    fn read_page(
        &self,
        query: &Query<'_>,
        page: &Value,
        visit: Visit<'_>,
        silence: &mut Silence,
    ) -> CloudResult<()> {
        // An empty list has no items, so only its kind tells it from a reply that is no list at all.
        required(
            query.action,
            "kind",
            text(page, "kind").strip_suffix("List"),
        )?;
        for item in items(page, "items") {
            visit(item)?;
        }
        let mut silent =
            Vec::from_iter(items(page, "unreachables").iter().filter_map(Value::as_str));
        for (scope, part) in page["items"].as_object().into_iter().flatten() {
            if part["warning"]["code"] == "UNREACHABLE" {
                silent.push(scope);
            }
            if self.covers(scope) {
                items(part, last_part(query.collection))
                    .iter()
                    .try_for_each(&mut *visit)?;
            }
        }
        if let Some(scope) = silent.into_iter().find(|scope| self.covers(scope)) {
            let what = format!(
                "{} is unreachable, so the list may lack something",
                last_part(scope)
            );
            let fix = "Wait for it, or give --region with a region or one zone to keep to. What is left out is then ignored, even a volume with the same tags";
            silence.0 = Some(
                CloudError::transient(query.action, what)
                    .with_fix(fix)
                    .of_silent_zone(),
            );
        }
        Ok(())
    }

    /// Whether `--region` leaves this zone or region in. If that names a zone, its region's disks can be there too.
    pub(super) fn covers(&self, place: &str) -> bool {
        self.region
            .as_ref()
            .is_none_or(|kept| is_in_region(place, kept) || is_in_region(kept, last_part(place)))
    }
}

/// Holds an error if some zone was left out of a list.
#[derive(Default)]
#[must_use]
pub(super) struct Silence(Option<CloudError>);

impl Silence {
    pub(super) fn refuse(self) -> CloudResult<()> {
        self.0.map_or(Ok(()), Err)
    }
}

/// The filter for a number or a name. `None` if `id` can be neither.
pub(super) fn identity_filter(id: &str) -> Option<String> {
    if is_number(id) {
        return Some(format!("(id = {id})"));
    }
    is_name(id).then(|| format!("(name = \"{id}\")"))
}

/// The filter for some tags, which may match more than they do. `None` if no label can match.
pub(super) fn label_filter(tags: &[TagFilter]) -> CloudResult<Option<String>> {
    let Some(labels) = LABELS.narrow(tags)? else {
        return Ok(None);
    };
    let mut filter = String::new();
    for TagFilter { key, value } in labels {
        filter += &match value {
            // Google's filters have no way to quote a key.
            _ if !key.is_ascii() => continue,
            Some(value) => format!("(labels.{key} = \"{value}\") "),
            None => format!("(labels.{key}:*) "),
        };
    }
    Ok(Some(filter))
}
