//! Writes the manifests and the list of a new snapshot, and commits it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use lakesweep_core::clock::{self, new_id};
use lakesweep_core::workers::decode;
use lakesweep_core::{Error, Result, locate};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::drops::{LABEL, Origin, RUN};
use lakesweep_engine::sweep::journal::Intent;
use lakesweep_rows::DeleteFile;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::deletes::Entry;
use super::list::{Listed, write_list};
use super::rewrite::Rewriting;
use crate::commit::Commit;
use crate::metadata::{MAIN, Patch, Snapshot};
use crate::table::IcebergTable;
use crate::walk::PARALLEL_READS;

const PARALLEL_REWRITES: usize = 8;
/// The stored bytes of the manifests that are merged at once. Unpacked, they are some ten times that.
const MERGE_BYTES: u64 = 8 << 20;

/// A manifest of the current snapshot, and the positions of its live entries that are to go.
#[derive(Clone)]
pub struct Edit {
    pub listed: Listed,
    pub remove: BTreeSet<usize>,
    /// Write it again even if nothing is to go, which leaves out what earlier snapshots deleted.
    pub scrub: bool,
    /// Merge it with others of its spec and content.
    pub merge: bool,
}

type EditKey = (String, Option<i64>, BTreeSet<usize>);

fn key(batch: &[Edit]) -> Vec<EditKey> {
    batch
        .iter()
        .map(|edit| (edit.listed.manifest.path.clone(), edit.listed.first_row_id, edit.remove.clone()))
        .collect()
}

/// The manifests that are written again together, in the order of the first of each.
fn batches(edits: Vec<Edit>) -> Vec<Vec<Edit>> {
    let (mut batches, mut filling) = (Vec::<Vec<Edit>>::new(), HashMap::new());
    for edit in edits {
        let (kind, length) = ((edit.listed.spec_id, edit.listed.is_data), edit.listed.manifest.length);
        match filling.get_mut(&kind).filter(|(_, bytes)| edit.merge && *bytes < MERGE_BYTES) {
            Some((position, bytes)) => {
                *bytes += length;
                Vec::push(&mut batches[*position], edit);
            }
            None => {
                filling.extend(edit.merge.then_some((kind, (batches.len(), length))));
                batches.push(vec![edit]);
            }
        }
    }
    batches
}

