//! Finds what in the lake's set-up works against the policy. Every request is a read.

mod access;
mod catalogs;
mod finding;
mod lifecycle;

use futures::{StreamExt, stream};
use lakesweep_core::report::LeftoverReport;
use lakesweep_core::{Error, Refusal, Result, Table, count};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::sweep::switch::Switch;

pub use self::access::{is_denial, rights_named};
pub use self::finding::{Check, Finding};
use self::finding::{Findings, Problem};
use super::bucket::Buckets;
use super::scope::Scope;
use crate::discover::Selection;
use crate::{leftovers, repair};

const PARALLEL_TABLES: usize = 16;

pub struct Diagnosis {
    pub tables: usize,
    pub findings: Vec<Finding>,
    /// What may be meant, and so is no finding.
    pub warnings: Vec<String>,
    pub leftovers: Vec<LeftoverReport>,
}

pub async fn run(ctx: &Context, selection: &Selection) -> Result<Diagnosis> {
    let (mut findings, buckets) = (Findings::default(), Buckets::new(ctx));
    findings.add(None, access::state(ctx, &buckets).await);
    findings.add(None, stop_switch(ctx).await);
    for (table, problem) in access::last_run(ctx).await {
        if table.as_ref().is_none_or(|table| selection.covers(table)) {
            findings.add(table.as_deref(), [problem]);
        }
    }
    let Scope { ctx, covered, missing, mut warnings, inventory, .. } = match Scope::find(ctx, selection).await {
        Err(error @ Error::Request { .. }) => {
            findings.add(None, [catalogs::unlisted(ctx, &error)]);
            return Ok(Diagnosis {
                tables: 0,
                findings: findings.finish(),
                warnings: Vec::new(),
                leftovers: Vec::new(),
            });
        }
        scope => scope?,
    };
    for table in missing {
        findings.add(Some(&table.name), [access::missing(&table)]);
    }
    let examine = async |table: &Table| {
        let mut problems = access::table(&ctx, &buckets, table).await;
        problems.extend(location(&ctx, table).await);
        problems.extend(lifecycle::table(&ctx, &buckets, table).await);
        problems.extend(catalogs::table(&ctx, table).await);
        if !problems.iter().any(Problem::is_failed_request) {
            problems.extend(Box::pin(damage(&ctx, table)).await);
        }
        (table.name.clone(), problems)
    };
    let mut examined = stream::iter(&covered).map(examine).buffered(PARALLEL_TABLES);
    while let Some((table, problems)) = examined.next().await {
        findings.add(Some(&table), problems);
    }
    let leftovers = Box::pin(leftovers::survey(&ctx, &inventory, selection)).await.unwrap_or_else(|error| {
        warnings.push(format!("the folders of dropped tables were not looked for: {error}"));
        Vec::new()
    });
    Ok(Diagnosis { tables: covered.len(), findings: findings.finish(), warnings, leftovers })
}

async fn damage(ctx: &Context, table: &Table) -> Option<Problem> {
    let (name, found) = (&table.name, repair::find_damage(ctx, table).await);
    match found {
        Ok(found) => found.first().map(|first| {
            let files = count(found.len() as u64, "file");
            Problem::new(
                Check::Damage,
                format!("{name} is damaged: it needs {files} that cannot be read, such as {}.", first.file),
                format!("Run `lakesweep repair --tables '{name}'`, which shows its plan and asks."),
            )
        }),
        // Runs name these themselves.
        Err(Error::Skipped(_) | Error::Refused(_)) => None,
        Err(error) => Some(access::problem("the right to read", "the table's metadata", &error)),
    }
}

/// A `state` that cannot be read is a finding of its own.
async fn stop_switch(ctx: &Context) -> Option<Problem> {
    let switch = Switch::read(&ctx.state).await.ok().filter(|switch| switch.stopped)?;
    let since = switch.since.map(|time| format!(" since {time:.0}")).unwrap_or_default();
    let reason = switch.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    Some(Problem::new(
        Check::StopSwitch,
        format!("The stop switch has been on{since}{reason}, so runs change nothing and aged data stays."),
        "Run `lakesweep resume` once its cause has been dealt with.",
    ))
}

/// The guard's own view of where the table lies.
async fn location(ctx: &Context, table: &Table) -> Option<Problem> {
    let reviewed = async {
        let root = table.location()?;
        guard::review(ctx, &Proposal { deletes: false, ..Proposal::new(table, root) })?;
        ctx.sharing.check_no_writer(ctx, &table.name, root).await
    };
    Some(match reviewed.await.err()? {
        // The database is a finding of its own.
        Error::Refused(Refusal::CatalogUnreadable { .. } | Refusal::CatalogDown(_)) => return None,
        Error::Refused(Refusal::Overlap { root, other, place }) => {
            let mut pair = [(root.to_string(), table.name.clone()), (place.to_string(), other)];
            pair.sort();
            let [(outer, first), (inner, second)] = pair;
            Problem::new(
                Check::Overlap,
                format!("{first} at {outer} overlaps {second} at {inner}, so runs refuse to touch either."),
                "Move one to a folder of its own, or drop the catalog entry or `paths` entry that is no longer used.",
            )
        }
        Error::Refused(refusal) => Problem::new(
            Check::Overlap,
            format!("Runs refuse the table: {refusal}."),
            "Give it a folder of its own in a general purpose bucket, or leave it out with `except`.",
        ),
        error => access::problem("s3:GetObject", "the metadata of the other tables", &error),
    })
}
