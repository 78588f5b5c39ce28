//! Adds up the fates of a table's files, by what pins them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use lakesweep_core::Tally;
use lakesweep_engine::Context;
use lakesweep_engine::table::calendar::{Day, date, day_of};
use lakesweep_engine::table::holdings::{End, Pin};

use super::report::{Holding, Oldest};
use super::schedule::Fate;

/// A file's first day, and whether that is only when it was written.
pub type Since = (Day, bool);

struct Sum {
    tally: Tally,
    overdue: Tally,
    since: Since,
    due: Option<Timestamp>,
    oldest_gone: End,
    overdue_gone: Option<End>,
}

pub struct Ledger<'a> {
    ctx: &'a Context,
    hold: Option<&'a str>,
    sums: BTreeMap<(Pin, Option<&'a str>), Sum>,
}

impl<'a> Ledger<'a> {
    pub fn new(ctx: &'a Context, hold: Option<&'a str>) -> Self {
        Self { ctx, hold, sums: BTreeMap::new() }
    }

    pub fn add(&mut self, mut fate: Fate<'a>, since: Since, size: u64) {
        if self.hold.is_some() {
            fate = Fate { pin: Pin::Hold, name: self.hold, gone: End::Open("it is under a hold"), ..fate };
        }
        let (tally, overdue) = (Tally::default(), Tally::default());
        let first = Sum { tally, overdue, since, due: None, oldest_gone: fate.gone, overdue_gone: None };
        let sum = self.sums.entry((fate.pin, fate.name)).or_insert(first);
        sum.tally += Tally::one(size);
        sum.due = sum.due.into_iter().chain(fate.due).min();
        if since.0 <= sum.since.0 {
            sum.oldest_gone = if since.0 < sum.since.0 { fate.gone } else { sum.oldest_gone.max(fate.gone) };
            sum.since = sum.since.min(since);
        }
        if self.hold.is_none() && fate.due.is_some_and(|due| due <= self.ctx.now) {
            sum.overdue += Tally::one(size);
            sum.overdue_gone = sum.overdue_gone.max(Some(fate.gone));
        }
    }

    /// Takes back the dates that were foreseen for some pins.
    pub fn block(&mut self, blocked: impl Fn(Pin) -> bool) {
        for (_, sum) in self.sums.iter_mut().filter(|((pin, _), _)| *pin != Pin::Hold && blocked(*pin)) {
            sum.oldest_gone = End::Open("runs will not remove it; see the notes");
            sum.overdue_gone = None;
        }
    }

    /// The holdings, oldest first, and the oldest data of them all.
    pub fn close(self) -> (Vec<Holding>, Oldest) {
        let day = |time| date(day_of(time, &self.ctx.policy.timezone));
        let oldest = |(pin, name): (Pin, Option<&str>), since: Since, due: Option<Timestamp>, gone: End| Oldest {
            oldest: Some(date(since.0)),
            oldest_is_write_time: since.1,
            pin: Some(pin),
            pinned_by: name.map(str::to_owned),
            due_by: due.map(day),
            gone_by: gone.time().map(day),
            stays_because: if let End::Open(why) = gone { Some(why) } else { None },
        };
        let gone = |sum: &Sum| sum.overdue_gone.map_or(sum.oldest_gone, |end| end.max(sum.oldest_gone));
        let mut sums: Vec<_> = self.sums.into_iter().collect();
        sums.sort_by_key(|(_, sum)| sum.since);
        let overall = sums.first().map(|(key, first)| {
            let counted = sums.iter().filter(|(_, sum)| sum.since.0 == first.since.0 || sum.overdue.files > 0);
            let last = counted.map(|(_, sum)| gone(sum)).fold(gone(first), End::max);
            oldest(*key, first.since, sums.iter().filter_map(|(_, sum)| sum.due).min(), last)
        });
        let holding = |(key, sum): &(_, Sum)| Holding {
            oldest: oldest(*key, sum.since, sum.due, gone(sum)),
            tally: sum.tally,
            overdue: sum.overdue,
        };
        (sums.iter().map(holding).collect(), overall.unwrap_or_default())
    }
}
