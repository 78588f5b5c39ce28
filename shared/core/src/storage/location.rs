//! Places on S3 or local disk, compared by exact key.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A file or a folder. It never ends in a slash, and nothing in it is percent-decoded.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    bucket: Option<String>,
    /// The object key, or the absolute path without its leading slash.
    key: String,
}

impl Location {
    pub fn parse(uri: &str) -> Option<Self> {
        let (bucket, key) = split(uri)?;
        Some(Self { bucket: bucket.map(str::to_owned), key: key.trim_end_matches('/').to_owned() })
    }

    /// Reads what a person typed: a URI, or a path that is relative to the folder `base`.
    pub fn resolve(text: &str, base: Option<&Path>) -> Result<Self, String> {
        let parsed = if text.contains("://") || text.starts_with("file:") {
            Self::parse(text)
        } else if text.trim().is_empty() || text.starts_with('~') {
            None
        } else {
            let base = base.or(text.starts_with('/').then_some(Path::new("/")));
            base.and_then(|base| Self::parse(&without_parents(&base.join(text))?))
        };
        parsed.ok_or_else(|| {
            let local = if base.is_some() { "a local path (`~` is not expanded)" } else { "an absolute local path" };
            format!("`{text}` is not a usable location; write s3://bucket/prefix or {local}")
        })
    }

    pub fn bucket(&self) -> Option<&str> {
        self.bucket.as_deref()
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    /// Whether it is a table's storage in S3 Tables, where a client may read and write, but neither list nor delete.
    pub fn is_table_bucket(&self) -> bool {
        self.bucket().is_some_and(|bucket| bucket.ends_with("--table-s3"))
    }

    /// The key of this folder as a listing prefix. The slash keeps `t` from matching `t2`.
    pub fn prefix(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key) }
    }

    pub fn join(&self, relative: &str) -> Self {
        Self { bucket: self.bucket.clone(), key: self.prefix() + relative.trim_end_matches('/') }
    }

    pub fn parent(&self) -> Option<Self> {
        let key = self.key.rsplit_once('/').map_or("", |(parent, _)| parent);
        (!self.key.is_empty()).then(|| Self { bucket: self.bucket.clone(), key: key.to_owned() })
    }

    pub fn name(&self) -> &str {
        file_name(&self.key)
    }

    /// The key of `uri` below this folder, whichever of the equivalent schemes it is spelled with.
    pub fn relative<'a>(&self, uri: &'a str) -> Option<Cow<'a, str>> {
        let (bucket, key) = split(uri)?;
        if bucket != self.bucket() {
            return None;
        }
        let rest = if self.key.is_empty() { &*key } else { key.strip_prefix(&self.key)?.strip_prefix('/')? };
        let start = key.len() - rest.len();
        match key {
            _ if start == key.len() => None,
            Cow::Borrowed(key) => Some(Cow::Borrowed(&key[start..])),
            Cow::Owned(key) => Some(Cow::Owned(key[start..].to_owned())),
        }
    }

    /// Whether `other` is this place or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        self.bucket == other.bucket && (self.key == other.key || other.key.starts_with(&self.prefix()))
    }

    /// The same place with local symbolic links resolved, so that two routes to one folder compare equal.
    pub fn canonical(&self) -> Self {
        if !self.is_local() {
            return self.clone();
        }
        match std::fs::canonicalize(self.to_string()) {
            Ok(path) => path.to_str().and_then(Self::parse).unwrap_or_else(|| self.clone()),
            Err(_) => self.parent().map_or_else(|| self.clone(), |parent| parent.canonical().join(self.name())),
        }
    }
}

pub fn file_name(key: &str) -> &str {
    &key[key.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1)..]
}

