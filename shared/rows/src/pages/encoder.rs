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
use super::dictionary::{BLOCK, Dictionary, NO_INDEX};
use super::frame::{Zstd, with_prefix};
use super::stored::{Indexed, PlainPage, StoredChunk};
use super::values::{self, Entries, TEXT};
use super::{hybrid, null_in_required};
use crate::encoding::PAGE_BYTES;
use crate::failed;
use crate::metrics::{Bounds, Floats, wider};

const PAGE_ROWS: usize = 20_000;
/// A smaller page would compress better together with others.
const SMALLEST_KEPT: usize = 32 << 10;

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

/// Rows that are to be added.
#[derive(Clone, Copy)]
struct Rows<'a> {
    /// The positions of those that have no value.
    nulls: &'a [u32],
    /// For each of the others, which of so many `choices` it has.
    picks: &'a [u32],
    choices: usize,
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

    /// Answers with how many fit in the page.
    fn push_plain<'a>(&mut self, picks: &[u32], value: impl Fn(u32) -> &'a [u8]) -> usize {
        let mut plain = std::mem::take(&mut self.draft.plain);
        let last = picks.iter().position(|pick| {
            values::append::<WIDTH>(value(*pick), &mut plain);
            plain.len() >= PAGE_BYTES
        });
        self.draft.plain = plain;
        last.map_or(picks.len(), |last| last + 1)
    }

    /// Answers with how many fit in the dictionary. `ours` has the index there of each choice that has one.
    fn push_indices<'a>(&mut self, picks: &[u32], ours: &mut [u32], value: impl Fn(u32) -> &'a [u8]) -> usize {
        let (draft, mut new_here) = (&mut self.draft, Vec::new());
        let before = draft.indices.len();
        for block in picks.chunks(BLOCK) {
            let block = &block[..self.dictionary.intern(block, ours, &value)];
            draft.indices.extend(block.iter().map(|pick| ours[*pick as usize]));
            draft.named.resize(self.dictionary.len().div_ceil(64), 0);
            let (mut firsts, mut count) = ([0; BLOCK + 1], 0);
            for pick in block {
                let (word, bit) =
                    (&mut draft.named[ours[*pick as usize] as usize / 64], 1 << (ours[*pick as usize] % 64));
                firsts[count] = *pick;
                count += usize::from(*word & bit == 0);
                *word |= bit;
            }
            new_here.extend_from_slice(&firsts[..count]);
            if self.dictionary.is_full() {
                break;
            }
        }
        let taken = draft.indices.len() - before;
        if WIDTH == TEXT {
            draft.text_bytes += picks[..taken].iter().map(|pick| value(*pick).len()).sum::<usize>();
        }
        if !self.chunk.is_float() {
            let bounds = values::bounds::<WIDTH>(new_here.into_iter().map(value));
            draft.bounds = draft.bounds.take().into_iter().chain(bounds).reduce(wider);
        }
        taken
    }

    fn is_dictionary_full(&self) -> bool {
        self.mode != Mode::Plain && self.dictionary.is_full()
    }

    /// A choice that no row picks is left behind.
    fn add<'a>(&mut self, rows: Rows, zstd: &mut Zstd, value: impl Fn(u32) -> &'a [u8]) -> Result<()> {
        self.check_nulls(rows.nulls)?;
        let (Rows { mut nulls, mut picks, choices }, mut first) = (rows, 0);
        let mut ours = vec![NO_INDEX; if self.mode == Mode::Plain { 0 } else { choices }];
        while first < rows.len() {
            let end = rows.len().min(first + PAGE_ROWS - self.draft.rows);
            let mut absent = nulls.partition_point(|row| (*row as usize) < end);
            let due = &picks[..end - first - absent];
            let taken = if self.mode == Mode::Plain {
                self.push_plain(due, &value)
            } else {
                self.push_indices(due, &mut ours, &value)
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

    fn add_entries(&mut self, nulls: &[u32], picks: &[u32], entries: &Entries<WIDTH>, zstd: &mut Zstd) -> Result<()> {
        self.add(Rows { nulls, picks, choices: entries.len() }, zstd, |pick| entries.get(pick))
    }

    /// Whether the trial has met no more values than it would in a column whose dictionary just pays.
    fn repeats_enough(&self) -> bool {
        let (entries, values) = (self.dictionary.len(), self.draft.indices.len() as f64);
        let fitting = self.limits.dictionary_bytes * entries / self.dictionary.plain.len().max(1);
        let most = fitting.min(self.limits.rows.max(self.draft.rows) / 2) as f64;
        entries as f64 <= most * -(-values / most).exp_m1()
    }

    fn give_up_trial(&mut self, zstd: &mut Zstd) -> Result<()> {
        let (dictionary, draft) =
            (std::mem::replace(&mut self.dictionary, Dictionary::new(0)), std::mem::take(&mut self.draft));
        let entries =
            Entries::of(&dictionary.plain, dictionary.len()).ok_or_else(|| failed("a dictionary is cut short"))?;
        self.mode = Mode::Plain;
        self.add_entries(&draft.nulls, &draft.indices, &entries, zstd)
    }

    fn describe_plain(&self, rows: usize, nulls: usize, plain: &[u8]) -> Contents {
        let text_bytes = if WIDTH == TEXT { plain.len() - 4 * (rows - nulls) } else { 0 };
        let bounds = if self.chunk.is_float() { None } else { values::bounds::<WIDTH>(values::split::<WIDTH>(plain)) };
        Contents { encoding: Encoding::PLAIN, rows, nulls, text_bytes, bounds }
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
        let wants_plain = self.mode == Mode::Plain || (self.mode == Mode::Trial && self.draft.rows == 0);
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
            return self.keep((*rows, nulls), entries.plain, page, zstd);
        }
        self.add_entries(nulls, indices, entries, zstd)
    }
}

impl<const WIDTH: usize> Encode for Encoder<WIDTH> {
    fn add_array(&mut self, array: &ArrayRef, zstd: &mut Zstd) -> Result<()> {
        let (nulls, picks): (Vec<u32>, Vec<u32>) = match array.nulls() {
            Some(own) => ((!own.inner()).set_indices_u32().collect(), own.inner().set_indices_u32().collect()),
            None => (Vec::new(), (0..array.len() as u32).collect()),
        };
        let rows = Rows { nulls: &nulls, picks: &picks, choices: array.len() };
        if WIDTH == TEXT {
            let (ends, bytes) = (array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().value_data());
            return self.add(rows, zstd, |row| &bytes[ends[row as usize] as usize..ends[row as usize + 1] as usize]);
        }
        let data = array.to_data();
        let numbers = Entries::of(&data.buffers()[0][data.offset() * WIDTH..], array.len());
        self.add_entries(&nulls, &picks, &numbers.ok_or_else(|| failed("a column is cut short"))?, zstd)
    }

    fn add_stored(&mut self, stored: &StoredChunk, zstd: &mut Zstd, floats: &mut Floats) -> Result<()> {
        let (may_keep, mut room) = (zstd.keeps_frames && stored.is_zstd, Vec::new());
        if let Some(indexed) = stored.indexed::<WIDTH>(zstd, &mut room)? {
            if self.chunk.is_float() {
                let numbers = indexed.indices.iter().map(|index| values::float(indexed.entries.get(*index)));
                floats.add(indexed.nulls.len(), numbers);
            }
            self.add_indexed(&indexed, may_keep, zstd)?;
        }
        for page in &stored.plain {
            let PlainPage { nulls, values, exact_size } = stored.read_plain::<WIDTH>(page, zstd, &mut room)?;
            if self.chunk.is_float() {
                floats.add(nulls.len(), values::split::<WIDTH>(values.plain).map(values::float));
            }
            let is_wanted =
                |size: &usize| may_keep && page.is_compressed && self.mode == Mode::Plain && *size >= SMALLEST_KEPT;
            let kept = exact_size.filter(is_wanted).and_then(|size| match page.levels {
                None if stored.is_optional => self.is_optional().then(|| (page.bytes.clone(), size)),
                _ => self.behind_levels((page.count, &nulls), &page.bytes, size),
            });
            match kept {
                Some(kept) => self.keep((page.count, &nulls), values.plain, kept, zstd)?,
                None => self.add_entries(&nulls, &Vec::from_iter(0..values.len() as u32), &values, zstd)?,
            }
        }
        Ok(())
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
