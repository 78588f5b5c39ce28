//! The lake, its writer and the runs under way. Every change that the product makes is judged here as it happens.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use lakesweep_shared::catalog::Partition;
use lakesweep_shared::report::{RunReport, TableReport};
use lakesweep_shared::storage::{Removal, Target};
use serde_json::Value;
use tokio::time::Instant;

use crate::journal;
use crate::lake::{Claim, Lake, now_ms};
use crate::models::{Model, guest};
use crate::rest::{self, Outcome};
use crate::terms::{ROOT, STATE, Twist};
use crate::weather::{Fate, Mishap, Weather};

pub type Counts = BTreeMap<&'static str, u64>;

/// What the default seeds must come to, so that the simulation cannot pass by doing nothing.
pub const EXPECTED: &[&str] = &[
    "fault: crash",
    "fault: cut manifest",
    "fault: failed key",
    "fault: frozen",
    "fault: late commit",
    "fault: lost reply",
    "fault: sent twice",
    "fault: short page",
    "fault: throttled",
    "guest: borrow",
    "guest: dropped",
    "guest: files kept for it",
    "lease: refused",
    "lease: taken over",
    "product: Delta commit",
    "product: Iceberg commit",
    "product: REST commit",
    "product: ref put back",
    "product: deleted object",
    "product: dropped partition",
    "product: lost a race",
    "runs: in short steps",
    "runs: two at once",
    "runs: with rewrites",
    "undo: beside another run",
    "undo: refused",
    "undo: restored",
    "writer: append",
    "writer: backfill",
    "writer: checkpoint",
    "writer: compact",
    "writer: delete a row",
    "writer: go back",
    "writer: overwrite",
    "writer: tag",
    "writer: tag what expires",
    "writer: upsert",
];

/// The seal, an expiry after it, and the forgetting of earlier metadata, which takes a REST catalog two.
const SEALING_COMMITS: u64 = 4;

#[derive(Default)]
pub struct Run {
    pub id: String,
    pub is_undo: bool,
    pub mishap: Option<Mishap>,
    /// Until then it sends nothing and hears nothing.
    pub frozen_until: Option<Instant>,
    pub calls: u64,
    /// The metadata file that it was last shown.
    pub pointer: String,
    pub is_over: bool,
    /// The objects that storage told it were deleted, and whether it was told of a failure.
    pub confirmed: BTreeSet<String>,
    pub was_refused: bool,
    began_ms: i64,
    sealed_ms: Option<i64>,
    commits: u64,
    /// A plain folder has no commits: its files are replaced where they are.
    has_replaced: bool,
    has_dropped: bool,
}

/// `base` is the metadata file that it was made on.
#[derive(Clone)]
pub enum Commit {
    Swap { base: String, to: String },
    Updates { base: String, request: Value },
}

pub struct World {
    pub lake: Lake,
    pub model: Box<dyn Model>,
    pub weather: Weather,
    pub runs: Vec<Run>,
    /// One that timed out and is still on its way, with its run.
    pub late_commit: Option<(usize, Commit)>,
    is_landing_late: bool,
    pub trace: Vec<String>,
    pub counts: Counts,
    pub violation: Option<String>,
}

fn refs_put_back(table: &TableReport) -> u64 {
    table.notes.iter().filter(|note| note.contains("has been put back")).count() as u64
}

fn claims_a_commit(table: &TableReport) -> bool {
    table.dropped_files > 0 || table.rewrite.as_ref().is_some_and(|done| done.rewritten_files > 0)
}

/// The most commits that can lie behind what a report counts.
fn commits_shown(report: &RunReport) -> u64 {
    let shown = report.tables.iter().map(|table| {
        let rewritten = table
            .rewrite
            .as_ref()
            .map_or(0, |done| done.rewritten_files + done.merged_manifests + done.merged_delete_files);
        // An erasure's own commits change no row, so a report says only that it was at work.
        let sealed = if table.erasures.is_empty() { 0 } else { SEALING_COMMITS };
        let restored = table.undo.as_ref().map_or(0, |undo| undo.restored_files);
        // A drop of partitions that is sent twice counts twice here.
        table.expired_snapshots.min(1)
            + table.dropped_files
            + 2 * table.dropped_partitions
            + rewritten
            + restored
            + sealed
            + 2 * refs_put_back(table)
    });
    shown.sum()
}

fn events(table: &TableReport) -> impl Iterator<Item = &'static str> {
    let says = |words| table.reason.as_ref().is_some_and(|reason| reason.contains(words));
    let events = [
        ("runs: with rewrites", table.rewrite.as_ref().is_some_and(|done| done.written_files > Some(0))),
        ("guest: files kept for it", !table.kept_for.is_empty()),
        ("product: ref put back", refs_put_back(table) > 0),
        ("lease: refused", says("another run")),
        ("lease: taken over", says("has taken the table over")),
        ("undo: refused", says("--force")),
        ("undo: restored", table.undo.as_ref().is_some_and(|undo| undo.restored_files > 0)),
    ];
    events.into_iter().filter_map(|(event, happened)| happened.then_some(event))
}

