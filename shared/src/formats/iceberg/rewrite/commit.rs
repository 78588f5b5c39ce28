//! Commits a rewrite on top of whatever has happened since its inputs were read, or finds that it must not.
//!
//! New files take the sequence number that the table had when the inputs were read, so an equality delete made since
//! still applies to them. Any other change to an input's deletes is a conflict.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::IcebergRewrite;
use super::inventory::{Data, Inventory, Item};
use crate::context::Context;
use crate::dating::Dated;
use crate::formats::iceberg::change::{Added, Addition, Edit, Listed, NewSnapshot, Totals};
use crate::formats::iceberg::commit::{ATTEMPTS, Commit, pauses};
use crate::formats::iceberg::table::IcebergTable;
use crate::rewrite::{Input, LayoutOrigin, Mask, Purpose, Replacement};
use crate::storage::locate;
use crate::sweep::drops::Origin;
use crate::sweep::guard::Approved;
use crate::sweep::journal::Spool;
use crate::{Error, Result};

/// Under half of what a merged one has.
const SMALL_MANIFEST: u64 = 2 << 20;
/// Fewer of one kind are not worth a commit of their own.
const MANY_MANIFESTS: usize = 10;

/// What a commit is to do, whichever snapshot it is made on.
#[derive(Default)]
struct Change<'a> {
    removed: HashMap<&'a str, &'a Input>,
    /// Files that must not be live.
    revived: HashSet<&'a str>,
    /// For an undo: the files that were live when it looked for rows that clash with those that return.
    examined: Option<HashSet<u128>>,
    /// The rows and bytes of each new file.
    added: Vec<(u64, u64)>,
    scrubs: Option<&'a dyn Fn(&Listed) -> bool>,
    /// The manifests that may be merged. One that a writer has added since is left, so that a retry has little to do.
    mergeable: HashSet<String>,
    /// Equality deletes later than this apply to the new files.
    sequence: i64,
}

impl Change<'_> {
    fn outlives(&self, delete: &Item) -> bool {
        delete.entry.is_equality && delete.entry.sequence > self.sequence
    }

    /// Whether every file that an undo examined is still there, and all others are too recent to hold its rows.
    fn is_as_examined(&self, live: &Inventory) -> bool {
        let Some(examined) = &self.examined else { return true };
        let (known, new): (Vec<_>, Vec<_>) =
            live.data().partition(|data| data.item.entry.path.is_some_and(|path| examined.contains(&path)));
        known.len() >= examined.len() && new.iter().all(|data| data.item.answers.first() == Some(&Dated::Recent))
    }

    /// `None` for a conflict.
    fn plan(&self, live: &Inventory) -> Option<(Vec<Edit>, Totals)> {
        if !self.is_as_examined(live) {
            return None;
        }
        let (deletes, mut needed, mut found) = (live.deletes(), HashSet::<&Mask>::new(), 0);
        for Data { item, first_row_id, .. } in live.data() {
            if self.revived.contains(item.path.as_str()) {
                return None;
            }
            let Some(input) = self.removed.get(item.path.as_str()) else {
                needed.extend(deletes.of(item).filter_map(|delete| delete.mask.as_deref()));
                continue;
            };
            let masks: HashSet<_> = deletes
                .of(item)
                .filter(|delete| !self.outlives(delete))
                .filter_map(|delete| delete.mask.as_deref())
                .collect();
            let same_rows = first_row_id == input.first_row_id && Some(item.entry.sequence) == input.row_version;
            if !same_rows || masks != input.masks.iter().map(|mask| &**mask).collect() {
                return None;
            }
            found += 1;
        }
        if found != self.removed.len() {
            return None;
        }

        let (mut edits, mut totals) = (Vec::new(), Totals::default());
        self.added.iter().for_each(|(rows, bytes)| totals.count_added(*rows, *bytes));
        for (listed, items) in &live.0 {
            let mut remove = BTreeSet::new();
            for (position, item) in items.iter().enumerate() {
                let goes = match item.mask.as_deref() {
                    Some(mask) => !needed.contains(mask) && !self.outlives(item),
                    None => self.removed.contains_key(item.path.as_str()),
                };
                totals.count(&item.entry, listed.is_data, goes);
                remove.extend(goes.then_some(position));
            }
            edits.push(Edit {
                merge: self.mergeable.contains(&listed.manifest.path),
                listed: listed.clone(),
                remove,
                scrub: self.scrubs.is_some_and(|scrubs| scrubs(listed)),
            });
        }
        Some((edits, totals))
    }
}

