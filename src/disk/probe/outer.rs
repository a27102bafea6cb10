//! Open, encrypt or refuse: the rule for a volume that is to have LUKS, as a pure function.
//! No key has a part in it, so a wrong one can never lead to a format.

use super::evidence::Evidence;
use super::layout::crc32c;
use super::layout::luks::State;
use super::layout::marker::{self, Marker};
use super::layout::signature::{Foreign, Found, Signature};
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
    if evidence.signatures.iter().any(Signature::is_of_member) {
        return Err(Refusal::NotBlank);
    }
    match state {
        State::Keyless => Err(Refusal::Keyless),
        State::PartlyPlain => Err(Refusal::PartlyPlain),
        State::Whole | State::Lopsided => Ok(Outer::Open(Layer {
            state,
            unfinished: unfinished.cloned(),
            has_marker: evidence.marker.is_some(),
        })),
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::plan::Plan;
    use crate::disk::plan::history::{Origin, VolumeHistory};
    use crate::disk::probe::layout::Uuid;
    use crate::disk::probe::layout::content::Content;
    use crate::disk::probe::layout::luks::Header;
    use crate::disk::units::GIB;

    /// The promise, stated apart from the code that keeps it, for each mixture of what may be found.
    #[test]
    fn nothing_is_made_where_anything_can_be_lost() {
        let (mut headers, mut file_systems) = (0, 0);
        for bits in 0..1 << 11 {
            let [
                marked,
                copied,
                used_inside,
                overwritten,
                has_header,
                foreign,
                keyless,
                swap,
                zeros,
                restored,
                may_format,
            ] = std::array::from_fn(|index| bits >> index & 1 == 1);
            let marker = Marker {
                volume_id: if copied { "other" } else { "vol" }.into(),
                uuid: Uuid::from_bytes([1; 16]),
                erased: false,
                first_sector: 1,
                inner_start: Some(1),
            };
            let header = Header {
                uuid: Uuid::from_bytes([1 + u8::from(foreign); 16]),
                state: if keyless {
                    State::Keyless
                } else {
                    State::Whole
                },
            };
            let found = [(has_header, Foreign::Luks), (swap, Foreign::Swap)];
            let found = found.into_iter().filter(|(is_there, _)| *is_there);
            let evidence = Evidence {
                size: GIB,
                signatures: Vec::from_iter(found.map(|(_, foreign)| Signature {
                    offset: 0,
                    found: Found::Foreign(foreign),
                })),
                marker: marked.then_some((0, marker)),
                first_sector: 1 + u32::from(overwritten),
                content: Content {
                    zeros: Some(0),
                    noise: (!zeros).then_some(0),
                    data: None,
                },
                shows_use: false,
                luks: has_header.then_some(header),
                inner_start: Some(1 + u32::from(used_inside)),
            };
            let history = VolumeHistory {
                origin: Origin::Described,
                is_encrypted: true,
                source: restored.then(String::new),
                has_format_tag: false,
                used_before: None,
            };
            let circumstances = Circumstances {
                volume_id: "vol",
                may_format,
                is_mapping: false,
                plan: &Plan::default(),
                history: &history,
            };

            let is_blank = zeros && !marked && !has_header;
            let is_own_start = if has_header { !foreign } else { !overwritten };
            let is_unfinished = marked && !copied && !used_inside && is_own_start;
            let may_write = (is_blank || is_unfinished) && !swap && !restored && may_format;
            let has_slot = has_header && !keyless;
            let made = match decide(&evidence, &circumstances) {
                Ok(Outer::Encrypt(_)) => (true, false),
                Ok(Outer::Open(layer)) => (false, layer.unfinished.is_some()),
                Err(_) => (false, false),
            };
            assert_eq!(
                made,
                (may_write && !has_slot, may_write && has_slot),
                "{evidence:?}"
            );
            headers += u32::from(made.0);
            file_systems += u32::from(made.1);
        }
        assert!(headers > 0 && file_systems > 0);
    }
}
