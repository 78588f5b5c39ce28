//! A policy's catalogs as one. Each call goes to the catalog that its entry names.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use lakesweep_core::catalog::{
    Catalog, Checkup, Entry, ExistingView, HiveTable, Inventory, Outage, Partition, PartitionDefinition, Pointer, Swap,
    Upkeep, ViewDefinition, qualified,
};
use lakesweep_core::policy::{Account, CatalogChoice, Server};
use lakesweep_core::{Error, Location, Result, Table};

use super::glue::Glue;
use super::postgres::Postgres;
use super::rest::Rest;
use super::s3_tables::S3Tables;
use super::sight::Sight;
use super::sqlite::Sqlite;
use crate::aws;
use crate::storage::{Access, Routes};

struct Member {
    name: Option<String>,
    catalog: Box<dyn Catalog>,
    account: Option<Arc<Access>>,
    is_s3_tables: bool,
}

pub struct Catalogs {
    members: Vec<Member>,
    routes: Arc<Routes>,
}

impl Member {
    async fn open(name: Option<&str>, choice: &CatalogChoice, sight: Sight, routes: &Arc<Routes>) -> Result<Self> {
        let is_own = choice.account == Account::default();
        let account = if is_own { None } else { Some(aws::config_for(&choice.account).await) };
        let config = async || if let Some(config) = &account { config.clone() } else { aws::config().await.clone() };
        let access = account.clone().map(Access::new);
        let catalog: Box<dyn Catalog> = match &choice.server {
            Server::Glue => Box::new(Glue::connect(&config().await, sight)),
            Server::Sqlite { path, name } => Box::new(Sqlite::open(path, name.as_deref())?),
            Server::Postgres(settings) => Box::new(Postgres::new(settings, sight)),
            Server::S3Tables { arn } => Box::new(S3Tables::connect(&config().await, arn, sight)),
            Server::Rest(settings) => Box::new(Rest::new(settings, &choice.account, sight, routes, access.clone())),
        };
        let is_s3_tables = matches!(choice.server, Server::S3Tables { .. });
        Ok(Self { name: name.map(str::to_owned), catalog, account: access, is_s3_tables })
    }

    fn qualify(&self, mut own: Inventory) -> Inventory {
        let qualify = |name: &mut String| *name = qualified(self.name.as_deref(), name);
        own.databases.iter_mut().for_each(qualify);
        own.unreadable.iter_mut().for_each(|(database, _)| qualify(database));
        own.folders.iter_mut().for_each(|(database, _)| qualify(database));
        for table in &mut own.tables {
            qualify(&mut table.name);
            table.entry.iter_mut().for_each(|entry| entry.catalog.clone_from(&self.name));
        }
        own
    }
}

