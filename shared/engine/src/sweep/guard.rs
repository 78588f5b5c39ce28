//! The checks between a plan and a change. Only this module can make an [`Approved`], and nothing changes without one.

use jiff::{SignedDuration, Timestamp};
use lakesweep_core::dating::Cutoff;
use lakesweep_core::policy::{CatalogChoice, Server};
use lakesweep_core::{Error, Location, Refusal, Result, Table};

use super::journal::{Intent, Spool};
use super::review::{Act, Review};
use super::switch;
use crate::Context;
use crate::keys::{TABLE_LOGS, is_iceberg_metadata};

/// A calendar day has only 23 hours when the clocks go forward.
const SHORTEST_AGE: SignedDuration = SignedDuration::from_hours(23);

/// What a plan rests on.
pub struct Proposal<'a> {
    pub table: &'a Table,
    pub root: &'a Location,
    /// The times before which history and orphans go.
    pub cutoffs: Vec<Timestamp>,
    /// Whether anything is to be deleted. Holds bind nothing else.
    pub deletes: bool,
}

impl<'a> Proposal<'a> {
    pub fn new(table: &'a Table, root: &'a Location) -> Self {
        Self { table, root, cutoffs: Vec::new(), deletes: true }
    }
}

/// Permission to commit to one table and to delete below its root.
pub struct Approved {
    table: Table,
    root: Location,
}

impl Approved {
    pub fn table(&self) -> &str {
        &self.table.name
    }

    pub fn target(&self) -> &Table {
        &self.table
    }

    /// Comes just before each change: the stop switch must be off, and the table's lease this run's.
    pub async fn confirm(&self, ctx: &Context) -> Result<()> {
        switch::check(&ctx.state).await?;
        self.hold_lease(ctx).await
    }

    pub async fn hold_lease(&self, ctx: &Context) -> Result<()> {
        ctx.leases.hold(ctx, &self.table).await
    }

    /// Opens the journal for changes that delete no file.
    pub async fn intend(&self, ctx: &Context) -> Result<Intent> {
        Spool::new(true).seal(ctx, self).await
    }

    /// Journals one such change, which is to be made next.
    pub async fn announce(&self, ctx: &Context, change: serde_json::Value) -> Result<()> {
        self.intend(ctx).await?.announce_commit(&ctx.state, &serde_json::json!({"change": change})).await
    }

    pub fn root(&self) -> &Location {
        &self.root
    }

    pub fn check_key(&self, key: &str) -> Result<(), Refusal> {
        let climbs = || key.contains("..") && key.split('/').any(|part| part == "..");
        let escapes = self.root.is_local() && (key.starts_with('/') || climbs());
        if key.is_empty() || escapes { Err(Refusal::KeyOutside(key.to_owned())) } else { Ok(()) }
    }
}

/// Comes before anything of the table is read, so that a held table is skipped even if it is broken.
pub fn check_hold(ctx: &Context, table: &Table, root: Option<&Location>) -> Result<()> {
    let mut places = root.into_iter().chain(&table.locations).map(Some).chain([None]);
    match places.find_map(|place| ctx.policy.hold_on(&table.name, place)) {
        Some(hold) => Err(Error::Skipped(format!("under the hold `{}`", hold.name))),
        None => Ok(()),
    }
}

pub fn is_held(ctx: &Context, table: &Table, root: Option<&Location>) -> bool {
    check_hold(ctx, table, root).is_err()
}

/// Every check. A dry run that passes them gets no approval, and so cannot change anything.
pub fn review(ctx: &Context, proposal: &Proposal) -> Result<Option<Approved>> {
    let Proposal { table, root, cutoffs, deletes } = proposal;
    if *deletes {
        check_hold(ctx, table, Some(root))?;
    }
    // Only S3 Tables itself may move the pointer of a table that it holds.
    let is_its_catalog = |own: &CatalogChoice| matches!(own.server, Server::S3Tables { .. } | Server::Rest(_));
    let is_in_s3_tables = root.is_table_bucket() && ctx.policy.catalog_of(table).is_some_and(is_its_catalog);
    if root.key().is_empty() && !is_in_s3_tables {
        return Err(Refusal::Root((*root).clone()).into());
    }
    // Directory buckets list in no order, and the listing is split by key range.
    if root.bucket().is_some_and(|bucket| bucket.ends_with("--x-s3")) || (root.is_table_bucket() && !is_in_s3_tables) {
        return Err(Refusal::UnsupportedLocation(root.to_string()).into());
    }
    ctx.neighbours.check(&table.name, root)?;
    if !ctx.policy.limits.allow_short_ages
        && cutoffs.iter().any(|cutoff| ctx.now.duration_since(*cutoff) < SHORTEST_AGE)
    {
        return Err(Refusal::ShortAge.into());
    }
    Ok((!ctx.dry_run).then(|| Approved { table: (*table).clone(), root: (*root).clone() }))
}

