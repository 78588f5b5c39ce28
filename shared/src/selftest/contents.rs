//! What the scratch tables hold, and their removal.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use futures::TryStreamExt;
use lakesweep_core::storage::{DELETE_BATCH, Object, Part, Target};
use lakesweep_core::{Error, Location, Result, Storage, Table, locate};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::apply::first_failure;
use lakesweep_rows::ParquetFile;

use super::Scratch;

pub async fn objects_under(storage: &dyn Storage, root: &Location) -> Result<Vec<Object>> {
    let mut objects: Vec<_> = storage.objects(root, Part::default()).try_collect().await?;
    objects.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(objects)
}

/// The first column of every row that a reader of the table gets, in order.
pub async fn ids_in(ctx: &Context, table: &Table) -> Result<Vec<i64>> {
    let files: Vec<_> = if table.kind.has_history() {
        let inputs = ctx.rewritable(table).await?.inputs(ctx, &[]).await?;
        inputs.iter().map(|input| locate(&input.uri)).collect::<Result<_>>()?
    } else {
        let root = table.location()?;
        objects_under(&*ctx.storage, root).await?.iter().map(|object| root.join(&object.key)).collect()
    };
    let mut ids = Vec::new();
    for at in files {
        let mut batches = ParquetFile::open(ctx.storage.clone(), at.clone()).await?.batches();
        while let Some(batch) = batches.try_next().await? {
            let column = batch.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>());
            ids.extend(column.ok_or_else(|| Error::unreadable(&at, "it has no ids"))?.iter().flatten());
        }
    }
    ids.sort_unstable();
    Ok(ids)
}

/// Deletes every object and version in the self-test's own folder.
#[allow(clippy::disallowed_methods)]
pub async fn remove_all(storage: &dyn Storage, scratch: &Scratch) -> Result<()> {
    let root = &scratch.root();
    for objects in objects_under(storage, root).await?.chunks(DELETE_BATCH) {
        let targets = objects.iter().map(|object| Target { key: object.key.clone(), unless_changed: None });
        first_failure(&format!("empty {root} (s3:DeleteObject)"), storage.delete(root, targets.collect()).await)?;
    }
    if let Some(versions) = storage.versions(root)
        && versions.is_versioned(root).await?
    {
        let all = versions.all(root, "").await?.into_iter().map(|version| (version.key, version.id));
        let removals = versions.delete_versions(root, all.collect()).await;
        first_failure(&format!("delete the versions in {root} (s3:DeleteObjectVersion)"), removals)?;
    }
    Ok(())
}
