//! Patterns such as `%Y/%m/%d` and `year=%Y/month=%m`, matched one folder at a time.

use std::fmt;
use std::str::FromStr;

use jiff::civil::DateTime;
use serde::Deserialize;

use super::period::{Clock, Period, Unit};

const CODES: &str = "YmdHMS";
const UNITS: [Unit; 6] = [Unit::Year, Unit::Month, Unit::Day, Unit::Hour, Unit::Minute, Unit::Second];
const MOST_WILDCARDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token {
    Char(char),
    /// An index into [`UNITS`].
    Number(usize),
    Anything,
}

/// The parts of a date that have been read so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp([Option<i16>; 6]);

impl Stamp {
    /// All the time that the leading parts leave open. `None` before the year is known, or for an impossible date.
    pub fn period(self) -> Option<Period> {
        let known = self.0.iter().take_while(|part| part.is_some()).count();
        let part =
            |index: usize, least| self.0[index].filter(|_| index < known).map_or(Some(least), |n| i8::try_from(n).ok());
        let time =
            DateTime::new(self.0[0]?, part(1, 1)?, part(2, 1)?, part(3, 0)?, part(4, 0)?, part(5, 0)?, 0).ok()?;
        Period::starting(time, UNITS[known - 1], Clock::Wall)
    }

    pub fn has_year(self) -> bool {
        self.0[0].is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Layout {
    text: String,
    segments: Vec<Vec<Token>>,
}

impl Layout {
    pub fn depth(&self) -> usize {
        self.segments.len()
    }

    /// Reads the name of a file or folder that lies `depth` folders down.
    pub fn step(&self, depth: usize, name: &str, stamp: Stamp) -> Option<Stamp> {
        let mut readings = Vec::new();
        read(self.segments.get(depth)?, name, stamp, false, &mut readings);
        readings.retain(|found| !found.has_year() || found.period().is_some());
        // Wildcards may find several dates in one name, and then it has none.
        readings.pop().filter(|one| readings.iter().all(|other| other == one))
    }

    /// Reads the start of a path, and answers with the rest of it.
    pub fn read_path<'a>(&self, path: &'a str) -> Option<(Period, &'a str)> {
        let (mut stamp, mut rest) = (Stamp::default(), path);
        for depth in 0..self.depth() {
            let (name, tail) = rest.split_once('/').unwrap_or((rest, ""));
            (stamp, rest) = (self.step(depth, name, stamp)?, tail);
        }
        Some((stamp.period()?, rest))
    }

    pub fn read(&self, text: &str) -> Option<Period> {
        self.read_path(text.trim()).filter(|(_, rest)| rest.is_empty()).map(|(period, _)| period)
    }

    /// The length of a fully padded value, if such values sort as their dates do.
    pub fn sortable_width(&self) -> Option<usize> {
        let tokens = || self.segments.iter().flatten();
        let numbers = tokens().filter_map(|token| if let Token::Number(index) = token { Some(index) } else { None });
        let widths = tokens().map(|token| match token {
            Token::Char(c) => Some(c.len_utf8()),
            Token::Number(index) => Some(if *index == 0 { 4 } else { 2 }),
            Token::Anything => None,
        });
        Some(widths.sum::<Option<usize>>()? + self.depth() - 1).filter(|_| numbers.is_sorted())
    }

    /// Text that a layout matches literally.
    pub fn escape(text: &str) -> String {
        text.replace('%', "%%").replace('*', "%*")
    }
}

/// `packed` says that a number came just before, as in `%Y%m%d`, where widths are all that separates the parts.
fn read(tokens: &[Token], text: &str, mut stamp: Stamp, packed: bool, readings: &mut Vec<Stamp>) {
    let Some((token, tokens)) = tokens.split_first() else { return readings.extend(text.is_empty().then_some(stamp)) };
    let number_follows = matches!(tokens.first(), Some(Token::Number(_)));
    match *token {
        Token::Char(expected) => {
            text.strip_prefix(expected).into_iter().for_each(|rest| read(tokens, rest, stamp, false, readings))
        }
        Token::Anything => {
            // A date never starts in the middle of a longer number.
            let starts = (0..=text.len()).filter(|at| text.is_char_boundary(*at));
            for at in starts.filter(|at| !number_follows || !text[..*at].ends_with(|c: char| c.is_ascii_digit())) {
                read(tokens, &text[at..], stamp, false, readings);
            }
        }
        Token::Number(index) => {
            let (digits, full) = (text.bytes().take_while(u8::is_ascii_digit).count(), if index == 0 { 4 } else { 2 });
            let width = if number_follows { full.min(digits) } else { digits };
            let fits = width == full || (width == 1 && index > 0 && !packed && !number_follows);
            if let Some(value) = text[..width].parse().ok().filter(|_| fits)
                && stamp.0[index].replace(value).is_none_or(|earlier| earlier == value)
            {
                read(tokens, &text[width..], stamp, true, readings);
            }
        }
    }
}

impl FromStr for Layout {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let text = typed.trim().trim_matches('/');
        let invalid = |why: String| format!("`{typed}` is not a date pattern: {why}");
        let mut tokens = Vec::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            let three = |first: usize, between| {
                [0, 1, 2].map(|n| [Token::Char(between), Token::Number(first + n)]).concat().split_off(1)
            };
            match (c, if c == '%' { chars.find(|c| *c != '-') } else { None }) {
                ('%', Some('F')) => tokens.extend(three(0, '-')),
                ('%', Some('T')) => tokens.extend(three(3, ':')),
                ('%', Some(literal @ ('%' | '*'))) => tokens.push(Token::Char(literal)),
                ('%', code) => {
                    let index = code.and_then(|code| CODES.find(code));
                    tokens.push(Token::Number(
                        index.ok_or_else(|| invalid("its codes may be %Y, %m, %d, %H, %M, %S, %F and %T".into()))?,
                    ));
                }
                ('*', _) => tokens.push(Token::Anything),
                _ => tokens.push(Token::Char(c)),
            }
        }
        let has = |index| tokens.contains(&Token::Number(index));
        if !has(0) {
            return Err(invalid("it has no %Y; write it like %Y/%m/%d or dt=%Y-%m-%d".into()));
        }
        if let Some(gap) = (1..UNITS.len() - 1).find(|index| !has(*index) && (index + 1..UNITS.len()).any(has)) {
            return Err(invalid(format!("it skips %{} (%m is the month, %M the minute)", &CODES[gap..=gap])));
        }
        let segments: Vec<_> = tokens.split(|token| *token == Token::Char('/')).map(<[_]>::to_vec).collect();
        if segments
            .iter()
            .any(|segment| segment.iter().filter(|token| **token == Token::Anything).count() > MOST_WILDCARDS)
        {
            return Err(invalid(format!("one name may have {MOST_WILDCARDS} wildcards at most")));
        }
        Ok(Self { text: text.to_owned(), segments })
    }
}

