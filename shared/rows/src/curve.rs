//! The Z curve. A sample gives each column's quantiles, so that skewed values fill the curve evenly.

use arrow_array::{ArrayRef, BinaryArray};
use lakesweep_core::Result;

use crate::{Cells, Scalar};

const SAMPLE_ROWS: usize = 8192;
/// Few enough to stay in the fastest cache.
const QUANTILES: usize = 1023;
const RANK_BITS: usize = 16;

/// A value in a form that is quick to compare. Most differ in the number, and the bytes settle the rest.
type Point<B> = (u64, B);

fn point<'a>(value: &'a Option<Scalar<'_>>) -> Point<&'a [u8]> {
    match value {
        None => (0, &[]),
        Some(Scalar::Int(number)) => (((*number).clamp(i64::MIN.into(), i64::MAX.into()) as u64) ^ (1 << 63), &[]),
        Some(Scalar::Float(number)) if *number < 0.0 => (!number.to_bits(), &[]),
        Some(Scalar::Float(number)) => (number.to_bits() | 1 << 63, &[]),
        Some(Scalar::Bytes(bytes)) => (start_of(bytes), bytes),
    }
}

fn start_of(text: &[u8]) -> u64 {
    text.iter().zip((0..8).rev()).fold(0, |start, (byte, place)| start | u64::from(*byte) << (8 * place))
}

/// Those of one column. Texts are kept without the prefix that they all have, so that their numbers differ.
struct Quantiles {
    prefix: Vec<u8>,
    numbers: Vec<u64>,
    texts: Vec<Vec<u8>>,
}

impl Quantiles {
    fn of(mut sample: Vec<Point<Vec<u8>>>) -> Self {
        sample.sort_unstable();
        let mut texts = sample.iter().map(|(_, text)| text).filter(|text| !text.is_empty());
        let ends = texts.next().zip(texts.next_back());
        let pairs = ends.into_iter().flat_map(|(first, last)| first.iter().zip(last));
        let prefix: Vec<_> = pairs.take_while(|(first, last)| first == last).map(|(byte, _)| *byte).collect();
        let quantile = |rank: usize| {
            let (number, text) = sample.get(rank * sample.len() / (QUANTILES + 1))?;
            let rest = text.get(prefix.len()..).filter(|_| !text.is_empty());
            Some(rest.map_or((*number, Vec::new()), |rest| (start_of(rest), rest.to_vec())))
        };
        let (numbers, texts) = (1..=QUANTILES).filter_map(quantile).unzip();
        Self { prefix, numbers, texts }
    }

    fn below(&self, (mut number, mut text): Point<&[u8]>) -> usize {
        if !self.prefix.is_empty() {
            let Some(rest) = text.strip_prefix(&*self.prefix) else {
                return if *text < *self.prefix { 0 } else { self.numbers.len() };
            };
            (number, text) = (start_of(rest), rest);
        }
        let below = self.numbers.partition_point(|other| *other < number);
        if text.len() <= 8 || self.numbers.get(below) != Some(&number) {
            return below;
        }
        let alike = self.numbers[below..].partition_point(|other| *other == number);
        below + self.texts[below..below + alike].partition_point(|other| other[..] < *text)
    }
}

fn cells(columns: &[ArrayRef], paths: &[Vec<usize>]) -> Result<Vec<Cells>> {
    paths.iter().map(|path| Cells::at(columns, path)).collect()
}

pub struct Sample {
    paths: Vec<Vec<usize>>,
    /// Rows are taken by a hash of their number, since data often repeats with a period.
    one_in: u64,
    taken: Vec<(u64, Vec<Point<Vec<u8>>>)>,
    rows: u64,
}

fn is_taken(row: u64, one_in: u64) -> bool {
    xxhash_rust::xxh3::xxh3_64(&row.to_le_bytes()) & (one_in - 1) == 0
}

impl Sample {
    pub fn new(paths: Vec<Vec<usize>>) -> Self {
        Self { paths, one_in: 1, taken: Vec::new(), rows: 0 }
    }

    pub fn add(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let cells = cells(columns, &self.paths)?;
        for row in 0..cells[0].len() {
            if is_taken(self.rows, self.one_in) {
                let owned = |cells: &Cells| {
                    let value = cells.get(row);
                    let (number, bytes) = point(&value);
                    (number, bytes[..bytes.len().min(256)].to_vec())
                };
                self.taken.push((self.rows, cells.iter().map(owned).collect()));
            }
            self.rows += 1;
            if self.taken.len() == 2 * SAMPLE_ROWS {
                self.one_in *= 2;
                self.taken.retain(|(row, _)| is_taken(*row, self.one_in));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Curve {
        let values = |column: usize| self.taken.iter().map(|(_, values)| values[column].clone()).collect();
        let columns = self.paths.len();
        let spread = |below: usize| {
            let rank = (below << RANK_BITS) / (QUANTILES + 1);
            (0..RANK_BITS).fold(0u128, |place, bit| place | ((rank >> bit & 1) as u128) << (bit * columns))
        };
        Curve {
            quantiles: (0..columns).map(values).map(Quantiles::of).collect(),
            spread: (0..=QUANTILES).map(spread).collect(),
            paths: self.paths,
        }
    }
}

pub struct Curve {
    paths: Vec<Vec<usize>>,
    quantiles: Vec<Quantiles>,
    /// For each number of quantiles below a value: the bits of its rank, with room between them for the other columns'.
    spread: Vec<u128>,
}

impl Curve {
    /// For each row, its place on the curve.
    pub fn keys(&self, columns: &[ArrayRef]) -> Result<BinaryArray> {
        let cells = cells(columns, &self.paths)?;
        let mut places = vec![0u128; cells[0].len()];
        for (cells, quantiles) in cells.iter().zip(&self.quantiles) {
            for (row, place) in places.iter_mut().enumerate() {
                *place = *place << 1 | self.spread[quantiles.below(point(&cells.get(row)))];
            }
        }
        let bytes = self.paths.len() * RANK_BITS / 8;
        Ok(BinaryArray::from_iter_values(places.iter().map(|place| Place(place.to_be_bytes(), bytes))))
    }
}

/// The last bytes of a place, which are all that its columns fill.
struct Place([u8; 16], usize);

impl AsRef<[u8]> for Place {
    fn as_ref(&self) -> &[u8] {
        &self.0[16 - self.1..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_rise_with_texts_that_share_a_long_prefix_or_lie_outside_the_sample() {
        let text = |number: usize| format!("customer-{}-account-{number:05}", number / 2500).into_bytes();
        let sampled = (0..5000).map(text).chain([Vec::new()]);
        let quantiles = Quantiles::of(sampled.map(|own| (start_of(&own), own)).collect());
        let probes = [b"a".to_vec(), text(100), text(2000), text(2600), text(4900), b"z".to_vec()];
        assert!(probes.map(|own| quantiles.below((start_of(&own), &own))).is_sorted_by(|a, b| a < b));
    }
}
