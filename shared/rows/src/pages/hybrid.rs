//! Parquet's mix of repeated and bit-packed runs, in which pages hold their nulls and their dictionary indices.

/// The longest packed run that other writers make, and so the longest that every reader has met.
const RUN: usize = 504;

fn put_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

fn put_repeated(value: u32, count: usize, width: usize, out: &mut Vec<u8>) {
    put_varint(count << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

/// Each value takes `width` bits.
pub fn encode(values: &[u32], width: usize, out: &mut Vec<u8>) {
    for run in values.chunks(RUN) {
        if run.iter().all(|value| *value == run[0]) {
            put_repeated(run[0], run.len(), width, out);
            continue;
        }
        let groups = run.len().div_ceil(8);
        put_varint(groups << 1 | 1, out);
        let (end, mut word, mut bits) = (out.len() + groups * width, 0u64, 0);
        for value in run {
            word |= u64::from(*value) << bits;
            bits += width;
            if bits >= 32 {
                out.extend_from_slice(&(word as u32).to_le_bytes());
                (word, bits) = (word >> 32, bits - 32);
            }
        }
        out.extend_from_slice(&word.to_le_bytes());
        out.resize(end, 0);
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

/// Appends `count` values. `None` if the bytes do not hold so many.
pub fn decode(mut bytes: &[u8], width: usize, count: usize, out: &mut Vec<u32>) -> Option<()> {
    let (end, mask) = (out.len() + count, (width <= 32).then(|| (1u64 << width) - 1)?);
    while out.len() < end {
        let (header, left) = (take_varint(&mut bytes)?, end - out.len());
        if header & 1 == 0 {
            let value = little_endian(bytes.split_off(..width.div_ceil(8))?) as u32;
            out.extend(std::iter::repeat_n(value, left.min(header >> 1)));
            continue;
        }
        let (groups, packed) = (header >> 1, bytes);
        let values = left.min(groups * 8);
        if packed.len() * 8 < values * width {
            return None;
        }
        let unpack = |packed: &[u8], bit: usize| (little_endian(&packed[bit / 8..]) >> (bit % 8) & mask) as u32;
        let mut done = 0;
        // With room to spare after a group, no value of it needs a check of its own.
        while let Some(group) = packed[done / 8 * width..].first_chunk::<40>().filter(|_| done + 8 <= values) {
            out.extend([0, 1, 2, 3, 4, 5, 6, 7].map(|value| unpack(group, value * width)));
            done += 8;
        }
        out.extend((done..values).map(|value| unpack(packed, value * width)));
        bytes = packed.get(groups * width..).unwrap_or_default();
    }
    Some(())
}

/// What a page of an optional column starts with. `nulls` are the positions of the rows that have no value.
pub fn put_levels(rows: usize, nulls: &[u32], out: &mut Vec<u8>) {
    let mut runs = Vec::new();
    if nulls.is_empty() {
        put_repeated(1, rows, 1, &mut runs);
    } else {
        let mut levels = vec![1; rows];
        nulls.iter().for_each(|row| levels[*row as usize] = 0);
        encode(&levels, 1, &mut runs);
    }
    out.extend_from_slice(&(runs.len() as u32).to_le_bytes());
    out.append(&mut runs);
}

/// Adds the nulls of a page whose rows are counted from `first`.
pub fn read_levels(runs: &[u8], first: usize, rows: usize, nulls: &mut Vec<u32>) -> Option<()> {
    let (mut levels, mut none_null) = (Vec::new(), Vec::new());
    put_repeated(1, rows, 1, &mut none_null);
    if runs == none_null {
        return Some(());
    }
    decode(runs, 1, rows, &mut levels)?;
    let (all, any) = levels.iter().fold((1, 0), |(all, any), level| (all & level, any | level));
    if all == 0 {
        nulls.extend((first as u32..).zip(levels).filter(|(_, level)| *level == 0).map(|(row, _)| row));
    }
    (any <= 1).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_the_specification_is_packed_as_it_says() {
        let mut bytes = Vec::new();
        encode(&[0, 1, 2, 3, 4, 5, 6, 7], 3, &mut bytes);
        assert_eq!(bytes, [0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010]);
    }

    #[test]
    fn values_of_any_width_come_back_unless_their_bytes_are_cut() {
        let mut dice = fastrand::Rng::with_seed(1);
        for width in 1..=32 {
            let mut values = vec![1; dice.usize(..1200)];
            values.extend((0..dice.usize(16..1200)).map(|_| dice.u32(..) >> (32 - width)));
            let (mut bytes, mut read) = (Vec::new(), Vec::new());
            encode(&values, width, &mut bytes);
            assert_eq!(decode(&bytes, width, values.len(), &mut read).map(|()| &read), Some(&values));
            assert_eq!(decode(&bytes[..bytes.len() - width - 1], width, values.len(), &mut read), None);
        }
    }
}
