//! Values in Parquet's plain encoding. `WIDTH` is the bytes of a number, or [`TEXT`].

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

/// The values of a page, by their position.
pub struct Entries<'a, const WIDTH: usize> {
    pub plain: &'a [u8],
    /// Where each text starts and ends.
    spans: Vec<(u32, u32)>,
}

impl<'a, const WIDTH: usize> Entries<'a, WIDTH> {
    /// `None` unless `plain` starts with `count` values.
    pub fn of(plain: &'a [u8], count: usize) -> Option<Self> {
        if WIDTH != TEXT {
            return Some(Self { plain: plain.get(..count * WIDTH)?, spans: Vec::new() });
        }
        let (mut spans, mut end) = (Vec::with_capacity(count.min(plain.len())), 0);
        for value in split::<WIDTH>(plain).take(count) {
            let start = end + 4;
            end = start + value.len() as u32;
            spans.push((start, end));
        }
        (spans.len() == count).then(|| Self { plain: &plain[..end as usize], spans })
    }

    pub fn len(&self) -> usize {
        self.plain.len().checked_div(WIDTH).unwrap_or(self.spans.len())
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> &'a [u8] {
        if WIDTH == TEXT {
            let (start, end) = self.spans[index as usize];
            &self.plain[start as usize..end as usize]
        } else {
            &self.plain[index as usize * WIDTH..][..WIDTH]
        }
    }
}
