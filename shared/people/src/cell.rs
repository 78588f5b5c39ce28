//! One cell of the file of identifiers, after spreadsheets and mail programs have had it. No message quotes it.

use crate::spelling::{bare, is_address, number, uuid};

const LONGEST: usize = 1024;
const QUOTES: [(&str, &str); 5] = [("=\"", "\""), ("\"", "\""), ("'", "'"), ("“", "”"), ("‘", "’")];
/// What people and programs write where they have no value.
const PLACEHOLDERS: [&str; 24] = [
    "blank",
    "div0",
    "empty",
    "error",
    "missing",
    "na",
    "nan",
    "nat",
    "nil",
    "noemail",
    "none",
    "notapplicable",
    "notavailable",
    "notgiven",
    "notknown",
    "notprovided",
    "notset",
    "null",
    "ref",
    "tba",
    "tbd",
    "undefined",
    "unknown",
    "value",
];
/// What may be somebody's name, but is more often shared by everybody who gave none.
const STAND_INS: [&str; 14] = [
    "anon",
    "anonymous",
    "default",
    "deleted",
    "donotreply",
    "dummy",
    "guest",
    "na",
    "nobody",
    "noemail",
    "none",
    "noreply",
    "test",
    "unknown",
];

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn is_placeholder(value: &str) -> bool {
    let letters = letters(value);
    letters.is_empty() || value == "\\N" || (!value.contains('@') && PLACEHOLDERS.contains(&letters.as_str()))
}

/// Only the number of rows that have it can tell whether such a value is a person's.
pub fn may_be_placeholder(value: &str) -> bool {
    let name = value.split('@').next().unwrap_or(value);
    let is_filler = |number: String| {
        number == "0" || number == "-1" || (number.len() > 2 && number.bytes().all(|byte| byte == b'9'))
    };
    number(value).is_some_and(is_filler)
        || uuid(value).is_some_and(|uuid| uuid.is_nil())
        || (name.len() < 16 && STAND_INS.contains(&letters(name).as_str()))
}

/// `1.23457E+11`, also with a decimal comma.
fn is_rounded(value: &str) -> bool {
    value.split_once(['E', 'e']).is_some_and(|(digits, power)| {
        power.starts_with('+') && number(&digits.replace(',', ".")).is_some() && number(power).is_some()
    })
}

/// Without the quotes and marks that only say that it is text.
pub fn unwrapped(cell: &str) -> &str {
    let cell = bare(cell);
    let unquoted = QUOTES.iter().find_map(|(open, close)| cell.strip_prefix(open)?.strip_suffix(close));
    let unmarked = cell.strip_prefix('\'').filter(|rest| number(rest).is_some());
    bare(unquoted.or(unmarked).unwrap_or(cell))
}

fn address(cell: &str) -> Result<&str, &'static str> {
    let (name, inner) = cell.strip_suffix('>').and_then(|rest| rest.rsplit_once('<')).unwrap_or(("", cell));
    let inner = bare(inner);
    let inner = inner.get(..7).filter(|start| start.eq_ignore_ascii_case("mailto:")).map_or(inner, |_| &inner[7..]);
    let has_another = name.contains('@') && !unwrapped(name).eq_ignore_ascii_case(inner);
    if has_another || inner.matches('@').count() > 1 {
        return Err("has more than one address; put one on each line");
    }
    let is_clean =
        is_address(inner) && !inner.contains(['<', '>', '(', ')', '"', ',', ';', '[']) && !inner.ends_with('.');
    if is_clean { Ok(inner) } else { Err("has other text beside an address; leave only the address") }
}

/// The identifier in a cell. The error completes "line 7 ...".
pub fn identifier(cell: &str) -> Result<&str, &'static str> {
    let value = unwrapped(cell);
    if value.contains('\n') {
        Err("has a line break in an identifier; put one on each line")
    } else if value.contains(char::is_control) {
        Err("has a tab or another control character")
    } else if value.len() > LONGEST {
        Err("has an identifier of more than 1,024 bytes")
    } else if is_rounded(value) {
        Err("has a number that a spreadsheet has rounded, such as 1.2E+11; export the column as text")
    } else if value.starts_with('"') && value.matches('"').count() == 1 {
        Err("has a quote that is not closed")
    } else if value.get(1..).is_some_and(|rest| rest.contains('@')) {
        address(value)
    } else {
        Ok(value)
    }
}
