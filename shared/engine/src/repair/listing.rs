//! The sizes of the objects under a table's location.

use foldhash::HashMap;
use lakesweep_core::room::FileList;
use lakesweep_core::storage::{Object, Page, Part};
use lakesweep_core::{Deadline, Location, Result, Storage};
use xxhash_rust::xxh3::xxh3_128;

pub struct Listing {
    root: Location,
    sizes: HashMap<u128, u64>,
}

impl Listing {
    pub async fn of(storage: &dyn Storage, root: &Location) -> Result<Self> {
        let (mut sizes, entry) = (HashMap::default(), |own: &Object| (xxh3_128(own.key.as_bytes()), own.size));
        let mut note = |page: Page| {
            sizes.extend(page.objects.iter().map(entry));
            Ok(FileList::Facts.check(sizes.len())?)
        };
        storage.walk(root, &mut vec![Part::default()], Deadline::NEVER, &mut note).await.map(drop)?;
        Ok(Self { root: root.clone(), sizes })
    }

    /// Whether the file was there with at least that size. Any other must be asked for by name.
    pub fn has(&self, uri: &str, size: u64) -> bool {
        self.root.relative(uri).is_some_and(|key| self.sizes.get(&xxh3_128(key.as_bytes())) >= Some(&size))
    }
}
