//! Wildcards over table names and paths.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobMatcher};
use serde::Deserialize;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// Twice S3's longest key.
const LONGEST: usize = 2048;

fn check_length(text: &str) -> Result<(), String> {
    if text.len() > LONGEST { Err(format!("a name or wildcard may have {LONGEST} bytes at most")) } else { Ok(()) }
}

/// A name or a wildcard. `*` crosses dots and slashes. Table names match in any case, as they do in SQL; paths do not.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    text: String,
    glob: Glob,
    catalog: Option<String>,
    /// It takes kilobytes, so it is made only when it is needed.
    matcher: OnceLock<Box<GlobMatcher>>,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.text == name || self.matcher.get_or_init(|| self.glob.compile_matcher().into()).is_match(name)
    }

    pub fn is_path(&self) -> bool {
        self.text.contains('/')
    }

    /// Whether this names one thing, which must then exist.
    pub fn is_literal(&self) -> bool {
        !self.text.contains(WILDCARDS)
    }

    /// Its first `parts` parts, if it names them outright, as `sales.*` does one and `sales_*.*` does not.
    pub fn leading(&self, parts: usize) -> Option<&str> {
        let (end, _) = self.text.match_indices('.').nth(parts.checked_sub(1)?).filter(|_| !self.is_path())?;
        Some(&self.text[..end]).filter(|start| !start.contains(WILDCARDS))
    }

    /// Whether its first part is this name.
    pub fn starts_with(&self, name: &str) -> bool {
        self.leading(1).is_some_and(|first| first.eq_ignore_ascii_case(name))
    }

    /// Keeps a rule's pattern from matching the tables of any catalog but the one that it is written for.
    pub(super) fn bind_to(&mut self, catalog: Option<&str>) {
        self.catalog = catalog.map(str::to_owned);
    }

    pub(super) fn is_for(&self, catalog: Option<&str>) -> bool {
        self.catalog.as_deref() == catalog
    }

    /// The text of a pattern that matches `name` and nothing else.
    pub fn escape(name: &str) -> String {
        globset::escape(name)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let text = typed.trim().trim_end_matches('/');
        check_length(text)?;
        if text.is_empty() {
            return Err("a name is empty".to_owned());
        }
        // A `paths` entry is named by its absolute path, so a relative one is matched against the end of that.
        let relative = text.contains('/') && !text.contains("://") && !text.starts_with(['/', '*']);
        let text = &if relative { format!("*/{}", text.trim_start_matches("./")) } else { text.to_owned() };
        let glob = GlobBuilder::new(text).case_insensitive(!text.contains('/')).backslash_escape(false).build();
        let glob = glob.map_err(|error| format!("`{typed}` is not a valid wildcard: {}", error.kind()))?;
        Ok(Self { text: text.clone(), glob, catalog: None, matcher: OnceLock::new() })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A wildcard over the names of files. Case matters.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct FileGlob(GlobMatcher);

impl FileGlob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl TryFrom<String> for FileGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_length(&text)?;
        if text.contains('/') || text.trim().is_empty() {
            return Err(format!("`{text}` cannot match a file's name; write it like \"*.parquet\""));
        }
        let glob =
            Glob::new(text.trim()).map_err(|error| format!("`{text}` is not a valid wildcard: {}", error.kind()))?;
        Ok(Self(glob.compile_matcher()))
    }
}

impl fmt::Display for FileGlob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_path_is_matched_as_the_policy_spells_it() {
        for text in ["/data/lake/landing/", "lake/landing", "./lake/landing/", "*landing"] {
            assert!(text.parse::<Pattern>().unwrap().matches("/data/lake/landing"), "{text}");
        }
        assert!(!"ake/landing".parse::<Pattern>().unwrap().matches("/data/lake/landing"));
    }
}