fn split(uri: &str) -> Option<(Option<&str>, Cow<'_, str>)> {
    let path = match uri.split_once(':') {
        _ if uri.starts_with('/') => uri,
        Some((scheme, rest)) if ["s3", "s3a", "s3n"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) => {
            let rest = rest.strip_prefix("//")?;
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            return (!bucket.is_empty()).then_some((Some(bucket), Cow::Borrowed(key)));
        }
        Some(("file", rest)) => rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest),
        _ => return None,
    };
    // A file system ignores empty and `.` parts. Where `..` leads depends on links, so it is not accepted.
    let path = path.strip_prefix('/')?;
    if is_plain(path) {
        return Some((None, Cow::Borrowed(path)));
    }
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    (!parts.contains(&"..")).then(|| (None, Cow::Owned(parts.join("/"))))
}

/// Whether no part is empty or starts with a dot. It looks at every byte, which lets the compiler take many at a time.
fn is_plain(path: &str) -> bool {
    let (bytes, is_odd) = (path.as_bytes(), |first: u8| (first == b'/') | (first == b'.'));
    let ([first, rest @ ..], [.., last]) = (bytes, bytes) else { return false };
    let odd_part = bytes.iter().zip(rest).fold(false, |odd, (byte, next)| odd | ((*byte == b'/') & is_odd(*next)));
    !(odd_part || is_odd(*first) || *last == b'/')
}

fn without_parents(path: &Path) -> Option<String> {
    let mut plain = std::path::PathBuf::new();
    for part in std::path::absolute(path).ok()?.components() {
        if part == std::path::Component::ParentDir {
            plain = plain.canonicalize().unwrap_or(plain);
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain.into_os_string().into_string().ok()
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bucket {
            Some(bucket) if self.key.is_empty() => write!(f, "s3://{bucket}"),
            Some(bucket) => write!(f, "s3://{bucket}/{}", self.key),
            None => write!(f, "/{}", self.key),
        }
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(uri: String) -> Result<Self, String> {
        Self::resolve(&uri, None)
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relative(root: &str, uri: &str) -> Option<String> {
        Location::parse(root).unwrap().relative(uri).map(Cow::into_owned)
    }

    #[test]
    fn equivalent_schemes_name_the_same_key() {
        for uri in ["s3://b/t/data/f", "s3a://b/t/data/f", "S3N://b/t/data/f"] {
            assert_eq!(relative("s3://b/t/", uri).as_deref(), Some("data/f"));
        }
        for uri in ["/w/t/data/f", "file:/w/t/data/f", "file:///w/t/data/f", "file:///w//t/./data/f"] {
            assert_eq!(relative("file:///w/t", uri).as_deref(), Some("data/f"));
        }
    }

    #[test]
    fn every_short_local_path_loses_only_its_empty_and_dot_parts() {
        let mut paths = vec![String::new()];
        for _ in 0..=6 {
            for path in &paths {
                let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
                let key = split(&format!("/{path}")).map(|(_, key)| key.into_owned());
                assert_eq!(key, (!parts.contains(&"..")).then(|| parts.join("/")), "{path}");
            }
            paths = paths.iter().flat_map(|path| ["a", ".", "/"].map(|next| format!("{path}{next}"))).collect();
        }
    }

    #[test]
    fn s3_keys_keep_their_exact_spelling() {
        assert_eq!(relative("s3://b/t", "s3://b/t//p=a%20b/../f+?#").as_deref(), Some("/p=a%20b/../f+?#"));
    }

    #[test]
    fn neighbours_are_not_inside() {
        for uri in ["s3://b/t2/f", "s3://c/t/f", "s3://b/t", "s3://b/t/", "/t/f", "hdfs://b/t/f", "t/f"] {
            assert_eq!(relative("s3://b/t", uri), None, "{uri}");
        }
        assert_eq!(relative("/w/t", "/w/t/../u/f"), None);
        assert_eq!(relative("/w/t", "file://host/w/t/f"), None);
    }

    #[test]
    fn typed_paths_are_relative_to_the_base() {
        let resolved = Location::resolve("../lake/./x/", Some(Path::new("/no/such/folder"))).unwrap();
        assert_eq!(resolved.to_string(), "/no/such/lake/x");
        assert!(Location::resolve("lake", None).is_err());
        assert!(Location::resolve("gs://bucket/x", Some(Path::new("/"))).is_err());
    }
}
