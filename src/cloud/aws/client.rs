//! Calls with this run's own credentials, and lists that come in pages.

use std::time::Duration;

use super::credentials;
use super::query::Query;
use super::sender::{Credentials, Sender, Signer};
use super::settings::AwsSettings;
use super::xml::Element;
use crate::clock::Deadline;
use crate::cloud::transport::listing::{Listed, all_pages};
use crate::cloud::{Cached, CloudResult, Fault};
use crate::error::Result;

pub(crate) const PAGE_SIZE: u32 = 500;
/// AWS offers new role credentials at least this long before the old ones expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(5 * 60);

/// A sender, with the credentials that the chain finds.
pub(crate) struct Client {
    pub sender: Sender,
    credentials: Cached<Credentials>,
}

impl Client {
    pub(crate) fn new(settings: AwsSettings) -> Result<Self> {
        Ok(Self {
            sender: Sender::new(settings)?,
            credentials: Cached::default(),
        })
    }

    /// Saves a second search for credentials, which may run a program that asks a person.
    pub(crate) fn start_with(&self, credentials: Credentials) {
        let _ = self.credentials.get(|| Ok(credentials));
    }

    pub(crate) fn query(&self, query: &Query, deadline: Deadline) -> CloudResult<Element> {
        self.sender.query(self, query, deadline)
    }

    /// For a call whose reply says nothing more than that it worked.
    pub(crate) fn act(&self, query: &Query, deadline: Deadline) -> CloudResult<()> {
        self.query(query, deadline).map(drop)
    }

    /// For a call that names one resource. The reply is empty if that does not exist.
    pub(crate) fn query_by_id(&self, query: &Query, deadline: Deadline) -> CloudResult<Element> {
        match self.query(query, deadline) {
            Err(error) if error.fault() == Fault::NotFound => Ok(Element::default()),
            Err(error) if error.code().ends_with(".Malformed") => {
                Err(error.with_fault(Fault::Usage))
            }
            answer => answer,
        }
    }

    /// Collects what `read` takes from each page.
    pub(crate) fn pages<T: Listed>(
        &self,
        query: Query,
        page_size: u32,
        deadline: Deadline,
        read: impl Fn(&Element) -> CloudResult<Vec<T>>,
    ) -> CloudResult<Vec<T>> {
        let query = query.with("MaxResults", page_size);
        all_pages(query.action, deadline, &|token, deadline| {
            let page = self.query(&query.clone().with_optional("NextToken", token), deadline)?;
            Ok((read(&page)?, page.string("nextToken")))
        })
    }

    pub(crate) fn own_credentials(&self, deadline: Deadline) -> CloudResult<Credentials> {
        self.credentials.get_fresh(
            |kept| {
                kept.expires
                    .is_none_or(|expires| self.sender.now() + RENEWAL_MARGIN < expires)
            },
            // When renewal fails, the old ones may well still work.
            |old| {
                credentials::find(&self.sender, deadline).or_else(|error| old.cloned().ok_or(error))
            },
        )
    }
}

impl Signer for Client {
    fn credentials(&self, deadline: Deadline) -> CloudResult<Option<Credentials>> {
        self.own_credentials(deadline).map(Some)
    }

    fn renew(&self, refused: &Credentials, deadline: Deadline) -> CloudResult<bool> {
        self.credentials.forget();
        Ok(self.own_credentials(deadline)? != *refused)
    }
}
