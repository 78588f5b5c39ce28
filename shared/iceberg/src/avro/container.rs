//! Avro's container file: a header, then compressed blocks of records.

use std::cell::RefCell;
use std::io::Read;
use std::sync::Arc;

use libdeflater::{DecompressionError, Decompressor};

use super::Result;
use super::datum::{Datum, sized, skip, varint};
use super::schema::Type;

pub(super) const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
/// Java's writers end a block with the record that passes 64,000 bytes.
const USUAL_BLOCK: usize = 96 << 10;
const LARGEST_SPARE: usize = 1 << 20;
const LARGEST_BLOCK: usize = 512 << 20;
/// Writers aim at manifests of 8 MB, which hold a hundred thousand files or fewer.
const MOST_RECORDS: i64 = 5_000_000;
const CUT_SHORT: &str = "it is cut short or damaged";
const TOO_LARGE: &str = "a block of it unpacks to more than 512 MiB";

thread_local! {
    /// A table's manifests share a few schemas, and parsing one costs more than reading a small manifest.
    static SCHEMAS: RefCell<Vec<(Vec<u8>, Arc<Type>)>> = const { RefCell::new(Vec::new()) };
    /// The buffer of the last file, since a new one must be cleared.
    static SPARE_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn schema_of(text: &[u8]) -> Result<Arc<Type>> {
    SCHEMAS.with_borrow_mut(|recent| {
        if let Some((_, kind)) = recent.iter().find(|(known, _)| known == text) {
            return Ok(kind.clone());
        }
        let json = serde_json::from_slice(text).map_err(|error| format!("its schema is not JSON: {error}"))?;
        let kind = Arc::new(Type::parse(&json)?);
        recent.insert(0, (text.to_vec(), kind.clone()));
        recent.truncate(4);
        Ok(kind)
    })
}

pub struct Reader<'a> {
    pub header: Vec<(&'a [u8], &'a [u8])>,
    kind: Arc<Type>,
    pub(super) sync: &'a [u8],
    pub(super) blocks: &'a [u8],
}

type Header<'a> = Vec<(&'a [u8], &'a [u8])>;

fn read_header(mut bytes: &[u8]) -> Option<(Header<'_>, &[u8])> {
    let mut header = Vec::new();
    loop {
        let (count, rest) = varint(bytes)?;
        bytes = if count < 0 { varint(rest)?.1 } else { rest };
        if count == 0 {
            return Some((header, bytes));
        }
        for _ in 0..count.unsigned_abs() {
            let (key, rest) = sized(bytes)?;
            let (value, rest) = sized(rest)?;
            header.push((key, value));
            bytes = rest;
        }
    }
}