impl IcebergRewrite {
    pub(super) async fn replace(
        &mut self,
        ctx: &Context,
        approved: &Approved,
        purpose: Purpose,
        replacements: &[Replacement],
        label: Option<&str>,
    ) -> Result<Option<Origin>> {
        let (undoes, start) = (purpose == Purpose::Undo, self.table.metadata.last_sequence_number);
        let mut snapshot = NewSnapshot::new(if purpose == Purpose::Compaction { "replace" } else { "overwrite" });
        snapshot.label = label.map(str::to_owned);
        // What an undo brings back is as old as it was, and every equality delete that is left may apply to it.
        let mut change = Change { sequence: if undoes { i64::MIN } else { start }, ..Change::default() };
        if purpose == Purpose::Compaction {
            change.mergeable = self.mergeable_manifests();
        }
        change.examined = undoes.then(|| self.examined.clone());
        let mut additions = BTreeMap::<&str, (&Listed, Vec<Addition>)>::new();
        let models: HashMap<_, _> = self.read.data().map(|data| (data.item.path.as_str(), data)).collect();
        for replacement in replacements {
            let model = replacement.inputs.first().and_then(|input| models.get(input.uri.as_str()));
            let model = model.ok_or_else(|| Error::Failed("a rewrite has no input from this table".into()))?;
            let sequence = if undoes { model.item.entry.sequence } else { start };
            let sort_order = replacement
                .layout
                .as_ref()
                .and_then(|layout| if let LayoutOrigin::SortOrder(id) = layout.origin { Some(id) } else { None });
            let addition = |output| Addition {
                position: model.position,
                sequence,
                output,
                first_row_id: model.first_row_id,
                sort_order,
            };
            let mut own: Vec<_> = replacement.outputs.iter().map(|output| addition(Some(output))).collect();
            change.added.extend(replacement.outputs.iter().map(|output| (output.rows, output.size)));
            if replacement.revived {
                own.push(addition(None));
                change.added.push((model.item.entry.rows.unsigned_abs(), model.item.entry.bytes));
            }
            if !own.is_empty() {
                additions.entry(&model.listed.manifest.path).or_insert((model.listed, Vec::new())).1.extend(own);
            }
            let inputs = replacement.inputs.iter().map(|input| (input.uri.as_str(), &**input));
            if undoes { change.revived.extend(inputs.map(|(uri, _)| uri)) } else { change.removed.extend(inputs) }
        }

        let mut added = Added::default();
        for (path, (listed, additions)) in additions {
            let bytes = ctx.storage.read(&locate(path)?).await?;
            added
                .add(&self.table, snapshot.id, (listed, &bytes), &additions)
                .map_err(|cause| Error::unreadable(path, cause))?;
        }
        for (bytes, listed) in
            added.finish(&self.table.metadata_folder()).map_err(|cause| Error::request("write a manifest", cause))?
        {
            self.table.write_metadata(ctx, &listed.manifest.path, bytes).await?;
            snapshot.added.push(listed);
        }
        self.land(ctx, approved, snapshot, &change).await
    }

    /// The small manifests that have another of their kind.
    fn mergeable_manifests(&self) -> HashSet<String> {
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
        let spare = mergeable.len() + self.table.manifests(ctx).await?.len() - self.read.0.len();
        if spare < MANY_MANIFESTS * kinds.max(1) {
            return Ok(0);
        }
        let change = Change { mergeable, sequence: self.table.metadata.last_sequence_number, ..Change::default() };
        let Some(approved) = approved else { return Ok(spare as u64) };
        Ok(self.land(ctx, approved, NewSnapshot::new("replace"), &change).await?.map_or(0, |_| spare as u64))
    }

    /// Leaves the current snapshot with no entry of a deleted file, no delete file that applies to nothing, and fresh
    /// partition summaries wherever `tells` says so. Answers whether that took a commit.
    pub(in crate::formats::iceberg) async fn scrub(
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
            if !stale && plan.is_some_and(|(edits, _)| edits.iter().all(|edit| edit.remove.is_empty())) {
                break;
            }
            if self.land(ctx, approved, NewSnapshot::new("replace"), &change).await?.is_none() {
                return Err(Error::Failed("the table's schema changed while its manifests were being scrubbed".into()));
            }
            if let Some(newer) = self.table.newer(ctx).await? {
                self.table = newer;
            }
            commits += 1;
        }
        Ok(commits > 0)
    }

    async fn land(
        &mut self,
        ctx: &Context,
        approved: &Approved,
        mut snapshot: NewSnapshot,
        change: &Change<'_>,
    ) -> Result<Option<Origin>> {
        let intent = Spool::new(true).seal(ctx, approved).await?;
        let columns = |table: &IcebergTable| table.schema().map(|schema| (schema.json, table.format_version()));
        for pause in pauses(ATTEMPTS) {
            let newer = self.table.newer(ctx).await?;
            let table = newer.as_ref().unwrap_or(&self.table);
            table.check()?;
            let live = self.manifests.inventory(ctx, table, table.manifests(ctx).await?).await?;
            let same_columns = columns(table)? == columns(&self.table)?;
            let Some((edits, totals)) = change.plan(&live).filter(|_| same_columns) else { return Ok(None) };
            match snapshot.commit(ctx, table, &intent, edits, &totals).await? {
                Commit::Landed(_) => return Ok(Some(snapshot.origin(table))),
                Commit::Lost { .. } => tokio::time::sleep(pause).await,
            }
        }
        Err(Error::Failed(format!("other writers won {ATTEMPTS} commits in a row, so no file was replaced")))
    }
}
