//! The identifiers of one request, and the indexes that find them. Nothing here knows a table.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::OnceLock;

use foldhash::fast::RandomState;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::checksums::Checksums;
use crate::phrases::{Phrases, joined};
use crate::spelling::{self, fold, is_address, is_distinctive, loosen};

/// What writers put into the names of files, whoever's rows they hold.
const FILE_WORDS: [&str; 16] = [
    "avro",
    "checkpoint",
    "compacted",
    "data",
    "gzip",
    "hint",
    "json",
    "jsonl",
    "last",
    "metadata",
    "parquet",
    "part",
    "snappy",
    "success",
    "text",
    "version",
];
const SHORTEST_IN_A_NAME: usize = 4;

/// It has no `Debug`, so that it cannot slip into a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identifier {
    pub line: usize,
    pub value: String,
    /// The values of the key's other columns, and then of the columns that it is checked against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rest: Vec<String>,
}

impl Identifier {
    pub fn part(&self, part: usize) -> &str {
        part.checked_sub(1).map_or(&self.value, |index| self.rest.get(index).map_or("", String::as_str))
    }
}

/// A position among the identifiers.
pub type Person = u32;

pub struct People {
    pub identifiers: Vec<Identifier>,
    /// The number of the key's columns, and the one that tells people apart best. Look-ups go by that one.
    pub width: usize,
    pub lead: usize,
    pub has_addresses: bool,
    pub has_uuids: bool,
    by_lead: OnceLock<ByLead>,
    phrases: OnceLock<Phrases>,
    sorted: OnceLock<Sorted>,
}

struct ByLead {
    latest: HashMap<u64, Person, RandomState>,
    /// For the few people who share a loose spelling: the one before.
    earlier: HashMap<Person, Person, RandomState>,
    numbers: HashSet<i128, RandomState>,
    checksums: Checksums,
}

struct Sorted {
    texts: Vec<Box<str>>,
    numbers: Vec<i128>,
}