fn lookup<'a>(header: &Header<'a>, key: &str) -> Option<&'a [u8]> {
    header.iter().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| *value)
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let (header, rest) =
            read_header(bytes.strip_prefix(MAGIC).ok_or("it is not an Avro file")?).ok_or(CUT_SHORT)?;
        let (sync, blocks) = rest.split_at_checked(SYNC_BYTES).ok_or(CUT_SHORT)?;
        let kind = schema_of(lookup(&header, "avro.schema").ok_or("it has no schema")?)?;
        Ok(Self { header, kind, sync, blocks })
    }

    pub fn schema(&self) -> Result<serde_json::Value> {
        serde_json::from_slice(lookup(&self.header, "avro.schema").unwrap_or_default())
            .map_err(|error| error.to_string())
    }

    /// Whether a failure to read it can be put down to damage.
    pub fn has_known_codec(&self) -> bool {
        matches!(lookup(&self.header, "avro.codec"), None | Some(b"null" | b"deflate" | b"snappy" | b"zstandard"))
    }

    /// The first block's number of records and its packed bytes.
    fn take_block(&self, blocks: &mut &'a [u8]) -> Result<(i64, &'a [u8])> {
        let (count, rest) = varint(blocks).ok_or(CUT_SHORT)?;
        let (packed, rest) = sized(rest).ok_or(CUT_SHORT)?;
        *blocks = rest.strip_prefix(self.sync).ok_or(CUT_SHORT)?;
        Ok((count, packed))
    }

    fn for_each_block(&self, mut visit: impl FnMut(i64, &[u8]) -> Result<()>) -> Result<()> {
        let mut blocks = self.blocks;
        while !blocks.is_empty() {
            let (count, packed) = self.take_block(&mut blocks)?;
            visit(count, packed)?;
        }
        Ok(())
    }

    /// Only the blocks that start in one of so many equal shares of its bytes.
    pub fn share(self, share: usize, shares: usize) -> Result<Self> {
        self.check_blocks()?;
        let (all, mut rest) = (self.blocks.len(), self.blocks);
        let mut start_of = |share: usize| {
            while all - rest.len() < all * share / shares {
                self.take_block(&mut rest)?;
            }
            Result::<_>::Ok(all - rest.len())
        };
        let blocks = &self.blocks[start_of(share)?..start_of(share + 1)?];
        Ok(Self { blocks, ..self })
    }

    /// Checks that every block is whole, without unpacking any, and answers with the number of records.
    pub fn check_blocks(&self) -> Result<usize> {
        let mut records = 0i64;
        self.for_each_block(|count, _| {
            records = records.saturating_add(count.max(0));
            if records > MOST_RECORDS {
                Err("it is damaged, or has more than 5 million entries".into())
            } else {
                Ok(())
            }
        })?;
        Ok(records as usize)
    }

    pub fn for_each(&self, mut visit: impl FnMut(Datum) -> Result<()>) -> Result<()> {
        self.check_blocks()?;
        let mut buffer = SPARE_BUFFER.take();
        self.for_each_block(|count, packed| {
            let mut records = self.unpack(packed, &mut buffer)?;
            if usize::try_from(count).map_or(true, |count| count > records.len()) {
                return Err(CUT_SHORT.to_owned());
            }
            for _ in 0..count {
                let record = Datum { kind: &self.kind, bytes: records };
                records = skip(&self.kind, records).ok_or(CUT_SHORT)?;
                visit(record)?;
            }
            if records.is_empty() { Ok(()) } else { Err(CUT_SHORT.to_owned()) }
        })?;
        if buffer.capacity() <= LARGEST_SPARE {
            SPARE_BUFFER.set(buffer);
        }
        Ok(())
    }

    fn unpack<'b>(&self, packed: &'b [u8], buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        match lookup(&self.header, "avro.codec").unwrap_or(b"null") {
            b"null" => return Ok(packed),
            b"deflate" => return inflate(packed, buffer),
            b"snappy" => {
                let (packed, checksum) = packed.split_last_chunk().ok_or(CUT_SHORT)?;
                if snap::raw::decompress_len(packed).map_err(|_| CUT_SHORT)? > LARGEST_BLOCK {
                    return Err(TOO_LARGE.to_owned());
                }
                *buffer = snap::raw::Decoder::new().decompress_vec(packed).map_err(|_| CUT_SHORT)?;
                if crc32fast::hash(buffer) != u32::from_be_bytes(*checksum) {
                    return Err(CUT_SHORT.to_owned());
                }
            }
            b"zstandard" => {
                buffer.clear();
                let decoder = zstd::Decoder::with_buffer(packed).map_err(|_| CUT_SHORT)?;
                decoder.take(LARGEST_BLOCK as u64 + 1).read_to_end(buffer).map_err(|_| CUT_SHORT)?;
            }
            other => return Err(format!("its compression, {}, is not supported", String::from_utf8_lossy(other))),
        }
        if buffer.len() > LARGEST_BLOCK { Err(TOO_LARGE.to_owned()) } else { Ok(buffer) }
    }
}

/// Python's writers leave part of a checksum after the end of the stream. Like Java, we ignore it.
fn inflate<'b>(packed: &[u8], buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
    // Avro does not record the unpacked size. Room that is never written to costs no memory.
    let mut room = packed.len().saturating_mul(8).clamp(USUAL_BLOCK, LARGEST_BLOCK);
    loop {
        if buffer.len() < room {
            *buffer = vec![0; room];
        }
        match Decompressor::new().deflate_decompress(packed, buffer) {
            Ok(size) => return Ok(&buffer[..size]),
            Err(DecompressionError::BadData) => return Err(CUT_SHORT.to_owned()),
            Err(_) if buffer.len() == LARGEST_BLOCK => return Err(TOO_LARGE.to_owned()),
            Err(DecompressionError::InsufficientSpace) => room = LARGEST_BLOCK.min(4 * buffer.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::DeflateEncoder;

    use super::*;

    fn deflated(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn blocks_of_any_size_and_ratio_share_one_buffer() {
        let mut buffer = Vec::new();
        for size in [0, 5, USUAL_BLOCK, USUAL_BLOCK + 1, 20 * USUAL_BLOCK, 7] {
            let plain: Vec<_> = (0..size).map(|at| (at % 3 + size) as u8).collect();
            let with_checksum = [deflated(&plain), vec![1, 2, 3]].concat();
            assert_eq!(inflate(&with_checksum, &mut buffer).unwrap(), plain);
        }
    }

    #[test]
    fn a_stream_that_is_cut_anywhere_is_an_error() {
        let mut random = fastrand::Rng::with_seed(1);
        let packed = deflated(&(0..2000).map(|_| random.u8(..9)).collect::<Vec<_>>());
        for end in 0..packed.len() {
            assert_eq!(inflate(&packed[..end], &mut Vec::new()), Err(CUT_SHORT.to_owned()), "cut at {end}");
        }
    }
}
