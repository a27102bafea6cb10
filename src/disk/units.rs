//! Sizes in bytes.

use std::fmt::{self, Display};

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

/// The unit in which a volume is read. No sector is larger.
pub const BLOCK: usize = 4096;

/// A size or an offset, in the largest unit that leaves it readable.
pub(crate) struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, name) = if self.0 >= GIB {
            (GIB, "GiB")
        } else {
            (MIB, "MiB")
        };
        match self.0 % unit * 10 / unit {
            0 => write!(f, "{} {name}", self.0 / unit),
            tenths => write!(f, "{}.{tenths} {name}", self.0 / unit),
        }
    }
}
