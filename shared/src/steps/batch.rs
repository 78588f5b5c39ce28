//! Takes a batch of tables through one stage, over as many invocations as it needs. Its place is kept in `state`.

use std::time::Instant;

use lakesweep_core::report::{Cost, Status};
use lakesweep_core::{Deadline, Error, Result, Table, TableReport};
use lakesweep_engine::state::check_id;
use lakesweep_engine::tasks::Handout;
use lakesweep_engine::{Context, State};
use lakesweep_jobs::stage::{Stage, Target};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::deployed::{Caught, Deployment, parse_event};
use super::stage::Task;
use crate::athena::Turn;

const REPORTS_PER_PAGE: usize = 50;

/// Takes one table a turn further.
pub trait TakeTurn: AsyncFn(&mut Task, &Context, &Table, Deadline) -> Result<Turn> {}

impl<F: AsyncFn(&mut Task, &Context, &Table, Deadline) -> Result<Turn>> TakeTurn for F {}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub targets: Vec<Target>,
}

pub fn batch_key(run: &str, batch: usize) -> String {
    format!("work/{run}/batches/{batch}.json")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub run: String,
    pub batch: usize,
    pub task_token: Option<String>,
    /// The state machine has given up on the current table.
    pub error: Option<Caught>,
}

#[derive(Default, Serialize, Deserialize)]
struct Page {
    reports: Vec<TableReport>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    #[serde(skip)]
    key: String,
    /// How many of the stage's tables are finished.
    finished: usize,
    task: Option<Task>,
    /// Set while an invocation works. If the next one finds it set, that one crashed.
    busy: bool,
    /// After a crash the cursor is saved at every table, so that another crash is blamed on the right one.
    careful: bool,
    full_pages: usize,
    page: Page,
    pub cost: Cost,
    /// The tasks that the table in hand waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handout: Option<Handout>,
}

impl Cursor {
    pub async fn load(state: &State, run: &str, batch: usize, stage: Stage) -> Result<Self> {
        check_id("run", run)?;
        let key = format!("work/{run}/cursors/{stage}-{batch}");
        let cursor: Self = state.load(&format!("{key}.json")).await?.unwrap_or_default();
        Ok(Self { key, ..cursor })
    }

    async fn save(&mut self, state: &State) -> Result<()> {
        if self.page.reports.len() >= REPORTS_PER_PAGE {
            state.save(&format!("{}-page-{}.json", self.key, self.full_pages), &self.page).await?;
            (self.full_pages, self.page) = (self.full_pages + 1, Page::default());
        }
        state.save(&format!("{}.json", self.key), self).await
    }

    pub fn query_id(&self) -> Option<&str> {
        self.task.as_ref()?.query_id()
    }

    /// The reports of the finished tables, in order, and the partial report of the table in hand.
    pub async fn reports(self, state: &State) -> Result<(Vec<TableReport>, Option<TableReport>)> {
        let mut reports = Vec::new();
        for page in 0..self.full_pages {
            reports.extend(state.require::<Page>(&format!("{}-page-{page}.json", self.key)).await?.reports);
        }
        reports.extend(self.page.reports);
        Ok((reports, self.task.map(|task| task.report)))
    }

    fn finish_table(&mut self) {
        self.page.reports.extend(self.task.take().map(|task| task.report));
        self.finished += 1;
    }

    async fn work(
        &mut self,
        stage: Stage,
        ctx: &Context,
        tables: &[Table],
        deadline: Deadline,
        turn: impl TakeTurn,
    ) -> Result<Turn> {
        while let Some(table) = tables.get(self.finished) {
            let task = self.task.get_or_insert_with(|| Task::new(ctx, table));
            let worth_saving = match turn(task, ctx, table, deadline).await? {
                Turn::Wait(query) => return Ok(Turn::Wait(query)),
                Turn::Again | Turn::HandedOut => true,
                Turn::Done => {
                    let quiet =
                        matches!(task.report.status, Status::Unchanged | Status::Skipped) && stage != Stage::Athena;
                    ctx.leases.release(&table.name).await;
                    self.finish_table();
                    !quiet || self.careful
                }
            };
            if (deadline.passed() || ctx.tasks.are_out()) && self.finished < tables.len() {
                return Ok(Turn::Again);
            }
            if worth_saving {
                self.save(&ctx.state).await?;
            }
        }
        Ok(Turn::Done)
    }

