//! Rows, and the files that hold or delete them. Files are real Parquet only where the policy has them read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{ArrayRef, Date32Array, Int64Array, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::file::properties::WriterProperties;

use crate::lake::{Claim, Lake, date, today};
use crate::terms::{Format, ROOT};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    pub day: Option<i32>,
}

#[derive(Clone, Debug)]
pub enum Content {
    Rows(Vec<Row>),
    /// Iceberg position deletes: each a data file, and the place of a row in it.
    Positions(Vec<(String, usize)>),
    /// An Iceberg equality delete.
    Id(i64),
}

impl Content {
    pub fn parquet(&self, with_day: bool) -> Vec<u8> {
        let ids = |ids: Vec<i64>| ("id", 1, Arc::new(Int64Array::from(ids)) as ArrayRef);
        let columns = match self {
            Self::Rows(rows) => {
                let days = Arc::new(rows.iter().map(|row| row.day).collect::<Date32Array>()) as ArrayRef;
                let mut columns = vec![ids(rows.iter().map(|row| row.id).collect())];
                columns.extend(with_day.then_some(("day", 2, days)));
                columns
            }
            Self::Id(id) => vec![ids(vec![*id])],
            Self::Positions(rows) => vec![
                (
                    "file_path",
                    2_147_483_546,
                    Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.0))) as ArrayRef,
                ),
                ("pos", 2_147_483_545, Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1 as i64)))),
            ],
        };
        let fields = columns.iter().map(|(name, id, values)| {
            let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
            Field::new(*name, values.data_type().clone(), *name == "day").with_metadata(id)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let batch = RecordBatch::try_new(schema.clone(), columns.into_iter().map(|column| column.2).collect()).unwrap();
        let plain = WriterProperties::builder().set_dictionary_enabled(false).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(plain)).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    }
}

/// The values of `id`, if the bytes are a Parquet file that has it.
pub fn ids_in(body: &Bytes) -> Vec<i64> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(body.clone()).and_then(|reader| reader.build());
    let columns = batches.into_iter().flatten().filter_map(|batch| batch.unwrap().column_by_name("id").cloned());
    columns.flat_map(|ids| ids.as_primitive::<Int64Type>().values().to_vec()).collect()
}

/// The least and the greatest date, and the number of nulls.
pub fn statistics(rows: &[Row]) -> (Option<i32>, Option<i32>, usize) {
    let days = || rows.iter().filter_map(|row| row.day);
    (days().min(), days().max(), rows.len() - days().count())
}

impl Lake {
    /// Writes a file that no commit names yet.
    pub fn stage(&mut self, content: Content, partition: Option<i32>) -> String {
        let folder = match partition {
            _ if !self.terms.partitioned => String::new(),
            Some(day) => format!("day={}/", date(day)),
            None => "day=__HIVE_DEFAULT_PARTITION__/".to_owned(),
        };
        let is_delta = self.terms.format == Format::Delta;
        let uri = format!("{ROOT}/{}{folder}f{}.parquet", if is_delta { "" } else { "data/" }, self.serial());
        let body = match self.terms.reads_rows() {
            true => content.parquet(!(is_delta && self.terms.partitioned)),
            false => vec![0; self.rng.usize(50..200)],
        };
        self.put(&uri, body, Claim::Stray);
        self.contents.insert(uri.clone(), content);
        uri
    }

    pub fn stage_new_rows(&mut self) -> String {
        let day = self.some_day();
        let rows = (0..self.rng.usize(1..5)).map(|_| {
            let mixed = !self.terms.partitioned && self.chance(30);
            Row { id: self.serial(), day: if mixed { self.some_day() } else { day } }
        });
        let rows = rows.collect();
        self.stage(Content::Rows(rows), day)
    }

    /// A backfill: some rows of one day that retention took, and that are not among `present`, are loaded again.
    pub fn stage_dropped_rows(&mut self, present: &[Row]) -> Option<String> {
        let mut rows: Vec<_> = self.dropped.iter().filter(|row| !present.contains(row)).copied().collect();
        let chosen = self.pick(&rows).filter(|_| !self.writer_is_tame)?;
        rows.retain(|row| *row == chosen || (row.day == chosen.day && self.rng.bool()));
        Some(self.stage(Content::Rows(rows), chosen.day))
    }

    /// The staged files that a writer may commit now. One past the orphan age is safe only until a run has sealed.
    pub fn committable(&self) -> Vec<String> {
        let is_safe =
            |modified_ms| self.sealed_ms.is_none() || modified_ms / crate::terms::DAY_MS == i64::from(today());
        let prefix = format!("{ROOT}/");
        let staged = self.below(&prefix).filter(|(_, file)| file.claim == Claim::Stray && is_safe(file.modified_ms));
        staged.map(|(uri, _)| uri.clone()).collect()
    }

