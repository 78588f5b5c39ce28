//! A batch of rows with their sort keys. It is small enough to be put in order within a core's cache.

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, UInt32Array};

/// A batch's columns, and then its keys.
pub type Keyed = Vec<ArrayRef>;

pub fn keys(batch: &Keyed) -> &BinaryArray {
    batch[batch.len() - 1].as_binary()
}

/// How many bytes all the keys start with alike.
fn shared_length(keys: &BinaryArray) -> usize {
    let shorten =
        |shared: usize, key: &[u8]| keys.value(0)[..shared].iter().zip(key).take_while(|(a, b)| a == b).count();
    keys.iter().flatten().fold(keys.value(0).len(), shorten)
}

/// Twelve bytes of a key, which settle most comparisons, and then its row. The key is the first `length` of `bytes`.
fn entry(bytes: &[u8], length: usize, row: u32) -> u128 {
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    let start = u128::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
    start & !(u128::MAX >> (8 * length.min(12))) | u128::from(row)
}

/// The rows in the order of their keys, of which there is at least one.
pub fn in_order(keys: &BinaryArray) -> UInt32Array {
    let shared = shared_length(keys);
    let of_row = |(ends, row): (&[i32], u32)| {
        let start = ends[0] as usize + shared;
        entry(&keys.value_data()[start..], ends[1] as usize - start, row)
    };
    let mut entries: Vec<_> = keys.value_offsets().windows(2).zip(0..).map(of_row).collect();
    entries.sort_unstable();
    for alike in entries.chunk_by_mut(|a, b| a >> u32::BITS == b >> u32::BITS).filter(|alike| alike.len() > 1) {
        alike.sort_by_key(|entry| keys.value(*entry as u32 as usize));
    }
    UInt32Array::from_iter_values(entries.into_iter().map(|entry| entry as u32))
}
