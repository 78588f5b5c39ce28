//! The audit as a scheduled function, whose result is its metrics and its log.

use std::collections::BTreeSet;

use lakesweep_core::policy::Age;
use lakesweep_core::{Deadline, Result};
use lakesweep_jobs::discover::Selection;
use lakesweep_jobs::oversight::audit::{GRACE, Standing, run};
use lakesweep_jobs::oversight::metrics;
use lakesweep_jobs::oversight::metrics::Unit::Count;
use serde::Deserialize;
use serde_json::{Value, json};

use super::deployed::{Deployment, parse_event};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    grace: Option<Age>,
}

pub async fn audit_lake(deployment: &Deployment, event: Value, deadline: Deadline) -> Result<Value> {
    let audit = async {
        let event = parse_event::<Option<Event>>("the event", event)?.unwrap_or_default();
        let ctx = deployment.fresh_context().await?;
        run(&ctx, &Selection::default(), &event.grace.unwrap_or(GRACE), deadline).await
    };
    // An audit that could not begin must not look like a clean one.
    let audit = audit.await.inspect_err(|_| metrics::emit(&[("UnauditedTables", Count, 1.0)]))?;

    for table in audit.tables.iter().filter(|table| table.status < Standing::Held) {
        tracing::warn!(table = table.name, status = %table.status, audit = %json!(table));
    }
    for late in &audit.overdue_erasures {
        tracing::warn!(request = late.request, table = late.table, state = %late.state, "an erasure is overdue");
    }
    let erasing = audit.overdue_erasures.iter().map(|late| &late.table);
    let overdue: BTreeSet<_> = audit.standing(Standing::Overdue).map(|table| &table.name).chain(erasing).collect();
    let (overdue, unaudited, uncovered) =
        (overdue.len(), audit.standing(Standing::Unaudited).count(), audit.uncovered.len());
    metrics::emit(&[
        ("OverdueTables", Count, overdue as f64),
        ("UnauditedTables", Count, unaudited as f64),
        ("UncoveredTables", Count, uncovered as f64),
    ]);
    let (ok, summary) = (audit.is_ok(), audit.summary());
    tracing::info!(ok, summary);
    Ok(json!({"ok": ok, "summary": summary, "overdue": overdue, "unaudited": unaudited, "uncovered": uncovered}))
}
