//! Every file that a Delta table's history needs, for the sake of the tables in whose locations they may lie.

use futures::TryStreamExt;
use lakesweep_core::{Error, Location, Result};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::sharing::{Inquiry, Reading};
use serde::Deserialize;

use crate::actions::File;
use crate::log::{Log, LogFile, read_commits};
use crate::replay::{Event, Replay};
use crate::table::{DeltaTable, is_delta};
use crate::window::Window;

/// The log may be cleaned while it is being read, so one file that is gone is no proof of damage.
const READINGS: usize = 3;

/// A location with no log has no files.
pub async fn read_references(ctx: &Context, mut asked: Inquiry<'_>) -> Result<Reading<LogFile>> {
    ctx.admit(asked.table).await?;
    let mut reading = Reading::default();
    let Some(root) = asked.table.locations.first() else { return Ok(reading) };
    for _ in 0..READINGS {
        let result = read(ctx, root, &mut asked).await;
        let may_be_a_race = matches!(result, Err(Error::Unreadable { .. }));
        reading = Reading::default();
        reading.version = reading.bear(result)?.flatten();
        if !may_be_a_race {
            break;
        }
    }
    Ok(reading)
}

/// Answers with the latest commit.
async fn read(ctx: &Context, root: &Location, asked: &mut Inquiry<'_>) -> Result<Option<LogFile>> {
    let (Inquiry { table, since, history, visit }, prefix) = (asked, root.to_string());
    let mut tell = |file: &File| file.uris(&prefix).map(|uris| uris.for_each(|uri| visit(&uri)));
    if let Some(since) = &since.and_then(|commit| LogFile::deserialize(commit).ok()) {
        // The commit itself is listed too: a table that was made anew has the same numbers.
        let log = Log::list(&*ctx.storage, root, Some(since.version - 1)).await?;
        if log.commits.get(&since.version) == Some(since) {
            let mut commits = read_commits::<File>(&ctx.storage, root, log.after(root, since.version)?);
            while let Some((_, commit)) = commits.try_next().await? {
                commit.adds.iter().try_for_each(&mut tell)?;
            }
            return Ok(log.commits.values().next_back().cloned());
        }
    }
    if !is_delta(&*ctx.storage, root).await? {
        return Ok(None);
    }
    let table = DeltaTable::open(ctx, table).await?;
    let window = history.and_then(|wanted| Window::of(ctx, &table.metadata, wanted).ok()).map(|(window, _)| window);
    let from_ms = window.map_or(i64::MIN, |window| window.files_before_ms);
    let oldest_kept = table.version + 1 - window.and_then(|window| window.keep_last).unwrap_or(1);
    let first_inside = table.first_commit_since(from_ms, oldest_kept + 1);
    // What has left the table counts while a version inside the window still has it.
    let mut hear = |event: Event<File>| match event {
        Event::Live(file, _) => tell(&file),
        Event::Commit(version, commit) if version >= first_inside => commit.removes.iter().try_for_each(&mut tell),
        Event::Tombstone(file, _) if file.deletion_timestamp.is_none_or(|time_ms| time_ms >= from_ms) => tell(file),
        _ => Ok(()),
    };
    Replay::of(&table).with_tombstones().back_to(&table, first_inside).finish(ctx, &table, &mut hear).await?;
    Ok(table.log.commits.get(&table.version).cloned())
}
