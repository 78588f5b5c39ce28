//! Turns one column's values into pages, with a dictionary for as long as that pays.

mod from_pages;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
use bytes::Bytes;
use lakesweep_core::Result;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::Page;
use parquet::column::writer::ColumnCloseResult;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{Chunk, Contents};
use super::dictionary::{BLOCK, Dictionary, NO_INDEX};
use super::frame::Zstd;
use super::stored::StoredChunk;
use super::values::{self, Choices, Entries, TEXT};
use super::{hybrid, null_in_required};
use crate::encoding::PAGE_BYTES;
use crate::failed;
use crate::metrics::{Bounds, Floats, wider};

const PAGE_ROWS: usize = 20_000;

#[derive(Clone, Copy)]
pub struct Limits {
    pub dictionary_bytes: usize,
    /// About how many rows the chunk will have.
    pub rows: usize,
}

/// One column of one row group.
pub trait Encode: Send {
    fn add_array(&mut self, array: &ArrayRef, zstd: &mut Zstd) -> Result<()>;

    /// Adds those of its rows that are `staying`.
    fn add_stored(
        &mut self,
        stored: &StoredChunk,
        staying: &BooleanBuffer,
        zstd: &mut Zstd,
        floats: &mut Floats,
    ) -> Result<()>;

    /// What is not compressed yet counts in full.
    fn size(&self) -> usize;

    fn bytes_in_memory(&self) -> usize;

    fn close(self: Box<Self>, zstd: &mut Zstd) -> Result<(Bytes, ColumnCloseResult)>;
}

/// For a column that has a [`super::physical_type`].
pub fn encoder(column: ColumnDescPtr, codec: Compression, limits: Limits, room: Vec<u8>) -> Box<dyn Encode> {
    let (kind, chunk) = (column.physical_type(), Chunk::new(column, codec, room));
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

/// Rows that are to be added.
#[derive(Clone, Copy)]
struct Rows<'a> {
    /// The positions of those that have no value.
    nulls: &'a [u32],
    /// For each of the others, which of some [`Choices`] it has.
    picks: &'a [u32],
}

impl Rows<'_> {
    fn len(self) -> usize {
        self.nulls.len() + self.picks.len()
    }
}

/// The page in the making. Its values are either `plain` or `indices`.
#[derive(Default)]
struct Draft {
    rows: usize,
    nulls: Vec<u32>,
    plain: Vec<u8>,
    indices: Vec<u32>,
    /// For indices: a bit for each entry that is among them, and what is known of those entries.
    named: Vec<u64>,
    bounds: Option<Bounds>,
    text_bytes: usize,
}

impl Draft {
    /// The last indices are those of a `block` of picks. Adds the picks whose entries the page had not named before.
    fn note_named(&mut self, block: &[u32], entries: usize, new_here: &mut Vec<u32>) {
        self.named.resize(entries.div_ceil(64), 0);
        let indices = &self.indices[self.indices.len() - block.len()..];
        let place = |index: &u32| (*index as usize / 64, 1 << (index % 64));
        // A small dictionary's entries are soon all named, and a check that writes nothing is much quicker.
        if indices.iter().map(place).all(|(word, bit)| self.named[word] & bit != 0) {
            return;
        }
        let (mut firsts, mut count) = ([0; BLOCK + 1], 0);
        for (pick, (word, bit)) in block.iter().zip(indices.iter().map(place)) {
            firsts[count] = *pick;
            count += usize::from(self.named[word] & bit == 0);
            self.named[word] |= bit;
        }
        new_here.extend_from_slice(&firsts[..count]);
    }
}

struct Encoder<const WIDTH: usize> {
    chunk: Chunk,
    limits: Limits,
    mode: Mode,
    dictionary: Dictionary<WIDTH>,
    has_indexed_pages: bool,
    draft: Draft,
}

impl<const WIDTH: usize> Encoder<WIDTH> {
    fn new(chunk: Chunk, limits: Limits) -> Self {
        let (dictionary, draft) = (Dictionary::new(limits.dictionary_bytes), Draft::default());
        Self { chunk, limits, mode: Mode::Trial, dictionary, has_indexed_pages: false, draft }
    }

    fn is_optional(&self) -> bool {
        self.chunk.column.max_def_level() > 0
    }

