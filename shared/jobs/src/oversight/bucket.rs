//! The settings of the buckets that an audit or a check-up comes across.

use std::collections::HashMap;
use std::sync::Arc;

use lakesweep_core::storage::Bucket;
use lakesweep_core::{Cause, Error, Location, Result, Storage};
use lakesweep_engine::Context;
use tokio::sync::Mutex;

/// What was being done, and why it failed.
type Failure = (String, Cause);

/// Asks about each bucket once. A failure is remembered too.
pub struct Buckets {
    storage: Arc<dyn Storage>,
    known: Mutex<HashMap<String, Result<Arc<Bucket>, Failure>>>,
}

impl Buckets {
    pub fn new(ctx: &Context) -> Self {
        Self { storage: ctx.storage.clone(), known: Mutex::default() }
    }

    /// Local disk and a table bucket have no settings that we could read.
    pub async fn of(&self, place: &Location) -> Result<Arc<Bucket>> {
        let Some(name) = place.bucket().filter(|_| !place.is_table_bucket()) else { return Ok(Arc::default()) };
        let mut known = self.known.lock().await;
        if !known.contains_key(name) {
            let answer = match self.storage.bucket(place).await {
                Err(Error::Request { action, cause }) => Err((action, cause)),
                answer => Ok(Arc::new(answer?)),
            };
            known.insert(name.to_owned(), answer);
        }
        known[name].clone().map_err(|(action, cause)| Error::request(action, cause))
    }
}
