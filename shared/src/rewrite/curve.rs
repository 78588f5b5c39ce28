//! The Z curve. A sample gives each column's quantiles, so that skewed values fill the curve evenly.

use arrow_array::{ArrayRef, BinaryArray};

use super::{Cells, Scalar};
use crate::Result;

const SAMPLE_ROWS: usize = 8192;
const RANK_BITS: usize = 16;

/// A value in a form that is quick to compare. Most differ in the number, and the bytes settle the rest.
type Point<B> = (u64, B);

fn point<'a>(value: &'a Option<Scalar<'_>>) -> Point<&'a [u8]> {
    match value {
        None => (0, &[]),
        Some(Scalar::Int(number)) => (((*number).clamp(i64::MIN.into(), i64::MAX.into()) as u64) ^ (1 << 63), &[]),
        Some(Scalar::Float(number)) if *number < 0.0 => (!number.to_bits(), &[]),
        Some(Scalar::Float(number)) => (number.to_bits() | 1 << 63, &[]),
        Some(Scalar::Bytes(bytes)) => {
            let mut start = [0; 8];
            start.iter_mut().zip(bytes.iter()).for_each(|(to, from)| *to = *from);
            (u64::from_be_bytes(start), bytes)
        }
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
        let sorted = |column: usize| {
            let mut values: Vec<_> = self.taken.iter().map(|(_, values)| values[column].clone()).collect();
            values.sort_unstable();
            values.into_iter().unzip()
        };
        let (columns, samples) = (self.paths.len(), self.taken.len());
        let spread = |below: usize| {
            let rank = (below << RANK_BITS) / (samples + 1);
            (0..RANK_BITS).fold(0u128, |place, bit| place | ((rank >> bit & 1) as u128) << (bit * columns))
        };
        Curve {
            quantiles: (0..columns).map(sorted).collect(),
            spread: (0..=samples).map(spread).collect(),
            paths: self.paths,
        }
    }
}

pub struct Curve {
    paths: Vec<Vec<usize>>,
    quantiles: Vec<(Vec<u64>, Vec<Vec<u8>>)>,
    /// For each number of samples below a value: the bits of its rank, with room between them for the other columns'.
    spread: Vec<u128>,
}

impl Curve {
    /// For each row, its place on the curve.
    pub fn keys(&self, columns: &[ArrayRef]) -> Result<BinaryArray> {
        let cells = cells(columns, &self.paths)?;
        let mut places = vec![0u128; cells[0].len()];
        for (cells, (numbers, texts)) in cells.iter().zip(&self.quantiles) {
            for (row, place) in places.iter_mut().enumerate() {
                let value = cells.get(row);
                let (number, bytes) = point(&value);
                let mut below = numbers.partition_point(|other| *other < number);
                if bytes.len() > 8 {
                    let alike = numbers[below..].partition_point(|other| *other == number);
                    below += texts[below..below + alike].partition_point(|other| other[..] < *bytes);
                }
                *place = *place << 1 | self.spread[below];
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
