//! A column chunk of an input, page by page. Unless it has a [`Summary`], every page is unpacked and checked, also one
//! whose bytes are kept.

use std::sync::Arc;

use arrow_array::BinaryArray;
use arrow_array::builder::BinaryBuilder;
use bytes::Bytes;
use lakesweep_core::{Error, Result};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::frame::{Zstd, size_of_sole_frame};
use super::hybrid;
use super::values::{Choices, Entries, TEXT};
use crate::metrics::Bounds;

/// A page as it is compressed.
pub(super) struct Packed {
    pub bytes: Bytes,
    /// Its rows, or a dictionary's entries.
    pub count: usize,
    /// A page of version 2 has its levels apart from its values, and may leave those uncompressed.
    pub levels: Option<Bytes>,
    pub is_compressed: bool,
}

impl Packed {
    fn of(page: &Page) -> Option<Self> {
        let (mut bytes, count) = (page.buffer().clone(), page.num_values() as usize);
        let Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, is_compressed, .. } = *page else {
            return Some(Self { bytes, count, levels: None, is_compressed: true });
        };
        let length =
            Some(def_levels_byte_len as usize).filter(|own| *own <= bytes.len() && rep_levels_byte_len == 0)?;
        Some(Self { levels: Some(bytes.split_to(length)), bytes, count, is_compressed })
    }
}

/// What a footer says of a chunk's values.
pub struct Summary {
    pub nulls: usize,
    pub bounds: Bounds,
}

pub struct StoredChunk {
    /// Set if the footer is to be believed.
    pub summary: Option<Summary>,
    file: String,
    pub(super) is_zstd: bool,
    pub(super) is_optional: bool,
    unpacked_bytes: usize,
    dictionary: Option<Packed>,
    /// The pages of indices, which come before those of plain values.
    indexed: Vec<Packed>,
    pub(super) plain: Vec<Packed>,
}

/// The rows that go by the dictionary.
pub(super) struct Indexed<'a, const WIDTH: usize> {
    pub packed_entries: &'a Bytes,
    pub entries: Entries<'a, WIDTH>,
    /// Whether the page holds nothing after its entries.
    pub is_exact: bool,
    pub rows: usize,
    pub nulls: Vec<u32>,
    pub indices: Vec<u32>,
}

/// A dictionary that has the value of each row in turn, and that has not been unpacked.
pub(super) struct PackedColumn<'a> {
    pub frame: &'a Bytes,
    /// What it unpacks to.
    pub size: usize,
    pub rows: usize,
    pub nulls: Vec<u32>,
    pub bounds: &'a Bounds,
}

pub(super) fn are_in_turn(indices: &[u32], entries: usize) -> bool {
    indices.len() == entries && indices.iter().zip(0..).fold(true, |all, (own, at)| all & (*own == at))
}

pub(super) struct PlainPage<'a, const WIDTH: usize> {
    pub nulls: Vec<u32>,
    pub values: Entries<'a, WIDTH>,
    /// The page's size, if it holds nothing after its values.
    pub exact_size: Option<usize>,
}

pub struct CountedTexts {
    pub texts: BinaryArray,
    /// For each text. It is 0 for a dictionary's spare entry.
    pub rows: Vec<u32>,
}

impl StoredChunk {
    /// Whether its footer allows that it is read here.
    pub fn may_be_read(chunk: &ColumnChunkMetaData) -> bool {
        matches!(chunk.compression(), Compression::ZSTD(_) | Compression::SNAPPY)
            && chunk.column_descr().max_def_level() <= 1
            && chunk.column_descr().max_rep_level() == 0
    }

