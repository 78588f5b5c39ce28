//! New position delete files and deletion vectors, as Iceberg stores them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{BinaryArray, Int64Array};
use lakesweep_core::storage::Protection;
use lakesweep_core::{Result, Storage, clock, locate};
use roaring::RoaringTreemap;
use serde_json::json;

use crate::feed::Place;
use crate::job::Extent;
use crate::masks::{framed, position_fields};
use crate::sink::{Destination, Sink};
use crate::{Encoding, Output, Replacement, failed};

const PUFFIN_MAGIC: &[u8] = b"PFA1";
const ROW_POSITION_FIELD: i64 = 2_147_483_645;
const BATCH_ROWS: usize = 4096;

/// The positions of deleted rows, by their data file's URI.
pub type Deleted = BTreeMap<String, RoaringTreemap>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeleteForm {
    Parquet,
    /// Of one data file.
    Vector,
}

#[derive(Clone)]
pub struct DeleteFile {
    pub uri: String,
    pub size: u64,
    pub rows: u64,
    /// The first and the last data file that it names.
    pub targets: (String, String),
    /// A vector's offset and length in its file.
    pub blob: Option<(u64, u64)>,
}

/// Where the rows at `positions` of the replacement's inputs now lie. `None` if that was not noted.
pub fn follow<'a>(done: &'a Replacement, positions: &Deleted) -> Result<Option<Vec<(&'a Output, RoaringTreemap)>>> {
    let (extent, mut ordinals, mut found) = (Extent::of(&done.inputs), RoaringTreemap::new(), Vec::new());
    for (input, file) in done.inputs.iter().enumerate() {
        let rows = positions.get(&file.uri).into_iter().flatten().take_while(|row| Some(*row) < file.rows);
        ordinals.extend(rows.map(|row| extent.ordinal(Place { input, row })));
    }
    for output in &done.outputs {
        let Some(trail) = &output.trail else { return Ok(None) };
        found.extend(Some((output, trail.find(&ordinals)?)).filter(|(_, rows)| !rows.is_empty()));
    }
    Ok(Some(found))
}

/// A Puffin file of one vector, and that vector's length.
fn puffin(target: &str, rows: &RoaringTreemap) -> Result<(Vec<u8>, u64)> {
    let blob = framed(rows)?;
    let footer = json!({"blobs": [{
        "type": "deletion-vector-v1", "fields": [ROW_POSITION_FIELD], "snapshot-id": -1, "sequence-number": -1,
        "offset": PUFFIN_MAGIC.len(), "length": blob.len(),
        "properties": {"referenced-data-file": target, "cardinality": rows.len().to_string()},
    }]});
    let (footer, no_flags) = (footer.to_string().into_bytes(), [0; 4]);
    let length = (footer.len() as u32).to_le_bytes();
    Ok(([PUFFIN_MAGIC, &blob, PUFFIN_MAGIC, &footer, &length, &no_flags, PUFFIN_MAGIC].concat(), blob.len() as u64))
}

impl DeleteFile {
    pub async fn write(
        storage: &Arc<dyn Storage>,
        folder: &str,
        protection: Protection,
        form: DeleteForm,
        deleted: &Deleted,
    ) -> Result<Self> {
        let ((first, own), (last, _)) =
            deleted.first_key_value().zip(deleted.last_key_value()).ok_or_else(|| failed("no row is deleted"))?;
        let (stem, targets) = (format!("{folder}/lakesweep-deletes-"), (first.clone(), last.clone()));
        if form == DeleteForm::Vector {
            let (uri, (body, length)) = (format!("{stem}{}.puffin", clock::new_id()), puffin(first, own)?);
            let (size, blob) = (body.len() as u64, Some((PUFFIN_MAGIC.len() as u64, length)));
            storage.put_protected(&locate(&uri)?, body.into(), true, &protection).await?;
            return Ok(Self { uri, size, rows: own.len(), targets, blob });
        }
        let mut sink = Sink::new(Destination {
            storage: storage.clone(),
            fields: position_fields(),
            stem,
            target: u64::MAX,
            encoding: Encoding::default(),
            protection,
            rows_per_file: 0,
            bytes_per_file: 0,
            has_page_index: false,
            spool: None,
            spent: Default::default(),
        });
        for (target, rows) in deleted {
            let mut rows = rows.iter().map(u64::cast_signed).peekable();
            while rows.peek().is_some() {
                let positions = Int64Array::from(Vec::from_iter(rows.by_ref().take(BATCH_ROWS)));
                let paths = BinaryArray::from_iter_values(std::iter::repeat_n(target, positions.len()));
                sink.write(vec![Arc::new(paths), Arc::new(positions)], 1.0).await?;
            }
        }
        let Output { uri, size, rows, .. } = sink.finish().await?.pop().ok_or_else(|| failed("no row is deleted"))?;
        Ok(Self { uri, size, rows, targets, blob: None })
    }
}
