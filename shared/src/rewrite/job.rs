//! The work of one core: a group of files in, their replacements out.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field};
use serde::{Deserialize, Serialize};

use super::feed::{Batch, Feed, select};
use super::masks::columns_for;
use super::rows::Reading;
use super::sink::Sink;
use super::zorder::{Sample, Slice};
use super::{Filter, Input, Replacement, Rewritable, Shape, failed};
use crate::Result;
use crate::context::Context;
use crate::sweep::refusal::Refusal;
use crate::workers::{cores, memory_mb};

const MB: u64 = 1 << 20;
const DEFAULT_TARGET: u64 = 128 * MB;
/// What a job holds besides the file that it writes: a row group coming in, and one going out.
const JOB_OVERHEAD: u64 = 192 * MB;
const PROCESS_OVERHEAD: u64 = 128 * MB;
const SLICE_BYTES: u64 = 256 * MB;

/// How large files get and how many are written at once, within the memory that there is.
#[derive(Clone, Copy)]
pub struct Budget {
    pub target: u64,
    pub workers: usize,
}

impl Budget {
    pub fn new(wanted: Option<u64>, sorts: bool) -> Self {
        let wanted = wanted.unwrap_or(DEFAULT_TARGET).clamp(MB, 1024 * MB);
        let Some(room) = memory_mb().map(|mb| mb.saturating_mul(MB).saturating_sub(PROCESS_OVERHEAD)) else {
            return Self { target: wanted, workers: cores().min(8) };
        };
        let overhead = JOB_OVERHEAD + if sorts { SLICE_BYTES } else { 0 };
        let target = wanted.min((room.saturating_sub(overhead) / 2).max(16 * MB));
        Self { target, workers: ((room / (2 * target + overhead)) as usize).clamp(1, cores()) }
    }
}

/// What a filter finds in a file.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Probe {
    pub rows: u64,
    pub matching: u64,
    /// The matching rows that no mask hides.
    pub visible: u64,
    pub hidden: u64,
}

pub struct Job {
    reading: Reading,
    inputs: Vec<Arc<Input>>,
    filter: Option<Arc<Filter>>,
    target: u64,
    folders: (String, Option<String>),
    /// Whether the matching rows are the ones to keep.
    pub inverted: bool,
    pub zorder: Vec<Vec<usize>>,
}

impl Job {
    pub fn new(
        ctx: &Context,
        table: &dyn Rewritable,
        shape: Arc<Shape>,
        inputs: Vec<Arc<Input>>,
        filter: Option<Arc<Filter>>,
        target: u64,
    ) -> Self {
        let reading =
            Reading { storage: ctx.storage.clone(), shape, only: None, batch_bytes: (target / 8).min(8 * MB) };
        let folders = inputs.first().map(|input| table.folders(input)).unwrap_or_default();
        Self { reading, inputs, filter, target, folders, inverted: false, zorder: Vec::new() }
    }

    fn feed(&self) -> Feed {
        Feed::new(self.reading.clone(), self.inputs.clone(), self.filter.clone())
    }

    /// Reads only the columns that the filter and the masks look at.
    pub async fn probe(mut self) -> Result<Probe> {
        let mut only: Vec<_> = self.filter.iter().flat_map(|filter| filter.columns()).collect();
        for input in &self.inputs {
            only.extend(columns_for(&self.reading.shape, input)?);
        }
        self.reading.only = Some(only);
        let (mut feed, mut probe) = (self.feed(), Probe::default());
        while let Some(Batch { visible, matching, .. }) = feed.next().await? {
            probe.rows += visible.len() as u64;
            probe.hidden += (visible.len() - visible.count_set_bits()) as u64;
            probe.matching += matching.count_set_bits() as u64;
            probe.visible += (&matching & &visible).count_set_bits() as u64;
        }
        Ok(probe)
    }

    fn staying(&self, batch: &Batch) -> BooleanBuffer {
        if self.inverted { &batch.visible & &batch.matching } else { &batch.visible & &!&batch.matching }
    }

