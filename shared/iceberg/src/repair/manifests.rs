//! Rebuilds a manifest that added no file, from those that it replaced. It takes its old name and, since readers trust
//! the lists for that, its old length.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use lakesweep_core::{Result, locate};
use lakesweep_engine::Context;
use lakesweep_engine::repair::Examination;

use super::IcebergRepair;
use super::lists::{Contents, identity};
use crate::avro::{Reader, fit};
use crate::change::{Counts, Edit, Listed, Rewriting, writer_like};

async fn bytes_of(ctx: &Context, listed: &Listed) -> Result<Bytes> {
    Ok(ctx.storage.get(&locate(&listed.manifest.path)?, None).await?.unwrap_or_default())
}

fn are_alike(one: &Listed, other: &Listed) -> bool {
    (one.spec_id, one.is_data) == (other.spec_id, other.is_data) && one.manifest.path != other.manifest.path
}

impl IcebergRepair {
    async fn empty_like(&self, ctx: &Context, lost: &Listed) -> Result<Option<Vec<u8>>> {
        for model in self.manifests.values().filter(|other| other.spec_id == lost.spec_id) {
            let bytes = bytes_of(ctx, model).await?;
            let writer =
                Reader::new(&bytes).and_then(|reader| writer_like(&reader, lost.is_data, self.table.format_version()));
            if let Ok(empty) = writer.and_then(|(writer, _)| writer.finish()) {
                return Ok(Some(empty));
            }
        }
        Ok(None)
    }

    /// Its files are those of the manifests that its snapshot dropped, less what that snapshot's others name.
    async fn merged_again(&self, ctx: &Context, lost: &Listed, counts: Counts) -> Result<Option<Vec<u8>>> {
        let snapshot = lost.added_snapshot.and_then(|id| self.table.metadata.snapshot(id));
        let lists = snapshot
            .and_then(|own| Some((own.snapshot_id, self.list(own.snapshot_id)?, self.list(own.parent_snapshot_id?)?)));
        let Some((id, own, parents)) = lists else { return Ok(None) };
        let mut elsewhere = HashSet::new();
        for other in own.clone().filter(|other| other.added_snapshot == Some(id) && are_alike(other, lost)) {
            let Ok(contents) = Contents::read(&bytes_of(ctx, other).await?) else { return Ok(None) };
            elsewhere.extend(contents.files);
        }
        let (kept, mut old): (HashSet<_>, _) = (own.map(|listed| &listed.manifest.path).collect(), Vec::new());
        for listed in parents.filter(|listed| are_alike(listed, lost) && !kept.contains(&listed.manifest.path)) {
            let (bytes, mut files) = (bytes_of(ctx, listed).await?, Vec::new());
            if listed.manifest.for_each_live(&bytes, |_, file| identity(file).map(|file| files.push(file))).is_err() {
                return Ok(None);
            }
            let remove: BTreeSet<_> =
                (0..files.len()).filter(|position| elsewhere.contains(&files[*position])).collect();
            if remove.len() < files.len() {
                old.push((Edit { listed: listed.clone(), remove, scrub: true, merge: true }, bytes));
            }
        }
        let rewriting = Rewriting {
            version: self.table.format_version(),
            snapshot_id: id,
            folder: String::new(),
            omits_removed: true,
        };
        let mut merged = rewriting.run(&old)?;
        let agrees =
            |(_, new): &(_, Listed)| new.counts.is_some_and(|new| (new.files, new.rows) == (counts.files, counts.rows));
        Ok(merged.pop().filter(|only| merged.is_empty() && agrees(only)).map(|(bytes, _)| bytes))
    }

    pub(super) async fn rebuild_manifest(&self, exam: &Examination, lost: &Listed) -> Result<bool> {
        let rebuilt = match lost.counts {
            _ if lost.manifest.holds_no_live_file() => self.empty_like(&exam.view, lost).await?,
            Some(counts @ Counts { files: [_, 0, 0], .. }) => self.merged_again(&exam.view, lost, counts).await?,
            _ => None,
        };
        let Some(bytes) = rebuilt.and_then(|bytes| fit(&bytes, lost.manifest.length)) else { return Ok(false) };
        exam.write(&locate(&lost.manifest.path)?, bytes, &locate(&self.table.pointer.metadata)?, false)
            .await
            .map(|()| true)
    }
}
