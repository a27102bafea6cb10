//! What must be known of a LUKS header before cryptsetup is run. The rest is left to cryptsetup.

use std::ops::Range;

use ring::digest::{Context, SHA256};
use serde_json::Value;

use super::{Fields, Uuid};
use crate::disk::units::{KIB, MIB};

/// Where the data begins in a layer that volinit makes. The marker must lie behind it.
pub const DATA_OFFSET: u64 = 16 * MIB;

pub(super) const PRIMARY_MAGIC: &[u8] = b"LUKS\xba\xbe";
pub(super) const BACKUP_MAGIC: &[u8] = b"SKUL\xba\xbe";
/// The sizes of one copy with which both are in the probe's first read. The first is cryptsetup's default.
const JUDGED_SIZES: [u64; 3] = [16 * KIB, 32 * KIB, 64 * KIB];
const CHECKSUM: Range<usize> = 448..512;
const NO_CIPHER: &str = "cipher_null";
const SEQUENCE_NUMBER_AT: usize = 16;
const JSON_AT: usize = 4096;

/// The header at the start of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub uuid: Uuid,
    pub state: State,
}

/// LUKS2 keeps two copies of its header, and writes one after the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The copies agree, or it is of a kind that only cryptsetup can judge.
    Whole,
    /// One copy is torn or behind, and the other has a key slot.
    Lopsided,
    /// No sound copy has a key slot, so no key opens it.
    Keyless,
    /// Some of the data is not encrypted: the cipher is none, or an encryption in place is unfinished.
    PartlyPlain,
}

impl Header {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let fields = Fields(head);
        fields.has(0, PRIMARY_MAGIC).then(|| Self {
            uuid: Uuid::try_parse_ascii(&fields.bytes::<36>(168)).unwrap_or_default(),
            state: state_of(fields),
        })
    }
}

fn state_of(head: Fields<'_>) -> State {
    if head.be16(6) == 1 {
        return if head.has(8, NO_CIPHER.as_bytes()) {
            State::PartlyPlain
        } else {
            State::Whole
        };
    }
    let size = head.be64(8);
    let copies = if head.has(72, b"sha256\0") && JUDGED_SIZES.contains(&size) {
        let size = size as usize;
        [
            sound_copy(head, PRIMARY_MAGIC, size),
            sound_copy(head.from(size), BACKUP_MAGIC, size),
        ]
    } else {
        [Some(head.0); 2]
    };
    let sound = Vec::from_iter(copies.into_iter().flatten().map(json_of));
    let [first, second] = copies.map(|copy| copy.map(|copy| Fields(copy).be64(SEQUENCE_NUMBER_AT)));
    if !sound.iter().any(has_key_slot) {
        State::Keyless
    } else if sound.iter().any(has_plain_segment) {
        State::PartlyPlain
    } else if first == second {
        State::Whole
    } else {
        State::Lopsided
    }
}

fn sound_copy<'a>(start: Fields<'a>, magic: &[u8], size: usize) -> Option<&'a [u8]> {
    let copy = start.0.get(..size)?;
    let mut digest = Context::new(&SHA256);
    digest.update(&copy[..CHECKSUM.start]);
    digest.update(&[0; CHECKSUM.end - CHECKSUM.start]);
    digest.update(&copy[CHECKSUM.end..]);
    (start.has(0, magic) && start.has(CHECKSUM.start, digest.finish().as_ref())).then_some(copy)
}

fn json_of(copy: &[u8]) -> Value {
    let text = String::from_utf8_lossy(Fields(copy).from(JSON_AT).0);
    serde_json::from_str(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

/// Only an empty list of slots is a no, since a no can permit a new header.
fn has_key_slot(json: &Value) -> bool {
    json["keyslots"]
        .as_object()
        .is_none_or(|slots| !slots.is_empty())
}

fn has_plain_segment(json: &Value) -> bool {
    let segments = json["segments"].as_object().into_iter().flatten();
    let mut ciphers = segments.map(|(_, segment)| segment["encryption"].as_str());
    ciphers.any(|cipher| cipher.is_none_or(|cipher| cipher.contains(NO_CIPHER)))
}
