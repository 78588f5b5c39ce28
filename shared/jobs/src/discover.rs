//! Finds the tables of a run, and the locations of all the others.

use std::collections::BTreeSet;

use lakesweep_core::catalog::Inventory;
use lakesweep_core::policy::{Pattern, Policy, Server};
use lakesweep_core::report::{Ignored, RunReport, Status};
use lakesweep_core::{Error, Kind, Location, Result, Table, TableReport};
use lakesweep_engine::Context;
use lakesweep_engine::erasure_request::Request;
use lakesweep_engine::sweep::overlap::Neighbours;
use lakesweep_engine::sweep::review::Review;
use lakesweep_engine::sweep::sharing::list_catalogs;
use lakesweep_engine::sweep::switch::Switch;
use strum::VariantArray;

use crate::archive::Tagged;
use crate::stage::{Stage, Target};
use crate::{advice, leftovers};

/// Narrows a run. It never widens one: a table that no rule covers is left alone.
#[derive(Clone, Debug, Default)]
pub struct Selection(pub Vec<Pattern>);

impl Selection {
    pub fn covers(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.matches(name))
    }
}

pub struct Discovery {
    pub targets: Vec<Target>,
    pub neighbours: Neighbours,
    /// Holds what is known already: names that do not exist, ignored tables and warnings.
    pub report: RunReport,
}

async fn discover(ctx: &Context, selection: &Selection) -> Result<Discovery> {
    let policy = &*ctx.policy;
    let listing = inventory(ctx, selection);
    let ((mut inventory, unusable), tagged) = tokio::try_join!(listing, Tagged::load(ctx))?;
    let mut report = RunReport { warnings: advice::warnings(policy, &inventory.tables), ..RunReport::default() };
    report.warnings.extend(inventory.outages.iter().map(ToString::to_string));
    match Box::pin(leftovers::sight(ctx, &inventory, selection)).await {
        Ok(folders) => inventory.tables.extend(folders),
        Err(error) => {
            let mut own = TableReport::new("leftovers", Kind::Folder);
            own.stop(&error);
            report.tables.push(own);
        }
    }
    report.tables.extend(missing(policy, &inventory, selection).into_iter().chain(unusable));
    let neighbours = neighbours(policy, &inventory);
    let unlisted = tagged.unlisted(ctx, &inventory.tables).await?;
    inventory.tables.extend(unlisted);
    let mut targets = Vec::new();
    for table in inventory.tables.into_iter().filter(|table| selection.covers(&table.name)) {
        let terms = policy.terms(&table);
        // Where the `archive` section has gone, its stage takes the tags back.
        let is_due = |stage: &Stage| stage.applies(&table, &terms) || (*stage == Stage::Archive && tagged.has(&table));
        let stages: Vec<_> = Stage::VARIANTS.iter().copied().filter(is_due).collect();
        if !stages.is_empty() {
            targets.push(Target { table, stages });
        } else if (!terms.rules.is_empty() || !selection.0.is_empty())
            && (table.entry.is_some() || table.kind != Kind::Unknown)
        {
            report.ignored.push(Ignored { name: table.name, format: table.kind });
        }
    }
    Ok(Discovery { targets, neighbours, report })
}

/// [`discover`] for a run: narrowed to its reviewed plan, or widened to the tables of its erasures.
pub async fn for_run(ctx: &Context, selection: &Selection) -> Result<Discovery> {
    let (found, switch) = tokio::join!(discover(ctx, selection), Switch::read(&ctx.state));
    let Discovery { mut targets, neighbours, mut report } = found?;
    let switch = switch?;
    report.stop_switch = switch.stopped;
    report.warnings.extend(switch.notice());
    if let Review::Follow(plan) = &ctx.review {
        targets.retain(|target| plan.tables.contains_key(&target.table.name));
        let found: BTreeSet<_> = targets.iter().map(|target| &target.table.name).collect();
        let gone = plan.tables.keys().filter(|name| selection.covers(name) && !found.contains(name));
        report.tables = gone
            .map(|name| failed((name.clone(), "the plan lists it, but it is gone or no section applies to it".into())))
            .collect();
        report.ignored.clear();
    }
    let is_touched = |request: &&Request| request.summary.tables.iter().any(|table| selection.covers(&table.name));
    let requests = ctx.erasures.iter().filter(|_| ctx.review.is_off()).filter(is_touched);
    for table in requests.flat_map(|request| &request.summary.tables) {
        report.ignored.retain(|ignored| ignored.name != table.name);
        match targets.iter_mut().find(|target| target.table.name == table.name) {
            Some(Target { stages, .. }) => {
                *stages = Stage::VARIANTS
                    .iter()
                    .copied()
                    .filter(|stage| *stage == Stage::Rewrite || stages.contains(stage))
                    .collect()
            }
            None => {
                let table = Table { only_scanned: !selection.covers(&table.name), ..table.clone() };
                targets.push(Target { table, stages: vec![Stage::Rewrite] });
            }
        }
    }
    Ok(Discovery { targets, neighbours, report })
}

