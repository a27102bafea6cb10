//! `volinit volume`, `snapshot` and `restore`: a volume's life apart from booting. Everything here also works from outside the cloud.

mod attach;
mod create;
mod delete;
mod detach;
mod list;
mod moving;
mod resize;
mod restore;
pub(crate) mod sets;
mod shared;
mod snapshot;
mod tag;

pub(crate) use self::attach::attach;
pub(crate) use self::create::create;
pub(crate) use self::delete::{delete, preview_delete};
pub(crate) use self::detach::detach;
pub(crate) use self::list::{ListRequest, list, show};
pub(crate) use self::moving::move_to;
pub(crate) use self::resize::resize;
pub(crate) use self::restore::{loss_of, restore};
pub(crate) use self::shared::instances::as_on_instance;
pub(crate) use self::snapshot::snapshot;
pub(crate) use self::tag::tag;
