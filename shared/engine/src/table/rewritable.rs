//! What a table format must offer a rewrite.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use lakesweep_core::dating::Reader;
use lakesweep_core::report::RewriteReport;
use lakesweep_core::{Location, Question, Result, Table};
use lakesweep_rows::{Aged, Filter, Input, Job, Layout, Mask, Replacement, Shape};

use crate::sweep::drops::Origin;
use crate::{Approved, Context};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Compaction,
    Retention,
    Erasure,
    /// The inputs have left the table already, and are not removed again.
    Undo,
}

/// What one commit of a rewrite is to land.
pub struct Finished<'a> {
    pub purpose: Purpose,
    pub replacements: &'a [Replacement],
    /// What an undo will know the commit by.
    pub label: Option<&'a str>,
}

pub enum Search {
    Found(Origin),
    NeverLanded,
    /// The history that would tell is gone.
    Unknown,
}

/// The most that other writers' commits have done to a table's rows, from the least harmful to an undo up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Since {
    /// They have added rows, or only moved them between files.
    #[default]
    Appended,
    /// They have deleted, updated or merged some.
    Edited,
    Unknown,
    /// One has emptied the table, or put new rows in the place of all.
    Replaced,
}

#[derive(Default)]
pub struct Rewound {
    /// The data files as they were, but for those that have left and returned since.
    pub inputs: Vec<Input>,
    /// By a file's URI, the deletes made since that would have hidden rows of it.
    pub later_masks: HashMap<String, Vec<Arc<Mask>>>,
    /// The data files that have been added since, with no rows hidden. Only known if a writer has deleted rows.
    pub added: Vec<Input>,
    /// Those of our commits since.
    pub labels: HashSet<String>,
    pub since: Since,
    /// The ids of the columns that identify a row, if the table declares them.
    pub key_ids: Vec<i64>,
    /// Of the manifests that a repair gave up: those that are still lost, and the data files of the others.
    pub still_lost: Vec<String>,
    pub found: Vec<String>,
}

#[async_trait(?Send)]
pub trait Rewritable {
    fn root(&self) -> &Location;

    /// Refuses a table whose features or settings a commit of ours would betray.
    async fn check(&self, ctx: &Context, table: &Table, purpose: Purpose) -> Result<()>;

    /// The table's own wish for the size of its files.
    fn target_size(&self) -> Option<u64>;

    fn reader(&self, question: &Question) -> Result<Reader>;

    /// The live data files, each with its answers to `questions`.
    async fn inputs(&mut self, ctx: &Context, questions: &[Question]) -> Result<Vec<Arc<Input>>>;

    /// For a task, which has been given its inputs. It stands for a call for them.
    async fn adopt(&mut self, ctx: &Context, inputs: &[Arc<Input>]) -> Result<()>;

    /// Differs once files that were written for the table may no longer fit it.
    fn definition(&self) -> Result<String>;

    /// What orders the table's commits, where deletes go by that order.
    fn sequence(&self) -> Option<i64> {
        None
    }

    /// Looks for the commit of ours with this label, which was not made before `time_ms`.
    async fn find_commit(&self, ctx: &Context, label: &str, time_ms: i64) -> Result<Search>;

    /// The table before a commit of ours, and what has happened since. `None` if that commit has been rolled back. It
    /// follows a call for inputs, and refuses if the files of then no longer fit the table.
    async fn rewind(&mut self, ctx: &Context, origin: &Origin, lost_manifests: &[String]) -> Result<Option<Rewound>>;

    /// The columns to read and write. It follows a call for inputs.
    fn shape(&self) -> Result<Shape>;

    /// The folders for the files that replace `input`, and for its change feed if the table has one.
    fn folders(&self, input: &Input) -> (String, Option<String>);

    /// The order that the table itself asks for its rows to be in. It follows a call for inputs.
    fn layout(&self, shape: &Shape) -> Result<Option<Layout>>;

    /// Whether a compaction's commit takes along the rows that writers have deleted from its inputs meanwhile.
    fn carries_deletes(&self) -> bool {
        false
    }

    /// How many manifests it has, and about how many a compaction would leave. It follows a call for inputs.
    fn manifests(&self) -> Option<(u64, u64)> {
        None
    }

    /// Keeps the table's metadata small. It follows a call for inputs. Without an approval, it only says what it would
    /// do once the `planned` files have been rewritten.
    async fn tidy(
        &mut self,
        ctx: &Context,
        approved: Option<&Approved>,
        planned: &HashSet<String>,
    ) -> Result<RewriteReport>;

    /// `None` if another writer has touched an input or the schema, and nothing was changed. An undo also loses to
    /// a writer that has removed any file, or added one that the first question does not find recent.
    async fn commit(&mut self, ctx: &Context, approved: &Approved, work: Finished<'_>) -> Result<Option<Origin>>;
}

impl dyn Rewritable + '_ {
    /// The work on `inputs`, which share a partition. `target` is the size of the new files.
    pub fn job(
        &self,
        ctx: &Context,
        shape: Arc<Shape>,
        inputs: Vec<Arc<Input>>,
        filter: Option<Filter>,
        target: u64,
    ) -> Job {
        let folders = inputs.first().map(|input| self.folders(input)).unwrap_or_default();
        Job::new(ctx.storage.clone(), shape, inputs, filter, target, folders)
    }

    /// The rows that are past a cutoff.
    pub fn aged_rows(&self, shape: &Shape, question: &Question) -> Result<Filter> {
        let paths = question.columns()?.0.iter().map(|name| shape.path(name)).collect::<Result<_, _>>()?;
        Ok(Arc::new(Aged { paths, reader: self.reader(question)? }))
    }
}
