//! The work of one core: a group of files in, their replacements out.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{BinaryArray, UInt64Array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Field, FieldRef};
use futures::future::try_join_all;
use lakesweep_core::storage::{NewFile, Protection};
use lakesweep_core::{Result, Storage};
use serde::{Deserialize, Serialize};

use crate::budget::MB;
use crate::calendar::Calendar;
use crate::curve::{Curve, Sample};
use crate::feed::{Batch, Feed, Place, select};
use crate::files::Paging;
use crate::masks::columns_for;
use crate::order::{Order, sort_keys};
use crate::rows::Reading;
use crate::sink::{Destination, Sink, Spent};
use crate::sorter::Sorter;
use crate::stored_schema::parquet_schema;
use crate::trail::Spool;
use crate::verbatim::{self, Stored, Touched};
use crate::{Filter, Input, Layout, Masks, Replacement, Shape, failed};

/// A sort merges its batches, and fewer take less time.
const SORTED_BATCH_ROWS: u64 = 1 << 15;

/// What a filter finds in a file.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Probe {
    pub rows: u64,
    pub matching: u64,
    /// The matching rows that no mask hides.
    pub visible: u64,
    pub hidden: u64,
    /// `None` where that was not noted.
    pub touched: Option<Touched>,
}

pub struct Job {
    reading: Reading,
    inputs: Vec<Arc<Input>>,
    filter: Option<Filter>,
    target: u64,
    /// That of the new files, and that of the change feed if the table has one.
    folders: (String, Option<String>),
    /// Whether the matching rows are the ones to keep.
    pub inverted: bool,
    pub layout: Option<Arc<Layout>>,
    /// The memory that a layout's sort may take.
    pub sort_bytes: u64,
    /// That of the inputs.
    pub protection: Protection,
    /// For each input, the row groups that lose rows, if that is known. The others may be copied.
    pub touched: Vec<Option<Touched>>,
    /// Whether it is a compaction. Another job too makes small row groups larger, if it has several inputs.
    pub merges: bool,
    /// Set if the commit must know where each row has gone.
    pub spool: Option<Arc<Spool>>,
    pub spent: Spent,
}

impl Job {
    pub fn new(
        storage: Arc<dyn Storage>,
        shape: Arc<Shape>,
        inputs: Vec<Arc<Input>>,
        filter: Option<Filter>,
        target: u64,
        folders: (String, Option<String>),
    ) -> Self {
        let reading = Reading::new(storage, shape, (target / 8).min(8 * MB));
        Self {
            reading,
            inputs,
            filter,
            target,
            folders,
            inverted: false,
            layout: None,
            sort_bytes: 0,
            protection: Protection::default(),
            touched: Vec::new(),
            merges: false,
            spool: None,
            spent: Spent::default(),
        }
    }

    fn feed(&self, inputs: Vec<Arc<Input>>) -> Feed {
        Feed::new(self.reading.clone(), inputs, self.filter.clone())
    }

