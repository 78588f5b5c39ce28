//! The compression round a text file.

use std::io::{Read, Write};

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

/// The most of an object other than Parquet, as stored or unpacked, that is searched.
pub const LARGEST: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub enum Packing {
    Gzip,
    Zstd,
}

impl Packing {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn unpack(self, packed: &[u8]) -> Result<Vec<u8>, &'static str> {
        let mut bytes = Vec::new();
        let read = match self {
            Self::Gzip => MultiGzDecoder::new(packed).take(LARGEST + 1).read_to_end(&mut bytes),
            Self::Zstd => zstd::Decoder::new(packed).and_then(|own| own.take(LARGEST + 1).read_to_end(&mut bytes)),
        };
        read.map_err(|_| "it is compressed and damaged")?;
        if bytes.len() as u64 > LARGEST { Err("it unpacks to more than 256 MiB") } else { Ok(bytes) }
    }

    pub fn pack(self, bytes: &[u8]) -> std::io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(bytes)?;
                encoder.finish()
            }
            Self::Zstd => zstd::encode_all(bytes, 0),
        }
    }
}
