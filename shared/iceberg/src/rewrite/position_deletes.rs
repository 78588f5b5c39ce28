//! Position deletes that we write: those that follow their rows into a compaction's new files, and merged ones.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use lakesweep_core::report::RewriteReport;
use lakesweep_core::{Result, locate};
use lakesweep_engine::{Approved, Context};
use lakesweep_rows::{DeleteFile, DeleteForm, Deleted, Loaded, Mask, Replacement, follow};

use super::IcebergRewrite;
use super::change::Change;
use crate::change::{Listed, NewFile, NewSnapshot};

/// A new delete file, after the URI of a data file in its partition.
type Modelled = (String, DeleteFile);
/// Data files that share position delete files, each with those that apply to it.
type Knot = BTreeMap<String, Vec<Arc<Mask>>>;

/// What one attempt to commit has read and written, so that the next has only the latest deletes to deal with.
#[derive(Default)]
pub struct Carrier {
    loaded: Loaded,
    /// By the position of a replacement: the rows of its inputs that were carried, and the files that delete them.
    carried: HashMap<usize, (Deleted, Vec<Modelled>)>,
}

impl Carrier {
    /// `None` for a conflict: a row that was hidden when we read it is visible again, or cannot be followed.
    pub async fn carry(
        &mut self,
        ctx: &Context,
        table: &IcebergRewrite,
        replacements: &[Replacement],
        overtaken: &HashMap<String, Vec<Arc<Mask>>>,
    ) -> Result<Option<Vec<Modelled>>> {
        let mut all = Vec::new();
        for (position, done) in replacements.iter().enumerate() {
            let (mut late, mut like) = (Deleted::new(), None);
            for input in &done.inputs {
                let Some(masks) = overtaken.get(&input.uri) else { continue };
                let Some(rows) = self.loaded.hidden_since(&ctx.storage, input, masks).await? else { return Ok(None) };
                late.insert(input.uri.clone(), rows);
                like = like.or(masks.iter().find_map(|mask| mask.uri()));
            }
            let Some(like) = like else { continue };
            if self.carried.get(&position).is_none_or(|(earlier, _)| *earlier != late) {
                let (Some(followed), mut files) = (follow(done, &late)?, Vec::new()) else { return Ok(None) };
                for (output, rows) in followed {
                    let file = table.write_deletes(ctx, like, &Deleted::from([(output.uri.clone(), rows)])).await?;
                    files.push((done.inputs[0].uri.clone(), file));
                }
                self.carried.insert(position, (late, files));
            }
            all.extend(self.carried[&position].1.iter().cloned());
        }
        Ok(Some(all))
    }
}

impl IcebergRewrite {
    /// The new file lies beside its first data file, and is protected as the delete file `like` is.
    async fn write_deletes(&self, ctx: &Context, like: &str, deleted: &Deleted) -> Result<DeleteFile> {
        let form = if self.table.format_version() >= 3 { DeleteForm::Vector } else { DeleteForm::Parquet };
        let protection = ctx.storage.protection(&locate(like)?).await?.in_standard();
        let folder = self.folder_beside(deleted.keys().next().map_or(like, String::as_str));
        DeleteFile::write(&ctx.storage, &folder, protection, form, deleted).await
    }

    pub(super) async fn write_delete_manifests(
        &self,
        ctx: &Context,
        snapshot: i64,
        files: &[Modelled],
    ) -> Result<Vec<Listed>> {
        let mut by_model = HashMap::<&str, Vec<_>>::new();
        files.iter().for_each(|(model, file)| by_model.entry(model).or_default().push(file));
        let mut additions = Vec::new();
        for model in self.read.data().take_while(|_| !files.is_empty()) {
            let own = by_model.remove(model.item.path.as_str()).into_iter().flatten();
            additions.extend(own.map(|file| (model, None, NewFile::Deletes(file))));
        }
        self.write_manifests(ctx, snapshot, additions).await
    }

    /// The knots with several delete files. A file's own deletes stay its own, and shared ones stay shared.
    fn knots(&self, planned: &HashSet<String>) -> Vec<Knot> {
        let (deletes, mut files, mut sharers) = (self.read.deletes(), Knot::new(), HashMap::<_, Vec<_>>::new());
        if self.read.delete_files().any(|delete| delete.flaw.is_some()) {
            return Vec::new();
        }
        for data in self.read.data().filter(|data| !planned.contains(&data.item.path)) {
            let masks = deletes.of(data.item).masks;
            for mask in masks.listed.iter().filter(|mask| matches!(***mask, Mask::Positions { .. })) {
                files.entry(data.item.path.clone()).or_default().push(mask.clone());
                sharers.entry(mask.clone()).or_default().push(&data.item.path);
            }
        }
        let mut knots = Vec::new();
        while let Some(first) = files.pop_first() {
            let (mut knot, mut due, mut delete_files) = (Knot::new(), vec![first], 0);
            while let Some((file, masks)) = due.pop() {
                for others in masks.iter().filter_map(|mask| sharers.remove(mask)) {
                    delete_files += 1;
                    due.extend(others.into_iter().filter_map(|other| files.remove_entry(other)));
                }
                knot.insert(file, masks);
            }
            knots.extend((delete_files > 1).then_some(knot));
        }
        knots
    }

    /// Version 3 has one vector for each file already.
    pub(super) async fn merge_deletes(
        &mut self,
        ctx: &Context,
        approved: Option<&Approved>,
        planned: &HashSet<String>,
    ) -> Result<Option<RewriteReport>> {
        let knots = if self.table.format_version() == 2 { self.knots(planned) } else { Vec::new() };
        let merged: HashSet<_> = knots.iter().flat_map(Knot::values).flatten().cloned().collect();
        let (merged_delete_files, written_delete_files) = (merged.len() as u64, knots.len() as u64);
        let done = RewriteReport { merged_delete_files, written_delete_files, ..RewriteReport::default() };
        let Some(approved) = approved.filter(|_| !knots.is_empty()) else {
            return Ok((!knots.is_empty()).then_some(done));
        };
        let mut files = Vec::new();
        for knot in &knots {
            let (mut loaded, mut deleted) = (Loaded::default(), Deleted::new());
            for (file, masks) in knot {
                deleted.insert(file.clone(), loaded.positions(&ctx.storage, file, masks).await?);
            }
            deleted.retain(|_, rows| !rows.is_empty());
            let like = knot.values().flatten().find_map(|mask| mask.uri());
            if let Some((model, like)) = deleted.keys().next().zip(like) {
                files.push((model.clone(), self.write_deletes(ctx, like, &deleted).await?));
            }
        }
        let mut snapshot = NewSnapshot::new("replace");
        snapshot.added = self.write_delete_manifests(ctx, snapshot.id, &files).await?;
        let merged_into = &files.into_iter().map(|(_, file)| file).collect::<Vec<_>>();
        let (mergeable, sequence) = (self.mergeable_manifests(), self.table.metadata.last_sequence_number);
        let change = Change { merged, merged_into, mergeable, sequence, ..Change::default() };
        Ok(self.land(ctx, approved, snapshot, &change).await?.map(|_| done))
    }
}
