//! The finished pages of a column chunk, and what the footer and the page index say of them.

use bytes::Bytes;
use parquet::basic::{BoundaryOrder, Compression, Encoding, LogicalType, PageType, Type};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::values::TEXT;
use crate::Scalar;
use crate::metrics::{Bounds, cut};

/// A longer bound is cut, as the library cuts it.
const BOUND_LENGTH: usize = 64;

/// What a data page holds.
pub struct Contents {
    pub encoding: Encoding,
    pub rows: usize,
    pub nulls: usize,
    pub text_bytes: usize,
    /// `None` for floats, and if every row is null.
    pub bounds: Option<Bounds>,
}

impl Contents {
    /// For plain values of `size` bytes in all.
    pub fn plain<const WIDTH: usize>(rows: usize, nulls: usize, size: usize, bounds: Option<Bounds>) -> Self {
        let text_bytes = if WIDTH == TEXT { size - 4 * (rows - nulls) } else { 0 };
        Self { encoding: Encoding::PLAIN, rows, nulls, text_bytes, bounds }
    }
}

struct Written {
    contents: Contents,
    place: PageWriteSpec,
    /// Whether each bound is one of the values.
    are_exact: (bool, bool),
}

pub struct Chunk {
    pub column: ColumnDescPtr,
    codec: Compression,
    bytes: TrackedWrite<Vec<u8>>,
    pages: Vec<Written>,
}

fn write(page: Page, unpacked_size: usize, into: &mut TrackedWrite<Vec<u8>>) -> Result<PageWriteSpec> {
    SerializedPageWriter::new(into).write_page(CompressedPage::new(page, unpacked_size))
}

