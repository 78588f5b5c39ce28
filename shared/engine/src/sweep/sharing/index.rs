//! Which folders outside its own each table points into. That is a few prefixes a table, and they change only with
//! its version, so `state` keeps them from run to run. They may be too many or too wide, but never too few.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use lakesweep_core::catalog::Outage;
use lakesweep_core::{Deadline, Error, Kind, Location, Refusal, Result, Step, Table, clock};
use serde::{Deserialize, Serialize};

use super::crashes::Underway;
use super::reach::{Reach, list_catalogs};
use super::references::{self, Extent, Version};
use crate::{Context, State};

const CACHE_KEY: &str = "tables/references.json";
const PARALLEL_TABLES: usize = 16;
const MOST_FOLDERS: usize = 32;
/// A pass over the tables holds for this many times as long as it took, within these bounds.
const LIFETIME_FACTOR: i32 = 20;
const LIFETIME: [SignedDuration; 2] = [SignedDuration::from_secs(10), SignedDuration::from_mins(15)];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// The locations that the folders lie outside of.
    homes: Vec<Location>,
    version: Option<Version>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<Location>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    writes_to: Vec<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unreadable: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Cache {
    tables: BTreeMap<String, Entry>,
    #[serde(skip)]
    is_changed: bool,
}

/// A table that points or writes outside its locations, or could not be read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notable {
    pub table: Table,
    pub entry: Entry,
}

/// One pass over every table.
#[derive(Default, Serialize, Deserialize)]
struct Pass {
    unread: Vec<Table>,
    notable: BTreeMap<String, Notable>,
    /// The tables that have killed a function of this run.
    #[serde(default)]
    deadly: BTreeSet<String>,
    #[serde(default)]
    outages: Vec<Outage>,
    #[serde(default)]
    reach: Reach,
    took: SignedDuration,
    /// `None` until it is finished.
    holds_until: Option<Timestamp>,
}

#[derive(Default)]
pub struct Index {
    is_shared: bool,
    pass: Option<Pass>,
    cache: Option<Cache>,
}

fn pass_key(run: &str) -> String {
    format!("work/{run}/references.json")
}

impl Entry {
    /// A partition's folder is left out, since its name may be a person's.
    fn add(&mut self, place: Location, extent: Extent) {
        if self.folders.iter().any(|folder| folder.contains(&place)) {
            return;
        }
        let above = std::iter::successors(Some(place), Location::parent).skip(usize::from(extent == Extent::File));
        self.folders.extend(above.into_iter().find(|folder| !folder.key().contains('=')));
        while self.folders.len() > MOST_FOLDERS && self.widen() {}
    }

    /// Takes the deepest folder's parent in place of all that lie in it, if there is one.
    fn widen(&mut self) -> bool {
        let parents = self.folders.iter().filter_map(Location::parent);
        let Some(parent) = parents.max_by_key(|parent| parent.prefix().matches('/').count()) else { return false };
        self.folders.retain(|folder| !parent.contains(folder));
        self.folders.push(parent);
        true
    }

    async fn read(ctx: &Context, table: &Table, earlier: Option<Self>) -> Result<Self> {
        let mut entry = earlier.unwrap_or_default();
        let since = entry.version.take().filter(|_| entry.homes == table.locations);
        let earlier_folders = if since.is_none() { std::mem::take(&mut entry.folders) } else { Vec::new() };
        let reading =
            references::read(ctx, table, since.as_ref(), None, &mut |place, extent| entry.add(place, extent)).await?;
        if reading.gap.is_some() {
            earlier_folders.into_iter().for_each(|folder| entry.add(folder, Extent::Folder));
        }
        if let Some(mut places) = reading.writes_to {
            places.retain(|place| !table.locations.contains(place));
            entry.writes_to = places;
        }
        let unreadable = reading.gap.map(|error| error.to_string());
        Ok(Self { homes: table.locations.clone(), version: reading.version, unreadable, ..entry })
    }

    fn is_notable(&self) -> bool {
        !self.folders.is_empty() || !self.writes_to.is_empty() || self.unreadable.is_some()
    }
}

