//! Open, encrypt or refuse: the rule for a volume that is to have LUKS, as a pure function.
//! No key has a part in it, so a wrong one can never lead to a format.

use super::evidence::Evidence;
use super::layout::crc32c;
use super::layout::luks::State;
use super::layout::marker::{self, Marker};
use super::layout::signature::{Foreign, Found};
use super::verdict::{self, Circumstances, FormatTerms, Grounds, Refusal};

/// What may be done with the raw volume.
pub(crate) enum Outer {
    Open(Layer),
    Encrypt(FormatTerms),
}

/// A LUKS layer that a key may open.
pub(crate) struct Layer {
    pub state: State,
    /// The outer marker, if it proves that nothing is inside yet.
    pub unfinished: Option<Marker>,
    pub has_marker: bool,
}

pub(crate) fn decide(
    evidence: &Evidence,
    circumstances: &Circumstances<'_>,
) -> Result<Outer, Refusal> {
    let volume_id = circumstances.volume_id;
    let unfinished = interrupted_encryption(evidence, volume_id);
    let grounds = if let Some(marker) = unfinished {
        Grounds::Interrupted(marker.clone())
    } else if let Some(marker) = verdict::interrupted_format(evidence, volume_id) {
        Grounds::Interrupted(marker.clone())
    } else if let Some(header) = evidence.luks {
        return open(evidence, header.state, None);
    } else if let Some(superblock) = evidence.file_system() {
        return Err(Refusal::Plain(superblock.kind()));
    } else {
        verdict::blank(evidence, circumstances.history)?
    };
    let terms = verdict::allowed(evidence, grounds, circumstances)?;
    match evidence.luks {
        Some(header) if header.state != State::Keyless => open(evidence, header.state, unfinished),
        _ => with_room(terms).map(Outer::Encrypt),
    }
}

/// The marker's lower place is among the key slots, which `luksFormat` overwrites.
pub(super) fn with_room(terms: FormatTerms) -> Result<FormatTerms, Refusal> {
    let (offset, least) = marker::PLACES[0];
    if terms.marker_offset != offset {
        return Err(Refusal::TooSmall { least });
    }
    Ok(terms)
}

fn open(evidence: &Evidence, state: State, unfinished: Option<&Marker>) -> Result<Outer, Refusal> {
    // One half of a mirror starts as the whole does.
    let is_member = evidence.signatures.iter().any(|signature| {
        matches!(
            signature.found,
            Found::Foreign(Foreign::Raid | Foreign::Member(_))
        )
    });
    if is_member {
        return Err(Refusal::NotBlank);
    }
    if state == State::Keyless {
        return Err(Refusal::Keyless);
    }
    Ok(Outer::Open(Layer {
        state,
        unfinished: unfinished.cloned(),
        has_marker: evidence.marker.is_some(),
    }))
}

/// The outer marker, if it is this volume's and nothing but volinit's own `luksFormat` has been at work since.
fn interrupted_encryption<'e>(evidence: &'e Evidence, volume_id: &str) -> Option<&'e Marker> {
    let (_, marker) = evidence.marker.as_ref()?;
    let only_luks = evidence.signatures.iter().all(|signature| {
        matches!(
            signature.found,
            Found::Foreign(Foreign::Luks | Foreign::LuksBackup)
        )
    });
    let start_is_explained = match evidence.luks {
        Some(header) => header.uuid == marker.uuid,
        None => [marker.first_sector, crc32c(&[0; 512])].contains(&evidence.first_sector),
    };
    // Whatever a person has put inside by hand shows here, with or without the key.
    let is_empty = marker.inner_start.is_some() && marker.inner_start == evidence.inner_start;
    (marker.volume_id == volume_id && only_luks && start_is_explained && is_empty).then_some(marker)
}
