//! The end of a compaction: the table's metadata is kept small, and the report is told what the table has come to.

use std::collections::HashSet;
use std::sync::Arc;

use lakesweep_core::report::{RewriteReport, Stock};
use lakesweep_core::{Error, Result};
use lakesweep_engine::table::{Purpose, Rewritable};
use lakesweep_rows::{Input, Visited};

use super::Rewrite;
use crate::rewrite::groups::Group;

pub fn stock_of<'a>(table: &dyn Rewritable, inputs: impl Iterator<Item = &'a Input> + Clone) -> Stock {
    Stock {
        delete_files: Visited::all(inputs.clone().map(|input| &input.masks)).len() as u64,
        files: inputs.count() as u64,
        manifests: table.manifests().map(|(now, _)| now),
    }
}

/// What a dry run would rewrite, and what the table would then have.
#[derive(Default)]
pub struct Foreseen {
    files: HashSet<String>,
    after: Stock,
}

impl Foreseen {
    pub fn of(table: &dyn Rewritable, inputs: &[Arc<Input>], groups: &[Group], target: u64) -> Self {
        let files: HashSet<_> = groups.iter().flat_map(|group| &group.inputs).map(|input| input.uri.clone()).collect();
        let mut after =
            stock_of(table, inputs.iter().map(|input| &**input).filter(|input| !files.contains(&input.uri)));
        after.files += groups.iter().map(|group| ((group.bytes() + target / 2) / target).max(1)).sum::<u64>();
        Self { files, after }
    }
}

impl Rewrite<'_> {
    /// The table as it is now, and what it has. The `stale` one goes first, so that there is never a second list.
    async fn take_stock(&self, stale: Box<dyn Rewritable>) -> Result<(Box<dyn Rewritable>, Stock)> {
        drop(stale);
        let mut table = self.ctx.rewritable(self.table).await?;
        let inputs = table.inputs(self.ctx, &[]).await?;
        let stock = stock_of(&*table, inputs.iter().map(|input| &**input));
        Ok((table, stock))
    }

    /// A saved plan lists files, and says nothing of this.
    pub(super) async fn tidy(&mut self, mut table: Box<dyn Rewritable>) -> Result<()> {
        let ctx = self.ctx;
        if self.goal.compact.is_none() || !ctx.review.is_off() {
            return Ok(());
        }
        let Foreseen { files: planned, mut after } = std::mem::take(&mut self.progress.foreseen);
        if self.progress.commits > 0 {
            (table, after) = self.take_stock(table).await?;
        }
        let mut tidied = table.tidy(ctx, None, &planned).await?;
        if tidied != RewriteReport::default() {
            match table.check(ctx, self.table, Purpose::Compaction).await {
                Err(refusal @ Error::Refused(_)) => {
                    self.report.note(format!("its metadata is left as it is: {refusal}"));
                    tidied = RewriteReport::default();
                }
                checked => {
                    if let Some(approved) = checked.and_then(|()| self.review(&*table, 0, 0))? {
                        tidied = table.tidy(ctx, Some(&approved), &planned).await?;
                        (table, after) = self.take_stock(table).await?;
                    }
                    self.report.count_rewrite(tidied);
                }
            }
        }
        if ctx.dry_run {
            after.delete_files =
                (after.delete_files + tidied.written_delete_files).saturating_sub(tidied.merged_delete_files);
            after.manifests = table.manifests().map(|(_, merged)| merged);
        }
        if let Some(done) = &mut self.report.rewrite {
            (done.before, done.after) = (self.progress.before, Some(after));
        }
        Ok(())
    }
}
