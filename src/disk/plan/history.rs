//! What is known of a volume's past, which decides whether a blank one may be formatted.

/// Where a volume's description came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The cloud described it.
    Described,
    /// Only its ID is known, from `--no-attach`.
    Undescribed,
    /// The cloud did not answer, and the record described it. It is never formatted.
    FromRecord,
}

/// What the cloud and this node's record say of a volume. It has no default: each way of finding
/// a volume must say what it knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeHistory {
    pub origin: Origin,
    pub is_encrypted: bool,
    /// The snapshot, image or volume that it was made from.
    pub source: Option<String>,
    pub has_format_tag: bool,
    /// Why it must stay unformatted, as a clause for the message.
    pub used_before: Option<String>,
}
