//! The sizes of the objects under a table's location.

use async_trait::async_trait;
use foldhash::HashMap;
use lakesweep_core::Result;
use lakesweep_core::clock::Deadline;
use lakesweep_core::storage::{Location, Page, Part, Storage, Visitor};
use xxhash_rust::xxh3::xxh3_128;

pub struct Listing {
    root: Location,
    sizes: HashMap<u128, u64>,
}

#[async_trait]
impl Visitor for Listing {
    async fn visit(&mut self, page: Page) -> Result<()> {
        self.sizes.extend(page.objects.iter().map(|object| (xxh3_128(object.key.as_bytes()), object.size)));
        Ok(())
    }
}

impl Listing {
    pub async fn of(storage: &dyn Storage, root: &Location) -> Result<Self> {
        let mut listing = Self { root: root.clone(), sizes: HashMap::default() };
        let _ = storage.walk(root, &mut vec![Part::default()], Deadline::NEVER, &mut listing).await?;
        Ok(listing)
    }

    /// Whether the file was there with at least that size. Any other must be asked for by name.
    pub fn has(&self, uri: &str, size: u64) -> bool {
        self.root.relative(uri).is_some_and(|key| self.sizes.get(&xxh3_128(key.as_bytes())) >= Some(&size))
    }
}
