//! `lakesweep init`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use lakesweep_shared::backends::Catalogs;
use lakesweep_shared::catalog::{Catalog, Inventory};
use lakesweep_shared::policy::{CatalogChoice, Pattern};
use lakesweep_shared::{Error, Kind, Location, Result, count};
use serde_json::json;

use crate::args::Init;
use crate::output::Answer;

pub async fn run(args: Init) -> Result<Answer> {
    let file = args.policy.display().to_string();
    if args.policy.exists() {
        return Err(Error::Usage(format!("{file} exists already; name another file with --policy")));
    }
    let resolve = |typed: &str| Location::resolve(typed, Some(Path::new("."))).map_err(Error::Usage);
    // What lies beside the policy is written as a relative path, so that they can move together.
    let folder = resolve(&file)?.parent();
    let spell = |place: &Location| {
        let uri = place.to_string();
        json!(folder.as_ref().and_then(|folder| folder.relative(&uri)).unwrap_or(uri.as_str().into()))
    };
    let catalog = match args.sqlite.as_deref().map(resolve).transpose()? {
        Some(path) => format!("{{type: sqlite, path: {}}}", spell(&path)),
        None => args.catalog.as_deref().unwrap_or("{type: glue}").trim().to_owned(),
    };
    let beside = folder.as_ref().map(ToString::to_string);
    let choice = CatalogChoice::parse(&catalog, beside.as_deref().map(Path::new))?;
    let state = args.state.as_deref().map(resolve).transpose()?.map_or(json!("lakesweep-state"), |state| spell(&state));
    let inventory = Catalogs::open([(None, &choice)].into_iter(), None, &Arc::default()).await?.inventory().await?;
    let text = format!(
        "version: 1\ncatalog: {catalog}\nstate: {state}  # the journal and the reports\n\n{}",
        rules(&inventory)
    );
    let written = std::fs::File::create_new(&args.policy).and_then(|mut policy| policy.write_all(text.as_bytes()));
    written.map_err(|error| Error::Usage(format!("cannot write {file}: {error}")))?;

    let mut lines = vec![format!("Wrote {file}. Read it, then see what it would do: lakesweep plan -p {file}")];
    lines.extend(
        inventory
            .unreadable
            .iter()
            .map(|(name, cause)| format!("Warning: database `{name}` could not be listed: {cause}")),
    );
    Ok(Answer::plain(lines.join("\n"), json!({"policy": file})))
}

/// One rule for each database that has tables with a history. Names are written as JSON strings, which YAML reads as text.
fn rules(inventory: &Inventory) -> String {
    let mut databases: BTreeMap<&str, u64> = BTreeMap::new();
    let swept = inventory.tables.iter().filter(|table| matches!(table.kind, Kind::Iceberg | Kind::Delta));
    for entry in swept.filter_map(|table| table.entry.as_ref()) {
        *databases.entry(&entry.database).or_default() += 1;
    }
    if databases.is_empty() {
        return "rules: []  # the catalog has no table with snapshots yet\n".to_owned();
    }
    let rule = |(database, tables): (&&str, &u64)| {
        format!(
            "  - name: {}\n    tables: [{}]  # {} today\n    snapshots: {{older_than: 7d}}\n    orphans: {{older_than: 7d}}\n",
            json!(database),
            json!(format!("{}.*", Pattern::escape(database))),
            count(*tables, "table"),
        )
    };
    format!("rules:\n{}", databases.iter().map(rule).collect::<Vec<_>>().join("\n"))
}
