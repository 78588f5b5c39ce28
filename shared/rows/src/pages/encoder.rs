//! Turns one column's values into pages, with a dictionary for as long as that pays.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use bytes::Bytes;
use lakesweep_core::Result;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::Page;
use parquet::column::writer::ColumnCloseResult;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{Chunk, Contents};
use super::frame::{Zstd, with_prefix};
use super::stored::{Indexed, PlainPage, StoredChunk};
use super::values::{self, Dictionary, TEXT};
use super::{hybrid, null_in_required};
use crate::encoding::PAGE_BYTES;
use crate::failed;
use crate::metrics::Floats;

const PAGE_ROWS: usize = 20_000;
/// A smaller page would compress better together with others.
const SMALLEST_KEPT: usize = 32 << 10;
const NO_INDEX: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Limits {
    pub dictionary_bytes: usize,
    /// About how many rows the chunk will have.
    pub rows: usize,
}

/// One column of one row group.
pub trait Encode: Send {
    fn add_array(&mut self, array: &ArrayRef, zstd: &mut Zstd) -> Result<()>;

    fn add_stored(&mut self, stored: &StoredChunk, zstd: &mut Zstd, floats: &mut Floats) -> Result<()>;

    /// What is not compressed yet counts in full.
    fn size(&self) -> usize;

    fn bytes_in_memory(&self) -> usize;

    fn close(self: Box<Self>, zstd: &mut Zstd) -> Result<(Bytes, ColumnCloseResult)>;
}

/// For a column that has a [`super::physical_type`].
pub fn encoder(column: ColumnDescPtr, codec: Compression, limits: Limits) -> Box<dyn Encode> {
    let (kind, chunk) = (column.physical_type(), Chunk::new(column, codec));
    match kind {
        Type::INT32 | Type::FLOAT => Box::new(Encoder::<4>::new(chunk, limits)),
        Type::INT64 | Type::DOUBLE => Box::new(Encoder::<8>::new(chunk, limits)),
        _ => Box::new(Encoder::<TEXT>::new(chunk, limits)),
    }
}

/// A chunk only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// The first page will show whether values repeat enough for a dictionary.
    Trial,
    Indexed,
    Plain,
}

struct Encoder<const WIDTH: usize> {
    chunk: Chunk,
    limits: Limits,
    mode: Mode,
    dictionary: Dictionary<WIDTH>,
    has_indexed_pages: bool,
    /// The page in the making: its rows, those of them that are null, and the others' values in one form or the other.
    rows: usize,
    nulls: Vec<u32>,
    indices: Vec<u32>,
    plain: Vec<u8>,
}

impl<const WIDTH: usize> Encoder<WIDTH> {
    fn new(chunk: Chunk, limits: Limits) -> Self {
        let (dictionary, nulls, indices, plain) = Default::default();
        Self { chunk, limits, mode: Mode::Trial, dictionary, has_indexed_pages: false, rows: 0, nulls, indices, plain }
    }

    fn is_optional(&self) -> bool {
        self.chunk.column.max_def_level() > 0
    }

    fn check_nulls(&self, nulls: &[u32]) -> Result<()> {
        if nulls.is_empty() || self.is_optional() { Ok(()) } else { Err(null_in_required(self.chunk.column.name())) }
    }

    /// `index` is the value's in our dictionary, once it is known.
    #[inline]
    fn push(&mut self, value: &[u8], index: &mut u32) {
        if self.mode == Mode::Plain {
            return values::append::<WIDTH>(value, &mut self.plain);
        }
        if *index == NO_INDEX {
            *index = self.dictionary.intern(value);
        }
        self.indices.push(*index);
    }

    fn is_dictionary_full(&self) -> bool {
        self.mode != Mode::Plain && self.dictionary.entries.plain.len() >= self.limits.dictionary_bytes
    }

    /// `push` is called for each row that is not among the `nulls`, with its position and the number of values before it.
    #[inline]
    fn add(
        &mut self,
        (rows, nulls): (usize, &[u32]),
        zstd: &mut Zstd,
        mut push: impl FnMut(&mut Self, usize, usize),
    ) -> Result<()> {
        self.check_nulls(nulls)?;
        let mut nulls_before = 0;
        for row in 0..rows {
            if nulls.get(nulls_before) == Some(&(row as u32)) {
                self.nulls.push(self.rows as u32);
                nulls_before += 1;
            } else {
                push(self, row, row - nulls_before);
            }
            self.rows += 1;
            if self.rows >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES || self.is_dictionary_full() {
                self.end_page(zstd)?;
            }
        }
        Ok(())
    }

