//! One table's place within a stage, and the job that takes it further.

use futures::future::LocalBoxFuture;
use lakesweep_core::catalog::Table;
use lakesweep_core::clock::{Deadline, Step};
use lakesweep_core::policy::Engine;
use lakesweep_core::report::TableReport;
use lakesweep_core::{Error, Result};
use lakesweep_engine::context::Context;
use lakesweep_jobs::erasure::{self, Mode};
use lakesweep_jobs::stage::Stage;
use lakesweep_jobs::{archive, expire, repair, retain, rewrite};
use serde::{Deserialize, Serialize};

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
    resume: bool,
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
        Self { report, resume: false, athena: athena::Job::default(), erased: Vec::new() }
    }

    pub fn query_id(&self) -> Option<&str> {
        self.athena.query_id()
    }

    /// After a crash the saved place may be behind what was done. The journal knows, so the survey starts afresh.
    pub fn forget_place(&mut self) {
        (self.resume, self.athena.resume) = (false, false);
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
        Box::pin(self.take_turn(stage, ctx, table, deadline))
    }

    async fn take_turn(&mut self, stage: Stage, ctx: &Context, table: &Table, deadline: Deadline) -> Result<Turn> {
        if let Err(error) = admit(stage, ctx, table).await {
            return self.settle(stage, ctx, Err(error));
        }
        let request = ctx.erasures_in(&table.name).find(|request| !self.erased.contains(&request.summary.id));
        let result = match stage {
            // Erasure comes first: compaction would copy the rows once more.
            Stage::Rewrite if let Some(request) = request => {
                let step = Box::pin(erasure::advance(
                    ctx,
                    table,
                    (request, Mode::Scheduled),
                    &mut self.report,
                    self.resume,
                    deadline,
                ))
                .await;
                let turn = self.follow(step);
                self.erased.extend(matches!(turn, Ok(Turn::Done)).then(|| request.summary.id.clone()));
                turn.map(|_| Turn::Again)
            }
            Stage::Rewrite if table.only_scanned => Ok(Turn::Done),
            Stage::Rewrite if !self.erased.is_empty() && !stage.applies(table, &ctx.policy.terms(table)) => {
                Ok(Turn::Done)
            }
            Stage::Athena => return self.vacuum(ctx, table, deadline).await,

            // With no section, it takes its tags back.
            Stage::Archive => {
                let step = Box::pin(archive::run(ctx, table, &mut self.report, deadline)).await;
                self.follow(step)
            }
            _ if !stage.applies(table, &ctx.policy.terms(table)) => {
                Err(Error::Skipped("the policy changed during the run".into()))
            }
            Stage::Rewrite => {
                let step = Box::pin(rewrite::run(ctx, table, &mut self.report, self.resume, deadline)).await;
                self.follow(step)
            }
            Stage::Retention => {
                let step = Box::pin(retain::run(ctx, table, &mut self.report, self.resume, deadline)).await;
                self.follow(step)
            }
            Stage::Native => {
                let step = Box::pin(expire::run(ctx, table, &mut self.report, self.resume, deadline)).await;
                self.follow(step)
            }
        };
        self.settle(stage, ctx, result)
    }

    /// [`Task::advance`] for Athena alone, which keeps the other stages' code out of `start-vacuum`.
    pub async fn vacuum(&mut self, ctx: &Context, table: &Table, deadline: Deadline) -> Result<Turn> {
        let result = Box::pin(self.athena.advance(ctx, table, &mut self.report, deadline)).await;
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
            stage = stage.name(),
            status = status.name(),
            deleted_files,
            deleted_bytes,
            reason = reason.as_deref().map(|reason| ctx.state.veil(reason)).as_deref()
        );
        Ok(Turn::Done)
    }

    fn follow(&mut self, step: Result<Step>) -> Result<Turn> {
        self.resume = step? == Step::Continue;
        Ok(if self.resume { Turn::Again } else { Turn::Done })
    }
}
