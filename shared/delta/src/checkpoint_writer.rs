//! Writes a classic checkpoint of the latest version. Readers of tables with V2 checkpoints take that kind too.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, ListArray, MapArray, RecordBatch, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema};
use lakesweep_core::policy::{Age, DAY_MS};
use lakesweep_core::{Error, Result, clock};
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::{Approved, Context};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::actions::{Commit, File, Vector};
use crate::checkpoint::Visit;
use crate::commit::put_once;
use crate::log::LOG;
use crate::table::DeltaTable;

const ROWS_PER_BATCH: usize = 4096;
pub(crate) const KINDS: [&str; 6] = ["add", "remove", "txn", "domainMetadata", "metaData", "protocol"];

fn schema() -> Fields {
    let record = |fields: &[(&str, DataType)]| {
        DataType::Struct(fields.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect())
    };
    let (text, int, long, flag) = (|| DataType::Utf8, || DataType::Int32, || DataType::Int64, || DataType::Boolean);
    let pair = vec![Field::new("key", text(), false), Field::new("value", text(), true)];
    let map = || DataType::Map(Arc::new(Field::new_struct("key_value", pair.clone(), false)), false);
    let list = || DataType::List(Arc::new(Field::new("element", text(), true)));
    let vector = record(&[
        ("storageType", text()),
        ("pathOrInlineDv", text()),
        ("offset", int()),
        ("sizeInBytes", int()),
        ("cardinality", long()),
    ]);
    let file = [
        ("path", text()),
        ("partitionValues", map()),
        ("size", long()),
        ("dataChange", flag()),
        ("deletionVector", vector),
        ("baseRowId", long()),
        ("defaultRowCommitVersion", long()),
    ];
    let kinds = [
        record(
            &[
                &file[..],
                &[("modificationTime", long()), ("stats", text()), ("tags", map()), ("clusteringProvider", text())],
            ]
            .concat(),
        ),
        record(&[&file[..], &[("deletionTimestamp", long()), ("extendedFileMetadata", flag())]].concat()),
        record(&[("appId", text()), ("version", long()), ("lastUpdated", long())]),
        record(&[("domain", text()), ("configuration", text()), ("removed", flag())]),
        record(&[
            ("id", text()),
            ("name", text()),
            ("description", text()),
            ("format", record(&[("provider", text()), ("options", map())])),
            ("schemaString", text()),
            ("partitionColumns", list()),
            ("configuration", map()),
            ("createdTime", long()),
        ]),
        record(&[
            ("minReaderVersion", int()),
            ("minWriterVersion", int()),
            ("readerFeatures", list()),
            ("writerFeatures", list()),
        ]),
    ];
    KINDS.into_iter().zip(kinds).map(|(name, kind)| Field::new(name, kind, true)).collect()
}

fn array(values: &[&Value], kind: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    Ok(match kind {
        DataType::Boolean => Arc::new(values.iter().map(|value| value.as_bool()).collect::<BooleanArray>()),
        DataType::Int32 => Arc::new(values.iter().map(|value| value.as_i64()?.try_into().ok()).collect::<Int32Array>()),
        DataType::Int64 => Arc::new(values.iter().map(|value| value.as_i64()).collect::<Int64Array>()),
        DataType::Struct(fields) => {
            let column = |field: &Arc<Field>| {
                array(&values.iter().map(|value| &value[field.name()]).collect::<Vec<_>>(), field.data_type())
            };
            Arc::new(StructArray::try_new(fields.clone(), fields.iter().map(column).collect::<Result<_, _>>()?, nulls)?)
        }
        DataType::List(item) => {
            let offsets = OffsetBuffer::from_lengths(values.iter().map(|value| value.as_array().map_or(0, Vec::len)));
            let items: Vec<_> = values.iter().filter_map(|value| value.as_array()).flatten().collect();
            Arc::new(ListArray::try_new(item.clone(), offsets, array(&items, item.data_type())?, nulls)?)
        }
        DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
            let offsets = OffsetBuffer::from_lengths(
                values.iter().map(|value| value.as_object().map_or(0, serde_json::Map::len)),
            );
            let (keys, items): (Vec<&String>, Vec<_>) =
                values.iter().filter_map(|value| value.as_object()).flatten().unzip();
            let halves =
                vec![Arc::new(StringArray::from_iter_values(keys)) as ArrayRef, array(&items, &DataType::Utf8)?];
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                StructArray::try_new(pair.clone(), halves, None)?,
                nulls,
                false,
            )?)
        }
        _ => Arc::new(
            values
                .iter()
                .map(|value| {
                    value.as_str().map(str::to_owned).or_else(|| (!value.is_null()).then(|| value.to_string()))
                })
                .collect::<StringArray>(),
        ),
    })
}

/// A statistic that is missing tells readers nothing, which is always right.
fn without_nulls(stats: Value) -> Value {
    let Value::Object(fields) = stats else { return stats };
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, without_nulls(value))).collect()
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::request("write a checkpoint", error.to_string())
}

/// Takes actions from the newest back, and writes the first of each identity.
struct Writing<'a> {
    table: &'a DeltaTable,
    omits: &'a (dyn Fn(&Value) -> bool + Sync),
    tombstones_from_ms: i64,
    files: HashSet<(u64, u64)>,
    others: HashSet<String>,
    waiting: Vec<Value>,
    writer: ArrowWriter<Vec<u8>>,
    rows: i64,
    adds: i64,
}

