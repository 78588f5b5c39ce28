//! What a bucket does by itself: versioning and lifecycle rules.

use jiff::Timestamp;

use crate::policy::Class;

/// When a rule acts on an object.
#[derive(Clone, Copy, Debug)]
pub enum When {
    Days(i32),
    Date(Timestamp),
}

impl std::fmt::Display for When {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Days(days) => write!(f, "{days} days after they were written"),
            Self::Date(date) => write!(f, "from {date} on"),
        }
    }
}

/// An enabled lifecycle rule.
#[derive(Debug)]
pub struct LifecycleRule {
    pub id: String,
    pub prefix: String,
    /// The keys of the tags that an object must have.
    pub tags: Vec<String>,
    /// Both ends excluded.
    pub sizes: (i64, i64),
    pub expires: Option<When>,
    pub moves: Vec<(Class, When)>,
    /// `None` too if the rule spares the newest noncurrent versions, since a deleted file has only one.
    pub noncurrent_days: Option<i32>,
}

#[derive(Debug, Default)]
pub struct Bucket {
    /// Also when versioning is suspended, which keeps the versions that there are.
    pub versioned: bool,
    pub rules: Vec<LifecycleRule>,
}

impl Bucket {
    /// How soon a noncurrent version expires. Without a size, how soon all do whose keys start with `key`.
    pub fn noncurrent_days(&self, key: &str, size: Option<u64>) -> Option<i32> {
        let fits = |&(above, below): &(i64, i64)| match size.map(u64::cast_signed) {
            Some(size) => above < size && size < below,
            None => above < 0 && below == i64::MAX,
        };
        let own = |rule: &&LifecycleRule| rule.tags.is_empty() && key.starts_with(&rule.prefix) && fits(&rule.sizes);
        self.rules.iter().filter(own).filter_map(|rule| rule.noncurrent_days).min()
    }
}
