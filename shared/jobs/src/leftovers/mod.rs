//! What dropped tables have left behind: folders that look like a table and belong to none.

mod deletion;
mod folder;
mod search;

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use jiff::Timestamp;
use lakesweep_core::catalog::{Inventory, Sighting, qualified};
use lakesweep_core::policy::{Leftovers, Pattern};
use lakesweep_core::report::LeftoverReport;
use lakesweep_core::storage::Part;
use lakesweep_core::{Kind, Location, Refusal, Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard;
use serde::{Deserialize, Serialize};

pub use self::deletion::delete;
use self::folder::Folder;
use crate::discover::{Selection, neighbours};

const KEY: &str = "tables/leftovers.json";
/// Enough for a warehouse's catalogs, two levels of namespaces, and their tables.
const DEPTH: usize = 4;

/// When a run first reported each folder. One that is found to have an owner is forgotten, and starts afresh.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Reported {
    folders: BTreeMap<String, Timestamp>,
}

/// Refuses unless every table of every catalog is known, with its location.
fn check_whole(inventory: &Inventory) -> Result<(), Refusal> {
    let unlisted =
        inventory.unreadable.first().map(|(name, cause)| format!("database `{name}` could not be listed: {cause}"));
    let is_nowhere = |table: &&Table| {
        matches!(table.kind, Kind::Iceberg) && table.locations.is_empty() && table.file_index.is_none()
    };
    let nowhere = inventory.tables.iter().find(is_nowhere).map(|table| format!("{} could not be read", table.name));
    unlisted
        .or(inventory.outages.first().map(ToString::to_string))
        .or(nowhere)
        .map_or(Ok(()), |gap| Err(not_whole(&gap)))
}

fn not_whole(gap: &str) -> Refusal {
    Refusal::Forbidden(format!("no folder counts as abandoned until every table is known, and {gap}"))
}

fn cutoff(ctx: &Context, section: &Leftovers) -> Timestamp {
    section.older_than.before(ctx.now, &ctx.policy.timezone)
}

/// Lists the section's folders only as far as `max_drop_percent` needs.
async fn bytes_around(ctx: &Context, section: &Leftovers, table: &Table, due_bytes: u64) -> Result<u64> {
    let (all, mut bytes) = (Vec::from_iter(section.folders()), 0);
    let is_outermost = |own: &&Location| !all.iter().any(|other| other != *own && other.contains(own));
    for root in std::collections::HashSet::<_>::from_iter(all.iter().filter(is_outermost)) {
        let mut pages = ctx.storage.pages(root, Part::default());
        while !guard::within_limit(ctx, table, due_bytes, bytes)
            && let Some(page) = pages.try_next().await?
        {
            bytes += page.objects.iter().map(|object| object.size).sum::<u64>();
        }
    }
    Ok(bytes.max(due_bytes))
}

/// The leftovers under the policy's section, each as a table of the run. Unless that is a dry run, their clocks start.
pub async fn sight(ctx: &Context, inventory: &Inventory, selection: &Selection) -> Result<Vec<Table>> {
    let is_wanted = selection.0.is_empty() || selection.0.iter().any(Pattern::is_path);
    let Some(section) = ctx.policy.leftovers.as_ref().filter(|_| is_wanted) else { return Ok(Vec::new()) };
    check_whole(inventory)?;
    let found = search::find(ctx, &neighbours(&ctx.policy, inventory), section.folders().collect(), DEPTH).await?;
    let before: Reported = ctx.state.load(KEY).await?.unwrap_or_default();
    let (mut after, mut tables, mut due_bytes) = (Reported::default(), Vec::new(), 0);
    for (root, format) in found {
        let (name, earlier) = (root.to_string(), before.folders.get(&root.to_string()).copied());
        let (table, first_reported) = (Table::at_path(&name, Kind::Folder), earlier.unwrap_or(ctx.now));
        if !selection.covers(&name) {
            after.folders.extend(earlier.map(|time| (name, time)));
            continue;
        }
        if first_reported <= cutoff(ctx, section) && !guard::is_held(ctx, &table, None) {
            let folder = Folder::list(ctx, &table, format).await?;
            due_bytes +=
                if folder.kept.is_none() && folder.last_change <= cutoff(ctx, section) { folder.bytes() } else { 0 };
        }
        after.folders.insert(name, first_reported);
        tables.push((table, first_reported, earlier.is_none()));
    }
    if !ctx.dry_run && ctx.review.is_off() && after != before {
        ctx.state.save(KEY, &after).await?;
    }
    let Some((any, ..)) = tables.first() else { return Ok(Vec::new()) };
    let of_bytes = bytes_around(ctx, section, any, due_bytes).await?;
    let sighted = |(table, first_reported, is_new)| Table {
        leftover: Some(Sighting { first_reported, is_new, due_bytes, of_bytes }),
        ..table
    };
    Ok(tables.into_iter().map(sighted).collect())
}

