//! CloudWatch metrics, as log lines in its embedded metric format. They need no request and no permission.

use std::io::Write;

use lakesweep_core::clock;
use serde::Serialize;
use serde_json::json;

use super::history::Totals;

#[derive(Clone, Copy, Serialize)]
pub enum Unit {
    Count,
    Bytes,
    #[serde(rename = "None")]
    Dollars,
}

/// Prints nothing outside a deployed function, where standard output belongs to the report.
pub fn emit(metrics: &[(&str, Unit, f64)]) {
    let in_lambda = std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_some();
    let name = std::env::var("LAKESWEEP_NAME").ok().filter(|name| in_lambda && !name.is_empty());
    let Some(name) = name else { return };
    let definitions: Vec<_> = metrics.iter().map(|(name, unit, _)| json!({"Name": name, "Unit": unit})).collect();
    let directive = json!({"Namespace": "Lakesweep", "Dimensions": [["Deployment"]], "Metrics": definitions});
    let envelope = json!({"Timestamp": clock::now().as_millisecond(), "CloudWatchMetrics": [directive]});
    let mut line = json!({"_aws": envelope, "Deployment": name});
    for (name, _, value) in metrics {
        line[*name] = json!(value);
    }
    // One write, so that no other line can land inside it.
    if let Err(error) = std::io::stdout().write_all(format!("{line}\n").as_bytes()) {
        tracing::warn!(%error, "the metrics were not written");
    }
}

pub fn of_run(run: &Totals) {
    // What a dry run only planned has freed nothing.
    let done = |amount: f64| if run.dry_run { 0.0 } else { amount };
    emit(&[
        ("Runs", Unit::Count, 1.0),
        ("FailedRuns", Unit::Count, f64::from(u8::from(!run.ok))),
        ("StoppedRuns", Unit::Count, f64::from(u8::from(run.stop_switch))),
        ("Tables", Unit::Count, run.tables as f64),
        ("FailedTables", Unit::Count, run.failed_tables as f64),
        ("DeletedFiles", Unit::Count, done(run.deleted_files as f64)),
        ("DeletedBytes", Unit::Bytes, done(run.deleted_bytes as f64)),
        ("DroppedBytes", Unit::Bytes, done(run.dropped_bytes as f64)),
        ("RewrittenBytes", Unit::Bytes, done(run.rewritten_bytes as f64)),
        ("DollarsPerMonth", Unit::Dollars, done(run.dollars_per_month)),
        ("RunCost", Unit::Dollars, run.cost),
    ]);
}
