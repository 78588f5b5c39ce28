//! The `retention` section: takes aged data out of one table or folder.

use crate::Result;
use crate::catalog::{Kind, Table};
use crate::clock::{Deadline, Step};
use crate::context::Context;
use crate::dating::Question;
use crate::formats::folder::{Folder, HivePartitions, projected_layout};
use crate::formats::{delta, iceberg};
use crate::report::TableReport;
use crate::rewrite::text_dates::{Dropping, TextDates};
use crate::sweep::guard;
use crate::sweep::purge::Purge;
use crate::sweep::refusal::Refusal;

pub async fn run(
    ctx: &Context,
    table: &Table,
    report: &mut TableReport,
    resume: bool,
    deadline: Deadline,
) -> Result<Step> {
    guard::check_hold(ctx, table, None)?;
    if let Some(sighting) = &table.leftover {
        return Box::pin(crate::leftovers::delete(ctx, table, sighting, report, deadline)).await;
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
            let mut dropping = drop_aged(ctx, table, question, None, report, deadline).await?;
            if dropping == Dropping::NeedsTextDates
                && let Step::Done(dates) = TextDates::read(ctx, table, question, report, resume, deadline).await?
            {
                dropping = drop_aged(ctx, table, question, Some(&dates), report, deadline).await?;
            }
            Ok(if dropping == Dropping::Done { Step::Done(()) } else { Step::Continue })
        }
        Kind::Hive => {
            let hive = ctx.catalog()?.hive_table(table.entry()?).await?;
            let root = &hive.root;
            if let Some(layout) = projected_layout(&hive, question)? {
                let aged = &Folder { ctx, root, cutoff, layout: Some(&layout), files: None, recursive: true };
                return Purge { ctx, table, root, cutoff, aged, report }.run(resume, deadline).await;
            }
            let aged = &HivePartitions::new(ctx, table.entry()?, &hive, question)?;
            Purge { ctx, table, root, cutoff, aged, report }.run(resume, deadline).await
        }
        _ if !retention.column.is_empty() => {
            Err(Refusal::Undatable("it is a plain folder, which has no columns; use `layout` or `by: modified`".into())
                .into())
        }
        _ => {
            let root = table.location()?;
            let (layout, files) = (retention.layout.as_ref(), retention.files.as_ref());
            let aged = &Folder { ctx, root, cutoff, layout, files, recursive: retention.recursive.unwrap_or(true) };
            Purge { ctx, table, root, cutoff, aged, report }.run(resume, deadline).await
        }
    }
}

async fn drop_aged(
    ctx: &Context,
    table: &Table,
    question: &Question,
    text_dates: Option<&TextDates>,
    report: &mut TableReport,
    deadline: Deadline,
) -> Result<Dropping> {
    if table.kind == Kind::Iceberg {
        Box::pin(iceberg::drop_aged(ctx, table, question, text_dates, report)).await
    } else {
        Box::pin(delta::drop_aged(ctx, table, question, text_dates, report, deadline)).await
    }
}
