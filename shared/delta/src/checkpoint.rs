//! Reads checkpoints a batch of rows at a time, and only the columns that are asked for.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch, StructArray};
use futures::{StreamExt, TryStreamExt};
use lakesweep_core::workers::decode;
use lakesweep_core::{Error, Location, Result, Storage};
use lakesweep_rows::{Cell, ParquetFile};
use parquet::arrow::ProjectionMask;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::actions::{Action, File, Metadata, Protocol, identity, resolve};
use crate::log::{Checkpoint, LOG, Log, LogFile, read_commits};

pub const ADDS: &[&str] = &["add.path", "add.size", "add.deletionVector"];
pub const REMOVES: &[&str] = &["remove.path", "remove.size", "remove.deletionTimestamp", "remove.deletionVector"];

/// So many batches of rows are turned into actions on other cores, while this one unpacks the next.
const BATCHES_AHEAD: usize = 4;
/// As an action, a row with the statistics of many columns takes tens of kilobytes.
const BATCH_ROWS: u64 = 512;

pub type Visit<'a, T> = &'a mut (dyn FnMut(T) -> Result<()> + Send);

/// A checkpoint file or sidecar, and the row group to read next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub file: Location,
    pub modified_ms: i64,
    pub group: usize,
}

fn actions_of<T: DeserializeOwned>(batch: RecordBatch) -> Result<Vec<T>, impl std::fmt::Display> {
    let rows = StructArray::from(batch);
    let filled = (0..rows.len()).filter(|row| rows.columns().iter().any(|column| column.is_valid(*row)));
    filled.map(|row| T::deserialize(Cell(&rows, row))).collect::<Result<_, _>>()
}

impl Piece {
    /// Reads one row group, and answers with the piece that follows it in the file.
    pub async fn read<T: DeserializeOwned + Send + 'static>(
        &self,
        storage: &Arc<dyn Storage>,
        columns: &[&str],
        visit: Visit<'_, T>,
    ) -> Result<Option<Self>> {
        let unreadable = |cause: &dyn std::fmt::Display| Error::unreadable(&self.file, cause);
        if self.file.name().ends_with(".json") {
            let bytes = storage.read(&self.file).await?;
            return serde_json::Deserializer::from_slice(&bytes)
                .into_iter()
                .try_for_each(|action| visit(action.map_err(|cause| unreadable(&cause))?))
                .map(|()| None);
        }
        let mut file = ParquetFile::open(storage.clone(), self.file.clone()).await?;
        let groups = file.metadata().num_row_groups();
        if self.group >= groups {
            return Ok(None);
        }
        file.columns = ProjectionMask::columns(file.parquet_schema(), columns.iter().copied());
        (file.row_groups, file.most_rows) = (vec![self.group], BATCH_ROWS);
        let actions = |batch| {
            let at = self.file.clone();
            decode(move || actions_of::<T>(batch).map_err(|cause| Error::unreadable(at, cause)))
        };
        let mut batches = file.batches().map_ok(actions).try_buffered(BATCHES_AHEAD).boxed();
        while let Some(actions) = batches.try_next().await? {
            actions.into_iter().try_for_each(&mut *visit)?;
        }
        Ok((self.group + 1 < groups).then(|| Self { group: self.group + 1, ..self.clone() }))
    }

    pub async fn read_all<T: DeserializeOwned + Send + 'static>(
        &self,
        storage: &Arc<dyn Storage>,
        columns: &[&str],
        visit: Visit<'_, T>,
    ) -> Result<()> {
        let mut next = Some(self.clone());
        while let Some(piece) = next {
            next = piece.read(storage, columns, visit).await?;
        }
        Ok(())
    }
}

/// What a checkpoint says apart from its files.
pub struct Contents {
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// Its own parts, then its sidecars.
    pub pieces: Vec<Piece>,
}

impl Checkpoint {
    /// Whether the commits that lead up to it without a gap add a file that they do not remove again.
    async fn commits_leave_files(&self, storage: &Arc<dyn Storage>, root: &Location) -> Result<bool> {
        let log = Log::list(&**storage, root, None).await?;
        let newest_first = (0..=self.version).rev().map_while(|version| log.commits.get(&version).cloned()).collect();
        let (mut commits, mut removed) = (read_commits::<File>(storage, root, newest_first), HashSet::new());
        while let Some((_, commit)) = commits.try_next().await? {
            let uri = |file: &File| resolve(&root.to_string(), &file.path).map(|uri| identity(root, &uri, None));
            for add in &commit.adds {
                if !removed.contains(&uri(add)?) {
                    return Ok(true);
                }
            }
            removed.extend(commit.removes.iter().map(uri).collect::<Result<Vec<_>>>()?);
        }
        Ok(false)
    }

    pub async fn contents(&self, storage: &Arc<dyn Storage>, root: &Location) -> Result<Contents> {
        let piece = |part: &LogFile| Piece { file: root.join(&part.key), modified_ms: part.modified_ms, group: 0 };
        let (mut protocol, mut metadata, mut sidecars) = (None, None, Vec::new());
        for part in self.parts.iter().map(piece) {
            let mut has_files = false;
            let mut visit = |action: Action<File>| {
                has_files |= action.add.is_some() || action.remove.is_some() || action.sidecar.is_some();
                protocol = action.protocol.or(protocol.take());
                metadata = action.meta_data.or(metadata.take());
                if let Some(sidecar) = action.sidecar {
                    let uri = resolve(&format!("{root}/{LOG}/_sidecars"), &sidecar.path)?;
                    let file = Location::parse(&uri)
                        .ok_or_else(|| Error::unreadable(&uri, "it is not on S3 or local disk"))?;
                    sidecars.push(Piece { file, ..part.clone() });
                }
                Ok(())
            };
            part.read_all(storage, &["protocol", "metaData", "sidecar.path"], &mut visit).await?;
            // JSON that is cut at the end of a line is still valid.
            if part.file.name().ends_with(".json") && !has_files && self.commits_leave_files(storage, root).await? {
                return Err(Error::unreadable(&part.file, "it is cut short: it lacks the files that the commits add"));
            }
        }
        let (protocol, metadata) = protocol.zip(metadata).ok_or_else(|| {
            Error::unreadable(
                format!("the checkpoint of version {}", self.version),
                "it lacks the table's protocol or metadata",
            )
        })?;
        Ok(Contents {
            protocol: *protocol,
            metadata: *metadata,
            pieces: self.parts.iter().map(piece).chain(sidecars).collect(),
        })
    }
}
