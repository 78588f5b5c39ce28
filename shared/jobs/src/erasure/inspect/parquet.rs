//! People in Parquet: data, change and delete files, checkpoints, and files that are none of the table's.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_schema::Fields;
use futures::TryStreamExt;
use lakesweep_core::{Error, Location, Result, Storage};
use lakesweep_people::{Finder, Finding, Lookout, json};
use lakesweep_rows::{Batches, Cell, ParquetFile, ParquetReader, Text, may_have_spare_entries};
use parquet::arrow::ProjectionMask;
use serde::Deserialize;

use super::dictionaries;

const FOOTER: u64 = 256 << 10;

/// The columns of one file that can tell of people.
pub struct Telling {
    pub finder: Finder,
    fields: Fields,
    /// Those that are read, and those that are known to hold nobody.
    read: Vec<usize>,
    clean: Vec<usize>,
    batches: Batches,
}

fn finder(lookout: &Lookout, at: &Location, file: &ParquetReader) -> Finder {
    Finder::new(lookout.subject.clone(), file.schema().fields(), |column| lookout.constant(at, column))
}

impl Telling {
    pub async fn open(lookout: &Lookout, at: &Location, mut file: ParquetReader) -> Result<Self> {
        let (fields, finder) = (file.schema().fields().clone(), finder(lookout, at, &file));
        let (mut read, clean) = (finder.all_columns(), dictionaries::clean_columns(lookout, &finder, &file).await?);
        read.retain(|column| clean.binary_search(column).is_err());
        if read.is_empty() && finder.sole_column().is_some() {
            file.row_groups.clear();
        }
        file.columns = ProjectionMask::roots(file.parquet_schema(), read.iter().copied());
        Ok(Self { finder, fields, read, clean, batches: file.batches() })
    }

    /// The next rows, with an array for each of the file's columns. Those that cannot tell hold nothing.
    pub async fn next(&mut self) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        let batch = self.batches.try_next().await?;
        Ok(batch.map(|batch: RecordBatch| {
            let mut columns = dictionaries::no_values(&self.fields, &self.clean, batch.num_rows());
            for (position, array) in self.read.iter().zip(batch.columns()) {
                columns[*position] = array.clone();
            }
            (columns, batch.num_rows())
        }))
    }
}

async fn checkpoint(lookout: &Lookout, storage: Arc<dyn Storage>, at: &Location, size: u64) -> Result<Finding> {
    let file = ParquetFile::with_tail(storage, at.clone(), size, FOOTER, Text::AsUtf8).await?;
    let (mut batches, mut finding) = (file.batches(), Finding::default());
    while let Some(batch) = batches.try_next().await? {
        let rows = StructArray::from(batch);
        for row in 0..rows.len() {
            let action =
                serde_json::Value::deserialize(Cell(&rows, row)).map_err(|error| Error::unreadable(at, error))?;
            json::walk(lookout, &action, &mut finding);
        }
    }
    Ok(finding)
}

pub async fn inspect(lookout: &Lookout, storage: Arc<dyn Storage>, at: &Location, size: u64) -> Result<Finding> {
    let mut file = ParquetFile::with_tail(storage.clone(), at.clone(), size, FOOTER, Text::AsBytes).await?;
    if file.parquet_schema().columns().iter().any(|leaf| leaf.path().string() == "add.modificationTime") {
        return checkpoint(lookout, storage, at, size).await;
    }
    let (subject, mut finding) = (&lookout.subject, Finding::default());
    for note in file.metadata().file_metadata().key_value_metadata().into_iter().flatten() {
        finding.add(note.value.as_ref().and_then(|text| subject.settle(subject.mentioned_in(text.as_bytes())?)));
    }
    let (footer, fields) = (file.metadata().clone(), file.schema().fields().clone());
    let finder = finder(lookout, at, &file);
    if may_have_spare_entries(footer.file_metadata()) {
        dictionaries::inspect((lookout, &finder), (&*storage, at), (&footer, &fields), &mut finding).await?;
    }
    dictionaries::search_sole_column(&finder, &mut file, &mut finding).await?;
    let row_groups = file.row_groups.clone();
    let end_of = |end: &mut u64, group: &usize| {
        *end = end.saturating_add(footer.row_group(*group).num_rows().unsigned_abs());
        Some(*end)
    };
    let (ends, mut first) = (Vec::from_iter(row_groups.iter().scan(0, end_of)), 0);
    let mut telling = Telling::open(lookout, at, file).await?;
    while let Some((columns, rows)) = telling.next().await? {
        telling.finder.rows(&columns, rows, |row, hit| {
            let passed = ends.partition_point(|end| *end <= first + row as u64);
            finding.add_row(hit);
            finding.row_groups.get_or_insert_default().add(row_groups[passed.min(row_groups.len() - 1)]);
        })?;
        telling.finder.leftovers(&columns, |hit| finding.add(hit));
        first += rows as u64;
    }
    Ok(finding)
}
