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

/// Twelve bytes of a key, which settle most comparisons, and then its row.
fn entry(key: &[u8], row: u32) -> u128 {
    let start = match key.first_chunk() {
        Some(start) => u128::from_be_bytes(*start),
        None => key.iter().zip((0..16).rev()).fold(0, |start, (byte, place)| start | u128::from(*byte) << (8 * place)),
    };
    start >> u32::BITS << u32::BITS | u128::from(row)
}

/// The rows in the order of their keys, of which there is at least one.
pub fn in_order(keys: &BinaryArray) -> UInt32Array {
    let shared = shared_length(keys);
    let mut entries: Vec<_> = keys.iter().flatten().zip(0..).map(|(key, row)| entry(&key[shared..], row)).collect();
    entries.sort_unstable();
    for alike in entries.chunk_by_mut(|a, b| a >> u32::BITS == b >> u32::BITS).filter(|alike| alike.len() > 1) {
        alike.sort_by_key(|entry| keys.value(*entry as u32 as usize));
    }
    UInt32Array::from_iter_values(entries.into_iter().map(|entry| entry as u32))
}
