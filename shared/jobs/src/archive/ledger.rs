//! What `state` remembers of the tags, so that a settled table costs no request per file.

use std::collections::{HashMap, HashSet};

use lakesweep_core::policy::Class;
use lakesweep_core::storage::Object;
use lakesweep_core::{Error, Location, Result, Table};
use lakesweep_engine::state::{Format, digest};
use lakesweep_engine::{Context, State};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use xxhash_rust::xxh3::xxh3_64;

const FOLDER: &str = "tables";
const TAGS: &str = ".tiers";
/// Beside the tags, the table that has them: once its `paths` entry has gone, nothing else leads there.
const OWNER: &str = ".tiers.json";

/// Stands for a tag that was about to be changed. No tier is Standard, so the next run looks at the object.
pub const UNCERTAIN: Class = Class::Standard;

/// The tag that each object was given. Stored as a version byte, then a hash and a class for each.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger(HashMap<u64, Class>);

/// An object that is written again loses its tags, so its version is part of what it is known by.
pub fn object_id(object: &Object) -> u64 {
    xxh3_64(format!("{}\n{}\n{}", object.key, object.version(), object.modified_ms).as_bytes())
}

fn stem(root: &Location) -> String {
    digest(&[&root.to_string()])
}

impl Ledger {
    fn location(state: &State, root: &Location) -> Location {
        state.root.join(&format!("{FOLDER}/{}{TAGS}", stem(root)))
    }

    pub async fn load(state: &State, root: &Location) -> Result<Self> {
        let at = Self::location(state, root);
        let Some(bytes) = state.storage().get(&at, None).await? else { return Ok(Self::default()) };
        let entries = bytes
            .strip_prefix(&[Format::ArchiveLedger.version() as u8])
            .ok_or_else(|| Error::unreadable(&at, "a newer lakesweep wrote it; upgrade"))?;
        let entry =
            |&[id @ .., class]: &[u8; 9]| Some((u64::from_le_bytes(id), *Class::VARIANTS.get(usize::from(class))?));
        Ok(Self(entries.as_chunks().0.iter().filter_map(entry).collect()))
    }

    /// Notes which `paths` entry the tags belong to, unless that is known.
    pub async fn note_owner(&self, state: &State, table: &Table, root: &Location) -> Result<()> {
        let key = format!("{FOLDER}/{}{OWNER}", stem(root));
        if self.is_empty() || table.entry.is_some() || state.load::<Table>(&key).await?.is_some() {
            return Ok(());
        }
        state.save(&key, &Table { locations: vec![root.clone()], ..table.clone() }).await
    }

    pub async fn save(&self, state: &State, table: &Table, root: &Location) -> Result<()> {
        self.note_owner(state, table, root).await?;
        let entries = self.0.iter().flat_map(|(id, class)| id.to_le_bytes().into_iter().chain([*class as u8]));
        state
            .storage()
            .write(
                &Self::location(state, root),
                [Format::ArchiveLedger.version() as u8].into_iter().chain(entries).collect::<Vec<_>>(),
            )
            .await
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, id: u64) -> Option<Class> {
        self.0.get(&id).copied()
    }

    pub fn set(&mut self, id: u64, class: Option<Class>) {
        match class {
            Some(class) => self.0.insert(id, class),
            None => self.0.remove(&id),
        };
    }
}

/// The locations whose ledgers are not empty.
#[derive(Default)]
pub struct Tagged(HashSet<String>);

impl Tagged {
    /// A reviewed plan leaves archiving out.
    pub async fn load(ctx: &Context) -> Result<Self> {
        if !ctx.review.is_off() {
            return Ok(Self::default());
        }
        let records = ctx.state.storage().children(&ctx.state.root.join(FOLDER), "").await?.objects;
        let ledgers =
            records.iter().filter(|record| record.size > 1).filter_map(|record| record.key.strip_suffix(TAGS));
        Ok(Self(ledgers.map(str::to_owned).collect()))
    }

    pub fn has(&self, table: &Table) -> bool {
        !self.0.is_empty() && table.locations.iter().any(|root| self.0.contains(&stem(root)))
    }

    /// The tagged paths that the policy no longer lists. A table of the catalog that is missing may only be out of
    /// sight, in a database that is ignored or cannot be listed.
    pub async fn unlisted(&self, ctx: &Context, listed: &[Table]) -> Result<Vec<Table>> {
        let (mut stems, mut tables) = (self.0.clone(), Vec::new());
        for root in listed.iter().flat_map(|table| &table.locations).take_while(|_| !self.0.is_empty()) {
            stems.remove(&stem(root));
        }
        for stem in stems {
            tables.extend(ctx.state.load::<Table>(&format!("{FOLDER}/{stem}{OWNER}")).await?);
        }
        Ok(tables)
    }
}
