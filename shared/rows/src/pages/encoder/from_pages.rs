//! Takes values from an input's pages, and keeps the compressed bytes of a page that would come out as it is.

use arrow_buffer::BooleanBuffer;
use bytes::Bytes;
use lakesweep_core::Result;

use super::{Encoder, Mode, Rows};
use crate::failed;
use crate::metrics::Floats;
use crate::pages::chunk::Contents;
use crate::pages::frame::{Zstd, with_prefix};
use crate::pages::stored::{Indexed, PackedColumn, PlainPage, StoredChunk, are_in_turn};
use crate::pages::values::{self, Choices, Entries};

/// A smaller page would compress better together with others, and tells little of how often values repeat.
const SMALLEST_KEPT: usize = 32 << 10;

/// The nulls and the picks of the rows that are `staying`, as in [`Rows`].
fn sifted(nulls: Vec<u32>, picks: Vec<u32>, staying: &BooleanBuffer) -> (Vec<u32>, Vec<u32>) {
    if staying.count_set_bits() == staying.len() {
        return (nulls, picks);
    }
    let (mut kept_nulls, mut kept_picks, mut passed) = (Vec::new(), Vec::with_capacity(picks.len()), 0);
    let mut nulls_before = |row: usize| {
        passed += nulls[passed..].iter().take_while(|null| (**null as usize) < row).count();
        passed
    };
    for (start, end) in staying.set_slices() {
        let (first, last, gone) = (nulls_before(start), nulls_before(end), start - kept_nulls.len() - kept_picks.len());
        kept_nulls.extend(nulls[first..last].iter().map(|row| row - gone as u32));
        kept_picks.extend_from_slice(&picks[start - first..end - last]);
    }
    (kept_nulls, kept_picks)
}

fn distinct(picks: &[u32], choices: usize) -> usize {
    let mut is_picked = vec![false; choices];
    picks.iter().for_each(|pick| is_picked[*pick as usize] = true);
    is_picked.into_iter().filter(|own| *own).count()
}

impl<const WIDTH: usize> Encoder<WIDTH> {
    /// A page with its unpacked size, from a frame that holds `size` bytes of values and nothing else.
    fn behind_levels(&self, rows: usize, nulls: &[u32], frame: &Bytes, size: usize) -> Option<(Bytes, usize)> {
        let levels = self.levels(rows, nulls);
        Some((if levels.is_empty() { frame.clone() } else { with_prefix(&levels, frame)? }, levels.len() + size))
    }

    /// Adds a page that is compressed already. `plain` are its values, and `size` is all that it unpacks to.
    fn keep(&mut self, rows: Rows, plain: &[u8], (page, size): (Bytes, usize), zstd: &mut Zstd) -> Result<()> {
        self.check_nulls(rows.nulls)?;
        self.end_page(zstd)?;
        self.chunk.add(self.describe_plain(rows.len(), rows.nulls.len(), plain), page, size).map_err(failed)
    }

    /// Answers whether it could keep the frame.
    fn keep_packed(&mut self, column: PackedColumn, zstd: &mut Zstd) -> Result<bool> {
        let PackedColumn { frame, size, rows, nulls, bounds } = column;
        let may_be_plain = self.mode == Mode::Plain || (self.mode == Mode::Trial && self.draft.rows == 0);
        let page = (may_be_plain && size >= SMALLEST_KEPT).then(|| self.behind_levels(rows, &nulls, frame, size));
        let Some((page, page_size)) = page.flatten() else { return Ok(false) };
        self.mode = Mode::Plain;
        self.check_nulls(&nulls)?;
        self.end_page(zstd)?;
        let contents = Contents::plain::<WIDTH>(rows, nulls.len(), size, Some(bounds.clone()));
        self.chunk.add(contents, page, page_size).map(|()| true).map_err(failed)
    }

    fn count_floats(&self, rows: Rows, entries: &Entries<WIDTH>, floats: &mut Floats) {
        if self.chunk.is_float() {
            floats.add(rows.nulls.len(), rows.picks.iter().map(|pick| values::float(entries.get(*pick))));
        }
    }

