//! What a deployed function knows of its deployment and of the run that it is part of.

use std::sync::Arc;

use jiff::Timestamp;
use lakesweep_backends::AnyStorage;
use lakesweep_core::report::RunReport;
use lakesweep_core::{Error, Location, Result};
use lakesweep_engine::erasure_request::attach_these;
use lakesweep_engine::state::{check_id, run_key};
use lakesweep_engine::sweep::review::{Plan, Review};
use lakesweep_engine::sweep::sharing::Sharing;
use lakesweep_engine::tasks::Tasks;
use lakesweep_engine::{Context, State};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::local::{context, load_policy};
use crate::selftest::Scratch;

pub struct Deployment {
    pub state: State,
    policy: String,
    workgroup: Option<String>,
    pub dry_run: bool,
}

/// What `list-tables` leaves for the later steps of a run.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub started: Timestamp,
    pub dry_run: bool,
    pub batches: usize,
    /// Whether its state machine runs the tasks that a large table hands out.
    pub runs_tasks: bool,
    /// What was known before any table was touched.
    pub report: RunReport,
    /// The erasure requests that were open when it began.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erasures: Vec<String>,
    /// The reviewed plan that it follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selftest: Option<Scratch>,
}

/// An error that a state machine caught.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Caught {
    error: Option<String>,
    cause: Option<String>,
}

impl Caught {
    /// A function's own error arrives as JSON inside the cause.
    pub fn message(&self) -> String {
        let cause = self.cause.as_deref().unwrap_or("no cause given");
        let inner = serde_json::from_str::<serde_json::Value>(cause).ok();
        let cause = inner.as_ref().and_then(|inner| inner["errorMessage"].as_str()).unwrap_or(cause);
        format!("{}: {cause}", self.error.as_deref().unwrap_or("an error"))
    }
}

pub fn parse_event<T: DeserializeOwned>(what: &str, event: serde_json::Value) -> Result<T> {
    serde_path_to_error::deserialize(event).map_err(|error| Error::Usage(format!("{what} is not valid: {error}")))
}

pub fn neighbours_key(run: &str) -> String {
    format!("work/{run}/neighbours.json")
}

/// The context under a stored plan, if there is one.
pub async fn follow(ctx: Context, plan: Option<&str>) -> Result<Context> {
    let Some(id) = plan else { return Ok(ctx) };
    let plan = Plan::load(&ctx.state, id).await?;
    Ok(ctx.under(Review::Follow(Arc::new(plan))))
}

fn on_scratch(ctx: Context, scratch: Option<&Scratch>) -> Result<Context> {
    let Some(scratch) = scratch else { return Ok(ctx) };
    Ok(Context { policy: Arc::new(scratch.in_place_of(&ctx.policy)?), ..ctx })
}

impl Deployment {
    pub fn from_env() -> Result<Self> {
        let optional = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let required =
            |name| optional(name).ok_or_else(|| Error::Policy(format!("the environment variable {name} is not set")));
        let state = Location::resolve(&required("LAKESWEEP_STATE")?, None).map_err(Error::Policy)?;
        Ok(Self {
            state: State::new(state, Arc::new(AnyStorage::default())),
            policy: required("LAKESWEEP_POLICY")?,
            workgroup: optional("LAKESWEEP_WORKGROUP"),
            dry_run: optional("LAKESWEEP_DRY_RUN").as_deref() != Some("false"),
        })
    }

    /// The policy is read on every invocation, so that a new hold takes effect in the middle of a run.
    pub async fn fresh_context(&self) -> Result<Context> {
        let mut policy = load_policy(self.state.storage(), &self.policy, Some(&self.state.root)).await?;
        if let Some(workgroup) = &self.workgroup {
            policy.athena.workgroup.clone_from(workgroup);
        }
        context(policy).await
    }

    pub async fn context_for(&self, scratch: Option<&Scratch>) -> Result<Context> {
        on_scratch(self.fresh_context().await?, scratch)
    }

    pub async fn context_of(&self, run: &str) -> Result<Context> {
        check_id("run", run)?;
        let (run_key, neighbours_key) = (run_key(run), neighbours_key(run));
        let (ctx, record, neighbours) =
            tokio::join!(self.fresh_context(), self.state.load::<Run>(&run_key), self.state.require(&neighbours_key));
        let record = record?.ok_or_else(|| Error::Usage(format!("there is no run `{run}` in {}", self.state.root)))?;
        let dry_run = self.dry_run || record.dry_run;
        let ctx = Context {
            run: run.to_owned(),
            now: record.started,
            dry_run,
            neighbours: Arc::new(neighbours?),
            sharing: Arc::new(Sharing::across_invocations()),
            tasks: Arc::new(Tasks::new(record.runs_tasks)),
            ..on_scratch(ctx?, record.selftest.as_ref())?
        };
        follow(attach_these(ctx, &record.erasures).await?, record.plan.as_deref()).await
    }
}
