//! What more than one command needs.

pub(crate) mod foresight;
pub(crate) mod hooks;
pub(crate) mod machine;
pub(crate) mod report;
pub(crate) mod side_by_side;
pub(crate) mod variables;
pub(crate) mod view;
pub(crate) mod vigil;