    fn check_nulls(&self, nulls: &[u32]) -> Result<()> {
        if nulls.is_empty() || self.is_optional() { Ok(()) } else { Err(null_in_required(self.chunk.column.name())) }
    }

    /// Answers with how many fit in the dictionary. `ours` has the index there of each choice that has one.
    fn push_indices<'a>(&mut self, picks: &[u32], ours: &mut [u32], value: impl Fn(u32) -> &'a [u8]) -> usize {
        let (draft, mut new_here, mut taken) = (&mut self.draft, Vec::new(), 0);
        for block in picks.chunks(BLOCK) {
            let block = &block[..self.dictionary.intern(block, ours, &value)];
            taken += block.len();
            draft.indices.extend(block.iter().map(|pick| ours[*pick as usize]));
            if WIDTH == TEXT {
                draft.text_bytes += block.iter().map(|pick| value(*pick).len()).sum::<usize>();
            }
            if !self.chunk.is_float() {
                draft.note_named(block, self.dictionary.len(), &mut new_here);
            }
            if self.dictionary.is_full() {
                break;
            }
        }
        let bounds = values::bounds::<WIDTH>(new_here.into_iter().map(value));
        draft.bounds = draft.bounds.take().into_iter().chain(bounds).reduce(wider);
        taken
    }

    fn is_dictionary_full(&self) -> bool {
        self.mode != Mode::Plain && self.dictionary.is_full()
    }

    /// A choice that no row picks is left behind.
    fn add<'a>(&mut self, rows: Rows, choices: &impl Choices<'a>, zstd: &mut Zstd) -> Result<()> {
        self.check_nulls(rows.nulls)?;
        let (Rows { mut nulls, mut picks }, mut first) = (rows, 0);
        let mut ours = vec![NO_INDEX; if self.mode == Mode::Plain { 0 } else { choices.len() }];
        while first < rows.len() {
            let end = rows.len().min(first + PAGE_ROWS - self.draft.rows);
            let mut absent = nulls.partition_point(|row| (*row as usize) < end);
            let due = &picks[..end - first - absent];
            let taken = if self.mode == Mode::Plain {
                choices.append(due, &mut self.draft.plain, PAGE_BYTES)
            } else {
                self.push_indices(due, &mut ours, |pick| choices.get(pick))
            };
            if taken < due.len() {
                absent = nulls.iter().zip(first..).take_while(|(row, before)| **row as usize - before < taken).count();
            }
            let Draft { rows: drafted, nulls: drafted_nulls, .. } = &mut self.draft;
            drafted_nulls.extend(nulls[..absent].iter().map(|row| (*row as usize - first + *drafted) as u32));
            (nulls, picks, first, *drafted) =
                (&nulls[absent..], &picks[taken..], first + taken + absent, *drafted + taken + absent);
            if self.draft.rows >= PAGE_ROWS || self.draft.plain.len() >= PAGE_BYTES || self.is_dictionary_full() {
                self.end_page(zstd)?;
            }
        }
        Ok(())
    }

    /// Whether so many `values` have no more `entries`, of so many `bytes`, than a column whose dictionary just pays.
    fn would_pay(&self, values: usize, entries: usize, bytes: usize) -> bool {
        let fitting = self.limits.dictionary_bytes * entries / bytes.max(1);
        let most = fitting.min(self.limits.rows.max(self.draft.rows).max(values) / 2) as f64;
        entries as f64 <= most * -(-(values as f64) / most).exp_m1()
    }

    fn repeats_enough(&self) -> bool {
        self.would_pay(self.draft.indices.len(), self.dictionary.len(), self.dictionary.plain.len())
    }

    fn give_up_trial(&mut self, zstd: &mut Zstd) -> Result<()> {
        let (dictionary, draft) =
            (std::mem::replace(&mut self.dictionary, Dictionary::new(0)), std::mem::take(&mut self.draft));
        let entries = Entries::<WIDTH>::of(&dictionary.plain, dictionary.len())
            .ok_or_else(|| failed("a dictionary is cut short"))?;
        self.mode = Mode::Plain;
        self.add(Rows { nulls: &draft.nulls, picks: &draft.indices }, &entries, zstd)
    }

    fn describe_plain(&self, rows: usize, nulls: usize, plain: &[u8]) -> Contents {
        let bounds = if self.chunk.is_float() { None } else { values::bounds::<WIDTH>(values::split::<WIDTH>(plain)) };
        Contents::plain::<WIDTH>(rows, nulls, plain.len(), bounds)
    }

    fn levels(&self, rows: usize, nulls: &[u32]) -> Vec<u8> {
        let mut levels = Vec::new();
        if self.is_optional() {
            hybrid::put_levels(rows, nulls, &mut levels);
        }
        levels
    }

    fn end_page(&mut self, zstd: &mut Zstd) -> Result<()> {
        if self.mode == Mode::Trial && !self.draft.indices.is_empty() {
            if !self.repeats_enough() {
                return self.give_up_trial(zstd);
            }
            self.mode = Mode::Indexed;
        }
        let Draft { rows, nulls, mut plain, mut indices, bounds, text_bytes, .. } = std::mem::take(&mut self.draft);
        if rows == 0 {
            return Ok(());
        }
        let mut page = self.levels(rows, &nulls);
        let contents = if self.mode == Mode::Plain {
            page.extend_from_slice(&plain);
            self.describe_plain(rows, nulls.len(), &plain)
        } else {
            let width = self.dictionary.len().saturating_sub(1).max(1).ilog2() + 1;
            page.push(width as u8);
            hybrid::encode(&indices, width as usize, &mut page);
            self.has_indexed_pages = true;
            Contents { encoding: Encoding::RLE_DICTIONARY, rows, nulls: nulls.len(), text_bytes, bounds }
        };
        self.chunk.add(contents, zstd.compress(&page).map_err(failed)?, page.len()).map_err(failed)?;
        if self.is_dictionary_full() {
            self.mode = Mode::Plain;
        }
        plain.clear();
        indices.clear();
        self.draft = Draft { plain, indices, ..Draft::default() };
        Ok(())
    }
}

