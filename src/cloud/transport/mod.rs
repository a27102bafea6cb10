//! Getting replies from a cloud, with a limit on the size and time of each.

pub mod http;
pub mod json;
pub mod listing;
mod proxy;
pub mod tls;
