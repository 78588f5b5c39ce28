//! The rows of several files in order, each marked as visible or not, and as matching a filter or not.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::FilterBuilder;
use lakesweep_core::Result;
use roaring::RoaringTreemap;
use tokio::task::JoinHandle;

use crate::calendar::Calendar;
use crate::many_keys::hidden_rows;
use crate::masks::{Loaded, Sieve};
use crate::paged::StoredColumns;
use crate::rows::{Reading, Rows};
use crate::{Filter, Input, failed};

const FILES_AHEAD: usize = 4;

/// Which of a job's inputs a row is in, and its position there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub input: usize,
    pub row: u64,
}

pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub visible: BooleanBuffer,
    pub matching: BooleanBuffer,
    pub from: Place,
    pub row_group: usize,
    /// The share of its file's rows that lies before its end.
    pub share_of_file: f64,
    /// Set if it has dates or times so early that the calendar makes a difference.
    pub calendar: Option<Calendar>,
    /// The columns of its row group that come as pages. They hold nothing here.
    pub stored: Option<Arc<StoredColumns>>,
    pub ends_row_group: bool,
}

pub fn select(columns: &[ArrayRef], rows: BooleanBuffer) -> Result<Vec<ArrayRef>> {
    if rows.count_set_bits() == rows.len() {
        return Ok(columns.to_vec());
    }
    let filter = FilterBuilder::new(&BooleanArray::new(rows, None)).optimize().build();
    columns.iter().map(|column| filter.filter(column).map_err(failed)).collect()
}

pub struct Feed {
    reading: Reading,
    filter: Option<Filter>,
    waiting: std::vec::IntoIter<Arc<Input>>,
    opening: VecDeque<JoinHandle<Result<Rows>>>,
    current: Option<(Rows, Sieve)>,
    loaded: Loaded,
    /// For each input, if its masks have been applied beforehand.
    hidden: Option<Vec<RoaringTreemap>>,
    /// How many inputs have been read to their end.
    done: usize,
}

impl Feed {
    pub fn new(reading: Reading, inputs: Vec<Arc<Input>>, filter: Option<Filter>) -> Self {
        Self {
            reading,
            filter,
            waiting: inputs.into_iter(),
            opening: VecDeque::new(),
            current: None,
            loaded: Loaded::default(),
            hidden: None,
            done: 0,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Batch>> {
        if self.done == 0 && self.current.is_none() {
            self.hidden = Box::pin(hidden_rows(&self.reading, self.waiting.as_slice())).await?;
        }
        loop {
            if let Some((file, sieve)) = &mut self.current {
                if let Some(columns) = file.next().await? {
                    let rows = columns.first().map_or(0, |column| column.len());
                    let first = file.read - rows as u64;
                    let is_intact = file.stored.as_ref().is_some_and(|stored| !stored.loses_rows);
                    let filter = self.filter.as_ref().filter(|_| !is_intact);
                    let matching = filter.map(|filter| filter.matches(&columns, rows)).transpose()?;
                    let visible = if is_intact {
                        BooleanBuffer::new_set(rows)
                    } else {
                        sieve.visible(&self.loaded, &columns, first, rows)?
                    };
                    return Ok(Some(Batch {
                        visible,
                        stored: file.stored.clone(),
                        ends_row_group: file.is_at_end_of_row_group(),
                        matching: matching.unwrap_or_else(|| BooleanBuffer::new_unset(rows)),
                        from: Place { input: self.done, row: first },
                        row_group: file.row_group,
                        share_of_file: file.read as f64 / file.total as f64,
                        calendar: file.early_dates.clone(),
                        columns,
                    }));
                }
                self.done += 1;
                self.current = None;
            }
            while self.opening.len() < FILES_AHEAD
                && let Some(input) = self.waiting.next()
            {
                self.opening.push_back(tokio::spawn(self.reading.clone().open(input)));
            }
            let Some(opening) = self.opening.pop_front() else { return Ok(None) };
            let file = opening.await??;
            let sieve = match &mut self.hidden {
                Some(hidden) => Sieve::of_positions(std::mem::take(&mut hidden[self.done])),
                None => self.loaded.sieve(&self.reading, &file.input).await?,
            };
            self.current = Some((file, sieve));
        }
    }
}
