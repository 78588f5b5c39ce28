//! The rows of several files in order, each marked as visible or not, and as matching a filter or not.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::FilterBuilder;
use tokio::task::JoinHandle;

use super::calendar::Calendar;
use super::masks::{Loaded, Sieve};
use super::rows::{Reading, Rows};
use super::{Filter, Input, failed};
use crate::Result;

const FILES_AHEAD: usize = 4;

pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub visible: BooleanBuffer,
    pub matching: BooleanBuffer,
    /// How much of the input has been read, from 0 to 1.
    pub share: f64,
    /// Set if it has dates or times so early that the calendar makes a difference.
    pub calendar: Option<Calendar>,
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
    bytes_read: u64,
    bytes: u64,
}

impl Feed {
    pub fn new(reading: Reading, inputs: Vec<Arc<Input>>, filter: Option<Filter>) -> Self {
        let bytes = inputs.iter().map(|input| input.size).sum();
        Self {
            reading,
            filter,
            waiting: inputs.into_iter(),
            opening: VecDeque::new(),
            current: None,
            loaded: Loaded::default(),
            bytes_read: 0,
            bytes,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some((file, sieve)) = &mut self.current {
                let first = file.read;
                if let Some(columns) = file.next().await? {
                    let rows = (file.read - first) as usize;
                    let matching = self.filter.as_ref().map(|filter| filter.matches(&columns, rows)).transpose()?;
                    let of_file = file.input.size as f64 * file.read as f64 / file.total.max(1) as f64;
                    return Ok(Some(Batch {
                        visible: sieve.visible(&columns, first, rows)?,
                        matching: matching.unwrap_or_else(|| BooleanBuffer::new_unset(rows)),
                        share: (self.bytes_read as f64 + of_file) / self.bytes.max(1) as f64,
                        calendar: file.early_dates.clone(),
                        columns,
                    }));
                }
                self.bytes_read += file.input.size;
                self.current = None;
            }
            while self.opening.len() < FILES_AHEAD
                && let Some(input) = self.waiting.next()
            {
                self.opening.push_back(tokio::spawn(self.reading.clone().open(input)));
            }
            let Some(opening) = self.opening.pop_front() else { return Ok(None) };
            let file = opening.await??;
            let sieve = self.loaded.sieve(&self.reading, &file.input).await?;
            self.current = Some((file, sieve));
        }
    }
}
