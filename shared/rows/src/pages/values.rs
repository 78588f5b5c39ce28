//! Values in Parquet's plain encoding. `WIDTH` is the bytes of a number, or [`TEXT`].

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::Scalar;
use crate::metrics::Bounds;

/// Each value is its length in four bytes, and then its bytes.
pub const TEXT: usize = 0;

#[inline]
pub fn append<const WIDTH: usize>(value: &[u8], plain: &mut Vec<u8>) {
    if WIDTH == TEXT {
        plain.extend_from_slice(&(value.len() as u32).to_le_bytes());
        plain.extend_from_slice(value);
    } else {
        plain.extend_from_slice(&value[..WIDTH]);
    }
}

/// It ends before a value that is cut short.
pub fn split<const WIDTH: usize>(mut plain: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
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

/// How many bytes the first `count` values take. `None` if there are fewer.
pub fn length_of<const WIDTH: usize>(plain: &[u8], count: usize) -> Option<usize> {
    if WIDTH != TEXT {
        return count.checked_mul(WIDTH).filter(|length| *length <= plain.len());
    }
    let mut values = split::<WIDTH>(plain);
    (0..count).try_fold(0, |length, _| Some(length + 4 + values.next()?.len()))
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

/// What a dictionary page holds.
#[derive(Default)]
pub struct Entries<const WIDTH: usize> {
    pub plain: Vec<u8>,
    /// Where each text starts and ends.
    spans: Vec<(u32, u32)>,
}

impl<const WIDTH: usize> Entries<WIDTH> {
    /// `None` unless `plain` holds `count` values.
    pub fn of(mut plain: Vec<u8>, count: usize) -> Option<Self> {
        let mut spans = Vec::new();
        if WIDTH == TEXT {
            let mut end = 0;
            spans.extend(split::<WIDTH>(&plain).take(count).map(|value| {
                end += 4 + value.len() as u32;
                (end - value.len() as u32, end)
            }));
            plain.truncate(end as usize);
        } else {
            plain.truncate(count * WIDTH);
        }
        Some(Self { plain, spans }).filter(|entries| entries.len() == count)
    }

    pub fn len(&self) -> usize {
        self.plain.len().checked_div(WIDTH).unwrap_or(self.spans.len())
    }

    #[inline]
    pub fn get(&self, index: u32) -> &[u8] {
        if WIDTH == TEXT {
            let (start, end) = self.spans[index as usize];
            &self.plain[start as usize..end as usize]
        } else {
            &self.plain[index as usize * WIDTH..][..WIDTH]
        }
    }

    /// The entries that these indices name, each once.
    pub fn named_by(&self, indices: &[u32]) -> impl Iterator<Item = &[u8]> {
        let mut is_named = vec![0u64; self.len().div_ceil(64)];
        indices.iter().for_each(|index| is_named[*index as usize / 64] |= 1 << (index % 64));
        let set_bits = |word: u64| std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
        is_named.into_iter().zip(0..).flat_map(move |(word, position): (u64, u32)| {
            set_bits(word)
                .take_while(|word| *word != 0)
                .map(move |word| self.get(64 * position + word.trailing_zeros()))
        })
    }
}

#[derive(Default)]
pub struct Dictionary<const WIDTH: usize> {
    pub entries: Entries<WIDTH>,
    indices: HashTable<u32>,
    hasher: RandomState,
}

impl<const WIDTH: usize> Dictionary<WIDTH> {
    /// The value's index, which it is given if it is new.
    #[inline]
    pub fn intern(&mut self, value: &[u8]) -> u32 {
        let Self { entries, indices, hasher } = self;
        let value = if WIDTH == TEXT { value } else { &value[..WIDTH] };
        let hash = |value: &[u8]| {
            let mut state = hasher.build_hasher();
            state.write(value);
            state.finish()
        };
        let own = hash(value);
        if let Some(index) = indices.find(own, |index| entries.get(*index) == value) {
            return *index;
        }
        let index = entries.len() as u32;
        append::<WIDTH>(value, &mut entries.plain);
        if WIDTH == TEXT {
            entries.spans.push(((entries.plain.len() - value.len()) as u32, entries.plain.len() as u32));
        }
        *indices.insert_unique(own, index, |index| hash(entries.get(*index))).get()
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.entries.plain.capacity() + 8 * self.entries.spans.capacity() + self.indices.allocation_size()
    }
}
