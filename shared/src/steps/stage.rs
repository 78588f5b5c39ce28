//! One table's place within a stage, and the job that takes it further.

use futures::future::LocalBoxFuture;
use lakesweep_core::policy::Engine;
use lakesweep_core::{Deadline, Error, Result, Step, Table, TableReport};
use lakesweep_engine::Context;
use lakesweep_engine::runner::Places;
use lakesweep_engine::sweep::guard;
use lakesweep_jobs::erasure::{self, Mode};
use lakesweep_jobs::stage::Stage;
use lakesweep_jobs::{archive, repair, retain, rewrite};
use serde::{Deserialize, Serialize};
use tracing::Instrument;

use crate::athena::{self, Turn};

/// Refuses a stage that the table's storage does not allow, and makes its files reachable for any other.
async fn admit(stage: Stage, ctx: &Context, table: &Table) -> Result<()> {
    match stage {
        Stage::Native if table.is_in_table_bucket() => Err(Error::Skipped(
            "`snapshots` and `orphans` are skipped: S3 Tables expires snapshots and deletes files itself".into(),
        )),
        Stage::Archive if table.is_in_table_bucket() => {
            Err(Error::Skipped("`archive` is skipped: S3 Tables lets nobody list or tag a table's files".into()))
        }
        // An Iceberg table's keys come with its metadata, and an erasure goes on in a table that has been dropped.
        _ => match ctx.admit(table).await {
            Err(error) if error.is_lasting() => Ok(()),
            other => other,
        },
    }
}

/// One table in one stage. It is saved between invocations.
#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub report: TableReport,
    #[serde(default)]
    places: Places,
    athena: athena::Job,
    /// The erasure requests that have had their turn.
    #[serde(default)]
    erased: Vec<String>,
}

impl Task {
    pub fn new(ctx: &Context, table: &Table) -> Self {
        let terms = ctx.policy.terms(table);
        let engine = if Stage::Athena.applies(table, &terms) { Engine::Athena } else { Engine::Native };
        let report = TableReport { engine, rules: terms.rules, ..TableReport::new(&table.name, table.kind) };
        Self { report, places: Places::default(), athena: athena::Job::default(), erased: Vec::new() }
    }

    pub fn query_id(&self) -> Option<&str> {
        self.athena.query_id()
    }

    /// After a crash the saved place may be behind what was done. The journal knows, so the survey starts afresh.
    pub fn forget_place(&mut self) {
        self.places = Places::default();
    }

    /// Whatever stops the table goes into its report. An error asks for the same call after a pause.
    pub async fn advance(&mut self, stage: Stage, ctx: &Context, table: &Table, deadline: Deadline) -> Result<Turn> {
        self.advance_boxed(stage, ctx, table, deadline).await
    }

    /// Boxed so that the stages are compiled once, here, and not again for each function.
    #[inline(never)]
    fn advance_boxed<'a>(
        &'a mut self,
        stage: Stage,
        ctx: &'a Context,
        table: &'a Table,
        deadline: Deadline,
    ) -> LocalBoxFuture<'a, Result<Turn>> {
        let span = tracing::info_span!("step", run = ctx.run, table = table.name, %stage);
        Box::pin(self.take_turn(stage, ctx, table, deadline).instrument(span))
    }

    async fn take_turn(&mut self, stage: Stage, ctx: &Context, table: &Table, deadline: Deadline) -> Result<Turn> {
        let result = match admit(stage, ctx, table).await {
            Ok(()) if stage == Stage::Athena => return self.vacuum(ctx, table, deadline).await,
            Ok(()) => self.run_job(stage, ctx, table, deadline).await,
            Err(error) => Err(error),
        };
        self.settle(stage, ctx, result)
    }

    async fn run_job(&mut self, stage: Stage, ctx: &Context, table: &Table, deadline: Deadline) -> Result<Turn> {
        let (report, runner) = (&mut self.report, self.places.until(deadline));
        let request = ctx.erasures_in(&table.name).find(|request| !self.erased.contains(&request.summary.id));
        let applies = stage.applies(table, &ctx.policy.terms(table));
        let step = match stage {
            // Erasure comes first: compaction would copy the rows once more.
            Stage::Rewrite if let Some(request) = request => {
                let erasing = erasure::advance(ctx, table, (request, Mode::Scheduled), report, runner);
                if Box::pin(erasing).await? != Step::Continue {
                    self.erased.push(request.summary.id.clone());
                    self.forget_place();
                }
                Step::Continue
            }
            Stage::Rewrite if table.only_scanned || (!self.erased.is_empty() && !applies) => Step::Done(()),
            // With no section, and under a hold, it takes its tags back.
            Stage::Archive => Box::pin(archive::run(ctx, table, report, runner)).await?,
            _ if !applies => return Err(Error::Skipped("the policy changed during the run".into())),
            _ if let Err(hold) = guard::check_hold(ctx, table, None) => return Err(hold),
            Stage::Rewrite => Box::pin(rewrite::run(ctx, table, report, runner)).await?,
            Stage::Retention => Box::pin(retain::run(ctx, table, report, runner)).await?,
            Stage::Native | Stage::Athena => ctx.formats.of(table.kind)?.expire(ctx, table, report, runner).await?,
        };
        Ok(if step == Step::Continue { Turn::Again } else { Turn::Done })
    }

    /// [`Task::advance`] for Athena alone, which keeps the other stages' code out of `start-vacuum`.
    pub async fn vacuum(&mut self, ctx: &Context, table: &Table, deadline: Deadline) -> Result<Turn> {
        let result = Box::pin(self.athena.advance(ctx, table, &mut self.report, self.places.until(deadline))).await;
        self.settle(Stage::Athena, ctx, result)
    }

    fn settle(&mut self, stage: Stage, ctx: &Context, result: Result<Turn>) -> Result<Turn> {
        match result {
            Err(error @ (Error::Throttled(_) | Error::RetryLater(_))) => return Err(error),
            Err(error) => self.report.stop(&repair::advise(ctx, &self.report, error)),
            Ok(Turn::Done) => {}
            Ok(turn) => return Ok(turn),
        }
        let TableReport { name, status, deleted_files, deleted_bytes, reason, .. } = &self.report;
        tracing::info!(
            run = ctx.run,
            table = name,
            %stage,
            %status,
            deleted_files,
            deleted_bytes,
            reason = reason.as_deref().map(|reason| ctx.state.veil(reason)).as_deref()
        );
        Ok(Turn::Done)
    }
}
