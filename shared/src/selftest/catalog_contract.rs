//! What every [`Catalog`] must do. The tests hold each kind to it, and the self-test a user's own catalog.

use lakesweep_core::catalog::{Catalog, Entry, Pointer, Protocol, Swap};
use lakesweep_core::{Error, Kind, Result, Storage, clock, locate};
use serde_json::json;

use super::contract::require;

struct Contract<'a> {
    catalog: &'a dyn Catalog,
    storage: &'a dyn Storage,
    entry: &'a Entry,
}

impl Contract<'_> {
    async fn lists(&self, pointer: &Pointer) -> Result<()> {
        let (tables, file) = (self.catalog.inventory().await?.tables, locate(&pointer.metadata)?);
        let table = tables.iter().find(|table| table.entry.as_ref().is_some_and(|own| own.table == self.entry.table));
        let table = table.ok_or_else(|| Error::Failed("a new table is not listed".into()))?;
        require(table.kind == Kind::Iceberg, "an Iceberg table is listed as another kind")?;
        require(table.metadata_file() == Some(&pointer.metadata), "the listing has another metadata file")?;
        require(table.location()?.contains(&file), "the listing has another location")?;
        let absent = Entry { table: format!("{}_absent", self.entry.table), ..self.entry.clone() };
        let answer = self.catalog.pointer(&absent).await;
        require(answer.is_err_and(|error| error.is_lasting()), "a table that does not exist is not said to be absent")
    }

    /// One that changes no row, and is made on `base`, or else on a state that the table has never had.
    async fn commit(&self, base: &Pointer, is_stale: bool) -> Result<Swap> {
        let id = clock::new_id();
        if base.protocol == Protocol::Updates {
            let head = json!({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": 1});
            let updates = [json!({"action": "set-properties", "updates": {"lakesweep.selftest": id.to_string()}})];
            let requirements = Vec::from_iter(is_stale.then_some(head));
            return self.catalog.update(self.entry, &json!({"requirements": requirements, "updates": updates})).await;
        }
        let (folder, _) = base.metadata.rsplit_once('/').unwrap_or_default();
        let (next, stale) =
            (format!("{folder}/00001-{id}.metadata.json"), format!("{folder}/00000-{id}.metadata.json"));
        self.storage.write(&locate(&next)?, self.storage.read(&locate(&base.metadata)?).await?).await?;
        self.catalog.swap(self.entry, if is_stale { &stale } else { &base.metadata }, &next).await
    }
}

/// `entry` is an Iceberg table with a snapshot, and is of no use afterwards.
pub async fn run(catalog: &dyn Catalog, storage: &dyn Storage, entry: &Entry) -> Result<()> {
    let (contract, first) = (Contract { catalog, storage, entry }, catalog.pointer(entry).await?);
    let has_moved = async || Ok::<_, Error>(catalog.pointer(entry).await?.metadata != first.metadata);
    contract.lists(&first).await?;
    let is_rejected = matches!(contract.commit(&first, true).await?, Swap::Rejected);
    require(is_rejected && !has_moved().await?, "a commit on a stale state is taken, so a writer's could be lost")?;
    let is_done = matches!(contract.commit(&first, false).await?, Swap::Done);
    require(is_done && has_moved().await?, "a commit on the current state does not land")
}
