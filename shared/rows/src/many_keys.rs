//! Equality deletes with more keys than memory holds. They become positions, a share of the keys at a time. Only
//! the keys of the deletes or those of the rows are held, whichever are fewer.

use std::sync::Arc;

use lakesweep_core::Result;
use roaring::RoaringTreemap;

use crate::budget::keys_at_once;
use crate::deleted_keys::Share;
use crate::masks::{Loaded, columns_for};
use crate::rows::{Reading, Rows};
use crate::{Input, Mask, Visited};

fn deleted_keys(inputs: &[Arc<Input>]) -> u64 {
    let masks = Visited::all(inputs.iter().map(|input| &input.masks));
    let keys = masks.iter().filter(|mask| matches!(***mask, Mask::Equality { .. })).map(|mask| mask.rows());
    keys.fold(0, u64::saturating_add)
}

async fn key_columns(reading: &Reading, input: &Arc<Input>) -> Result<Rows> {
    Reading { only: Some(columns_for(&reading.shape, input)?), ..reading.clone() }.open(input.clone()).await
}

/// For each input, every row that its masks hide. `None` if all the keys fit in memory.
pub async fn hidden_rows(reading: &Reading, inputs: &[Arc<Input>]) -> Result<Option<Vec<RoaringTreemap>>> {
    if inputs.iter().all(|input| input.masks.is_empty()) || deleted_keys(inputs) <= keys_at_once() {
        return Ok(None);
    }
    let mut all = Vec::new();
    for partition in inputs.chunk_by(|a, b| a.partition == b.partition) {
        all.extend(in_partition(reading, partition).await?);
    }
    Ok(Some(all))
}

async fn in_partition(reading: &Reading, inputs: &[Arc<Input>]) -> Result<Vec<RoaringTreemap>> {
    let rows = inputs.iter().map(|input| input.rows.unwrap_or(u64::MAX)).fold(0, u64::saturating_add);
    let (keys, mut all) = (deleted_keys(inputs), vec![RoaringTreemap::new(); inputs.len()]);
    let parts = u32::try_from(keys.min(rows).div_ceil(keys_at_once()).max(1)).unwrap_or(u32::MAX);
    for part in 0..parts {
        let mut loaded = Loaded::of_share(Share { part, parts }, inputs[0].partition);
        for input in inputs.iter().filter(|input| rows < keys && !input.masks.is_empty()) {
            let mut file = key_columns(reading, input).await?;
            while let Some(columns) = file.next().await? {
                loaded.note_rows(&reading.shape, input, &columns)?;
            }
        }
        for (input, hidden) in inputs.iter().zip(&mut all).filter(|(input, _)| !input.masks.is_empty()) {
            let (sieve, mut file) = (loaded.sieve(reading, input).await?, key_columns(reading, input).await?);
            while let Some(columns) = file.next().await? {
                let rows = columns.first().map_or(0, |column| column.len());
                let first = file.read - rows as u64;
                let visible = sieve.visible(&loaded, &columns, first, rows)?;
                hidden.extend((!&visible).set_indices().map(|row| first + row as u64));
            }
        }
    }
    Ok(all)
}
