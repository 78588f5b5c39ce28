//! Commits a rewrite on top of whatever has happened since its inputs were read, or finds that it must not.
//!
//! New files take the sequence number that the table had when the inputs were read, so an equality delete made since
//! still applies to them. A compaction carries later position deletes over to its new files. Any other change to an
//! input's deletes is a conflict.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::{Error, Result, locate};
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::sweep::drops::Origin;
use lakesweep_engine::table::{Finished, Purpose};
use lakesweep_engine::{Approved, Context};
use lakesweep_rows::LayoutOrigin;

use super::IcebergRewrite;
use super::change::{Change, Plan};
use super::inventory::Data;
use super::position_deletes::Carrier;
use crate::change::{Added, Addition, Listed, NewFile, NewSnapshot};
use crate::table::IcebergTable;
use crate::walk::PARALLEL_READS;

/// Under half of what a merged one has.
const SMALL_MANIFEST: u64 = 2 << 20;
/// Fewer of one kind are not worth a commit of their own.
const MANY_MANIFESTS: usize = 10;

impl IcebergRewrite {
    pub(super) async fn replace(
        &mut self,
        ctx: &Context,
        approved: &Approved,
        work: Finished<'_>,
    ) -> Result<Option<Origin>> {
        let Finished { purpose, replacements, label } = work;
        let read_at = replacements.first().and_then(|replacement| replacement.read_at);
        let (undoes, start) = (purpose == Purpose::Undo, read_at.unwrap_or(self.table.metadata.last_sequence_number));
        let mut snapshot = NewSnapshot::new(if purpose == Purpose::Compaction { "replace" } else { "overwrite" });
        snapshot.label = label.map(str::to_owned);
        // What an undo brings back is as old as it was, and every equality delete that is left may apply to it.
        let mut change = Change { sequence: if undoes { i64::MIN } else { start }, ..Change::default() };
        if purpose == Purpose::Compaction {
            (change.mergeable, change.carrying) = (self.mergeable_manifests(), replacements);
        }
        change.examined = undoes.then(|| self.examined.clone());
        let mut additions = Vec::new();
        let models: HashMap<_, _> = self.read.data().map(|data| (data.item.path.as_str(), data)).collect();
        for replacement in replacements {
            let model = replacement.inputs.first().and_then(|input| models.get(input.uri.as_str()));
            let model = model.ok_or_else(|| Error::Failed("a rewrite has no input from this table".into()))?;
            let sequence = if undoes { model.item.entry.sequence } else { start };
            let sort_order = replacement
                .layout
                .as_ref()
                .and_then(|layout| if let LayoutOrigin::SortOrder(id) = layout.origin { Some(id) } else { None });
            additions.extend(
                replacement.outputs.iter().map(|output| (*model, Some(sequence), NewFile::Data(output, sort_order))),
            );
            change.added.extend(replacement.outputs.iter().map(|output| (output.rows, output.size)));
            if replacement.revived {
                additions.push((*model, Some(sequence), NewFile::Model(model.first_row_id)));
                change.added.push((model.item.entry.rows.unsigned_abs(), model.item.entry.bytes));
            }
            let inputs = replacement.inputs.iter().map(|input| (input.uri.as_str(), &**input));
            if undoes { change.revived.extend(inputs.map(|(uri, _)| uri)) } else { change.removed.extend(inputs) }
        }

        snapshot.added = self.write_manifests(ctx, snapshot.id, additions).await?;
        self.land(ctx, approved, snapshot, &change).await
    }

    /// Each file comes with its model, and its sequence number if that is not the snapshot's.
    pub(super) async fn write_manifests(
        &self,
        ctx: &Context,
        snapshot: i64,
        files: Vec<(Data<'_>, Option<i64>, NewFile<'_>)>,
    ) -> Result<Vec<Listed>> {
        let mut additions = BTreeMap::<&str, (&Listed, Vec<Addition>)>::new();
        for (Data { listed, position, .. }, sequence, file) in files {
            additions.entry(&listed.manifest.path).or_insert((listed, Vec::new())).1.push(Addition {
                position,
                sequence,
                file,
            });
        }
        let (mut added, mut written) = (Added::default(), Vec::new());
        let read = async |(path, own)| Ok::<_, Error>((path, own, ctx.storage.read(&locate(path)?).await?));
        let mut models = stream::iter(additions).map(read).buffered(PARALLEL_READS);
        while let Some((path, (listed, additions), bytes)) = models.try_next().await? {
            added
                .add(&self.table, snapshot, (listed, &bytes), &additions)
                .map_err(|cause| Error::unreadable(path, cause))?;
        }
        let manifests = added.finish(&self.table.metadata_folder());
        for (bytes, listed) in manifests.map_err(|cause| Error::request("write a manifest", cause))? {
            self.table.write_metadata(ctx, &listed.manifest.path, bytes).await?;
            written.push(listed);
        }
        Ok(written)
    }

