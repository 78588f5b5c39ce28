//! Reading the dates of a column: from one value, or from a file's lower and upper bound.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;

use super::layout::Layout;
use super::period::{Clock, Cutoff, Dated, Period, Unit};
use crate::refusal::Refusal;

const DATE_LENGTH: usize = "2025-01-15".len();
/// Delta cuts string statistics off here, without saying so.
const LONGEST_WHOLE_BOUND: usize = 31;

/// How a string or a number stands for a time.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Format {
    Epoch(Unit),
    Pattern(Layout),
}

const EPOCHS: [(&str, Unit); 5] = [
    ("epoch_days", Unit::Day),
    ("epoch_seconds", Unit::Second),
    ("epoch_millis", Unit::Milli),
    ("epoch_micros", Unit::Micro),
    ("epoch_nanos", Unit::Nano),
];

impl TryFrom<String> for Format {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match EPOCHS.iter().find(|(name, _)| *name == text.trim()) {
            Some((_, unit)) => Ok(Self::Epoch(*unit)),
            None if text.contains('%') => text.parse().map(Self::Pattern),
            None => Err(format!(
                "`{text}` is not a format; write a pattern such as \"%Y%m%d\", or {}",
                EPOCHS.map(|(name, _)| name).join(", ")
            )),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(layout) => layout.fmt(f),
            Self::Epoch(unit) => {
                f.write_str(EPOCHS.iter().find(|(_, known)| known == unit).map_or("epoch", |(name, _)| name))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Date,
    Timestamp(Unit, Clock),
    Text,
    Integer,
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
}

/// A partition value or a statistic, as the table stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bound<'a> {
    Number(i64),
    Text(Cow<'a, str>),
}

impl Bound<'_> {
    fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => Cow::Borrowed(text),
        }
    }
}

/// Reads the one column that dates a table's rows, or the several that each hold a part of the date.
#[derive(Clone, Debug)]
pub struct Reader {
    kind: ColumnType,
    format: Option<Format>,
    pub cutoff: Cutoff,
}

impl Reader {
    pub fn new(columns: &[Column], format: Option<&Format>, cutoff: Cutoff) -> Result<Self, Refusal> {
        let unfit =
            |column: &Column, why: String| Err(Refusal::Undatable(format!("the column `{}` {why}", column.name)));
        let (kind, format) = match (columns, format) {
            ([column @ Column { kind: ColumnType::Other(kind), .. }], _) => {
                return unfit(column, format!("is of type {kind}, which holds no date"));
            }
            ([column @ Column { kind: ColumnType::Integer, .. }], None) => {
                return unfit(
                    column,
                    "is a number; say what it counts with `format`, such as epoch_seconds or \"%Y%m%d\"".into(),
                );
            }
            // One rule may cover tables that store the date as text and tables that store it as a date.
            ([Column { kind: kind @ (ColumnType::Date | ColumnType::Timestamp(..)), .. }], _) => (kind.clone(), None),
            ([column], format) => (column.kind.clone(), format.cloned()),
            (_, Some(format)) => (ColumnType::Text, Some(format.clone())),
            (several, None) => {
                let parts = ["year", "month", "day", "hour", "minute", "second"];
                let named = |column: &Column| parts.iter().position(|part| column.name.to_lowercase().ends_with(part));
                if let Some((_, column)) =
                    several.iter().enumerate().find(|(place, column)| named(column).is_some_and(|own| own != *place))
                {
                    return unfit(
                        column,
                        "is out of place; list year, month, day and hour in that order, or give `format`".into(),
                    );
                }
                let pattern =
                    ["%Y", "%m", "%d", "%H", "%M", "%S"].into_iter().take(several.len()).collect::<Vec<_>>().join("/");
                (ColumnType::Text, Some(Format::Pattern(pattern.parse().map_err(Refusal::Undatable)?)))
            }
        };
        Ok(Self { kind, format, cutoff })
    }

    pub fn format(&self) -> Option<&Format> {
        self.format.as_ref()
    }

