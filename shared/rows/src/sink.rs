//! Writes rows into Parquet files of about one size.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::Fields;
use futures::future::try_join_all;
use lakesweep_core::progress::{self, Work};
use lakesweep_core::storage::{NewFile, Protection};
use lakesweep_core::{Result, Storage, clock, locate};
use parking_lot::Mutex;
use parquet::basic::Type as Physical;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::budget::{encoder_bytes, is_wide};
use crate::calendar::{Calendar, is_early};
use crate::encoding::PAGE_BYTES;
use crate::metrics::{leaves, row_group_offsets};
use crate::paged::StoredColumns;
use crate::pages::{LARGEST_DICTIONARY, Limits};
use crate::stored_schema::parquet_schema;
use crate::trail::{Spool, Trail};
use crate::verbatim::Fetched;
use crate::writer::Writer;
use crate::{Encoding, Output, Scalar, failed};

/// A row group is held in memory, whatever the table asks for.
const LARGEST_ROW_GROUP: usize = 128 << 20;
const WIDE_PAGE_BYTES: usize = 2 << 20;
/// A file is closed between these shares of the target. The lower lies above what counts as a small file.
const LEAST: f64 = 0.8;
const MOST: f64 = 1.5;

/// Where new files go, and what they are like.
#[derive(Clone)]
pub struct Destination {
    pub storage: Arc<dyn Storage>,
    pub fields: Fields,
    /// What each file's URI starts with.
    pub stem: String,
    pub target: u64,
    pub encoding: Encoding,
    pub protection: Protection,
    /// About how large a file will be, which sizes its Bloom filters and tells whether a dictionary will pay.
    pub rows_per_file: u64,
    pub bytes_per_file: u64,
    pub has_page_index: bool,
    /// Set if each file is to have a [`Trail`].
    pub spool: Option<Arc<Spool>>,
    pub spent: Spent,
}

/// The writers of finished files, until later ones have their buffers. Jobs that follow one another share them.
#[derive(Clone, Default)]
pub struct Spent(Arc<Mutex<Vec<Writer>>>);

struct Open {
    uri: String,
    writer: Writer,
    file: NewFile,
}

pub struct Sink {
    to: Destination,
    open: Option<Open>,
    /// That of the open file, or of the next.
    trail: Option<Trail>,
    outputs: Vec<Output>,
    calendar: Option<Calendar>,
    /// They take the early dates of other calendars, since a footer can speak for only one.
    twins: Vec<Sink>,
}

impl Sink {
    pub fn new(to: Destination) -> Self {
        Self { to, open: None, trail: None, outputs: Vec::new(), calendar: None, twins: Vec::new() }
    }

    /// The sink for rows whose early dates, if they have any, are in `calendar`.
    pub fn for_calendar(&mut self, calendar: &Option<Calendar>) -> &mut Self {
        if self.calendar.is_none() {
            self.calendar.clone_from(calendar);
        }
        if calendar.is_none() || *calendar == self.calendar {
            return self;
        }
        let position = self.twins.iter().position(|twin| twin.calendar == *calendar).unwrap_or_else(|| {
            self.twins.push(Self { calendar: calendar.clone(), ..Self::new(self.to.clone()) });
            self.twins.len() - 1
        });
        &mut self.twins[position]
    }

    fn begin(&mut self) -> Result<Open> {
        let Destination { fields, encoding, .. } = &self.to;
        let stored = parquet_schema(fields).map_err(failed)?;
        let mut properties =
            WriterProperties::builder().set_compression(encoding.codec).set_data_page_size_limit(PAGE_BYTES);
        if is_wide(stored.num_columns()) {
            // Few columns then fill a page before their row group ends, when they are compressed one after another.
            properties = properties.set_data_page_size_limit(WIDE_PAGE_BYTES).set_data_page_row_count_limit(1 << 20);
        }
        for leaf in stored.columns() {
            if matches!(leaf.physical_type(), Physical::FLOAT | Physical::DOUBLE) {
                properties = properties.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
            }
            if let Some((_, share)) = encoding.bloom_filters.iter().find(|(path, _)| path == leaf.path().parts()) {
                properties = properties.set_column_bloom_filter_fpp(leaf.path().clone(), *share);
                properties = properties
                    .set_column_bloom_filter_ndv(leaf.path().clone(), self.to.rows_per_file.clamp(1000, 1_000_000));
            }
        }
        let row_group_bytes = encoding.row_group_bytes().min(self.to.target as usize);
        let rows = self.to.rows_per_file as f64 * (row_group_bytes as f64 / self.to.bytes_per_file as f64).min(1.0);
        let limits = Limits {
            dictionary_bytes: LARGEST_DICTIONARY.min(row_group_bytes / 4).max(1),
            rows: if rows > 0.0 { rows as usize } else { usize::MAX },
        };
        let mut writer = Writer::new(&self.to, stored, properties.build(), limits)?;
        if let Some(spent) = self.to.spent.0.lock().pop() {
            writer.inherit(spent);
        }
        let uri = format!("{}{}.{}", self.to.stem, clock::new_id(), encoding.extension());
        let file = NewFile::new(self.to.storage.clone(), locate(&uri)?, self.to.protection.clone());
        Ok(Open { uri, writer, file })
    }