    /// Whether the trial has met no more values than it would in a column whose dictionary just pays.
    fn repeats_enough(&self) -> bool {
        let (entries, values) = (&self.dictionary.entries, self.indices.len() as f64);
        let fitting = self.limits.dictionary_bytes * entries.len() / entries.plain.len().max(1);
        let most = fitting.min(self.limits.rows.max(self.rows) / 2) as f64;
        entries.len() as f64 <= most * -(-values / most).exp_m1()
    }

    fn give_up_trial(&mut self, zstd: &mut Zstd) -> Result<()> {
        let (entries, indices) = (std::mem::take(&mut self.dictionary).entries, std::mem::take(&mut self.indices));
        let (rows, nulls) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.nulls));
        self.mode = Mode::Plain;
        self.add((rows, &nulls), zstd, |own, _, at| values::append::<WIDTH>(entries.get(indices[at]), &mut own.plain))
    }

    fn describe_plain(&self, rows: usize, nulls: usize, plain: &[u8]) -> Contents {
        let text_bytes = if WIDTH == TEXT { plain.len() - 4 * (rows - nulls) } else { 0 };
        let bounds = if self.chunk.is_float() { None } else { values::bounds::<WIDTH>(values::split::<WIDTH>(plain)) };
        Contents { encoding: Encoding::PLAIN, rows, nulls, text_bytes, bounds }
    }

    fn describe_indexed(&self) -> Contents {
        let (entries, indices) = (&self.dictionary.entries, &self.indices);
        let text_bytes = if WIDTH == TEXT { indices.iter().map(|index| entries.get(*index).len()).sum() } else { 0 };
        let bounds = if self.chunk.is_float() { None } else { values::bounds::<WIDTH>(entries.named_by(indices)) };
        Contents { encoding: Encoding::RLE_DICTIONARY, rows: self.rows, nulls: self.nulls.len(), text_bytes, bounds }
    }

    fn levels(&self, rows: usize, nulls: &[u32]) -> Vec<u8> {
        let mut levels = Vec::new();
        if self.is_optional() {
            hybrid::put_levels(rows, nulls, &mut levels);
        }
        levels
    }

    #[inline(never)]
    fn end_page(&mut self, zstd: &mut Zstd) -> Result<()> {
        if self.mode == Mode::Trial && !self.indices.is_empty() {
            if !self.repeats_enough() {
                return self.give_up_trial(zstd);
            }
            self.mode = Mode::Indexed;
        }
        if self.rows == 0 {
            return Ok(());
        }
        let mut page = self.levels(self.rows, &self.nulls);
        let contents = if self.mode == Mode::Plain {
            page.extend_from_slice(&self.plain);
            self.describe_plain(self.rows, self.nulls.len(), &self.plain)
        } else {
            let width = self.dictionary.entries.len().saturating_sub(1).max(1).ilog2() + 1;
            page.push(width as u8);
            hybrid::encode(&self.indices, width as usize, &mut page);
            self.has_indexed_pages = true;
            self.describe_indexed()
        };
        self.chunk.add(contents, zstd.compress(&page).map_err(failed)?, page.len()).map_err(failed)?;
        if self.is_dictionary_full() {
            self.mode = Mode::Plain;
        }
        self.rows = 0;
        self.nulls.clear();
        self.indices.clear();
        self.plain.clear();
        Ok(())
    }

    /// A page with its unpacked size, from a frame that holds `size` bytes of values and nothing else.
    fn behind_levels(&self, (rows, nulls): (usize, &[u32]), frame: &Bytes, size: usize) -> Option<(Bytes, usize)> {
        let levels = self.levels(rows, nulls);
        Some((if levels.is_empty() { frame.clone() } else { with_prefix(&levels, frame)? }, levels.len() + size))
    }

    /// Adds a page that is compressed already. `plain` are its values, and `size` is all that it unpacks to.
    fn keep(&mut self, rows: (usize, &[u32]), plain: &[u8], page: (Bytes, usize), zstd: &mut Zstd) -> Result<()> {
        self.check_nulls(rows.1)?;
        self.mode = Mode::Plain;
        self.end_page(zstd)?;
        self.chunk.add(self.describe_plain(rows.0, rows.1.len(), plain), page.0, page.1).map_err(failed)
    }

    fn add_indexed(&mut self, indexed: &Indexed<WIDTH>, may_keep: bool, zstd: &mut Zstd) -> Result<()> {
        let Indexed { packed_entries, entries, is_exact, rows, nulls, indices } = indexed;
        let wants_plain = self.mode == Mode::Plain || (self.mode == Mode::Trial && self.rows == 0);
        // If no value repeats, the dictionary is the column, and lacks only the nulls to be a page of it.
        let is_column = || {
            indices.len() == entries.len() && indices.iter().zip(0..).fold(true, |all, (own, at)| all & (*own == at))
        };
        if may_keep
            && wants_plain
            && *is_exact
            && entries.plain.len() >= SMALLEST_KEPT
            && is_column()
            && let Some(page) = self.behind_levels((*rows, nulls), packed_entries, entries.plain.len())
        {
            return self.keep((*rows, nulls), &entries.plain, page, zstd);
        }
        // An entry that no row uses is left behind.
        let mut ours = vec![NO_INDEX; entries.len()];
        self.add((*rows, nulls), zstd, |own, _, at| own.push(entries.get(indices[at]), &mut ours[indices[at] as usize]))
    }
}

