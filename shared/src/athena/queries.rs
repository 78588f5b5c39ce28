//! Sends one table's statements, one at a time, and says how each has ended.

use lakesweep_backends::{Athena, QueryState};
use lakesweep_core::{Error, Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::state::digest;
use serde::{Deserialize, Serialize};

use super::Turn;

/// How often a statement is sent again after a commit conflict, or another error that Athena calls passing.
const STUMBLES: u32 = 4;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Queries {
    pub running: Option<String>,
    /// How many have ended. It tells a statement that is meant to run again from one that is only sent again.
    ended: u32,
    /// How many have stopped short because Athena does only so much in one.
    pub rounds: u32,
    stumbles: u32,
}

pub enum Ending {
    NotYet(String),
    Succeeded,
    /// The same statement is to be sent again.
    RoundOver,
    Failed(String),
}

impl Queries {
    pub async fn send(&mut self, ctx: &Context, table: &Table, sql: &str) -> Result<Turn> {
        let token = digest(&[&ctx.state.root.to_string(), &ctx.run, &table.name, &self.ended.to_string(), sql]);
        let (athena, database) = (Athena::connect().await, &table.entry()?.database);
        let id = athena.start(&ctx.policy.athena, database, sql, &format!("lakesweep-{token}")).await?;
        tracing::info!(table = table.name, query = id, sql, "started a query");
        Ok(Turn::Wait(self.running.insert(id).clone()))
    }

    /// `statement` is the one that may take several rounds.
    pub async fn collect(&mut self, ctx: &Context, statement: &str) -> Result<Ending> {
        let id = self.running.clone().unwrap_or_default();
        let state = Athena::connect().await.state(&id).await?;
        if state != QueryState::Running {
            (self.running, self.ended) = (None, self.ended + 1);
        }
        Ok(match state {
            QueryState::Running => Ending::NotYet(id),
            QueryState::Succeeded => Ending::Succeeded,
            QueryState::MoreRunsNeeded(message) => {
                self.rounds += 1;
                if self.rounds < ctx.policy.athena.max_rounds {
                    return Ok(Ending::RoundOver);
                }
                let rounds = self.rounds;
                Ending::Failed(format!(
                    "{statement} is unfinished after {rounds} rounds (`athena.max_rounds`): {message}"
                ))
            }
            QueryState::Stumbled(message) if self.stumbles < STUMBLES => {
                self.stumbles += 1;
                return Err(Error::RetryLater(message));
            }
            QueryState::Stumbled(message) | QueryState::Failed(message) => Ending::Failed(format!("Athena: {message}")),
        })
    }
}