/// The counts of a snapshot's summary.
#[derive(Default)]
pub struct Totals(BTreeMap<&'static str, i64>);

impl Totals {
    pub fn count(&mut self, entry: &Entry, is_data: bool, removed: bool) {
        let [files, rows] = match (is_data, entry.is_equality) {
            (true, _) => [("total-data-files", "deleted-data-files"), ("total-records", "deleted-records")],
            (_, true) => {
                [("total-delete-files", "removed-delete-files"), ("total-equality-deletes", "removed-equality-deletes")]
            }
            _ => {
                [("total-delete-files", "removed-delete-files"), ("total-position-deletes", "removed-position-deletes")]
            }
        };
        let size = ("total-files-size", "removed-files-size");
        for ((total, gone), amount) in [(files, 1), (rows, entry.rows), (size, entry.bytes.cast_signed())] {
            let sum = self.0.entry(if removed { gone } else { total }).or_default();
            *sum = sum.saturating_add(amount);
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        for (key, amount) in &other.0 {
            let sum = self.0.entry(key).or_default();
            *sum = sum.saturating_add(*amount);
        }
    }

    pub fn count_added(&mut self, rows: u64, bytes: u64) {
        self.add([("added-data-files", "total-data-files"), ("added-records", "total-records")], rows, bytes);
    }

    pub fn count_added_deletes(&mut self, file: &DeleteFile) {
        let keys = [("added-delete-files", "total-delete-files"), ("added-position-deletes", "total-position-deletes")];
        self.add(keys, file.rows, file.blob.map_or(file.size, |(_, length)| length));
    }

    fn add(&mut self, [of_files, of_rows]: [(&'static str, &'static str); 2], rows: u64, bytes: u64) {
        for ((added, total), amount) in
            [(of_files, 1), (of_rows, rows), (("added-files-size", "total-files-size"), bytes)]
        {
            for key in [added, total] {
                *self.0.entry(key).or_default() += amount.cast_signed();
            }
        }
    }

    pub fn summary(&self) -> Map<String, Value> {
        let totals = ["data-files", "records", "files-size", "delete-files", "position-deletes", "equality-deletes"];
        let zeros = totals.into_iter().map(|total| (format!("total-{total}"), 0));
        let counted = self.0.iter().map(|(key, amount)| ((*key).to_owned(), *amount));
        zeros.chain(counted).map(|(key, amount)| (key, amount.to_string().into())).collect()
    }
}

/// One snapshot, over as many attempts as it takes. Manifests that an earlier attempt rewrote are used again.
pub struct NewSnapshot {
    pub id: i64,
    operation: &'static str,
    pub branch: String,
    /// What an undo will know the snapshot by.
    pub label: Option<String>,
    /// Manifests of the files that it adds, written already.
    pub added: Vec<Listed>,
    rewritten: HashMap<Vec<EditKey>, Vec<Listed>>,
}

impl NewSnapshot {
    pub fn new(operation: &'static str) -> Self {
        let (high, low) = new_id().as_u64_pair();
        Self {
            id: ((high ^ low) >> 1).cast_signed(),
            operation,
            branch: MAIN.to_owned(),
            label: None,
            added: Vec::new(),
            rewritten: HashMap::new(),
        }
    }

    /// Where an undo finds what this snapshot removes from `table`.
    pub fn origin(&self, table: &IcebergTable) -> Origin {
        let parent_list = table.metadata.head().and_then(|head| head.manifest_list.clone());
        Origin::Iceberg { table_uuid: table.metadata.table_uuid.clone(), snapshot: self.id, parent_list }
    }

    pub async fn commit(
        &mut self,
        ctx: &Context,
        table: &IcebergTable,
        intent: &Intent,
        edits: Vec<Edit>,
        totals: &Totals,
    ) -> Result<Commit> {
        let mut summary = totals.summary();
        summary.extend(table.marks_to_repeat(&self.branch)?);
        self.commit_with(ctx, table, intent, edits, summary).await
    }

    /// `entries` are those of its summary, apart from what says whose it is.
    pub async fn commit_with(
        &mut self,
        ctx: &Context,
        table: &IcebergTable,
        intent: &Intent,
        edits: Vec<Edit>,
        entries: Map<String, Value>,
    ) -> Result<Commit> {
        let ours = [("operation", self.operation), ("engine-name", "lakesweep"), (RUN, &ctx.run)];
        let ours = ours.into_iter().chain(self.label.as_deref().map(|label| (LABEL, label)));
        let mut summary: Map<_, _> = ours.map(|(key, value)| (key.to_owned(), value.into())).chain(entries).collect();
        let (metadata, version) = (&table.metadata, table.format_version());
        let parent = metadata.head_of(&self.branch).map(|head| head.snapshot_id);
        let sequence = if version >= 2 { metadata.last_sequence_number + 1 } else { 0 };
        let first_row_id = metadata.next_row_id.filter(|_| version >= 3);
        if version >= 3 && first_row_id.is_none() {
            return Err(Error::unreadable(&table.pointer.metadata, "it has no next-row-id"));
        }
        let mut manifests = self.manifests(ctx, table, edits, sequence).await?;
        summary.insert("lakesweep.manifests".into(), manifests.len().to_string().into());
        let mut next_row_id = first_row_id;
        for listed in manifests.iter_mut().filter(|listed| listed.is_data && listed.first_row_id.is_none()) {
            let [existing, added, _] = listed.counts.unwrap_or_default().rows;
            (listed.first_row_id, next_row_id) = (next_row_id, next_row_id.map(|id| id + existing + added));
        }

        let list = format!("{}/snap-{}-1-{}.avro", table.metadata_folder(), self.id, new_id());
        let own = Snapshot {
            snapshot_id: self.id,
            parent_snapshot_id: parent,
            sequence_number: sequence,
            first_row_id,
            ..Snapshot::default()
        };
        let bytes = write_list(version, &own, &manifests)?;
        table.write_metadata(ctx, &list, bytes).await?;

        let time = clock::now().as_millisecond().max(metadata.last_updated_ms);
        let mut snapshot = json!({
            "snapshot-id": self.id,
            "parent-snapshot-id": parent,
            "sequence-number": (version >= 2).then_some(sequence),
            "timestamp-ms": time,
            "summary": summary,
            "manifest-list": list,
            "schema-id": table.schema()?.id,
            "first-row-id": first_row_id,
            "added-rows": next_row_id.zip(first_row_id).map(|(next, first)| next - first),
        });
        snapshot.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let edit = |patch: &mut Patch| {
            patch.push("snapshots", &snapshot)?;
            if self.branch == MAIN {
                patch.push("snapshot-log", &json!({"timestamp-ms": time, "snapshot-id": self.id}))?;
                patch.set("current-snapshot-id", &self.id)?;
            }
            move_branch(patch, &self.branch, self.id)?;
            (version >= 2).then(|| patch.set("last-sequence-number", &sequence)).transpose()?;
            next_row_id.map(|id| patch.set("next-row-id", &id)).transpose().map(drop)
        };
        table.commit(ctx, intent, json!({"add_snapshot": snapshot}), edit).await
    }

    async fn manifests(
        &mut self,
        ctx: &Context,
        table: &IcebergTable,
        edits: Vec<Edit>,
        sequence: i64,
    ) -> Result<Vec<Listed>> {
        let batches = batches(edits);
        let is_changed = |batch: &&Vec<Edit>| batch.len() > 1 || batch[0].scrub || !batch[0].remove.is_empty();
        let due: Vec<_> = batches
            .iter()
            .filter(is_changed)
            .filter(|batch| !self.rewritten.contains_key(&key(batch)))
            .cloned()
            .collect();
        let rewriting = &Rewriting {
            version: table.format_version(),
            snapshot_id: self.id,
            folder: table.metadata_folder(),
            omits_removed: false,
        };
        let at_once = if due.iter().any(|batch| batch.len() > 1) { 2 } else { PARALLEL_REWRITES };
        let write = |batch: Vec<Edit>| async move {
            let (key, rewriting, mut listed) = (key(&batch), rewriting.clone(), Vec::new());
            let read = |edit: Edit| async move {
                ctx.storage.read(&locate(&edit.listed.manifest.path)?).await.map(|bytes| (edit, bytes))
            };
            let old: Vec<_> = stream::iter(batch).map(read).buffered(PARALLEL_READS).try_collect().await?;
            for (bytes, new) in decode(move || rewriting.run(&old)).await? {
                table.write_metadata(ctx, &new.manifest.path, bytes).await?;
                listed.push(new);
            }
            Ok::<_, Error>((key, listed))
        };
        let written: Vec<_> = stream::iter(due).map(write).buffer_unordered(at_once).try_collect().await?;
        self.rewritten.extend(written);

        let renumbered =
            |new: &Listed| Listed { sequence, min_sequence: new.min_sequence.min(sequence), ..new.clone() };
        let listed = |batch: Vec<Edit>| match self.rewritten.get(&key(&batch)) {
            Some(new) => new.iter().map(renumbered).collect::<Vec<_>>(),
            None => batch.into_iter().map(|edit| edit.listed).collect(),
        };
        let added = self.added.iter().map(renumbered);
        Ok(added.chain(batches.into_iter().flat_map(listed)).collect())
    }
}

/// The branch keeps its own retention settings.
fn move_branch(patch: &mut Patch, branch: &str, snapshot_id: i64) -> serde_json::Result<()> {
    let mut refs: IndexMap<String, Box<RawValue>> = patch.get("refs")?.unwrap_or_default();
    let mut head: IndexMap<String, Value> =
        refs.get(branch).map(|raw| serde_json::from_str(raw.get())).transpose()?.unwrap_or_default();
    head.extend([("snapshot-id".to_owned(), snapshot_id.into()), ("type".to_owned(), "branch".into())]);
    refs.insert(branch.to_owned(), to_raw_value(&head)?);
    patch.set("refs", &refs)
}
