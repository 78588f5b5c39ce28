//! Writes a Delta table with one file a day, with the `deltalake` crate.

use std::path::Path;

use deltalake::kernel::transaction::CommitBuilder;
use deltalake::kernel::{Action, Add, DataType};
use deltalake::operations::create::CreateBuilder;
use deltalake::protocol::{DeltaOperation, SaveMode};

use super::Built;
use super::rows::{self, Day};

pub async fn create(folder: &Path, days: impl Iterator<Item = Day>) -> Built {
    std::fs::create_dir_all(folder)?;
    let table = CreateBuilder::new()
        .with_location(folder.display().to_string())
        .with_column("id", DataType::LONG, true, None)
        .with_column("cents", DataType::LONG, true, None)
        .with_column("day", DataType::DATE, true, None)
        .with_partition_columns(["day"])
        .await?;
    let mut adds = Vec::new();
    for day in days {
        let path = format!("day={}/part-{}.parquet", day.format("%F"), lakesweep_shared::clock::new_id());
        adds.push(Action::Add(Add {
            size: rows::write(&folder.join(&path), day, day)?.try_into()?,
            path,
            partition_values: [("day".to_owned(), Some(day.format("%F")))].into(),
            modification_time: day.0.as_millisecond(),
            data_change: true,
            ..Add::default()
        }));
    }
    let append = DeltaOperation::Write { mode: SaveMode::Append, partition_by: None, predicate: None };
    CommitBuilder::default().with_actions(adds).build(Some(table.snapshot()?), table.log_store(), append).await?;
    Ok(())
}
