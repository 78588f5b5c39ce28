//! Commits finished groups, and counts them.

use std::sync::Arc;

use lakesweep_core::report::RewriteReport;
use lakesweep_core::{Error, Result};
use lakesweep_engine::Approved;
use lakesweep_engine::sweep::drops::Dropped;
use lakesweep_engine::table::{Finished, Purpose, Rewritable};
use lakesweep_rows::{Input, Replacement, Visited};

use super::{Rewrite, id};
use crate::rewrite::ledger::Ledger;

const CONFLICTS: u32 = 5;

impl Rewrite<'_> {
    /// Whether the commit landed.
    pub(super) async fn commit(
        &mut self,
        table: &mut dyn Rewritable,
        approved: &Approved,
        done: &[Replacement],
    ) -> Result<bool> {
        let (ctx, deletes) = (self.ctx, done.iter().any(|done| done.deleted_rows > 0));
        let mut record = None;
        if let Some(question) = self.goal.retention.as_ref().filter(|_| deletes) {
            let inputs = done.iter().flat_map(|done| &done.inputs);
            let losing = inputs.filter(|input| self.found(input).is_some_and(|probe| probe.visible > 0));
            let files = losing.map(|input| input.uri.clone()).collect();
            record = Some(Dropped::of_rows(self.table, table.root(), files, question)?.announce(ctx).await?);
        }
        let mut label = record.as_ref().map(|record| record.label().to_owned());
        if let Some(key) = &self.goal.ledger_key {
            let inputs = || done.iter().flat_map(|done| &done.inputs);
            let held = |input: &&Arc<Input>| {
                self.found(input).is_some_and(|probe| probe.matching > 0) && table.root().relative(&input.uri).is_none()
            };
            let outside = inputs().filter(held).map(|input| input.uri.clone()).collect();
            label = Some(Ledger::announce(&ctx.state, key, done, outside).await?);
        }
        let purpose = if deletes || self.goal.subjects.is_some() { self.goal.purpose() } else { Purpose::Compaction };
        let origin =
            table.commit(ctx, approved, Finished { purpose, replacements: done, label: label.as_deref() }).await?;
        if let Some((key, label)) = self.goal.ledger_key.as_ref().zip(label) {
            Ledger::settle(&ctx.state, key, &label, origin.is_some()).await?;
        }
        for done in done.iter().filter(|_| origin.is_some()) {
            self.count(&done.inputs, done.deleted_rows);
            self.count_written(done);
        }
        if let Some(record) = record {
            record.settle(ctx, origin.clone()).await?;
        }
        self.progress.commits += u32::from(origin.is_some());
        self.progress.conflicts = if origin.is_some() { 0 } else { self.progress.conflicts + 1 };
        if self.progress.conflicts == CONFLICTS {
            return Err(Error::Failed(format!(
                "other writers changed the files {CONFLICTS} times in a row while they were being rewritten"
            )));
        }
        Ok(origin.is_some())
    }

    pub(super) fn count(&mut self, inputs: &[Arc<Input>], deleted_rows: u64) {
        let mut done = RewriteReport { deleted_rows, ..RewriteReport::default() };
        let mut visited = Visited::default();
        for input in inputs {
            if !self.progress.written.contains(&id(&input.uri)) {
                (done.rewritten_files, done.rewritten_bytes) =
                    (done.rewritten_files + 1, done.rewritten_bytes + input.size);
            }
            let inline = input.masks.listed.iter().filter(|mask| mask.uri().is_none()).cloned();
            for mask in visited.visit(&input.masks).into_iter().chain(inline) {
                let owner = mask.uri().unwrap_or(&input.uri);
                done.folded_delete_files += u64::from(self.progress.folded.insert(id(&format!("{owner} {mask:?}"))));
            }
        }
        self.progress.deleted_rows += deleted_rows;
        self.report.count_rewrite(done);
    }

    /// Files of this run that it has merged again do not count.
    fn count_written(&mut self, done: &Replacement) {
        let again: Vec<_> = done
            .inputs
            .iter()
            .filter(|input| self.progress.written.contains(&id(&input.uri)))
            .map(|input| input.size)
            .collect();
        let total = self.report.rewrite.get_or_insert_default();
        let (files, bytes) = (total.written_files.get_or_insert(0), total.written_bytes.get_or_insert(0));
        *files = (*files + done.outputs.len() as u64).saturating_sub(again.len() as u64);
        *bytes = done.outputs.iter().fold(*bytes, |sum, output| sum + output.size).saturating_sub(again.iter().sum());
        self.progress.written.extend(done.outputs.iter().map(|output| id(&output.uri)));
    }
}