    /// An input's dictionary shows what a trial would, without a value being looked up. In a large chunk a trial costs
    /// little, and also sees the values that repeat from one input to the next.
    fn hardly_repeats(&self, rows: Rows, entries: &Entries<WIDTH>) -> bool {
        let picked = distinct(rows.picks, entries.len());
        let bytes = entries.plain.len() * picked / entries.len().max(1);
        8 * rows.len() >= self.limits.rows && bytes >= SMALLEST_KEPT && !self.would_pay(rows.picks.len(), picked, bytes)
    }

    /// `frame` has the entries, if it may be kept.
    fn add_indexed(
        &mut self,
        rows: Rows,
        entries: &Entries<WIDTH>,
        frame: Option<&Bytes>,
        zstd: &mut Zstd,
    ) -> Result<()> {
        // If no value repeats, the dictionary is the column, and lacks only the nulls to be a page of it.
        let frame = frame.filter(|_| entries.plain.len() >= SMALLEST_KEPT && are_in_turn(rows.picks, entries.len()));
        if self.mode == Mode::Trial && self.draft.rows == 0 && (frame.is_some() || self.hardly_repeats(rows, entries)) {
            self.mode = Mode::Plain;
        }
        let frame = frame.filter(|_| self.mode == Mode::Plain);
        match frame.and_then(|frame| self.behind_levels(rows.len(), rows.nulls, frame, entries.plain.len())) {
            Some(page) => self.keep(rows, entries.plain, page, zstd),
            None => self.add(rows, entries, zstd),
        }
    }

    pub(super) fn add_pages(
        &mut self,
        stored: &StoredChunk,
        staying: &BooleanBuffer,
        zstd: &mut Zstd,
        floats: &mut Floats,
    ) -> Result<()> {
        let (may_keep, mut room, mut first) = (zstd.keeps_frames && stored.is_zstd, Vec::new(), 0);
        if may_keep
            && let Some(column) = stored.packed_column::<WIDTH>(zstd)
            && self.keep_packed(column, zstd)?
        {
            return Ok(());
        }
        if let Some(Indexed { packed_entries, entries, is_exact, rows, nulls, indices }) =
            stored.indexed(zstd, &mut room)?
        {
            let (nulls, picks) = sifted(nulls, indices, &staying.slice(0, rows));
            first = rows;
            let rows = Rows { nulls: &nulls, picks: &picks };
            self.count_floats(rows, &entries, floats);
            self.add_indexed(rows, &entries, (may_keep && is_exact).then_some(packed_entries), zstd)?;
        }
        for page in &stored.plain {
            let PlainPage { nulls, values, exact_size } = stored.read_plain(page, zstd, &mut room)?;
            let (nulls, picks) = sifted(nulls, (0..values.len() as u32).collect(), &staying.slice(first, page.count));
            first += page.count;
            let rows = Rows { nulls: &nulls, picks: &picks };
            self.count_floats(rows, &values, floats);
            let is_wanted = may_keep && page.is_compressed && self.mode == Mode::Plain && rows.len() == page.count;
            let kept =
                exact_size.filter(|size| is_wanted && *size >= SMALLEST_KEPT).and_then(|size| match page.levels {
                    None if stored.is_optional => self.is_optional().then(|| (page.bytes.clone(), size)),
                    _ => self.behind_levels(rows.len(), rows.nulls, &page.bytes, size),
                });
            match kept {
                Some(kept) => self.keep(rows, values.plain, kept, zstd)?,
                None => self.add(rows, &values, zstd)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_that_stay_keep_their_values_and_their_nulls() {
        let mut dice = fastrand::Rng::with_seed(1);
        let apart = |rows: &[Option<u32>]| {
            let nulls = (0..).zip(rows).filter(|(_, value)| value.is_none()).map(|(row, _)| row);
            (nulls.collect::<Vec<u32>>(), rows.iter().flatten().copied().collect::<Vec<_>>())
        };
        for _ in 0..2000 {
            let (filled, stays) = (dice.f32() * 1.2, dice.f32() * 1.2);
            let rows: Vec<_> = (0..dice.u32(..40)).map(|row| (dice.f32() < filled).then_some(row)).collect();
            let staying = BooleanBuffer::collect_bool(rows.len(), |_| dice.f32() < stays);
            let (nulls, picks) = apart(&rows);
            assert_eq!(
                sifted(nulls, picks, &staying),
                apart(&Vec::from_iter(staying.set_indices().map(|row| rows[row])))
            );
        }
    }
}
