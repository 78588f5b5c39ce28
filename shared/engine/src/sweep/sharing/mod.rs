//! Files in one table's location that another table needs: a shallow clone's, imported ones, those under an earlier data
//! path, and Hive partitions that point there.
//!
//! The [`Index`] says which folders outside its own each table of the catalog and the policy points into. Only the
//! tables that point into a location are then read for the very files.

mod crashes;
mod index;
mod loan;
mod reach;
mod references;

use std::collections::HashMap;
use std::sync::Arc;

use lakesweep_core::{Deadline, Location, Result, Step};
use tokio::sync::Mutex;

use self::index::Index;
pub use self::loan::Lent;
use self::loan::Loan;
pub use self::reach::list_catalogs;
pub use self::references::{Extent, Inquiry, Reading, Visit, read};
use super::overlap::Neighbours;
use crate::{Context, State};

#[derive(Default)]
pub struct Sharing {
    index: Mutex<Index>,
    /// By the location that lends, and the table that borrows.
    loans: Mutex<HashMap<(Location, String), Arc<Loan>>>,
}

impl Sharing {
    /// For a deployed run, whose invocations pass the index on through `state`.
    pub fn across_invocations() -> Self {
        Self { index: Mutex::new(Index::across_invocations()), ..Self::default() }
    }

    /// Brings the index up to date for every table but the one that asks.
    pub async fn update(&self, ctx: &Context, table: &str, deadline: Deadline) -> Result<Step> {
        Box::pin(self.index.lock().await.update(ctx, table, deadline)).await
    }

    /// What other tables need below `root`, after an [`Sharing::update`]. Those that the index knows to point there are
    /// asked at every call whether they have changed.
    pub async fn lent(&self, ctx: &Context, table: &str, root: &Location) -> Result<Lent> {
        let root = root.canonical();
        let mut borrowers = self.index.lock().await.pointing_into(&root)?;
        borrowers.retain(|borrower| borrower.table.name != table);
        let mut loans = Vec::new();
        for borrower in borrowers {
            let key = (root.clone(), borrower.table.name.clone());
            let earlier = self.loans.lock().await.remove(&key);
            let loan = Box::pin(Loan::read(ctx, &root, &borrower, earlier)).await?;
            self.loans.lock().await.insert(key, loan.clone());
            loans.push(loan);
        }
        Ok(Lent(loans))
    }

    /// [`Sharing::update`], then [`Sharing::lent`].
    pub async fn survey(&self, ctx: &Context, table: &str, root: &Location, deadline: Deadline) -> Result<Step<Lent>> {
        if self.update(ctx, table, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        self.lent(ctx, table, root).await.map(Step::Done)
    }

    /// [`Sharing::survey`] for work that cannot pause.
    pub async fn lent_now(&self, ctx: &Context, table: &str, root: &Location) -> Result<Lent> {
        let _ = self.update(ctx, table, Deadline::NEVER).await?;
        self.lent(ctx, table, root).await
    }

    /// Refuses if another table writes its new files at, above or below `root`, where they would pass for orphans.
    pub async fn check_no_writer(&self, ctx: &Context, table: &str, root: &Location) -> Result<()> {
        let _ = self.update(ctx, table, Deadline::NEVER).await?;
        let mut writers = Neighbours::default();
        self.index.lock().await.for_each_writer(|name, place| writers.add(name, place));
        Ok(writers.check(table, root)?)
    }

    /// A warning for each table that could not be read.
    pub async fn warnings(&self) -> Vec<String> {
        self.index.lock().await.warnings()
    }

    /// [`Sharing::warnings`] of a deployed run.
    pub async fn warnings_of_run(state: &State, run: &str) -> Result<Vec<String>> {
        Ok(Index::of_run(state, run).await?.warnings())
    }
}
