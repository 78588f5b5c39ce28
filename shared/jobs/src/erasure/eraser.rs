//! Takes one request as far as it can go in one table: scan, remove the rows, seal, expire, delete, and scan again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use jiff::Timestamp;
use lakesweep_core::dating::Cutoff;
use lakesweep_core::policy::{Age, Policy, Section};
use lakesweep_core::report::{ErasureState, Reason};
use lakesweep_core::{Deadline, Kind, Question, Refusal, Result, Step, Table, TableReport, Terms, clock};
use lakesweep_engine::erasure_request::Request;
use lakesweep_engine::keys::{in_table_log, is_iceberg_metadata};
use lakesweep_engine::state::digest;
use lakesweep_engine::sweep::guard;
use lakesweep_engine::sweep::journal::Doomed;
use lakesweep_engine::table::{Seal, Sealed};
use lakesweep_engine::{Context, Runner};
use lakesweep_people::columns::Binding;
use lakesweep_people::{Finding, Lookout};
use lakesweep_rows::Probe;
use serde::{Deserialize, Serialize};

use super::Mode;
use super::in_place::{self, InPlace};
use super::obstacles::EXAMPLES;
use super::purge::{Purge, Purger, approve};
use super::scan::{Scan, Scanned, Search, Trace};
use super::standing::Standing;
use super::task::goal_of;
use crate::opened::Opened;
use crate::rewrite::ledger::Ledger;
use crate::rewrite::{Goal, Progress, Rewrite};

#[derive(Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Look,
    Rows,
    /// With the files that are still to be replaced.
    InPlace(Vec<Trace>),
    Expire,
    Rescan,
    Files(Box<Purge>),
    ScanVersions,
    Versions(Box<Purge>),
    Prove,
}

/// What one invocation hands to the next.
#[derive(Default, Serialize, Deserialize)]
pub struct Work {
    phase: Phase,
    pub scan: Scan,
    pub found: Scanned,
    pub rows: Progress,
    /// The rows that a dry run would remove.
    pub foreseen_rows: u64,
    /// The time that history is expired as of. It follows our own commits, which the run's time does not.
    pub expired_at: Option<Timestamp>,
}

pub struct Eraser<'a> {
    pub ctx: &'a Context,
    /// As the request knows it.
    pub table: &'a Table,
    pub terms: &'a Terms,
    pub request: &'a Request,
    pub binding: Binding,
    pub mode: Mode,
    pub report: &'a mut TableReport,
    pub standing: &'a mut Standing,
    pub work: &'a mut Work,
}

fn doomed(trace: &Trace) -> Doomed {
    Doomed::new(trace.version.key.clone(), trace.version.size, Reason::ErasedFile)
}

/// What a probe would find in a file that has no deletes, if the scan has seen people's rows in it.
fn probe_of(finding: &Finding) -> Option<Probe> {
    let rows = finding.people.values().sum();
    let probe = Probe { matching: rows, visible: rows, touched: finding.row_groups, ..Probe::default() };
    (rows > 0 && finding.row_groups.is_some()).then_some(probe)
}

