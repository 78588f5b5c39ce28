//! What a job is given by whoever runs it: a deadline, and the places where it stopped at the last one.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lakesweep_core::{Deadline, Result, Step, Table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::state::digest;
use crate::{Context, State};

/// The places that one job has saved and not yet finished with, by their key, each with a digest of its premise.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Places(Mutex<BTreeMap<String, String>>);

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub deadline: Deadline,
    places: &'a Places,
}

/// Where a part of a job keeps its progress between invocations.
pub struct Place<'a> {
    places: &'a Places,
    state: &'a State,
    key: String,
    premise: String,
}

impl Places {
    pub fn until(&self, deadline: Deadline) -> Runner<'_> {
        Runner { deadline, places: self }
    }

    fn saved(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Runner<'a> {
    /// `premise` is what the progress depends on, such as a section of the policy. If that changes, the part starts afresh.
    pub fn place(self, ctx: &'a Context, table: &Table, name: &str, premise: &str) -> Place<'a> {
        let key = ctx.work_key(&table.name, &format!("{name}.json"));
        Place { places: self.places, state: &ctx.state, key, premise: digest(&[premise]) }
    }
}

impl Place<'_> {
    pub fn is_saved(&self) -> bool {
        self.places.saved().get(&self.key) == Some(&self.premise)
    }

    pub async fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        if self.is_saved() { self.state.require(&self.key).await.map(Some) } else { Ok(None) }
    }

    /// Saves the progress if `step` is a pause, and answers with `step`.
    pub async fn leave<T>(self, step: Step<T>, progress: &(impl Serialize + Sync)) -> Result<Step<T>> {
        if matches!(step, Step::Continue) {
            self.state.save(&self.key, progress).await?;
            self.places.saved().insert(self.key, self.premise);
        } else {
            self.places.saved().remove(&self.key);
        }
        Ok(step)
    }
}
