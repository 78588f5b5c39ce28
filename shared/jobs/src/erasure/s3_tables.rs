//! The end of an erasure in S3 Tables. We take the rows out, and AWS deletes their files where nobody can look. So
//! there is a date, and never a certificate.

use jiff::{SignedDuration, Timestamp};
use lakesweep_core::Result;
use lakesweep_core::catalog::Upkeep;
use lakesweep_core::report::ErasureState;
use lakesweep_engine::keys::is_iceberg_metadata;
use lakesweep_people::Lookout;

use super::eraser::Eraser;
use crate::opened::Opened;

const NO_PROOF: &str = "S3 Tables deletes the files itself and lets nobody list them, so there is no certificate";

/// How long AWS takes over the files that a commit has replaced, or why it will not delete them.
fn delay(upkeep: Option<Upkeep>, refs: &[&str]) -> Result<SignedDuration, String> {
    let upkeep = upkeep.ok_or("only a catalog of `type: s3tables` says when AWS deletes the files")?;
    if !refs.is_empty() {
        return Err(format!("AWS expires no snapshot while the table has tags or branches ({})", refs.join(", ")));
    }
    let snapshots = upkeep.expires_snapshots_after.ok_or("the table's snapshot management is off")?;
    Ok(snapshots + upkeep.deletes_files_after.ok_or("the table bucket's removal of unreferenced files is off")?)
}

impl Eraser<'_> {
    pub(super) async fn leave_to_aws(&mut self, lookout: &Lookout) -> Result<()> {
        let (ctx, has_traces) = (self.ctx, self.work.found.firm().next().is_some());
        if self.work.rows.commits > 0 || (has_traces && self.standing.seal.is_none()) {
            self.seal(lookout).await?;
        }
        let (opened, successor) = Opened::bound(ctx, self.table, &self.binding).await?;
        let mut blockers = self.obstacles(&opened, successor.as_ref()).await?;
        let since = self.standing.seal.map_or(self.request.summary.created, |seal| seal.time);
        let delay = match &opened {
            Opened::Versioned(table) => delay(ctx.catalog()?.upkeep(self.table.entry()?).await?, &table.extra_refs()),
            // AWS deletes a dropped table's storage.
            _ => Ok(SignedDuration::ZERO),
        };
        let date = delay
            .map_err(|why| blockers.push(why))
            .ok()
            .map(|delay| since.checked_add(delay).unwrap_or(Timestamp::MAX));
        let is_past = date.is_some_and(|date| date <= ctx.now);
        if let Some(trace) = self.work.found.firm().find(|trace| is_past && !is_iceberg_metadata(&trace.version.key)) {
            blockers.push(format!("AWS has not expired the snapshots that hold {}", trace.describe()));
        }
        let own = &mut self.standing.report;
        own.state = if !blockers.is_empty() {
            ErasureState::Blocked
        } else if is_past {
            ErasureState::Unproven
        } else {
            ErasureState::Waiting
        };
        (own.complete_by, own.blockers) = (date.filter(|_| blockers.is_empty()), blockers);
        own.out_of_reach = vec![NO_PROOF.to_owned()];
        self.report.note(NO_PROOF);
        Ok(())
    }
}
