//! Takes one request as far as it can go in one table: scan, rewrite, seal, expire, delete versions, and scan again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::certificate::{Standing, outside_key};
use super::opened::Opened;
use super::outlook::Outlook;
use super::scan::{Scan, Scanned};
use super::versions::{self, Purge};
use super::{Due, Request, Seal, Subject};
use crate::catalog::Table;
use crate::clock::{self, Deadline, Step};
use crate::context::Context;
use crate::dating::{Cutoff, Question};
use crate::policy::Terms;
use crate::report::{ErasureState, TableReport, count};
use crate::rewrite::{Goal, Progress, Rewrite, outside};
use crate::state::digest;
use crate::steps::expire;
use crate::storage::Location;
use crate::sweep::guard::{self, Proposal};
use crate::sweep::refusal::Refusal;
use crate::sweep::switch;
use crate::{Error, Result};

const EXAMPLES: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Does nothing before the request's date, since a scan reads the whole table.
    Scheduled,
    Now,
    VerifyOnly,
}

#[derive(Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Look,
    Rows,
    Expire {
        resume: bool,
    },
    Rescan,
    Versions(Box<Purge>),
    Prove,
}

#[derive(Default, Serialize, Deserialize)]
struct Work {
    phase: Phase,
    scan: Scan,
    found: Scanned,
    rows: Progress,
    /// The time that history is expired as of. It follows our own commits, which the run's time does not.
    expired_at: Option<Timestamp>,
}

/// Whatever stops the erasure goes into the report and the request's standing. An error is one of `state`.
pub async fn advance(
    ctx: &Context,
    table: &Table,
    (request, mode): (&Request, Mode),
    report: &mut TableReport,
    resume: bool,
    deadline: Deadline,
) -> Result<Step> {
    let (id, terms) = (&request.summary.id, ctx.policy.terms(table));
    let mut standing = Standing::load(&ctx.state, id, &table.name).await?;
    let fingerprint = digest(&[&format!("{:?}", (&terms.snapshots, &terms.orphans))]);
    let waits = standing.report.complete_by.is_some_and(|date| date > ctx.now) && standing.terms == fingerprint;
    let is_due = standing.report.state != ErasureState::Complete && (mode != Mode::Scheduled || !waits);
    if mode == Mode::Scheduled && (ctx.dry_run || !is_due) && !resume {
        if is_due {
            report.changed();
        }
        report.erasures.push(standing.report);
        return Ok(Step::Done(()));
    }
    if !ctx.dry_run {
        switch::check(&ctx.state).await?;
        ctx.leases.hold(ctx, table).await?;
        // The run that had the lease may have advanced this very request.
        standing = Standing::load(&ctx.state, id, &table.name).await?;
    }

    let key = format!("work/{}/{}/erasure-{id}.json", ctx.run, digest(&[&table.name]));
    let mut work = if resume { ctx.state.load(&key).await?.unwrap_or_default() } else { Work::default() };
    let result = Eraser { ctx, table, terms: &terms, request, mode, report, standing: &mut standing, work: &mut work }
        .run(deadline)
        .await;
    if matches!(result, Ok(Step::Continue)) {
        return ctx.state.save(&key, &work).await.map(|()| Step::Continue);
    }
    let own = &mut standing.report;
    own.deleted_rows += work.rows.deleted_rows;
    match result {
        Err(error @ (Error::Skipped(_) | Error::Refused(_))) => {
            (own.state, own.blockers, own.complete_by) = (ErasureState::Blocked, vec![error.to_string()], None)
        }
        Err(error) => {
            (own.state, own.blockers, own.complete_by) = (ErasureState::Failed, Vec::new(), None);
            report.stop(&error);
        }
        Ok(_) => {}
    }
    match own.state {
        ErasureState::Blocked => {
            report.stop(&Refusal::Forbidden(format!("the erasure is blocked: {}", own.blockers.join("; "))).into())
        }
        ErasureState::Found => report.stop(&Error::Failed(format!(
            "the scan found {}, such as {}",
            count(own.traces, "trace"),
            own.examples.join(", ")
        ))),
        _ => {}
    }
    report.erasures.push(own.clone());
    standing.terms = fingerprint;
    if ctx.dry_run { Ok(Step::Done(())) } else { standing.save(&ctx.state, &table.name).await.map(Step::Done) }
}

struct Eraser<'a> {
    ctx: &'a Context,
    table: &'a Table,
    terms: &'a Terms,
    request: &'a Request,
    mode: Mode,
    report: &'a mut TableReport,
    standing: &'a mut Standing,
    work: &'a mut Work,
}