    fn period(&self, value: &Bound) -> Option<Period> {
        match (&self.kind, &self.format, value) {
            (_, Some(Format::Pattern(layout)), _) => layout.read(&value.text()),
            (_, Some(Format::Epoch(unit)), _) => {
                let count = if let Bound::Number(count) = value { *count } else { value.text().trim().parse().ok()? };
                Period::nth(count, *unit, if *unit == Unit::Day { Clock::Wall } else { Clock::Utc })
            }
            (ColumnType::Date, _, Bound::Number(days)) => Period::nth(*days, Unit::Day, Clock::Wall),
            (ColumnType::Timestamp(unit, clock), _, Bound::Number(count)) => Period::nth(*count, *unit, *clock),
            (ColumnType::Timestamp(_, Clock::Utc), _, Bound::Text(text)) => Period::iso(text, Clock::Unknown),
            (ColumnType::Timestamp(..), _, Bound::Text(text)) => Period::iso(text.trim_end_matches('Z'), Clock::Wall),
            (_, _, Bound::Text(text)) => Period::iso(text, Clock::Wall),
            (_, _, Bound::Number(_)) => None,
        }
    }

    fn judge(&self, period: Option<Period>) -> Dated {
        period.map_or(Dated::Unreadable, |period| self.cutoff.judge(period))
    }

    /// The verdict on rows that all have these values, one for each column. `None` is null.
    pub fn values(&self, values: &[Option<Bound>]) -> Dated {
        match values {
            [Some(value)] => self.judge(self.period(value)),
            _ => match values.iter().map(|value| value.as_ref().map(Bound::text)).collect::<Option<Vec<_>>>() {
                Some(parts) => self.judge(self.period(&Bound::Text(parts.join("/").into()))),
                None => Dated::Null,
            },
        }
    }

    /// The verdict on a file from its statistics. A missing count of nulls is not a count of zero.
    pub fn bounds(&self, lower: Option<Bound>, upper: Option<Bound>, nulls: Option<i64>) -> Dated {
        let is_single = lower == upper && upper.as_ref().is_some_and(|upper| upper.text().len() <= LONGEST_WHOLE_BOUND);
        let dated = lower.zip(upper).map_or(Dated::Unknown, |(lower, upper)| self.range(&lower, &upper));
        match (dated, nulls) {
            (Dated::Old | Dated::Unknown, Some(1..)) => Dated::Null,
            (Dated::Old, nulls) if nulls != Some(0) => Dated::Unknown,
            (Dated::Old, _) if !is_single && !self.is_every_value_a_time() => Dated::OldBounds,
            _ => dated,
        }
    }

    fn is_every_value_a_time(&self) -> bool {
        matches!(
            (&self.kind, &self.format),
            (ColumnType::Integer, Some(Format::Epoch(_))) | (ColumnType::Date | ColumnType::Timestamp(..), _)
        )
    }

    fn range(&self, lower: &Bound, upper: &Bound) -> Dated {
        let whole = || self.period(lower)?.through(self.period(upper)?);
        let (low, high) = (lower.text(), upper.text());
        let single = lower == upper && high.len() <= LONGEST_WHOLE_BOUND;
        // Bounds of text are in the order of characters, which is the order of time only for some formats.
        let ordered = match (&self.kind, &self.format) {
            _ if self.is_every_value_a_time() => true,
            (_, Some(Format::Pattern(layout))) => {
                layout.sortable_width().is_some_and(|width| low.len() == width && high.len() == width)
            }
            (_, Some(Format::Epoch(_))) => false,
            (_, None) => low.len() == DATE_LENGTH && high.len() == DATE_LENGTH,
        };
        if single || ordered {
            return self.judge(whole());
        }
        // Longer values are cut short in statistics, but still start with their day. An offset may have been cut off.
        let clock = match &self.format {
            None => Clock::Unknown,
            Some(format) if ["%Y-%m-%d", "%F"].iter().any(|start| format.to_string().starts_with(start)) => Clock::Wall,
            Some(_) => return if whole().is_some() { Dated::Unknown } else { Dated::Unreadable },
        };
        let day = |text: &str| Period::iso(text.get(..DATE_LENGTH).filter(|day| day.as_bytes()[4] == b'-')?, clock);
        self.judge(day(&low).zip(day(&high)).and_then(|(first, last)| first.through(last)).map(|days| days.on(clock)))
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn reader(kind: ColumnType, format: Option<&str>, cutoff: &str) -> Reader {
        let format = format.map(|format| Format::try_from(format.to_owned()).unwrap());
        let cutoff = Cutoff::new(cutoff.parse().unwrap(), &TimeZone::UTC);
        Reader::new(&[Column { name: "c".into(), kind }], format.as_ref(), cutoff).unwrap()
    }

    fn text(value: &str) -> Option<Bound<'_>> {
        Some(Bound::Text(value.into()))
    }

