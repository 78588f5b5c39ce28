//! The one policy for requests that AWS turns away for a moment: ask again, after growing pauses with jitter.
//!
//! Any passing failure gets a few attempts. Throttling says that the service is there and will serve us later, so it
//! is borne for longer.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;

use crate::clock::Deadline;

pub const ATTEMPTS: u32 = 6;
pub const FIRST_PAUSE: Duration = Duration::from_millis(200);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long one request may be throttled.
const PATIENCE: Duration = Duration::from_secs(90);

/// That of the invocation that a function is serving.
static DEADLINE: Mutex<Deadline> = Mutex::new(Deadline::NEVER);

pub fn wait_no_longer_than(deadline: Deadline) {
    *DEADLINE.lock() = deadline;
}

/// Whoever sets the SDK's own variable has chosen a number of attempts.
pub fn chosen_attempts() -> Option<usize> {
    std::env::var("AWS_MAX_ATTEMPTS").ok()?.trim().parse().ok()
}

pub fn end_of_patience() -> Deadline {
    DEADLINE.lock().at_most(PATIENCE)
}

/// The pauses for throttled work that the SDK cannot send again by itself.
pub fn pauses() -> impl Iterator<Item = Duration> {
    let (end, times) = (end_of_patience(), chosen_attempts().map_or(usize::MAX, |attempts| attempts.saturating_sub(1)));
    let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE / 2);
    let pauses = pauses.with_max_times(times).with_jitter().build().zip(1..);
    pauses.take_while(move |(_, attempt)| *attempt < ATTEMPTS || !end.passed()).map(|(pause, _)| pause)
}