impl Eraser<'_> {
    async fn run(mut self, deadline: Deadline) -> Result<Step> {
        let ctx = self.ctx;
        let opened = Opened::open(ctx, self.table).await?;
        let (root, subject) = (&opened.root().clone(), &Arc::new(opened.subject(self.table, self.request)?));
        drop(opened);
        loop {
            let step = match &mut self.work.phase {
                Phase::Look | Phase::Rescan | Phase::Prove => self.scan(root, subject, deadline).await?,
                Phase::Rows => self.rows(root, subject, deadline).await?,
                Phase::Expire { resume } => {
                    let later = Context { now: self.work.expired_at.unwrap_or(ctx.now), ..ctx.clone() };
                    let resume = std::mem::replace(resume, true);
                    expire::run(&later, self.table, self.report, resume, deadline).await?
                }
                Phase::Versions(purge) => purge.run(ctx, self.table, root, self.report, deadline).await?,
            };
            if step == Step::Continue {
                return Ok(Step::Continue);
            }
            let traces = &self.work.found.traces;
            self.work.phase = match self.work.phase {
                Phase::Look if self.mode == Mode::VerifyOnly => {
                    return self.preview(root, ErasureState::Found).await.map(Step::Done);
                }
                Phase::Look => Phase::Rows,
                Phase::Rows if ctx.dry_run => return self.preview(root, ErasureState::Waiting).await.map(Step::Done),
                Phase::Rows if self.work.rows.commits > 0 || traces.iter().any(|trace| trace.is_current()) => {
                    self.seal(root, subject).await?;
                    if self.terms.sweeps() { Phase::Expire { resume: false } } else { Phase::Rescan }
                }
                Phase::Expire { .. } => Phase::Rescan,
                Phase::Rows | Phase::Rescan => {
                    match Purge::of(ctx, self.table, root, subject, traces, &self.request.summary.id).await? {
                        Some(purge) => Phase::Versions(Box::new(purge)),
                        None => return self.conclude(root).await.map(Step::Done),
                    }
                }
                Phase::Versions(_) => Phase::Prove,
                Phase::Prove => return self.conclude(root).await.map(Step::Done),
            };
            if deadline.passed() {
                return Ok(Step::Continue);
            }
        }
    }

    async fn scan(&mut self, root: &Location, subject: &Arc<Subject>, deadline: Deadline) -> Result<Step> {
        let Step::Done(found) = self.work.scan.run(self.ctx, root, subject, deadline).await? else {
            return Ok(Step::Continue);
        };
        let own = &mut self.standing.report;
        (own.scanned, own.objects_scanned, own.traces) = (Some(clock::now()), found.objects, found.traces.len() as u64);
        own.examples = found.traces.iter().take(EXAMPLES).map(|trace| trace.describe(root)).collect();
        if own.traces + own.deleted_rows == 0
            && self.standing.seal.is_none()
            && self.mode != Mode::VerifyOnly
            && matches!(self.work.phase, Phase::Look)
        {
            self.report.note("none of the identifiers was ever found here; text is compared exactly, so check the column and the file");
        }
        self.work.found = found;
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

    async fn rows(&mut self, root: &Location, subject: &Subject, deadline: Deadline) -> Result<Step> {
        let (ctx, traces) = (self.ctx, &self.work.found.traces);
        if traces.is_empty() && guard::check_hold(ctx, self.table, Some(root)).is_err() {
            return Ok(Step::Done(()));
        }
        let goal = Goal {
            subjects: Some((self.request.summary.column.clone(), subject.wanted.clone())),
            doomed_masks: traces
                .iter()
                .filter(|trace| trace.is_current())
                .map(|trace| root.join(&trace.version.key))
                .collect(),
            floor: self.floor(),
            ..Goal::default()
        };
        self.work.rows.outside_key = Some(outside_key(&self.request.summary.id, &self.table.name));
        let seal = self.standing.seal.filter(|_| !self.standing.rewriting);
        if !ctx.dry_run {
            Standing { rewriting: true, ..self.standing.clone() }.save(&ctx.state, &self.table.name).await?;
        }
        let result =
            Rewrite { ctx, table: self.table, goal: &goal, progress: &mut self.work.rows, report: self.report }
                .run(deadline)
                .await;
        self.standing.outside.append(&mut self.work.rows.left_outside);
        (self.standing.seal, self.standing.rewriting) =
            (seal.filter(|_| result.is_ok() && self.work.rows.commits == 0), false);
        if !ctx.dry_run {
            self.standing.save(&ctx.state, &self.table.name).await?;
        }
        result
    }

    async fn seal(&mut self, root: &Location, subject: &Subject) -> Result<()> {
        let ctx = self.ctx;
        let approved = guard::review(ctx, &Proposal::new(self.table, root))?.ok_or_else(guard::became_dry_run)?;
        if self.standing.seal.is_none() {
            let version = match Opened::open(ctx, self.table).await? {
                Opened::Iceberg(table) => table.seal(ctx, &approved, subject).await.map(|()| 0)?,
                Opened::Delta(table) => table.seal(ctx, self.table, &approved, subject).await?,
            };
            self.standing.seal = Some(Seal { time: clock::now(), version });
            self.standing.save(&ctx.state, &self.table.name).await?;
            self.report.changed();
            // With ages of zero, what has just been written must lie before the cutoff.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.work.expired_at = Some(clock::now());
        Ok(())
    }

    /// What keeps rows in place, whatever history does.
    async fn obstacles(&self, opened: &Opened) -> Result<Vec<String>> {
        let rows = &self.work.rows;
        let mut found: Vec<_> = rows
            .left_archived
            .iter()
            .take(EXAMPLES)
            .map(|file| format!("the archived file {file} may hold the rows, and is never rewritten"))
            .collect();
        if let Some(least) = self.terms.keep_at_least.first().filter(|_| rows.left_too_young > 0) {
            found.push(format!(
                "`keep_at_least: {}` of rule `{}` covers rows in {}",
                least.value,
                least.rule,
                count(rows.left_too_young, "file")
            ));
        }
        if let Opened::Iceberg(table) = opened
            && let Some(path) = table.external_path()
        {
            found.push(format!("the table also writes to {path}, which is neither swept nor scanned"));
        }
        let mut replaced =
            outside::load(&self.ctx.state, &outside_key(&self.request.summary.id, &self.table.name)).await?;
        replaced.extend(self.standing.outside.iter().cloned());
        for file in &replaced {
            let Some(at) = Location::parse(file) else { continue };
            if self.ctx.storage.size(&at).await?.is_some() {
                found.push(format!(
                    "{file} holds erased rows, and lies outside the table's location; delete it and its versions"
                ));
            }
        }
        Ok(found)
    }

    async fn needed_by_others(&self, root: &Location) -> Result<Vec<String>> {
        let (ctx, traces) = (self.ctx, &self.work.found.traces);
        if traces.is_empty() {
            return Ok(Vec::new());
        }
        let lent = ctx.sharing.lent_now(ctx, &self.table.name, root).await?;
        let keys = traces.iter().filter(|trace| trace.is_current()).map(|trace| &trace.version.key);
        let borrowers: BTreeSet<_> = keys.filter_map(|key| lent.borrower_of(key)).collect();
        Ok(borrowers
            .into_iter()
            .map(|other| format!("{other} needs files that hold the rows; erase from it too"))
            .collect())
    }

    /// The verdict of a scan that was followed by no change.
    async fn preview(&mut self, root: &Location, unless_clean: ErasureState) -> Result<()> {
        let blockers = self.obstacles(&Opened::open(self.ctx, self.table).await?).await?;
        let own = &mut self.standing.report;
        own.state = match self.work.found.traces.is_empty() && self.work.rows.deleted_rows == 0 {
            _ if !blockers.is_empty() => ErasureState::Blocked,
            true => ErasureState::Complete,
            false => unless_clean,
        };
        (own.blockers, own.out_of_reach) = (blockers, versions::out_of_reach(self.ctx, root).await);
        Ok(())
    }

    async fn conclude(&mut self, root: &Location) -> Result<()> {
        let ctx = &Context { now: self.work.expired_at.unwrap_or_else(clock::now), ..self.ctx.clone() };
        let (opened, mut outlook) = (Opened::open(ctx, self.table).await?, Outlook::default());
        outlook.blockers.extend(self.obstacles(&opened).await?);
        let traces = &self.work.found.traces;
        outlook.blockers.extend(versions::locks(ctx, root, traces).await);
        outlook.blockers.extend(self.needed_by_others(root).await?);
        let current: HashMap<_, _> = traces
            .iter()
            .filter(|trace| trace.is_current())
            .map(|trace| (trace.version.key.as_str(), trace.version.modified_ms))
            .collect();
        let wanted = self.terms.snapshots.as_deref();
        let history: HashMap<String, Due> = match (&opened, self.standing.seal) {
            (Opened::Iceberg(table), _) if !current.is_empty() => table.history_of(ctx, wanted, &current).await?,
            (Opened::Delta(table), Some(seal)) if !current.is_empty() => {
                table.history_of(ctx, wanted, seal, &current).await?
            }
            _ => HashMap::new(),
        };
        outlook.add(ctx, self.terms, &history, traces);

        let own = &mut self.standing.report;
        if !outlook.stranded.is_empty() {
            let stranded = traces.iter().filter(|trace| outlook.stranded.contains(&trace.version.key));
            own.examples = stranded.take(EXAMPLES).map(|trace| trace.describe(root)).collect();
        }
        (own.state, own.blockers, own.complete_by) = outlook.verdict(ctx.now);
        own.out_of_reach = versions::out_of_reach(ctx, root).await;
        Ok(())
    }
}