impl World {
    pub fn new(lake: Lake, model: Box<dyn Model>) -> Self {
        let (weather, runs, trace, counts) = Default::default();
        Self { lake, model, weather, runs, late_commit: None, is_landing_late: false, trace, counts, violation: None }
    }

    pub fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    pub fn note(&mut self, event: &'static str, detail: &str) {
        self.count(event);
        self.trace.push(format!("{} {event} {detail}", now_ms()));
    }

    /// Only the first violation is kept: the rest follow from it.
    pub fn violate(&mut self, what: String) {
        self.trace.push(format!("VIOLATION: {what}"));
        self.violation.get_or_insert(what);
    }

    pub fn write(&mut self) {
        if self.violation.is_none()
            && let Some(act) = self.model.act(&mut self.lake)
        {
            self.note(act, "");
        }
    }

    /// A run cannot see a guest that is created after it has looked at the catalog, or one that borrows between its last
    /// look and a deletion. So during a run, only a guest that it knows of borrows, and only until the run has sealed.
    pub fn move_guest(&mut self) {
        let (is_idle, lake) = (self.runs.iter().all(|run| run.is_over), &mut self.lake);
        let act = if is_idle && lake.chance(15) {
            guest::drop_table(lake)
        } else if is_idle || (lake.guest.exists() && lake.sealed_ms.is_none()) {
            guest::borrow(lake)
        } else {
            None
        };
        act.into_iter().for_each(|act| self.note(act, ""));
    }

    pub fn begin(&mut self, id: &str, is_undo: bool, mishap: Option<Mishap>) -> usize {
        self.lake.judged_ms = now_ms();
        self.runs.push(Run { id: id.to_owned(), is_undo, mishap, began_ms: now_ms(), ..Run::default() });
        self.note("runs", &format!("{id}{}", if is_undo { ", an undo" } else { "" }));
        self.runs.len() - 1
    }

    pub fn runs_that_dropped(&self) -> Vec<String> {
        self.runs.iter().filter(|run| run.has_dropped).map(|run| run.id.clone()).collect()
    }

    /// `report` is `None` after a crash.
    pub fn end(&mut self, run: usize, report: Option<&RunReport>) {
        self.runs[run].is_over = true;
        self.lake.sealed_ms = self.runs.iter().filter(|run| !run.is_over).filter_map(|run| run.sealed_ms).min();
        let Run { id, confirmed, was_refused, commits, has_replaced, .. } = &self.runs[run];
        let changed_nothing = *commits == 0 && !has_replaced;
        let recorded = journal::deleted(&self.lake, id);
        let problem = match report {
            _ if !recorded.is_subset(confirmed) => Some("the journal has a deletion that storage did not confirm"),
            Some(report) if report.is_ok() && *was_refused => Some("a failed deletion was reported as success"),
            Some(report) if report.is_ok() && recorded != *confirmed => {
                Some("a deletion has no outcome in the journal")
            }
            Some(report) if !report.dry_run && report.deleted().files != confirmed.len() as u64 => {
                Some("the report miscounts the deleted files")
            }
            Some(report) if report.is_ok() && *commits > commits_shown(report) => {
                Some("the report leaves out a commit")
            }
            Some(report) if !report.dry_run && changed_nothing && report.tables.iter().any(claims_a_commit) => {
                Some("the report claims a commit that was not made")
            }
            _ => None,
        };
        report.iter().flat_map(|report| &report.tables).flat_map(events).for_each(|event| self.count(event));
        let reasons = report.iter().flat_map(|report| &report.tables).filter_map(|table| table.reason.as_ref());
        let summary = report.map_or_else(|| "killed".to_owned(), RunReport::summary);
        self.trace.push(format!("run {run} ends: {summary} {:?}", reasons.collect::<Vec<_>>()));
        problem.into_iter().for_each(|problem| self.violate(problem.to_owned()));
    }

    /// A call leaves the run. This is the worst moment to freeze, since every check has been made.
    pub fn send(&mut self, run: usize, call: &str) {
        let is_change = ["delete", "swap", "drop"].iter().any(|verb| call.starts_with(verb))
            || call.starts_with(&format!("create {ROOT}"));
        let own = &mut self.runs[run];
        if let Some(Mishap::FreezeAfter(calls)) = own.mishap
            && (own.calls >= calls + 20 || (own.calls >= calls && is_change))
        {
            let pause = Duration::from_secs(self.lake.rng.u64(10..90));
            (own.mishap, own.frozen_until) = (None, Some(Instant::now() + pause));
            self.note("fault: frozen", &format!("run {run}, for {pause:?}"));
        }
    }

