//! Getting replies from a cloud, with a limit on the size and time of each.

mod connect;
pub(crate) mod http;
pub(crate) mod json;
pub(crate) mod listing;
mod proxy;
pub(crate) mod rest;
pub(crate) mod tls;