impl<const WIDTH: usize> Encode for Encoder<WIDTH> {
    fn add_array(&mut self, array: &ArrayRef, zstd: &mut Zstd) -> Result<()> {
        let absent = array.nulls().map(|nulls| !nulls.inner());
        let nulls: Vec<u32> = absent.iter().flat_map(|absent| absent.set_indices_u32()).collect();
        if WIDTH == TEXT {
            let texts = array.as_binary::<i32>();
            return self.add((array.len(), &nulls), zstd, |own, row, _| own.push(texts.value(row), &mut { NO_INDEX }));
        }
        let data = array.to_data();
        let numbers = &data.buffers()[0][data.offset() * WIDTH..];
        self.add((array.len(), &nulls), zstd, |own, row, _| {
            own.push(&numbers[row * WIDTH..][..WIDTH], &mut { NO_INDEX })
        })
    }

    fn add_stored(&mut self, stored: &StoredChunk, zstd: &mut Zstd, floats: &mut Floats) -> Result<()> {
        let (may_keep, mut room) = (zstd.keeps_frames && stored.is_zstd, Vec::new());
        if let Some(indexed) = stored.indexed::<WIDTH>(zstd)? {
            if self.chunk.is_float() {
                let numbers = indexed.indices.iter().map(|index| values::float(indexed.entries.get(*index)));
                floats.add(indexed.nulls.len(), numbers);
            }
            self.add_indexed(&indexed, may_keep, zstd)?;
        }
        for page in &stored.plain {
            let PlainPage { nulls, values, exact_size } = stored.read_plain::<WIDTH>(page, zstd, &mut room)?;
            let mut each = values::split::<WIDTH>(values);
            if self.chunk.is_float() {
                floats.add(nulls.len(), each.clone().map(values::float));
            }
            let is_wanted =
                |size: &usize| may_keep && page.is_compressed && self.mode == Mode::Plain && *size >= SMALLEST_KEPT;
            let kept = exact_size.filter(is_wanted).and_then(|size| match page.levels {
                None if stored.is_optional => self.is_optional().then(|| (page.bytes.clone(), size)),
                _ => self.behind_levels((page.count, &nulls), &page.bytes, size),
            });
            match kept {
                Some(kept) => self.keep((page.count, &nulls), values, kept, zstd)?,
                None => self.add((page.count, &nulls), zstd, |own, _, _| {
                    own.push(each.next().unwrap_or_default(), &mut { NO_INDEX });
                })?,
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.chunk.size() + self.dictionary.entries.plain.len() + self.plain.len() + self.indices.len()
    }

    fn bytes_in_memory(&self) -> usize {
        self.chunk.size() + self.dictionary.bytes_in_memory() + self.plain.capacity() + 4 * self.indices.capacity()
    }

    fn close(mut self: Box<Self>, zstd: &mut Zstd) -> Result<(Bytes, ColumnCloseResult)> {
        self.limits.rows = self.rows;
        if self.mode == Mode::Trial && (self.indices.is_empty() || !self.repeats_enough()) {
            self.give_up_trial(zstd)?;
        }
        self.end_page(zstd)?;
        let (entries, mut dictionary) = (&self.dictionary.entries, None);
        if self.has_indexed_pages {
            let (buf, num_values) = (zstd.compress(&entries.plain).map_err(failed)?, entries.len() as u32);
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            dictionary = Some((page, entries.plain.len()));
        }
        self.chunk.close(dictionary).map_err(failed)
    }
}
