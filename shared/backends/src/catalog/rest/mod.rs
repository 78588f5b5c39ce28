//! A catalog that speaks Iceberg's REST protocol.

mod api;
mod http;
mod login;
mod vended;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::catalog::{
    Catalog, DELETE_ENABLED, Entry, FileIndex, Inventory, Pointer, Protocol, Swap, declared_locations,
};
use lakesweep_core::policy::{Account, RestSettings};
use lakesweep_core::{Error, Kind, Location, Result, Table};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use self::api::{Api, Load, Loaded, is_gone};
use self::http::Http;
use super::sight::Sight;
use crate::storage::{Access, Route, Routes};

const PARALLEL_REQUESTS: usize = 16;
const DEEPEST_NAMESPACE: usize = 16;
/// Of the settings that come with a table, these bind us. The others may be secret, and go no further.
const OBEYED: [&str; 2] = ["gc.enabled", DELETE_ENABLED];

pub struct Rest {
    api: Arc<Api>,
    sight: Sight,
    routes: Arc<Routes>,
    account: Option<Arc<Access>>,
    /// The tables whose keys have been asked for.
    admitted: Mutex<HashSet<(String, String)>>,
}

fn levels(entry: &Entry) -> Vec<String> {
    if entry.levels.is_empty() { entry.database.split('.').map(str::to_owned).collect() } else { entry.levels.clone() }
}

fn claim(table: &mut Table, loaded: &Loaded) {
    declared_locations(loaded.metadata.get().as_bytes()).into_iter().for_each(|place| table.claim(Some(place)));
    table.claim_around(&loaded.metadata_location);
}

impl Rest {
    pub fn new(
        settings: &RestSettings,
        account: &Account,
        sight: Sight,
        routes: &Arc<Routes>,
        access: Option<Arc<Access>>,
    ) -> Self {
        let api = Arc::new(Api::new(Http::new(settings, account)));
        Self { api, sight, routes: routes.clone(), account: access, admitted: Mutex::default() }
    }

    fn is_admitted(&self, entry: &Entry) -> bool {
        let admitted = self.admitted.lock();
        admitted.contains(&(entry.database.clone(), entry.table.clone()))
    }

    async fn load(&self, entry: &Entry, load: Load) -> Result<Loaded> {
        let loaded = self.api.load(entry, load).await?;
        let loaded = loaded.ok_or_else(|| Error::Failed("the table has left the catalog".into()))?;
        if self.api.http.settings.vended_credentials && !self.is_admitted(entry) {
            let mut table = Table::in_catalog(&entry.database, &entry.table, Kind::Iceberg);
            claim(&mut table, &loaded);
            for place in table.locations.iter().filter(|place| !place.is_local()) {
                if let Some(config) = vended::config(&self.api, entry, &loaded, place).await? {
                    self.routes.set(place, Route { account: self.account.clone(), vended: Some(Access::new(config)) });
                }
            }
            let mut admitted = self.admitted.lock();
            admitted.insert((entry.database.clone(), entry.table.clone()));
        }
        Ok(loaded)
    }

    /// A listing is one level deep. A namespace that may not be listed is noted in `inventory`.
    async fn all_namespaces(&self, inventory: &mut Inventory) -> Result<BTreeSet<Vec<String>>> {
        let (mut all, mut level) = (BTreeSet::new(), self.api.namespaces(&[]).await?);
        let is_ignored = |levels: &[String]| self.sight.ignored.iter().any(|own| own.matches(&levels.join(".")));
        for _ in 0..DEEPEST_NAMESPACE {
            level.retain(|levels| !is_ignored(levels) && all.insert(levels.clone()));
            let below = |levels: Vec<String>| async move { (self.api.namespaces(&levels).await, levels) };
            let listings: Vec<_> =
                stream::iter(std::mem::take(&mut level)).map(below).buffered(PARALLEL_REQUESTS).collect().await;
            for (listing, parent) in listings {
                match listing {
                    Err(error) if error.is_denied() => inventory.unreadable.push((parent.join("."), error.to_string())),
                    listing => level.extend(listing?),
                }
            }
        }
        if level.is_empty() { Ok(all) } else { Err(self.api.failed("list the namespaces", "they are nested too deep")) }
    }

