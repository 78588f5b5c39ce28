//! What a commit does to the files of whichever snapshot it is made on, or that it conflicts with that snapshot.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use lakesweep_core::Dated;
use lakesweep_rows::{DeleteFile, Input, Mask, Replacement, Visited};

use super::applying::{Applying, Deletes};
use super::inventory::{Data, Inventory, Item};
use crate::change::{Edit, Listed, Totals};

#[derive(Default)]
pub struct Change<'a> {
    pub removed: HashMap<&'a str, &'a Input>,
    /// Files that must not be live.
    pub revived: HashSet<&'a str>,
    /// For an undo: the files that were live when it looked for rows that clash with those that return.
    pub examined: Option<HashSet<u128>>,
    /// The rows and bytes of each new file.
    pub added: Vec<(u64, u64)>,
    pub scrubs: Option<&'a dyn Fn(&Listed) -> bool>,
    /// The manifests that may be merged. One that a writer has added since is left, so that a retry has little to do.
    pub mergeable: HashSet<String>,
    /// Equality deletes later than this apply to the new files.
    pub sequence: i64,
    /// The replacements that later position deletes are carried over to.
    pub carrying: &'a [Replacement],
    /// Position delete files that give way to `merged_into`.
    pub merged: HashSet<Arc<Mask>>,
    pub merged_into: &'a [DeleteFile],
}

pub struct Plan {
    pub edits: Vec<Edit>,
    pub totals: Totals,
    /// The inputs whose position deletes have changed, with the masks that they now have.
    pub overtaken: HashMap<String, Vec<Arc<Mask>>>,
}

impl Change<'_> {
    fn outlives(&self, delete: &Item) -> bool {
        delete.entry.is_equality && delete.entry.sequence > self.sequence
    }

    /// Whether every file that an undo examined is still there, and all others are too recent to hold its rows.
    fn is_as_examined(&self, live: &Inventory) -> bool {
        let Some(examined) = &self.examined else { return true };
        let (known, new): (Vec<_>, Vec<_>) =
            live.data().partition(|data| data.item.entry.path.is_some_and(|path| examined.contains(&path)));
        known.len() >= examined.len() && new.iter().all(|data| data.item.answers.first() == Some(&Dated::Recent))
    }

    /// `None` for a conflict.
    pub fn plan(&self, live: &Inventory) -> Option<Plan> {
        if !self.is_as_examined(live) {
            return None;
        }
        let deletes = Deletes::new(live.delete_files().filter(|delete| !self.outlives(delete)));
        let (mut needed, mut overtaken, mut found) = (Visited::default(), HashMap::new(), 0);
        for Data { item, first_row_id, .. } in live.data() {
            if self.revived.contains(item.path.as_str()) {
                return None;
            }
            let Applying { masks, flaw } = deletes.of(item);
            let Some(input) = self.removed.get(item.path.as_str()) else {
                needed.visit(&masks);
                continue;
            };
            if first_row_id != input.first_row_id || Some(item.entry.sequence) != input.row_version {
                return None;
            }
            if masks.digest() != input.masks.digest() {
                if self.carrying.is_empty() || flaw.is_some() || !masks.has_equality_deletes_of(&input.masks) {
                    return None;
                }
                overtaken.insert(item.path.clone(), masks.listed);
            }
            found += 1;
        }
        let merged = live.delete_files().filter_map(|item| self.merged.get(item.mask.as_ref()?));
        if found != self.removed.len() || merged.collect::<HashSet<_>>().len() != self.merged.len() {
            return None;
        }

        let (mut edits, mut totals) = (Vec::new(), Totals::default());
        self.added.iter().for_each(|(rows, bytes)| totals.count_added(*rows, *bytes));
        self.merged_into.iter().for_each(|file| totals.count_added_deletes(file));
        for (listed, items) in &live.0 {
            let mut remove = BTreeSet::new();
            for (position, item) in items.iter().enumerate() {
                let goes = match item.mask.as_deref() {
                    Some(mask) => self.merged.contains(mask) || (!needed.masks.contains(mask) && !self.outlives(item)),
                    None => self.removed.contains_key(item.path.as_str()),
                };
                totals.count(&item.entry, listed.is_data, goes);
                remove.extend(goes.then_some(position));
            }
            edits.push(Edit {
                merge: self.mergeable.contains(&listed.manifest.path),
                listed: listed.clone(),
                remove,
                scrub: self.scrubs.is_some_and(|scrubs| scrubs(listed)),
            });
        }
        Some(Plan { edits, totals, overtaken })
    }
}