/// A new pass over the catalogs' tables, and whatever Delta tables lie at the paths of rules and holds.
async fn all_tables(ctx: &Context) -> Result<Pass> {
    let inventory = list_catalogs(ctx).await?;
    if let Some((database, cause)) = inventory.unreadable.first().cloned() {
        return Err(Refusal::CatalogUnreadable { database, cause }.into());
    }
    let (reach, mut tables) = (Reach::of(ctx, &inventory), inventory.tables);
    let of_rules = ctx.policy.rules.iter().flat_map(|rule| &rule.paths);
    let paths: BTreeSet<_> = of_rules.chain(ctx.policy.holds.iter().flat_map(|hold| &hold.paths)).collect();
    tables.extend(paths.into_iter().map(|path| Table::at_path(path, Kind::Delta)));
    Ok(Pass { unread: tables, outages: inventory.outages, reach, ..Pass::default() })
}

impl Pass {
    /// [`Pass::read`] in a function, which may be killed and called again.
    async fn read_warily(
        &mut self,
        ctx: &Context,
        cache: &mut Cache,
        except: &str,
        deadline: Deadline,
    ) -> Result<Step> {
        let last = Underway::load(ctx, except).await?;
        if let Underway::One { table } = &last {
            self.deadly.insert(table.clone());
            ctx.state.save(&pass_key(&ctx.run), self).await?;
        }
        let deadly: Vec<_> = self.unread.extract_if(.., |table| self.deadly.contains(&table.name)).collect();
        for table in deadly {
            let earlier = cache.tables.get(&table.name).cloned().unwrap_or_default();
            let unreadable = Some("reading it killed the function, which may need more memory".to_owned());
            self.note(cache, table, Entry { homes: Vec::new(), unreadable, ..earlier });
        }
        Underway::Several.save(ctx, except).await?;
        let step = self.read(ctx, cache, except, matches!(last, Underway::Several), deadline).await;
        Underway::Nothing.save(ctx, except).await?;
        step
    }

    /// Reads the unread tables but `except`. What a deadline or an error leaves stays unread.
    async fn read(
        &mut self,
        ctx: &Context,
        cache: &mut Cache,
        except: &str,
        one_by_one: bool,
        deadline: Deadline,
    ) -> Result<Step> {
        let at_once = if one_by_one { 1 } else { PARALLEL_TABLES };
        let mut due: Vec<_> = self.unread.extract_if(.., |table| table.name != except).collect();
        let (mut running, mut failure, mut is_first) = (FuturesUnordered::new(), None, true);
        loop {
            while running.len() < at_once
                && failure.is_none()
                && (is_first || !deadline.passed())
                && let Some(table) = due.pop()
            {
                let earlier = cache.tables.get(&table.name).cloned();
                running.push(async move {
                    let read = async {
                        if one_by_one {
                            Underway::One { table: table.name.clone() }.save(ctx, except).await?;
                        }
                        Entry::read(ctx, &table, earlier).await
                    };
                    (read.await, table)
                });
            }
            is_first = false;
            match running.next().await {
                Some((Ok(entry), table)) => self.note(cache, table, entry),
                Some((Err(error), table)) => {
                    failure.get_or_insert_with(|| {
                        Error::request(format!("tell which files {} needs", table.name), error.to_string())
                    });
                    due.push(table);
                }
                None => break,
            }
        }
        let step = if due.is_empty() { Step::Done(()) } else { Step::Continue };
        self.unread.append(&mut due);
        failure.map_or(Ok(step), Err)
    }

    fn note(&mut self, cache: &mut Cache, table: Table, entry: Entry) {
        cache.is_changed |= cache.tables.insert(table.name.clone(), entry.clone()).as_ref() != Some(&entry);
        if entry.is_notable() {
            self.notable.insert(table.name.clone(), Notable { table, entry });
        } else {
            self.notable.remove(&table.name);
        }
    }

    async fn save_reach(&self, ctx: &Context) -> Result<()> {
        let mut reach = self.reach.clone();
        for Notable { table, entry } in self.notable.values() {
            reach.add(ctx, table, &[&entry.folders[..], &entry.writes_to].concat());
        }
        reach.save(ctx, &self.unread).await
    }

    fn is_stale(&self) -> bool {
        self.holds_until.is_some_and(|end| clock::now() > end)
    }
}

impl Index {
    pub fn across_invocations() -> Self {
        Self { is_shared: true, ..Self::default() }
    }

    pub async fn of_run(state: &State, run: &str) -> Result<Self> {
        Ok(Self { pass: state.load(&pass_key(run)).await?, ..Self::default() })
    }

