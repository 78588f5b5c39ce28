//! Storage and catalog as one run sees them: slow, unreliable, and silent once the run has been killed.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lakesweep_shared::catalog::{
    Catalog, Entry, HiveTable, Inventory, Kind, Partition, Pointer, Protocol, Swap, Table,
};
use lakesweep_shared::storage::{Conditional, Location, Object, Page, Part, Protection, Removal, Storage, Target};
use lakesweep_shared::{Error, Result};
use serde_json::Value;
use tokio::sync::Notify;

use crate::models::iceberg::avro;
use crate::terms::{Format, ROOT, STATE, Twist};
use crate::weather::Fate;
use crate::world::{Commit, World};

pub struct Client {
    pub world: Arc<Mutex<World>>,
    pub run: usize,
    pub killed: Notify,
}

impl Client {
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    async fn travel(&self) {
        let millis = {
            let World { lake, weather, .. } = &mut *self.world();
            if lake.chance(weather.stalls) { lake.rng.u64(..5000) } else { lake.rng.u64(1..30) }
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
        let thaw = self.world().runs[self.run].frozen_until;
        if let Some(thaw) = thaw {
            tokio::time::sleep_until(thaw).await;
        }
        if self.world().runs[self.run].is_over {
            std::future::pending().await
        }
    }

    async fn call<T>(&self, call: String, writes: bool, mut effect: impl FnMut(&mut World) -> T) -> Result<T, Fate> {
        self.world().send(self.run, &call);
        self.travel().await;
        let answer = {
            let world = &mut *self.world();
            match world.arrive(self.run, &call, writes) {
                Fate::Served => Ok(effect(world)),
                Fate::Throttled => Err(Fate::Throttled),
                fate => {
                    effect(world);
                    if fate == Fate::Crash {
                        world.runs[self.run].is_over = true;
                        self.killed.notify_one();
                    }
                    if fate == Fate::SentTwice { Ok(effect(world)) } else { Err(fate) }
                }
            }
        };
        self.travel().await;
        answer
    }

    async fn commit(&self, call: String, commit: Commit) -> Result<Swap> {
        let answer = self.call(call, true, |world| world.commit(self.run, &commit)).await;
        let world = &mut *self.world();
        Ok(match (answer, world.lake.rng.u8(..6)) {
            (Ok(true), _) => Swap::Done,
            (Ok(false), _) => Swap::Rejected,
            (Err(Fate::Throttled), 0) => Swap::Throttled,
            (Err(Fate::Throttled), 1) => return Err(Error::request("commit", "Throttled")),
            (Err(Fate::Throttled), _) => {
                world.late_commit = Some((self.run, commit));
                Swap::Unknown("timed out".into())
            }
            (Err(_), _) => Swap::Unknown("the connection was reset".into()),
        })
    }

    async fn request<T>(&self, call: String, writes: bool, effect: impl FnMut(&mut World) -> T) -> Result<T> {
        self.call(call.clone(), writes, effect).await.map_err(|fate| Error::request(call, format!("{fate:?}")))
    }
}

/// A page as S3 gives it: in key order, and of any length, even none.
fn page(world: &mut World, root: &Location, part: &Part) -> Page {
    let room = if world.lake.chance(world.weather.short_pages) { world.lake.rng.usize(..6) } else { 1000 };
    let (base, mut page) = (format!("{root}/"), Page::default());
    let (prefix, mut last) = (format!("{base}{}", part.folder), part.token.clone().or(part.after.clone()));
    let mut is_cut = false;
    for (uri, stored) in world.lake.below(&prefix) {
        let folder_end = uri[prefix.len()..].find('/').filter(|_| part.shallow).map(|slash| prefix.len() + slash + 1);
        let name = &uri[base.len()..folder_end.unwrap_or(uri.len())];
        if last.as_deref().is_some_and(|last| name <= last) || part.until.as_deref().is_some_and(|until| name > until) {
            continue;
        }
        is_cut = page.objects.len() + page.folders.len() == room;
        if is_cut {
            break;
        }
        let key = last.insert(name.to_owned()).clone();
        if folder_end.is_some() {
            page.folders.push(key);
        } else {
            let (size, etag) = (stored.body.len() as u64, Some(stored.etag.to_string()));
            page.objects.push(Object { key, size, modified_ms: stored.modified_ms, link: false, etag, class: None });
        }
    }
    if is_cut {
        world.count("fault: short page");
        page.rest.push(Part { token: last, ..part.clone() });
    }
    page
}

#[async_trait]
impl Storage for Client {
    async fn get(&self, at: &Location, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let uri = at.to_string();
        let read = |world: &mut World| {
            let mut body = world.lake.objects.get(&uri)?.body.clone();
            if uri.starts_with(ROOT) && uri.ends_with(".avro") && world.lake.chance(world.weather.cut_manifests) {
                world.note("fault: cut manifest", &uri);
                body.truncate(avro::start_of_last_block(&body));
            }
            let within = |offset: u64| body.len().min(offset as usize);
            Some(range.as_ref().map_or(body.clone(), |range| body.slice(within(range.start)..within(range.end))))
        };
        self.request(format!("get {uri}"), false, read).await
    }

    async fn size(&self, at: &Location) -> Result<Option<u64>> {
        let size = |world: &mut World| world.lake.read(&at.to_string()).ok().map(|body| body.len() as u64);
        self.request(format!("size {at}"), false, size).await
    }

    async fn put_protected(&self, at: &Location, body: Bytes, overwrite: bool, _: &Protection) -> Result<bool> {
        let call = format!("{} {at}", if overwrite { "put" } else { "create" });
        self.request(call, true, |world| world.put(self.run, &at.to_string(), body.clone(), overwrite)).await
    }

