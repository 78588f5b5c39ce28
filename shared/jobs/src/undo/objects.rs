//! Undo for folders and Hive tables: deleted files are brought back, and partitions are created again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use lakesweep_core::dating::Layout;
use lakesweep_core::report::UndoReport;
use lakesweep_core::storage::{Past, Version};
use lakesweep_core::{Deadline, Location, Refusal, Result, Step, Storage, locate};
use lakesweep_engine::Context;
use lakesweep_engine::keys::is_hidden;
use lakesweep_engine::sweep::drops::{BY_MODIFIED, Dropped, Fate};
use lakesweep_engine::sweep::journal::Intent;
use lakesweep_rows::{Input, ParquetFile, Shape};

use super::Options;
use super::clashes::{Changes, Comparison, or_doubt};
use super::hidden::Hidden;

/// S3's clock and ours may differ by this much.
const SKEW_MS: i64 = 2000;
const FILES_AT_ONCE: usize = 10_000;

/// Equal for the files of one partition or date. `None` where a path says nothing of when its rows are from.
fn date_of(record: &Dropped) -> impl Fn(&str) -> Option<String> {
    let by_modified = record.layout.as_deref() == Some(BY_MODIFIED);
    let layout = record.layout.as_ref().and_then(|layout| layout.parse::<Layout>().ok());
    let places = record.partitions.iter().filter_map(|partition| Location::parse(partition.location.as_deref()?));
    let partitions: HashSet<_> =
        places.filter_map(|place| record.root.relative(&place.to_string()).map(String::from)).collect();
    move |key| match &layout {
        _ if by_modified => None,
        Some(layout) => layout.read_path(key).map(|(period, _)| format!("{period:?}")),
        None => {
            let folders = || key.rmatch_indices('/').map(|(end, _)| &key[..end]);
            Some(
                folders()
                    .find(|folder| partitions.contains(*folder))
                    .or(folders().next())
                    .unwrap_or_default()
                    .to_owned(),
            )
        }
    }
}

/// `written` are the files that have come since the drop. One under the date of a returning file may be its backfill.
async fn find_doubt(
    ctx: &Context,
    record: &Dropped,
    returning: &[Hidden],
    written: &[&Version],
) -> Result<Option<String>> {
    let (date_of, mut by_date) = (date_of(record), BTreeMap::<_, Changes>::new());
    let input = |file: &Version| {
        Arc::new(Input { uri: record.root.join(&file.key).to_string(), size: file.size, ..Input::default() })
    };
    let holds_rows = |file: &&Version| file.size > 0 && !is_hidden(&file.key);
    for file in returning.iter().map(|hidden| &hidden.file).filter(holds_rows) {
        if let Some(date) = date_of(&file.key) {
            by_date.entry(date).or_default().returning.push(input(file));
        }
    }
    for file in written.iter().copied().filter(holds_rows) {
        if let Some(changes) = date_of(&file.key).and_then(|date| by_date.get_mut(&date)) {
            changes.arrived.push(input(file));
        }
    }
    let past: Arc<dyn Storage> = Arc::new(Past::behind(ctx.storage.clone()));
    for changes in by_date.into_values().filter(|changes| !changes.arrived.is_empty()) {
        let later = changes.arrived[0].uri.clone();
        let compare = async {
            let file = ParquetFile::open(past.clone(), locate(&changes.returning[0].uri)?).await?;
            let fields = file.schema().fields().clone();
            let shape = Shape { data_columns: fields.len(), fields, by_name: true, ..Shape::default() };
            Comparison::of_one_date(past.clone(), Arc::new(shape)).find_doubt(changes).await
        };
        if let Some(doubt) = or_doubt(compare.await)? {
            return Ok(Some(format!("beside {later}, {doubt}")));
        }
    }
    Ok(None)
}

pub async fn restore(
    ctx: &Context,
    record: &mut Dropped,
    intent: &Intent,
    (options, deadline): (&Options, Deadline),
    undo: &mut UndoReport,
) -> Result<Step> {
    let lost_before = (undo.lost_files, undo.lost.clone());
    let (approved, root) = (super::review(ctx, record)?, &record.root);
    let mut by_key = HashMap::<String, Vec<Version>>::new();
    if let Some(versions) = ctx.storage.versions(root) {
        for version in versions.all(root, "").await? {
            by_key.entry(version.key.clone()).or_default().push(version);
        }
    }
    let mut returning = Vec::new();
    for chunk in 0..intent.chunks {
        for file in intent.maybe_deleted(&ctx.state, chunk).await? {
            let versions = by_key.remove(&file.key).unwrap_or_default();
            match versions.iter().find(|version| !version.is_marker) {
                // It was never deleted, is back already, or has been written again since.
                Some(newest) if newest.is_latest || newest.modified_ms > intent.time.as_millisecond() + SKEW_MS => {}
                Some(newest) if newest.size == file.size => {
                    let hides = |version: &&Version| version.is_marker && version.modified_ms >= newest.modified_ms;
                    returning.push(Hidden {
                        file: newest.clone(),
                        markers: versions.iter().filter(hides).cloned().collect(),
                    });
                }
                None if root.is_local() && ctx.storage.size(&root.join(&file.key)).await?.is_some() => {}
                _ => undo.lose(root.join(&file.key).to_string()),
            }
        }
    }
    let is_new = |version: &&Version| {
        version.is_latest && !version.is_marker && version.modified_ms >= intent.time.as_millisecond() - SKEW_MS
    };
    let written: Vec<_> = by_key.values().flatten().filter(is_new).collect();
    if !options.force
        && let Some(doubt) = find_doubt(ctx, record, &returning, &written).await?
    {
        return Err(Refusal::UndoInDoubt(doubt).into());
    }
    for (index, wave) in returning.chunks(FILES_AT_ONCE).enumerate() {
        if let Some(approved) = &approved {
            if index > 0 && deadline.passed() {
                // The next call passes over the files that are back, and finds the lost ones again.
                (undo.lost_files, undo.lost) = lost_before;
                return Ok(Step::Continue);
            }
            options.revival.bring_back(ctx, approved, wave).await?;
        }
        undo.restored_files += wave.len() as u64;
        undo.restored_bytes += wave.iter().map(|hidden| hidden.file.size).sum::<u64>();
    }

    if !record.partitions.is_empty() {
        let (catalog, entry) = (ctx.catalog()?, record.table.entry()?);
        let present: HashSet<_> =
            catalog.partitions(entry).await?.into_iter().map(|partition| partition.values).collect();
        let absent: Vec<_> =
            record.partitions.iter().filter(|partition| !present.contains(&partition.values)).cloned().collect();
        if approved.is_some() && !absent.is_empty() {
            catalog.create_partitions(entry, &absent).await?;
        }
        undo.restored_partitions += absent.len() as u64;
    }
    if approved.is_some() {
        record.mark(&ctx.state, Fate::Undone).await?;
    }
    Ok(Step::Done(()))
}
