//! What is known of a volume's past, which decides whether a blank one may be formatted.

/// What the cloud and this node's record say of a volume. It has no default: each way of finding
/// a volume must say what it knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeHistory {
    /// The cloud described it.
    Described {
        is_encrypted: bool,
        /// The snapshot, image or volume that it was made from.
        source: Option<String>,
        has_format_tag: bool,
        /// Why it must stay unformatted, as a clause for the message.
        used_before: Option<String>,
    },
    /// It was named by `--no-attach`, and the cloud did not describe it.
    Undescribed { used_before: Option<String> },
    /// The cloud did not answer, and it was chosen from the record. It is never formatted.
    FromRecord,
}

impl VolumeHistory {
    pub fn is_encrypted(&self) -> bool {
        matches!(
            self,
            Self::Described {
                is_encrypted: true,
                ..
            }
        )
    }

    pub fn has_format_tag(&self) -> bool {
        matches!(
            self,
            Self::Described {
                has_format_tag: true,
                ..
            }
        )
    }

    pub fn source(&self) -> Option<&str> {
        match self {
            Self::Described { source, .. } => source.as_deref(),
            Self::Undescribed { .. } | Self::FromRecord => None,
        }
    }

    pub fn used_before(&self) -> Option<&str> {
        match self {
            Self::Described { used_before, .. } | Self::Undescribed { used_before } => {
                used_before.as_deref()
            }
            Self::FromRecord => None,
        }
    }
}
