//! What stands in an erasure's way, in the words of its report.

use std::collections::BTreeSet;

use lakesweep_core::policy::Class;
use lakesweep_core::storage::Speed;
use lakesweep_core::{Location, Result, Table, count};
use lakesweep_engine::Context;
use lakesweep_engine::erasure_request::Request;
use lakesweep_people::Unread;

use super::census::name_lines;
use super::scan::{Scanned, Trace};

pub const EXAMPLES: usize = 5;
const LOCKS_LOOKED_AT: usize = 50;
/// Long enough for a weekly run to find the copy.
const DAYS_RESTORED: u16 = 10;

pub fn question(request: &Request, found: &Scanned) -> Option<String> {
    let traces: Vec<_> = found.firm().filter(|trace| trace.finding.is_in_question()).collect();
    let people = traces.iter().flat_map(|trace| trace.finding.near.iter().chain(&trace.finding.disputed));
    let (lines, id) = (name_lines(people.map(|person| request.people.of(*person).line)), &request.summary.id);
    Some(format!(
        "near matches of {lines} are in {}, such as {}: another spelling, another column, or a row that the file's other \
         columns dispute; say whose they are with `lakesweep erase --request {id} --near-matches erase` or `keep`",
        count(traces.len() as u64, "object"),
        traces.first()?.describe(),
    ))
}

pub fn lies_outside(file: &str) -> String {
    format!("{file} holds erased rows, and lies outside the table's location; delete it and its versions")
}

pub fn archived(file: &str) -> String {
    format!("the archived file {file} cannot be read; `lakesweep restore` brings it back")
}

/// Nothing is deleted outside the table's location. `replaced` are files there that the table has been seen to need.
pub async fn elsewhere(ctx: &Context, found: &Scanned, replaced: &BTreeSet<String>) -> Result<Vec<String>> {
    let mut obstacles = BTreeSet::new();
    for trace in &found.elsewhere {
        obstacles.extend(match &trace.finding.unread {
            _ if trace.finding.holds() => Some(lies_outside(&trace.at().to_string())),
            Some(Unread::Archived) => Some(archived(&trace.at().to_string())),
            Some(Unread::Because(_)) => Some(trace.describe()),
            None => None,
        });
    }
    for (file, at) in replaced.iter().filter_map(|file| Some((file, Location::parse(file)?))) {
        let has_version = async || match ctx.storage.versions(&at) {
            Some(versions) => versions.of(&at).await.is_ok_and(|all| all.iter().any(|version| !version.is_marker)),
            None => false,
        };
        if ctx.storage.size(&at).await?.is_some() || has_version().await {
            obstacles.insert(lies_outside(file));
        }
    }
    Ok(obstacles.into_iter().take(4 * EXAMPLES).collect())
}

pub async fn needed_by_others(ctx: &Context, table: &Table, root: &Location, found: &Scanned) -> Result<Vec<String>> {
    let keys: Vec<_> = found.traces.iter().filter(|trace| trace.is_current() && trace.finding.holds()).collect();
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let lent = ctx.sharing.lent_now(ctx, &table.name, root).await?;
    let borrowers: BTreeSet<_> = keys.iter().filter_map(|trace| lent.borrower_of(&trace.version.key)).collect();
    Ok(borrowers
        .into_iter()
        .map(|other| format!("{other} needs files that hold the rows; erase from it too"))
        .collect())
}

/// The Object Locks on the first few noncurrent traces.
pub async fn locks(ctx: &Context, root: &Location, traces: &[Trace]) -> Vec<String> {
    let (Some(versions), mut found) = (ctx.storage.versions(root), Vec::new()) else { return Vec::new() };
    let is_left = |trace: &&Trace| !trace.version.is_latest && !trace.version.is_marker && trace.finding.holds();
    for trace in traces.iter().filter(is_left).take(LOCKS_LOOKED_AT) {
        let at = trace.at();
        found.extend(versions.lock(&at, &trace.version.id).await.map(|lock| format!("{at} is under {lock}")));
    }
    found
}

/// Asks for a readable copy of each archived version that no table has any longer. Answers with what prevents one.
pub async fn restore_versions(ctx: &Context, traces: &[Trace]) -> Option<String> {
    let is_due = |trace: &&Trace| !trace.version.is_latest && trace.finding.unread == Some(Unread::Archived);
    for trace in traces.iter().filter(is_due) {
        let days = (trace.version.class != Some(Class::IntelligentTiering)).then_some(DAYS_RESTORED);
        if let Err(error) = ctx.storage.tiers()?.restore(&trace.at(), Some(&trace.version.id), days, Speed::Bulk).await
        {
            return Some(format!("the archived version {} must be restored to be read: {error}", trace.version.id));
        }
    }
    None
}

pub async fn out_of_reach(ctx: &Context, root: &Location) -> Vec<String> {
    let Some(versions) = ctx.storage.versions(root) else { return Vec::new() };
    match versions.replicas(root).await {
        Ok(buckets) => buckets
            .into_iter()
            .map(|bucket| format!("the bucket is replicated to {bucket}, where deleted versions stay"))
            .collect(),
        Err(error) => vec![format!("it is not known whether the bucket is replicated ({error})")],
    }
}