    /// Says which rows of the inputs are written next.
    pub fn note(&mut self, runs: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        let Some(spool) = &self.to.spool else { return Ok(()) };
        let trail = self.trail.get_or_insert_with(|| Trail::new(spool.clone()));
        runs.into_iter().try_for_each(|rows| trail.push(rows))
    }

    fn opened(&mut self) -> Result<&mut Open> {
        let open = self.open.take().map_or_else(|| self.begin(), Ok)?;
        Ok(self.open.insert(open))
    }

    /// `share` is how much of all the rows has now been given. It lets the files come out even, with no small last one.
    pub async fn write(&mut self, columns: Vec<ArrayRef>, share: f64) -> Result<()> {
        let rows @ 1.. = columns.first().map_or(0, |column| column.len()) else { return Ok(()) };
        progress::note(Work::Written, rows);
        let writer = &mut self.opened()?.writer;
        writer.encode(&columns)?;
        if writer.awaits_rows() { Ok(()) } else { self.store(share, 0).await }
    }

    /// Follows the other columns of a row group's `staying` rows.
    pub async fn write_stored(&mut self, stored: &StoredColumns, staying: &BooleanBuffer, share: f64) -> Result<()> {
        if staying.count_set_bits() > 0 {
            self.opened()?.writer.encode_stored(stored, staying)?;
        }
        self.store(share, 0).await
    }

    pub async fn copy(&mut self, group: Fetched, share: f64) -> Result<()> {
        progress::note(Work::Written, group.rows());
        let size = group.size();
        let Open { writer, file, .. } = self.opened()?;
        writer.copy(&group, file).await?;
        drop(group);
        self.store(share, size).await
    }

    /// Stores what is finished, and closes a file that is large enough. `step` is how much it may grow by at once.
    async fn store(&mut self, share: f64, step: usize) -> Result<()> {
        let Some(Open { writer, file, .. }) = &mut self.open else { return Ok(()) };
        let (size, target) = ((writer.finished_bytes() + writer.pending_bytes()) as f64, self.to.target as f64);
        let so_far = self.outputs.iter().fold(size, |sum, output| sum + output.size as f64);
        let to_come = size + so_far * (1.0 - share) / share.max(f64::EPSILON);
        let files = (to_come / target).round();
        let is_due = if files < 2.0 {
            size >= MOST * target
        } else {
            size + step as f64 / 2.0 >= (to_come / files).max(LEAST * target)
        };
        // The size of rows that are still being encoded is only a guess.
        let most = self.to.encoding.row_group_bytes().min(LARGEST_ROW_GROUP);
        if is_due || writer.pending_bytes() >= most || writer.bytes_in_memory() >= most + encoder_bytes() {
            writer.end_row_group(file).await?;
        }
        if is_due
            && writer.finished_bytes() as f64 >= LEAST * target
            && let Some(file) = self.close().await?
        {
            file.finish().await?;
        }
        Ok(())
    }

    /// Answers with the file that was open. It is still to be finished.
    async fn close(&mut self) -> Result<Option<NewFile>> {
        let Some(Open { uri, mut writer, mut file }) = self.open.take() else { return Ok(None) };
        let footer =
            writer.finish(self.calendar.iter().flat_map(Calendar::footer_entries).collect(), &mut file).await?;
        let mut leaves = leaves(&self.to.fields, &footer, &writer.floats);
        // A table's statistics are read in today's calendar, whatever the footer says.
        for leaf in leaves.iter_mut().filter(|_| matches!(self.calendar, Some(Calendar::Legacy(_)))) {
            leaf.bounds.take_if(|(lower, _)| matches!(lower, Scalar::Int(value) if is_early(&leaf.kind, *value)));
        }
        self.outputs.push(Output {
            uri,
            size: writer.finished_bytes() as u64,
            trail: self.trail.take(),
            rows: footer.file_metadata().num_rows().unsigned_abs(),
            leaves,
            row_group_offsets: row_group_offsets(&footer),
        });
        self.to.spent.0.lock().push(writer);
        Ok(Some(file))
    }

    /// The outputs are whole only once the files that it adds to `unfinished` have been finished.
    pub async fn end(mut self, unfinished: &mut Vec<NewFile>) -> Result<Vec<Output>> {
        unfinished.extend(self.close().await?);
        for mut twin in self.twins {
            unfinished.extend(twin.close().await?);
            self.outputs.append(&mut twin.outputs);
        }
        Ok(self.outputs)
    }

    pub async fn finish(self) -> Result<Vec<Output>> {
        let mut unfinished = Vec::new();
        let outputs = self.end(&mut unfinished).await?;
        try_join_all(unfinished.into_iter().map(NewFile::finish)).await.map(|_| outputs)
    }
}
