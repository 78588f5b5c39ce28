//! Everything that a step works with. Clock, storage and catalog are passed in, so tests can replace each.

use std::sync::Arc;

use jiff::Timestamp;
use lakesweep_core::catalog::Catalog;
use lakesweep_core::policy::Policy;
use lakesweep_core::{Error, Refusal, Result, Storage, Table};

use crate::State;
use crate::erasure_request::Request;
use crate::state::digest;
use crate::sweep::lease::Leases;
use crate::sweep::overlap::Neighbours;
use crate::sweep::review::Review;
use crate::sweep::sharing::Sharing;
use crate::table::{Formats, Rewritable};
use crate::tasks::Tasks;

#[derive(Clone)]
pub struct Context {
    pub policy: Arc<Policy>,
    pub storage: Arc<dyn Storage>,
    /// All of the policy's catalogs.
    pub catalog: Option<Arc<dyn Catalog>>,
    pub formats: Formats,
    pub state: State,
    pub neighbours: Arc<Neighbours>,
    pub sharing: Arc<Sharing>,
    pub leases: Arc<Leases>,
    pub tasks: Arc<Tasks>,
    pub run: String,
    /// The time that every cutoff of the run counts back from.
    pub now: Timestamp,
    pub dry_run: bool,
    pub review: Review,
    /// The open erasure requests.
    pub erasures: Arc<Vec<Request>>,
}

impl Context {
    /// Under review, every table has the native engine, which alone can be held to a list, and nothing is archived.
    pub fn under(self, review: Review) -> Self {
        let mut policy = Policy::clone(&self.policy);
        policy.rules.iter_mut().for_each(|rule| (rule.engine, rule.archive) = (None, None));
        let now = if let Review::Follow(plan) = &review { plan.made } else { self.now };
        Self { policy: Arc::new(policy), now, review, ..self }
    }

    /// The requests that this run is to advance in a table.
    pub fn erasures_in(&self, table: &str) -> impl Iterator<Item = &Request> {
        self.erasures.iter().filter(move |request| self.review.is_off() && request.summary.position_of(table).is_some())
    }

    pub fn erasure_ids(&self) -> Vec<String> {
        self.erasures.iter().map(|request| request.summary.id.clone()).collect()
    }

    /// Comes before a table's files are touched, where the catalogs have not been listed in this process.
    pub async fn admit(&self, table: &Table) -> Result<()> {
        if table.entry.is_some() { self.catalog()?.admit(table).await } else { Ok(()) }
    }

    pub async fn rewritable(&self, table: &Table) -> Result<Box<dyn Rewritable>> {
        if !table.kind.has_history() {
            return Err(Refusal::NotRewritable(format!("a {} table", table.kind)).into());
        }
        self.formats.of(table.kind)?.rewritable(self, table).await
    }

    /// Where in `state` this run keeps its place in the work on a table.
    pub fn work_folder(&self, table: &str) -> String {
        format!("work/{}/{}", self.run, digest(&[table]))
    }

    pub fn work_key(&self, table: &str, name: &str) -> String {
        format!("{}/{name}", self.work_folder(table))
    }

    pub fn catalog(&self) -> Result<&dyn Catalog> {
        self.catalog.as_deref().ok_or_else(|| Error::Policy("the policy has no `catalog`".into()))
    }
}
