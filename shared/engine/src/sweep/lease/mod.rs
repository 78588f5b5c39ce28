//! One run at a time on a table. A run takes the table's lease, in `state`, before it changes anything there.

mod local;
mod remote;

use std::collections::HashMap;
use std::sync::Arc;

use lakesweep_core::storage::remove_drafts;
use lakesweep_core::{Error, Result, Table};
use parking_lot::Mutex;

use self::local::FileLock;
use self::remote::RemoteLease;
use crate::Context;
use crate::state::digest;

enum Attempt<T> {
    /// `abandoned` says that its last holder never gave it back.
    Taken { lease: T, abandoned: bool },
    /// With the holder's run.
    Busy(String),
}

enum Lease {
    Local(FileLock),
    Remote(RemoteLease),
    /// Another run had it. That is remembered, so that the table's later stages do not wait again.
    Refused(String),
}

/// The leases of one run, by the table's name. One that is dropped and not released is left to lapse.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<String, Arc<Lease>>>);

impl<T> Attempt<T> {
    async fn settle(self, table: &Table, wrap: fn(T) -> Lease) -> Lease {
        match self {
            Self::Taken { lease, abandoned } => {
                if abandoned && let Ok(root) = table.location() {
                    remove_drafts(root).await;
                }
                wrap(lease)
            }
            Self::Busy(run) => Lease::Refused(run),
        }
    }
}

async fn take(ctx: &Context, table: &Table) -> Result<Lease> {
    // By location, so that a table has one lease whatever it is called.
    let place = table.location().map_or_else(|_| table.name.clone(), |root| root.canonical().to_string());
    let at = ctx.state.root.join(&format!("leases/{}.json", digest(&[&place])));
    Ok(if at.is_local() {
        FileLock::take(&at, &ctx.run)?.settle(table, Lease::Local).await
    } else {
        RemoteLease::take(&ctx.state, at, &ctx.run).await?.settle(table, Lease::Remote).await
    })
}

fn busy(run: &str) -> Error {
    Error::Skipped(format!("another run ({run}) is working on it"))
}

impl Leases {
    /// Takes the table's lease or, if this run has it, makes sure that it still does. A dry run needs none.
    pub async fn hold(&self, ctx: &Context, table: &Table) -> Result<()> {
        if ctx.dry_run {
            return Ok(());
        }
        if !self.0.lock().contains_key(&table.name) {
            let lease = Arc::new(take(ctx, table).await?);
            self.0.lock().insert(table.name.clone(), lease);
        }
        self.confirm(&table.name).await
    }

    /// Makes sure that a lease which this run has taken is still its own.
    pub async fn confirm(&self, table: &str) -> Result<()> {
        let lease = self.0.lock().get(table).cloned();
        match lease.as_deref() {
            Some(Lease::Local(_)) => Ok(()),
            Some(Lease::Remote(lease)) => lease.confirm().await,
            Some(Lease::Refused(run)) => Err(busy(run)),
            None => Err(Error::Failed("this run has not taken the table's lease".into())),
        }
    }

    /// A lease that cannot be given back lapses, so that is no failure.
    pub async fn release(&self, table: &str) {
        let lease = self.0.lock().remove(table);
        let released = match lease.as_deref() {
            Some(Lease::Local(lock)) => lock.release(),
            Some(Lease::Remote(lease)) => lease.release().await,
            Some(Lease::Refused(_)) | None => Ok(()),
        };
        if let Err(error) = released {
            tracing::warn!(table, %error, "the lease was not given back, and will lapse");
        }
    }
}
