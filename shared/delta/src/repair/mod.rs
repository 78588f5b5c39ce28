//! A Delta table, as a repair sees it: its whole log, and the files of its latest version. A vacuum has rightly taken
//! those of earlier ones.

mod checkpoints;
mod commits;
mod hidden;
mod log;
mod state;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::report::{Damage, FileKind, Harm, Remedy};
use lakesweep_core::{Location, Result, Table};
use lakesweep_engine::repair::{Examination, Listing, Reading, Repairable};
use lakesweep_engine::sweep::drops::Dropped;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::{Approved, Context};
use serde_json::json;

use self::commits::{LOST_COMMIT, lost_version};
use self::log::LogExamination;
use crate::actions::{Add, Commit};
use crate::commit::{Attempt, Change, Emit};
use crate::log::commit_key;
use crate::table::DeltaTable;

const PARALLEL_LOOKS: usize = 32;

pub struct DeltaRepair {
    table: DeltaTable,
    /// The files to go on without.
    lost: Vec<Add>,
    /// Those that go on without their deletion vectors.
    unmasked: Vec<Add>,
    /// What a lost commit has left live: the file that stands for it, and files whose vectors it replaced.
    stale: Vec<Add>,
}

/// A file that the listing does not bear out, with the size that it must have and the `add`s that need it.
type Suspects = BTreeMap<String, (u64, Vec<Add>)>;

fn partition(add: &Add) -> Option<String> {
    let values = add.partition_values.iter().flatten();
    let parts: BTreeSet<_> =
        values.map(|(key, value)| format!("{key}={}", value.as_deref().unwrap_or("null"))).collect();
    (!parts.is_empty()).then(|| Vec::from_iter(parts).join("/"))
}

impl DeltaRepair {
    pub async fn examine(exam: &Examination, table: &Table) -> Result<Option<Self>> {
        let Some((table, given_up)) = LogExamination::run(exam, table.location()?).await? else { return Ok(None) };
        let (listing, root) = (Listing::of(&*exam.view.storage, &table.root).await?, table.root.to_string());
        let (mut data, mut vectors, mut paths) = (Suspects::new(), Suspects::new(), HashSet::new());
        let (mut stand_ins, mut doubles) = (Vec::new(), Vec::new());
        let mut visit = |add: Add, _| {
            let suspect = |all: &mut Suspects, uri: String, size: u64| {
                if !listing.has(&uri, size) {
                    let (least, adds) = all.entry(uri).or_default();
                    *least = size.max(*least);
                    adds.push(add.clone());
                }
            };
            if lost_version(&add.path).is_some() {
                stand_ins.push(add);
                return Ok(());
            }
            suspect(&mut data, table.uri(&add.path)?, add.size.unsigned_abs());
            if let Some(vector) = &add.deletion_vector {
                vector.file(&root)?.into_iter().for_each(|uri| suspect(&mut vectors, uri, vector.end()));
            }
            // The newest `add` of a file comes first.
            doubles.extend((!paths.insert(table.identity(&add.path, None)?)).then_some(add));
            Ok(())
        };
        table.for_each_live(&exam.view, &[], true, &mut visit).await?;
        for version in stand_ins.iter().filter_map(|add| lost_version(&add.path)).filter(|own| !given_up.contains(own))
        {
            let damage = Damage::new(
                table.root.join(&commit_key(version)).to_string(),
                FileKind::Commit,
                Harm::Missing,
                Remedy::Loss,
            );
            exam.note(Damage { snapshots: (version..=table.version).collect(), ..damage }.saying(LOST_COMMIT));
        }
        if !stand_ins.is_empty() {
            stand_ins.extend(doubles);
        }
        let mut repair = Self { table, lost: Vec::new(), unmasked: Vec::new(), stale: stand_ins };
        repair.lost = repair.find(exam, data, FileKind::Data).await?;
        let gone: HashSet<_> = repair.lost.iter().map(|add| &add.path).collect();
        vectors.values_mut().for_each(|(_, adds)| adds.retain(|add| !gone.contains(&add.path)));
        repair.unmasked = repair.find(exam, vectors, FileKind::Deletes).await?;
        Ok(Some(repair))
    }

