//! The Athena view that shows only a table's recent rows.

use base64::Engine;
use lakesweep_core::catalog::{Entry, ViewDefinition};
use lakesweep_core::dating::{Basis, Format, Unit};
use lakesweep_core::policy::{Archive, View};
use lakesweep_core::{Refusal, Result, Table, TableReport};
use lakesweep_engine::table::{SqlType, quoted};
use lakesweep_engine::{Approved, Context};
use serde_json::json;

use crate::opened::Opened;

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The condition for rows of the last `within`. It compares the bare column, so that partitions can be pruned.
fn recent(columns: &[(String, SqlType)], basis: &Basis, view: &View, zone: &str) -> Result<String, Refusal> {
    let unfit = |why: &str| Refusal::Forbidden(format!("no view can be made: {why}"));
    let Basis::Columns(names, format) = basis else { return Err(unfit("`archive` has no `column`")) };
    let find = |name: &String| {
        let found = columns.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
        found
            .map(|(own, kind)| (quoted(own), kind.trino.as_str()))
            .ok_or_else(|| unfit(&format!("`{name}` is not a top-level column")))
    };
    let found = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    let (months, days) = view.within.months_and_days();
    let day = format!(
        "(CAST(current_timestamp AT TIME ZONE {} AS date) - INTERVAL '{months}' MONTH - INTERVAL '{days}' DAY)",
        literal(zone)
    );
    let midnight = format!("CAST({day} AS timestamp)");
    let instant = format!("with_timezone({midnight}, {})", literal(zone));
    let [(column, kind)] = &found[..] else {
        if format.is_some() || found.len() > 4 {
            return Err(unfit("several columns must be the plain year, month, day and hour"));
        }
        let number = found
            .iter()
            .fold("0".to_owned(), |sum, (column, _)| format!("({sum}) * 100 + TRY_CAST({column} AS bigint)"));
        return Ok(format!(
            "{number} >= CAST(date_format({midnight}, '{}') AS bigint)",
            &"%Y%m%d%H"[..2 * found.len()]
        ));
    };
    let is_text = kind.contains("char");
    let first = match format {
        _ if *kind == "date" => day,
        _ if kind.ends_with("with time zone") => instant,
        _ if kind.starts_with("timestamp") => midnight,
        None => format!("CAST({day} AS varchar)"),
        Some(Format::Pattern(layout)) => {
            layout.sortable_width().ok_or_else(|| unfit("its `format` does not sort by date"))?;
            let pattern = layout.to_string().replace("%-", "%").replace("%F", "%Y-%m-%d").replace("%M", "%i");
            let text = format!("date_format({midnight}, {})", literal(&pattern));
            if is_text { text } else { format!("CAST({text} AS bigint)") }
        }
        Some(Format::Epoch(_)) if is_text => {
            return Err(unfit("an epoch in a text column cannot be compared as a number"));
        }
        Some(Format::Epoch(Unit::Day)) => format!("date_diff('day', DATE '1970-01-01', {day})"),
        Some(Format::Epoch(unit)) => {
            let per_second = [(Unit::Milli, 1000), (Unit::Micro, 1_000_000), (Unit::Nano, 1_000_000_000)];
            format!(
                "CAST(to_unixtime({instant}) AS bigint) * {}",
                per_second.iter().find(|(known, _)| known == unit).map_or(1, |(_, n)| *n)
            )
        }
    };
    Ok(format!("{column} >= {first}"))
}

fn definition(ctx: &Context, table: &Table, source: &Opened, archive: &Archive, view: &View) -> Result<ViewDefinition> {
    let (entry, columns) = (table.entry()?, source.sql_columns()?);
    let condition = recent(&columns, &archive.basis(), view, ctx.policy.timezone.iana_name().unwrap_or("UTC"))?;
    let names: Vec<_> = columns.iter().map(|(name, _)| quoted(name)).collect();
    let sql = format!(
        "SELECT {} FROM {}.{} WHERE {condition}",
        names.join(", "),
        quoted(&entry.database),
        quoted(&entry.table)
    );
    let declared: Vec<_> =
        columns.iter().map(|(name, kind)| json!({"name": name.to_lowercase(), "type": kind.trino})).collect();
    let document = json!({"originalSql": sql, "catalog": "awsdatacatalog", "schema": entry.database, "columns": declared, "runAsInvoker": true});
    Ok(ViewDefinition {
        of: table.name.clone(),
        text: format!("/* Presto View: {} */", base64::engine::general_purpose::STANDARD.encode(document.to_string())),
        columns: columns.into_iter().map(|(name, kind)| (name.to_lowercase(), kind.hive)).collect(),
    })
}

/// Creates the view, or brings it up to date with the table's columns and the policy.
pub async fn keep(
    ctx: &Context,
    table: &Table,
    source: &Opened,
    archive: &Archive,
    view: &View,
    approved: Option<&Approved>,
    report: &mut TableReport,
) -> Result<()> {
    let own = table.entry()?;
    let entry = Entry { table: view.name.replace("{table}", &own.table).to_lowercase(), ..own.clone() };
    let (wanted, existing) = (definition(ctx, table, source, archive, view)?, ctx.catalog()?.view(&entry).await?);
    let name = format!("{}.{}", entry.database, entry.table);
    match &existing {
        Some(found) if found.of.as_ref() != Some(&table.name) => {
            return Err(Refusal::Forbidden(format!(
                "{name} exists, and is not a view that lakesweep made of this table; change `view.name`"
            ))
            .into());
        }
        Some(found) if found.text == wanted.text => return Ok(()),
        _ => {}
    }
    if let Some(approved) = approved {
        approved.confirm(ctx).await?;
        ctx.catalog()?.put_view(&entry, &wanted, existing.as_ref()).await?;
    }
    report.note(format!("the view {name} is {}", if existing.is_some() { "brought up to date" } else { "created" }));
    report.changed();
    Ok(())
}
