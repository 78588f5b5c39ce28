//! A Hive table whose partitions Glue lists.
//!
//! Objects go first, and a partition leaves Glue only once its folder is empty. After a crash at any point, whatever
//! data is left still has its partition, so the next run finds it.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures::future::try_join_all;
use lakesweep_core::catalog::{Entry, HiveTable, Partition, PartitionDefinition};
use lakesweep_core::dating::{Bound, Column, ColumnType, Reader};
use lakesweep_core::report::{Kept, add_all};
use lakesweep_core::storage::{Object, Part};
use lakesweep_core::{Dated, Error, Location, Question, Refusal, Result, TableReport, count};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::sweep::overlap::Neighbours;
use crate::sweep::purge::{Aged, Found};
use crate::sweep::review::Act;
use crate::{Approved, Context};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const PARALLEL_CHECKS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Change {
    drop_partitions: Vec<Partition>,
}

pub struct HivePartitions<'a> {
    ctx: &'a Context,
    entry: &'a Entry,
    name: String,
    root: &'a Location,
    dates: PartitionDates,
}

pub struct PartitionDates {
    reader: Reader,
    /// Where the date's columns are among a partition's values.
    positions: Vec<usize>,
}

/// The partition keys that the policy names, each with its position.
pub(super) fn date_keys(table: &HiveTable, question: &Question) -> Result<(Vec<usize>, Vec<Column>), Refusal> {
    let key = |name: &String| {
        let found = table.keys.iter().enumerate().find(|(_, (key, _))| key.eq_ignore_ascii_case(name));
        let Some((position, (_, kind))) = found else {
            let keys: Vec<_> = table.keys.iter().map(|(key, _)| key.as_str()).collect();
            return Err(Refusal::Undatable(format!(
                "`{name}` is not one of its partition keys, which are [{}]",
                keys.join(", ")
            )));
        };
        // Glue holds every value as text, whatever the key's type.
        let kind = if kind.to_lowercase().contains("int") { ColumnType::Integer } else { ColumnType::Text };
        Ok((position, Column { name: name.clone(), kind }))
    };
    question.columns()?.0.iter().map(key).collect()
}

impl PartitionDates {
    pub fn new(table: &HiveTable, question: &Question) -> Result<Self, Refusal> {
        let (positions, columns) = date_keys(table, question)?;
        Ok(Self { reader: Reader::new(&columns, question.columns()?.1, question.cutoff)?, positions })
    }

    pub fn judge(&self, partition: &Partition) -> Dated {
        let value =
            |position: &usize| partition.values.get(*position).filter(|value| !value.is_empty() && *value != NULL);
        let values: Vec<_> =
            self.positions.iter().map(|position| value(position).map(|value| Bound::Text(value.into()))).collect();
        self.reader.values(&values)
    }
}

impl<'a> HivePartitions<'a> {
    pub fn new(ctx: &'a Context, entry: &'a Entry, table: &'a HiveTable, question: &Question) -> Result<Self> {
        Ok(Self {
            ctx,
            entry,
            name: format!("{}.{}", entry.database, entry.table),
            root: &table.root,
            dates: PartitionDates::new(table, question)?,
        })
    }

    /// The partitions that are old now, and the folders of the others. Refuses if an old one's files are not its alone.
    async fn sort(&self, report: &mut TableReport) -> Result<(Vec<Partition>, Vec<String>)> {
        let (mut old, mut young, mut staying) = (Vec::new(), Vec::new(), Neighbours::default());
        let mut verdicts = BTreeMap::new();
        for partition in self.ctx.catalog()?.partitions(self.entry).await? {
            let is_listed = || {
                self.ctx.review.admits(
                    &self.name,
                    Act::DropPartition,
                    &format!("{partition} at {}", partition.location.as_deref().unwrap_or_default()),
                )
            };
            let Some(why) = self.dates.judge(&partition).kept().or_else(|| (!is_listed()).then_some(Kept::NotInPlan))
            else {
                old.push(partition);
                continue;
            };
            add_all(&mut verdicts, [(why, 1)]);
            young.extend(partition.folder_in(self.root));
            if let Some(place) = partition.location.as_deref().and_then(Location::parse) {
                staying.add(&format!("the partition {partition}, which stays,"), &place);
            }
        }
        for partition in &old {
            let outside = || Refusal::PartitionOutside {
                partition: partition.to_string(),
                place: partition.location.clone().unwrap_or_default(),
            };
            staying.check("", &self.root.join(&partition.folder_in(self.root).ok_or_else(outside)?))?;
        }
        for (why, number) in verdicts {
            report.note(format!("{} left: {}", count(number, "partition"), why.describe()));
        }
        Ok((old, young))
    }