    /// Reads only the columns that the filter and the masks look at.
    pub async fn probe(mut self) -> Result<Probe> {
        let mut only: Vec<_> = self.filter.iter().flat_map(|filter| filter.columns()).collect();
        for input in &self.inputs {
            only.extend(columns_for(&self.reading.shape, input)?);
        }
        self.reading.only = Some(only);
        let (mut feed, mut probe) =
            (self.feed(self.inputs.clone()), Probe { touched: Some(Touched::default()), ..Probe::default() });
        while let Some(Batch { visible, matching, row_group, .. }) = feed.next().await? {
            if visible.count_set_bits() < visible.len() || matching.count_set_bits() > 0 {
                probe.touched.get_or_insert_default().add(row_group);
            }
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

    fn destination(&self, fields: &[FieldRef], folder: &str) -> Destination {
        let (rows, bytes) =
            self.inputs.iter().fold((0, 0), |(rows, bytes), own| (rows + own.rows.unwrap_or(0), bytes + own.size));
        let mark = self.layout.as_ref().map(|layout| format!("o{:08x}-", layout.mark())).unwrap_or_default();
        let encoding = self.reading.shape.encoding.clone();
        let is_curve = self.layout.as_ref().is_some_and(|layout| matches!(layout.order, Order::Curve(_)));
        Destination {
            storage: self.reading.storage.clone(),
            fields: fields.into(),
            stem: format!("{folder}/lakesweep-{mark}"),
            target: self.target,
            encoding: if is_curve { encoding.for_a_curve() } else { encoding },
            protection: self.protection.clone(),
            rows_per_file: rows / (bytes / self.target).max(1),
            bytes_per_file: bytes.min(self.target),
            has_page_index: true,
            spool: None,
            spent: self.spent.clone(),
        }
    }

    /// Reads only the curve's columns.
    async fn curve(&self, paths: &[Vec<usize>]) -> Result<Curve> {
        let reading = Reading { only: Some(paths.iter().map(|path| path[0]).collect()), ..self.reading.clone() };
        let unmasked =
            self.inputs.iter().map(|input| Arc::new(Input { masks: Masks::default(), ..Input::clone(input) }));
        let (mut feed, mut sample) = (Feed::new(reading, unmasked.collect(), None), Sample::new(paths.to_vec()));
        while let Some(batch) = feed.next().await? {
            sample.add(&batch.columns)?;
        }
        Ok(sample.finish())
    }

    /// The row groups that can be copied, in order, and the inputs with those left out.
    async fn copies(&self) -> Result<(VecDeque<(Place, Stored)>, Vec<Arc<Input>>)> {
        let (shape, mut copies, mut inputs) = (&self.reading.shape, VecDeque::new(), self.inputs.clone());
        if self.layout.is_some() || self.inverted {
            return Ok((copies, inputs));
        }
        let schema = parquet_schema(&shape.fields[..shape.written_columns()].into()).map_err(failed)?;
        let sizes = verbatim::sizes(&shape.encoding, self.target, self.merges || self.inputs.len() > 1);
        // A change feed takes every column of the rows that go.
        let judged = match &self.folders.1 {
            Some(_) => (0..shape.data_columns).collect(),
            None => Vec::from_iter(self.filter.iter().flat_map(|filter| filter.columns())),
        };
        // A row group is added whole, and must not make its file much too large.
        let most_bytes = (self.target / 4).min(shape.encoding.row_group_bytes() as u64 / 2);
        for (index, (input, touched)) in inputs.iter_mut().zip(&self.touched).enumerate() {
            let (touched, decoded) =
                (touched.unwrap_or(Touched::ALL), [&judged[..], &columns_for(shape, input)?].concat());
            Arc::make_mut(input).paging = Some(Paging { touched, decoded, most_bytes, trusts_footers: !self.merges });
            for group in verbatim::find(&self.reading, input, touched, (&schema, &sizes)).await? {
                Arc::make_mut(input).copied.push(group.position);
                copies.push_back((Place { input: index, row: group.rows.start }, group));
            }
        }
        Ok((copies, inputs))
    }

    pub async fn encode(mut self) -> Result<Encoded> {
        if self.layout.is_some() {
            self.reading.batch_rows = SORTED_BATCH_ROWS;
        }
        let (shape, extent) = (&self.reading.shape, Extent::of(&self.inputs));
        let (data, written) = (shape.data_columns, shape.written_columns());
        let change_fields =
            [&shape.fields[..data], &[Arc::new(Field::new("_change_type", DataType::Utf8, true))]].concat();
        let changes = self.folders.1.as_ref().filter(|_| !self.inverted);
        let mut changes = changes.map(|folder| Sink::new(self.destination(&change_fields, folder)));
        let (mut copies, inputs) = self.copies().await?;
        let mut outputs = Sink::new(Destination {
            has_page_index: copies.iter().all(|(_, group)| group.has_page_index()),
            spool: self.spool.clone(),
            ..self.destination(&shape.fields[..written], &self.folders.0)
        });
        let order = self.layout.as_ref().map(|layout| &layout.order);
        let curve = if let Some(Order::Curve(paths)) = order { Some(self.curve(paths).await?) } else { None };
        let rows = self.inputs.iter().filter_map(|input| input.rows).fold(0, u64::saturating_add);
        let mut sorters = Sorters { room: self.sort_bytes.min(16 * self.target) as usize, rows, all: Vec::new() };

        let (mut feed, mut kept_rows, mut deleted_rows) = (self.feed(inputs), 0, 0);
        let mut staying_in_pages = BooleanBufferBuilder::new(0);
        loop {
            let batch = feed.next().await?;
            let comes_first = |(place, _): &mut (Place, _)| batch.as_ref().is_none_or(|batch| *place < batch.from);
            while let Some((place, group)) = copies.pop_front_if(comes_first) {
                let (first, rows) = (extent.ordinal(place), group.rows.end - group.rows.start);
                let share = extent.share(place.input, group.share_of_file());
                kept_rows += rows;
                outputs.note(std::iter::once(first..first + rows))?;
                outputs.copy(group.fetch(&self.inputs[place.input].uri).await?, share).await?;
            }
            let Some(batch) = batch else { break };
            let (first, share) = (extent.ordinal(batch.from), extent.share(batch.from.input, batch.share_of_file));
            let staying = self.staying(&batch);
            let going = &batch.visible & &!&staying;
            let deleted = going.count_set_bits();
            (kept_rows, deleted_rows) = (kept_rows + staying.count_set_bits() as u64, deleted_rows + deleted as u64);
            if let Some(changes) = changes.as_mut().filter(|_| deleted > 0) {
                let mut columns = select(&batch.columns[..data], going)?;
                columns.push(Arc::new(BinaryArray::from_iter_values(std::iter::repeat_n("delete", deleted))));
                changes.for_calendar(&batch.calendar).write(columns, share).await?;
            }
            let mut columns = select(&batch.columns[..written], staying.clone())?;
            let keys = match (order, &curve) {
                (Some(Order::Sorted(keys)), _) => sort_keys(keys, &columns)?,
                (_, Some(curve)) => curve.keys(&columns)?,
                _ => {
                    let sink = outputs.for_calendar(&batch.calendar);
                    sink.note(staying.set_slices().map(|(start, end)| first + start as u64..first + end as u64))?;
                    sink.write(columns, share).await?;
                    if let Some(stored) = &batch.stored {
                        staying_in_pages.append_buffer(&staying);
                        if batch.ends_row_group {
                            sink.write_stored(stored, &staying_in_pages.finish(), share).await?;
                        }
                    }
                    continue;
                }
            };
            if self.spool.is_some() {
                columns
                    .push(Arc::new(UInt64Array::from_iter_values(staying.set_indices().map(|row| first + row as u64))));
            }
            sorters.of(batch.calendar).add(columns, keys)?;
        }
        drop(feed);
        sorters.write(&mut outputs, written).await?;
        let mut unfinished = Vec::new();
        let outputs = outputs.end(&mut unfinished).await?;
        if outputs.iter().map(|output| output.rows).sum::<u64>() != kept_rows {
            return Err(failed("the new files do not have as many rows as were to stay"));
        }
        let changes = if let Some(changes) = changes { changes.end(&mut unfinished).await? } else { Vec::new() };
        let (inputs, layout) = (self.inputs, self.layout);
        let replacement = Replacement { inputs, outputs, changes, deleted_rows, layout, ..Replacement::default() };
        Ok(Encoded { replacement, unfinished })
    }
}

/// A job that has only to wait for storage, and needs its core no longer.
pub struct Encoded {
    replacement: Replacement,
    unfinished: Vec<NewFile>,
}

impl Encoded {
    pub async fn store(self) -> Result<Replacement> {
        try_join_all(self.unfinished.into_iter().map(NewFile::finish)).await.map(|_| self.replacement)
    }
}

/// For each input and for the end, the rows and the bytes of the inputs before it.
pub struct Extent(Vec<(u64, u64)>);

impl Extent {
    pub fn of(inputs: &[Arc<Input>]) -> Self {
        let mut before = vec![(0, 0)];
        for (index, input) in inputs.iter().enumerate() {
            before.push((before[index].0 + input.rows.unwrap_or(0), before[index].1 + input.size));
        }
        Self(before)
    }

    pub fn ordinal(&self, place: Place) -> u64 {
        self.0[place.input].0 + place.row
    }

    /// How much of all the inputs lies before this share of one.
    fn share(&self, input: usize, of_file: f64) -> f64 {
        let [start, end, all] = [input, input + 1, self.0.len() - 1].map(|index| self.0[index].1 as f64);
        (start + (end - start) * of_file) / all.max(1.0)
    }
}

/// Early dates of different calendars cannot share a file, so they are sorted apart.
struct Sorters {
    room: usize,
    rows: u64,
    all: Vec<(Option<Calendar>, Sorter)>,
}

impl Sorters {
    fn of(&mut self, calendar: Option<Calendar>) -> &mut Sorter {
        let fits = |(own, _): &(Option<Calendar>, _)| calendar.is_none() || own.is_none() || *own == calendar;
        let position = self.all.iter().position(fits).unwrap_or_else(|| {
            self.all.push((None, Sorter::new(self.room, self.rows)));
            self.all.len() - 1
        });
        let (own, sorter) = &mut self.all[position];
        *own = own.take().or(calendar);
        sorter
    }

    /// A column after the first `width` has the rows' ordinals.
    async fn write(self, outputs: &mut Sink, width: usize) -> Result<()> {
        for (calendar, sorter) in self.all {
            let (sink, rows, mut done) = (outputs.for_calendar(&calendar), sorter.rows as f64, 0);
            for columns in sorter.finish()? {
                let mut columns = columns?;
                for ordinals in columns.split_off(width) {
                    sink.note(ordinals.as_primitive::<UInt64Type>().values().iter().map(|row| *row..row + 1))?;
                }
                done += columns[0].len();
                sink.write(columns, done as f64 / rows).await?;
            }
        }
        Ok(())
    }
}
