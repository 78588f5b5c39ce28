//! The wall clock, fresh ids, and deadlines for steps: all that differs between two runs over the same lake.

use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

thread_local! {
    /// When a simulation began, by its own calendar and by tokio's clock.
    static SIMULATED: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
    static IDS: Cell<u64> = const { Cell::new(0) };
}

/// For simulations: on this thread, time now runs from `start` as tokio's clock does, and ids follow a fixed sequence.
pub fn simulate(start: Timestamp) {
    SIMULATED.set(Some((start, Instant::now())));
    IDS.set(0);
}

/// The only source of random names.
#[allow(clippy::disallowed_methods)]
pub fn new_id() -> Uuid {
    match SIMULATED.get() {
        Some(_) => Uuid::new_v5(&Uuid::nil(), &IDS.replace(IDS.get() + 1).to_le_bytes()),
        None => Uuid::new_v4(),
    }
}

/// The only reading of the wall clock. Decisions use the time in the context instead.
#[allow(clippy::disallowed_methods)]
pub fn now() -> Timestamp {
    SIMULATED.get().map_or_else(Timestamp::now, |(start, since)| start + since.elapsed())
}

/// [`now`], as the AWS libraries take it.
pub fn system_now() -> std::time::SystemTime {
    now().try_into().unwrap_or(std::time::UNIX_EPOCH)
}

/// The moment after which a step should save its place and answer "continue".
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn after(duration: Duration) -> Self {
        Self(Instant::now().checked_add(duration))
    }

    /// A deadline that leaves a fifth of the time until `end`, at most 90 seconds, to finish requests and save.
    pub fn ahead_of(end: Timestamp) -> Self {
        let left = Duration::try_from(end.duration_since(now())).unwrap_or_default();
        Self::after(left - (left / 5).min(Duration::from_secs(90)))
    }

    /// This deadline, or one after `duration` if that is sooner.
    pub fn at_most(self, duration: Duration) -> Self {
        Self(self.0.into_iter().chain(Self::after(duration).0).min())
    }

    pub fn is_never(self) -> bool {
        self.0.is_none()
    }

    pub fn passed(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }
}

/// A step's answer. Every call does some work before it looks at its deadline, so a loop of calls ends.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Step<T = ()> {
    Done(T),
    Continue,
}
