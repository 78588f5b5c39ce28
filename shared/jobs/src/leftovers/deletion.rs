//! Deletes one leftover, if it is due. After a pause it lists again what is left.

use async_trait::async_trait;
use lakesweep_core::catalog::Sighting;
use lakesweep_core::dating::Cutoff;
use lakesweep_core::report::Reason;
use lakesweep_core::{Deadline, Error, Result, Step, Table, TableReport};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::apply::{self, Deletion, Judge, Progress, Verdict};
use lakesweep_engine::sweep::drops::{BY_MODIFIED, Dropped};
use lakesweep_engine::sweep::guard;
use lakesweep_engine::sweep::journal::{Doomed, Rules, Spool};

use super::folder::{Folder, Spools};
use super::{check_whole, cutoff, not_whole, search};
use crate::advice::idle_holds;
use crate::discover::{Selection, inventory, neighbours};

/// Reads the catalogs again: a table may have been registered in the folder, or was being renamed as they were listed.
struct StillAbandoned<'a>(&'a Context, &'a Table);

impl StillAbandoned<'_> {
    async fn check(&self) -> Result<()> {
        let Self(ctx, table) = *self;
        let (all, _) = inventory(ctx, &Selection::default()).await?;
        check_whole(&all)?;
        if let Some(unread) = ctx.sharing.warnings().await.first() {
            return Err(not_whole(unread).into());
        }
        if let Some(idle) = idle_holds(&ctx.policy, &all.tables).first() {
            return Err(Error::Skipped(format!("{idle}, so any leftover may be what it holds")));
        }
        let owners = neighbours(&ctx.policy, &all);
        owners
            .check("", table.location()?)
            .map_err(|owner| Error::Skipped(format!("it is no longer abandoned: {owner}")))
    }
}

#[async_trait(?Send)]
impl Judge for StillAbandoned<'_> {
    async fn verdicts(&self, files: &[Doomed]) -> Result<Vec<Verdict>> {
        self.check().await.map(|()| vec![Verdict::Delete; files.len()])
    }
}

pub async fn delete(
    ctx: &Context,
    table: &Table,
    sighting: &Sighting,
    report: &mut TableReport,
    deadline: Deadline,
) -> Result<Step> {
    let section =
        ctx.policy.leftovers.as_ref().ok_or_else(|| Error::Skipped("the policy changed during the run".into()))?;
    let (root, cutoff) = (table.location()?, cutoff(ctx, section));
    if ctx.sharing.update(ctx, &table.name, deadline).await? == Step::Continue {
        return Ok(Step::Continue);
    }
    let Some(format) = search::format_at(ctx, root).await? else { return Ok(Step::Done(())) };
    let is_old = sighting.first_reported <= cutoff;
    if is_old {
        ctx.leases.hold(ctx, table).await?;
    }
    let [data, log] = [(); 2].map(|()| Spool::for_run(ctx, is_old && !ctx.dry_run));
    let mut spools = Spools { data, log };
    let folder = Folder::list_into(ctx, table, format, Some(&mut spools)).await?;
    report.leftover.get_or_insert_with(|| folder.report(ctx, Some(sighting.first_reported)));
    if let Some(why) = &folder.kept {
        return Err(Error::Skipped(format!("it is kept: {why}")));
    }
    if !is_old || folder.last_change > cutoff {
        let since = sighting.first_reported.max(folder.last_change);
        report.note(format!(
            "it will be deleted {} after {since:.0}, unless it changes or gets an owner",
            section.older_than
        ));
        if sighting.is_new {
            report.changed();
        }
        return Ok(Step::Done(()));
    }
    let judge = StillAbandoned(ctx, table);
    judge.check().await?;
    let cutoff = Cutoff::new(cutoff, &ctx.policy.timezone);
    let approved = guard::review_drop(ctx, table, root, cutoff, sighting.due_bytes, sighting.of_bytes)?;
    apply::note_permanence(ctx, root, report).await;
    let Some(approved) = approved else {
        [spools.data, spools.log].iter().for_each(|spool| spool.record(ctx, &table.name, root, |_| true));
        report.count_deleted(Reason::Leftover, folder.tally);
        return Ok(Step::Done(()));
    };
    let rules = Rules { others: Some("leftovers".into()), orphans: None };
    for mut spool in [spools.data, spools.log].into_iter().filter(|spool| !spool.is_empty()) {
        let intent = spool.seal(ctx, &approved).await?;
        let mut record = Dropped::of_objects(table, intent.clone(), 0, Vec::new());
        record.layout = Some(BY_MODIFIED.to_owned());
        record.announce(ctx).await?;
        let deletion = Deletion { ctx, approved: &approved, intent: &intent, rules: &rules, judge: &judge };
        if deletion.run(&mut Progress::default(), report, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
    }
    apply::remove_empty_folders(ctx, &approved, folder.subfolders).await.map(Step::Done)
}
