//! Undo for Iceberg and Delta. A file that was dropped whole is added again. Where rows were taken from a file, or
//! delete files applied to it, the rows that readers lost are copied into a new one.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::dating::Cutoff;
use lakesweep_core::report::UndoReport;
use lakesweep_core::storage::{Past, Version};
use lakesweep_core::workers::compute;
use lakesweep_core::{Error, Kind, Location, Question, Refusal, Result, locate};
use lakesweep_engine::race::{Attempt, until_settled};
use lakesweep_engine::sweep::drops::{AgedRows, Dropped, Fate, Origin};
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::table::{Finished, Purpose, Rewound, Rewritable, Search};
use lakesweep_engine::{Approved, Context};
use lakesweep_rows::{Budget, Input, Job, Replacement};

use super::Options;
use super::doubts::Evidence;
use super::hidden::{Hidden, Revival};

const PARALLEL_FILES: usize = 32;
const ATTEMPTS: usize = 5;
/// A writer's clock and ours may differ by this much.
const SKEW_MS: i64 = 3_600_000;

fn parts(input: &Input) -> impl Iterator<Item = Location> {
    input.masks.iter().filter_map(|mask| mask.uri()).chain([input.uri.as_str()]).filter_map(Location::parse)
}

async fn exists(ctx: &Context, input: &Input) -> Result<bool> {
    for at in parts(input) {
        if ctx.storage.size(&at).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn undelete(ctx: &Context, approved: &Approved, input: &Input, revival: Revival) -> Result<()> {
    for at in parts(input) {
        let (Some(versions), None) = (ctx.storage.versions(&at), ctx.storage.size(&at).await?) else { continue };
        let key = approved.root().relative(&at.to_string()).map(String::from);
        let key =
            key.ok_or_else(|| Error::Failed(format!("{at} is deleted, and lies outside the table's location")))?;
        let all = versions.of(&at).await?.into_iter().map(|version| Version { key: key.clone(), ..version });
        let (markers, files): (Vec<_>, Vec<_>) = all.partition(|version| version.is_marker);
        let hidden = files.into_iter().next().map(|file| Hidden { file, markers });
        revival.bring_back(ctx, approved, hidden.as_slice()).await?;
    }
    Ok(())
}

/// What dated the dropped rows, if the table can still be asked it.
fn question(ctx: &Context, record: &Dropped, table: &dyn Rewritable) -> Result<Option<Question>> {
    if let Some(rows) = &record.rows {
        return rows.question().map(Some);
    }
    let by_policy = || {
        let basis = ctx.policy.terms(&record.table).retention?.basis();
        Some(Question { basis, cutoff: Cutoff::new(ctx.now, &ctx.policy.timezone) })
    };
    let recorded = record.whole.as_ref().map(AgedRows::question).transpose()?;
    Ok(recorded.or_else(by_policy).filter(|question| table.reader(question).is_ok()))
}

/// The files of a sweep that has not finished. Its requests may still be on their way, though its lease has lapsed.
async fn being_deleted(ctx: &Context, root: &Location, origin: &Origin) -> Result<HashSet<Location>> {
    let identity = if let Origin::Iceberg { table_uuid, .. } = origin { table_uuid } else { "delta" };
    let mut files = HashSet::new();
    if let Some(intent) = Record::load(&ctx.state, root, identity).await?.pending {
        for chunk in 0..intent.chunks {
            let doomed = intent.files(&ctx.state, chunk).await?.into_iter();
            files.extend(doomed.map(|file| root.join(&file.key)));
        }
    }
    Ok(files)
}

/// One attempt to undo one drop.
struct Restore<'a> {
    ctx: &'a Context,
    /// The same, but deleted files can be read from their versions.
    past: &'a Context,
    record: &'a mut Dropped,
    table: Box<dyn Rewritable>,
    undo: UndoReport,
}

/// The files that can come back.
#[derive(Default)]
struct Returning {
    whole: Vec<Arc<Input>>,
    copied: Vec<Arc<Input>>,
}

impl Restore<'_> {
    fn undo_label(&self) -> String {
        format!("undo-{}", self.record.label())
    }

    fn lose_all(&mut self, files: HashSet<String>, why: &str) {
        BTreeSet::from_iter(files).into_iter().for_each(|file| self.undo.lose(format!("{file} ({why})")));
    }

    /// A run that died as it committed has not noted where its commit is.
    async fn find_drop(&self) -> Result<Search> {
        match (&self.record.origin, self.record.time) {
            (Some(origin), _) => Ok(Search::Found(origin.clone())),
            (None, Some(time)) => {
                self.table.find_commit(self.past, self.record.label(), time.as_millisecond() - SKEW_MS).await
            }
            (None, None) => Ok(Search::Unknown),
        }
    }

    async fn plan(&mut self, force: bool) -> Result<Returning> {
        let (ctx, past) = (self.ctx, self.past);
        let question = question(ctx, self.record, &*self.table)?;
        let live = self.table.inputs(ctx, question.as_slice()).await?;
        let mut wanted: HashSet<_> = self.record.files.iter().cloned().collect();
        for input in &live {
            wanted.remove(&input.uri);
        }
        let lost_manifests = self.record.lost_manifests.clone().unwrap_or_default();
        let origin = match if wanted.is_empty() && lost_manifests.is_empty() {
            Search::NeverLanded
        } else {
            self.find_drop().await?
        } {
            Search::Found(origin) => origin,
            Search::NeverLanded => return Ok(Returning::default()),
            Search::Unknown => {
                self.lose_all(wanted, "it is unknown whether its commit landed");
                return Ok(Returning::default());
            }
        };
        let rewound = match self.table.rewind(past, &origin, &lost_manifests).await {
            Ok(Some(rewound)) if !rewound.labels.contains(&self.undo_label()) => rewound,
            Ok(_) => return Ok(Returning::default()),
            Err(Error::Unreadable { file, cause }) => {
                self.lose_all(wanted, &format!("{file} is needed to restore it, and {cause}"));
                return Ok(Returning::default());
            }
            Err(error) => return Err(error),
        };
        let present: HashSet<_> = live.iter().map(|input| &input.uri).collect();
        wanted.extend(rewound.found.iter().filter(|file| !present.contains(file)).cloned());
        rewound.still_lost.iter().for_each(|manifest| self.undo.lose(manifest.clone()));
        let returning = self.existing(&rewound, &wanted).await?;
        let evidence = Evidence {
            record: self.record,
            question: question.as_ref(),
            live: &live,
            rewound: &rewound,
            returning: &returning,
        };
        if !force
            && !returning.is_empty()
            && let Some(doubt) = evidence.find_doubt(past, &*self.table).await?
        {
            return Err(Refusal::UndoInDoubt(doubt).into());
        }
        let doomed = being_deleted(ctx, &self.record.root, &origin).await?;
        let returns_whole = |input: &Arc<Input>| {
            let keeps_its_masks = self.record.table.kind == Kind::Delta || input.masks.is_empty();
            self.record.rows.is_none() && keeps_its_masks && !parts(input).any(|at| doomed.contains(&at))
        };
        let (whole, copied) = returning.into_iter().partition(returns_whole);
        Ok(Returning { whole, copied })
    }

    /// The wanted files that can still be read, each under every delete that was made before or since.
    async fn existing(&mut self, rewound: &Rewound, wanted: &HashSet<String>) -> Result<Vec<Arc<Input>>> {
        let (past, may_be_cut) = (self.past, self.record.is_of_repair());
        let look = |input: &Input| {
            let mut input = input.clone();
            input.masks.listed.extend(rewound.later_masks.get(&input.uri).into_iter().flatten().cloned());
            async move {
                let is_cut = may_be_cut && past.storage.size(&locate(&input.uri)?).await? < Some(input.size);
                exists(past, &input).await.map(|exists| (exists && !is_cut, Arc::new(input)))
            }
        };
        let inputs = rewound.inputs.iter().filter(|input| wanted.contains(&input.uri));
        let looks: Vec<_> = stream::iter(inputs).map(look).buffered(PARALLEL_FILES).try_collect().await?;
        let (found, lost): (Vec<_>, Vec<_>) = looks.into_iter().partition(|(exists, _)| *exists);
        lost.into_iter().for_each(|(_, input)| self.undo.lose(input.uri.clone()));
        Ok(found.into_iter().map(|(_, input)| input).collect())
    }

    /// Writes the rows that readers lost into new files, or in a dry run only counts them.
    async fn copy(&mut self, inputs: &[Arc<Input>]) -> Result<Vec<Replacement>> {
        if inputs.is_empty() {
            return Ok(Vec::new());
        }
        let (past, table) = (self.past, &*self.table);
        let (shape, budget) = (Arc::new(table.shape()?), Budget::new(table.target_size(), false));
        let rows = self.record.rows.as_ref().map(AgedRows::question).transpose()?;
        let filter = rows.map(|question| table.aged_rows(&shape, &question)).transpose()?;
        let jobs = stream::iter(inputs).map(|input| {
            let mut job = table.job(past, shape.clone(), vec![input.clone()], filter.clone(), budget.target);
            job.inverted = filter.is_some();
            job
        });
        if self.ctx.dry_run {
            for probe in jobs.map(|job| compute(job.probe())).buffered(budget.workers).collect::<Vec<_>>().await {
                let probe = probe?;
                self.undo.restored_rows += if filter.is_some() { probe.visible } else { probe.rows - probe.hidden };
            }
            return Ok(Vec::new());
        }
        let copy = |(mut job, input): (Job, &Arc<Input>)| {
            let at = locate(&input.uri);
            async move {
                job.protection = past.storage.protection(&at?).await?.in_standard();
                compute(job.encode()).await?.store().await
            }
        };
        let done: Vec<_> = jobs.zip(stream::iter(inputs)).map(copy).buffered(budget.workers).collect().await;
        let done = done.into_iter().collect::<Result<Vec<_>>>()?;
        self.undo.restored_rows += done.iter().flat_map(|done| &done.outputs).map(|output| output.rows).sum::<u64>();
        Ok(done)
    }

    async fn run(mut self, approved: Option<&Approved>, options: &Options) -> Result<Attempt<UndoReport>> {
        let (ctx, Returning { whole, copied }) = (self.ctx, self.plan(options.force).await?);
        if whole.is_empty() && copied.is_empty() {
            return Ok(Attempt::Settled(self.undo));
        }
        self.table.check(ctx, &self.record.table, Purpose::Undo).await?;
        let mut replacements = self.copy(&copied).await?;
        for input in &whole {
            self.undo.restored_rows += input.rows.unwrap_or(0).saturating_sub(input.masks.rows());
            replacements.push(Replacement { inputs: vec![input.clone()], revived: true, ..Replacement::default() });
        }
        self.undo.restored_files = (whole.len() + copied.len()) as u64;
        self.undo.restored_bytes = whole.iter().chain(&copied).map(|input| input.size).sum();
        let Some(approved) = approved else { return Ok(Attempt::Settled(self.undo)) };

        let undeleting = stream::iter(&whole).map(|input| undelete(ctx, approved, input, options.revival));
        undeleting.buffer_unordered(PARALLEL_FILES).try_collect::<()>().await?;
        let label = self.undo_label();
        let work = Finished { purpose: Purpose::Undo, replacements: &replacements, label: Some(&label) };
        if self.table.commit(self.past, approved, work).await?.is_none() {
            return Ok(Attempt::Lost);
        }
        self.record.mark(&ctx.state, Fate::Undone).await?;
        let confirming = stream::iter(&whole).map(|input| confirm(ctx, approved, input, options.revival));
        confirming.buffer_unordered(PARALLEL_FILES).try_collect::<()>().await?;
        Ok(Attempt::Settled(self.undo))
    }
}

/// Another tool's clean-up takes no lease, and may have deleted the file just as it returned.
async fn confirm(ctx: &Context, approved: &Approved, input: &Input, revival: Revival) -> Result<()> {
    undelete(ctx, approved, input, revival).await?;
    if exists(ctx, input).await? {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "{} was deleted as it returned, and the table now lacks it; roll the table back by one commit",
        input.uri
    )))
}

pub async fn restore(ctx: &Context, record: &mut Dropped, options: &Options) -> Result<UndoReport> {
    let past = &Context { storage: Arc::new(Past::behind(ctx.storage.clone())), ..ctx.clone() };
    let approved = super::review(ctx, record)?;
    until_settled(ATTEMPTS, "the drop was not undone; run the undo again", async |_| {
        let table = ctx.rewritable(&record.table).await?;
        if *table.root() != record.root {
            return Err(Error::Failed("the table has moved since".into()));
        }
        let restore = Restore { ctx, past, record, table, undo: UndoReport::default() };
        Box::pin(restore.run(approved.as_ref(), options)).await
    })
    .await
}