/// Where the databases that the rules name keep their tables: by the catalog's word, and beside their other tables.
fn database_folders(ctx: &Context, inventory: &Inventory) -> Vec<Location> {
    let patterns: Vec<_> = ctx.policy.rules.iter().flat_map(|rule| &rule.tables).collect();
    let is_named = |database: &str| {
        let depth = database.matches('.').count() + 1;
        patterns.iter().any(|own| {
            own.leading(depth).is_some_and(|start| start.eq_ignore_ascii_case(database))
                || own.matches(&format!("{database}.*"))
        })
    };
    let named: BTreeSet<_> = inventory.databases.iter().map(String::as_str).filter(|name| is_named(name)).collect();
    let declared =
        inventory.folders.iter().filter(|(name, _)| named.contains(name.as_str())).map(|(_, folder)| folder.clone());
    let (mut folders, mut warehouses) = (Vec::from_iter(declared), Vec::new());
    for (table, entry) in inventory.tables.iter().filter_map(|table| Some((table, table.entry.as_ref()?))) {
        let Some(folder) = table.locations.first().and_then(Location::parent) else { continue };
        if folder.name().trim_end_matches(".db") == entry.database {
            warehouses.extend(folder.parent().filter(|own| !warehouses.contains(own)));
        }
        if named.contains(qualified(entry.catalog.as_deref(), &entry.database).as_str()) {
            folders.push(folder);
        }
    }
    // A database whose tables have all been dropped has its folder beside the others'.
    for (warehouse, name) in warehouses.iter().flat_map(|own| named.iter().map(move |name| (own, name))) {
        let name = name.rsplit('.').next().unwrap_or(name);
        folders.extend([warehouse.join(name), warehouse.join(&format!("{name}.db"))]);
    }
    folders
}

/// For the doctor: the leftovers under the rules' databases, and under the policy's section.
pub async fn survey(ctx: &Context, inventory: &Inventory, selection: &Selection) -> Result<Vec<LeftoverReport>> {
    if !selection.0.is_empty() || check_whole(inventory).is_err() {
        return Ok(Vec::new());
    }
    let mut found = search::find(ctx, &ctx.neighbours, database_folders(ctx, inventory), 1).await?;
    let under = ctx.policy.leftovers.iter().flat_map(Leftovers::folders).collect();
    found.extend(search::find(ctx, &ctx.neighbours, under, DEPTH).await?);
    found.sort_by_key(|(root, _)| root.to_string());
    found.dedup();
    let (reported, mut all) = (ctx.state.load::<Reported>(KEY).await?.unwrap_or_default(), Vec::new());
    for (root, format) in found {
        let table = Table::at_path(&root.to_string(), Kind::Folder);
        all.push(Folder::list(ctx, &table, format).await?.report(ctx, reported.folders.get(&table.name).copied()));
    }
    Ok(all)
}
