//! Ages as people type them, and the cutoffs that they stand for.

use std::fmt;
use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::Deserialize;

pub const DAY_MS: i64 = 86_400_000;
const LONGEST_DAYS: i64 = 1000 * 366;

/// A length of time. Months and days are calendar units; seconds are exact.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Age {
    months: i64,
    days: i64,
    seconds: i64,
}

/// Which end of the day that lies exactly one age back is the cutoff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DayEdge {
    #[default]
    StartOfDay,
    EndOfDay,
}

impl Age {
    pub const fn days(days: i64) -> Self {
        Self { months: 0, days, seconds: 0 }
    }

    /// For showing a length that a table property gives in milliseconds.
    pub fn from_ms(ms: i64) -> Self {
        Self { months: 0, days: ms / DAY_MS, seconds: ms % DAY_MS / 1000 }
    }

    /// The length with the shortest months and with days of 24 hours.
    pub fn shortest_ms(&self) -> i64 {
        let days = self.months / 12 * 365 + self.months % 12 * 28 + self.days;
        days * DAY_MS + self.seconds * 1000
    }

    /// The length with months of 31 days, as Delta reads an interval.
    pub fn longest_ms(&self) -> i64 {
        (self.months * 31 + self.days) * DAY_MS + self.seconds * 1000
    }

    /// The length in days, with months of 30 and years of 365.
    pub fn nominal_days(&self) -> i64 {
        self.months / 12 * 365 + self.months % 12 * 30 + self.days + self.seconds / 86_400
    }

    /// Whether this reaches further back than `other` on any day of the year.
    pub fn may_exceed(&self, other: &Self) -> bool {
        let surely_within = self.months <= other.months && self.days <= other.days && self.seconds <= other.seconds;
        let longest_days = self.months / 12 * 366 + self.months % 12 * 31 + self.days;
        !surely_within && longest_days * DAY_MS + self.seconds * 1000 > other.shortest_ms()
    }

    pub fn months_and_days(&self) -> (i64, i64) {
        (self.months, self.days)
    }

    /// Whether this is a whole number of days, and so names a date.
    pub fn is_calendar(&self) -> bool {
        self.seconds == 0 && self.months + self.days > 0
    }

    /// The instant that lies this long before `now`.
    pub fn before(&self, now: Timestamp, zone: &TimeZone) -> Timestamp {
        let earlier = self.span().and_then(|span| now.to_zoned_datetime(zone.clone()).checked_sub(span));
        earlier.map_or(Timestamp::MIN, |earlier| earlier.timestamp())
    }

    /// The cutoff for dated data: a midnight for calendar ages, else the exact instant.
    pub fn cutoff(&self, now: Timestamp, zone: &TimeZone, edge: DayEdge) -> Timestamp {
        if !self.is_calendar() {
            return self.before(now, zone);
        }
        let midnight = || {
            let day = zone.to_datetime(now).date().checked_sub(self.span()?)?;
            let day = if edge == DayEdge::EndOfDay { day.tomorrow()? } else { day };
            day.to_zoned_datetime(zone.clone())
        };
        midnight().map_or(Timestamp::MIN, |midnight| midnight.timestamp())
    }

    fn span(&self) -> Result<Span, jiff::Error> {
        Span::new().try_months(self.months)?.try_days(self.days)?.try_seconds(self.seconds)
    }

    fn add(&mut self, count: &str, unit: &str) -> Result<(), String> {
        let count = i64::from(count.parse::<u32>().map_err(|_| "the number is too large")?);
        match unit {
            "y" | "yr" | "yrs" | "year" | "years" => self.months += count * 12,
            "mo" | "mos" | "mon" | "month" | "months" => self.months += count,
            "w" | "wk" | "wks" | "week" | "weeks" => self.days += count * 7,
            "d" | "day" | "days" => self.days += count,
            "h" | "hr" | "hrs" | "hour" | "hours" => self.seconds += count * 3600,
            "min" | "mins" | "minute" | "minutes" => self.seconds += count * 60,
            "s" | "sec" | "secs" | "second" | "seconds" => self.seconds += count,
            "" => return Err(format!("it has no unit; write {count}d for days or {count}h for hours")),
            "m" => return Err(format!("`m` could be minutes or months; write {count}min or {count}mo")),
            _ => return Err(format!("`{unit}` is not a unit; use s, min, h, d, w, mo or y")),
        }
        if self.months * 31 + self.days + self.seconds / 86_400 > LONGEST_DAYS {
            return Err("it is longer than a thousand years".to_owned());
        }
        Ok(())
    }

    fn parse(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase().replace(['\'', '"'], " ");
        let lower = lower.trim();
        let iso = lower.strip_prefix('p');
        let mut rest = iso.or(lower.strip_prefix("interval")).unwrap_or(lower).trim_start();
        let (mut age, mut iso_time) = (Self::default(), false);
        loop {
            if let Some(time) = rest.strip_prefix('t').filter(|_| iso.is_some()) {
                (rest, iso_time) = (time, true);
            }
            let (count, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
            if count.is_empty() || tail.starts_with(['.', ',']) {
                return Err("write a whole number and a unit, such as 90d, 36h or 6mo".to_owned());
            }
            let tail = tail.trim_start();
            let letters = tail.chars().take_while(char::is_ascii_alphabetic).count();
            let (unit, tail) = tail.split_at(if iso.is_some() { letters.min(1) } else { letters });
            let unit = match unit {
                "m" if iso_time => "min",
                "m" if iso.is_some() => "mo",
                unit => unit,
            };
            age.add(count, unit)?;
            rest = tail.trim_start();
            if rest.is_empty() {
                return Ok(age);
            }
        }
    }
}

impl FromStr for Age {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|why| format!("`{text}` is not a duration: {why}"))
    }
}

