//! What an erasure concludes about one table, from its last scan.

use std::collections::HashMap;

use lakesweep_core::report::ErasureState;
use lakesweep_core::{Deadline, Error, Result, Step, Table, Terms, count};
use lakesweep_engine::table::Traces;
use lakesweep_people::{Lookout, NearMatches};

use super::eraser::Eraser;
use super::obstacles::{self, EXAMPLES};
use super::outlook::Outlook;
use super::scan::Scan;
use crate::opened::Opened;
use crate::rewrite::ledger::Ledger;

impl Eraser<'_> {
    /// A table that has taken the name may have been filled from the old one, or may number other people.
    async fn successor(&self, other: &Opened) -> Result<Option<String>> {
        let (summary, name) = (&self.request.summary, &self.table.name);
        let bound = self.binding.columns.iter().take(self.request.people.width).flatten();
        let binding = match other.bind(name, &bound.map(|column| column.name.clone()).collect::<Vec<_>>(), &[]) {
            Err(Error::Usage(_)) => return Ok(None),
            binding => binding?,
        };
        let table = Table { locations: vec![other.root().clone()], ..self.table.clone() };
        let search = other.search(self.ctx, &table, self.request, &binding).await?;
        let scanned = Scan::default().run(self.ctx, &search, None, Deadline::NEVER).await?;
        let holds = matches!(scanned, Step::Done(found) if found.firm().next().is_some());
        Ok(holds.then(|| {
            format!(
                "another table has taken the name {name}, and holds identifiers of this request; erase from it with a new \
                 request or, if they are other people's, say so with `lakesweep erase --request {} --near-matches keep`",
                summary.id
            )
        }))
    }

    /// What keeps rows in place, whatever history does.
    pub(super) async fn obstacles(&self, opened: &Opened, successor: Option<&Opened>) -> Result<Vec<String>> {
        let (ctx, rows, scanned) = (self.ctx, &self.work.rows, &self.work.found);
        let archived = rows.left_archived.iter().take(EXAMPLES);
        let mut found: Vec<_> = archived
            .map(|file| {
                format!(
                    "the archived file {file} may hold the rows, and is not rewritten while it is in an offline class"
                )
            })
            .collect();
        if let Some(least) = self.terms.keep_at_least.first().filter(|_| rows.left_too_young > 0) {
            let files = count(rows.left_too_young, "file");
            found.push(format!("`keep_at_least: {}` of rule `{}` covers rows in {files}", least.value, least.rule));
        }
        if let Some(path) = opened.versioned().and_then(|table| table.external_path()) {
            found.push(format!("the table also writes to {path}, which is neither swept nor scanned"));
        }
        let mut replaced = Ledger::load(&ctx.state, &self.standing.ledger_key()).await?.files;
        replaced.extend(self.standing.outside.iter().cloned());
        found.extend(obstacles::elsewhere(ctx, scanned, &replaced).await?);
        found.extend(obstacles::question(self.request, scanned));
        if let Some(other) = successor.filter(|_| self.request.summary.near_matches != Some(NearMatches::Keep)) {
            found.extend(self.successor(other).await?);
        }
        Ok(found)
    }

    /// The verdict of a scan that was followed by no change.
    pub(super) async fn preview(&mut self, unless_clean: ErasureState) -> Result<()> {
        let (opened, successor) = Opened::bound(self.ctx, self.table, &self.binding).await?;
        let blockers = self.obstacles(&opened, successor.as_ref()).await?;
        let own = &mut self.standing.report;
        own.state = if !blockers.is_empty() {
            ErasureState::Blocked
        } else if self.work.found.firm().next().is_none() && self.work.foreseen_rows == 0 {
            if opened.root().is_table_bucket() { ErasureState::Unproven } else { ErasureState::Complete }
        } else {
            unless_clean
        };
        own.complete_by.take_if(|_| own.state == ErasureState::Unproven);
        (own.blockers, own.out_of_reach) = (blockers, obstacles::out_of_reach(self.ctx, opened.root()).await);
        Ok(())
    }

    pub(super) async fn conclude(&mut self, lookout: &Lookout) -> Result<()> {
        let (ctx, root, found) = (&self.expiry_context(), &lookout.root, &self.work.found);
        let ((opened, successor), mut outlook) =
            (Opened::bound(ctx, self.table, &self.binding).await?, Outlook::default());
        outlook.blockers.extend(self.obstacles(&opened, successor.as_ref()).await?);
        outlook.blockers.extend(obstacles::locks(ctx, root, &found.traces).await);
        outlook.blockers.extend(obstacles::needed_by_others(ctx, self.table, root, found).await?);
        outlook.blockers.extend(obstacles::restore_versions(ctx, &found.traces).await);

        let current = found.traces.iter().filter(|trace| trace.is_current());
        let current: HashMap<_, _> =
            current.map(|trace| (trace.version.key.as_str(), trace.version.modified_ms)).collect();
        // Nothing expires in a table that has no history.
        let terms = if opened.versioned().is_some() { ctx.policy.terms(self.table) } else { Terms::default() };
        let wanted = terms.snapshots.as_deref();
        let history = match opened.versioned().filter(|_| !current.is_empty()) {
            Some(table) => {
                table
                    .history_of(
                        ctx,
                        Traces { subject: &lookout.subject, keys: &current, seal: self.standing.seal, wanted },
                    )
                    .await?
            }
            None => HashMap::new(),
        };
        outlook.add(ctx, &terms, &history, &found.traces, self.request.summary.created);

        let own = &mut self.standing.report;
        if !outlook.stranded.is_empty() {
            own.examples = outlook.stranded.iter().take(EXAMPLES).cloned().collect();
        }
        (own.state, own.blockers, own.complete_by) = outlook.verdict(ctx.now);
        own.out_of_reach = obstacles::out_of_reach(ctx, root).await;
        Ok(())
    }
}