    const CUTOFF: &str = "2026-01-15T00:00:00Z";

    #[test]
    fn old_bounds_prove_nothing_without_a_null_count_of_zero() {
        let dates = reader(ColumnType::Date, None, CUTOFF);
        let judge = |nulls| dates.bounds(text("2020-01-01"), text("2026-01-14"), nulls);
        assert_eq!([judge(Some(0)), judge(Some(1)), judge(None)], [Dated::Old, Dated::Null, Dated::Unknown]);
    }

    #[test]
    fn a_maximum_cut_to_milliseconds_spares_the_rows_after_it() {
        let times = reader(ColumnType::Timestamp(Unit::Micro, Clock::Utc), None, "2026-01-15T00:00:00.0805Z");
        assert_eq!(
            times.bounds(text("2020-01-01T00:00:00Z"), text("2026-01-15T00:00:00.080Z"), Some(0)),
            Dated::Straddles
        );
    }

    #[test]
    fn a_timestamp_in_an_unknown_zone_goes_only_when_it_is_old_everywhere() {
        let times = reader(ColumnType::Timestamp(Unit::Micro, Clock::Utc), None, CUTOFF);
        assert_eq!(times.values(&[text("2026-01-14 11:59:59")]), Dated::Old);
        assert_eq!(times.values(&[text("2026-01-14 12:00:00")]), Dated::Straddles);
        assert_eq!(times.values(&[text("2026-01-14T23:59:59Z")]), Dated::Old);
    }

    #[test]
    fn text_that_does_not_sort_by_date_has_no_useful_bounds() {
        let day_first = reader(ColumnType::Text, Some("%d/%m/%Y"), CUTOFF);
        assert_eq!(day_first.bounds(text("01/01/2020"), text("31/01/2020"), Some(0)), Dated::Unknown);
        assert_eq!(day_first.bounds(text("31/01/2020"), text("31/01/2020"), Some(0)), Dated::Old);
        assert_eq!(
            reader(ColumnType::Text, None, CUTOFF).bounds(text("2020-01-01"), text("n/a"), Some(0)),
            Dated::Unreadable
        );
    }

    #[test]
    fn truncated_text_bounds_still_give_their_day() {
        let times = reader(ColumnType::Text, Some("%Y-%m-%d %H:%M:%S"), CUTOFF);
        assert_eq!(times.bounds(text("2026-01-13 08:00"), text("2026-01-14 23:5:"), Some(0)), Dated::OldBounds);
        assert_eq!(times.bounds(text("2026-01-13 08:00"), text("2026-01-15 00:01"), Some(0)), Dated::Straddles);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Rows are written as text in some format, and a file's bounds are the least and greatest of those texts.
        #[test]
        fn a_file_is_old_only_if_each_of_its_rows_is(
            offsets in prop::collection::vec(-40_000_000i64..3_000_000, 1..5),
            format in prop::sample::select(vec!["%Y-%m-%d", "%Y%m%d%H", "%d.%m.%Y", "%Y-%-m-%-d", "%Y/%m", "%F %T"]),
        ) {
            let cutoff: jiff::Timestamp = CUTOFF.parse().unwrap();
            let row = |offset: &i64| (cutoff + jiff::SignedDuration::from_secs(*offset)).strftime(format).to_string();
            let rows: Vec<_> = offsets.iter().map(row).collect();
            let (lower, upper) = (rows.iter().min().unwrap(), rows.iter().max().unwrap());
            let dated = reader(ColumnType::Text, Some(format), CUTOFF).bounds(text(lower), text(upper), Some(0));
            prop_assert!(dated != Dated::Old || lower == upper, "anything may lie between two texts");
            let old = matches!(dated, Dated::Old | Dated::OldBounds);
            let all_old = offsets.iter().all(|offset| *offset < 0);
            prop_assert!(all_old || !old);
            if matches!(format, "%Y-%m-%d" | "%Y%m%d%H" | "%F %T") {
                prop_assert_eq!(old, all_old);
            }
        }
    }
}