/// The error for a change that is under way when [`review`] no longer approves.
pub fn became_dry_run() -> Error {
    Error::Failed("the run has become a dry run".into())
}

/// Whoever reviewed a plan has seen how much it takes.
pub fn within_limit(ctx: &Context, table: &Table, bytes: u64, of_bytes: u64) -> bool {
    matches!(ctx.review, Review::Follow(_))
        || bytes as f64 * 100.0 <= of_bytes as f64 * ctx.policy.drop_limit(table).percent
}

/// [`review`] for live data that is to go because of its age: `bytes` of the table's `of_bytes`, or of as many of them
/// as have been counted.
pub fn review_drop(
    ctx: &Context,
    table: &Table,
    root: &Location,
    cutoff: Cutoff,
    bytes: u64,
    of_bytes: u64,
) -> Result<Option<Approved>> {
    let approved = review(ctx, &Proposal::new(table, root))?;
    for least in ctx.policy.terms(table).keep_at_least {
        if cutoff.instant > least.before(ctx.now, &ctx.policy.timezone) {
            return Err(Refusal::KeepAtLeast { least: least.to_string(), rule: least.rule }.into());
        }
    }
    if !ctx.review.admits(&table.name, Act::Cutoff, &cutoff.instant.to_string()) {
        return Err(Refusal::Forbidden(format!(
            "the policy's cutoff, {}, is not the reviewed plan's; plan again",
            cutoff.instant
        ))
        .into());
    }
    if !within_limit(ctx, table, bytes, of_bytes) {
        let percent = bytes as f64 * 100.0 / of_bytes as f64;
        if !ctx.review.is_recording() {
            return Err(Refusal::TooMuch { percent, limit: ctx.policy.drop_limit(table) }.into());
        }
        ctx.review.record_excess(&table.name, percent);
    }
    Ok(approved)
}

/// For an Iceberg table that is changed without a listing: refuses if it only mirrors a table of another format.
pub async fn check_no_other_log(ctx: &Context, root: &Location) -> Result<()> {
    let folders = TABLE_LOGS.map(|log| format!("{log}/"));
    let found =
        futures::future::try_join_all(folders.iter().map(|folder| ctx.storage.first_object(root, folder))).await?;
    found
        .into_iter()
        .flatten()
        .next()
        .map_or(Ok(()), |object| Err(Refusal::ForeignTable(root.join(&object.key)).into()))
}

/// For a folder: refuses if it, or one above it, is a table that no catalog need know of.
pub async fn check_not_in_table(ctx: &Context, root: &Location) -> Result<()> {
    let probe = async |folder: Location, marker: &str| {
        let is_proof = |key: &str| marker != "metadata" || is_iceberg_metadata(key) || key.ends_with(".avro");
        let proof = match ctx.storage.find(&folder, &format!("{marker}/"), is_proof).await {
            // Teams that share a bucket may each list only their own prefix, and what lies above it is not theirs.
            Err(error) if error.is_denied() && folder != root.canonical() => None,
            proof => proof?,
        };
        match proof {
            Some(object) if folder == root.canonical() => Err(Refusal::ForeignTable(folder.join(&object.key)).into()),
            Some(_) => Err(Refusal::InsideTable(folder).into()),
            None => Ok::<_, Error>(()),
        }
    };
    let mut probes = Vec::new();
    for folder in std::iter::successors(Some(root.canonical()), Location::parent) {
        for marker in TABLE_LOGS.into_iter().chain(["metadata"]) {
            probes.push(probe(folder.clone(), marker));
        }
    }
    futures::future::try_join_all(probes).await.map(drop)
}
