//! The `retention` section: takes aged data out of one table or folder.

use lakesweep_core::{Kind, Refusal, Result, Step, Table, TableReport};
use lakesweep_engine::folder::{Folder, HivePartitions, projected_layout};
use lakesweep_engine::sweep::purge::Purge;
use lakesweep_engine::table::text_dates::{Aging, Dropping, TextDates};
use lakesweep_engine::{Context, Runner};

pub async fn run(ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step> {
    if let Some(sighting) = &table.leftover {
        return Box::pin(crate::leftovers::delete(ctx, table, sighting, report, runner.deadline)).await;
    }
    let Some(retention) = ctx.policy.terms(table).retention else { return Ok(Step::Done(())) };
    let question = &retention.question(ctx.now, &ctx.policy.timezone);
    let cutoff = question.cutoff;
    report.cutoff = Some(cutoff.instant);
    match table.kind {
        Kind::Hive | Kind::Folder if retention.rows => {
            Err(Refusal::Forbidden(format!("`rows` is for Iceberg and Delta tables, and this is a {} one", table.kind))
                .into())
        }
        Kind::Iceberg | Kind::Delta => {
            let (format, deadline) = (ctx.formats.of(table.kind)?, runner.deadline);
            let mut dropping =
                format.drop_aged(ctx, table, Aging { question, text_dates: None, deadline, report }).await?;
            if dropping == Dropping::NeedsTextDates
                && let Step::Done(dates) = TextDates::read(ctx, table, question, report, runner).await?
            {
                dropping = format
                    .drop_aged(ctx, table, Aging { question, text_dates: Some(&dates), deadline, report })
                    .await?;
            }
            Ok(if dropping == Dropping::Done { Step::Done(()) } else { Step::Continue })
        }
        Kind::Hive => {
            let hive = ctx.catalog()?.hive_table(table.entry()?).await?;
            let root = &hive.root;
            if let Some(layout) = projected_layout(&hive, question)? {
                let aged = &Folder { ctx, root, cutoff, layout: Some(&layout), files: None, recursive: true };
                return Purge { ctx, table, root, cutoff, aged, report }.run(runner).await;
            }
            let aged = &HivePartitions::new(ctx, table.entry()?, &hive, question)?;
            Purge { ctx, table, root, cutoff, aged, report }.run(runner).await
        }
        _ if !retention.column.is_empty() => {
            Err(Refusal::Undatable("it is a plain folder, which has no columns; use `layout` or `by: modified`".into())
                .into())
        }
        _ => {
            let root = table.location()?;
            let (layout, files) = (retention.layout.as_ref(), retention.files.as_ref());
            let aged = &Folder { ctx, root, cutoff, layout, files, recursive: retention.recursive.unwrap_or(true) };
            Purge { ctx, table, root, cutoff, aged, report }.run(runner).await
        }
    }
}
