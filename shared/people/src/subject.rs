//! A request's people as one table may hold them: in a row, a bound, a path, or plain text.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::columns::{Column, KeyType};
use crate::people::{People, Person, readings};
use crate::records::Dialect;
use crate::spelling::{Likeness, is_distinctive, likeness};

/// What the user has said of values that are only nearly an identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NearMatches {
    /// They are the same people.
    Erase,
    /// They are other people.
    Keep,
}

/// Writers cut bounds of text to this many characters, or to more.
const SHORTEST_CUT: usize = 16;
/// A shorter value turns up by chance among counts and codes.
pub const SHORTEST_TELLING: usize = 5;

/// From the least telling up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The key is the person's, but another column of the file of identifiers says otherwise.
    Disputed,
    /// Only the user can say whether this is the person.
    Near,
    Certain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub verdict: Verdict,
    pub person: Person,
}

/// What a row has in one column.
pub enum Value<'a> {
    /// The file does not say.
    Unknown,
    Null,
    Text(Cow<'a, str>),
    /// A number, a date or a UUID, which has no spelling of its own.
    Typed(String),
    /// Bytes that are not UTF-8, read as Latin-1.
    Garbled(String),
}

impl<'a> Value<'a> {
    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        std::str::from_utf8(bytes).map_or_else(|_| Self::Garbled(latin_1(bytes)), |text| Self::Text(text.into()))
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Unknown | Self::Null => None,
            Self::Text(text) => Some(text),
            Self::Typed(text) | Self::Garbled(text) => Some(text),
        }
    }
}

