//! The tables that an audit or a check-up looks at.

use std::collections::HashSet;
use std::sync::Arc;

use lakesweep_core::catalog::{Inventory, qualified};
use lakesweep_core::{Kind, Result, Table, TableReport};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard::is_held;
use strum::VariantArray;

use crate::advice;
use crate::discover::{Selection, inventory, missing, neighbours};
use crate::stage::Stage;

pub struct Scope {
    /// A dry run that knows every table's location.
    pub ctx: Context,
    /// The tables that a section of some rule applies to, or a hold.
    pub covered: Vec<Table>,
    /// The other tables that have files.
    pub uncovered: Vec<Table>,
    /// What is named but cannot be found, and databases that cannot be listed, each with its reason.
    pub missing: Vec<TableReport>,
    pub warnings: Vec<String>,
    pub inventory: Inventory,
}

impl Scope {
    pub async fn find(ctx: &Context, selection: &Selection) -> Result<Self> {
        let policy = &ctx.policy;
        let (found, mut absent) = inventory(ctx, selection).await?;
        absent.extend(missing(policy, &found, selection));
        for (database, cause) in found.unreadable.iter().filter(|_| selection.0.is_empty()) {
            let (name, reason) =
                (format!("{database}.*"), format!("database `{database}` could not be listed: {cause}"));
            if !absent.iter().any(|known| known.name == name) {
                absent.push(TableReport { reason: Some(reason), ..TableReport::new(&name, Kind::Unknown) });
            }
        }
        for outage in found.outages.iter().filter(|_| selection.0.is_empty()) {
            let reason = Some(outage.to_string());
            if !absent.iter().any(|known| known.reason == reason) {
                let name = qualified(outage.catalog.as_deref(), "*");
                absent.push(TableReport { reason, ..TableReport::new(&name, Kind::Unknown) });
            }
        }
        let ctx = Context { neighbours: Arc::new(neighbours(policy, &found)), dry_run: true, ..ctx.clone() };

        let warnings = advice::warnings(policy, &found.tables);
        let reported: HashSet<_> = absent.iter().map(|table| &table.name).collect();
        let mut tables = found.tables.clone();
        tables.retain(|table| {
            let has_files = !matches!(table.kind, Kind::View | Kind::ResourceLink);
            has_files && selection.covers(&table.name) && !reported.contains(&table.name)
        });
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        let (covered, uncovered) = tables.into_iter().partition(|table| {
            let terms = policy.terms(table);
            let held = is_held(&ctx, table, None);
            let kept = table.kind != Kind::Unknown && (held || !terms.keep_at_least.is_empty());
            kept || Stage::VARIANTS.iter().any(|stage| stage.applies(table, &terms))
        });
        Ok(Self { ctx, covered, uncovered, missing: absent, warnings, inventory: found })
    }
}