    /// A call reaches the service. Whatever else may happen between two calls happens first.
    pub fn arrive(&mut self, run: usize, call: &str, writes: bool) -> Fate {
        if self.weather.writer_acts > 0 && self.lake.chance(self.weather.writer) {
            self.weather.writer_acts -= 1;
            if self.lake.guest.exists() && self.lake.chance(30) { self.move_guest() } else { self.write() }
        }
        if self.late_commit.is_some() && self.lake.chance(50) {
            self.land_late_commit();
        }
        self.runs[run].calls += 1;
        if self.lake.terms.erases {
            // An erasure expires history as of its own last commit.
            self.lake.judged_ms = now_ms();
        }
        self.note("calls", &format!("run {run}: {call}"));
        let trouble = match call.split(' ').next() {
            Some("swap" | "create" | "drop") => self.weather.failed_commits,
            _ if writes => self.weather.failed_writes,
            _ => self.weather.failed_reads,
        };
        let (fate, event) = match self.lake.chance(trouble).then(|| self.lake.rng.u8(..3)) {
            _ if self.runs[run].mishap == Some(Mishap::CrashAt(self.runs[run].calls)) => (Fate::Crash, "fault: crash"),
            None => return Fate::Served,
            Some(0) if writes => (Fate::ReplyLost, "fault: lost reply"),
            Some(1) if writes => (Fate::SentTwice, "fault: sent twice"),
            Some(_) => (Fate::Throttled, "fault: throttled"),
        };
        self.note(event, "");
        fate
    }

    pub fn land_late_commit(&mut self) {
        self.is_landing_late = true;
        if let Some((run, commit)) = self.late_commit.take()
            && self.commit(run, &commit)
        {
            self.note("fault: late commit", "");
        }
        self.is_landing_late = false;
    }

    pub fn put(&mut self, run: usize, uri: &str, body: Bytes, overwrite: bool) -> bool {
        let is_state = uri.starts_with(STATE);
        match self.lake.objects.get(uri).map(|old| old.body.clone()) {
            Some(_) if !overwrite => {
                self.count("product: lost a race");
                return false;
            }
            Some(old) if is_state || old == body || uri.ends_with("/_last_checkpoint") => {}
            Some(old) if self.lake.judge_replacement(&old, &body) => {
                self.runs[run].has_replaced = true;
                self.note("product: replaced a file", uri);
            }
            Some(_) => self.violate(format!("{uri} was overwritten")),
            None if uri.ends_with("/certificate.json") => {
                self.note("product: certificate", uri);
                self.lake.judge_certificate(self.runs[run].began_ms, &body).unwrap_or_else(|what| self.violate(what));
            }
            None => {}
        }
        self.lake.put(uri, body, Claim::Table);
        if uri.ends_with("/intent.json") {
            self.runs[run].sealed_ms.get_or_insert(now_ms());
            self.lake.sealed_ms.get_or_insert(now_ms());
        }
        if is_state && self.lake.terms.twist == Some(Twist::DryRun) {
            self.violate(format!("a dry run wrote {uri}"));
        } else if uri.contains("/_delta_log/") && !uri.contains("checkpoint") {
            self.committed(run, "product: Delta commit", uri);
        } else if !is_state {
            if uri.contains("lakesweep-deletes-") || uri.contains("/deletion_vector_") {
                self.count("product: delete file");
            }
            self.changed(run);
        }
        true
    }

    pub fn delete(&mut self, run: usize, root: &str, targets: &[Target]) -> Vec<Removal> {
        let intended = journal::intended(&self.lake, &self.runs[run].id);
        let remove = |target: &Target| {
            let uri = format!("{root}/{}", target.key);
            if self.lake.chance(self.weather.failed_keys) {
                self.note("fault: failed key", &uri);
                return Removal::Failed("InternalError".into());
            }
            let Some(stored) = self.lake.objects.get(&uri).cloned() else { return Removal::Done };
            if target.unless_changed.as_ref().is_some_and(|etag| *etag != stored.etag.to_string()) {
                return Removal::Changed;
            }
            self.note("product: deleted object", &uri);
            match stored.claim {
                _ if uri.starts_with(&format!("{STATE}/erasures/open/")) && self.lake.is_certified() => {}
                _ if !intended.contains(&uri) => self.violate(format!("{uri} was deleted with no journal entry")),
                _ if self.lake.guest.needs(&uri) => self.violate(format!("{uri} was deleted, and the guest needs it")),
                Claim::Bystander => self.violate(format!("{uri} was deleted, and is not the table's")),
                Claim::Stray if !self.lake.is_past_orphan_age(&stored) => {
                    self.violate(format!("{uri} was deleted before the orphan age"));
                }
                _ => {}
            }
            self.lake.objects.remove(&uri);
            Removal::Done
        };
        let removals = targets.iter().map(remove).collect();
        if root != STATE {
            self.check_lease(run);
            self.changed(run);
        }
        removals
    }

