//! Keeps identifiers that are being erased out of records and logs, where they would appear in a path: `user=ada/`.
//!
//! They are enciphered with a secret of the request, by AES-SIV, so that one path always reads the same. Runs can read
//! them back until the request, and with it the secret, is destroyed.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use aes_siv::KeyInit;
use aes_siv::siv::Aes128Siv;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lakesweep_people::{People, is_distinctive, readings};
use sha2::{Digest, Sha256};

const MARK: &str = "~erased~";
const END: char = '~';
const NO_HEADERS: [&[u8]; 0] = [];

#[derive(Default)]
pub struct Veil {
    /// Each request's secret and identifiers.
    requests: Vec<(String, Arc<People>)>,
}

fn cipher(secret: &str) -> Option<Aes128Siv> {
    Aes128Siv::new_from_slice(&Sha256::digest(secret)).ok()
}

/// Records of version 1 have a name under a SHA-256 key stream, and then a nonce that vouches for it.
fn read_version_1(secret: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    let (hidden, nonce) = bytes.split_last_chunk::<12>()?;
    let block = |index: u32| {
        Sha256::new().chain_update(secret).chain_update(nonce).chain_update(index.to_le_bytes()).finalize()
    };
    let name: Vec<_> = hidden.iter().zip((0..).flat_map(block)).map(|(byte, key)| byte ^ key).collect();
    Sha256::new()
        .chain_update("nonce")
        .chain_update(secret)
        .chain_update(&name)
        .finalize()
        .starts_with(nonce)
        .then_some(name)
}

/// What a stretch of text between slashes and quotes is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Folder,
    File,
    Prose,
}

fn places(people: &People, text: &str, role: Role) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    people.in_name(text, role == Role::File, |place, person| {
        if role != Role::Prose || is_distinctive(people.lead_of(person)) {
            found.push(place);
        }
    });
    found
}

/// The parts of a stretch that tell of somebody.
fn telling(people: &People, text: &str, role: Role) -> Vec<Range<usize>> {
    let is_somebody = |value: &String| people.near(value, &mut String::new()).next().is_some();
    if role == Role::Folder
        && let Some((column, value)) = text.split_once('=')
        && readings(value).iter().any(is_somebody)
    {
        return Vec::from_iter(Some(column.len() + 1..text.len()));
    }
    let plain = places(people, text, role);
    let is_escaped =
        || text.contains(['%', '+', '\\']) && readings(text).iter().any(|own| !places(people, own, role).is_empty());
    if plain.is_empty() && is_escaped() { Vec::from_iter(Some(0..text.len())) } else { plain }
}

impl Veil {
    pub fn add(&mut self, secret: &str, people: Arc<People>) {
        self.requests.push((secret.to_owned(), people));
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn cover<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (mut covered, mut done, mut start) = (String::new(), 0, 0);
        for stretch in text.split(['/', '"', '\n']) {
            let (before, after) = (&text[..start], &text[start + stretch.len()..]);
            let role = if after.starts_with('/') {
                Role::Folder
            } else if (before.ends_with('/') || before.ends_with("\"key\":\"")) && stretch.contains('.') {
                Role::File
            } else {
                Role::Prose
            };
            // A backslash at its end belongs to the quote that follows.
            let own = stretch.trim_end_matches('\\');
            let found = self
                .requests
                .iter()
                .flat_map(|(secret, people)| telling(people, own, role).into_iter().map(move |place| (place, secret)));
            let mut found: Vec<_> = found.collect();
            found.sort_by_key(|(place, _)| (place.start, std::cmp::Reverse(place.end)));
            for (place, secret) in found {
                if start + place.start >= done {
                    let hidden = cipher(secret)
                        .and_then(|mut cipher| cipher.encrypt(NO_HEADERS, own[place.clone()].as_bytes()).ok());
                    covered.extend([
                        &text[done..start + place.start],
                        MARK,
                        &URL_SAFE_NO_PAD.encode(hidden.unwrap_or_default()),
                    ]);
                    covered.push(END);
                    done = start + place.end;
                }
            }
            start += stretch.len() + 1;
        }
        if done == 0 { text.into() } else { (covered + &text[done..]).into() }
    }

    /// The text that a token stands for, and the token's length.
    fn read(&self, token: &str) -> Option<(String, usize)> {
        let length = token.find(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_')?;
        let (bytes, is_current) = (URL_SAFE_NO_PAD.decode(&token[..length]).ok()?, token[length..].starts_with(END));
        let read = |(secret, _): &(String, _)| {
            if is_current { cipher(secret)?.decrypt(NO_HEADERS, &bytes).ok() } else { read_version_1(secret, &bytes) }
        };
        Some((String::from_utf8(self.requests.iter().find_map(read)?).ok()?, length + usize::from(is_current)))
    }

    pub fn lift<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (mut lifted, mut done) = (String::new(), 0);
        for (at, _) in text.match_indices(MARK) {
            if let Some((plain, length)) = self.read(&text[at + MARK.len()..]).filter(|_| at >= done) {
                lifted.extend([&text[done..at], &plain]);
                done = at + MARK.len() + length;
            }
        }
        if done == 0 { text.into() } else { (lifted + &text[done..]).into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use lakesweep_people::Identifier;

    fn veil(secret: &str) -> Veil {
        let identifier = |value: &str| Identifier { line: 1, value: value.to_owned(), rest: Vec::new() };
        let mut veil = Veil::default();
        veil.add(secret, Arc::new(People::new(["Ada O'Gone", "gone@example.com", "500102"].map(identifier).into(), 1)));
        veil
    }

    #[test]
    fn every_spelling_is_covered_and_comes_back_only_with_the_secret() {
        let folders = ["Ada O'Gone", "Ada+O%27Gone", "Ada O%27Gone", "Ada%20O%2527Gone", "GONE%40example.com"];
        let files = ["export-Gone@example.com.csv", "gone%40example.com", "500102.json", "Ada O'Gone.pdf"];
        for name in folders.map(|name| format!("who={name}/a.parquet")).into_iter().chain(files.map(str::to_owned)) {
            let text = format!(r#"{{"a":"t/day=1/{name}","size":500102,"b":"t/who=Bob/b.parquet"}}"#);
            let covered = veil("one").cover(&text).into_owned();
            assert!(!covered.to_lowercase().contains("gone") && covered.matches("500102").count() == 1, "{covered}");
            assert!(covered.contains("t/day=1/") && covered.ends_with(r#""size":500102,"b":"t/who=Bob/b.parquet"}"#));
            assert_eq!(veil("one").lift(&covered), text);
            assert_eq!(veil("two").lift(&covered), covered);
        }
    }
}
