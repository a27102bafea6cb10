//! `volinit volume`: a volume's life apart from booting. Everything here also works from outside the cloud.

mod attach;
mod create;
mod delete;
mod detach;
mod list;
mod moving;
mod resize;
mod shared;
mod snapshot;

pub use self::attach::attach;
pub use self::create::create;
pub use self::delete::delete;
pub use self::detach::detach;
pub use self::list::{list, show};
pub use self::moving::move_to;
pub use self::resize::resize;
pub use self::snapshot::{SnapshotWait, snapshot};
