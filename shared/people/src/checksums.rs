//! Rules out most values that are not even near an identifier, at a small part of what [`crate::spelling::loosen`] costs.

/// That of a UUID as a URN, whose letters `loosen` removes.
const URN_LENGTH: usize = 45;
/// It lies above any sum of the other weights.
const NOT_ASCII: u64 = 1 << 48;

/// What each byte adds to a checksum. One that `loosen` may remove adds nothing.
static WEIGHTS: [u64; 256] = {
    let (mut weights, mut byte) = ([NOT_ASCII; 256], 0u8);
    while byte < 128 {
        let mixed = (byte.to_ascii_lowercase() as u32).wrapping_mul(0x9e37_79b1);
        let may_go = matches!(byte, 0..=b' ' | b'0' | b'.' | b'+' | b'-' | b'{' | b'}');
        weights[byte as usize] = if may_go { 0 } else { (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) as u64 };
        byte += 1;
    }
    weights
};

/// `None` unless `loosen` is sure to keep it.
#[inline(always)]
fn checksum(text: &[u8]) -> Option<usize> {
    let weight = |byte: &u8| WEIGHTS[usize::from(*byte)];
    let (fours, rest) = (text.len() < URN_LENGTH).then_some(text)?.as_chunks::<4>();
    let of_four = |[a, b, c, d]: &[u8; 4]| weight(a) + weight(b) + weight(c) + weight(d);
    let sum = fours.iter().map(of_four).sum::<u64>() + rest.iter().map(weight).sum::<u64>();
    (sum < NOT_ASCII).then_some(sum as usize)
}

/// A bit for each checksum, modulo a power of two.
pub struct Checksums(Vec<u64>);

impl Checksums {
    pub fn with_room(identifiers: usize) -> Self {
        Self(vec![0; identifiers.next_power_of_two().max(1024)])
    }

    #[inline(always)]
    fn place(&self, checksum: usize) -> (usize, u64) {
        ((checksum >> 6) & (self.0.len() - 1), 1 << (checksum & 63))
    }

    /// `loosen` makes a short text neither longer nor other than ASCII, so no value that has a checksum is near an
    /// identifier without one.
    pub fn add(&mut self, loose: &str) {
        if let Some((word, bit)) = checksum(loose.as_bytes()).map(|own| self.place(own)) {
            self.0[word] |= bit;
        }
    }

    /// False only if the value is near none of the identifiers.
    #[inline(always)]
    pub fn admit(&self, value: &[u8]) -> bool {
        checksum(value).map(|own| self.place(own)).is_none_or(|(word, bit)| self.0[word] & bit != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spelling::loosen;

    #[test]
    fn loosening_keeps_any_checksum_that_a_text_has() {
        let id = uuid::Uuid::from_u128(0xf79c_3e09_677c_4bbd_a479_3f34_9cb7_85e7);
        let (mut dice, mut loose) = (fastrand::Rng::with_seed(1), String::new());
        let mut character = move |_| if dice.bool() { dice.choice(*b"001+-. ").unwrap() } else { dice.u8(..140) };
        let random = (0..50_000).map(|turn| (0..turn % 7).map(&mut character).map(char::from).collect());
        let uuids = [id.to_string().to_uppercase(), id.braced().to_string(), id.urn().to_string()];
        for text in random.chain(uuids).filter(|text: &String| checksum(text.as_bytes()).is_some()) {
            loosen(&text, &mut loose);
            assert_eq!(checksum(text.as_bytes()), checksum(loose.as_bytes()), "{text:?}");
        }
    }

    #[test]
    fn other_values_are_ruled_out_unless_they_are_long_or_not_ascii() {
        let mut checksums = Checksums::with_room(1);
        checksums.add("ada");
        let values = [" ADA", "ａｄａ", &"x".repeat(URN_LENGTH), "bob", "adam"];
        assert_eq!(values.map(|value| checksums.admit(value.as_bytes())), [true, true, true, false, false]);
    }
}
