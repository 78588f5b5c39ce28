//! Finds the folders that have a table's log and no owner.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::{Kind, Location, Result};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::overlap::Neighbours;

const PARALLEL_FOLDERS: usize = 16;

enum Found {
    Table(Kind),
    Subfolders(Vec<Location>),
}

/// `None` for a folder with no log.
pub async fn format_at(ctx: &Context, folder: &Location) -> Result<Option<Kind>> {
    for format in ctx.formats.all() {
        if let Some(kind) = format.recognise(&*ctx.storage, folder).await? {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

async fn look(ctx: &Context, folder: &Location, may_descend: bool) -> Result<Found> {
    if let Some(format) = format_at(ctx, folder).await? {
        return Ok(Found::Table(format));
    }
    let names = if may_descend { ctx.storage.children(folder, "").await?.folders } else { Vec::new() };
    // Partitions and hidden folders hold no tables.
    let plain = names.iter().filter(|name| !name.contains('=') && !name.starts_with(['_', '.', '/']));
    Ok(Found::Subfolders(plain.map(|name| folder.join(name)).collect()))
}

/// Looks up to `depth` levels below `folders`.
pub async fn find(
    ctx: &Context,
    owners: &Neighbours,
    mut folders: Vec<Location>,
    depth: usize,
) -> Result<Vec<(Location, Kind)>> {
    let (mut tables, mut seen) = (Vec::new(), HashSet::new());
    for level in 0..=depth {
        folders.retain(|folder| !owners.covers(folder) && seen.insert(folder.canonical()));
        let look =
            |folder: Location| async move { look(ctx, &folder, level < depth).await.map(|found| (folder, found)) };
        let found: Vec<_> =
            stream::iter(std::mem::take(&mut folders)).map(look).buffered(PARALLEL_FOLDERS).try_collect().await?;
        for (folder, found) in found {
            match found {
                // One with somebody's table inside it is not to be had whole.
                Found::Table(format) if format != Kind::View && owners.check("", &folder).is_ok() => {
                    tables.push((folder, format))
                }
                Found::Table(_) => {}
                Found::Subfolders(below) => folders.extend(below),
            }
        }
    }
    Ok(tables)
}
