//! Tells zeros and noise, the two things that a new volume holds, from anything else.

use std::ops::RangeInclusive;

use crate::disk::units::BLOCK;

/// Chi-squared of a block's byte counts, with 255 degrees of freedom. Random blocks fall outside this range less
/// than once in 10^14, so a probe of 2,400 blocks mistakes noise for data less than once in 10^10.
const NOISE: RangeInclusive<u64> = 110..=500;

/// What a block of bytes looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Texture {
    Zeros,
    Noise,
    Data,
}

/// It goes by words, since musl compares slices a byte at a time.
pub fn is_zeros(bytes: &[u8]) -> bool {
    let (words, rest) = bytes.as_chunks();
    words.iter().all(|word| u128::from_ne_bytes(*word) == 0) && rest.iter().all(|byte| *byte == 0)
}

/// Judges one block of up to [`BLOCK`] bytes.
pub fn texture(block: &[u8]) -> Texture {
    if is_zeros(block) {
        return Texture::Zeros;
    }
    let mut counts = [0_u32; 256];
    for &byte in block {
        counts[usize::from(byte)] += 1;
    }
    let length = block.len() as u64;
    let squares: u64 = counts.iter().map(|&count| u64::from(count).pow(2)).sum();
    let chi_squared = (squares * 256 / length).saturating_sub(length);
    if block.len() == BLOCK && NOISE.contains(&chi_squared) {
        Texture::Noise
    } else {
        Texture::Data
    }
}

/// Whether the start of a volume has a header's zeros or text, which are too few bytes to show in
/// its block's texture. Noise starts like this less than once in 10^10.
pub fn starts_with_header(block: &[u8]) -> bool {
    let Some(start) = block.first_chunk::<32>() else {
        return false;
    };
    let zeros = start.iter().filter(|byte| **byte == 0).count();
    let is_text = start
        .iter()
        .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    zeros >= 8 || is_text
}

/// The lowest offset at which each texture was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub zeros: Option<u64>,
    pub noise: Option<u64>,
    pub data: Option<u64>,
}

impl Content {
    pub fn note(&mut self, offset: u64, texture: Texture) {
        let first = match texture {
            Texture::Zeros => &mut self.zeros,
            Texture::Noise => &mut self.noise,
            Texture::Data => &mut self.data,
        };
        if first.is_none_or(|seen| offset < seen) {
            *first = Some(offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(rng: &mut fastrand::Rng) -> [u8; BLOCK] {
        let mut block = [0; BLOCK];
        rng.fill(&mut block);
        block
    }

    #[test]
    fn random_blocks_are_noise() {
        let mut rng = fastrand::Rng::with_seed(1);
        assert!((0..5000).all(|_| texture(&noise(&mut rng)) == Texture::Noise));
    }

    #[test]
    fn a_little_order_is_data() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut one_bit = [0; BLOCK];
        one_bit[BLOCK - 1] = 1;
        let mut padded = noise(&mut rng);
        padded[700..828].fill(0);
        let counter: [u8; BLOCK] = std::array::from_fn(|index| index as u8);
        let text = noise(&mut rng).map(|byte| byte & 0x7f);
        for block in [one_bit, padded, counter, text, [0xff; BLOCK]] {
            assert_eq!(texture(&block), Texture::Data);
        }
        assert_eq!(texture(&[0; BLOCK]), Texture::Zeros);
    }
}
