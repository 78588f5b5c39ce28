//! From the bytes of a policy file to its keys, with errors that give the line and the fix.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{CatalogChoice, CatalogKeys, Document, Policy, validate};
use crate::storage::Location;
use crate::{Error, Result};

const VERSION: u32 = 1;
pub const LARGEST_POLICY: usize = 1 << 20;

/// Where a policy came from.
pub struct Source<'a> {
    /// What messages call the file.
    pub name: &'a str,
    /// What relative paths are relative to. A policy on S3 has no folder.
    pub folder: Option<&'a Path>,
    /// The state of the deployment that runs the policy.
    pub state: Option<&'a Location>,
}

/// What is wrong, and on which line if one is to blame.
pub(super) struct Problem(pub Option<u64>, pub String);

impl Policy {
    pub fn parse(bytes: &[u8], source: &Source, now: Timestamp) -> Result<Self> {
        read(bytes).and_then(|document| validate::policy(document, source, now)).map_err(|Problem(line, what)| {
            let place = line.map(|line| format!(", line {line}")).unwrap_or_default();
            Error::Policy(format!("{}{place}: {what}", source.name))
        })
    }
}

impl CatalogChoice {
    /// What would follow `catalog:` in a policy, as a flag gives it.
    pub fn parse(text: &str, folder: Option<&Path>) -> Result<Self> {
        let keys = serde_saphyr::from_str::<CatalogKeys>(text).map_err(|error| explain(&error).1);
        keys.and_then(|keys| keys.check(folder)).map_err(|what| Error::Usage(format!("--catalog: {what}")))
    }

    /// The same, for a policy that is made in memory.
    pub fn to_json(text: &str) -> Result<serde_json::Value> {
        Self::parse(text, None)?;
        serde_saphyr::from_str(text).map_err(|error| Error::Usage(format!("--catalog: {}", explain(&error).1)))
    }
}

fn read(bytes: &[u8]) -> Result<Document, Problem> {
    #[derive(Deserialize)]
    struct Head {
        version: Option<u32>,
    }
    if bytes.len() > LARGEST_POLICY {
        return Err(Problem(None, "a policy may be 1 MiB at most; use wildcards in place of long lists".into()));
    }
    // Text pasted from a web page has no-break spaces after its keys, which YAML does not count as spaces.
    let text = decode_text(bytes).map_err(|what| Problem(None, what))?.replace(":\u{a0}", ": ");
    if let Some(fence) = text.lines().position(|line| line.starts_with("```")) {
        return Err(Problem(Some(fence as u64 + 1), "this is a Markdown code fence; remove it".into()));
    }
    // A later version's keys would be called unknown, which hides the real cause.
    if let Ok(Head { version: Some(version) }) = serde_saphyr::from_str(&text)
        && version != VERSION
    {
        return Err(Problem(
            None,
            format!("`version: {version}` is not one this lakesweep reads; it reads version {VERSION}"),
        ));
    }
    if text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#') || line == "---") {
        return Err(Problem(None, "the policy is empty; `lakesweep init` writes one to start from".into()));
    }
    serde_saphyr::from_str(&text).map_err(|error| explain(&error))
}

fn explain(error: &serde_saphyr::Error) -> Problem {
    use serde_saphyr::Error::{DuplicateMappingKey, SerdeMissingField, SerdeUnknownField};
    let error = error.without_snippet();
    let what = match error {
        SerdeUnknownField { field, expected, .. } => {
            let likeness = |key: &&&str| strsim::normalized_damerau_levenshtein(&field.to_lowercase(), key);
            let nearest = expected.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
            format!("unknown key `{field}`; did you mean `{nearest}`? The keys here are: {}", expected.join(", "))
        }
        SerdeMissingField { field: "version", .. } => format!("`version` is missing; start with `version: {VERSION}`"),
        SerdeMissingField { field, .. } => format!("the key `{field}` is missing"),
        DuplicateMappingKey { key, .. } => format!("the key `{}` is repeated; keep one", key.as_deref().unwrap_or("?")),
        other => {
            let message = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            match message.rsplit_once(" at line ").map_or(message.as_str(), |(what, _)| what) {
                "invalid u32" => "expected a whole number, without quotes".to_owned(),
                "invalid floating point" | "invalid f64" => "expected a number, without quotes or a unit".to_owned(),
                "expected mapping start" => "expected keys with values here, such as `key: value`".to_owned(),
                what => what.to_owned(),
            }
        }
    };
    Problem(error.location().map(|at| at.line()), what)
}

/// Text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, with any line ending.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units)
            .ok()
            .filter(|_| odd.is_empty())
            .ok_or("the file is not valid UTF-16; save it as UTF-8")
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => wide(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => wide(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = 1 + bytes[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A key with nothing after it is more likely a slip of indentation than a wish to do nothing.
pub(super) fn section<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<T>, D::Error> {
    let value = Option::deserialize(input)?;
    value
        .map(Some)
        .ok_or_else(|| D::Error::custom("a key has no value; fill it in (`{}` takes the defaults) or remove it"))
}

pub(super) fn at_least_one<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    match Option::deserialize(input)? {
        Some(0) => Err(D::Error::custom("`keep_last` must be at least 1: the current snapshot always stays")),
        count => Ok(count),
    }
}

pub(super) fn time_zone<'de, D: Deserializer<'de>>(input: D) -> Result<TimeZone, D::Error> {
    let name = String::deserialize(input)?;
    TimeZone::get(name.trim()).map_err(|_| {
        D::Error::custom(format!("`{name}` is not a time zone; use an IANA name such as UTC or Europe/Paris"))
    })
}

pub(super) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct Names<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Names<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a name or a list of names")
        }

        fn visit_str<E: serde::de::Error>(self, name: &str) -> Result<Vec<T>, E> {
            T::deserialize(StrDeserializer::new(name)).map(|one| vec![one])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(names))
        }
    }

    input.deserialize_any(Names(PhantomData))
}
