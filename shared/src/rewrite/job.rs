//! The work of one core: a group of files in, their replacements out.

use std::sync::Arc;

use arrow_array::BinaryArray;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::curve::{Curve, Sample};
use super::feed::{Batch, Feed, select};
use super::masks::columns_for;
use super::order::{Order, sort_keys};
use super::rows::Reading;
use super::sink::{Destination, Sink};
use super::sorter::Sorter;
use super::{Filter, Input, Layout, Replacement, Rewritable, Shape, failed};
use crate::Result;
use crate::context::Context;
use crate::storage::Protection;
use crate::workers::{cores, memory_mb};

const MB: u64 = 1 << 20;
const DEFAULT_TARGET: u64 = 128 * MB;
/// What a job holds besides the parts that it is storing: a row group coming in, and one going out.
const JOB_OVERHEAD: u64 = 192 * MB;
const PROCESS_OVERHEAD: u64 = 128 * MB;
/// The rows that a sort keeps in memory.
const SORT_BYTES: u64 = 256 * MB;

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
        let overhead = JOB_OVERHEAD + if sorts { SORT_BYTES } else { 0 };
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
    filter: Option<Filter>,
    target: u64,
    folders: (String, Option<String>),
    /// Whether the matching rows are the ones to keep.
    pub inverted: bool,
    pub layout: Option<Arc<Layout>>,
    /// That of the inputs.
    pub protection: Protection,
}

impl Job {
    pub fn new(
        ctx: &Context,
        table: &dyn Rewritable,
        shape: Arc<Shape>,
        inputs: Vec<Arc<Input>>,
        filter: Option<Filter>,
        target: u64,
    ) -> Self {
        let reading =
            Reading { storage: ctx.storage.clone(), shape, only: None, batch_bytes: (target / 8).min(8 * MB) };
        let folders = inputs.first().map(|input| table.folders(input)).unwrap_or_default();
        Self {
            reading,
            inputs,
            filter,
            target,
            folders,
            inverted: false,
            layout: None,
            protection: Protection::default(),
        }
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

    fn sink(&self, fields: &[FieldRef], folder: &str) -> Sink {
        let (rows, bytes) =
            self.inputs.iter().fold((0, 0), |(rows, bytes), own| (rows + own.rows.unwrap_or(0), bytes + own.size));
        let mark = self.layout.as_ref().map(|layout| format!("o{:08x}-", layout.mark())).unwrap_or_default();
        Sink::new(Destination {
            storage: self.reading.storage.clone(),
            fields: fields.into(),
            stem: format!("{folder}/lakesweep-{mark}"),
            target: self.target,
            encoding: self.reading.shape.encoding.clone(),
            protection: self.protection.clone(),
            rows_per_file: rows / (bytes / self.target).max(1),
        })
    }

    /// Reads only the curve's columns.
    async fn curve(&self, paths: &[Vec<usize>]) -> Result<Curve> {
        let reading = Reading { only: Some(paths.iter().map(|path| path[0]).collect()), ..self.reading.clone() };
        let unmasked = self.inputs.iter().map(|input| Arc::new(Input { masks: Vec::new(), ..Input::clone(input) }));
        let (mut feed, mut sample) = (Feed::new(reading, unmasked.collect(), None), Sample::new(paths.to_vec()));
        while let Some(batch) = feed.next().await? {
            sample.add(&batch.columns)?;
        }
        Ok(sample.finish())
    }

    pub async fn run(self) -> Result<Replacement> {
        let shape = &self.reading.shape;
        let (data, written) = (shape.data_columns, shape.written_columns());
        let change_fields =
            [&shape.fields[..data], &[Arc::new(Field::new("_change_type", DataType::Utf8, true))]].concat();
        let mut changes =
            self.folders.1.as_ref().filter(|_| !self.inverted).map(|folder| self.sink(&change_fields, folder));
        let mut outputs = self.sink(&shape.fields[..written], &self.folders.0);
        let order = self.layout.as_ref().map(|layout| &layout.order);
        let curve = if let Some(Order::Curve(paths)) = order { Some(self.curve(paths).await?) } else { None };
        let mut sorters = Sorters::new(SORT_BYTES.min(16 * self.target) as usize);

        let (mut feed, mut kept_rows, mut deleted_rows) = (self.feed(), 0, 0);
        while let Some(batch) = feed.next().await? {
            let staying = self.staying(&batch);
            let going = &batch.visible & &!&staying;
            let deleted = going.count_set_bits();
            (kept_rows, deleted_rows) = (kept_rows + staying.count_set_bits() as u64, deleted_rows + deleted as u64);
            if let Some(changes) = changes.as_mut().filter(|_| deleted > 0) {
                let mut columns = select(&batch.columns[..data], going)?;
                columns.push(Arc::new(BinaryArray::from_iter_values(std::iter::repeat_n("delete", deleted))));
                changes.for_calendar(&batch.calendar).write(columns, batch.share).await?;
            }
            let columns = select(&batch.columns[..written], staying)?;
            let keys = match (order, &curve) {
                (Some(Order::Sorted(keys)), _) => sort_keys(keys, &columns)?,
                (_, Some(curve)) => curve.keys(&columns)?,
                _ => {
                    outputs.for_calendar(&batch.calendar).write(columns, batch.share).await?;
                    continue;
                }
            };
            sorters.of(batch.calendar).add(columns, keys)?;
        }
        drop(feed);
        for (calendar, sorter) in sorters.all {
            let (sink, rows, mut done) = (outputs.for_calendar(&calendar), sorter.rows as f64, 0);
            for columns in sorter.finish()? {
                let columns = columns?;
                done += columns[0].len();
                sink.write(columns, done as f64 / rows).await?;
            }
        }

        let outputs = outputs.finish().await?;
        if outputs.iter().map(|output| output.rows).sum::<u64>() != kept_rows {
            return Err(failed("the new files do not have as many rows as were to stay"));
        }
        let changes = if let Some(changes) = changes { changes.finish().await? } else { Vec::new() };
        Ok(Replacement { inputs: self.inputs, outputs, changes, deleted_rows, layout: self.layout, revived: false })
    }
}

/// Early dates of different calendars cannot share a file, so they are sorted apart.
struct Sorters {
    room: usize,
    all: Vec<(Option<Calendar>, Sorter)>,
}

impl Sorters {
    fn new(room: usize) -> Self {
        Self { room, all: Vec::new() }
    }

    fn of(&mut self, calendar: Option<Calendar>) -> &mut Sorter {
        let fits = |(own, _): &(Option<Calendar>, _)| calendar.is_none() || own.is_none() || *own == calendar;
        let position = self.all.iter().position(fits).unwrap_or_else(|| {
            self.all.push((None, Sorter::new(self.room)));
            self.all.len() - 1
        });
        let (own, sorter) = &mut self.all[position];
        *own = own.take().or(calendar);
        sorter
    }
}
