//! The one loop in which a change is tried again after another writer has come first.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use lakesweep_core::{Error, Result};

/// For a commit that is cheap to make again.
pub const COMMITS: usize = 20;

pub enum Attempt<T = ()> {
    /// The change has landed, or is no longer to be made.
    Settled(T),
    Lost,
}

impl Attempt {
    pub fn with<T>(self, outcome: T) -> Attempt<T> {
        if let Self::Settled(()) = self { Attempt::Settled(outcome) } else { Attempt::Lost }
    }
}

/// Short, because a table with a streaming writer has only brief quiet spells.
pub fn pauses(times: usize) -> impl Iterator<Item = Duration> {
    let pauses =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_max_delay(Duration::from_secs(1));
    pauses.with_max_times(times).with_jitter().build()
}

/// `attempt` is told whether one has been lost before it. `consequence` is what follows if all are, such as "nothing was
/// deleted".
pub async fn until_settled<T>(
    attempts: usize,
    consequence: &str,
    mut attempt: impl AsyncFnMut(bool) -> Result<Attempt<T>>,
) -> Result<T> {
    let (mut pauses, mut is_retry) = (pauses(attempts - 1), false);
    loop {
        if let Attempt::Settled(outcome) = attempt(is_retry).await? {
            return Ok(outcome);
        }
        let spent = || Error::Failed(format!("other writers won {attempts} commits in a row, so {consequence}"));
        tokio::time::sleep(pauses.next().ok_or_else(spent)?).await;
        is_retry = true;
    }
}
