//! The days that a file's rows fall on.
//!
//! They are found by asking retention's own question at other cutoffs, so an audit never reads a date differently
//! from the step that it checks.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use lakesweep_core::dating::{Basis, Cutoff};
use lakesweep_core::{Dated, Question, Refusal};

/// Days since 1970, in the policy's zone.
pub type Day = i32;

const EPOCH: Date = Date::constant(1970, 1, 1);
/// As far ahead as anything is foreseen.
pub const CENTURY: SignedDuration = SignedDuration::from_hours(100 * 366 * 24);
const DAYS: RangeInclusive<i64> = -1_000_000..=2_900_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: Day,
    /// The day after the last.
    pub end: Day,
    /// Whether retention then takes the whole file. It does not if some dates are null, or may be.
    pub whole: bool,
}

/// A span, or the verdict that says why there is none.
pub type Dating = Result<Span, Dated>;

/// For files that may belong to either of two partitions.
pub fn either(one: Dating, other: Dating) -> Dating {
    let (one, other) = (one?, other?);
    Ok(Span { first: one.first.min(other.first), end: one.end.max(other.end), whole: one.whole && other.whole })
}

pub fn date(day: Day) -> Date {
    EPOCH.checked_add(SignedDuration::from_hours(24 * i64::from(day))).unwrap_or(Date::MAX)
}

pub fn day_of(time: Timestamp, zone: &TimeZone) -> Day {
    (zone.to_datetime(time).date().duration_since(EPOCH).as_hours() / 24) as Day
}

pub fn midnight(day: Day, zone: &TimeZone) -> Timestamp {
    zone.to_timestamp(date(day).at(0, 0, 0, 0)).unwrap_or(Timestamp::MAX)
}

pub fn instant(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or(if ms < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// The least number in `range` for which `holds`, which stays true from there on. The nearer `guess`, the fewer calls.
pub fn least(range: RangeInclusive<i64>, guess: i64, mut holds: impl FnMut(i64) -> bool) -> Option<i64> {
    let (mut no, mut yes) = (range.start() - 1, range.end() + 1);
    let (mut probe, mut stride) = (guess.clamp(*range.start(), *range.end()), 1i64);
    while yes - no > 1 {
        let next = if holds(probe) {
            yes = probe;
            probe.saturating_sub(stride)
        } else {
            no = probe;
            probe.saturating_add(stride)
        };
        stride = stride.saturating_mul(2);
        probe = if no < next && next < yes { next } else { no.midpoint(yes) };
    }
    range.contains(&yes).then_some(yes)
}

/// The first full hour, from `start` on and within a century, at which `holds`.
pub fn first_hour(start: Timestamp, mut holds: impl FnMut(Timestamp) -> bool) -> Option<Timestamp> {
    let (hour, at) = (start.as_second().div_euclid(3600), |hour: i64| instant(hour * 3_600_000));
    least(hour..=hour + CENTURY.as_hours(), hour, |hour| holds(at(hour))).map(at)
}

type Make<J> = Box<dyn Fn(&Question) -> Result<J, Refusal> + Send>;

/// `J` judges files against one cutoff.
pub struct Calendar<J> {
    basis: Basis,
    zone: TimeZone,
    make: Make<J>,
    judges: HashMap<Day, Option<J>>,
    /// Files that follow each other have similar dates.
    last: Span,
}

impl<J> Calendar<J> {
    pub fn new(
        basis: &Basis,
        zone: &TimeZone,
        make: impl Fn(&Question) -> Result<J, Refusal> + Send + 'static,
    ) -> Result<Self, Refusal> {
        let (basis, zone, last) = (basis.clone(), zone.clone(), Span { first: 0, end: 0, whole: true });
        let calendar = Self { basis, zone, make: Box::new(make), judges: HashMap::new(), last };
        calendar.any_judge().map(|_| calendar)
    }

    pub fn any_judge(&self) -> Result<J, Refusal> {
        (self.make)(&Question { basis: self.basis.clone(), cutoff: Cutoff::new(Timestamp::UNIX_EPOCH, &self.zone) })
    }

    pub fn date(&mut self, judge: impl Fn(&J) -> Dated) -> Dating {
        let Span { first, end, .. } = self.last;
        let mut at = |day: i64| {
            let found = match self.judges.entry(day as Day) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let cutoff = Cutoff::new(midnight(day as Day, &self.zone), &self.zone);
                    new.insert((self.make)(&Question { basis: self.basis.clone(), cutoff }).ok())
                }
            };
            found.as_ref().map_or(Dated::Unknown, &judge).trusting_bounds()
        };
        match at(*DAYS.start()) {
            Dated::Recent => {}
            Dated::Old | Dated::Straddles => return Err(Dated::Unreadable),
            undated => return Err(undated),
        }
        let begun = least(DAYS, i64::from(first) + 1, |day| at(day) != Dated::Recent).unwrap_or(*DAYS.end());
        let guess = begun + i64::from(end - first) - 1;
        let over = least(begun..=*DAYS.end(), guess, |day| !matches!(at(day), Dated::Recent | Dated::Straddles));
        let whole = over.is_some_and(|day| at(day) == Dated::Old);
        self.last = Span { first: begun as Day - 1, end: over.unwrap_or(*DAYS.end()) as Day, whole };
        Ok(self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use lakesweep_core::dating::{Bound, Column, ColumnType, Reader};

    #[test]
    fn the_search_agrees_with_a_scan_wherever_it_starts() {
        for (answer, guess) in (-12..=12).flat_map(|answer| (-12..=12).map(move |guess| (answer, guess))) {
            let holds = |number| number >= answer;
            assert_eq!(least(-9..=9, guess, holds), (-9..=9).find(|number| holds(*number)), "{answer} from {guess}");
        }
    }

    #[test]
    fn bounds_give_their_own_days_in_any_zone_and_order() {
        let mut random = fastrand::Rng::with_seed(8);
        for zone in ["UTC", "Pacific/Kiritimati", "America/St_Johns"] {
            let make = |question: &Question| {
                Reader::new(&[Column { name: "day".into(), kind: ColumnType::Date }], None, question.cutoff)
            };
            let mut calendar = Calendar::new(&Basis::Modified, &TimeZone::get(zone).unwrap(), make).unwrap();
            for _ in 0..200 {
                let (first, days, nulls) = (random.i32(15_000..30_000), random.i32(1..400), random.i64(0..2));
                let bound = |day: Day| Some(Bound::Number(day.into()));
                let found = calendar.date(|reader| reader.bounds(bound(first), bound(first + days - 1), Some(nulls)));
                assert_eq!(found, Ok(Span { first, end: first + days, whole: nulls == 0 }), "{zone}");
            }
            assert_eq!(calendar.date(|reader| reader.bounds(None, None, None)), Err(Dated::Unknown));
        }
    }
}
