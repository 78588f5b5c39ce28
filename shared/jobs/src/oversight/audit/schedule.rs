//! When the policy wants a file gone, and when it will be. No I/O happens here.
//!
//! A file leaves the table, then its history, then the bucket's versions. Each wait that the policy or the owner has
//! chosen is allowed, and one that never ends is not.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use lakesweep_core::policy::{Age, Engine};
use lakesweep_core::{Kind, Terms};
use lakesweep_engine::Context;
use lakesweep_engine::table::calendar::{Day, Span, first_hour, midnight};
use lakesweep_engine::table::holdings::{End, Holdings, Keeper, NO_SNAPSHOTS, Pin, later};

/// The time between two runs, and the most that S3 rounds a lifecycle rule's days up by.
const DAY: SignedDuration = SignedDuration::from_hours(24);

const NO_RETENTION: End = End::Open("the policy has no `retention` for the table");
const NOT_WHOLE: End =
    End::Open("its file also has null or unknown dates, so it is never dropped whole; set `retention.rows: true`");
const NO_ORPHANS: End = End::Open("no `orphans` section deletes it");
const HIDDEN: End = End::Open("a file under a name that starts with `_` or `.` is never an orphan; delete it by hand");
const NO_PARTITION: End = End::Open("it is in no partition that the catalog lists; add the partition, or delete it");
const NO_LIFECYCLE: End = End::Open("the bucket is versioned, and no lifecycle rule expires its noncurrent versions");

/// Where a file is on its way out.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Live { reference: Option<&'a Keeper> },
    History { snapshot: Option<&'a Keeper>, reference: Option<&'a Keeper> },
    Orphan { written: Timestamp, hidden_name: bool },
    Noncurrent { hidden: Timestamp },
}

pub struct Fate<'a> {
    pub pin: Pin,
    pub name: Option<&'a str>,
    /// When it should have left this place, grace included. `None` if the policy lets it stay.
    pub due: Option<Timestamp>,
    pub gone: End,
}

pub struct Schedule<'a> {
    ctx: &'a Context,
    terms: &'a Terms,
    holdings: &'a Holdings,
    has_history: bool,
    grace: SignedDuration,
    aged: HashMap<Day, Option<Timestamp>>,
}

impl<'a> Schedule<'a> {
    pub fn new(ctx: &'a Context, kind: Kind, terms: &'a Terms, holdings: &'a Holdings, grace: &Age) -> Self {
        let grace = ctx.now.duration_since(grace.before(ctx.now, &ctx.policy.timezone));
        let has_history = kind.has_history();
        Self { ctx, terms, holdings, has_history, grace, aged: HashMap::new() }
    }

