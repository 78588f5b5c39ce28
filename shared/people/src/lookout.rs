//! What is known of a table's other files while one of them is read.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lakesweep_core::Location;
use xxhash_rust::xxh3::xxh3_64;

use crate::columns::Column;
use crate::finding::Finding;
use crate::subject::{Hit, Subject, Value};

/// The partition values that a table records apart from its paths, by file or by folder.
pub type Constants = HashMap<Location, Vec<(String, Option<String>)>>;

pub fn file_id(at: &Location) -> u64 {
    xxh3_64(at.to_string().as_bytes())
}

#[derive(Clone)]
pub struct Lookout {
    pub subject: Arc<Subject>,
    pub root: Location,
    pub constants: Arc<Constants>,
    /// The files that have been seen to hold somebody, and all that are stored in any version.
    pub held: Arc<HashSet<u64>>,
    pub stored: Arc<HashSet<u64>>,
    /// Whether the object was written before the request, so that it may tell of files which no scan has seen.
    pub is_early: bool,
}

impl Lookout {
    pub fn new(subject: Arc<Subject>, root: Location) -> Self {
        let (constants, held, stored) = Default::default();
        Self { subject, root, constants, held, stored, is_early: false }
    }

    /// The folders above the table are not its own doing.
    pub fn in_path(&self, path: &str) -> Option<Hit> {
        self.subject.in_path(&self.root.relative(path).unwrap_or(path.into()))
    }

    /// The value of a column that is the same for every row of a file.
    pub fn constant(&self, file: &Location, column: &Column) -> Option<String> {
        let mut places =
            std::iter::successors(Some(file.clone()), Location::parent).take_while(|_| !self.constants.is_empty());
        let recorded =
            places.find_map(|place| self.constants.get(&place)?.iter().find(|(name, _)| column.was_called(name)));
        match (recorded, self.subject.in_folders(file.key(), column)) {
            (Some((_, value)), _) => value.clone(),
            (None, Value::Text(text)) => Some(text.into_owned()),
            (None, _) => None,
        }
    }

    /// [`Lookout::constant`] for each part of an identifier.
    pub fn constants_of(&self, file: &Location) -> Vec<Option<String>> {
        self.subject.columns.iter().map(|column| self.constant(file, column.as_ref()?)).collect()
    }

    /// Judges an entry that has bounds of `file`, given those of the leading column. They can be cut short, and are
    /// innocent while the file is there and clean.
    pub fn bounds(&self, file: &str, lower: Option<String>, upper: Option<String>, finding: &mut Finding) {
        let at = Location::parse(file).unwrap_or_else(|| self.root.join(file));
        let (id, subject) = (file_id(&at), &self.subject);
        if self.held.contains(&id) {
            finding.has_bounds = true;
        } else if self.root.contains(&at) && !self.stored.contains(&id) {
            let is_key =
                subject.people.width == 1 && lower.iter().chain(&upper).any(|bound| subject.may_be_bound(bound));
            let may_have_held =
                || lower.as_ref().zip(upper.as_ref()).is_none_or(|(low, high)| subject.may_lie_between(low, high));
            finding.has_bounds |= is_key;
            finding.may_have_bounds |= self.is_early && may_have_held();
        }
    }
}