/// The catalog's tables and the policy's paths, and a failure for each selected path that cannot be looked at.
pub async fn inventory(ctx: &Context, selection: &Selection) -> Result<(Inventory, Vec<TableReport>)> {
    let (policy, mut inventory) = (&ctx.policy, list_catalogs(ctx).await?);
    let mut unusable = Vec::new();
    for path in policy.rules.iter().flat_map(|rule| &rule.paths).collect::<BTreeSet<_>>() {
        let Some(root) = Location::parse(path) else { continue };
        let found = if selection.covers(path) { kind_at(ctx, &root).await } else { Ok(Kind::Folder) };
        let kind = found.unwrap_or_else(|error| {
            unusable.push(failed((path.clone(), error.to_string())));
            Kind::Unknown
        });
        inventory.tables.push(Table::at_path(path, kind));
    }
    Ok((inventory, unusable))
}

/// The one table or `paths` entry that `pattern` matches, whether or not a section applies to it.
pub async fn find_one(ctx: &Context, pattern: &Pattern) -> Result<Table> {
    let (inventory, _) = inventory(ctx, &Selection(vec![pattern.clone()])).await?;
    let mut found: Vec<_> = inventory.tables.into_iter().filter(|table| pattern.matches(&table.name)).collect();
    found.retain(|table| !matches!(table.kind, Kind::View | Kind::ResourceLink));
    match (found.pop(), found.first()) {
        (Some(table), None) => Ok(table),
        (Some(table), Some(other)) => {
            Err(Error::Usage(format!("`{pattern}` matches both {} and {}; name one", other.name, table.name)))
        }
        (None, _) => Err(Error::Usage(format!("`{pattern}` matches no table, and no `paths` entry of the policy"))),
    }
}

async fn kind_at(ctx: &Context, root: &Location) -> Result<Kind> {
    // An empty prefix on S3 is an empty folder, but a missing directory is more likely a typo or a missing mount.
    if root.is_local() && ctx.storage.size(root).await?.is_none() {
        return Err(Error::Failed("the folder does not exist".into()));
    }
    Ok(ctx.formats.delta.recognise(&*ctx.storage, root).await?.unwrap_or(Kind::Folder))
}

pub fn neighbours(policy: &Policy, inventory: &Inventory) -> Neighbours {
    let mut neighbours = Neighbours::new(inventory.unreadable.clone(), inventory.outages.clone());
    for table in &inventory.tables {
        table.locations.iter().for_each(|place| neighbours.add(&table.name, place));
    }
    neighbours.add("the policy's `state`", &policy.state);
    for (_, catalog) in policy.all_catalogs() {
        if let Server::Sqlite { path, .. } = &catalog.server {
            neighbours.add("the catalog", path);
        }
    }
    neighbours
}

/// A failure for each database or table that is named but cannot be found. A typo must not pass for a clean run.
pub fn missing(policy: &Policy, inventory: &Inventory, selection: &Selection) -> Vec<TableReport> {
    let narrowed = !selection.0.is_empty();
    let named: Vec<_> = if narrowed {
        selection.0.iter().collect()
    } else {
        policy.rules.iter().flat_map(|rule| &rule.tables).collect()
    };
    let names: BTreeSet<_> = inventory.tables.iter().map(|table| table.name.to_lowercase()).collect();
    let mut failures = BTreeSet::new();
    for pattern in named {
        let catalog = policy.catalog_in(pattern);
        let depth = 1 + usize::from(catalog.is_some());
        let database = pattern.leading(depth);
        let is = |name: &str| {
            let top = name.match_indices('.').nth(depth - 1).map_or(name, |(end, _)| &name[..end]);
            database.is_some_and(|database| top.eq_ignore_ascii_case(database))
        };
        // A wildcard that narrows a run may be after the tables of any catalog.
        let may_be_in = |own: Option<&str>| own == catalog || (narrowed && pattern.leading(1).is_none());
        if let Some(outage) =
            inventory.outages.iter().find(|own| !pattern.is_path() && may_be_in(own.catalog.as_deref()))
        {
            failures.insert((pattern.to_string(), outage.to_string()));
            continue;
        }
        let found = match pattern.is_literal() {
            true => names.contains(&pattern.to_string().to_lowercase()),
            false => inventory.tables.iter().any(|table| pattern.matches(&table.name)),
        };
        let unreadable = inventory.unreadable.iter().find(|(name, _)| is(name) || database.is_none());
        let why = match database {
            _ if found => continue,
            _ if let Some((database, cause)) = unreadable => {
                format!("database `{database}` could not be listed: {cause}")
            }
            Some(database) if !inventory.databases.iter().any(|name| is(name)) => {
                format!("database `{database}` does not exist (or is a resource link, or is in `ignore_databases`)")
            }
            _ if pattern.is_literal() => "the table does not exist".to_owned(),
            // An empty database is no fault, but a selection of nothing else is.
            Some(database) if pattern.to_string() == format!("{database}.*") => continue,
            _ if narrowed => "no table matches".to_owned(),
            _ => continue,
        };
        failures.insert((pattern.to_string(), why));
    }
    failures.into_iter().map(failed).collect()
}

fn failed((name, why): (String, String)) -> TableReport {
    TableReport { status: Status::Failed, reason: Some(why), ..TableReport::new(&name, Kind::Unknown) }
}
