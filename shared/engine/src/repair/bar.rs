//! What a repair must not bring back into a table, for its erasures' sake.

use std::collections::HashSet;

use crate::state::digest;

#[derive(Default)]
pub struct Bar {
    /// A request that is under way. Until it ends, the table's history and versions hold its people.
    pub open: Option<String>,
    /// The digests of the files that any erasure has replaced.
    pub replaced: HashSet<String>,
}

impl Bar {
    /// `is_current` says that the table's current state needs the file, and not only its history.
    pub fn allows(&self, uri: &str, is_current: bool) -> bool {
        !self.replaced.contains(&digest(&[uri])) && (is_current || self.open.is_none())
    }
}