    pub async fn run(self) -> Result<Replacement> {
        let shape = &self.reading.shape;
        let (data, written) = (shape.data_columns, shape.written_columns());
        let sink = |fields: Vec<_>, folder: &String| {
            Sink::new(self.reading.storage.clone(), fields.into(), folder.clone(), self.target)
        };
        let change_fields =
            [&shape.fields[..data], &[Arc::new(Field::new("_change_type", DataType::Utf8, true))]].concat();
        let mut changes = self.folders.1.as_ref().filter(|_| !self.inverted).map(|folder| sink(change_fields, folder));
        let mut outputs = sink(shape.fields[..written].to_vec(), &self.folders.0);
        let mut sample = (!self.zorder.is_empty()).then(|| Sample::new(self.zorder.clone()));

        let mut calendars = Vec::new();
        let (mut feed, mut kept_rows, mut deleted_rows) = (self.feed(), 0, 0);
        while let Some(batch) = feed.next().await? {
            let staying = self.staying(&batch);
            let going = &batch.visible & &!&staying;
            let deleted = going.count_set_bits();
            (kept_rows, deleted_rows) = (kept_rows + staying.count_set_bits() as u64, deleted_rows + deleted as u64);
            if let Some(changes) = changes.as_mut().filter(|_| deleted > 0) {
                let mut columns = select(&batch.columns[..data], going)?;
                columns.push(Arc::new(StringArray::from_iter_values(std::iter::repeat_n("delete", deleted))));
                changes.for_calendar(batch.calendar).write(columns, batch.share).await?;
            }
            let columns = select(&batch.columns[..written], staying)?;
            match &mut sample {
                Some(sample) => {
                    calendars.extend(batch.calendar.filter(|calendar| !calendars.contains(calendar)));
                    sample.add(&columns)?;
                }
                None => outputs.for_calendar(batch.calendar).write(columns, batch.share).await?,
            }
        }
        if let Some(sample) = sample {
            if calendars.len() > 1 {
                let what = "the Z-order of a partition that has dates before 1582 or times before 1900 from both Spark and another writer";
                return Err(Refusal::NotRewritable(what.into()).into());
            }
            self.write_in_order(sample, outputs.for_calendar(calendars.pop())).await?;
        }

        let outputs = outputs.finish().await?;
        if outputs.iter().map(|output| output.rows).sum::<u64>() != kept_rows {
            return Err(failed("the new files do not have as many rows as were to stay"));
        }
        let changes = if let Some(changes) = changes { changes.finish().await? } else { Vec::new() };
        Ok(Replacement { inputs: self.inputs, outputs, changes, deleted_rows, ..Replacement::default() })
    }

    /// The inputs are read once more for each slice.
    async fn write_in_order(&self, sample: Sample, sink: &mut Sink) -> Result<()> {
        let (curve, starts) = sample.finish(SLICE_BYTES.min(8 * self.target));
        let mut written = 0;
        for (index, start) in starts.iter().enumerate() {
            let is_inside = |key| key >= *start && starts.get(index + 1).is_none_or(|end| key < *end);
            let (mut feed, mut slice, mut first) = (self.feed(), Slice::default(), 0);
            while let Some(batch) = feed.next().await? {
                let columns: Vec<ArrayRef> =
                    select(&batch.columns[..self.reading.shape.written_columns()], self.staying(&batch))?;
                let keys = curve.keys(&columns, first)?;
                first += keys.len() as u64;
                let (inside, number) = (keys.iter().map(|key| is_inside(*key)).collect(), slice.batches.len());
                slice.batches.push(select(&columns, inside)?);
                slice.keys.extend(keys.into_iter().filter(|key| is_inside(*key)).zip((0..).map(|row| (number, row))));
            }
            curve.write(slice, sink, self.reading.batch_bytes, &mut written).await?;
        }
        Ok(())
    }
}
