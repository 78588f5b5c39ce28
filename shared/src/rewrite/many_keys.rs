//! Equality deletes with more keys than memory holds. They become positions, a share of the keys at a time.

use std::sync::Arc;

use roaring::RoaringTreemap;

use super::budget::keys_at_once;
use super::deleted_keys::Share;
use super::masks::{Loaded, columns_for};
use super::rows::Reading;
use super::{Input, Mask, Visited};
use crate::Result;

/// For each input, every row that its masks hide. `None` if all the keys fit in memory.
pub async fn hidden_rows(reading: &Reading, inputs: &[Arc<Input>]) -> Result<Option<Vec<RoaringTreemap>>> {
    let masks = Visited::all(inputs.iter().map(|input| &input.masks));
    let keys = masks.iter().filter(|mask| matches!(***mask, Mask::Equality { .. })).map(|mask| mask.rows());
    let parts = u32::try_from(keys.fold(0, u64::saturating_add).div_ceil(keys_at_once())).unwrap_or(u32::MAX);
    if parts < 2 {
        return Ok(None);
    }
    let mut all = vec![RoaringTreemap::new(); inputs.len()];
    for part in 0..parts {
        let mut loaded = Loaded::of_share(Share { part, parts });
        for (input, hidden) in inputs.iter().zip(&mut all).filter(|(input, _)| !input.masks.is_empty()) {
            let sieve = loaded.sieve(reading, input).await?;
            let only = Some(columns_for(&reading.shape, input)?);
            let mut file = Reading { only, ..reading.clone() }.open(input.clone()).await?;
            while let Some(columns) = file.next().await? {
                let rows = columns.first().map_or(0, |column| column.len());
                let first = file.read - rows as u64;
                let visible = sieve.visible(&loaded, &columns, first, rows)?;
                hidden.extend((!&visible).set_indices().map(|row| first + row as u64));
            }
        }
    }
    Ok(Some(all))
}
