//! A table whose metadata kills the function that reads it must not take every other table down with it.
//!
//! An invocation notes that it is reading before it does. The next one, on finding that note, reads one table at a time
//! and names each. The one after that knows which to leave out.

use lakesweep_core::Result;
use serde::{Deserialize, Serialize};

use crate::Context;

#[derive(Default, Serialize, Deserialize)]
#[serde(tag = "reading", rename_all = "snake_case")]
pub enum Underway {
    #[default]
    Nothing,
    Several,
    One {
        table: String,
    },
}

/// Invocations that run at the same time work on different tables, so each asking table has a note of its own.
fn key(ctx: &Context, asker: &str) -> String {
    ctx.work_key(asker, "reading.json")
}

impl Underway {
    /// What the last invocation was reading when it died.
    pub async fn load(ctx: &Context, asker: &str) -> Result<Self> {
        Ok(ctx.state.load(&key(ctx, asker)).await?.unwrap_or_default())
    }

    pub async fn save(&self, ctx: &Context, asker: &str) -> Result<()> {
        ctx.state.save(&key(ctx, asker), self).await
    }
}