fn latin_1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// Resolves the escapes of JSON, wherever in a text they stand.
fn unescaped(text: &str) -> String {
    let (mut units, mut rest) = (Vec::<u16>::with_capacity(text.len()), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let escape = escape.trim_start_matches('\\');
        let coded = escape.strip_prefix('u').and_then(|digits| u16::from_str_radix(digits.get(..4)?, 16).ok());
        let is_space = escape.starts_with(['n', 'r', 't']);
        units.extend(coded.or(is_space.then_some(b' '.into())));
        rest = &escape[if coded.is_some() { 5 } else { usize::from(is_space) }..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}

/// Visits the text as it is, and as it reads once the escapes of JSON and of URLs are resolved.
fn for_each_reading(bytes: &[u8], mut visit: impl FnMut(&str)) {
    let text = String::from_utf8_lossy(bytes);
    visit(&text);
    if matches!(text, Cow::Owned(_)) {
        visit(&latin_1(bytes));
    }
    let mut text = text;
    if text.contains('\\') {
        text = unescaped(&text).into();
        visit(&text);
    }
    for _ in 0..2 {
        if !text.contains(['%', '+']) {
            return;
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        visit(&decode(&text.replace('+', " ")));
        if !text.contains('%') {
            return;
        }
        text = decode(&text).into();
        visit(&text);
    }
}

/// A short name, such as `id`, is part of many words. It counts where it is a word itself: in `user_id` or `userIds`,
/// but not in `paid`.
fn names_column(text: &str, name: &str) -> bool {
    let name = name.to_lowercase();
    if name.len() >= SHORTEST_TELLING || !name.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return text.to_lowercase().contains(&name);
    }
    let is_name = |word: &[u8]| {
        let is_plural = matches!(word, [stem @ .., b's' | b'S'] if stem.eq_ignore_ascii_case(name.as_bytes()));
        is_plural || word.eq_ignore_ascii_case(name.as_bytes())
    };
    let in_one_word = |before: &u8, after: &u8| !(before.is_ascii_lowercase() && after.is_ascii_uppercase());
    let mut runs = text.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    runs.any(|letters| is_name(letters) || letters.chunk_by(in_one_word).any(is_name))
}

pub struct Subject {
    pub people: Arc<People>,
    /// For each part of an identifier, the column, if the table has one.
    pub columns: Vec<Option<Column>>,
    /// Other columns that have had the key's name.
    pub namesakes: Vec<Column>,
    /// All that the table has today. Empty for a folder, whose files each have their own.
    pub present: Vec<Column>,
    pub near_matches: Option<NearMatches>,
    /// How its text files hold rows, if they do.
    pub dialect: Option<Dialect>,
}

impl Subject {
    /// Differs if a search for the same people may find something else.
    pub fn sought(&self) -> String {
        format!("{:?}", (&self.columns, &self.namesakes, &self.present, self.near_matches, &self.dialect))
    }

    /// The column that look-ups go by.
    pub fn lead(&self) -> Option<&Column> {
        self.columns.get(self.people.lead)?.as_ref()
    }

    fn is_typed(&self, part: usize) -> bool {
        self.columns.get(part).and_then(Option::as_ref).is_some_and(|column| column.kind != KeyType::Text)
    }

    /// What the user has said settles a doubt. A disputed row is never erased.
    pub fn settle(&self, hit: Hit) -> Option<Hit> {
        match (hit.verdict, self.near_matches) {
            (Verdict::Near | Verdict::Disputed, Some(NearMatches::Keep)) => None,
            (Verdict::Near, Some(NearMatches::Erase)) => Some(Hit { verdict: Verdict::Certain, ..hit }),
            _ => Some(hit),
        }
    }

    /// The same for an identifier that stands where it need not mean the person.
    pub fn doubted(&self, hit: Hit) -> Option<Hit> {
        self.settle(Hit { verdict: hit.verdict.min(Verdict::Near), ..hit })
    }

    fn compare(&self, person: Person, part: usize, value: &Value) -> Likeness {
        let asked = self.people.of(person).part(part);
        match (value, value.text().map(|text| likeness(asked, text))) {
            (Value::Unknown, _) => Likeness::Same,
            (_, None | Some(Likeness::Other)) => Likeness::Other,
            (Value::Garbled(_), _) => Likeness::Near,
            (Value::Typed(_), _) => Likeness::Same,
            (_, Some(likeness)) => {
                if self.is_typed(part) {
                    Likeness::Same
                } else {
                    likeness
                }
            }
        }
    }

    /// Whose a row is. `value` gives its value for each part of an identifier.
    pub fn in_row<'a>(&self, scratch: &mut String, value: impl Fn(usize) -> Value<'a>) -> Option<Hit> {
        let lead = value(self.people.lead);
        let judge = |person: Person| {
            let key = (0..self.people.width).map(|part| self.compare(person, part, &value(part))).min()?;
            let disputes = |part: usize| {
                let (asked, stored) = (self.people.of(person).part(part), value(part));
                !asked.is_empty() && stored.text().is_some_and(|stored| likeness(asked, stored) == Likeness::Other)
            };
            let verdict = match key {
                Likeness::Other => return None,
                _ if (self.people.width..self.columns.len()).any(disputes) => Verdict::Disputed,
                Likeness::Near => Verdict::Near,
                Likeness::Same => Verdict::Certain,
            };
            Some(Hit { verdict, person })
        };
        self.settle(self.people.near(lead.text()?, scratch).filter_map(judge).max()?)
    }

    /// [`Subject::in_row`] for a partition, which is the person's only if it has all of the key's columns.
    pub fn in_partition<'a>(&self, value: impl Fn(&Column) -> Value<'a>) -> Option<Hit> {
        self.in_row(&mut String::new(), |part| match self.columns[part].as_ref().map(&value) {
            Some(Value::Unknown) if part < self.people.width => Value::Null,
            value => value.unwrap_or(Value::Unknown),
        })
    }

    /// The value that a path's `name=value` folder gives a column, in the reading that is somebody's if one is.
    pub fn in_folders(&self, path: &str, column: &Column) -> Value<'static> {
        let mut folders = path.split('/').filter_map(|folder| folder.split_once('='));
        let Some((_, value)) = folders.rfind(|(name, _)| readings(name).iter().any(|name| column.names_folder(name)))
        else {
            return Value::Unknown;
        };
        let mut readings = readings(value);
        let known = readings.iter().position(|own| self.people.near(own, &mut String::new()).next().is_some());
        Value::Text(readings.swap_remove(known.unwrap_or(readings.len().min(2) - 1)).into())
    }

    /// Whether a folder or the file itself is named for somebody.
    pub fn in_path(&self, path: &str) -> Option<Hit> {
        let mut found =
            if path.contains('=') { self.in_partition(|column| self.in_folders(path, column)) } else { None };
        let mut names = path.split('/').peekable();
        while let Some(name) = names.next() {
            let is_file = names.peek().is_none();
            // The key's own folder has been judged as a value, and another column's is judged as its rows are.
            let column = name.split_once('=').map(|(column, _)| column);
            if column.is_some_and(|name| self.lead().is_some_and(|lead| lead.names_folder(name))) {
                continue;
            }
            for reading in readings(name) {
                self.people.in_name(&reading, is_file, |place, person| {
                    let hit = self.spelled(path, &reading[place], person);
                    found = found
                        .max(hit.and_then(|hit| if column.is_some() { self.doubted(hit) } else { self.settle(hit) }));
                });
            }
        }
        found
    }

    /// The verdict on a leading value that is spelled `found`. The key's other parts must stand in the same `line`.
    fn spelled(&self, line: &str, found: &str, person: Person) -> Option<Hit> {
        let People { width, lead, .. } = *self.people;
        let has = |part: usize| line.to_lowercase().contains(&self.people.of(person).part(part).to_lowercase());
        let is_near = self.compare(person, lead, &Value::Text(found.into())) == Likeness::Near;
        let hit = Hit { verdict: if is_near { Verdict::Near } else { Verdict::Certain }, person };
        (0..width).all(|part| part == lead || has(part)).then_some(hit)
    }

    /// Visits each person who stands anywhere in the bytes. The hits are not settled.
    fn search(&self, bytes: &[u8], mut visit: impl FnMut(Hit)) {
        for_each_reading(bytes, |text| {
            for line in text.lines() {
                self.people.in_text(line, |place, person| {
                    self.spelled(line, &line[place], person).into_iter().for_each(&mut visit);
                });
            }
        });
    }

    /// Visits each person in text that is not known to be about anything else.
    pub fn in_text(&self, bytes: &[u8], mut visit: impl FnMut(Hit)) {
        self.search(bytes, |hit| self.settle(hit).into_iter().for_each(&mut visit));
    }

    /// Whether anything but a key column can tell of these people.
    pub fn has_distinctive(&self) -> bool {
        self.people.has_addresses || self.people.has_uuids
    }

    /// An address or a UUID in text that is about something else. The hit is not settled.
    pub fn mentioned_in(&self, bytes: &[u8]) -> Option<Hit> {
        let may_be_address = self.people.has_addresses && memchr::memchr3(b'@', b'%', b'\\', bytes).is_some();
        let mut found = None;
        if may_be_address || (self.people.has_uuids && bytes.len() >= 32) {
            self.search(bytes, |hit| found = found.max(is_distinctive(self.people.lead_of(hit.person)).then_some(hit)));
        }
        found
    }

    fn is_named_in(&self, text: &str) -> bool {
        let mut names = self.lead().into_iter().flat_map(|lead| lead.paths.iter().filter_map(|path| path.last()));
        names.any(|name| names_column(text, name))
    }

    /// Somebody's `DELETE` leaves its condition in the log. Only a clause about the key's column counts.
    pub fn in_condition(&self, condition: &str, mut visit: impl FnMut(Hit)) {
        let clauses = [" AND ", " and ", " OR ", " or "]
            .iter()
            .fold(vec![condition], |clauses, joint| clauses.iter().flat_map(|clause| clause.split(joint)).collect());
        let clauses = if self.people.width > 1 { vec![condition] } else { clauses };
        clauses
            .iter()
            .filter(|clause| self.is_named_in(clause))
            .for_each(|own| self.in_text(own.as_bytes(), &mut visit));
    }

    /// A remark that a writer has put under `key`. A short value counts only where the column is named.
    pub fn in_remark(&self, key: &str, remark: &str, mut visit: impl FnMut(Hit)) {
        let is_about_the_key = self.is_named_in(key) || self.is_named_in(remark);
        self.in_text(remark.as_bytes(), |hit| {
            if is_about_the_key || self.people.lead_of(hit.person).len() >= SHORTEST_TELLING {
                visit(hit);
            }
        });
    }

    /// Whether a bound is a leading value, or what cutting one short and raising its last character leaves.
    pub fn may_be_bound(&self, bound: &str) -> bool {
        let stem = bound.char_indices().skip(SHORTEST_CUT - 1).last().map(|(last, _)| &bound[..last]);
        let is_whole = |person| likeness(self.people.lead_of(person), bound) != Likeness::Other;
        self.people.near(bound, &mut String::new()).any(is_whole)
            || (!self.is_typed(self.people.lead) && stem.is_some_and(|stem| self.people.any_starts_with(stem)))
    }

    /// Whether a file with these bounds of the leading column may have held somebody.
    pub fn may_lie_between(&self, lower: &str, upper: &str) -> bool {
        match (self.is_typed(self.people.lead), lower.parse(), upper.parse()) {
            (true, Ok(lower), Ok(upper)) => self.people.any_number_between(lower, upper),
            (true, ..) => true,
            (false, ..) => self.people.any_text_between(lower, upper),
        }
    }
}

/// A stored whole number as people write a value of this type.
pub fn typed_number(number: i128, kind: KeyType) -> String {
    match kind {
        KeyType::Date => {
            let time = i64::try_from(number)
                .ok()
                .and_then(|days| jiff::Timestamp::from_second(days.checked_mul(86_400)?).ok());
            time.map(|time| time.strftime("%F").to_string()).unwrap_or_default()
        }
        KeyType::Decimal(scale @ 1..) => {
            let digits = format!("{:0>width$}", number.unsigned_abs(), width = scale as usize + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
            format!("{}{whole}.{fraction}", if number < 0 { "-" } else { "" })
        }
        _ => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::names_column;

    #[test]
    fn a_short_name_counts_only_as_a_word() {
        for text in ["id", "(ID#12L = 7)", "t.`id` = 7", "last_id", "userId", "deletedIDs", "ids"] {
            assert!(names_column(text, "id"), "{text}");
        }
        for text in ["paid = 7", "provider", "is_valid", "Idle"] {
            assert!(!names_column(text, "id"), "{text}");
        }
        assert!(names_column("aBc", "abc") && names_column("lastcustomerseen", "Customer"));
    }
}
