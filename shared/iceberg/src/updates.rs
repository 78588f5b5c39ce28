//! A commit to a REST catalog. The difference between two states of the table becomes requirements and updates.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use lakesweep_core::catalog::Swap;
use lakesweep_core::{Error, Result};
use lakesweep_engine::Context;
use lakesweep_engine::race::{COMMITS, pauses, until_settled};
use lakesweep_engine::sweep::journal::Intent;
use serde_json::{Value, json};

use crate::commit::{Commit, LOG_LENGTH, Offer, SENDS, undecided};
use crate::metadata::{MAIN, Metadata, Patch};
use crate::table::IcebergTable;

/// The owner's length of the metadata log, while we have it at one. Empty if the owner had set none.
const OWNERS_LOG_LENGTH: &str = "lakesweep.previous-versions-max";

struct Difference<'a> {
    base: &'a Metadata,
    next: &'a Metadata,
    added: BTreeSet<i64>,
    removed: BTreeSet<i64>,
    /// Those that are new, moved or gone.
    refs: BTreeSet<&'a str>,
    properties: BTreeSet<&'a str>,
}

fn ids(metadata: &Metadata) -> BTreeSet<i64> {
    metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect()
}

impl<'a> Difference<'a> {
    fn between(base: &'a Metadata, next: &'a Metadata) -> Self {
        let (before, after) = (ids(base), ids(next));
        let refs = base.refs.keys().chain(next.refs.keys()).map(String::as_str);
        let properties = base.properties.keys().chain(next.properties.keys()).map(String::as_str);
        Self {
            base,
            next,
            added: &after - &before,
            removed: &before - &after,
            refs: refs.filter(|name| base.refs.get(*name) != next.refs.get(*name)).collect(),
            properties: properties.filter(|key| base.property(key) != next.property(key)).collect(),
        }
    }

    /// Where each ref must still point. What expires depends on all of them.
    fn heads(&self) -> BTreeMap<&str, Option<i64>> {
        let all = self.base.refs.keys().map(String::as_str).chain([MAIN]).filter(|_| !self.removed.is_empty());
        let head = |name| (name, self.base.refs.get(name).map(|own| own.snapshot_id));
        all.chain(self.refs.iter().copied()).map(head).collect()
    }

    fn requirements(&self, table: &IcebergTable) -> Result<Vec<Value>> {
        let uuid = Some(&self.base.table_uuid).filter(|uuid| !uuid.is_empty());
        let mut all = Vec::from_iter(uuid.map(|uuid| json!({"type": "assert-table-uuid", "uuid": uuid})));
        let head = |(name, id)| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id});
        all.extend(self.heads().into_iter().map(head));
        if !self.added.is_empty() {
            all.extend(
                table.schema()?.id.map(|id| json!({"type": "assert-current-schema-id", "current-schema-id": id})),
            );
            all.extend(
                self.base.default_spec_id.map(|id| json!({"type": "assert-default-spec-id", "default-spec-id": id})),
            );
        }
        Ok(all)
    }

    fn updates(&self, next: &IcebergTable) -> Result<Vec<Value>> {
        let added = next.snapshot_texts(|id| self.added.contains(&id))?.into_iter();
        let mut all: Vec<_> = added.map(|snapshot| json!({"action": "add-snapshot", "snapshot": snapshot})).collect();
        for name in &self.refs {
            // A ref is replaced whole, so its own retention is repeated.
            let (mut update, action) = match self.next.refs.get(*name) {
                Some(reference) => (json!(reference), "set-snapshot-ref"),
                None => (json!({}), "remove-snapshot-ref"),
            };
            (update["action"], update["ref-name"]) = (action.into(), (*name).into());
            all.push(update);
        }
        all.extend(
            (!self.removed.is_empty()).then(|| json!({"action": "remove-snapshots", "snapshot-ids": self.removed})),
        );
        all.extend(self.properties.iter().map(|key| match self.next.property(key) {
            Some(value) => json!({"action": "set-properties", "updates": {*key: value}}),
            None => json!({"action": "remove-properties", "removals": [key]}),
        }));
        Ok(all)
    }

    /// Whether the table is as the commit would leave it. A snapshot that has expired since still shows as a parent.
    fn shows_in(&self, current: &Metadata) -> bool {
        let present = ids(current);
        if self.added.is_empty() {
            let is_gone = |name: &&str| current.refs.get(*name) != self.base.refs.get(*name);
            return present.is_disjoint(&self.removed)
                && self.refs.iter().all(is_gone)
                && self.properties.iter().all(|key| current.property(key) == self.next.property(key));
        }
        let parents =
            |metadata: &Metadata| metadata.snapshots.iter().filter_map(|own| own.parent_snapshot_id).collect();
        let (now, before): (HashSet<_>, HashSet<_>) = (parents(current), parents(self.base));
        self.added.iter().all(|id| present.contains(id) || (now.contains(id) && !before.contains(id)))
    }

    /// Whether a copy of the request that is still on its way must fail.
    fn is_overtaken_in(&self, current: &Metadata) -> bool {
        let has_moved = |(name, id): (&str, Option<i64>)| current.refs.get(name).map(|own| own.snapshot_id) != id;
        self.heads().into_iter().any(has_moved)
            || (!self.added.is_empty() && current.last_sequence_number > self.base.last_sequence_number)
    }
}

