//! Tags and branches that somebody makes just as we expire their snapshot through a REST catalog.
//!
//! No requirement says that the table has gained no ref, and the server drops a ref with its snapshot in silence. So
//! each expiry is noted before it is sent. Before any file is deleted, by this run or a later one, the metadata file
//! from just before the expiry is read, and a ref that went with it is put back, with its snapshot.

use std::collections::{BTreeMap, BTreeSet};

use lakesweep_core::catalog::{Pointer, Protocol};
use lakesweep_core::{Error, Result, clock, locate};
use lakesweep_engine::Context;
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::state::digest;
use lakesweep_engine::sweep::journal::Intent;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::commit::Commit;
use crate::expiry::Expiry;
use crate::metadata::{Patch, Ref};
use crate::table::IcebergTable;

/// Expiries that have been sent. One whose snapshots are still there may yet land.
#[derive(Default, Serialize, Deserialize)]
struct Sent {
    /// The metadata file that the latest was planned on.
    base: String,
    snapshots: BTreeSet<i64>,
    /// The refs that were meant to go, with their snapshots.
    refs: BTreeMap<String, i64>,
}

pub(crate) struct Lost {
    pub id: i64,
    snapshot: Value,
    pub refs: BTreeMap<String, Ref>,
}

impl IcebergTable {
    fn sent_key(&self) -> String {
        format!("tables/{}-expiring.json", digest(&[&self.root.to_string(), &self.metadata.table_uuid]))
    }

    async fn sent(&self, ctx: &Context) -> Result<Option<Sent>> {
        if self.pointer.protocol != Protocol::Updates {
            return Ok(None);
        }
        Ok(Some(ctx.state.load(&self.sent_key()).await?.unwrap_or_default()))
    }

    /// It follows a call of [`IcebergTable::lost_ref`] that found nothing in this very state of the table.
    pub(crate) async fn note_expiry(&self, ctx: &Context, expiry: &Expiry) -> Result<()> {
        let Some(mut sent) = self.sent(ctx).await? else { return Ok(()) };
        sent.base.clone_from(&self.pointer.metadata);
        sent.snapshots.extend(&expiry.snapshots);
        let going = self.metadata.refs.iter().filter(|(name, _)| expiry.refs.contains(*name));
        sent.refs.extend(going.map(|(name, own)| (name.clone(), own.snapshot_id)));
        ctx.state.save(&self.sent_key(), &sent).await
    }

    /// `None` where the chain of metadata files ends, or reaches `base`.
    async fn predecessor(&self, ctx: &Context, base: &str) -> Result<Option<Self>> {
        let last = self.metadata.metadata_log.last().map(|entry| entry.metadata_file.clone());
        let Some(metadata) = last.filter(|file| file != base && *file != self.pointer.metadata) else {
            return Ok(None);
        };
        match Self::read(ctx, &self.entry, Pointer { metadata, ..Pointer::default() }).await {
            Err(Error::Unreadable { .. }) => Ok(None),
            earlier => earlier.map(Some),
        }
    }

    /// The refs that `earlier`, the last state to have this snapshot, had on it.
    async fn lost_with(&self, ctx: &Context, sent: &Sent, earlier: &Self, id: i64) -> Result<Option<Lost>> {
        let mut refs = earlier.metadata.refs.clone();
        refs.retain(|name, own| {
            own.snapshot_id == id && sent.refs.get(name) != Some(&id) && !self.metadata.refs.contains_key(name)
        });
        if refs.is_empty() {
            return Ok(None);
        }
        // Without its list, it was another engine's expiry that took it, on purpose.
        if let Some(list) = earlier.metadata.snapshot(id).and_then(|own| own.manifest_list.as_ref())
            && ctx.storage.size(&locate(list)?).await?.is_none()
        {
            return Ok(None);
        }
        Ok(earlier.snapshot_texts(|own| own == id)?.pop().map(|snapshot| Lost { id, snapshot, refs }))
    }

    pub(crate) async fn has_unchecked_expiry(&self, ctx: &Context) -> Result<bool> {
        Ok(self.sent(ctx).await?.is_some_and(|sent| !sent.snapshots.is_subset(&self.snapshot_ids().collect())))
    }

    /// One snapshot that an expiry of ours has taken from under a ref. With none, those expiries are forgotten.
    pub(crate) async fn lost_ref(&self, ctx: &Context) -> Result<Option<Lost>> {
        let Some(mut sent) = self.sent(ctx).await? else { return Ok(None) };
        let present: BTreeSet<_> = self.snapshot_ids().collect();
        let mut gone = &sent.snapshots - &present;
        if gone.is_empty() {
            return Ok(None);
        }
        let mut next = self.predecessor(ctx, &sent.base).await?;
        while let Some(earlier) = next {
            for id in earlier.snapshot_ids().filter(|id| gone.remove(id)).collect::<Vec<_>>() {
                if let Some(lost) = self.lost_with(ctx, &sent, &earlier, id).await? {
                    return Ok(Some(lost));
                }
            }
            next = if gone.is_empty() { None } else { earlier.predecessor(ctx, &sent.base).await? };
        }
        sent.snapshots.retain(|id| present.contains(id));
        sent.refs.retain(|_, id| present.contains(id));
        ctx.state.save(&self.sent_key(), &sent).await.map(|()| None)
    }

    /// The snapshot returns under its own id and with its own manifest list. A server takes only the next sequence
    /// number and the present time, but its files keep theirs, so it shows the same rows.
    pub(crate) async fn put_back(&self, ctx: &Context, intent: &Intent, lost: &Lost) -> Result<Self> {
        let mut newer = None;
        until_settled(COMMITS, "nothing was deleted", async |_| {
            let (table, mut snapshot) = (newer.as_ref().unwrap_or(self), lost.snapshot.clone());
            snapshot["timestamp-ms"] = clock::now().as_millisecond().max(table.metadata.last_updated_ms).into();
            if table.format_version() >= 2 {
                snapshot["sequence-number"] = (table.metadata.last_sequence_number + 1).into();
            }
            if let Some(next) = table.metadata.next_row_id.filter(|_| table.format_version() >= 3) {
                (snapshot["first-row-id"], snapshot["added-rows"]) = (next.into(), 0.into());
            }
            let edit = |patch: &mut Patch| {
                patch.push("snapshots", &snapshot)?;
                let mut free = lost.refs.iter().filter(|(name, _)| !table.metadata.refs.contains_key(*name));
                free.try_for_each(|(name, own)| patch.set_entry("refs", name, Some(own)))
            };
            let change = json!({"restore_snapshot": lost.id, "restore_refs": Vec::from_iter(lost.refs.keys())});
            match table.commit(ctx, intent, change, edit).await? {
                Commit::Landed(table) => return Ok(Attempt::Settled(table)),
                Commit::Lost { current, .. } => newer = Some(current),
            }
            Ok(Attempt::Lost)
        })
        .await
    }
}