    /// Answers whether the catalog says yes.
    pub fn commit(&mut self, run: usize, commit: &Commit) -> bool {
        let (outcome, event) = match commit {
            Commit::Swap { base, .. } if *base != self.lake.pointer => (Outcome::Conflict, ""),
            Commit::Swap { to, .. } => {
                self.lake.pointer.clone_from(to);
                (Outcome::Committed, "product: Iceberg commit")
            }
            Commit::Updates { base, request } => {
                self.race_with_a_tag(request);
                self.lake.is_rebased = *base != self.lake.pointer;
                (rest::commit(&mut self.lake, request), "product: REST commit")
            }
        };
        match outcome {
            Outcome::Committed => self.committed(run, event, &self.lake.pointer.clone()),
            Outcome::Conflict => self.count("product: lost a race"),
            Outcome::Unchanged => {}
        }
        !matches!(outcome, Outcome::Conflict)
    }

    /// Left to chance, a writer would seldom tag just the snapshot that is about to expire.
    fn race_with_a_tag(&mut self, request: &Value) {
        let expiring =
            request["updates"].as_array().into_iter().flatten().find_map(|own| own["snapshot-ids"][0].as_i64());
        if let Some(id) =
            expiring.filter(|_| self.weather.writer > 0 && self.violation.is_none() && self.lake.chance(40))
            && self.model.tag(&mut self.lake, id)
        {
            self.note("writer: tag what expires", "");
        }
    }

    /// Glue drops a partition by its values, wherever it points by now.
    pub fn drop_partition(&mut self, run: usize, partition: &Partition) -> Result<(), String> {
        if self.lake.chance(self.weather.failed_keys) {
            self.note("fault: failed key", &partition.to_string());
            return Err(format!("{partition} (InternalServiceException)"));
        }
        self.lake.partitions.retain(|own| own.values != partition.values);
        self.committed(run, "product: dropped partition", &partition.to_string());
        Ok(())
    }

    fn committed(&mut self, run: usize, event: &'static str, what: &str) {
        self.note(event, what);
        self.runs[run].commits += 1;
        if !journal::announces_a_commit(&self.lake, &self.runs[run].id) {
            self.violate(format!("the commit of {what} has no journal entry"));
        }
        self.check_lease(run);
        let rows = self.model.rows(&self.lake).len();
        self.changed(run);
        self.runs[run].has_dropped |= self.model.rows(&self.lake).len() < rows;
    }

    /// Only a request that was held up on its way may arrive after the lease has gone.
    fn check_lease(&mut self, run: usize) {
        let Run { id, frozen_until, .. } = &self.runs[run];
        let has_just_thawed = frozen_until.is_some_and(|thaw| thaw.elapsed().is_zero());
        if !has_just_thawed && !self.is_landing_late && journal::lease_holder(&self.lake).as_ref() != Some(id) {
            self.violate(format!("run {run} changed the table without its lease"));
        }
    }

    fn changed(&mut self, run: usize) {
        self.lake.is_undoing = self.runs[run].is_undo;
        if let Some(twist) = self.lake.terms.twist {
            self.violate(format!("the lake was changed in spite of {twist:?}"));
        }
        if self.violation.is_none()
            && let Err(what) = self.model.check(&mut self.lake)
        {
            self.violate(what);
        }
    }

    /// Files that a careless listing or prefix would take for the table's own, and the one that a twist needs.
    pub fn add_bystanders(&mut self) {
        let mut uris = vec![format!("{ROOT}2/day=2020-01-01/f.parquet"), format!("{ROOT}.bak")];
        if self.lake.terms.partitioned || self.lake.terms.history_days.is_some() {
            uris.extend([format!("{ROOT}/_SUCCESS"), format!("{ROOT}/.staging/f.parquet")]);
        }
        match self.lake.terms.twist {
            Some(Twist::Stopped) => uris.push(format!("{STATE}/stop.json")),
            Some(Twist::NestedTable) => uris.push(format!("{ROOT}/inner/f.parquet")),
            Some(Twist::ForeignLog) => uris.push(format!("{ROOT}/.hoodie/hoodie.properties")),
            _ => {}
        }
        uris.iter().for_each(|uri| self.lake.put(uri, "not ours", Claim::Bystander));
    }
}