    /// The table that asks is left unread until another does, so a run over one table never reads it twice.
    pub async fn update(&mut self, ctx: &Context, except: &str, deadline: Deadline) -> Result<Step> {
        if self.is_shared && self.pass.as_ref().is_none_or(Pass::is_stale) {
            self.pass = ctx.state.load(&pass_key(&ctx.run)).await?;
        }
        let (began, mut names) = (clock::now(), None);
        if self.pass.as_ref().is_none_or(Pass::is_stale) {
            let fresh = all_tables(ctx).await?;
            let listed = names.insert(fresh.unread.iter().map(|table| table.name.clone()).collect::<BTreeSet<_>>());
            // Other tables of the run go by what is known while this pass is under way.
            let Pass { mut notable, deadly, .. } = self.pass.take().unwrap_or_default();
            notable.retain(|name, _| listed.contains(name));
            self.pass = Some(Pass { notable, deadly, ..fresh });
        }
        let pass = self.pass.get_or_insert_default();
        let mut step = Ok(Step::Done(()));
        if pass.unread.iter().any(|table| table.name != except) {
            let cache = match &mut self.cache {
                Some(cache) => cache,
                unloaded => unloaded.insert(ctx.state.load(CACHE_KEY).await?.unwrap_or_default()),
            };
            names
                .iter()
                .filter(|_| pass.outages.is_empty())
                .for_each(|names| cache.tables.retain(|name, _| names.contains(name)));
            step = if self.is_shared {
                pass.read_warily(ctx, cache, except, deadline).await
            } else {
                pass.read(ctx, cache, except, false, deadline).await
            };
            if cache.is_changed && (self.is_shared || !ctx.dry_run) {
                ctx.state.save(CACHE_KEY, cache).await?;
                cache.is_changed = false;
            }
            if self.is_shared || !ctx.dry_run {
                pass.save_reach(ctx).await?;
            }
        } else if pass.holds_until.is_some() {
            return step;
        }
        pass.took += clock::now().duration_since(began);
        if matches!(step, Ok(Step::Done(()))) && pass.holds_until.is_none() {
            let lifetime = (pass.took * LIFETIME_FACTOR).clamp(LIFETIME[0], LIFETIME[1]);
            pass.holds_until = clock::now().checked_add(lifetime).ok();
        }
        if self.is_shared {
            ctx.state.save(&pass_key(&ctx.run), pass).await?;
        }
        step
    }

    fn notable(&self) -> impl Iterator<Item = &Notable> {
        self.pass.iter().flat_map(|pass| pass.notable.values())
    }

    /// Refuses if that cannot be told, because a catalog is down.
    pub fn pointing_into(&self, root: &Location) -> Result<Vec<Notable>, Refusal> {
        self.pass.iter().flat_map(|pass| &pass.outages).try_for_each(|outage| outage.check(root))?;
        let overlaps = |folder: &Location| folder.contains(root) || root.contains(folder);
        Ok(self.notable().filter(|notable| notable.entry.folders.iter().any(overlaps)).cloned().collect())
    }

    pub fn for_each_writer(&self, mut visit: impl FnMut(&str, &Location)) {
        for Notable { table, entry } in self.notable() {
            entry.writes_to.iter().for_each(|place| visit(&table.name, place));
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |Notable { table, entry }: &Notable| {
            let cause = entry.unreadable.as_ref()?;
            Some(format!(
                "{} could not be read, so files that it needs elsewhere may not be kept for it: {cause}",
                table.name
            ))
        };
        self.notable().filter_map(warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 32, ..ProptestConfig::default() })]

        #[test]
        fn a_few_folders_cover_every_file_and_name_no_partition(
            uris in prop::collection::vec("s3://[ab](/([a-f]|user=[a-f])){1,5}", 1..200),
        ) {
            let files: Vec<_> = uris.iter().map(|uri| Location::parse(uri).unwrap()).collect();
            let mut entry = Entry::default();
            files.iter().for_each(|file| entry.add(file.clone(), Extent::File));
            prop_assert!(entry.folders.len() <= MOST_FOLDERS);
            prop_assert!(entry.folders.iter().all(|folder| !folder.key().contains('=')));
            prop_assert!(files.iter().all(|file| entry.folders.iter().any(|folder| folder.contains(file))));
        }
    }
}
