//! The audit as a scheduled function, whose result is its metrics and its log. At its deadline it answers with
//! the event that goes on.

use lakesweep_core::policy::Age;
use lakesweep_core::{Deadline, Result};
use lakesweep_jobs::discover::Selection;
use lakesweep_jobs::oversight::audit::{GRACE, Remaining, Standing, Totals, part};
use lakesweep_jobs::oversight::metrics;
use lakesweep_jobs::oversight::metrics::Unit::Count;
use serde::Deserialize;
use serde_json::{Value, json};

use super::deployed::{Deployment, parse_event};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    grace: Option<Age>,
    remaining: Option<Remaining>,
    #[serde(default)]
    totals: Totals,
}

pub async fn audit_lake(deployment: &Deployment, event: Value, deadline: Deadline) -> Result<Value> {
    let audit = async {
        let Event { grace, remaining, totals } = parse_event::<Option<Event>>("the event", event)?.unwrap_or_default();
        let (ctx, grace) = (deployment.fresh_context().await?, grace.unwrap_or(GRACE));
        part(&ctx, &Selection::default(), &grace, remaining, deadline).await.map(|part| (part, totals))
    };
    // An audit that could not begin must not look like a clean one.
    let ((audit, remaining), mut totals) =
        audit.await.inspect_err(|_| metrics::emit(&[("UnauditedTables", Count, 1.0)]))?;

    for table in audit.tables.iter().filter(|table| table.status < Standing::Held) {
        tracing::warn!(table = table.name, status = %table.status, audit = %json!(table));
    }
    totals.add(&audit);
    let (ok, summary) = (totals.is_ok(), totals.summary());
    let (overdue, unaudited, uncovered) = (totals.overdue(), totals.standing(Standing::Unaudited), totals.uncovered);
    let mut answer =
        json!({"ok": ok, "summary": summary, "overdue": overdue, "unaudited": unaudited, "uncovered": uncovered});
    if let Some(remaining) = remaining {
        answer["ok"] = false.into();
        answer["summary"] = format!("{summary}; more tables remain").into();
        answer["next"] = json!({"grace": audit.grace, "remaining": remaining, "totals": totals});
        return Ok(answer);
    }
    for late in &audit.overdue_erasures {
        tracing::warn!(request = late.request, table = late.table, state = %late.state, "an erasure is overdue");
    }
    metrics::emit(&[
        ("OverdueTables", Count, overdue as f64),
        ("UnauditedTables", Count, unaudited as f64),
        ("UncoveredTables", Count, uncovered as f64),
    ]);
    tracing::info!(ok, summary);
    Ok(answer)
}
