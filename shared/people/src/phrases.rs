//! Finds any of a million identifiers in free text, in one pass. An identifier is a run of whole words.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use unicode_normalization::char::is_combining_mark;
use xxhash_rust::xxh3::xxh3_64;

use crate::spelling::fold;

/// A longer identifier is known by this many words.
const MOST_WORDS: usize = 64;

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || (!c.is_ascii() && (c.is_alphanumeric() || is_combining_mark(c)))
}

fn words(text: &str) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].find(is_word)?;
        end = text[start..].find(|c| !is_word(c)).map_or(text.len(), |length| start + length);
        Some(start..end)
    })
}

fn hash(text: &str, folded: &mut String) -> u64 {
    fold(text, folded);
    xxh3_64(folded.as_bytes())
}

#[derive(Default)]
pub struct Phrases {
    /// By a first word, a bit for each number of words that a phrase with it has.
    lengths: HashMap<u64, u64, RandomState>,
    owners: HashMap<u64, u32, RandomState>,
}

impl Phrases {
    pub fn add(&mut self, text: &str, owner: u32) {
        let (mut folded, all) = (String::new(), words(text).take(MOST_WORDS));
        let (Some(first), Some((index, last))) = (all.clone().next(), all.enumerate().last()) else { return };
        *self.lengths.entry(hash(&text[first.clone()], &mut folded)).or_default() |= 1 << index;
        self.owners.entry(hash(&text[first.start..last.end], &mut folded)).or_insert(owner);
    }

    /// Visits the place and the owner of each phrase in the text.
    pub fn find(&self, text: &str, mut visit: impl FnMut(Range<usize>, u32)) {
        let (mut folded, mut rest) = (String::new(), words(text));
        while let Some(first) = rest.next() {
            let Some(lengths) = self.lengths.get(&hash(&text[first.clone()], &mut folded)) else { continue };
            let ends = [first.clone()].into_iter().chain(rest.clone()).take(lengths.ilog2() as usize + 1);
            for (_, last) in ends.enumerate().filter(|(index, _)| lengths >> index & 1 == 1) {
                if let Some(owner) = self.owners.get(&hash(&text[first.start..last.end], &mut folded)) {
                    visit(first.start..last.end, *owner);
                }
            }
        }
    }
}

/// Whether one of the `joints` ties the place to a character of the kind `is_part`, before it and after it.
pub fn joined(text: &str, place: &Range<usize>, joints: [&str; 2], is_part: fn(char) -> bool) -> [bool; 2] {
    let ties = |outward: &mut dyn Iterator<Item = char>, joints: &str| {
        outward.next().is_some_and(|joint| joints.contains(joint)) && outward.next().is_some_and(is_part)
    };
    [ties(&mut text[..place.start].chars().rev(), joints[0]), ties(&mut text[place.end..].chars(), joints[1])]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_as_whole_words_in_any_case() {
        let mut phrases = Phrases::default();
        for (text, owner) in ["Ada O'Gone", "zoë@example.com", "42", "Ada"].into_iter().zip(0..) {
            phrases.add(text, owner);
        }
        let (text, mut found) = ("ADA O’GONE,420,x42,{\"to\":\"Zoe\u{308}@Example.com\"};42", Vec::new());
        phrases.find(text, |place, owner| found.push((&text[place], owner)));
        assert_eq!(found, [("ADA", 3), ("ADA O’GONE", 0), ("Zoe\u{308}@Example.com", 1), ("42", 2)]);
    }
}
