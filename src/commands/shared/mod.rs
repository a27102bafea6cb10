//! What more than one command needs.

pub mod machine;
pub mod predict;
pub mod report;
pub mod side_by_side;
pub mod view;
