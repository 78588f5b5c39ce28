//! The buckets in which each catalog's tables have files. While one of several catalogs is down, nothing is changed
//! there, and the others' tables elsewhere go on.

use std::collections::{BTreeMap, BTreeSet};

use lakesweep_core::catalog::Inventory;
use lakesweep_core::{Location, Result, Table};
use serde::{Deserialize, Serialize};

use crate::Context;
use crate::state::digest;

const KEY: &str = "tables/catalogs.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    buckets: BTreeMap<String, BTreeSet<String>>,
}

/// What was true of another catalog under the same name says nothing.
fn id(ctx: &Context, name: Option<&str>) -> String {
    let identity = ctx.policy.catalog_named(name).map(|choice| choice.identity()).unwrap_or_default();
    digest(&[name.unwrap_or_default(), &identity])
}

/// The catalogs' tables. Each outage comes with what is remembered of its catalog.
pub async fn list_catalogs(ctx: &Context) -> Result<Inventory> {
    let Some(catalog) = &ctx.catalog else { return Ok(Inventory::default()) };
    let mut inventory = catalog.inventory().await?;
    if !inventory.outages.is_empty() {
        let mut known: Reach = ctx.state.load(KEY).await?.unwrap_or_default();
        for outage in inventory.outages.iter_mut().filter(|outage| outage.reach.is_none()) {
            outage.reach = known.buckets.remove(&id(ctx, outage.catalog.as_deref()));
        }
    }
    Ok(inventory)
}

impl Reach {
    /// The locations of the tables of each catalog that could be listed. Empty for a policy with one catalog.
    pub fn of(ctx: &Context, inventory: &Inventory) -> Self {
        let is_up = |name: &Option<&str>| !inventory.outages.iter().any(|own| own.catalog.as_deref() == *name);
        let names = ctx.policy.all_catalogs().map(|(name, _)| name).filter(|_| !ctx.policy.catalogs.is_empty());
        let mut reach = Self { buckets: names.filter(is_up).map(|name| (id(ctx, name), BTreeSet::new())).collect() };
        if !reach.buckets.is_empty() {
            inventory.tables.iter().for_each(|table| reach.add(ctx, table, &table.locations));
        }
        reach
    }

    /// A table with no entry, which shares a database with one of the catalogs, counts for all of them.
    pub fn add(&mut self, ctx: &Context, table: &Table, places: &[Location]) {
        let own = table.entry.as_ref().map(|entry| id(ctx, entry.catalog.as_deref()));
        let has_it = |catalog: &String| own.as_ref().map_or(table.file_index.is_some(), |own| own == catalog);
        for (_, buckets) in self.buckets.iter_mut().filter(|(catalog, _)| has_it(catalog)) {
            buckets.extend(places.iter().map(|place| place.bucket().unwrap_or_default().to_owned()));
        }
    }

    /// Leaves out the catalogs of tables that have not been read.
    pub async fn save(mut self, ctx: &Context, unread: &[Table]) -> Result<()> {
        for entry in unread.iter().filter_map(|table| table.entry.as_ref()) {
            self.buckets.remove(&id(ctx, entry.catalog.as_deref()));
        }
        if self.buckets.is_empty() {
            return Ok(());
        }
        let before: Self = ctx.state.load(KEY).await?.unwrap_or_default();
        let mut after = before.clone();
        after.buckets.extend(self.buckets);
        if after == before { Ok(()) } else { ctx.state.save(KEY, &after).await }
    }
}