/// What a name may stand for. Writers escape it in their own ways, and Delta's log escapes it again.
pub fn readings(name: &str) -> Vec<String> {
    if !name.contains(['%', '+', '\\']) {
        return vec![name.to_owned()];
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let unquoted = name.contains('\\').then(|| serde_json::from_str::<String>(&format!("\"{name}\"")).ok()).flatten();
    let plain = unquoted.as_deref().unwrap_or(name);
    vec![plain.to_owned(), decode(plain), decode(&plain.replace('+', " ")), decode(&decode(plain))]
}

fn has_uuid(name: &str) -> bool {
    name.as_bytes().windows(36).any(|part| part[8] == b'-' && uuid::Uuid::try_parse_ascii(part).is_ok())
}

/// Whether the digits at `place` are only a part of a date, a time, a version or a fraction.
fn is_in_longer_number(text: &str, place: &Range<usize>) -> bool {
    let [before, after] = joined(text, place, ["-:./"; 2], |c| c.is_ascii_digit());
    let is_whole = text[place.end..].strip_prefix(".0").is_some_and(|rest| !rest.starts_with(char::is_numeric));
    text[place.clone()].bytes().all(|byte| byte.is_ascii_digit()) && (before || (after && !is_whole))
}

impl People {
    pub fn new(identifiers: Vec<Identifier>, width: usize) -> Self {
        let variety = |part: &usize| identifiers.iter().map(|own| own.part(*part)).collect::<HashSet<_>>().len();
        let lead = if width == 1 { 0 } else { (0..width).max_by_key(variety).unwrap_or(0) };
        let leads = || identifiers.iter().map(|own| own.part(lead));
        let (has_addresses, has_uuids) = (leads().any(is_address), leads().any(|own| spelling::uuid(own).is_some()));
        let (by_lead, phrases, sorted) = Default::default();
        Self { identifiers, width, lead, has_addresses, has_uuids, by_lead, phrases, sorted }
    }

    pub fn of(&self, person: Person) -> &Identifier {
        &self.identifiers[person as usize]
    }

    pub fn lead_of(&self, person: Person) -> &str {
        self.of(person).part(self.lead)
    }

    fn leads(&self) -> impl Iterator<Item = (&str, Person)> {
        self.identifiers.iter().map(|own| own.part(self.lead)).zip(0..)
    }

    fn by_lead(&self) -> &ByLead {
        self.by_lead.get_or_init(|| {
            let (latest, earlier, numbers, mut loose) = Default::default();
            let mut index =
                ByLead { latest, earlier, numbers, checksums: Checksums::with_room(self.identifiers.len()) };
            for (value, person) in self.leads() {
                loosen(value, &mut loose);
                index
                    .earlier
                    .extend(index.latest.insert(xxh3_64(loose.as_bytes()), person).map(|other| (person, other)));
                index.checksums.add(&loose);
                index.numbers.extend(loose.parse::<i128>());
            }
            index
        })
    }

    /// Those whose leading value is at least near `value`. `scratch` spares an allocation for each row.
    pub fn near(&self, value: &str, scratch: &mut String) -> impl Iterator<Item = Person> + use<'_> {
        loosen(value, scratch);
        let index = self.by_lead();
        let latest = index.latest.get(&xxh3_64(scratch.as_bytes())).copied();
        std::iter::successors(latest, |person| index.earlier.get(person).copied())
    }

    /// Those of the leading values.
    pub(crate) fn checksums(&self) -> &Checksums {
        &self.by_lead().checksums
    }

    /// The leading values that are whole numbers.
    pub fn numbers(&self) -> &HashSet<i128, RandomState> {
        &self.by_lead().numbers
    }

    fn phrases(&self) -> &Phrases {
        self.phrases.get_or_init(|| {
            let mut phrases = Phrases::default();
            for (value, person) in self.leads() {
                let uuids = spelling::uuid(value).map(|uuid| [uuid.to_string(), uuid.simple().to_string()]);
                phrases.add(value, person);
                let others = spelling::number(value).into_iter().chain(uuids.into_iter().flatten());
                others.filter(|other| other != value).for_each(|other| phrases.add(&other, person));
            }
            phrases
        })
    }

    /// Visits each leading value that stands in the text, other than inside a longer word, number or address.
    pub fn in_text(&self, text: &str, mut visit: impl FnMut(Range<usize>, Person)) {
        self.phrases().find(text, |place, person| {
            let is_in_longer_address = is_address(self.lead_of(person))
                && joined(text, &place, ["._+-", ".-"], char::is_alphanumeric).contains(&true);
            if !is_in_longer_address && !is_in_longer_number(text, &place) {
                visit(place, person);
            }
        });
    }

    /// The same in one part of a path. Only an address or a UUID counts among the words and numbers that writers make up.
    pub fn in_name(&self, name: &str, is_file: bool, mut visit: impl FnMut(Range<usize>, Person)) {
        if name.contains('=') {
            return self.in_text(name, |place, person| {
                if is_distinctive(self.lead_of(person)) {
                    visit(place, person);
                }
            });
        }
        self.phrases().find(name, |place, person| {
            let found = &name[place.clone()];
            let tells = if is_distinctive(self.lead_of(person)) {
                !joined(name, &place, [".", ""], char::is_alphanumeric)[0]
            } else {
                let is_year = found.parse().is_ok_and(|year: u32| (1900..2200).contains(&year));
                let is_usual = is_year || FILE_WORDS.contains(&found.to_lowercase().as_str()) || has_uuid(name);
                let is_plain_word = found.chars().all(char::is_alphabetic);
                let is_unusual = found.len() >= SHORTEST_IN_A_NAME && !is_usual && (is_file || !is_plain_word);
                is_unusual && !is_in_longer_number(name, &place)
            };
            if tells {
                visit(place, person);
            }
        });
    }

    fn sorted(&self) -> &Sorted {
        self.sorted.get_or_init(|| {
            let mut folded = String::new();
            let text = |(value, _): (&str, _)| {
                fold(value, &mut folded);
                folded.as_str().into()
            };
            let mut sorted =
                Sorted { texts: self.leads().map(text).collect(), numbers: self.numbers().iter().copied().collect() };
            sorted.texts.sort_unstable();
            sorted.numbers.sort_unstable();
            sorted
        })
    }

    /// The least leading value that is not below `text`, both in lower case.
    fn first_from(&self, text: &str) -> Option<&str> {
        let texts = &self.sorted().texts;
        texts.get(texts.partition_point(|own| **own < *text)).map(|own| &**own)
    }

    pub fn any_starts_with(&self, stem: &str) -> bool {
        let mut folded = String::new();
        fold(stem, &mut folded);
        self.first_from(&folded).is_some_and(|own| own.starts_with(&folded))
    }

    pub fn any_text_between(&self, lower: &str, upper: &str) -> bool {
        let (lower, upper) = (lower.to_lowercase(), upper.to_lowercase());
        lower > upper || self.first_from(&lower).is_some_and(|own| *own <= *upper)
    }

    pub fn any_number_between(&self, lower: i128, upper: i128) -> bool {
        let numbers = &self.sorted().numbers;
        numbers.get(numbers.partition_point(|own| *own < lower)).is_some_and(|own| *own <= upper)
    }
}