    /// A listing has names alone. A table that cannot be loaded for a lasting cause is shown with no location.
    async fn describe(&self, mut table: Table) -> Result<Option<Table>> {
        match self.api.load(table.entry()?, Load::Outline).await {
            Ok(Some(loaded)) => {
                claim(&mut table, &loaded);
                table.file_index = Some(FileIndex::Metadata(loaded.metadata_location));
                Ok(Some(table))
            }
            Ok(None) => Ok(None),
            Err(error) if error.is_lasting() => Ok(Some(table)),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn inventory(&self) -> Result<Inventory> {
        let (mut inventory, mut named) = (Inventory::default(), Vec::new());
        let mut namespaces = self.all_namespaces(&mut inventory).await?;
        namespaces.retain(|levels| self.sight.has_database(&levels.join(".")));
        let list = |levels: Vec<String>| async move { (self.api.tables(&levels).await, levels) };
        for (listing, levels) in
            stream::iter(namespaces).map(list).buffered(PARALLEL_REQUESTS).collect::<Vec<_>>().await
        {
            let database = levels.join(".");
            match listing {
                Err(error) if error.is_denied() => inventory.unreadable.push((database.clone(), error.to_string())),
                listing => {
                    // Pages shift when a table is created meanwhile, and then repeat a name.
                    for name in BTreeSet::from_iter(listing?).iter().filter(|name| self.sight.has_table(name)) {
                        let mut table = Table::in_catalog(&database, name, Kind::Iceberg);
                        table.entry.iter_mut().for_each(|entry| entry.levels.clone_from(&levels));
                        named.push(table);
                    }
                }
            }
            inventory.databases.push(database);
        }
        let described = stream::iter(named).map(|table| self.describe(table)).buffered(PARALLEL_REQUESTS);
        inventory.tables = described.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        Ok(inventory)
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        let Loaded { metadata_location, metadata, config, .. } = self.load(entry, Load::Whole).await?;
        let obeyed = config.into_iter().flatten().filter(|(key, _)| OBEYED.contains(&key.as_str()));
        Ok(Pointer {
            metadata: metadata_location,
            parameters: obeyed
                .map(|(key, own)| (key, own.as_str().map_or_else(|| own.to_string(), str::to_owned)))
                .collect(),
            json: Some(Bytes::from(Box::<str>::from(metadata).into_string())),
            protocol: Protocol::Updates,
            ..Pointer::default()
        })
    }

    async fn swap(&self, _: &Entry, _: &str, _: &str) -> Result<Swap> {
        Err(Error::Failed("a REST catalog has no pointer to move".into()))
    }

    async fn update(&self, entry: &Entry, commit: &Value) -> Result<Swap> {
        let (api, what) = (&self.api, "commit to the REST catalog");
        match api.http.send(Method::POST, api.table_url(entry, &[]).await?, Some(commit), false).await? {
            // The table is loaded afterwards in any case, so no reply is believed by itself.
            Ok(reply) if reply.status == 200 => Ok(Swap::Done),
            Ok(reply) if reply.status == 409 => Ok(Swap::Rejected),
            Ok(reply) if reply.status == 429 => Ok(Swap::Throttled),
            Ok(reply) if (300..500).contains(&reply.status) && reply.status != 408 => {
                api.success(what, Ok(reply)).map(|_| Swap::Rejected)
            }
            Ok(reply) => Ok(Swap::Unknown(api.http.describe(&reply))),
            Err(silence) if silence.may_have_arrived => Ok(Swap::Unknown(silence.cause)),
            Err(silence) => Err(api.failed(what, silence.cause)),
        }
    }

    async fn admit(&self, table: &Table) -> Result<()> {
        let is_on_s3 = table.locations.iter().any(|place| !place.is_local());
        if is_on_s3 && self.api.http.settings.vended_credentials && !self.is_admitted(table.entry()?) {
            self.load(table.entry()?, Load::Keys).await?;
        }
        Ok(())
    }

    async fn create_scratch(&self, entry: &Entry, _: &Location, metadata_file: Option<&str>) -> Result<()> {
        let (url, body) = (
            self.api.url(&levels(entry), "register", &[]).await?,
            json!({"name": entry.table, "metadata-location": metadata_file}),
        );
        let answer = self.api.http.send(Method::POST, url, Some(&body), false).await?;
        self.api.success(&format!("register {}", entry.table), answer).map(drop)
    }

    async fn drop_scratch(&self, entry: &Entry) -> Result<()> {
        let url = self.api.table_url(entry, &[("purgeRequested", "false")]).await?;
        match self.api.http.send(Method::DELETE, url, None, false).await? {
            Ok(reply) if is_gone(&reply) => Ok(()),
            answer => self.api.success(&format!("drop {}", entry.table), answer).map(drop),
        }
    }
}