impl Eraser<'_> {
    pub async fn run(mut self, is_fresh: bool, runner: Runner<'_>) -> Result<Step> {
        let (ctx, table) = (self.ctx, self.table);
        let (opened, _) = Opened::bound(ctx, table, &self.binding).await?;
        let search = &self.search(&opened).await?;
        let (lookout, root) = (&search.lookout, &search.lookout.root);
        let purger = Purger { ctx, table, root, request: &self.request.summary.id };
        if is_fresh {
            let sought = digest(&[&lookout.subject.sought(), &search.early_before_ms.to_string()]);
            self.work.scan = std::mem::take(&mut self.work.scan).renewed(sought);
        }
        let has_history = opened.versioned().is_some();
        self.standing.is_dropped = matches!(opened, Opened::Dropped(_));
        drop(opened);
        loop {
            if self.work_on_phase(search, purger, runner).await? == Step::Continue {
                return Ok(Step::Continue);
            }
            self.work.phase = match self.work.phase {
                Phase::Look if self.mode == Mode::VerifyOnly => {
                    return self.preview(ErasureState::Found).await.map(Step::Done);
                }
                Phase::Look if has_history => Phase::Rows,
                Phase::Rows if ctx.dry_run => {
                    self.work.foreseen_rows = self.work.rows.deleted_rows;
                    return self.preview(ErasureState::Waiting).await.map(Step::Done);
                }
                Phase::Look | Phase::Rows if root.is_table_bucket() && !ctx.dry_run => {
                    return self.leave_to_aws(lookout).await.map(Step::Done);
                }
                Phase::Look if ctx.dry_run => {
                    self.work.foreseen_rows = self.holding().flat_map(|trace| trace.finding.people.values()).sum();
                    return self.preview(ErasureState::Waiting).await.map(Step::Done);
                }
                Phase::Look if !self.standing.is_dropped && self.holding().next().is_some() => {
                    self.check_no_minimum_age()?;
                    Phase::InPlace(
                        self.holding()
                            .filter(|trace| !in_place::is_wholly_theirs(lookout, &trace.at()))
                            .cloned()
                            .collect(),
                    )
                }
                Phase::InPlace(_) => {
                    let files = self.files_that_go_whole(lookout).await?;
                    purger.of_files(files).await?.map_or(Phase::ScanVersions, |own| Phase::Files(Box::new(own)))
                }
                Phase::Rows if self.work.rows.commits > 0 || self.needs_history_to_go() => {
                    self.seal(lookout).await?;
                    if self.terms.sweeps() { Phase::Expire } else { Phase::Rescan }
                }
                Phase::Expire => Phase::Rescan,
                Phase::Rescan if let Some(purge) = self.forget_metadata().await? => Phase::Files(Box::new(purge)),
                Phase::Files(_) => Phase::ScanVersions,
                Phase::Look | Phase::Rows | Phase::Rescan | Phase::ScanVersions => {
                    if table.kind == Kind::Hive
                        && !lookout.constants.is_empty()
                        && !guard::is_held(ctx, table, Some(root))
                    {
                        in_place::drop_partitions(ctx, table, lookout, &approve(ctx, table, root)?, self.report)
                            .await?;
                    }
                    match purger.of_versions(&self.work.found.traces).await? {
                        Some(purge) => Phase::Versions(Box::new(purge)),
                        None => return self.conclude(lookout).await.map(Step::Done),
                    }
                }
                Phase::Versions(_) => Phase::Prove,
                Phase::Prove => return self.conclude(lookout).await.map(Step::Done),
            };
            if runner.deadline.passed() {
                return Ok(Step::Continue);
            }
        }
    }

    async fn work_on_phase(&mut self, search: &Search, purger: Purger<'_>, runner: Runner<'_>) -> Result<Step> {
        let (ctx, table, lookout, deadline) = (self.ctx, self.table, &search.lookout, runner.deadline);
        match &mut self.work.phase {
            Phase::Look | Phase::Rescan | Phase::ScanVersions | Phase::Prove => self.scan(search, deadline).await,
            Phase::Rows => self.rows(lookout, deadline).await,
            Phase::InPlace(due) => {
                let (approved, ledger_key) = (&approve(ctx, table, &lookout.root)?, &self.standing.ledger_key());
                InPlace { ctx, table, lookout, approved, ledger_key, report: self.report }.run(due, deadline).await
            }
            Phase::Expire => {
                let (format, expiry_context) = (ctx.formats.of(table.kind)?, self.expiry_context());
                // A disk takes a while to free the replaced files. The next scan is spared what is read meanwhile.
                let read_ahead = lookout.root.is_local().then(|| self.work.scan.read_ahead(ctx, search, deadline));
                let expiry = format.expire(&expiry_context, table, self.report, runner);
                tokio::join!(expiry, OptionFuture::from(read_ahead)).0
            }
            Phase::Files(purge) | Phase::Versions(purge) => purger.run(purge, self.report, deadline).await,
        }
    }

    /// Faint traces are looked for only where they can be made to go.
    async fn search(&self, opened: &Opened) -> Result<Search> {
        let (ctx, table) = (self.ctx, self.table);
        let mut search = opened.search(ctx, table, self.request, &self.binding).await?;
        search.elsewhere.sort_by_key(|(place, _)| place.to_string());
        let can_commit = opened.versioned().is_some_and(|own| own.check_writers(ctx, table).is_ok());
        if can_commit
            && self.terms.snapshots.is_some()
            && self.mode != Mode::VerifyOnly
            && approve(ctx, table, opened.root()).is_ok()
        {
            search.early_before_ms = self.request.summary.created.as_millisecond();
        }
        Ok(search)
    }

    /// The current objects under the table's location that hold somebody.
    fn holding(&self) -> impl Iterator<Item = &Trace> {
        let is_file = |trace: &&Trace| trace.is_current() && !trace.version.key.ends_with('/');
        self.work.found.traces.iter().filter(is_file).filter(|trace| trace.finding.holds())
    }

    fn needs_history_to_go(&self) -> bool {
        let must_go = |trace: &Trace| trace.finding.holds() || trace.finding.unread.is_some() || trace.is_faint();
        self.work.found.traces.iter().any(|trace| trace.is_current() && must_go(trace))
    }

    /// Where a Delta log tells of somebody, it is kept no longer than the data, unless its owner has said how long.
    pub(super) fn expiry_context(&self) -> Context {
        let mut policy = Policy::clone(&self.ctx.policy);
        let is_in_log =
            self.work.found.traces.iter().any(|trace| trace.is_current() && in_table_log(&trace.version.key));
        for snapshots in policy.rules.iter_mut().filter_map(|rule| rule.snapshots.as_mut()) {
            snapshots.log_follows_data = is_in_log;
        }
        Context { now: self.work.expired_at.unwrap_or_else(clock::now), policy: Arc::new(policy), ..self.ctx.clone() }
    }

    async fn scan(&mut self, search: &Search, deadline: Deadline) -> Result<Step> {
        let (ctx, started) = (self.ctx, clock::now());
        let scan = self.work.scan.run(ctx, search, Some((self.table, &self.request.summary.id)), deadline);
        let Step::Done(found) = scan.await? else { return Ok(Step::Continue) };
        let own = &mut self.standing.report;
        (own.scanned, own.objects_scanned, own.traces) = (Some(started), found.objects, found.firm().count() as u64);
        own.examples = found.firm().take(EXAMPLES).map(Trace::describe).collect();
        own.found.extend(found.firm().flat_map(|trace| trace.finding.people.keys()));
        // Once its history has expired, nothing in the table leads to these files.
        let outside = found.elsewhere.iter().filter(|trace| trace.finding.holds() && self.table.kind != Kind::Hive);
        self.standing.outside.extend(outside.map(|trace| trace.at().to_string()));
        self.standing.outside.sort();
        self.standing.outside.dedup();
        self.work.found = found;
        if !ctx.dry_run && self.mode != Mode::VerifyOnly {
            if matches!(self.work.phase, Phase::Look) && self.holding().next().is_some() {
                ctx.state.save(&self.standing.scan_key(), &self.work.scan).await?;
            }
            self.standing.save(&ctx.state).await?;
        }
        Ok(Step::Done(()))
    }

    /// Whether a file's rows are all older than every `keep_at_least`, if the retention section says how to tell.
    fn floor(&self) -> Option<Option<Question>> {
        let zone = &self.ctx.policy.timezone;
        let earliest = self.terms.keep_at_least.iter().map(|least| least.before(self.ctx.now, zone)).min()?;
        let question = self
            .terms
            .retention
            .as_ref()
            .map(|retention| Question { basis: retention.basis(), cutoff: Cutoff::new(earliest, zone) });
        Some(question.filter(Question::is_by_column))
    }

    /// A file ages by its youngest row, so joining files would put off their retention or archiving. It would undo an order too.
    fn may_join(&self) -> bool {
        let Terms { retention, archive, compact, keep_at_least, .. } = &self.terms;
        let is_ordered = compact.as_ref().is_some_and(|own| !own.sort_by.is_empty() || !own.zorder_by.is_empty());
        retention.is_none() && archive.is_none() && keep_at_least.is_empty() && !is_ordered
    }

    /// A plain file's rows are at least as old as the file.
    fn check_no_minimum_age(&self) -> Result<()> {
        let latest_ms = self.holding().map(|trace| trace.version.modified_ms).max();
        let covers = |least: &&Section<Age>| {
            latest_ms > Some(least.before(self.ctx.now, &self.ctx.policy.timezone).as_millisecond())
        };
        self.terms.keep_at_least.iter().find(covers).map_or(Ok(()), |least| {
            Err(Refusal::Forbidden(format!(
                "`keep_at_least: {}` of rule `{}` covers files that hold the rows",
                least.value, least.rule
            ))
            .into())
        })
    }

    async fn rows(&mut self, lookout: &Lookout, deadline: Deadline) -> Result<Step> {
        let ctx = self.ctx;
        if self.work.found.firm().next().is_none() && guard::is_held(ctx, self.table, Some(&lookout.root)) {
            return Ok(Step::Done(()));
        }
        let holding = self.work.found.firm().filter(|trace| trace.is_current() && trace.finding.holds());
        // The scan goes by a file's own columns, and a probe by the table's. It must decide wherever the two could differ
        // in what is reported or refused.
        let floor = self.floor();
        let is_like_a_probe = !ctx.dry_run && floor.is_none() && lookout.subject.namesakes.is_empty();
        let goal = Goal {
            doomed: holding.map(|trace| (trace.at(), probe_of(&trace.finding).filter(|_| is_like_a_probe))).collect(),
            floor,
            may_join: self.may_join(),
            ledger_key: Some(self.standing.ledger_key()),
            ..goal_of(lookout, &self.request.summary.id)
        };
        let seal = self.standing.seal.filter(|_| !self.standing.rewriting);
        if !ctx.dry_run {
            self.standing.rewriting = true;
            self.standing.save(&ctx.state).await?;
        }
        let rewrite =
            Rewrite { ctx, table: self.table, goal: &goal, progress: &mut self.work.rows, report: self.report };
        let result = Box::pin(rewrite.run(deadline)).await;
        (self.standing.seal, self.standing.rewriting) =
            (seal.filter(|_| result.is_ok() && self.work.rows.commits == 0), false);
        if !ctx.dry_run {
            self.standing.save(&ctx.state).await?;
        }
        result
    }

    /// The files of people's own partitions, and the checksums that a replaced file no longer fits.
    async fn files_that_go_whole(&self, lookout: &Lookout) -> Result<Vec<Doomed>> {
        let (theirs, replaced): (Vec<_>, Vec<_>) =
            self.holding().cloned().partition(|trace| in_place::is_wholly_theirs(lookout, &trace.at()));
        let mut files: Vec<_> = theirs.iter().map(doomed).collect();
        for trace in &theirs {
            let (file, rows) = (trace.at().to_string(), trace.finding.people.values().sum());
            Ledger::count_file(&self.ctx.state, &self.standing.ledger_key(), &file, rows).await?;
        }
        for key in in_place::checksum_keys(&replaced) {
            let size = self.ctx.storage.size(&lookout.root.join(&key)).await?;
            files.extend(size.map(|size| Doomed::new(key, size, Reason::Checksum)));
        }
        Ok(files)
    }

    /// Makes a state of the table that tells nothing, so that all before it can expire.
    pub(super) async fn seal(&mut self, lookout: &Lookout) -> Result<()> {
        let (ctx, table) = (self.ctx, self.table);
        let approved = approve(ctx, table, &lookout.root)?;
        // Somebody's own DELETE, or a row that came and went, leaves traces that an earlier seal does not cover.
        let is_later = |seal: &Seal| {
            let is_checkpoint =
                |trace: &&Trace| in_table_log(&trace.version.key) && !trace.version.key.ends_with(".json");
            self.holding()
                .filter(|trace| !is_checkpoint(trace))
                .any(|trace| trace.version.modified_ms > seal.time.as_millisecond())
        };
        if self.standing.seal.as_ref().is_none_or(is_later) || table.kind == Kind::Iceberg {
            let opened = ctx.formats.of(table.kind)?.open(ctx, table).await?;
            let Sealed { version, took_a_commit } = opened.seal(ctx, &approved, lookout).await?;
            self.standing.seal = Some(Seal { time: clock::now(), version });
            self.standing.save(&ctx.state).await?;
            if took_a_commit {
                self.report.changed();
            }
            // With ages of zero, what has just been written must lie before the cutoff.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.work.expired_at = Some(clock::now());
        Ok(())
    }

    /// Iceberg's earlier metadata files repeat the summaries of snapshots that have expired since.
    async fn forget_metadata(&self) -> Result<Option<Purge>> {
        let (ctx, table) = (self.ctx, self.table);
        let telling: Vec<_> = self.holding().filter(|trace| is_iceberg_metadata(&trace.version.key)).collect();
        if telling.is_empty() || table.kind != Kind::Iceberg {
            return Ok(None);
        }
        let opened = ctx.formats.of(table.kind)?.open(ctx, table).await?;
        let (root, keys) = (opened.root().clone(), telling.iter().map(|trace| trace.version.key.as_str()).collect());
        let forgotten: HashSet<String> = opened.forget_metadata(ctx, &approve(ctx, table, &root)?, &keys).await?;
        let files = telling.into_iter().filter(|trace| forgotten.contains(&trace.version.key)).map(doomed);
        Purger { ctx, table, root: &root, request: &self.request.summary.id }.of_files(files.collect()).await
    }
}
