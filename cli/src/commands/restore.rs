//! `lakesweep restore`.

use std::time::Duration;

use lakesweep_shared::archive::restore::{Request, Restore};
use lakesweep_shared::discover::find_one;
use lakesweep_shared::policy::Moment;
use lakesweep_shared::report::{Status, dollars, size};
use lakesweep_shared::steps::local;
use lakesweep_shared::storage::Thaw;
use lakesweep_shared::{Context, Error, Result, Table, TableReport, count};
use serde_json::json;

use super::sweep::confirm;
use crate::args;
use crate::output::Answer;
use crate::progress::Progress;
use crate::render::{columns, files, heading, printable};

const LISTED_FILES: usize = 20;
const LONGEST_POLL: Duration = Duration::from_secs(300);

pub async fn run(args: args::Restore) -> Result<Answer> {
    let ctx = local::context(super::policy(&args.file.policy).await?).await?;
    let zone = &ctx.policy.timezone;
    let until = args.to.as_ref().map_or(ctx.now, |to: &Moment| to.end_in_zone(zone));
    let request = Request { from: args.from.in_zone(zone), until, days: args.days, speed: args.speed };
    if request.from >= request.until {
        return Err(Error::Usage("--from must come before --to".into()));
    }
    let table = find_one(&ctx, &args.table).await?;
    let mut restore = Restore::plan(&ctx, &table, request).await?;
    let mut report = TableReport::new(&table.name, table.kind);
    let archived = restore.tally(Thaw::Archived).files > 0;
    if archived {
        report.changed();
    }
    if archived && !args.dry_run && !args.yes {
        confirm(&describe(&table, &restore), "Ask S3 for these files?")?;
    }
    // Looking at a range that is on its way changes nothing. Renewing its copies takes a --yes.
    if !args.dry_run && (archived || args.yes) {
        restore.send(&ctx).await.unwrap_or_else(|error| report.stop(&error));
    }
    if args.wait && report.status != Status::Failed {
        restore = Restore { dollars: restore.dollars, ..wait(&ctx, &table, request).await? };
        if restore.readable_by.is_some() {
            report.stop(&Error::Failed("more of the range went offline during the wait; run this again".into()));
        }
    }
    let mut text = describe(&table, &restore);
    text.extend(report.reason.iter().map(|reason| format!("\nFailed: {}", printable(reason))));
    let mut entry = json!(report);
    entry["restore"] = json!(restore);
    entry["restore"]["readable"] = restore.readable_by.is_none().into();
    Ok(Answer {
        ok: !report.status.is_trouble(),
        ..Answer::plain(text, json!({"dry_run": args.dry_run, "tables": [entry]}))
    })
}

async fn wait(ctx: &Context, table: &Table, request: Request) -> Result<Restore> {
    let (_progress, mut pause) =
        (Progress::start("waiting for S3; Ctrl-C stops waiting, not the restore"), Duration::from_secs(1));
    loop {
        let restore = Restore::plan(ctx, table, request).await?;
        if restore.tally(Thaw::Restoring).files == 0 {
            return Ok(restore);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_POLL);
    }
}

fn describe(table: &Table, restore: &Restore) -> String {
    let Request { from, until, days, .. } = restore.request;
    let mut parts = vec![format!("{}, from {from} until {until}", table.name)];
    if !restore.files.is_empty() {
        let state = |state| json!(state).as_str().unwrap_or_default().to_owned();
        let rows = restore.files.iter().take(LISTED_FILES);
        let rows =
            rows.map(|file| vec![state(file.state), file.class.to_string(), size(file.size), file.key.to_string()]);
        parts.push(columns([heading(&["STATE", "CLASS", "SIZE", "KEY"])].into_iter().chain(rows), 2..3));
        parts.extend((restore.files.len() > LISTED_FILES).then(|| "(--json lists every file)".to_owned()));
        let [archived, restoring, readable] =
            [Thaw::Archived, Thaw::Restoring, Thaw::Readable].map(|state| files(restore.tally(state)));
        parts.push(format!("Archived: {archived}. Being restored: {restoring}. Readable: {readable}."));
    }
    if restore.dollars > 0.0 {
        parts.push(format!(
            "The restore costs about {} at the standard rate, with copies kept for {days} days.",
            dollars(restore.dollars)
        ));
    }
    parts.push(match restore.readable_by {
        None if restore.other_offline_files > 0 => format!(
            "No file that was written in this range needs a restore. The policy dates the table only by the age of its files, \
             so rows of the range may lie in the {} from other times; widen the range, or give `archive` a `column` or `layout`.",
            count(restore.other_offline_files, "offline file")
        ),
        None if restore.files.is_empty() => "The range can be read now.".to_owned(),
        None => format!("The range can be read now. With --yes, its copies are renewed for {days} days."),
        Some(time) if restore.tally(Thaw::Archived).files > 0 => {
            format!("If asked for now, the range should be readable by {time:.0}.")
        }
        Some(time) => format!("The range should be readable by {time:.0}. Run this again, or with --wait, to see."),
    });
    parts.extend(restore.note.map(str::to_owned));
    printable(&parts.join("\n\n"))
}
