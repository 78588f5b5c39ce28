//! What the jobs expect of every table format, tried on the demo's tables, which the formats' own crates write.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use lakesweep_shared::dating::{Basis, Cutoff};
use lakesweep_shared::discover::{Selection, inventory, neighbours};
use lakesweep_shared::repair::find_damage;
use lakesweep_shared::report::Harm;
use lakesweep_shared::steps::local;
use lakesweep_shared::sweep::sharing::Inquiry;
use lakesweep_shared::table::TableFormat;
use lakesweep_shared::table::text_dates::Aging;
use lakesweep_shared::{Context, Dated, Deadline, Kind, Question, Table, TableReport, clock};
use tempfile::TempDir;

use super::lake;
use crate::commands;
use crate::sample::rows::{Day, ROWS_PER_FILE};

/// For each format, its table and how many days that holds: one file a day, up to yesterday.
const TABLES: [(Kind, &str, usize); 2] = [(Kind::Iceberg, "analytics.events", 32), (Kind::Delta, "lake/clicks", 40)];
/// The days that are not past the cutoff.
const RECENT: usize = 28;

struct Case {
    ctx: Context,
    table: Table,
    format: &'static dyn TableFormat,
    question: Question,
    days: usize,
    _folder: TempDir,
}

async fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (kind, name, days) in TABLES {
        let (folder, now) = (tempfile::tempdir().unwrap(), clock::now());
        let home = folder.path().canonicalize().unwrap();
        lake::build(&home.join("lake"), now).await.unwrap();
        std::fs::write(home.join("policy.yaml"), include_str!("policy.yaml")).unwrap();
        let policy = commands::policy(&home.join("policy.yaml").display().to_string()).await.unwrap();
        let ctx = local::context(policy).await.unwrap();
        let (all, _) = inventory(&ctx, &Selection::default()).await.unwrap();
        let table = all.tables.iter().find(|table| table.name.ends_with(name)).unwrap().clone();
        let ctx = Context { neighbours: Arc::new(neighbours(&ctx.policy, &all)), ..ctx };
        let midnight = jiff::Timestamp::from_second(i64::from(Day::before(now, RECENT as i64).number()) * 86_400);
        let cutoff = Cutoff::new(midnight.unwrap(), &ctx.policy.timezone);
        let question = Question { basis: Basis::Columns(vec!["day".into()], None), cutoff };
        cases.push(Case { format: ctx.formats.of(kind).unwrap(), ctx, table, question, days, _folder: folder });
    }
    cases
}

impl Case {
    /// Each live file's URI, and whether it is old.
    async fn files(&self) -> BTreeSet<(String, bool)> {
        let (mut files, opened) = (BTreeSet::new(), self.format.open(&self.ctx, &self.table).await.unwrap());
        let mut visit = |uri: &str, dated: Vec<Dated>| {
            assert!(files.insert((uri.into(), dated == [Dated::Old])));
            Ok(())
        };
        opened.data_files(&self.ctx, std::slice::from_ref(&self.question), &mut visit).await.unwrap();
        files
    }

    async fn drop_aged(&self, ctx: &Context) {
        let report = &mut TableReport::default();
        let age = Aging { question: &self.question, text_dates: None, deadline: Deadline::NEVER, report };
        let _ = self.format.drop_aged(ctx, &self.table, age).await.unwrap();
    }
}

fn on_disk(uri: &str) -> &Path {
    Path::new(uri.trim_start_matches("file://"))
}

#[tokio::test]
async fn a_format_recognises_its_own_tables_alone() {
    for Case { ctx, table, format, .. } in &cases().await {
        let mut kinds = Vec::new();
        for any in ctx.formats.all() {
            kinds.extend(any.recognise(&*ctx.storage, table.location().unwrap()).await.unwrap());
        }
        assert_eq!(kinds, [table.kind]);
        let opened = format.open(ctx, table).await.unwrap();
        assert_eq!(opened.root(), table.location().unwrap());
        let columns: Vec<_> = opened.columns().unwrap().into_iter().map(|column| column.name).collect();
        assert_eq!(columns, ["id", "cents", "day"], "{}", table.kind);
    }
}

#[tokio::test]
async fn every_job_is_shown_the_same_live_files_with_the_same_dates() {
    for case in &cases().await {
        let (Case { ctx, table, format, question, .. }, files) = (case, case.files().await);
        assert_eq!((files.len(), files.iter().filter(|(_, is_old)| !is_old).count()), (case.days, RECENT));

        let mut rewritable = format.rewritable(ctx, table).await.unwrap();
        let inputs = rewritable.inputs(ctx, std::slice::from_ref(question)).await.unwrap();
        for input in &inputs {
            assert_eq!(input.size, on_disk(&input.uri).metadata().unwrap().len());
            assert!(input.rows.is_none_or(|rows| rows == ROWS_PER_FILE as u64));
        }
        let to_rewrite = inputs.into_iter().map(|input| (input.uri.clone(), input.answers == [Dated::Old]));
        assert_eq!(to_rewrite.collect::<BTreeSet<_>>(), files, "{}", table.kind);

        let holdings = format.holdings(ctx, table, &ctx.policy.terms(table), Some(&question.basis)).await.unwrap();
        assert_eq!(holdings.live_files(), files.len() as u64, "{}", table.kind);

        let reading =
            format.references(ctx, Inquiry { table, since: None, history: None, visit: &mut |_| {} }).await.unwrap();
        assert!(reading.version.is_some() && reading.gap.is_none(), "{}", table.kind);
    }
}

#[tokio::test]
async fn a_drop_takes_the_old_files_out_of_the_table_and_deletes_none() {
    for case in &cases().await {
        let before = case.files().await;
        case.drop_aged(&case.ctx).await;
        assert_eq!(case.files().await, before, "a dry run has changed the {} table", case.table.kind);

        case.drop_aged(&Context { dry_run: false, ..case.ctx.clone() }).await;
        assert_eq!(case.files().await, before.iter().filter(|(_, is_old)| !is_old).cloned().collect());
        assert!(before.iter().all(|(uri, _)| on_disk(uri).exists()), "{}", case.table.kind);
    }
}

#[tokio::test]
async fn a_lost_live_file_is_the_only_damage_found() {
    for case in &cases().await {
        assert!(find_damage(&case.ctx, &case.table).await.unwrap().is_empty(), "{}", case.table.kind);
        let (lost, _) = case.files().await.pop_first().unwrap();
        #[allow(clippy::disallowed_methods)]
        std::fs::remove_file(on_disk(&lost)).unwrap();

        let found = find_damage(&case.ctx, &case.table).await.unwrap();
        let found: Vec<_> = found.iter().map(|damage| (on_disk(&damage.file), damage.harm)).collect();
        assert_eq!(found, [(on_disk(&lost), Harm::Missing)], "{}", case.table.kind);
    }
}
