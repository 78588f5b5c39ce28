//! Every file that a Delta table's history needs, for the sake of the tables in whose locations they may lie.

use futures::TryStreamExt;
use lakesweep_core::catalog::Table;
use lakesweep_core::policy::Snapshots;
use lakesweep_core::storage::Location;
use lakesweep_core::{Error, Result};
use lakesweep_engine::context::Context;
use lakesweep_engine::sweep::sharing::{Reading, Visit};

use crate::actions::{Action, File, Vector};
use crate::checkpoint::REMOVES;
use crate::log::{Log, LogFile, read_commits};
use crate::table::{DeltaTable, is_delta};
use crate::window::Window;

/// The log may be cleaned while it is being read, so one file that is gone is no proof of damage.
const READINGS: usize = 3;

/// With `since`, tells only of what the table has gained after that commit. A location with no log has no files.
pub async fn read_references(
    ctx: &Context,
    table: &Table,
    since: Option<&LogFile>,
    history: Option<&Snapshots>,
    visit: Visit<'_>,
) -> Result<Reading<LogFile>> {
    let mut reading = Reading::default();
    let Some(root) = table.locations.first() else { return Ok(reading) };
    for _ in 0..READINGS {
        let result = read(ctx, table, root, since, history, visit).await;
        let may_be_a_race = matches!(result, Err(Error::Unreadable { .. }));
        reading = Reading::default();
        reading.version = reading.bear(result)?.flatten();
        if !may_be_a_race {
            break;
        }
    }
    Ok(reading)
}

fn tell(root: &Location, path: &str, vector: Option<&Vector>, visit: Visit<'_>) -> Result<()> {
    let root = root.to_string();
    visit(&crate::actions::resolve(&root, path)?);
    vector.map(|vector| vector.file(&root)).transpose()?.flatten().inspect(|uri| visit(uri));
    Ok(())
}

/// Answers with the latest commit.
async fn read(
    ctx: &Context,
    table: &Table,
    root: &Location,
    since: Option<&LogFile>,
    history: Option<&Snapshots>,
    visit: Visit<'_>,
) -> Result<Option<LogFile>> {
    if let Some(since) = since {
        // The commit itself is listed too: a table that was made anew has the same numbers.
        let log = Log::list(&*ctx.storage, root, Some(since.version - 1)).await?;
        if log.commits.get(&since.version) == Some(since) {
            let mut commits = read_commits::<File>(&ctx.storage, root, log.after(root, since.version)?);
            while let Some((_, commit)) = commits.try_next().await? {
                commit
                    .adds
                    .iter()
                    .try_for_each(|file| tell(root, &file.path, file.deletion_vector.as_deref(), visit))?;
            }
            return Ok(log.commits.values().next_back().cloned());
        }
    }
    if !is_delta(&*ctx.storage, root).await? {
        return Ok(None);
    }
    let table = DeltaTable::open(ctx, table).await?;
    table
        .for_each_live(ctx, &[], false, &mut |add, _| tell(root, &add.path, add.deletion_vector.as_ref(), visit))
        .await?;
    let window = history.and_then(|wanted| Window::of(ctx, &table.metadata, wanted).ok()).map(|(window, _)| window);
    table
        .for_each_removed(ctx, window, &mut |file| tell(root, &file.path, file.deletion_vector.as_deref(), visit))
        .await?;
    Ok(table.log.commits.get(&table.version).cloned())
}

impl DeltaTable {
    /// Visits the files that have left the table, but that a version inside the window still has.
    async fn for_each_removed(
        &self,
        ctx: &Context,
        window: Option<Window>,
        visit: &mut (dyn FnMut(&File) -> Result<()> + Send),
    ) -> Result<()> {
        let from_ms = window.map_or(i64::MIN, |window| window.files_before_ms);
        let oldest_kept = self.version + 1 - window.and_then(|window| window.keep_last).unwrap_or(1);
        let inside =
            self.log.commits.values().skip_while(|file| file.modified_ms < from_ms && file.version <= oldest_kept);
        let mut commits = read_commits::<File>(&ctx.storage, &self.root, inside.cloned().collect());
        while let Some((_, commit)) = commits.try_next().await? {
            commit.removes.iter().try_for_each(&mut *visit)?;
        }
        let mut tombstone = |action: Action<File>| {
            let is_inside = |file: &File| file.deletion_timestamp.is_none_or(|time_ms| time_ms >= from_ms);
            action.remove.filter(is_inside).map_or(Ok(()), |file| visit(&file))
        };
        for piece in &self.base.1 {
            piece.read_all(&ctx.storage, REMOVES, &mut tombstone).await?;
        }
        Ok(())
    }
}