    async fn is_empty(&self, partition: &Partition) -> Result<bool> {
        let Some(folder) = partition.folder_in(self.root) else { return Ok(false) };
        Ok(self.ctx.storage.first_object(self.root, &folder).await?.is_none())
    }
}

/// Drops folders that lie in an earlier one, so that no file is counted twice.
fn outermost(mut folders: Vec<String>) -> Vec<Part> {
    folders.sort();
    folders.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
    folders.into_iter().map(Part::of).collect()
}

#[async_trait]
impl Aged for HivePartitions<'_> {
    async fn find(&self, report: &mut TableReport) -> Result<Found> {
        let (old, young) = self.sort(report).await?;
        let suspect = outermost(old.iter().filter_map(|partition| partition.folder_in(self.root)).collect());
        let change = if old.is_empty() { Value::Null } else { json!(Change { drop_partitions: old }) };
        Ok(Found { suspect, young: outermost(young), change, ..Found::default() })
    }

    fn keeps(&self, _: &Object) -> Option<Kept> {
        None
    }

    fn is_spent(&self, _: &str) -> bool {
        true
    }

    /// Such a partition stays in Glue, so that a later run finds its files once the other table has let them go.
    fn spare(&self, change: &mut Value, folders: &BTreeSet<String>) {
        let Ok(Change { mut drop_partitions }) = Change::deserialize(&*change) else { return };
        let holds_one = |own: String| folders.range(own.clone()..).next().is_some_and(|next| next.starts_with(&own));
        drop_partitions.retain(|partition| !partition.folder_in(self.root).is_some_and(holds_one));
        *change = if drop_partitions.is_empty() { Value::Null } else { json!(Change { drop_partitions }) };
    }

    /// A young partition may have been pointed into an aged folder.
    async fn folders_in_use(&self) -> Result<BTreeSet<String>> {
        let partitions = self.ctx.catalog()?.partitions(self.entry).await?;
        let staying = partitions.iter().filter(|partition| self.dates.judge(partition) != Dated::Old);
        Ok(staying.filter_map(|partition| partition.folder_in(self.root)).collect())
    }

    async fn definitions(&self, change: &Value) -> Result<Vec<PartitionDefinition>> {
        let Ok(Change { drop_partitions }) = Change::deserialize(change) else { return Ok(Vec::new()) };
        self.ctx.catalog()?.partition_definitions(self.entry, &drop_partitions).await
    }

    async fn finish(&self, change: &Value, approved: Option<&Approved>, report: &mut TableReport) -> Result<()> {
        let Ok(Change { drop_partitions: planned }) = Change::deserialize(change) else { return Ok(()) };
        let Some(approved) = approved else {
            report.count_partitions(planned.len());
            return Ok(());
        };
        // One that has been pointed elsewhere meanwhile has data that we have not looked at.
        let current: std::collections::HashSet<_> =
            self.ctx.catalog()?.partitions(self.entry).await?.into_iter().collect();
        let planned: Vec<_> = planned.into_iter().filter(|partition| current.contains(partition)).collect();
        let mut failures = Vec::new();
        for wave in planned.chunks(PARALLEL_CHECKS) {
            let emptiness = try_join_all(wave.iter().map(|partition| self.is_empty(partition))).await?;
            let empty: Vec<_> = wave
                .iter()
                .zip(emptiness)
                .filter(|(_, empty)| *empty)
                .map(|(partition, _)| partition.clone())
                .collect();
            if empty.len() < wave.len() {
                report.note("some aged partitions were written to during the run, and wait for the next");
            }
            approved.confirm(self.ctx).await?;
            let errors = self.ctx.catalog()?.drop_partitions(self.entry, &empty).await?;
            report.count_partitions(empty.len().saturating_sub(errors.len()));
            failures.extend(errors);
        }
        failures.first().map_or(Ok(()), |first| {
            Err(Error::Failed(format!(
                "{} could not be removed from Glue, such as {first}",
                count(failures.len() as u64, "emptied partition")
            )))
        })
    }
}
