//! Reviewed plans: a dry run lists what it would do, and a later run does nothing that the list lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use lakesweep_core::policy::decode_text;
use lakesweep_core::{Error, Location, Result, clock};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::State;
use crate::state::{Format, check_id};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    /// The time before which data goes.
    Cutoff,
    ExpireSnapshot,
    ExpireRef,
    Drop,
    DropPartition,
    Rewrite,
    Delete,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TablePlan {
    /// Set if the plan takes more than `limits.max_drop_percent` allows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drop_percent: Option<f64>,
    pub acts: BTreeMap<Act, BTreeSet<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    /// The time that its cutoffs count back from.
    pub made: Timestamp,
    /// The `state` of the policy that it was made with.
    pub state: Location,
    pub tables: BTreeMap<String, TablePlan>,
}

impl Plan {
    /// `name` is what messages call the file.
    pub fn parse(bytes: &[u8], name: &str, state: &State) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let unusable = |why: String| Error::Usage(format!("the plan {name} cannot be used: {why}"));
        let damaged = |error| unusable(format!("it is damaged, or not from `plan --out` ({error})"));
        let text = decode_text(bytes).map_err(unusable)?;
        let Head { version } = serde_json::from_str(&text).map_err(damaged)?;
        if version > Format::Plan.version() {
            return Err(unusable(format!("a newer lakesweep wrote it (version {version}); upgrade")));
        }
        let plan: Self = serde_json::from_str(&state.unveil(&text)).map_err(damaged)?;
        check_id("plan", &plan.id)?;
        if plan.made > clock::now() {
            return Err(unusable(format!("it was made at {}, which is in the future", plan.made)));
        }
        if plan.state != state.root {
            return Err(unusable(format!("it was made for the state {}, and this is {}", plan.state, state.root)));
        }
        Ok(plan)
    }

    fn key(id: &str) -> Result<String> {
        check_id("plan", id).map(|()| format!("plans/{id}.json"))
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        state.save(&Self::key(&self.id)?, self).await
    }

    pub async fn load(state: &State, id: &str) -> Result<Self> {
        let bytes = state.storage().get(&state.root.join(&Self::key(id)?), None).await?;
        Self::parse(
            &bytes.ok_or_else(|| Error::Usage(format!("there is no plan `{id}` in {}", state.root)))?,
            id,
            state,
        )
    }
}

#[derive(Clone, Default)]
pub enum Review {
    #[default]
    Off,
    Record(Arc<Mutex<BTreeMap<String, TablePlan>>>),
    Follow(Arc<Plan>),
}

impl Review {
    pub fn recording() -> Self {
        Self::Record(Arc::default())
    }

    pub fn is_off(&self) -> bool {
        matches!(self, Self::Off)
    }

    pub fn is_recording(&self) -> bool {
        matches!(self, Self::Record(_))
    }

    pub fn allows(&self, table: &str, act: Act, item: &str) -> bool {
        let Self::Follow(plan) = self else { return true };
        plan.tables.get(table).and_then(|table| table.acts.get(&act)).is_some_and(|items| items.contains(item))
    }

    fn edit(&self, table: &str, edit: impl FnOnce(&mut TablePlan)) {
        if let Self::Record(tables) = self {
            edit(tables.lock().entry(table.to_owned()).or_default());
        }
    }

    pub fn record(&self, table: &str, act: Act, item: &str) {
        self.edit(table, |plan| plan.acts.entry(act).or_default().extend([item.to_owned()]));
    }

    pub fn record_excess(&self, table: &str, percent: f64) {
        self.edit(table, |plan| {
            plan.drop_percent = Some(plan.drop_percent.unwrap_or(0.0).max((percent * 10.0).round() / 10.0))
        });
    }

    /// [`Review::record`], then [`Review::allows`].
    pub fn admits(&self, table: &str, act: Act, item: &str) -> bool {
        self.record(table, act, item);
        self.allows(table, act, item)
    }

    pub fn take_recorded(&self) -> BTreeMap<String, TablePlan> {
        let Self::Record(tables) = self else { return BTreeMap::new() };
        std::mem::take(&mut tables.lock())
    }
}
