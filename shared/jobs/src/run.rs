//! The beginning and the end of every run in this process.

use jiff::Timestamp;
use lakesweep_core::report::{Cost, RunReport};
use lakesweep_core::{Deadline, Result};
use lakesweep_engine::Context;
use lakesweep_engine::state::{encode, report_key, run_key};

use crate::{erasure, oversight};

/// So that `status` shows the run even if it is killed.
pub async fn announce(ctx: &Context, started: Timestamp) -> Result<()> {
    if ctx.dry_run {
        return Ok(());
    }
    ctx.state.remove_drafts_of_killed_run().await;
    ctx.state.save(&run_key(&ctx.run), &serde_json::json!({"started": started})).await
}

/// Certifies finished erasures, closes the report and, unless this is a dry run, saves it.
pub async fn conclude(ctx: &Context, started: Timestamp, result: Result<RunReport>) -> RunReport {
    let mut report =
        result.unwrap_or_else(|error| RunReport { error: Some(error.to_string()), ..RunReport::default() });
    if !ctx.dry_run
        && let Err(error) =
            erasure::settle(&ctx.state, &ctx.run, &ctx.erasure_ids(), &ctx.erasures, Deadline::NEVER).await
    {
        report.error.get_or_insert(error.to_string());
    }
    report.warnings.extend(ctx.sharing.warnings().await);
    report.cost.add(Cost::of_requests());
    report.close(&ctx.run, ctx.dry_run, started);
    if !ctx.erasures.is_empty() {
        let veiled = encode(&report).ok().and_then(|json| serde_json::from_slice(&ctx.state.veil_bytes(json)).ok());
        report = veiled.unwrap_or_else(|| RunReport {
            error: Some("the report could not be rid of identifiers".into()),
            ..RunReport::default()
        });
    }
    if ctx.dry_run {
        return report;
    }
    if let Err(error) = ctx.state.save(&report_key(&ctx.run), &report).await {
        report.error.get_or_insert(error.to_string());
    }
    if let Err(error) = oversight::publish(&ctx.state, &report).await {
        report.warnings.push(format!("the run's page was not written: {error}"));
    }
    report
}
