//! How a table's owner wants its Parquet files written.

use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

const ZSTD_LEVEL: i32 = 3;
/// Zstd's tables for a page of this size stay in a core's cache. Larger pages take a fifth longer, and are no smaller.
pub const PAGE_BYTES: usize = 96 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;
/// A lookup skips whole row groups, and along a curve it takes many of them for each to be narrow in every column.
const CURVE_ROW_GROUP_BYTES: usize = 6 << 20;

#[derive(Clone, Debug)]
pub struct Encoding {
    pub codec: Compression,
    pub row_group_bytes: Option<usize>,
    /// Columns by their path, each with its share of false positives.
    pub bloom_filters: Vec<(Vec<String>, f64)>,
}

impl Default for Encoding {
    fn default() -> Self {
        Self { codec: codec(None, None), row_group_bytes: None, bloom_filters: Vec::new() }
    }
}

/// Zstd, unless the table names another codec that we write.
pub fn codec(name: Option<&str>, level: Option<&str>) -> Compression {
    let level = level.and_then(|level| level.trim().parse::<u8>().ok());
    match name.map(|name| name.trim().to_lowercase()).as_deref() {
        Some("none" | "uncompressed") => Compression::UNCOMPRESSED,
        Some("snappy") => Compression::SNAPPY,
        Some("lz4") => Compression::LZ4,
        Some("lz4_raw") => Compression::LZ4_RAW,
        Some("gzip") => {
            Compression::GZIP(level.and_then(|own| GzipLevel::try_new(own.into()).ok()).unwrap_or_default())
        }
        Some("brotli") => {
            Compression::BROTLI(level.and_then(|own| BrotliLevel::try_new(own.into()).ok()).unwrap_or_default())
        }
        _ => {
            let mut levels = level.map(i32::from).into_iter().chain([ZSTD_LEVEL]);
            Compression::ZSTD(levels.find_map(|level| ZstdLevel::try_new(level).ok()).unwrap_or_default())
        }
    }
}

impl Encoding {
    pub(crate) fn for_a_curve(self) -> Self {
        Self { row_group_bytes: self.row_group_bytes.or(Some(CURVE_ROW_GROUP_BYTES)), ..self }
    }

    pub(crate) fn row_group_bytes(&self) -> usize {
        self.row_group_bytes.unwrap_or(ROW_GROUP_BYTES)
    }

    pub(crate) fn extension(&self) -> &'static str {
        match self.codec {
            Compression::ZSTD(_) => "zstd.parquet",
            Compression::SNAPPY => "snappy.parquet",
            Compression::GZIP(_) => "gz.parquet",
            _ => "parquet",
        }
    }
}
