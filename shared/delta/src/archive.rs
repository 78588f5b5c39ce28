//! What archiving needs of a Delta table.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use futures::TryStreamExt;
use lakesweep_core::policy::Age;
use lakesweep_core::{Error, Question, Result};
use lakesweep_engine::table::{Answers, Archivable, Archival, SqlType};
use lakesweep_engine::{Approved, Context};
use serde_json::json;

use crate::actions::{Add, File};
use crate::commit::Change;
use crate::dates::Dates;
use crate::log::read_commits;
use crate::table::DeltaTable;

const TIME_UNTIL_ARCHIVED: &str = "delta.timeUntilArchived";

#[async_trait(?Send)]
impl Archivable for DeltaTable {
    fn sql_columns(&self) -> Result<Vec<(String, SqlType)>> {
        Ok(SqlType::of_schema(&self.schema(), "timestamp")?)
    }

    async fn data_files(&self, ctx: &Context, questions: &[Question], visit: Answers<'_>) -> Result<()> {
        let dates =
            questions.iter().map(|question| Dates::new(&self.metadata, question)).collect::<Result<Vec<_>, _>>()?;
        let mut answer =
            |add: Add, _| visit(&self.uri(&add.path)?, dates.iter().map(|dates| dates.judge(&add)).collect());
        self.for_each_live(ctx, &dates, false, &mut answer).await
    }

    fn archival(&self) -> Option<&dyn Archival> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Archival for DeltaTable {
    fn missing_property(&self, days: i64) -> Option<(&'static str, String)> {
        let current = self.property(TIME_UNTIL_ARCHIVED).and_then(|value| value.parse::<Age>().ok());
        (current != Some(Age::days(days))).then(|| (TIME_UNTIL_ARCHIVED, format!("{days} days")))
    }

    /// The rest of the table's metadata is repeated as it is.
    async fn set_property(&self, ctx: &Context, approved: &Approved, key: &str, value: &str) -> Result<()> {
        let metadata = json!(self.metadata.with_property(key, value));
        let change = Change {
            operation: "SET TBLPROPERTIES",
            parameters: json!({"properties": json!({key: value}).to_string()}),
            actions: &|_, emit| emit(("metaData", metadata.clone())),
            conflicts: &|_| Ok(false),
            label: None,
        };
        let landed = self.commit(ctx, approved, change).await?;
        landed.map(drop).ok_or_else(|| Error::Failed(format!("the table's settings changed while {key} was being set")))
    }

    async fn writers_of(
        &self,
        ctx: &Context,
        mut keys: HashSet<String>,
        since_ms: i64,
    ) -> Result<BTreeMap<String, u64>> {
        let mut operations = BTreeMap::new();
        let commits = self.log.commits.values().filter(|commit| commit.modified_ms >= since_ms).cloned().collect();
        let mut commits = read_commits::<File>(&ctx.storage, &self.root, commits);
        while !keys.is_empty()
            && let Some((_, commit)) = commits.try_next().await?
        {
            for add in &commit.adds {
                if self.root.relative(&self.uri(&add.path)?).is_some_and(|key| keys.remove(&*key)) {
                    *operations.entry(commit.operation.clone().unwrap_or_else(|| "unknown".to_owned())).or_default() +=
                        1;
                }
            }
        }
        if !keys.is_empty() {
            *operations.entry("unknown".to_owned()).or_default() += keys.len() as u64;
        }
        Ok(operations)
    }
}
