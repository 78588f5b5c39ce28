//! When two spellings are one identifier, and when they are only nearly so.

use unicode_normalization::UnicodeNormalization;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Other,
    /// Another case, other zeros or another apostrophe. That may be the same person, or somebody else.
    Near,
    Same,
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\0' | '\u{1a}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}')
}

/// Without surrounding spaces or padding.
pub fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c))
}

pub fn is_address(text: &str) -> bool {
    text.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty())
        && !text.contains(char::is_whitespace)
}

pub fn uuid(text: &str) -> Option<Uuid> {
    (32..=45).contains(&text.len()).then(|| Uuid::try_parse(text).ok())?
}

/// Whether it means the same person wherever it stands, in whatever case.
pub fn is_distinctive(text: &str) -> bool {
    is_address(text) || uuid(text).is_some()
}

/// A decimal number without the signs and zeros that do not change it.
pub fn number(text: &str) -> Option<String> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let sign = if text.starts_with('-') && whole.len() + fraction.len() > 0 { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Some([sign, if whole.is_empty() { "0" } else { whole }, point, fraction].concat())
}

/// Puts the text into `folded` in lower case, with one form of each letter and of the apostrophe.
pub fn fold(text: &str, folded: &mut String) {
    folded.clear();
    if text.is_ascii() {
        folded.push_str(text);
        folded.make_ascii_lowercase();
        return;
    }
    let plain = |c| match c {
        '‘' | '’' | 'ʼ' => '\'',
        'ς' => 'σ',
        other => other,
    };
    folded.extend(text.nfkc().filter(|c| !is_invisible(*c)).flat_map(char::to_lowercase).nfc().map(plain));
}

/// Puts into `loose` what all spellings that are at least near one another have in common.
pub fn loosen(text: &str, loose: &mut String) {
    fold(bare(text), loose);
    if let Some(plain) = number(loose).or_else(|| uuid(loose).map(|uuid| uuid.simple().to_string())) {
        *loose = plain;
    } else if loose.contains("  ") {
        *loose = loose.split_whitespace().collect::<Vec<_>>().join(" ");
    }
}

fn exact(text: &str) -> String {
    let text = bare(text);
    if is_distinctive(text) { text.to_lowercase().nfc().collect() } else { text.nfc().collect() }
}

pub fn likeness(asked: &str, stored: &str) -> Likeness {
    if asked == stored || exact(asked) == exact(stored) {
        return Likeness::Same;
    }
    let (mut first, mut second) = (String::new(), String::new());
    loosen(asked, &mut first);
    loosen(stored, &mut second);
    if first == second { Likeness::Near } else { Likeness::Other }
}

#[cfg(test)]
mod tests {
    use super::Likeness::{Near, Other, Same};
    use super::*;

    #[test]
    fn spellings_are_the_same_near_or_other() {
        let id = "f79c3e09-677c-4bbd-a479-3f349cb785e7";
        for (asked, stored, expected) in [
            ("ada", " ada\u{a0}\0\0", Same),
            ("zoë", "zoe\u{308}", Same),
            ("Zoë@Example.com", "ZOE\u{308}@example.COM", Same),
            (id, &id.to_uppercase(), Same),
            (id, &id.replace('-', ""), Near),
            ("ada", "Ada", Near),
            ("O'Gone", "O’Gone", Near),
            ("004217", "4217", Near),
            ("4217.0", "4217", Near),
            ("4217", "42170", Other),
            ("4217", "-4217", Other),
            ("zoe", "zoë", Other),
            ("ada@example.com", "ada+shop@example.com", Other),
        ] {
            assert_eq!((likeness(asked, stored), likeness(stored, asked)), (expected, expected), "{asked} {stored}");
        }
    }
}