impl Chunk {
    /// `room` is an empty buffer for its pages.
    pub fn new(column: ColumnDescPtr, codec: Compression, room: Vec<u8>) -> Self {
        Self { column, codec, bytes: TrackedWrite::new(room), pages: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.bytes.bytes_written()
    }

    pub fn is_float(&self) -> bool {
        matches!(self.column.physical_type(), Type::FLOAT | Type::DOUBLE)
    }

    /// Answers whether the bound is as it was.
    fn shorten(&self, bound: &mut Scalar, is_upper: bool) -> bool {
        let Scalar::Bytes(bytes) = bound else { return true };
        let is_text = self.column.logical_type_ref() == Some(&LogicalType::String) && str::from_utf8(bytes).is_ok();
        match cut(is_text, bytes, BOUND_LENGTH, is_upper) {
            Some(shorter) => std::mem::replace(bytes, shorter.into()) == *bytes,
            None => true,
        }
    }

    pub fn add(&mut self, mut contents: Contents, buf: Bytes, unpacked_size: usize) -> Result<()> {
        let shorten = |(lower, upper): &mut Bounds| (self.shorten(lower, false), self.shorten(upper, true));
        let are_exact = contents.bounds.as_mut().map(shorten).unwrap_or_default();
        let page = Page::DataPage {
            buf,
            num_values: contents.rows as u32,
            encoding: contents.encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let place = write(page, unpacked_size, &mut self.bytes)?;
        self.pages.push(Written { contents, place, are_exact });
        Ok(())
    }

    fn sum(&self, of_page: impl Fn(&Written) -> usize) -> i64 {
        self.pages.iter().map(of_page).sum::<usize>() as i64
    }

    fn statistics(&self) -> Statistics {
        let (mut lower, mut upper) = (None::<(&Scalar, bool)>, None::<(&Scalar, bool)>);
        for Written { contents, are_exact, .. } in &self.pages {
            let Some((least, most)) = &contents.bounds else { continue };
            lower = lower.filter(|(lower, _)| *lower <= least).or(Some((least, are_exact.0)));
            upper = upper.filter(|(upper, _)| *upper >= most).or(Some((most, are_exact.1)));
        }
        let nulls = Some(self.sum(|page| page.contents.nulls).unsigned_abs());
        let [lower_bytes, upper_bytes] = [lower, upper].map(|bound| bound.map(|(bound, _)| self.plain(bound)));
        let number =
            |bound: Option<(&Scalar, _)>| if let Scalar::Int(own) = bound?.0 { Some(*own as i64) } else { None };
        match self.column.physical_type() {
            Type::INT32 => {
                let [lower, upper] = [lower, upper].map(|bound| number(bound).map(|own| own as i32));
                ValueStatistics::new(lower, upper, None, nulls, false).with_backwards_compatible_min_max(true).into()
            }
            Type::INT64 => ValueStatistics::new(number(lower), number(upper), None, nulls, false)
                .with_backwards_compatible_min_max(true)
                .into(),
            _ => {
                ValueStatistics::new(lower_bytes.map(ByteArray::from), upper_bytes.map(Into::into), None, nulls, false)
                    .with_min_is_exact(lower.is_some_and(|(_, is_exact)| is_exact))
                    .with_max_is_exact(upper.is_some_and(|(_, is_exact)| is_exact))
                    .into()
            }
        }
    }

    fn plain(&self, bound: &Scalar) -> Vec<u8> {
        match bound {
            Scalar::Int(number) if self.column.physical_type() == Type::INT32 => (*number as i32).to_le_bytes().into(),
            Scalar::Int(number) => (*number as i64).to_le_bytes().into(),
            Scalar::Float(number) => number.to_le_bytes().into(),
            Scalar::Bytes(bytes) => bytes.to_vec(),
        }
    }

    fn column_index(&self) -> Result<ColumnIndexMetaData> {
        let mut index = ColumnIndexBuilder::new(self.column.physical_type());
        for Written { contents: Contents { bounds, nulls, .. }, .. } in &self.pages {
            let (lower, upper) = bounds.as_ref().map(|(lower, upper)| (self.plain(lower), self.plain(upper))).unzip();
            index.append(bounds.is_none(), lower.unwrap_or_default(), upper.unwrap_or_default(), *nulls as i64);
        }
        let bounds = || self.pages.iter().filter_map(|page| page.contents.bounds.as_ref());
        if bounds().is_sorted_by(|a, b| a.0 <= b.0 && a.1 <= b.1) {
            index.set_boundary_order(BoundaryOrder::ASCENDING);
        } else if bounds().is_sorted_by(|a, b| a.0 >= b.0 && a.1 >= b.1) {
            index.set_boundary_order(BoundaryOrder::DESCENDING);
        }
        index.build()
    }

    /// Readers skip a chunk by its dictionary only if these counts show that it has no plain page.
    fn page_counts(&self, has_dictionary: bool) -> Vec<PageEncodingStats> {
        let data = |encoding| {
            let count = self.sum(|page| usize::from(page.contents.encoding == encoding)) as i32;
            PageEncodingStats { page_type: PageType::DATA_PAGE, encoding, count }
        };
        let (page_type, count) = (PageType::DICTIONARY_PAGE, has_dictionary.into());
        let dictionary = PageEncodingStats { page_type, encoding: Encoding::PLAIN, count };
        let all = [dictionary, data(Encoding::RLE_DICTIONARY), data(Encoding::PLAIN)];
        all.into_iter().filter(|pages| pages.count > 0).collect()
    }

    /// `dictionary` is that page, if the chunk has one, with its unpacked size.
    pub fn close(self, dictionary: Option<(Page, usize)>) -> Result<(Bytes, ColumnCloseResult)> {
        let mut front = TrackedWrite::new(Vec::new());
        let dictionary = dictionary.map(|(page, size)| write(page, size, &mut front)).transpose()?;
        let (start, is_text) = (front.bytes_written(), self.column.physical_type() == Type::BYTE_ARRAY);
        let mut offsets = OffsetIndexBuilder::new();
        for Written { contents, place, .. } in &self.pages {
            offsets.append_row_count(contents.rows as i64);
            offsets.append_offset_and_size(start as i64 + place.offset as i64, place.compressed_size as i32);
            offsets.append_unencoded_byte_array_data_bytes(is_text.then_some(contents.text_bytes as i64));
        }
        let (counts, rows) = (self.page_counts(dictionary.is_some()), self.sum(|page| page.contents.rows));
        let unpacked_size = dictionary.as_ref().map_or(0, |place| place.uncompressed_size as i64);
        let mut metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(self.codec)
            .set_encodings(counts.iter().map(|pages| pages.encoding).chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(counts)
            .set_num_values(rows)
            .set_total_compressed_size((start + self.size()) as i64)
            .set_total_uncompressed_size(unpacked_size + self.sum(|page| page.place.uncompressed_size))
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(start as i64)
            .set_unencoded_byte_array_data_bytes(is_text.then(|| self.sum(|page| page.contents.text_bytes)));
        let mut column_index = None;
        if !self.is_float() {
            (metadata, column_index) = (metadata.set_statistics(self.statistics()), Some(self.column_index()?));
        }
        let mut bytes = self.bytes.into_inner()?;
        bytes.splice(..0, front.into_inner()?);
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows.unsigned_abs(),
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index,
            offset_index: Some(offsets.build()),
        };
        Ok((bytes.into(), closed))
    }
}
