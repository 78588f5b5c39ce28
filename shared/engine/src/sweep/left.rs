//! Aged files that retention has dropped from a table, and that lie outside its location, where nothing is deleted.
//! Once their history has expired, only this record lets an audit find them.

use std::collections::BTreeSet;

use lakesweep_core::{Location, Result};
use serde::{Deserialize, Serialize};

use crate::State;
use crate::state::digest;

#[derive(Default, Serialize, Deserialize)]
pub struct LeftOutside {
    pub files: BTreeSet<String>,
}

fn key(root: &Location) -> String {
    format!("tables/{}-left.json", digest(&[&root.to_string()]))
}

impl LeftOutside {
    pub async fn load(state: &State, root: &Location) -> Result<Self> {
        Ok(state.load(&key(root)).await?.unwrap_or_default())
    }

    /// Notes those of the dropped `files` that lie outside `root`.
    pub async fn note(state: &State, root: &Location, files: &[String]) -> Result<()> {
        let mut outside = files.iter().filter(|file| root.relative(file).is_none()).cloned().peekable();
        if outside.peek().is_none() {
            return Ok(());
        }
        let mut left = Self::load(state, root).await?;
        left.files.extend(outside);
        state.save(&key(root), &left).await
    }
}