impl<const WIDTH: usize> Encode for Encoder<WIDTH> {
    fn add_array(&mut self, array: &ArrayRef, zstd: &mut Zstd) -> Result<()> {
        let (nulls, picks): (Vec<u32>, Vec<u32>) = match array.nulls() {
            Some(own) => ((!own.inner()).set_indices_u32().collect(), own.inner().set_indices_u32().collect()),
            None => (Vec::new(), (0..array.len() as u32).collect()),
        };
        let rows = Rows { nulls: &nulls, picks: &picks };
        if WIDTH == TEXT {
            return self.add(rows, &array.as_binary::<i32>(), zstd);
        }
        let data = array.to_data();
        let numbers = Entries::<WIDTH>::of(&data.buffers()[0][data.offset() * WIDTH..], array.len());
        self.add(rows, &numbers.ok_or_else(|| failed("a column is cut short"))?, zstd)
    }

    fn add_stored(
        &mut self,
        stored: &StoredChunk,
        staying: &BooleanBuffer,
        zstd: &mut Zstd,
        floats: &mut Floats,
    ) -> Result<()> {
        self.add_pages(stored, staying, zstd, floats)
    }

    fn size(&self) -> usize {
        self.chunk.size() + self.dictionary.plain.len() + self.draft.plain.len() + self.draft.indices.len()
    }

    fn bytes_in_memory(&self) -> usize {
        let Draft { plain, indices, .. } = &self.draft;
        self.chunk.size() + self.dictionary.bytes_in_memory() + plain.capacity() + 4 * indices.capacity()
    }

    fn close(mut self: Box<Self>, zstd: &mut Zstd) -> Result<(Bytes, ColumnCloseResult)> {
        self.limits.rows = self.draft.rows;
        if self.mode == Mode::Trial && (self.draft.indices.is_empty() || !self.repeats_enough()) {
            self.give_up_trial(zstd)?;
        }
        self.end_page(zstd)?;
        let (plain, num_values, mut dictionary) = (&self.dictionary.plain, self.dictionary.len() as u32, None);
        if self.has_indexed_pages {
            let buf = zstd.compress(plain).map_err(failed)?;
            dictionary = Some((
                Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false },
                plain.len(),
            ));
        }
        self.chunk.close(dictionary).map_err(failed)
    }
}
