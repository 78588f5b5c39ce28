//! The one switch that stops all deletion. It is looked at before every commit, statement and chunk of deletions.

use jiff::Timestamp;
use lakesweep_core::{Error, Result, clock};
use serde::{Deserialize, Serialize};

use crate::State;

const KEY: &str = "stop.json";

/// Any object at the key stops deletion, unless it says otherwise: in a hurry, an empty file will do.
#[derive(Debug, Serialize, Deserialize)]
pub struct Switch {
    pub stopped: bool,
    pub since: Option<Timestamp>,
    pub reason: Option<String>,
}

impl Switch {
    pub async fn read(state: &State) -> Result<Self> {
        let bytes = state.storage().get(&state.root.join(KEY), None).await?;
        let said = bytes.as_deref().and_then(|bytes| serde_json::from_slice(bytes).ok());
        Ok(said.unwrap_or(Self { stopped: bytes.is_some(), since: None, reason: None }))
    }

    pub async fn set(state: &State, stopped: bool, reason: Option<String>) -> Result<Self> {
        let switch = Self { stopped, since: Some(clock::now()), reason };
        state.save(KEY, &switch).await.map(|()| switch)
    }

    pub fn notice(&self) -> Option<String> {
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        self.stopped.then(|| format!("the stop switch is on{reason}; `lakesweep resume` turns it off"))
    }
}

pub async fn check(state: &State) -> Result<()> {
    if state.ignores_switch() {
        return Ok(());
    }
    Switch::read(state).await?.notice().map_or(Ok(()), |notice| Err(Error::Skipped(notice)))
}