    /// Learns the rows of a file that the product wrote. `partition` dates them if the file does not.
    pub fn learn(&mut self, uri: &str, partition: Option<i32>) -> Result<(), String> {
        self.read(uri)?;
        if self.contents.contains_key(uri) {
            return Ok(());
        }
        // An undo brings a copy back if a sweep has said that it will delete the file.
        let is_same = |other: &String| self.objects[other].body == self.objects[uri].body;
        let copied =
            self.below(ROOT).find_map(|(other, _)| self.contents.get(other).filter(|_| is_same(other)).cloned());
        if let Some(content) = copied {
            self.contents.insert(uri.to_owned(), content);
            return Ok(());
        }
        let unreadable = |error: &dyn std::fmt::Display| format!("{uri} cannot be read: {error}");
        let reader = ParquetRecordBatchReaderBuilder::try_new(self.objects[uri].body.clone());
        let (mut rows, mut positions) = (Vec::new(), Vec::new());
        for batch in reader.and_then(|reader| reader.build()).map_err(|error| unreadable(&error))? {
            let batch = batch.map_err(|error| unreadable(&error))?;
            if let Some(files) = batch.column_by_name("file_path") {
                let places = batch["pos"].as_primitive::<Int64Type>().values().iter().map(|place| *place as usize);
                positions.extend(files.as_string::<i32>().iter().flatten().map(str::to_owned).zip(places));
                continue;
            }
            let days: Vec<_> = match batch.column_by_name("day") {
                Some(days) => days.as_primitive::<Date32Type>().iter().collect(),
                None => vec![partition; batch.num_rows()],
            };
            let ids = batch["id"].as_primitive::<Int64Type>().values();
            rows.extend(ids.iter().zip(days).map(|(id, day)| Row { id: *id, day }));
        }
        if self.terms.partitioned && rows.iter().any(|row| row.day != partition) {
            return Err(format!("{uri} holds rows of another partition"));
        }
        if !positions.is_sorted() {
            return Err(format!("the deletes in {uri} are not sorted"));
        }
        self.contents.insert(
            uri.to_owned(),
            if positions.is_empty() { Content::Rows(rows) } else { Content::Positions(positions) },
        );
        Ok(())
    }

    pub fn rows(&self, uri: &str) -> &[Row] {
        match &self.contents[uri] {
            Content::Rows(rows) => rows,
            other => panic!("{uri} is listed as data, but holds {other:?}"),
        }
    }

    /// A sweep's commit may take aged or erased rows away, and an undo's may bring the aged back. Neither may do anything else.
    pub fn judge_commit(&mut self, before: &[Row], after: &[Row]) -> Result<(), String> {
        let mut distinct = BTreeSet::new();
        if let Some(row) = after.iter().find(|row| !distinct.insert(**row)) {
            return Err(format!("a commit doubled {row:?}"));
        }
        let (before, after) = (BTreeSet::from_iter(before.iter().copied()), distinct);
        if let Some(row) = after.difference(&before).find(|row| !self.is_undoing || !self.dropped.contains(row)) {
            return Err(format!("a commit altered or brought back {row:?}"));
        }
        let is_erased = |row: &&Row| self.people.contains(&row.id);
        if let Some(row) = after.difference(&before).find(|row| is_erased(row) && self.is_certified()) {
            return Err(format!("a commit brought back {row:?} after its certificate"));
        }
        let may_go = |row: &&Row| self.is_aged(row.day) || is_erased(row);
        if let Some(row) = before.difference(&after).find(|row| self.is_undoing || !may_go(row)) {
            return Err(format!("a commit lost {row:?}"));
        }
        self.erased.extend(before.difference(&after).filter(is_erased).map(|row| row.id));
        self.dropped.extend(before.difference(&after));
        Ok(())
    }

    /// A plain file may be written again only by an erasure, and only without people's rows.
    pub fn judge_replacement(&mut self, old: &Bytes, new: &Bytes) -> bool {
        let (theirs, others): (Vec<_>, Vec<_>) = ids_in(old).into_iter().partition(|id| self.people.contains(id));
        self.erased.extend(&theirs);
        self.terms.format == Format::Folder && !theirs.is_empty() && ids_in(new) == others
    }

    /// Whether retention should have dealt with a live data file, of whose rows these are still visible.
    pub fn is_overdue(&self, uri: &str, visible: &[Row]) -> bool {
        let is_aged = |row: &Row| self.is_aged(row.day);
        self.rows(uri).iter().all(is_aged) || (self.terms.rows && visible.iter().any(is_aged))
    }
}