    fn give_up(&mut self, ctx: &Context, tables: &[Table], caught: &Caught) -> Turn {
        if let Some(table) = tables.get(self.finished) {
            let message = caught.message();
            let starved = ["Sandbox.Timedout", "Runtime.ExitError", "Runtime.OutOfMemory"]
                .iter()
                .any(|name| message.starts_with(name));
            let advice = if starved { "; the function may need more memory or a longer time-out" } else { "" };
            let task = self.task.get_or_insert_with(|| Task::new(ctx, table));
            task.report.stop(&Error::Failed(format!("the step kept failing ({message}){advice}")));
            self.finish_table();
        }
        if self.finished < tables.len() { Turn::Again } else { Turn::Done }
    }
}

/// The tables of a batch that have this stage.
pub fn tables_in(batch: &Batch, stage: Stage) -> Vec<Table> {
    batch.targets.iter().filter(|target| target.stages.contains(&stage)).map(|target| target.table.clone()).collect()
}

pub async fn advance(
    deployment: &Deployment,
    stage: Stage,
    event: &Event,
    deadline: Deadline,
    turn: impl TakeTurn,
) -> Result<Turn> {
    let began = Instant::now();
    let ctx = deployment.context_of(&event.run).await?;
    let key = batch_key(&event.run, event.batch);
    let (batch, mut cursor) =
        tokio::try_join!(ctx.state.load(&key), Cursor::load(&ctx.state, &event.run, event.batch, stage))?;
    let tables = tables_in(&batch.ok_or_else(|| Error::Usage(format!("the run has no batch {}", event.batch)))?, stage);
    cursor.handout = None;
    if cursor.busy {
        cursor.careful = true;
        cursor.task.iter_mut().for_each(Task::forget_place);
    }
    let result = if let Some(caught) = &event.error {
        Ok(cursor.give_up(&ctx, &tables, caught))
    } else {
        cursor.busy = true;
        cursor.save(&ctx.state).await?;
        cursor.work(stage, &ctx, &tables, deadline, turn).await
    };
    let (handout, cost_of_tasks) = ctx.tasks.take();
    (cursor.busy, cursor.handout) = (false, handout.filter(|_| matches!(result, Ok(Turn::Again))));
    cursor.cost.add(cost_of_tasks);
    // A Choice follows each invocation, except on Athena, where `poll-query` is invoked instead.
    cursor.cost.add(Cost::of_invocation(began, if stage == Stage::Athena { 1 } else { 2 }));
    cursor.cost.invocations += u64::from(matches!(result, Ok(Turn::Wait(_))));
    cursor.save(&ctx.state).await?;
    if cursor.handout.is_some() { Ok(Turn::HandedOut) } else { result }
}

/// The whole of a function that never waits for a query.
pub async fn step(deployment: &Deployment, stage: Stage, event: Value, deadline: Deadline) -> Result<Value> {
    let turn =
        async |task: &mut Task, ctx: &Context, table: &Table, deadline| task.advance(stage, ctx, table, deadline).await;
    Ok(answer(&advance(deployment, stage, &parse_event("the event", event)?, deadline, turn).await?))
}

pub fn answer(turn: &Turn) -> Value {
    let state = match turn {
        Turn::Done => "done",
        Turn::HandedOut => "waiting",
        Turn::Again | Turn::Wait(_) => "continue",
    };
    json!({"state": state})
}