    /// `None` unless it has these `rows` in the commonest kinds of page. The library then reads it, or says what is wrong.
    pub fn of(file: &str, chunk: &ColumnChunkMetaData, bytes: Bytes, rows: usize) -> Option<Self> {
        let mut stored = Self {
            summary: None,
            file: file.to_owned(),
            is_zstd: matches!(chunk.compression(), Compression::ZSTD(_)),
            is_optional: chunk.column_descr().max_def_level() == 1,
            unpacked_bytes: chunk.uncompressed_size().try_into().ok()?,
            dictionary: None,
            indexed: Vec::new(),
            plain: Vec::new(),
        };
        // Told that they are not compressed, the library hands the pages on as they are.
        let alone = ColumnChunkMetaData::builder(chunk.column_descr_ptr());
        let alone = alone.set_total_compressed_size(bytes.len() as i64).build().ok()?;
        for (position, page) in SerializedPageReader::new(Arc::new(bytes), &alone, rows, None).ok()?.enumerate() {
            let page = page.ok()?;
            let packed = Packed::of(&page)?;
            match (&page, page.encoding()) {
                (Page::DictionaryPage { .. }, Encoding::PLAIN | Encoding::PLAIN_DICTIONARY) if position == 0 => {
                    stored.dictionary = Some(packed);
                }
                (Page::DataPage { def_level_encoding, .. }, _)
                    if stored.is_optional && *def_level_encoding != Encoding::RLE =>
                {
                    return None;
                }
                (_, Encoding::PLAIN) if page.is_data_page() => stored.plain.push(packed),
                (_, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
                    if page.is_data_page() && stored.dictionary.is_some() && stored.plain.is_empty() =>
                {
                    stored.indexed.push(packed);
                }
                _ => return None,
            }
        }
        (stored.indexed.iter().chain(&stored.plain).map(|page| page.count).sum::<usize>() == rows).then_some(stored)
    }

    fn damaged(&self) -> Error {
        Error::unreadable(&self.file, "a page is damaged")
    }

    fn unpack(&self, page: &Packed, zstd: &mut Zstd, into: &mut Vec<u8>) -> Option<()> {
        into.clear();
        if page.bytes.is_empty() || !page.is_compressed {
            into.extend_from_slice(&page.bytes);
            return Some(());
        }
        if self.is_zstd {
            let said = zstd::zstd_safe::get_frame_content_size(&page.bytes).ok()?;
            let is_alone = zstd::zstd_safe::find_frame_compressed_size(&page.bytes) == Ok(page.bytes.len());
            into.reserve(said.filter(|_| is_alone).map_or(usize::MAX, |size| size as usize).min(self.unpacked_bytes));
            return zstd.decompressor.decompress_to_buffer(&page.bytes, into).ok().map(drop);
        }
        into.resize(snap::raw::decompress_len(&page.bytes).ok().filter(|size| *size <= self.unpacked_bytes)?, 0);
        snap::raw::Decoder::new().decompress(&page.bytes, into).ok().map(drop)
    }

    /// Notes the nulls of a page whose rows are counted from `first`, and answers with its values.
    fn after_levels<'a>(
        &self,
        page: &Packed,
        unpacked: &'a [u8],
        first: usize,
        nulls: &mut Vec<u32>,
    ) -> Option<&'a [u8]> {
        let (levels, values) = match &page.levels {
            _ if !self.is_optional => return Some(unpacked),
            Some(levels) => (&levels[..], unpacked),
            None => {
                let (length, rest) = unpacked.split_first_chunk()?;
                rest.split_at_checked(u32::from_le_bytes(*length) as usize)?
            }
        };
        hybrid::read_levels(levels, first, page.count, nulls).map(|()| values)
    }

    fn read_entries<'a, const WIDTH: usize>(
        &self,
        packed: &Packed,
        zstd: &mut Zstd,
        room: &'a mut Vec<u8>,
    ) -> Option<Entries<'a, WIDTH>> {
        self.unpack(packed, zstd, room)?;
        Entries::of(room, packed.count)
    }

    /// How many rows go by a dictionary of so many `entries`, which of them are null, and the others' indices.
    fn read_indices(&self, entries: usize, zstd: &mut Zstd) -> Option<(usize, Vec<u32>, Vec<u32>)> {
        let (mut rows, mut nulls, mut indices, mut unpacked) = (0, Vec::new(), Vec::new(), Vec::new());
        for page in &self.indexed {
            self.unpack(page, zstd, &mut unpacked)?;
            let bytes = self.after_levels(page, &unpacked, rows, &mut nulls)?;
            rows += page.count;
            if let count @ 1.. = rows - nulls.len() - indices.len() {
                let (width, runs) = bytes.split_first()?;
                hybrid::decode(runs, usize::from(*width), count, &mut indices)?;
            }
        }
        let is_sound = indices.iter().copied().max().is_none_or(|index| (index as usize) < entries);
        is_sound.then_some((rows, nulls, indices))
    }

    fn read_indexed<'a, const WIDTH: usize>(
        &self,
        packed: &'a Packed,
        zstd: &mut Zstd,
        room: &'a mut Vec<u8>,
    ) -> Option<Indexed<'a, WIDTH>> {
        self.unpack(packed, zstd, room)?;
        let entries = Entries::of(room, packed.count)?;
        let (rows, nulls, indices) = self.read_indices(entries.len(), zstd)?;
        let is_exact = room.len() == entries.plain.len();
        Some(Indexed { packed_entries: &packed.bytes, entries, is_exact, rows, nulls, indices })
    }

    /// `room` is where the dictionary is unpacked.
    pub(super) fn indexed<'a, const WIDTH: usize>(
        &'a self,
        zstd: &mut Zstd,
        room: &'a mut Vec<u8>,
    ) -> Result<Option<Indexed<'a, WIDTH>>> {
        let Some(packed) = &self.dictionary else { return Ok(None) };
        self.read_indexed(packed, zstd, room).map(Some).ok_or_else(|| self.damaged())
    }

    /// `None` unless no value repeats, and the [`Summary`] and the frame's header say all that a page's reader needs.
    pub(super) fn packed_column<const WIDTH: usize>(&self, zstd: &mut Zstd) -> Option<PackedColumn<'_>> {
        let (Summary { nulls, bounds }, Packed { bytes: frame, count, .. }) =
            (self.summary.as_ref()?, self.dictionary.as_ref().filter(|_| self.is_zstd && self.plain.is_empty())?);
        let size = size_of_sole_frame(frame)? as usize;
        let fits = if WIDTH == TEXT { (4 * count..self.unpacked_bytes).contains(&size) } else { size == WIDTH * count };
        if !fits || self.indexed.iter().map(|page| page.count).sum::<usize>().checked_sub(*nulls) != Some(*count) {
            return None;
        }
        let (rows, nulls, indices) = self.read_indices(*count, zstd)?;
        are_in_turn(&indices, *count).then_some(PackedColumn { frame, size, rows, nulls, bounds })
    }

    /// The dictionary of a chunk of texts, if no value lies outside it.
    pub fn all_texts(&self) -> Option<BinaryArray> {
        let (packed, mut room) = (self.dictionary.as_ref().filter(|_| self.plain.is_empty())?, Vec::new());
        let entries = self.read_entries::<TEXT>(packed, &mut Zstd::new(0).ok()?, &mut room)?;
        Some(BinaryArray::from_iter_values((0..packed.count as u32).map(|entry| entries.get(entry))))
    }

    /// The texts that are `wanted`, each with the number of rows that have it there. Indices are read only for those.
    pub fn count_texts(&self, zstd: &mut Zstd, wanted: &dyn Fn(&[u8]) -> bool) -> Result<CountedTexts> {
        let (mut texts, mut rows, mut room) = (BinaryBuilder::new(), Vec::new(), Vec::new());
        let mut sift = |entries: &Entries<TEXT>| {
            let picks = Vec::from_iter((0..entries.len() as u32).filter(|entry| wanted(entries.get(*entry))));
            picks.iter().for_each(|entry| texts.append_value(entries.get(*entry)));
            picks
        };
        if let Some(packed) = &self.dictionary {
            let entries = self.read_entries(packed, zstd, &mut room).ok_or_else(|| self.damaged())?;
            let picks = sift(&entries);
            if !picks.is_empty() {
                let (_, _, indices) = self.read_indices(entries.len(), zstd).ok_or_else(|| self.damaged())?;
                let mut uses = vec![0u32; entries.len()];
                indices.into_iter().for_each(|index| uses[index as usize] += 1);
                rows.extend(picks.into_iter().map(|entry| uses[entry as usize]));
            }
        }
        for page in &self.plain {
            rows.extend(sift(&self.read_plain(page, zstd, &mut room)?.values).into_iter().map(|_| 1));
        }
        Ok(CountedTexts { texts: texts.finish(), rows })
    }

    pub(super) fn read_plain<'a, const WIDTH: usize>(
        &self,
        page: &Packed,
        zstd: &mut Zstd,
        room: &'a mut Vec<u8>,
    ) -> Result<PlainPage<'a, WIDTH>> {
        self.unpack(page, zstd, room).ok_or_else(|| self.damaged())?;
        let mut nulls = Vec::new();
        let bytes = self.after_levels(page, room, 0, &mut nulls).ok_or_else(|| self.damaged())?;
        let values = Entries::of(bytes, page.count - nulls.len()).ok_or_else(|| self.damaged())?;
        Ok(PlainPage { exact_size: (values.plain.len() == bytes.len()).then_some(room.len()), nulls, values })
    }
}
