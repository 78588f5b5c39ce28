//! Work on one table that is handed out, for the state machine to run on many functions at once.
//!
//! A step writes its tasks to `state` and pauses. A task changes no table: it reads, perhaps writes files that nothing
//! refers to yet, and leaves an answer, of which the first counts. The step goes on with the answers that there are,
//! and whatever has none is still to be done.

use futures::{Stream, StreamExt, TryStreamExt, stream};
use lakesweep_core::report::Cost;
use lakesweep_core::{Error, Result, Table, clock};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::Context;
use crate::state::check_id;

/// A file counts for at least this, since its requests take time however small it is.
const LEAST_FILE_BYTES: u64 = 256 << 10;
const MOST_TASKS: usize = 1000;
const PARALLEL_REQUESTS: usize = 64;
/// After so many handouts in a row that came to little, the step does the work itself, and so names what is wrong.
const SETBACKS: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Finds which files have the rows that a rewrite is after.
    Probe,
    Rewrite,
    /// Looks for people in objects, for an erasure's proof.
    Scan,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub table: Table,
    pub kind: Kind,
    /// The erasure request that it is part of.
    pub request: Option<String>,
    /// A digest of what must be as it was for an answer to hold, such as the table's columns.
    pub premise: String,
    work: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
struct Answer<T> {
    found: T,
    cost: Cost,
}

/// Tasks that were handed out together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handout {
    id: String,
    pub count: usize,
}

/// How a step's latest handouts have fared.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Setbacks(u32);

/// The tasks of one invocation.
#[derive(Default)]
pub struct Tasks {
    /// Whether there are other functions to hand work to.
    can_spread: bool,
    out: Mutex<Option<Handout>>,
    /// That of the tasks whose answers have been read.
    cost: Mutex<Cost>,
}

fn key(ctx: &Context, task: &str, what: &str) -> String {
    format!("work/{}/tasks/{task}/{what}", ctx.run)
}

pub fn load_of(file_size: u64) -> u64 {
    file_size.max(LEAST_FILE_BYTES)
}

impl Tasks {
    pub fn new(can_spread: bool) -> Self {
        Self { can_spread, ..Self::default() }
    }

    /// If so, the step must pause.
    pub fn are_out(&self) -> bool {
        self.out.lock().is_some()
    }

    pub fn take(&self) -> (Option<Handout>, Cost) {
        (self.out.lock().take(), std::mem::take(&mut self.cost.lock()))
    }
}

impl Setbacks {
    pub fn note(&mut self, done: usize, handed_out: usize) {
        self.0 = if 2 * done < handed_out { self.0 + 1 } else { 0 };
    }
}

/// The first of `items` in shares of one task each. `None` if the step is to do the work itself.
pub fn divide<'a, T>(
    ctx: &Context,
    setbacks: Setbacks,
    items: &'a [T],
    load: impl Fn(&T) -> u64,
) -> Option<Vec<&'a [T]>> {
    if !ctx.tasks.can_spread || ctx.dry_run || setbacks.0 >= SETBACKS {
        return None;
    }
    let (mut shares, mut start, mut bytes) = (Vec::new(), 0, 0u64);
    for (index, item) in items.iter().enumerate() {
        bytes = bytes.saturating_add(load(item));
        if bytes >= ctx.policy.limits.task_size.0 || index + 1 == items.len() {
            shares.push(&items[start..=index]);
            (start, bytes) = (index + 1, 0);
        }
    }
    shares.truncate(MOST_TASKS);
    // Two tasks would save less time than it takes to start them.
    (shares.len() > 2).then_some(shares)
}

impl Handout {
    /// Stores a task for each of `works`.
    pub async fn of<W: Serialize>(
        ctx: &Context,
        (table, kind, request): (&Table, Kind, Option<&str>),
        premise: &str,
        works: impl ExactSizeIterator<Item = W>,
    ) -> Result<Self> {
        let handout = Self { id: clock::new_id().to_string(), count: works.len() };
        let save = async |(name, work): (String, W)| {
            let work = to_raw_value(&work).map_err(|error| Error::Failed(format!("cannot encode a task: {error}")))?;
            let (request, premise) = (request.map(str::to_owned), premise.to_owned());
            let task = Task { table: table.clone(), kind: kind.clone(), request, premise, work };
            ctx.state.save(&key(ctx, &name, "task.json"), &task).await
        };
        stream::iter(handout.names().zip(works))
            .map(save)
            .buffer_unordered(PARALLEL_REQUESTS)
            .try_collect::<()>()
            .await?;
        *ctx.tasks.out.lock() = Some(handout.clone());
        Ok(handout)
    }

    pub fn names(&self) -> impl Iterator<Item = String> + use<> {
        let id = self.id.clone();
        (0..self.count).map(move |index| format!("{id}-{index}"))
    }

    /// Each task's name and answer, in order, but for the first `skipped`.
    pub fn answers<'a, T: DeserializeOwned>(
        &self,
        ctx: &'a Context,
        skipped: usize,
    ) -> impl Stream<Item = Result<(String, Option<T>)>> + use<'a, T> {
        let load = move |name: String| async move {
            let answer = ctx.state.load::<Answer<T>>(&key(ctx, &name, "answer.json")).await?;
            let (found, cost) = answer.map(|answer| (answer.found, answer.cost)).unzip();
            Ok((name, found, cost))
        };
        let count = move |(name, found, cost): (_, _, Option<Cost>)| {
            ctx.tasks.cost.lock().add(cost.unwrap_or_default());
            (name, found)
        };
        stream::iter(self.names().skip(skipped)).map(load).buffered(PARALLEL_REQUESTS).map_ok(count)
    }
}

impl Task {
    pub async fn load(ctx: &Context, name: &str) -> Result<Self> {
        check_id("task", name)?;
        let task = ctx.state.load(&key(ctx, name, "task.json")).await?;
        task.ok_or_else(|| Error::Usage(format!("the run has no task {name}")))
    }

    pub fn work<W: DeserializeOwned>(&self) -> Result<W> {
        serde_json::from_str(self.work.get()).map_err(|error| Error::unreadable("a task", error))
    }

    pub fn check_premise(&self, premise: &str) -> Result<()> {
        if self.premise == premise {
            return Ok(());
        }
        Err(Error::Skipped("the table or the policy has changed since the task was handed out".into()))
    }

    pub async fn is_answered(ctx: &Context, name: &str) -> Result<bool> {
        Ok(ctx.state.storage().size(&ctx.state.root.join(&key(ctx, name, "answer.json"))).await?.is_some())
    }

    pub async fn answer(ctx: &Context, name: &str, found: impl Serialize + Sync, cost: Cost) -> Result<()> {
        ctx.state.create(&key(ctx, name, "answer.json"), &Answer { found, cost }).await.map(drop)
    }
}
