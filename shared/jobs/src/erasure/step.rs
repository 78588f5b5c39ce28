//! One request's turn in one table: whether it is due, where it left off, and what is reported and saved afterwards.

use lakesweep_core::report::ErasureState;
use lakesweep_core::{Error, Refusal, Result, Step, Table, TableReport, count};
use lakesweep_engine::erasure_request::{Request, Summary};
use lakesweep_engine::state::digest;
use lakesweep_engine::sweep::switch;
use lakesweep_engine::{Context, Runner};

use super::eraser::{Eraser, Work};
use super::standing::Standing;
use crate::rewrite::ledger::Ledger;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Does nothing before the request's date.
    Scheduled,
    Now,
    VerifyOnly,
}

fn stop_if_stuck(standing: &Standing, report: &mut TableReport) {
    let own = &standing.report;
    match own.state {
        ErasureState::Blocked => {
            report.stop(&Refusal::Forbidden(format!("the erasure is blocked: {}", own.blockers.join("; "))).into());
        }
        ErasureState::Found => {
            let (traces, examples) = (count(own.traces, "trace"), own.examples.join(", "));
            report.stop(&Error::Failed(format!("the scan found {traces}, such as {examples}")));
        }
        _ => {}
    }
}

/// Whatever stops the erasure goes into the report and the request's standing. An error is one of `state`.
pub async fn advance(
    ctx: &Context,
    table: &Table,
    (request, mode): (&Request, Mode),
    report: &mut TableReport,
    runner: Runner<'_>,
) -> Result<Step> {
    let (summary, terms) = (&request.summary, ctx.policy.terms(table));
    let Some(position) = summary.position_of(&table.name) else { return Ok(Step::Done(())) };
    let mut standing = Standing::load(&ctx.state, summary, position).await?;
    let fingerprint = digest(&[&format!("{:?}", (&terms.snapshots, &terms.orphans, summary.near_matches))]);
    let waits = standing.report.complete_by.is_some_and(|date| date > ctx.now) && standing.terms == fingerprint;
    // A table that was clean is scanned again by every run, so that the certificate is true of all at once.
    let is_due = if table.only_scanned { standing.report.state == ErasureState::Complete } else { !waits };
    let place = runner.place(ctx, table, &format!("erasure-{}", summary.id), "");
    if mode == Mode::Scheduled && (ctx.dry_run || !is_due) && !place.is_saved() {
        if is_due && !table.only_scanned {
            report.changed();
        }
        report.erasures.push(standing.report);
        return Ok(Step::Done(()));
    }
    if !ctx.dry_run && !table.only_scanned {
        switch::check(&ctx.state).await?;
        ctx.leases.hold(ctx, table).await?;
        // The run that had the lease may have advanced this very request, and a person may have withdrawn it.
        standing = Standing::load(&ctx.state, &Summary::require(&ctx.state, &summary.id).await?, position).await?;
        if standing.report.state == ErasureState::Cancelled {
            report.erasures.push(standing.report);
            return Ok(Step::Done(()));
        }
    }

    let is_fresh = !place.is_saved();
    let mut work: Work = place.load().await?.unwrap_or_default();
    if is_fresh && mode != Mode::VerifyOnly {
        work.scan = ctx.state.load(&standing.scan_key()).await?.unwrap_or_default();
    }
    let (bound, binding) = (&summary.tables[position], summary.binding(position));
    let mode = if table.only_scanned { Mode::VerifyOnly } else { mode };
    let eraser = Eraser {
        ctx,
        table: bound,
        terms: &terms,
        request,
        binding,
        mode,
        report,
        standing: &mut standing,
        work: &mut work,
    };
    let result = Box::pin(eraser.run(is_fresh, runner)).await;
    if matches!(result, Ok(Step::Continue)) {
        return place.leave(Step::Continue, &work).await;
    }

    let counted = Ledger::load(&ctx.state, &standing.ledger_key()).await?.rows();
    let own = &mut standing.report;
    own.deleted_rows = (own.deleted_rows + counted + work.foreseen_rows).saturating_sub(standing.counted_rows);
    (own.identifiers_found, standing.counted_rows) = (own.found.len(), counted);
    own.identifiers_not_found = (summary.identifiers as u64).saturating_sub(own.identifiers_found);
    match result {
        Err(error @ (Error::Skipped(_) | Error::Refused(_))) => {
            (own.state, own.blockers, own.complete_by) = (ErasureState::Blocked, vec![error.to_string()], None);
        }
        Err(error) => {
            (own.state, own.blockers, own.complete_by) = (ErasureState::Failed, Vec::new(), None);
            report.stop(&error);
        }
        // Rows have arrived, and the next run that covers the table takes them.
        Ok(_) if table.only_scanned && own.state == ErasureState::Found => own.state = ErasureState::Waiting,
        Ok(_) => {}
    }
    stop_if_stuck(&standing, report);
    report.erasures.push(standing.report.clone());
    (standing.terms, standing.run) = (fingerprint, ctx.run.clone());
    if ctx.dry_run {
        return Ok(Step::Done(()));
    }
    if mode != Mode::VerifyOnly {
        ctx.state.save(&standing.scan_key(), &work.scan).await?;
    }
    standing.save(&ctx.state).await.map(Step::Done)
}
