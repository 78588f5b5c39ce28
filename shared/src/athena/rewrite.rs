//! Row retention and compaction on Athena: `DELETE`, `OPTIMIZE` in rounds, and our own look at the manifests after.

use std::collections::{HashMap, HashSet, VecDeque};

use futures::TryStreamExt;
use lakesweep_core::policy::Class;
use lakesweep_core::report::RewriteReport;
use lakesweep_core::storage::Part;
use lakesweep_core::{Error, Location, Question, Result, Table, TableReport, Terms, count};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::{Approved, Context};
use lakesweep_iceberg::{IcebergTable, Outline};
use serde::{Deserialize, Serialize};

use super::queries::{Ending, Queries};
use super::statement::{DELETE_THRESHOLD, Name};
use super::vacuum::Turn;
use super::{Sitting, open, refuse};

/// Athena's defaults: the size below which it merges files, and how many of them a partition must have.
const SMALL_FILE: u64 = 384 << 20;
const FEWEST_FILES: i64 = 5;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rewriting {
    pub finished: bool,
    /// `None` until the table has been surveyed.
    statements: Option<VecDeque<String>>,
    pub queries: Queries,
    /// The section that the statements were made under.
    terms: String,
    /// The files that are expected to be replaced, with their sizes.
    due: HashMap<u64, u64>,
}

struct Target {
    table: IcebergTable,
    retention: Option<Question>,
    window: Option<Question>,
}

fn fingerprint(terms: &Terms) -> String {
    format!(
        "{:?} {:?}",
        terms.row_retention().map(ToString::to_string),
        terms.compact.as_deref().map(ToString::to_string)
    )
}

async fn check_not_archived(ctx: &Context, root: &Location, files: impl Iterator<Item = &Outline>) -> Result<()> {
    let touched: HashSet<_> = files.filter_map(|file| root.relative(&file.path)).collect();
    let mut objects = ctx.storage.objects(root, Part::default());
    while let Some(object) = objects.try_next().await? {
        if object.class.is_some_and(Class::is_cold) && touched.contains(object.key.as_str()) {
            return refuse(format!("Athena would not spare the archived file {}", object.key));
        }
    }
    Ok(())
}

impl Target {
    async fn open(ctx: &Context, target: &Table, terms: &Terms) -> Result<Self> {
        let (table, zone) = (open(ctx, target).await?, &ctx.policy.timezone);
        if terms.compact.as_ref().is_some_and(|compact| compact.is_native_only()) {
            return refuse("OPTIMIZE knows no `sort_by`, `min_age` or `max_bytes`");
        }
        let retention = terms.row_retention().map(|retention| retention.question(ctx.now, zone));
        let reaches = |archive| {
            retention.is_some() || terms.compact.as_ref().is_some_and(|compact| compact.warning(archive).is_some())
        };
        if terms.archive.as_deref().is_some_and(reaches) {
            return refuse("Athena's DELETE and OPTIMIZE would not spare its archived files");
        }
        let window = terms.compact.as_ref().and_then(|compact| compact.question(ctx.now, zone));
        Ok(Self { table, retention, window })
    }

    fn review(&self, ctx: &Context, target: &Table, bytes: u64, of_bytes: u64) -> Result<Option<Approved>> {
        match &self.retention {
            Some(question) => guard::review_drop(ctx, target, &self.table.root, question.cutoff, bytes, of_bytes),
            None => guard::review(ctx, &Proposal::new(target, &self.table.root)),
        }
    }

    async fn files(&self, ctx: &Context) -> Result<Vec<Outline>> {
        self.table.outline(ctx, self.retention.as_ref(), self.window.as_ref()).await
    }
}

impl Rewriting {
    pub(super) async fn advance(&mut self, Sitting { ctx, table, terms, report }: Sitting<'_>) -> Result<Turn> {
        if self.queries.running.is_some() {
            return self.collect(ctx).await;
        }
        let target = Target::open(ctx, table, terms).await?;
        match self.statements.as_ref().map(|statements| statements.front().cloned()) {
            None => self.survey(Sitting { ctx, table, terms, report }, &target).await?,
            Some(_) if self.terms != fingerprint(terms) => {
                return Err(Error::Skipped("the policy changed during the run".into()));
            }
            Some(Some(sql)) => return self.start(ctx, table, &target, sql).await,
            Some(None) => self.verify(ctx, &target, report).await?,
        }
        Ok(Turn::Again)
    }