    /// `versions` is how long the file's noncurrent version lasts, or `None` if nothing expires it.
    pub fn fate(&mut self, place: Place<'a>, span: Span, versions: Option<SignedDuration>) -> Fate<'a> {
        // Nothing says which day of its partition a Hive row is from, so there the last counts.
        let aged = self.aged(if self.has_history { span.first + 1 } else { span.end });
        let retired = aged.map(|aged| later(aged, self.holdings.history.unwrap_or_default()));
        let retired = retired.map(|time| later(time, self.deferral()));
        let (pin, name, due, deleted) = match place {
            Place::Live { reference } => {
                let leaves = self.leaves(span);
                let leaves = self.next_run(leaves);
                let expires = if self.has_history { self.expires(leaves, reference) } else { leaves };
                (Pin::Live, None, aged, expires)
            }
            Place::History { snapshot, reference } => {
                let ends = reference.into_iter().chain(snapshot).map(|keeper| keeper.until);
                let until = reference.map(|named| named.until).filter(|end| end.time().is_none()).or(ends.max());
                let until = until.unwrap_or(NO_SNAPSHOTS);
                let due = earlier(retired, until.plus(self.deferral()).time());
                let pin = reference.map_or(Pin::Snapshot, |named| named.pin);
                (pin, reference.and_then(|named| named.name.as_deref()), due, self.deleted(until))
            }
            Place::Orphan { written, hidden_name } => {
                let swept = if hidden_name { HIDDEN } else { self.swept(written) };
                (Pin::Orphan, None, earlier(retired, swept.time()), self.next_run(swept))
            }
            Place::Noncurrent { hidden } => {
                let deletes = self.terms.retention.is_some() || self.terms.snapshots.is_some();
                let due = earlier(retired, (deletes || self.terms.orphans.is_some()).then_some(hidden));
                // Grace is time to catch up, and without a lifecycle rule nothing will.
                let due = due.map(|time| versions.map_or(time, |wait| later(time, wait + self.grace)));
                let gone = versions.map_or(NO_LIFECYCLE, |wait| End::At(later(hidden, wait).max(self.ctx.now)));
                return Fate { pin: Pin::NoncurrentVersion, name: None, due, gone };
            }
        };
        let gone = deleted.time().map_or(deleted, |_| versions.map_or(NO_LIFECYCLE, |wait| deleted.plus(wait)));
        Fate { pin, name, due: due.map(|time| later(time, self.grace)), gone }
    }

    pub fn is_droppable(&mut self, span: Span) -> bool {
        span.whole && self.aged(span.end).is_some_and(|time| time <= self.ctx.now)
    }

    /// When everything before `day` is past its retention, and past every `keep_at_least`.
    fn aged(&mut self, day: Day) -> Option<Timestamp> {
        let (retention, zone) = (self.terms.retention.as_ref()?, &self.ctx.policy.timezone);
        *self.aged.entry(day).or_insert_with(|| {
            let edge = midnight(day, zone);
            first_hour(edge, |time| {
                let free = self.terms.keep_at_least.iter().all(|least| least.before(time, zone) >= edge);
                free && retention.question(time, zone).cutoff.instant >= edge
            })
        })
    }

    fn leaves(&mut self, span: Span) -> End {
        let Some(retention) = &self.terms.retention else { return NO_RETENTION };
        let day = match retention.rows && self.has_history {
            true => span.first + 1,
            false if span.whole => span.end,
            false => return NOT_WHOLE,
        };
        self.aged(day).map_or(End::Open("its retention runs for over a century"), End::At)
    }

    fn next_run(&self, due: End) -> End {
        due.max(End::At(self.ctx.now)).plus(DAY)
    }

    /// When a file that leaves the table at `leaves` is deleted.
    fn expires(&self, leaves: End, reference: Option<&Keeper>) -> End {
        if leaves.time().is_none() {
            return leaves;
        }
        let until = self.holdings.history.map_or(NO_SNAPSHOTS, |history| leaves.plus(history));
        self.deleted(reference.map_or(until, |named| named.until.max(until)))
    }

    /// When a file is deleted whose history may expire from `until` on.
    fn deleted(&self, until: End) -> End {
        let defers = self.terms.snapshots.as_ref().is_some_and(|snapshots| !snapshots.delete_files);
        if defers && self.terms.orphans.is_none() { NO_ORPHANS } else { self.next_run(until).plus(self.deferral()) }
    }

    /// How long `delete_files: false` leaves an expired file to the orphan pass.
    fn deferral(&self) -> SignedDuration {
        let defers = self.terms.snapshots.as_ref().is_some_and(|snapshots| !snapshots.delete_files);
        if defers { self.orphan_age() + self.listing_interval().max(DAY) } else { SignedDuration::ZERO }
    }

    fn orphan_age(&self) -> SignedDuration {
        let (now, zone) = (self.ctx.now, &self.ctx.policy.timezone);
        let own = self.terms.orphans.as_ref().map(|orphans| now.duration_since(orphans.cutoff(now, zone)));
        own.max(self.holdings.history.filter(|_| self.terms.engine == Engine::Athena)).unwrap_or_default()
    }

    fn listing_interval(&self) -> SignedDuration {
        let every = self.terms.orphans.as_ref().and_then(|orphans| orphans.every.as_ref());
        SignedDuration::from_millis(every.map_or(0, Age::longest_ms))
    }

    /// When an orphan pass may first take a file. An old file may have become an orphan only since the last pass.
    fn swept(&self, written: Timestamp) -> End {
        if self.terms.orphans.is_none() {
            return if self.has_history { NO_ORPHANS } else { NO_PARTITION };
        }
        let next_pass = self.holdings.record.listed.map(|last| later(last, self.listing_interval()));
        End::At(later(written, self.orphan_age()).max(next_pass.unwrap_or(Timestamp::MIN)))
    }
}

/// How long a noncurrent version lasts under a lifecycle rule of `days`.
pub fn lifetime(days: i32) -> SignedDuration {
    DAY * days.saturating_add(1)
}

fn earlier(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}