    /// Answers with the `add`s whose file is lost.
    async fn find(&self, exam: &Examination, mut suspects: Suspects, kind: FileKind) -> Result<Vec<Add>> {
        let stale = self.stale.iter().map(|add| self.table.identity(&add.path, add.deletion_vector.as_ref()));
        let stale = stale.collect::<Result<HashSet<_>>>()?;
        let is_stale = |add: &Add| {
            self.table.identity(&add.path, add.deletion_vector.as_ref()).is_ok_and(|id| stale.contains(&id))
        };
        suspects.values_mut().for_each(|(_, adds)| adds.retain(|add| !is_stale(add)));
        suspects.retain(|_, (_, adds)| !adds.is_empty());
        let looks = stream::iter(&suspects).map(|(uri, (size, _))| exam.find(uri, *size, true));
        let readings: Vec<_> = looks.buffered(PARALLEL_LOOKS).try_collect().await?;
        let mut lost = Vec::new();
        for ((uri, (_, adds)), reading) in suspects.into_iter().zip(readings) {
            let mut damage = match reading {
                Reading::Whole(()) => continue,
                Reading::Restored((), harm) => Damage::new(uri, kind, harm, Remedy::Version),
                Reading::Lost(harm) => Damage::new(uri, kind, harm, Remedy::Loss),
            };
            let rows = |add: &Add| {
                let deleted = add.deletion_vector.as_ref().map_or(0, |vector| vector.rows());
                if kind == FileKind::Data { add.rows().map(|rows| rows.saturating_sub(deleted)) } else { Some(deleted) }
            };
            (damage.snapshots, damage.rows) = (vec![self.table.version], adds.iter().map(rows).sum());
            damage.partitions.extend(adds.iter().filter_map(partition).collect::<BTreeSet<_>>());
            if damage.remedy == Remedy::Loss {
                lost.extend(adds);
                if kind == FileKind::Data {
                    exam.loss().lost_rows += damage.rows.unwrap_or(0);
                } else {
                    exam.loss().returning_rows += damage.rows.unwrap_or(0);
                    exam.note_returning_rows();
                    damage = damage.saying("the rows that it deleted come back");
                }
            }
            exam.note(damage);
        }
        Ok(lost)
    }

    fn removed(&self) -> impl Iterator<Item = &Add> {
        self.lost.iter().chain(&self.unmasked).chain(&self.stale)
    }
}

#[async_trait(?Send)]
impl Repairable for DeltaRepair {
    fn root(&self) -> &Location {
        &self.table.root
    }

    async fn record(&self, ctx: &Context) -> Result<Record> {
        Record::load(&ctx.state, &self.table.root, "delta").await
    }

    async fn check(&self, ctx: &Context, table: &Table) -> Result<()> {
        if self.removed().next().is_some() {
            self.table.metadata.check_removal()?;
            self.table.check_writers(ctx, table)?;
        }
        Ok(())
    }

    async fn give_up(&self, ctx: &Context, target: &Table, approved: &Approved) -> Result<()> {
        let table = &self.table;
        let paths = self.removed().map(|add| table.identity(&add.path, None)).collect::<Result<HashSet<_>>>()?;
        if paths.is_empty() {
            return Ok(());
        }
        let actions = |attempt: Attempt, emit: Emit| {
            self.removed().for_each(|add| emit(add.removal(true, attempt.time_ms)));
            for add in &self.unmasked {
                let mut action = Add { deletion_vector: None, ..add.clone() }.action(true);
                action["modificationTime"] = add.modification_time.unwrap_or(attempt.time_ms).into();
                emit(("add", action));
            }
        };
        let conflicts =
            |commit: &Commit<Add>| commit.names_any(|path, _| Ok(paths.contains(&table.identity(path, None)?)));
        let files = self.lost.iter().map(|add| table.uri(&add.path)).collect::<Result<_>>()?;
        let record = Dropped::of_repair(target, &table.root, files, Vec::new()).announce(ctx).await?;
        let label = Some(record.label());
        let change =
            Change { operation: "FSCK", parameters: json!({}), actions: &actions, conflicts: &conflicts, label };
        let version = table.commit(ctx, approved, change).await?;
        record.settle(ctx, version.map(|version| table.origin(version))).await
    }
}