impl Writing<'_> {
    fn take(&mut self, kind: &str, mut action: Value) -> Result<()> {
        let is_new = match action["path"].as_str() {
            Some(path) => {
                let vector = Option::<Vector>::deserialize(&action["deletionVector"]).map_err(failed)?;
                self.files.insert(self.table.identity(path, vector.as_ref())?)
            }
            None => self.others.insert(format!("{kind} {} {}", action["appId"], action["domain"])),
        };
        let is_spent = kind == "remove"
            && (action["deletionTimestamp"].as_i64().unwrap_or(i64::MAX) < self.tombstones_from_ms
                || (self.omits)(&action));
        if !is_new || is_spent || action["removed"] == true {
            return Ok(());
        }
        if matches!(kind, "add" | "remove") {
            action["dataChange"] = false.into();
        }
        if kind == "add" && action["stats"].is_null() && !action["stats_parsed"]["numRecords"].is_null() {
            action["stats"] = without_nulls(action["stats_parsed"].take()).to_string().into();
        }
        (self.rows, self.adds) = (self.rows + 1, self.adds + i64::from(kind == "add"));
        self.waiting.push(json!({kind: action}));
        if self.waiting.len() >= ROWS_PER_BATCH { self.flush() } else { Ok(()) }
    }

    fn take_row(&mut self, row: &mut Value, kinds: &[&str]) -> Result<()> {
        kinds.iter().try_for_each(|kind| {
            row.get_mut(kind).map(Value::take).filter(Value::is_object).map_or(Ok(()), |action| self.take(kind, action))
        })
    }

    fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.waiting);
        let rows = array(&rows.iter().collect::<Vec<_>>(), &DataType::Struct(schema())).map_err(failed)?;
        self.writer.write(&RecordBatch::from(arrow_array::cast::as_struct_array(&rows))).map_err(failed)
    }
}

impl DeltaTable {
    /// Visits each row of its checkpoint with every field, for those who copy them.
    pub(crate) async fn for_each_stored(&self, ctx: &Context, visit: Visit<'_, Value>) -> Result<()> {
        let mut adds = 0;
        let mut counted = |row: Value| {
            adds += i64::from(row["add"].is_object());
            visit(row)
        };
        for piece in &self.base.1 {
            piece.read_all(&ctx.storage, &KINDS, &mut counted).await?;
        }
        self.check_count(self.base.0, adds)
    }

    /// The checkpoint, and what `_last_checkpoint` says of it. Tombstones lose their statistics, and those that `omits`
    /// picks are left out.
    pub(crate) async fn checkpoint(
        &self,
        ctx: &Context,
        omits: &(dyn Fn(&Value) -> bool + Sync),
    ) -> Result<(Vec<u8>, Value)> {
        let owners = self
            .property("delta.deletedFileRetentionDuration")
            .and_then(|age| age.parse::<Age>().ok())
            .map(|age| age.longest_ms());
        // Tombstones that our own vacuum has yet to act on must stay, however old.
        let vacuumed = Record::load(&ctx.state, &self.root, "delta").await?.expired_before;
        let tombstones_from_ms = (clock::now().as_millisecond() - owners.unwrap_or(7 * DAY_MS))
            .min(vacuumed.map_or(i64::MIN, |time| time.as_millisecond()));
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(100_000))
            .build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let writer =
            ArrowWriter::try_new_with_options(Vec::new(), Arc::new(Schema::new(schema())), options).map_err(failed)?;
        let (files, others, waiting) = Default::default();
        let mut replay =
            Writing { table: self, omits, tombstones_from_ms, files, others, waiting, writer, rows: 0, adds: 0 };

        for file in &self.tail {
            let at = self.root.join(&file.key);
            let bytes = ctx.storage.read(&at).await?;
            Commit::<File>::parse(&bytes, file.modified_ms).map_err(|cause| Error::unreadable(&at, cause))?;
            let lines = serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<Vec<Value>, _>>();
            let mut lines = lines.map_err(|error| Error::unreadable(&at, error))?;
            // Within one commit an `add` outlives a `remove` of the same file.
            for kinds in [&KINDS[..1], &KINDS[1..]] {
                lines.iter_mut().rev().try_for_each(|line| replay.take_row(line, kinds))?;
            }
        }
        self.for_each_stored(ctx, &mut |mut row| replay.take_row(&mut row, &KINDS)).await?;
        replay.flush()?;

        let hint = json!({"version": self.version, "size": replay.rows, "numOfAddFiles": replay.adds});
        Ok((replay.writer.into_inner().map_err(failed)?, hint))
    }

    pub(crate) async fn write_checkpoint(
        &self,
        ctx: &Context,
        _approved: &Approved,
        omits: &(dyn Fn(&Value) -> bool + Sync),
    ) -> Result<()> {
        if self.base.0 == self.version {
            return Ok(());
        }
        let (folder, (body, hint)) = (self.root.join(LOG), self.checkpoint(ctx, omits).await?);
        let (at, protection) =
            (folder.join(&format!("{:020}.checkpoint.parquet", self.version)), self.log_protection(ctx).await?);
        if put_once(ctx, &at, body.into(), &protection).await? {
            ctx.storage
                .put_protected(&folder.join("_last_checkpoint"), hint.to_string().into(), true, &protection)
                .await?;
        }
        Ok(())
    }
}
