//! What a rewrite is for, and what follows from that for each of its jobs.

use std::collections::HashMap;
use std::sync::Arc;

use lakesweep_core::policy::Compact;
use lakesweep_core::{Location, Question, Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::state::digest;
use lakesweep_engine::table::{Purpose, Rewritable};
use lakesweep_rows::{Budget, Filter, Input, Job, Layout, Probe, Shape, Spent, Spool};

use crate::rewrite::groups::Group;

type MakeFilter = Box<dyn Fn(&Shape) -> Filter>;

#[derive(Default)]
pub struct Goal {
    /// Files that are wholly past this are left to the retention stage.
    pub retention: Option<Question>,
    pub aged_rows: bool,
    pub compact: Option<Compact>,
    /// The rows that are to be erased, and the id of their request.
    pub subjects: Option<MakeFilter>,
    pub request: Option<String>,
    /// Differs if other rows are to go.
    pub wanted: Option<String>,
    /// Data and delete files that must not outlive the erasure, whether or not a reader sees anybody in them.
    /// Each has what a probe would find in it, if the scan has shown that already.
    pub doomed: HashMap<Location, Option<Probe>>,
    /// Where in `state` the erasure's ledger is.
    pub ledger_key: Option<String>,
    /// Whether `keep_at_least` binds the erasure, and what tells that a file is past it, if anything can.
    pub floor: Option<Option<Question>>,
    /// Whether the policy lets small files that lose rows become one.
    pub may_join: bool,
}

/// What every job of a pass shares.
pub(super) struct Tools {
    pub shape: Arc<Shape>,
    filter: Option<Filter>,
}

impl Goal {
    /// That of `rows: true` and the `compact` section.
    pub fn of_policy(ctx: &Context, table: &Table) -> Self {
        let terms = ctx.policy.terms(table);
        let question = terms.retention.as_ref().map(|retention| retention.question(ctx.now, &ctx.policy.timezone));
        Self {
            retention: question.filter(|question| question.is_by_column()),
            aged_rows: terms.row_retention().is_some(),
            compact: terms.compact.as_deref().cloned(),
            wanted: terms.row_retention().map(ToString::to_string),
            ..Self::default()
        }
    }

    pub(super) fn purpose(&self) -> Purpose {
        match self {
            Self { subjects: Some(_), .. } => Purpose::Erasure,
            Self { aged_rows: true, .. } => Purpose::Retention,
            _ => Purpose::Compaction,
        }
    }

    pub(super) fn layout(&self, table: &dyn Rewritable) -> Result<Option<Arc<Layout>>> {
        // A table that cannot be rewritten is refused once there is something to rewrite.
        let Some((compact, Ok(shape))) = self.compact.as_ref().map(|compact| (compact, table.shape())) else {
            return Ok(None);
        };
        let asked = Layout::of_policy(compact, &shape)?;
        Ok(if asked.is_some() { asked } else { table.layout(&shape)? }.map(Arc::new))
    }

    /// Files of a table with an order stay apart, so that readers can still pass over them.
    pub(super) fn joins(&self, table: &dyn Rewritable) -> bool {
        self.may_join && matches!(table.shape().and_then(|shape| table.layout(&shape)), Ok(None))
    }

    pub(super) fn tools(&self, table: &dyn Rewritable) -> Result<Tools> {
        let shape = Arc::new(table.shape()?);
        let filter = match (&self.subjects, self.retention.as_ref().filter(|_| self.aged_rows)) {
            (Some(filter), _) => Some(filter(&shape)),
            (None, question) => question.map(|question| table.aged_rows(&shape, question)).transpose()?,
        };
        Ok(Tools { shape, filter })
    }

    /// What a task's answer depends on.
    pub(super) fn premise(&self, table: &dyn Rewritable) -> Result<String> {
        let cutoff = self.retention.as_ref().map(|question| question.cutoff.instant);
        let order = self.layout(table)?.map(|layout| layout.label.clone());
        Ok(digest(&[&table.definition()?, &format!("{:?}", (&self.wanted, cutoff, self.compact.is_some(), order))]))
    }
}

impl Tools {
    pub fn probe(&self, ctx: &Context, table: &dyn Rewritable, input: Arc<Input>) -> Job {
        table.job(ctx, self.shape.clone(), vec![input], self.filter.clone(), u64::MAX)
    }

    /// The job for any group of one commit.
    pub fn jobs(
        &self,
        ctx: &Context,
        table: &dyn Rewritable,
        layout: Option<Arc<Layout>>,
        budget: Budget,
    ) -> impl Fn(Group) -> Job {
        let (spool, spent) = (table.carries_deletes().then(Arc::<Spool>::default), Spent::default());
        move |Group { inputs, merges, protection, touched }| {
            let mut job = table.job(ctx, self.shape.clone(), inputs, self.filter.clone(), budget.target);
            (job.layout, job.spool) = (layout.clone().filter(|_| merges), spool.clone().filter(|_| merges));
            (job.protection, job.touched, job.sort_bytes) = (protection, touched, budget.sort_bytes);
            job.merges = merges;
            // A sort needs that memory first.
            if job.layout.is_none() {
                job.spent = spent.clone();
            }
            job
        }
    }
}