    /// The small manifests that have another of their kind.
    pub(super) fn mergeable_manifests(&self) -> HashSet<String> {
        let mut kinds = HashMap::<_, Vec<_>>::new();
        for (listed, _) in self
            .read
            .0
            .iter()
            .filter(|(listed, _)| listed.manifest.length < SMALL_MANIFEST && listed.key_metadata.is_none())
        {
            kinds.entry((listed.spec_id, listed.is_data)).or_default().push(listed.manifest.path.clone());
        }
        kinds.into_values().filter(|paths| paths.len() > 1).flatten().collect()
    }

    /// Merges small manifests and drops those with no live file, if there are many. Answers with their number.
    pub(super) async fn merge_manifests(&mut self, ctx: &Context, approved: Option<&Approved>) -> Result<u64> {
        let mergeable = self.mergeable_manifests();
        let kinds =
            self.read.0.iter().map(|(listed, _)| (listed.spec_id, listed.is_data)).collect::<HashSet<_>>().len();
        let spare = mergeable.len() + self.listed - self.read.0.len();
        if spare < MANY_MANIFESTS * kinds.max(1) {
            return Ok(0);
        }
        let change = Change { mergeable, sequence: self.table.metadata.last_sequence_number, ..Change::default() };
        let Some(approved) = approved else { return Ok(spare as u64) };
        Ok(self.land(ctx, approved, NewSnapshot::new("replace"), &change).await?.map_or(0, |_| spare as u64))
    }

    /// Leaves the current snapshot with no entry of a deleted file, no delete file that applies to nothing, and fresh
    /// partition summaries wherever `tells` says so. Answers whether that took a commit.
    pub(crate) async fn scrub(
        &mut self,
        ctx: &Context,
        approved: &Approved,
        must_commit: bool,
        tells: &dyn Fn(&Listed) -> bool,
    ) -> Result<bool> {
        let scrubs = |listed: &Listed| listed.counts.is_none_or(|counts| counts.files[2] > 0) || tells(listed);
        let mut commits = 0;
        // A commit that drops idle delete files leaves their entries behind for a second.
        while commits < 2 {
            let list = self.table.manifests(ctx).await?;
            let change = Change {
                scrubs: Some(&scrubs),
                sequence: self.table.metadata.last_sequence_number,
                ..Change::default()
            };
            let stale = list.iter().any(scrubs) || (must_commit && commits == 0);
            let plan = change.plan(&self.manifests.inventory(ctx, &self.table, list).await?);
            if !stale && plan.is_some_and(|plan| plan.edits.iter().all(|edit| edit.remove.is_empty())) {
                break;
            }
            if self.land(ctx, approved, NewSnapshot::new("replace"), &change).await?.is_none() {
                return Err(Error::Failed("the table's schema changed while its manifests were being scrubbed".into()));
            }
            self.table.refresh(ctx).await?;
            commits += 1;
        }
        Ok(commits > 0)
    }

    pub(super) async fn land(
        &mut self,
        ctx: &Context,
        approved: &Approved,
        mut snapshot: NewSnapshot,
        change: &Change<'_>,
    ) -> Result<Option<Origin>> {
        let intent = approved.intend(ctx).await?;
        let columns = |table: &IcebergTable| table.schema().map(|schema| (schema.json, table.format_version()));
        let (data_manifests, mut carrier) = (snapshot.added.len(), Carrier::default());
        until_settled(COMMITS, "no file was replaced", async |_| {
            let newer = self.table.newer(ctx).await?;
            let table = newer.as_ref().unwrap_or(&self.table);
            table.check()?;
            let live = self.manifests.inventory(ctx, table, table.manifests(ctx).await?).await?;
            let same_columns = columns(table)? == columns(&self.table)?;
            let Some(Plan { edits, mut totals, overtaken }) = change.plan(&live).filter(|_| same_columns) else {
                return Ok(Attempt::Settled(None));
            };
            let Some(carried) = carrier.carry(ctx, self, change.carrying, &overtaken).await? else {
                return Ok(Attempt::Settled(None));
            };
            carried.iter().for_each(|(_, file)| totals.count_added_deletes(file));
            snapshot.added.truncate(data_manifests);
            snapshot.added.extend(self.write_delete_manifests(ctx, snapshot.id, &carried).await?);
            Ok(snapshot.commit(ctx, table, &intent, edits, &totals).await?.attempt().with(Some(snapshot.origin(table))))
        })
        .await
    }
}
