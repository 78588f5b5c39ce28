//! Values in Parquet's plain encoding. `WIDTH` is the bytes of a number, or [`TEXT`].

use arrow_array::{Array, BinaryArray};

use crate::Scalar;
use crate::metrics::Bounds;

/// Each value is its length in four bytes, and then its bytes.
pub const TEXT: usize = 0;

#[inline(always)]
pub fn append<const WIDTH: usize>(value: &[u8], plain: &mut Vec<u8>) {
    if WIDTH == TEXT {
        plain.extend_from_slice(&(value.len() as u32).to_le_bytes());
        plain.extend_from_slice(value);
    } else {
        plain.extend_from_slice(&value[..WIDTH]);
    }
}

/// It ends before a value that is cut short.
pub fn split<const WIDTH: usize>(mut plain: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if WIDTH != TEXT {
            return plain.split_off(..WIDTH);
        }
        let (length, rest) = plain.split_first_chunk()?;
        let value;
        (value, plain) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(value)
    })
}

fn range<T: Copy + Ord>(mut values: impl Iterator<Item = T>) -> Option<(T, T)> {
    let first = values.next()?;
    Some(values.fold((first, first), |(least, most), value| (least.min(value), most.max(value))))
}

/// The first eight bytes settle most comparisons without a call.
fn start_of(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(start) => u64::from_be_bytes(*start),
        None => text.iter().zip((0..8).rev()).fold(0, |start, (byte, place)| start | u64::from(*byte) << (8 * place)),
    }
}

/// Numbers are taken as whole ones.
pub fn bounds<'a, const WIDTH: usize>(values: impl Iterator<Item = &'a [u8]>) -> Option<Bounds> {
    if WIDTH == TEXT {
        let ((_, least), (_, most)) = range(values.map(|text| (start_of(text), text)))?;
        return Some((Scalar::Bytes(least.to_vec().into()), Scalar::Bytes(most.to_vec().into())));
    }
    let number = |value: &[u8]| match WIDTH {
        4 => i32::from_le_bytes(value.try_into().unwrap_or_default()).into(),
        _ => i64::from_le_bytes(value.try_into().unwrap_or_default()),
    };
    range(values.map(number)).map(|(least, most)| (Scalar::Int(least.into()), Scalar::Int(most.into())))
}

pub fn float(value: &[u8]) -> f64 {
    let single = |_| f32::from_le_bytes(value.try_into().unwrap_or_default()).into();
    value.try_into().map_or_else(single, f64::from_le_bytes)
}

/// Values by their position, of which each row picks one.
pub trait Choices<'a> {
    fn len(&self) -> usize;

    fn get(&self, pick: u32) -> &'a [u8];

    /// Appends the first of `picks`, until `plain` has `enough` bytes. Answers with how many those were.
    fn append(&self, picks: &[u32], plain: &mut Vec<u8>, enough: usize) -> usize;
}

impl<'a> Choices<'a> for &'a BinaryArray {
    fn len(&self) -> usize {
        Array::len(self)
    }

    #[inline(always)]
    fn get(&self, pick: u32) -> &'a [u8] {
        let ends = self.value_offsets();
        &self.value_data()[ends[pick as usize] as usize..ends[pick as usize + 1] as usize]
    }

    fn append(&self, picks: &[u32], plain: &mut Vec<u8>, enough: usize) -> usize {
        let last = picks.iter().position(|pick| {
            append::<TEXT>(self.get(*pick), plain);
            plain.len() >= enough
        });
        last.map_or(picks.len(), |last| last + 1)
    }
}

/// The values of a page.
pub struct Entries<'a, const WIDTH: usize> {
    pub plain: &'a [u8],
    /// Where each text's length starts, and where the last text ends.
    starts: Vec<u32>,
}

impl<'a, const WIDTH: usize> Entries<'a, WIDTH> {
    /// `None` unless `plain` starts with `count` values.
    pub fn of(plain: &'a [u8], count: usize) -> Option<Self> {
        if WIDTH != TEXT {
            return Some(Self { plain: plain.get(..count * WIDTH)?, starts: Vec::new() });
        }
        let (mut starts, mut end) = (Vec::with_capacity(count.min(plain.len()) + 1), 0);
        starts.push(0);
        for value in split::<WIDTH>(plain).take(count) {
            end += 4 + value.len();
            starts.push(end as u32);
        }
        (starts.len() == count + 1).then(|| Self { plain: &plain[..end], starts })
    }

    #[inline(always)]
    fn start(&self, index: u32) -> usize {
        if WIDTH == TEXT { self.starts[index as usize] as usize } else { index as usize * WIDTH }
    }
}

impl<'a, const WIDTH: usize> Choices<'a> for Entries<'a, WIDTH> {
    fn len(&self) -> usize {
        self.plain.len().checked_div(WIDTH).unwrap_or_else(|| self.starts.len() - 1)
    }

    #[inline(always)]
    fn get(&self, pick: u32) -> &'a [u8] {
        if WIDTH == TEXT {
            &self.plain[self.start(pick) + 4..self.start(pick + 1)]
        } else {
            &self.plain[self.start(pick)..][..WIDTH]
        }
    }

    /// Values that hardly repeat are picked in the order in which they lie, and are copied a stretch at a time.
    fn append(&self, picks: &[u32], plain: &mut Vec<u8>, enough: usize) -> usize {
        let mut taken = 0;
        while let Some(first) = picks.get(taken).filter(|_| plain.len() < enough) {
            let (start, room) = (self.start(*first), enough - plain.len());
            let follows = |(pick, next): &(&u32, u32)| **pick == *next && self.start(*next) - start < room;
            let count = picks[taken..].iter().zip(*first..).take_while(follows).count();
            plain.extend_from_slice(&self.plain[start..self.start(first + count as u32)]);
            taken += count;
        }
        taken
    }
}
