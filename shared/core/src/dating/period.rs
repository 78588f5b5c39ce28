//! Stretches of time, and where they lie against a cutoff.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};

use crate::report::Kept;

const SECOND: i128 = 1_000_000_000;
const HOUR: i128 = 3600 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
    Milli,
    Micro,
    Nano,
}

/// What a time is counted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Utc,
    /// Dates, and timestamps without a zone. They are read in the policy's zone.
    Wall,
    /// Some writer's wall clock, which may be in any zone.
    Unknown,
}

/// From `start` up to but not including `end`, in nanoseconds since 1970 on `clock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    start: i128,
    end: i128,
    pub clock: Clock,
}

fn nanoseconds(time: DateTime) -> i128 {
    time.duration_since(Date::constant(1970, 1, 1).at(0, 0, 0, 0)).as_nanos()
}

fn month_start(months: i64) -> Option<i128> {
    let year = i16::try_from(months.div_euclid(12).checked_add(1970)?).ok()?;
    Some(nanoseconds(Date::new(year, months.rem_euclid(12) as i8 + 1, 1).ok()?.at(0, 0, 0, 0)))
}

impl Unit {
    fn length(self) -> Option<i128> {
        Some(match self {
            Self::Year | Self::Month => return None,
            Self::Day => 24 * HOUR,
            Self::Hour => HOUR,
            Self::Minute => 60 * SECOND,
            Self::Second => SECOND,
            Self::Milli => 1_000_000,
            Self::Micro => 1000,
            Self::Nano => 1,
        })
    }
}

impl Period {
    /// The `count`th year, day, microsecond or other unit since 1970.
    pub fn nth(count: i64, unit: Unit, clock: Clock) -> Option<Self> {
        let (start, end) = match unit.length() {
            Some(length) => (i128::from(count) * length, (i128::from(count) + 1) * length),
            None => {
                let months = if unit == Unit::Year { 12 } else { 1 };
                let first = count.checked_mul(months)?;
                (month_start(first)?, month_start(first.checked_add(months)?)?)
            }
        };
        Some(Self { start, end, clock })
    }

    /// The one unit that begins at `time`.
    pub fn starting(time: DateTime, unit: Unit, clock: Clock) -> Option<Self> {
        let years = i64::from(time.year()) - 1970;
        match unit.length() {
            Some(length) => Some(Self { start: nanoseconds(time), end: nanoseconds(time) + length, clock }),
            None if unit == Unit::Year => Self::nth(years, unit, clock),
            None => Self::nth(years * 12 + i64::from(time.month()) - 1, unit, clock),
        }
    }

    /// An ISO 8601 date or timestamp. One with a time but no offset is on the clock `otherwise`.
    pub fn iso(text: &str, otherwise: Clock) -> Option<Self> {
        let text = text.trim();
        if let Ok(instant) = text.parse::<Timestamp>() {
            return Self::starting(Offset::UTC.to_datetime(instant), Unit::Nano, Clock::Utc);
        }
        let time: DateTime = text.parse().ok()?;
        match text.split_once(['T', 't', ' ']) {
            None => Self::starting(time, Unit::Day, Clock::Wall),
            Some((_, clock)) if clock.len() <= 2 => Self::starting(time, Unit::Hour, otherwise),
            Some((_, clock)) if clock.len() <= 5 => Self::starting(time, Unit::Minute, otherwise),
            Some(_) => Self::starting(time, Unit::Nano, otherwise),
        }
    }

    pub fn on(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    pub fn through(self, last: Self) -> Option<Self> {
        let clock = if self.clock == last.clock { self.clock } else { Clock::Unknown };
        (self.start <= last.start).then_some(Self { start: self.start, end: last.end.max(self.end), clock })
    }
}

/// Ordered by how much it settles: where two pieces of evidence differ, the lesser holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dated {
    Old,
    Recent,
    Null,
    /// Its bounds are old, but they are text, and other text sorts between them too. Only the rows can tell.
    OldBounds,
    Straddles,
    Unreadable,
    /// Nothing says what dates the file holds, or whether some are null.
    Unknown,
}

impl Dated {
    /// For a purpose that deletes nothing, bounds are proof enough.
    pub fn trusting_bounds(self) -> Self {
        if self == Self::OldBounds { Self::Old } else { self }
    }

    /// `None` for what goes.
    pub fn kept(self) -> Option<Kept> {
        Some(match self {
            Self::Old => return None,
            Self::Recent => Kept::Recent,
            Self::Null => Kept::NullDate,
            Self::OldBounds => Kept::UnreadText,
            Self::Straddles => Kept::Straddles,
            Self::Unreadable => Kept::UnreadableDate,
            Self::Unknown => Kept::NoStatistics,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Cutoff {
    pub instant: Timestamp,
    wall: i128,
}

impl Cutoff {
    /// Rounded down to a second. Some writers cut a column's maximum down to a millisecond, and a cutoff inside that
    /// millisecond would take the rows after it.
    pub fn new(instant: Timestamp, zone: &TimeZone) -> Self {
        let instant = Timestamp::from_second(instant.as_millisecond().div_euclid(1000)).unwrap_or(Timestamp::MIN);
        Self { instant, wall: nanoseconds(zone.to_datetime(instant)) }
    }

    pub fn judge(&self, period: Period) -> Dated {
        let utc = self.instant.as_nanosecond();
        let (earliest, latest) = match period.clock {
            Clock::Utc => (utc, utc),
            Clock::Wall => (self.wall, self.wall),
            // Zones run from 12 hours behind UTC to 14 ahead.
            Clock::Unknown => (utc - 12 * HOUR, utc + 14 * HOUR),
        };
        if period.end <= earliest {
            Dated::Old
        } else if period.start >= latest {
            Dated::Recent
        } else {
            Dated::Straddles
        }
    }
}