    async fn list(&self, root: &Location, part: Part) -> Result<Page> {
        self.request(format!("list {root}/{}", part.folder), false, |world| page(world, root, &part)).await
    }

    async fn delete(&self, root: &Location, targets: Vec<Target>) -> Vec<Removal> {
        let delete = |world: &mut World| world.delete(self.run, &root.to_string(), &targets);
        let removals = self.call(format!("delete {} keys", targets.len()), true, delete).await;
        let removals = removals.unwrap_or_else(|fate| vec![Removal::Failed(format!("{fate:?}").into()); targets.len()]);
        let run = &mut self.world().runs[self.run];
        for (target, removal) in targets.iter().zip(&removals) {
            run.confirmed.extend(
                (*removal == Removal::Done && root.to_string() != STATE).then(|| format!("{root}/{}", target.key)),
            );
            run.was_refused |= matches!(removal, Removal::Failed(_));
        }
        removals
    }

    async fn keeps_versions(&self, root: &Location) -> Result<bool> {
        self.request(format!("versioning {root}"), false, |_| false).await
    }

    fn conditional(&self) -> Option<&dyn Conditional> {
        Some(self)
    }
}

#[async_trait]
impl Conditional for Client {
    async fn get_with_etag(&self, at: &Location) -> Result<Option<(Bytes, String)>> {
        let uri = at.to_string();
        let read = |world: &mut World| world.lake.objects.get(&uri).map(|own| (own.body.clone(), own.etag.to_string()));
        self.request(format!("get {uri}"), false, read).await
    }

    async fn put_if(&self, at: &Location, body: Bytes, etag: Option<&str>, _: &Protection) -> Result<Option<String>> {
        let uri = at.to_string();
        let current = |world: &World| world.lake.objects.get(&uri).map(|stored| stored.etag.to_string());
        let write = |world: &mut World| {
            let is_written = current(world).as_deref() == etag && world.put(self.run, &uri, body.clone(), true);
            current(world).filter(|_| is_written)
        };
        self.request(format!("replace {uri}"), true, write).await
    }
}

fn inventory(world: &mut World) -> Inventory {
    let table = |name, kind, root: &str| Table {
        locations: Vec::from_iter(Location::parse(root)),
        ..Table::in_catalog("db", name, kind)
    };
    let mut inventory = Inventory { databases: vec!["db".into()], ..Inventory::default() };
    inventory.tables.push(table("t2", Kind::Hive, &format!("{ROOT}2")));
    inventory.tables.extend(match world.lake.terms.format {
        Format::Iceberg => Some(table("t", Kind::Iceberg, ROOT)),
        Format::Delta => Some(table("t", Kind::Delta, ROOT)),
        Format::Hive => Some(table("t", Kind::Hive, ROOT)),
        Format::Folder => None,
    });
    inventory.tables.extend(world.lake.guest.in_catalog(world.lake.terms.guest));
    match world.lake.terms.twist {
        Some(Twist::NestedTable) => inventory.tables.push(table("inner", Kind::Hive, &format!("{ROOT}/inner"))),
        Some(Twist::UnlistedDatabase) => inventory.unreadable.push(("other".into(), "AccessDenied".into())),
        _ => {}
    }
    inventory
}

#[async_trait]
impl Catalog for Client {
    async fn inventory(&self) -> Result<Inventory> {
        self.request("inventory".into(), false, inventory).await
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        let pointer = |World { lake, runs, .. }: &mut World| {
            if entry.table == "guest" {
                return Pointer { metadata: lake.guest.pointer.clone(), ..Pointer::default() };
            }
            runs[self.run].pointer.clone_from(&lake.pointer);
            let json = lake.objects.get(&lake.pointer).filter(|_| lake.terms.rest).map(|stored| stored.body.clone());
            let protocol = if lake.terms.rest { Protocol::Updates } else { Protocol::Swap };
            Pointer { metadata: lake.pointer.clone(), json, protocol, ..Pointer::default() }
        };
        self.request("pointer".into(), false, pointer).await
    }

    async fn swap(&self, _: &Entry, from: &str, to: &str) -> Result<Swap> {
        self.commit(format!("swap {to}"), Commit::Swap { base: from.to_owned(), to: to.to_owned() }).await
    }

    async fn update(&self, _: &Entry, request: &Value) -> Result<Swap> {
        let base = self.world().runs[self.run].pointer.clone();
        self.commit(format!("swap by {}", request["updates"]), Commit::Updates { base, request: request.clone() }).await
    }

    async fn hive_table(&self, _: &Entry) -> Result<HiveTable> {
        let table = |_: &mut World| HiveTable {
            root: Location::parse(ROOT).unwrap(),
            columns: vec![("id".into(), "bigint".into())],
            keys: vec![("day".into(), "date".into())],
            parameters: Default::default(),
            serde_library: String::new(),
            serde_parameters: Default::default(),
        };
        self.request("table".into(), false, table).await
    }

    async fn partitions(&self, entry: &Entry) -> Result<Vec<Partition>> {
        let partitions = |World { lake, .. }: &mut World| {
            if entry.table == "guest" { lake.guest.partitions() } else { lake.partitions.clone() }
        };
        self.request("partitions".into(), false, partitions).await
    }

    async fn drop_partitions(&self, _: &Entry, partitions: &[Partition]) -> Result<Vec<String>> {
        let drop =
            |world: &mut World| partitions.iter().filter_map(|one| world.drop_partition(self.run, one).err()).collect();
        let errors: Vec<_> = self.request(format!("drop {} partitions", partitions.len()), true, drop).await?;
        self.world().runs[self.run].was_refused |= !errors.is_empty();
        Ok(errors)
    }
}
