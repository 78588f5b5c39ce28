//! Zstd, and its frames as RFC 8878 lays them out.

use std::io;

use bytes::Bytes;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const SINGLE_SEGMENT: u8 = 0b0010_0000;
const FOUR_BYTE_SIZE: u8 = 0b1000_0000;
const CHECKSUM_OR_DICTIONARY: u8 = 0b0000_0111;
const LARGEST_BLOCK: usize = 128 << 10;

/// Shared by the columns of a file, since its tables take a megabyte.
pub struct Zstd {
    compressor: Compressor<'static>,
    pub(super) decompressor: Decompressor<'static>,
    /// A table that asks for another than the usual level has every page compressed again.
    pub(super) keeps_frames: bool,
}

impl Zstd {
    pub fn new(level: i32) -> io::Result<Self> {
        let keeps_frames = level == zstd::DEFAULT_COMPRESSION_LEVEL;
        Ok(Self { compressor: Compressor::new(level)?, decompressor: Decompressor::new()?, keeps_frames })
    }

    pub(super) fn compress(&mut self, bytes: &[u8]) -> io::Result<Bytes> {
        self.compressor.compress(bytes).map(Bytes::from)
    }
}

/// What the bytes unpack to, if they are one frame whose header says so.
pub(super) fn size_of_sole_frame(bytes: &[u8]) -> Option<u64> {
    get_frame_content_size(bytes).ok()?.filter(|_| find_frame_compressed_size(bytes) == Ok(bytes.len()))
}

/// One frame that holds `prefix` and then what `frame` holds. The prefix becomes a raw block, and the other blocks stay
/// as they are, since they refer only to what lies just before them. `None` for a frame whose header forbids that.
pub fn with_prefix(prefix: &[u8], frame: &[u8]) -> Option<Bytes> {
    let content = size_of_sole_frame(frame)?;
    let (flags, rest) = frame.strip_prefix(&MAGIC)?.split_first()?;
    if flags & CHECKSUM_OR_DICTIONARY != 0 || prefix.len() > LARGEST_BLOCK {
        return None;
    }
    let window_bytes = usize::from(flags & SINGLE_SEGMENT == 0);
    let blocks = rest.get(window_bytes + (1 << (flags >> 6))..)?;
    let size = u32::try_from(content).ok()?.checked_add(prefix.len() as u32)?.to_le_bytes();
    let raw_block = ((prefix.len() as u32) << 3).to_le_bytes();
    Some([&MAGIC[..], &[SINGLE_SEGMENT | FOUR_BYTE_SIZE], &size, &raw_block[..3], prefix, blocks].concat().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_of_any_size_takes_a_prefix() {
        let mut dice = fastrand::Rng::with_seed(1);
        for size in [200, 5000, 70_000, 3 << 20] {
            let content: Vec<u8> = (0..size).map(|at| if at % 8 < 2 { dice.u8(..16) } else { 7 }).collect();
            let frame = with_prefix(b"levels", &Zstd::new(1).unwrap().compress(&content).unwrap()).unwrap();
            assert_eq!(find_frame_compressed_size(&frame), Ok(frame.len()));
            assert_eq!(zstd::decode_all(&frame[..]).unwrap(), [b"levels", &content[..]].concat());
        }
    }

    #[test]
    fn a_frame_with_a_checksum_or_of_unknown_size_or_with_a_second_takes_none() {
        let mut compressor = Compressor::new(1).unwrap();
        let plain = compressor.compress(b"values").unwrap();
        compressor.include_checksum(true).unwrap();
        let streamed = zstd::encode_all(&b"values"[..], 1).unwrap();
        for frame in [compressor.compress(b"values").unwrap(), streamed, plain.repeat(2)] {
            assert_eq!(with_prefix(b"levels", &frame), None);
        }
    }
}
