//! Adding a version to the log.

use bytes::Bytes;
use futures::TryStreamExt;
use lakesweep_core::clock::{self, new_id};
use lakesweep_core::storage::Protection;
use lakesweep_core::{Error, Location, Result};
use lakesweep_engine::race::{self, until_settled};
use lakesweep_engine::sweep::drops::{LABEL, Origin, RUN};
use lakesweep_engine::{Approved, Context};
use serde_json::{Value, json};

use crate::actions::{Add, Commit, File, Vector};
use crate::carrier::{Carrier, Standing};
use crate::log::{commit_key, read_commit, read_commits};
use crate::table::DeltaTable;

/// Losing to a commit that does not concern us needs no new plan, so many of those are borne.
const SENDS: usize = 50;

pub type Emit<'a> = &'a mut dyn FnMut((&'static str, Value));

/// What a commit's actions may depend on. It changes each time that another writer comes first.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub time_ms: i64,
    pub version: i64,
    /// The highest row id that commits since the table was opened have given out.
    pub row_watermark: Option<i64>,
    pub carrier: &'a Carrier<'a>,
}

pub(crate) struct Change<'a> {
    pub operation: &'static str,
    pub parameters: Value,
    /// Gives each action with its name. They are many times larger as values than as text, so none is kept.
    pub actions: &'a (dyn Fn(Attempt, Emit) + Sync),
    /// Whether what another writer's commit does to files spoils ours.
    pub conflicts: &'a (dyn Fn(&Commit<Add>) -> Result<bool> + Sync),
    /// What an undo will know the commit by.
    pub label: Option<&'a str>,
}

impl DeltaTable {
    /// The time that the next commit must exceed, if the table has in-commit timestamps.
    async fn last_in_commit_ms(&self, ctx: &Context) -> Result<Option<i64>> {
        if !self.metadata.is_on("delta.enableInCommitTimestamps") {
            return Ok(None);
        }
        let unreadable =
            || Error::unreadable(self.root.join(&commit_key(self.version)), "it has no in-commit timestamp");
        let file = self.log.commits.get(&self.version).ok_or_else(unreadable)?;
        read_commit::<File>(ctx.storage.clone(), &self.root, file).await?.in_commit_ms.map(Some).ok_or_else(unreadable)
    }

    /// The log tells of the data, in bounds and paths, so what we add is protected as its latest file is.
    pub(crate) async fn log_protection(&self, ctx: &Context) -> Result<Protection> {
        let Some(latest) = self.log.versioned.iter().max_by_key(|file| file.version) else {
            return Ok(Protection::default());
        };
        Ok(ctx.storage.protection(&self.root.join(&latest.key)).await?.in_standard())
    }

    pub(crate) fn origin(&self, version: i64) -> Origin {
        Origin::Delta { table_id: self.metadata.id.clone(), version }
    }

    /// The version of our commit, if it landed. If not, another has touched the same files or the table's settings.
    pub(crate) async fn commit(&self, ctx: &Context, approved: &Approved, change: Change<'_>) -> Result<Option<i64>> {
        self.commit_rewrite(ctx, approved, change, Carrier::default()).await
    }

    /// The same for a change whose inputs `carrier` follows.
    pub(crate) async fn commit_rewrite(
        &self,
        ctx: &Context,
        approved: &Approved,
        change: Change<'_>,
        mut carrier: Carrier<'_>,
    ) -> Result<Option<i64>> {
        let mut row_watermark = None;
        let intent = approved.intend(ctx).await?;
        let (mut version, mut last_in_commit_ms) = (self.version, self.last_in_commit_ms(ctx).await?);
        let protection = self.log_protection(ctx).await?;
        until_settled(SENDS, "ours was not made", async |is_retry| {
            let later = if is_retry { self.commits_after(ctx, version).await? } else { Vec::new() };
            let mut later = read_commits::<Add>(&ctx.storage, &self.root, later);
            while let Some((file, commit)) = later.try_next().await? {
                let redefines = commit.protocol.is_some() || commit.metadata.is_some();
                if redefines || (change.conflicts)(&commit)? || carrier.observe(self, &commit)? == Standing::Conflict {
                    return Ok(race::Attempt::Settled(None));
                }
                version = file.version;
                row_watermark = row_watermark.max(commit.row_watermark());
                last_in_commit_ms = last_in_commit_ms.map(|last| last.max(commit.time_ms));
            }
            if carrier.carry(ctx, self).await? == Standing::Conflict {
                return Ok(race::Attempt::Settled(None));
            }
            let time_ms = clock::now().as_millisecond().max(last_in_commit_ms.map_or(0, |last| last + 1));
            let attempt = Attempt { time_ms, version: version + 1, row_watermark, carrier: &carrier };
            let body = change.text(&ctx.run, attempt, last_in_commit_ms.is_some());
            let announcement = json!({"change": {"version": version + 1, "operation": change.operation}});
            intent.announce_commit(&ctx.state, &announcement).await?;
            approved.hold_lease(ctx).await?;
            let is_ours = put_once(ctx, &self.root.join(&commit_key(version + 1)), body, &protection).await?;
            Ok(if is_ours { race::Attempt::Settled(Some(version + 1)) } else { race::Attempt::Lost })
        })
        .await
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.property(key)
    }
}

impl Commit<Add> {
    /// Whether it adds or removes a file that `is_ours` knows by its path and its vector.
    pub(crate) fn names_any(&self, is_ours: impl Fn(&str, Option<&Vector>) -> Result<bool>) -> Result<bool> {
        let removed = self.removes.iter().map(|file| (&file.path, file.deletion_vector.as_deref()));
        for (path, vector) in removed.chain(self.adds.iter().map(|add| (&add.path, add.deletion_vector.as_ref()))) {
            if is_ours(path, vector)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Change<'_> {
    fn text(&self, run: &str, attempt: Attempt, has_in_commit_time: bool) -> Bytes {
        let mut tags = json!({"delta.rowTracking.preserved": "true", RUN: run});
        if let Some(label) = self.label {
            tags[LABEL] = label.into();
        }
        let info = json!({
            "inCommitTimestamp": has_in_commit_time.then_some(attempt.time_ms),
            "timestamp": attempt.time_ms,
            "operation": self.operation,
            "operationParameters": self.parameters,
            "readVersion": attempt.version - 1,
            "isolationLevel": "WriteSerializable",
            "isBlindAppend": false,
            "tags": tags,
            "engineInfo": concat!("lakesweep/", env!("CARGO_PKG_VERSION")),
            "txnId": new_id().to_string(),
        });
        let line = |(name, mut action): (&str, Value)| {
            action.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            format!("{}\n", json!({name: action}))
        };
        let mut text = line(("commitInfo", info));
        (self.actions)(attempt, &mut |action| text.push_str(&line(action)));
        text.into()
    }
}

/// Whether the file holds `body`. It is always read back: a lost reply, or a retry, can hide our own success.
pub(crate) async fn put_once(ctx: &Context, at: &Location, body: Bytes, protection: &Protection) -> Result<bool> {
    let sent = ctx.storage.put_protected(at, body.clone(), false, protection).await;
    match (ctx.storage.get(at, None).await, sent) {
        (Ok(Some(found)), _) => Ok(found == body),
        (Ok(None), Err(error)) => Err(error),
        (Ok(None), Ok(_)) => Err(Error::Failed(format!("{at} is not there after it was written"))),
        (Err(error), _) => Err(Error::Failed(format!("it is unknown whether the commit landed: {error}"))),
    }
}