impl TryFrom<String> for Layout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(layout: &str, path: &str) -> Option<Period> {
        layout.parse::<Layout>().unwrap().read_path(path).map(|(period, _)| period)
    }

    #[test]
    fn the_usual_layouts_name_the_same_day() {
        let cases = [
            ("%Y/%m/%d", "2025/01/05/f"),
            ("year=%Y/month=%m/day=%d/", "year=2025/month=1/day=5/x/f"),
            ("dt=%F", "dt=2025-01-05/f"),
            ("%d-%m-%Y", "05-01-2025/f"),
            ("region=*/%Y%m%d", "region=eu/20250105/f"),
            ("*%Y%m%d*.csv", "export-7-20250105-final.csv"),
            ("%Y/%Y-%m-%d", "2025/2025-01-05"),
        ];
        for (layout, path) in cases {
            assert_eq!(read(layout, path), Period::iso("2025-01-05", Clock::Wall), "{layout}");
        }
    }

    #[test]
    fn near_misses_have_no_date() {
        let cases = [
            ("%Y/%m/%d", "2025/02/30/f"),
            ("%Y/%m/%d", "2025/01/05-backup/f"),
            ("%Y/%m/%d", "25/01/05/f"),
            ("%Y/%m/%d", "2025/01/005/f"),
            ("%Y/%m/%d", "2025/01"),
            ("%Y%m%d", "2025015"),
            ("*%Y%m%d*", "id-9920250105.csv"),
            ("*%F*", "2020-01-01_to_2099-01-01.csv"),
            ("%Y/%Y-%m-%d", "2024/2025-01-05"),
        ];
        for (layout, path) in cases {
            assert_eq!(read(layout, path), None, "{layout} {path}");
        }
    }

    #[test]
    fn a_pattern_that_cannot_give_a_date_is_an_error() {
        for (layout, why) in
            [("yyyy/MM/dd", "no %Y"), ("%Y/%M/%d", "skips %m"), ("%y/%m", "its codes"), ("%Y%", "its codes")]
        {
            assert!(layout.parse::<Layout>().unwrap_err().contains(why), "{layout}");
        }
    }
}