    async fn survey(&mut self, Sitting { ctx, table, terms, report }: Sitting<'_>, target: &Target) -> Result<()> {
        let (name, files) = (Name::new(&table.entry()?.table)?, target.files(ctx).await?);
        // A file with no bounds may be all old.
        let aged = files.iter().map(|file| (file.size as f64 * file.aged.unwrap_or(1.0)) as u64).sum();
        let approved = target.review(ctx, table, aged, files.iter().map(|file| file.size).sum())?;

        let straddling: Vec<_> = files.iter().filter(|file| !file.is_old && file.aged != Some(0.0)).collect();
        let mut partitions = HashMap::<_, Vec<_>>::new();
        for file in files.iter().filter(|file| {
            terms.compact.is_some() && file.in_window && !file.is_old && (file.is_masked || file.size < SMALL_FILE)
        }) {
            partitions.entry(file.partition).or_default().push(file);
        }
        let fewest =
            target.table.numbers("optimize_rewrite_data_file_threshold")?.into_iter().max().unwrap_or(FEWEST_FILES);
        let fewest = fewest.max(terms.compact.as_ref().map_or(2, |compact| compact.min_files.into())) as usize;
        let merging: Vec<_> = partitions
            .into_values()
            .filter(|files| files.len() >= fewest || files.iter().any(|file| file.is_masked))
            .flatten()
            .collect();

        let mut statements = VecDeque::new();
        let rows = target
            .retention
            .as_ref()
            .filter(|_| !straddling.is_empty())
            .map(|question| target.table.dating(question))
            .transpose()?;
        let window = target
            .window
            .as_ref()
            .filter(|_| rows.is_some() || !merging.is_empty())
            .map(|question| target.table.dating(question))
            .transpose()?;
        if window.iter().any(|window| window.grain.is_none() || rows.iter().any(|rows| rows.grain.is_none())) {
            return refuse("OPTIMIZE can keep to `within` only where the date column partitions the table");
        }
        statements.extend(rows.as_ref().map(|rows| name.delete(rows)).transpose()?);
        if (rows.is_some() || merging.iter().any(|file| file.is_masked))
            && target.table.numbers(DELETE_THRESHOLD)?.into_iter().max() != Some(1)
        {
            target.table.check_athena_can_alter()?;
            statements.push_back(name.fold_every_delete());
        }
        if !merging.is_empty() && window.is_none() {
            statements.push_back(name.optimize(None)?);
        } else {
            statements.extend(rows.as_ref().map(|rows| name.optimize(rows.grain.map(|_| (rows, "<")))).transpose()?);
            statements.extend(
                window
                    .as_ref()
                    .filter(|_| !merging.is_empty())
                    .map(|window| name.optimize(Some((window, ">="))))
                    .transpose()?,
            );
        }
        if rows.is_some() {
            report.permanent = true;
            report.note("Athena deletes the aged rows; it does not say how many, and `undo` cannot bring them back");
        }
        if !statements.is_empty() {
            target.table.check_is_the_original(ctx).await?;
            let old = files.iter().filter(|file| file.is_old && rows.is_some());
            check_not_archived(ctx, &target.table.root, straddling.iter().chain(&merging).copied().chain(old)).await?;
        }
        if terms.compact.as_ref().is_some_and(|compact| compact.target_size.is_some() || !compact.zorder_by.is_empty())
        {
            report.note("Athena chooses the size and order of its files, whatever `target_size` and `zorder_by` say");
        }

        self.due = straddling.iter().chain(&merging).map(|file| (file.id, file.size)).collect();
        (self.finished, self.terms) = (approved.is_none() || statements.is_empty(), fingerprint(terms));
        if approved.is_none() {
            self.count(report);
        }
        self.statements = Some(statements);
        Ok(())
    }

    fn count(&mut self, report: &mut TableReport) {
        let due = std::mem::take(&mut self.due);
        if !due.is_empty() {
            report.count_rewrite(RewriteReport {
                rewritten_files: due.len() as u64,
                rewritten_bytes: due.values().sum(),
                ..RewriteReport::default()
            });
        }
    }

    /// Every statement passes the guard anew, and is journalled.
    async fn start(&mut self, ctx: &Context, table: &Table, target: &Target, sql: String) -> Result<Turn> {
        let approved = target.review(ctx, table, 0, 0)?.ok_or_else(guard::became_dry_run)?;
        approved.announce(ctx, serde_json::json!({"athena": sql})).await?;
        self.queries.send(ctx, table, &sql).await
    }

    async fn collect(&mut self, ctx: &Context) -> Result<Turn> {
        match self.queries.collect(ctx, "OPTIMIZE").await? {
            Ending::NotYet(id) => return Ok(Turn::Wait(id)),
            Ending::Succeeded => {
                self.statements.get_or_insert_default().pop_front();
                self.queries.rounds = 0;
            }
            Ending::RoundOver => {}
            Ending::Failed(why) => return Err(Error::Failed(why)),
        }
        Ok(Turn::Again)
    }

    /// A `DELETE` only hides rows, and `OPTIMIZE` succeeds whether or not it rewrote their files.
    async fn verify(&mut self, ctx: &Context, target: &Target, report: &mut TableReport) -> Result<()> {
        let files = target.files(ctx).await?;
        let is_left = |file: &&Outline| {
            self.due.contains_key(&file.id) && (file.is_masked || file.aged.is_some_and(|share| share > 0.0))
        };
        let left = files.iter().filter(is_left).count();
        let live: HashSet<_> = files.iter().map(|file| file.id).collect();
        self.due.retain(|id, _| !live.contains(id));
        self.count(report);
        self.finished = true;
        match left {
            0 => Ok(()),
            _ => Err(Error::Failed(format!(
                "OPTIMIZE succeeded, but aged or deleted rows are still stored in {}",
                count(left as u64, "file")
            ))),
        }
    }
}