impl TryFrom<String> for Age {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Age {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (months, seconds) = (self.months, self.seconds);
        let dates = [(months / 12, "y"), (months % 12, "mo"), (self.days, "d")];
        let times = [(seconds / 3600, "h"), (seconds / 60 % 60, "min"), (seconds % 60, "s")];
        let parts = dates.iter().chain(&times).filter(|(count, _)| *count > 0);
        let parts: Vec<_> = parts.map(|(count, unit)| format!("{count}{unit}")).collect();
        f.write_str(&if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") })
    }
}

/// A point in time as typed: one without an offset is read in the policy's time zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Moment {
    Exact(Timestamp),
    Civil(DateTime),
}

impl Moment {
    /// The end of a range that includes this: for a date, the midnight after it.
    pub fn end_in_zone(&self, zone: &TimeZone) -> Timestamp {
        match self {
            Self::Civil(civil) if *civil == civil.start_of_day() => {
                Self::Civil(civil.tomorrow().unwrap_or(*civil)).in_zone(zone)
            }
            _ => self.in_zone(zone).checked_add(jiff::SignedDuration::from_secs(1)).unwrap_or(Timestamp::MAX),
        }
    }

    pub fn in_zone(&self, zone: &TimeZone) -> Timestamp {
        match self {
            Self::Exact(instant) => *instant,
            Self::Civil(civil) => zone.to_timestamp(*civil).unwrap_or(Timestamp::MIN),
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().replace(" UTC", "Z").replace(" +", "+").replace(" -", "-").replace('/', "-");
        let moment = plain.parse().map(Self::Exact).or_else(|_| plain.parse().map(Self::Civil));
        moment.map_err(|_| format!("`{text}` is not a date; write it as 2026-01-15 or 2026-01-15T08:00:00Z"))
    }
}

/// The value of `older_than`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum OlderThan {
    Age(Age),
    Moment(Moment),
}

impl OlderThan {
    pub fn cutoff(&self, now: Timestamp, zone: &TimeZone) -> Timestamp {
        match self {
            Self::Age(age) => age.before(now, zone),
            Self::Moment(moment) => moment.in_zone(zone),
        }
    }
}

impl TryFrom<String> for OlderThan {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let dated = text.trim().trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['-', '/']);
        if dated && !text.trim().starts_with('-') {
            text.parse().map(Self::Moment)
        } else {
            text.parse().map(Self::Age)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn age(text: &str) -> Age {
        text.parse().unwrap()
    }

    fn cutoff(text: &str, now: &str, zone: &str, edge: DayEdge) -> String {
        age(text).cutoff(now.parse().unwrap(), &TimeZone::get(zone).unwrap(), edge).to_string()
    }

    #[test]
    fn every_usual_spelling_gives_the_same_age() {
        for text in
            ["90d", "90 days", "P90D", "interval 90 days", "INTERVAL '90' DAY", " 90 D ", "12w 6d", "90\u{a0}days"]
        {
            assert_eq!(age(text), Age::days(90), "{text}");
        }
        assert_eq!(age("P1Y2M3DT4H5M6S").to_string(), "1y 2mo 3d 4h 5min 6s");
        assert_eq!(age("36h").shortest_ms(), 36 * 3_600_000);
        assert_eq!(age("0s").to_string(), "0s");
    }

    #[test]
    fn doubtful_ages_are_errors_that_say_why() {
        let cases = [
            ("90", "no unit"),
            ("3m", "minutes or months"),
            ("3M", "minutes or months"),
            ("-3d", "whole number"),
            ("1.5d", "whole number"),
            ("1,000d", "whole number"),
            ("", "whole number"),
            ("P", "whole number"),
            ("3 fortnights", "not a unit"),
            ("99999999999d", "too large"),
            ("5000y", "thousand years"),
        ];
        for (text, why) in cases {
            assert!(text.parse::<Age>().unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn calendar_ages_cut_at_midnight_in_the_policy_zone() {
        let now = "2026-01-18T20:00:00Z";
        assert_eq!(cutoff("3d", now, "UTC", DayEdge::StartOfDay), "2026-01-15T00:00:00Z");
        assert_eq!(cutoff("3d", now, "UTC", DayEdge::EndOfDay), "2026-01-16T00:00:00Z");
        assert_eq!(cutoff("3d", now, "Asia/Shanghai", DayEdge::StartOfDay), "2026-01-15T16:00:00Z");
        assert_eq!(cutoff("36h", now, "UTC", DayEdge::StartOfDay), "2026-01-17T08:00:00Z");
        assert_eq!(cutoff("1mo", "2026-03-31T01:00:00Z", "UTC", DayEdge::StartOfDay), "2026-02-28T00:00:00Z");
    }

    #[test]
    fn older_than_takes_dates_and_timestamps() {
        let zone = TimeZone::get("Europe/Paris").unwrap();
        let read =
            |text: &str| OlderThan::try_from(text.to_owned()).map(|at| at.cutoff(Timestamp::MAX, &zone).to_string());
        assert_eq!(read("2026-01-15").unwrap(), "2026-01-14T23:00:00Z");
        assert_eq!(read("2026-01-15 08:00:00").unwrap(), "2026-01-15T07:00:00Z");
        assert_eq!(read("2026-01-15T08:00:00Z").unwrap(), "2026-01-15T08:00:00Z");
        assert!(read("01/02/2026").unwrap_err().contains("not a date"));
        assert!(read("20260115").unwrap_err().contains("no unit"));
    }
}
