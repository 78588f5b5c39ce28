//! The very files that one table needs in another's location.

use std::collections::HashSet;
use std::sync::Arc;

use lakesweep_core::catalog::FileIndex;
use lakesweep_core::{Error, Kind, Location, Result};

use super::index::Notable;
use super::references::{self, Extent, Version};
use crate::Context;
use crate::sweep::census::hash;
use crate::sweep::guard;

/// Keys are relative to the location that lends. A collision of their hashes can only keep a file.
#[derive(Clone, Default)]
pub struct Loan {
    borrower: String,
    version: Option<Version>,
    files: HashSet<u64>,
    /// Each with its closing slash, or empty for the whole location.
    folders: HashSet<String>,
}

/// All that other tables need of one location.
#[derive(Clone, Default)]
pub struct Lent(pub(super) Vec<Arc<Loan>>);

impl Loan {
    fn add(&mut self, root: &Location, place: &Location, extent: Extent) {
        match (root.relative(&place.to_string()), extent) {
            (Some(key), Extent::File) => self.files.insert(hash(&key)),
            (Some(key), Extent::Folder) => self.folders.insert(format!("{key}/")),
            (None, Extent::Folder) if place.contains(root) => self.folders.insert(String::new()),
            (None, _) => false,
        };
    }

    /// Adds to an earlier reading whatever is new.
    pub(super) async fn read(
        ctx: &Context,
        root: &Location,
        borrower: &Notable,
        earlier: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let mut table = borrower.table.clone();
        // The catalog's pointer may have moved since it was listed.
        if table.kind == Kind::Iceberg && table.entry.is_some() {
            table.file_index.take_if(|index| matches!(index, FileIndex::Metadata(_)));
        }
        let is_held = guard::is_held(ctx, &table, None);
        let history = if is_held { None } else { ctx.policy.terms(&table).snapshots };
        let mut loan =
            earlier.map_or_else(|| Self { borrower: table.name.clone(), ..Self::default() }, Arc::unwrap_or_clone);
        let since = loan.version.take();
        let mut visit = |place, extent| loan.add(root, &place, extent);
        let reading = references::read(ctx, &table, since.as_ref(), history.as_deref(), &mut visit).await;
        // A refusal would read as if it were about the table in whose report it stands.
        let reading = reading.map_err(|error| match error {
            Error::Refused(cause) => {
                Error::request(format!("tell which files {} needs", table.name), cause.to_string())
            }
            other => other,
        })?;
        // It is known to have pointed into these folders, and now it is not known at what.
        if reading.gap.is_some() {
            borrower.entry.folders.iter().for_each(|folder| loan.add(root, folder, Extent::Folder));
        }
        Ok(Arc::new(Self { version: reading.version, ..loan }))
    }

    fn has(&self, key: &str) -> bool {
        let mut folders = key.match_indices('/').map(|(end, _)| &key[..=end]).chain([""]);
        // Whoever reads a whole folder passes over a Delta log in it.
        let is_in_folder = !self.folders.is_empty()
            && !key.starts_with("_delta_log/")
            && folders.any(|folder| self.folders.contains(folder));
        is_in_folder || self.files.contains(&hash(key))
    }
}

impl Lent {
    /// The first table that needs the file, if any does.
    pub fn borrower_of(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|loan| loan.has(key)).map(|loan| loan.borrower.as_str())
    }
}
