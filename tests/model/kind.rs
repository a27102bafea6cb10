//! The ways in which clouds differ.

use std::borrow::Cow;
use std::time::Duration;

use volinit::testing::Budget;
use volinit::testing::cloud::{AttachmentState, CreateSafety, Volume, VolumeState};

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub create_safety: CreateSafety,
    /// An attach or a detach is accepted at once, and can fail later.
    pub has_operations: bool,
    /// Descriptions say "attaching" and "detaching". Otherwise they show a change only once it is complete.
    pub shows_transitions: bool,
    /// If not, a detach takes the volume from whoever has it, and a read by ID is never stale.
    pub detach_names_holder: bool,
    pub budget: Option<Budget>,
    pub lacks_snapshots: bool,
}

impl Kind {
    /// As AWS is.
    pub const WITH_TOKENS: Self = Self {
        create_safety: CreateSafety::Token,
        has_operations: false,
        shows_transitions: true,
        detach_names_holder: true,
        budget: None,
        lacks_snapshots: false,
    };

    /// As OpenStack is.
    pub const WITHOUT_TOKENS: Self = Self {
        create_safety: CreateSafety::None,
        ..Self::WITH_TOKENS
    };

    /// As Google is.
    pub const WITH_OPERATIONS: Self = Self {
        create_safety: CreateSafety::UniqueName,
        has_operations: true,
        shows_transitions: false,
        ..Self::WITH_TOKENS
    };

    /// As Hetzner is.
    pub const WITH_BLIND_DETACH: Self = Self {
        detach_names_holder: false,
        budget: Some(Budget {
            quick_for: Duration::from_secs(25),
            per_call: Duration::from_secs(25),
        }),
        lacks_snapshots: true,
        ..Self::WITH_OPERATIONS
    };

    /// One of the four, or a mixture that a later cloud could be.
    pub fn any(random: &mut fastrand::Rng) -> Self {
        match random.u8(..8) {
            ..3 => Self::WITH_TOKENS,
            3 => Self::WITHOUT_TOKENS,
            4 => Self::WITH_OPERATIONS,
            5 => Self::WITH_BLIND_DETACH,
            _ => Self {
                create_safety: [CreateSafety::Token, CreateSafety::UniqueName][random.usize(..2)],
                has_operations: true,
                shows_transitions: random.bool(),
                detach_names_holder: random.u8(..3) == 0,
                ..Self::WITH_TOKENS
            },
        }
    }

    pub fn any_with_snapshots(random: &mut fastrand::Rng) -> Self {
        match random.u8(..5) {
            0 => Self::WITHOUT_TOKENS,
            1 => Self::WITH_OPERATIONS,
            _ => Self::WITH_TOKENS,
        }
    }

    /// Whether racing creates in one zone lead to one volume.
    pub fn has_atomic_creates(self) -> bool {
        self.create_safety != CreateSafety::None
    }

    /// What a description says of a volume that is really in this state.
    pub fn show(self, volume: &Volume) -> Cow<'_, Volume> {
        let Some(state) = transition(volume).filter(|_| !self.shows_transitions) else {
            return Cow::Borrowed(volume);
        };
        let mut shown = volume.clone();
        if state == AttachmentState::Attaching {
            shown.attachments.clear();
            (shown.state, shown.status) = (VolumeState::Available, "Available".into());
        } else {
            shown.attachments[0].state = AttachmentState::Attached;
        }
        Cow::Owned(shown)
    }
}

/// The state of an attach or a detach that is under way.
pub(crate) fn transition(volume: &Volume) -> Option<AttachmentState> {
    let state = volume.attachments.first()?.state;
    (state != AttachmentState::Attached).then_some(state)
}
