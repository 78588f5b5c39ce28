//! The checkpoint marks of streaming writers.
//!
//! Flink, Spark and Kafka Connect note in each snapshot's summary how far they have come. After a pause each walks back
//! from the head of its branch to its last mark, and without one writes its last batch again. Keeping that snapshot
//! would keep its aged data, so the mark moves forward instead: our commits repeat it, and a mark that is about to
//! expire all the same gets an empty snapshot of its own.

use std::collections::{BTreeSet, HashSet};

use lakesweep_core::Result;
use lakesweep_engine::Context;
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::sweep::journal::Intent;
use serde_json::{Map, Value};

use crate::change::{Edit, NewSnapshot};
use crate::commit::Commit;
use crate::expiry::Expiry;
use crate::metadata::MAIN;
use crate::table::IcebergTable;

const MARKS_ONLY: &str = "lakesweep.marks-only";
/// Each restart of a Flink job leaves the mark of a writer that will never return, so only the latest are carried.
const MOST_WRITERS: usize = 16;
/// For Flink and for Spark: the key of the position, and the keys that name the writer.
const KEYS: [(&str, &[&str]); 2] = [
    ("flink.max-committed-checkpoint-id", &["flink.job-id", "flink.operator-id"]),
    ("spark.sql.streaming.epochId", &["spark.sql.streaming.queryId"]),
];
/// Kafka Connect names the writer in the key itself.
const KAFKA_OFFSETS: &str = "kafka.connect.offsets";

/// The latest mark of one writer.
struct Mark {
    writer: String,
    entries: Map<String, Value>,
    snapshot: i64,
}

fn marks_in(snapshot: i64, summary: &Map<String, Value>) -> Vec<Mark> {
    let entry = |key: &str| Some((key.to_owned(), summary.get(key)?.clone()));
    let mut marks = Vec::new();
    for (position, names) in KEYS {
        let Some(position) = entry(position) else { continue };
        let mut entries: Map<_, _> = names.iter().filter_map(|name| entry(name)).collect();
        let writer = Value::Object(entries.clone()).to_string();
        entries.extend([position]);
        marks.push(Mark { writer, entries, snapshot });
    }
    for key in summary.keys().filter(|key| key.starts_with(KAFKA_OFFSETS)) {
        marks.push(Mark { writer: key.clone(), entries: entry(key).into_iter().collect(), snapshot });
    }
    marks
}

impl IcebergTable {
    /// Newest first.
    fn marks(&self, branch: &str) -> Result<Vec<Mark>> {
        let mut keys = KEYS.iter().map(|(position, _)| *position).chain([KAFKA_OFFSETS]);
        let has_marks = keys.any(|key| memchr::memmem::find(&self.json, key.as_bytes()).is_some());
        let Some(head) = self.metadata.refs.get(branch).filter(|head| has_marks && !head.is_tag()) else {
            return Ok(Vec::new());
        };
        let summaries = self.summaries()?;
        let line = self.metadata.ancestry(head.snapshot_id).into_iter().map(|snapshot| snapshot.snapshot_id);
        let marks = line.flat_map(|id| summaries.get(&id).map(|summary| marks_in(id, summary)).unwrap_or_default());
        let mut writers = HashSet::new();
        Ok(marks.filter(|mark| writers.insert(mark.writer.clone())).take(MOST_WRITERS).collect())
    }

    /// The marks that a new snapshot of a branch repeats. A summary has room for one writer of each kind.
    pub(crate) fn marks_to_repeat(&self, branch: &str) -> Result<Map<String, Value>> {
        let mut entries = Map::new();
        for mark in self.marks(branch)? {
            if !mark.entries.keys().any(|key| entries.contains_key(key)) {
                entries.extend(mark.entries);
            }
        }
        Ok(entries)
    }

    /// The oldest mark that its writer would no longer reach after the expiry, with its branch.
    fn mark_at_risk(&self, expiry: &Expiry) -> Result<Option<(String, Mark)>> {
        let ids = |head| self.metadata.ancestry(head).into_iter().map(|snapshot| snapshot.snapshot_id);
        let of_main: HashSet<_> = self.metadata.head().into_iter().flat_map(|head| ids(head.snapshot_id)).collect();
        for (branch, head) in self.metadata.refs.iter().filter(|(branch, _)| !expiry.refs.contains(*branch)) {
            let mut marks = self.marks(branch)?;
            let reached: HashSet<_> = ids(head.snapshot_id).take_while(|id| !expiry.snapshots.contains(id)).collect();
            // What a branch has inherited from `main` is not the mark of a writer to that branch.
            marks.retain(|mark| {
                !reached.contains(&mark.snapshot) && (branch == MAIN || !of_main.contains(&mark.snapshot))
            });
            if let Some(mark) = marks.pop() {
                return Ok(Some((branch.clone(), mark)));
            }
        }
        Ok(None)
    }

    /// Makes sure that no writer's last mark goes with the expiry. Answers with the table, if it is no longer this one.
    pub(crate) async fn carry_marks(&self, ctx: &Context, intent: &Intent, expiry: &Expiry) -> Result<Option<Self>> {
        let mut newer = None::<Self>;
        until_settled(COMMITS, "nothing was deleted", async |is_retry| {
            if let Some(table) = newer.as_mut().filter(|_| is_retry) {
                table.refresh(ctx).await?;
            }
            while let Some((branch, mark)) = newer.as_ref().unwrap_or(self).mark_at_risk(expiry)? {
                match newer.as_ref().unwrap_or(self).commit_mark(ctx, intent, branch, mark).await? {
                    Commit::Landed(current) => newer = Some(current),
                    Commit::Lost { current, .. } => {
                        newer = Some(current);
                        return Ok(Attempt::Lost);
                    }
                }
            }
            Ok(Attempt::Settled(newer.take()))
        })
        .await
    }

    async fn commit_mark(&self, ctx: &Context, intent: &Intent, branch: String, mark: Mark) -> Result<Commit> {
        let manifests = self.manifests_of(ctx, &branch).await?;
        let edits =
            manifests.into_iter().map(|listed| Edit { listed, remove: BTreeSet::new(), scrub: false, merge: false });
        let head = self.metadata.head_of(&branch).map(|head| head.snapshot_id);
        let mut summary = head.and_then(|head| self.summaries().ok()?.remove(&head)).unwrap_or_default();
        summary.retain(|key, _| key.starts_with("total-"));
        summary.extend(mark.entries);
        summary.insert(MARKS_ONLY.to_owned(), "true".into());
        let mut snapshot = NewSnapshot::new("replace");
        snapshot.branch = branch;
        snapshot.commit_with(ctx, self, intent, edits.collect(), summary).await
    }
}
