//! The input of an execution.

use lakesweep_core::policy::Pattern;
use lakesweep_core::{Error, Result};
use lakesweep_jobs::discover::Selection;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::deployed::parse_event;
use crate::selftest::Scratch;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Input {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub databases: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<Vec<String>>,
    #[serde(rename = "DatabaseName", skip_serializing_if = "Option::is_none")]
    pub database_name: Option<String>,
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_time: Option<String>,
    /// The id of a reviewed plan in `state`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// The id of a run to undo, in place of sweeping.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// Scratch tables to work on, in place of the policy's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selftest: Option<Scratch>,
    /// The console's default input has one.
    #[serde(rename = "Comment", skip_serializing)]
    pub comment: Option<String>,
}

impl Input {
    pub(super) fn parse(input: Value) -> Result<Self> {
        // Taken for no undo at all, it would start the very sweep that somebody is trying to reverse.
        if input.get("undo").is_some_and(Value::is_null) {
            return Err(Error::Usage("`undo` names no run".into()));
        }
        let input = parse_event::<Option<Self>>("the execution's input", input)?.unwrap_or_default();
        if input.undo.is_none() && (input.partial || input.force) {
            return Err(Error::Usage("`partial` and `force` belong to an `undo`".into()));
        }
        if input.plan.is_some() && (input.undo.is_some() || input.selftest.is_some()) {
            return Err(Error::Usage("`plan` goes with neither `undo` nor `selftest`".into()));
        }
        Ok(input)
    }

    pub(super) fn selection(&self) -> Result<Selection> {
        if let Some(scratch) = &self.selftest {
            return scratch.selection();
        }
        let databases = self.databases.iter().flatten().chain(&self.database_name);
        let names =
            databases.map(|database| format!("{}.*", database.trim())).chain(self.tables.iter().flatten().cloned());
        let patterns: Vec<Pattern> = names.map(|name| name.parse().map_err(Error::Usage)).collect::<Result<_>>()?;
        if patterns.is_empty() && (self.databases.is_some() || self.tables.is_some()) {
            return Err(Error::Usage(
                "`databases` and `tables` name nothing; leave them out to sweep every table".into(),
            ));
        }
        Ok(Selection(patterns))
    }
}
