//! Files outside a table's location that an erasure replaces. Once its commit has landed nothing leads to them, so they
//! are recorded before it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::state::State;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    files: BTreeSet<String>,
}

pub async fn load(state: &State, key: &str) -> Result<BTreeSet<String>> {
    Ok(state.load::<Record>(key).await?.unwrap_or_default().files)
}

pub async fn add(state: &State, key: &str, more: &[String]) -> Result<()> {
    let mut files = load(state, key).await?;
    files.extend(more.iter().cloned());
    state.save(key, &Record { files }).await
}