impl Catalogs {
    /// With `only`, a database and the start of some names, no other table is seen.
    pub async fn open<'a>(
        choices: impl Iterator<Item = (Option<&'a str>, &'a CatalogChoice)>,
        only: Option<(String, String)>,
        routes: &Arc<Routes>,
    ) -> Result<Self> {
        let mut members = Vec::new();
        for (name, choice) in choices {
            let sight = Sight { ignored: choice.ignore_databases.clone(), only: only.clone() };
            members.push(Member::open(name, choice, sight, routes).await?);
        }
        Ok(Self { members, routes: routes.clone() })
    }

    fn member(&self, entry: &Entry) -> Result<&Member> {
        self.members.iter().find(|member| member.name == entry.catalog).ok_or_else(|| match &entry.catalog {
            Some(name) => Error::Policy(format!("the policy has no catalog `{name}`")),
            None => Error::Policy("the policy has no `catalog`".into()),
        })
    }

    fn of(&self, entry: &Entry) -> Result<&dyn Catalog> {
        self.member(entry).map(|member| &*member.catalog)
    }

    /// Our own tables get routes too, since they may share a bucket with another account's.
    fn route<'a>(&self, member: &Member, places: impl IntoIterator<Item = &'a Location>) {
        if self.members.iter().any(|member| member.account.is_some()) {
            places.into_iter().for_each(|place| self.routes.set_account(place, member.account.as_ref()));
        }
    }

    /// Rules, holds and reports go by names, so no two tables may share one.
    fn check_names(&self, default: &Inventory) -> Result<()> {
        let is_catalog = |top: &&str| self.members.iter().any(|own| own.name == Some(top.to_lowercase()));
        match default.databases.iter().filter_map(|name| name.split('.').next()).find(is_catalog) {
            Some(name) => Err(Error::Policy(format!(
                "`{name}` is both a database of the default catalog and a name in `catalogs`; call that catalog otherwise"
            ))),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Catalog for Catalogs {
    async fn inventory(&self) -> Result<Inventory> {
        let mut all = Inventory::default();
        let listings = join_all(self.members.iter().map(|member| member.catalog.inventory())).await;
        for (member, listing) in self.members.iter().zip(listings) {
            let own = match listing {
                Err(error) if self.members.len() > 1 => {
                    let reach = member.is_s3_tables.then(Default::default);
                    all.outages.push(Outage { catalog: member.name.clone(), cause: error.to_string(), reach });
                    continue;
                }
                listing => member.qualify(listing?),
            };
            if member.name.is_none() {
                self.check_names(&own)?;
            }
            self.route(member, own.tables.iter().flat_map(|table| &table.locations));
            self.route(member, own.folders.iter().map(|(_, folder)| folder));
            all.databases.extend(own.databases);
            all.tables.extend(own.tables);
            all.unreadable.extend(own.unreadable);
            all.folders.extend(own.folders);
        }
        let mut names = HashSet::new();
        if let Some(twin) = all.tables.iter().find(|table| table.entry.is_some() && !names.insert(&table.name)) {
            return Err(Error::Failed(format!("two tables go by the name {}; rename one", twin.name)));
        }
        Ok(all)
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        self.of(entry)?.pointer(entry).await
    }

    async fn swap(&self, entry: &Entry, from: &str, to: &str) -> Result<Swap> {
        self.of(entry)?.swap(entry, from, to).await
    }

    async fn update(&self, entry: &Entry, commit: &serde_json::Value) -> Result<Swap> {
        self.of(entry)?.update(entry, commit).await
    }

    async fn admit(&self, table: &Table) -> Result<()> {
        let Some(entry) = &table.entry else { return Ok(()) };
        let member = self.member(entry)?;
        self.route(member, &table.locations);
        member.catalog.admit(table).await
    }

    async fn upkeep(&self, entry: &Entry) -> Result<Option<Upkeep>> {
        self.of(entry)?.upkeep(entry).await
    }

    async fn checkup(&self, table: &Table, with_optimizers: bool) -> Checkup {
        match table.entry().and_then(|entry| self.of(entry)) {
            Ok(catalog) => catalog.checkup(table, with_optimizers).await,
            Err(_) => Checkup::default(),
        }
    }

    async fn reserve_scratch(&self, entry: &Entry) -> Result<Option<Location>> {
        let place = self.of(entry)?.reserve_scratch(entry).await?;
        self.route(self.member(entry)?, &place);
        Ok(place)
    }

    async fn create_scratch(&self, entry: &Entry, root: &Location, metadata_file: Option<&str>) -> Result<()> {
        self.of(entry)?.create_scratch(entry, root, metadata_file).await
    }

    async fn drop_scratch(&self, entry: &Entry) -> Result<()> {
        self.of(entry)?.drop_scratch(entry).await
    }

    async fn hive_table(&self, entry: &Entry) -> Result<HiveTable> {
        self.of(entry)?.hive_table(entry).await
    }

    async fn partitions(&self, entry: &Entry) -> Result<Vec<Partition>> {
        self.of(entry)?.partitions(entry).await
    }

    async fn drop_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<Vec<String>> {
        self.of(entry)?.drop_partitions(entry, partitions).await
    }

    async fn partition_definitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<Vec<PartitionDefinition>> {
        self.of(entry)?.partition_definitions(entry, partitions).await
    }

    async fn create_partitions(&self, entry: &Entry, partitions: &[PartitionDefinition]) -> Result<()> {
        self.of(entry)?.create_partitions(entry, partitions).await
    }

    async fn view(&self, entry: &Entry) -> Result<Option<ExistingView>> {
        self.of(entry)?.view(entry).await
    }

    async fn put_view(&self, entry: &Entry, view: &ViewDefinition, existing: Option<&ExistingView>) -> Result<()> {
        self.of(entry)?.put_view(entry, view, existing).await
    }
}
