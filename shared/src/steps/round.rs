//! A round of a deployed run: first the tasks that large tables have handed out, then the batches that wait for them.
//!
//! The two never run at once, so `max_concurrency` bounds the whole run.

use lakesweep_core::Result;
use lakesweep_engine::State;
use lakesweep_engine::state::{digest, encode};
use lakesweep_engine::tasks::Handout;
use lakesweep_jobs::stage::Stage;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::batch::Batch;
use super::list_tables::item;

pub(super) struct Waiting {
    pub index: usize,
    pub batch: Batch,
    pub handout: Handout,
}

/// A file that a Map reads its items from.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Items {
    bucket: Option<String>,
    key: String,
}

#[derive(Serialize)]
pub struct Round {
    tasks: Items,
    items: Items,
}

impl Items {
    fn at(state: &State, key: &str) -> Self {
        let at = state.root.join(key);
        Self { bucket: at.bucket().map(str::to_owned), key: at.key().to_owned() }
    }
}

impl Round {
    /// `None` if no batch waits, or if the same ones wait as before the `last` round, whose children must have failed.
    pub(super) async fn after(last: &Items, state: &State, run: &str, waiting: &[Waiting]) -> Result<Option<Self>> {
        let names: Vec<_> = waiting.iter().flat_map(|own| own.handout.names()).collect();
        let folder = format!("work/{run}/rounds/{}", digest(&[&names.concat()]));
        let (tasks_key, items_key) = (format!("{folder}/tasks.json"), format!("{folder}/items.json"));
        let round = Self { tasks: Items::at(state, &tasks_key), items: Items::at(state, &items_key) };
        if waiting.is_empty() || round.items == *last {
            return Ok(None);
        }
        let tasks: Vec<Value> = names.iter().map(|task| json!({"run": run, "task": task})).collect();
        let resumed = |own: &Waiting| item(run, own.index, &own.batch.targets, &[Stage::Rewrite, Stage::Archive]);
        let items: Vec<Value> = waiting.iter().map(resumed).collect();
        let write = async |key, items: Vec<Value>| state.storage().write(&state.root.join(key), encode(&items)?).await;
        tokio::try_join!(write(&tasks_key, tasks), write(&items_key, items))?;
        Ok(Some(round))
    }
}
