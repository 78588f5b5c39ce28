//! Parquet pages of plain numbers and texts, written without the library's encoder.
//!
//! Most of a compaction's time goes into compressing values and looking them up in dictionaries. Here a page that would
//! come out as it is keeps its compressed bytes, and a dictionary's entry is looked up once, not for each of its rows.
//! Nested columns, rarer types and other codecs are left to the library.

mod chunk;
mod dictionary;
mod encoder;
mod frame;
mod hybrid;
mod stored;
mod values;

use arrow_schema::{DataType, Field};
use lakesweep_core::Error;
use parquet::basic::{Compression, Type};

pub use self::dictionary::LARGEST_DICTIONARY;
pub use self::encoder::{Encode, Limits, encoder};
pub use self::frame::Zstd;
pub use self::hybrid::take_varint;
pub use self::stored::{CountedTexts, StoredChunk, Summary};
use crate::{Encoding, failed};

pub fn null_in_required(column: &str) -> Error {
    failed(format!("the column `{column}` is required, but a row has no value in it"))
}

/// How a column with text as bytes is stored, if it is one that is encoded here.
pub fn physical_type(field: &Field, encoding: &Encoding) -> Option<Type> {
    let has_bloom_filter = encoding.bloom_filters.iter().any(|(path, _)| path.first() == Some(field.name()));
    match field.data_type() {
        _ if has_bloom_filter || !matches!(encoding.codec, Compression::ZSTD(_)) => None,
        DataType::Int32 | DataType::Date32 => Some(Type::INT32),
        DataType::Int64 | DataType::Timestamp(..) | DataType::Time64(_) => Some(Type::INT64),
        DataType::Float32 => Some(Type::FLOAT),
        DataType::Float64 => Some(Type::DOUBLE),
        DataType::Binary => Some(Type::BYTE_ARRAY),
        _ => None,
    }
}