impl IcebergTable {
    /// Whatever the catalog answers, only the table as it is loaded afterwards says whether the commit landed.
    pub(crate) async fn commit_updates(
        &self,
        ctx: &Context,
        intent: &Intent,
        change: Value,
        next: &Self,
    ) -> Result<Commit> {
        let difference = Difference::between(&self.metadata, &next.metadata);
        let request = json!({"requirements": difference.requirements(self)?, "updates": difference.updates(next)?});
        intent.announce_commit(&ctx.state, &json!({"from": self.pointer.metadata, "change": change})).await?;
        let mut doubt = None;
        for pause in pauses(SENDS) {
            let mut refusal = None;
            match self.offer(ctx, intent, Offer::Updates(&request)).await {
                Ok(Swap::Rejected | Swap::Throttled) => {}
                Ok(Swap::Done) => doubt = Some("the catalog said yes, but the table does not show it".to_owned()),
                Ok(Swap::Unknown(cause)) => doubt = Some(cause),
                Err(error) => refusal = Some(error),
            }
            match self.newer(ctx).await? {
                Some(current) if difference.shows_in(&current.metadata) => return Ok(Commit::Landed(current)),
                // Some servers call a stale sequence number a bad request.
                Some(current)
                    if !refusal.as_ref().is_some_and(Error::is_denied)
                        && (difference.is_overtaken_in(&current.metadata)
                            || (doubt.is_none() && refusal.is_none())) =>
                {
                    return Ok(Commit::Lost { current, unused: None });
                }
                _ => {}
            }
            if let Some(error) = refusal.filter(|_| doubt.is_none()) {
                return Err(error);
            }
            tokio::time::sleep(pause).await;
        }
        Err(undecided(doubt))
    }

    async fn set_properties(
        &mut self,
        ctx: &Context,
        intent: &Intent,
        values: [(&str, Option<&str>); 2],
    ) -> Result<()> {
        let edit = |patch: &mut Patch| {
            values.iter().try_for_each(|(key, own)| patch.set_entry("properties", key, own.as_ref()))
        };
        let change = json!({"set_properties": BTreeMap::from(values)});
        let attempt = async |_| Ok(self.commit(ctx, intent, change.clone(), edit).await?.follow(self));
        until_settled(COMMITS, "the metadata log is as it was", attempt).await
    }

    /// Whether a run has died between the two commits of [`IcebergTable::empty_log`].
    pub(crate) fn has_shortened_log(&self) -> bool {
        self.metadata.property(OWNERS_LOG_LENGTH).is_some()
    }

    /// No update edits the metadata log. So its length is set to one, and then back.
    pub(crate) async fn empty_log(&mut self, ctx: &Context, intent: &Intent) -> Result<()> {
        let owners = self.metadata.property(OWNERS_LOG_LENGTH).or(self.metadata.property(LOG_LENGTH));
        let owners = owners.unwrap_or_default().into_owned();
        if !self.has_shortened_log() {
            self.set_properties(ctx, intent, [(LOG_LENGTH, Some("1")), (OWNERS_LOG_LENGTH, Some(&owners))]).await?;
        }
        let owners = Some(owners.as_str()).filter(|length| !length.is_empty());
        self.set_properties(ctx, intent, [(LOG_LENGTH, owners), (OWNERS_LOG_LENGTH, None)]).await
    }
}
