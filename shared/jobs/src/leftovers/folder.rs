//! What one leftover holds, and whether anything speaks against its being abandoned.

use async_trait::async_trait;
use jiff::Timestamp;
use lakesweep_core::catalog::qualified;
use lakesweep_core::report::{LeftoverReport, Reason, storage_cost};
use lakesweep_core::storage::{Object, Page, Part, Visitor};
use lakesweep_core::{Deadline, Error, Kind, Location, Result, Table, Tally, count};
use lakesweep_engine::Context;
use lakesweep_engine::keys::{TABLE_LOGS, is_table_metadata};
use lakesweep_engine::sweep::journal::{Doomed, Spool};
use lakesweep_engine::sweep::sharing::Lent;

pub struct Folder {
    root: Location,
    format: Kind,
    pub tally: Tally,
    pub last_change: Timestamp,
    /// Why it stays, however old it is.
    pub kept: Option<String>,
    pub subfolders: Vec<String>,
}

/// The files to delete. Those that make the folder look like a table go last, so that a killed run is finished.
pub struct Spools {
    pub data: Spool,
    pub log: Spool,
}

struct Listing<'a> {
    ctx: &'a Context,
    folder: Folder,
    lent: Lent,
    spools: Option<&'a mut Spools>,
}

impl Listing<'_> {
    fn doubt(&self, object: &Object) -> Option<String> {
        let other_log = TABLE_LOGS[1..].iter().find(|log| object.key.starts_with(&format!("{log}/")));
        if let Some(borrower) = self.lent.borrower_of(&object.key) {
            Some(format!("{borrower} needs files in it"))
        } else if object.key == "metadata/version-hint.text" {
            Some("its version-hint.text shows that it is read by its path, with no catalog".into())
        } else if let Some(log) = other_log {
            Some(format!("its {log} folder is another engine's"))
        } else {
            object.link.then(|| format!("{} is a symbolic link", object.key))
        }
    }
}

#[async_trait]
impl Visitor for Listing<'_> {
    async fn visit(&mut self, page: Page) -> Result<()> {
        self.folder.subfolders.extend(page.markers);
        for object in page.objects {
            let modified = Timestamp::from_millisecond(object.modified_ms).unwrap_or(Timestamp::MAX);
            self.folder.tally += Tally::one(object.size);
            self.folder.last_change = self.folder.last_change.max(modified);
            if self.folder.kept.is_none() {
                self.folder.kept = self.doubt(&object);
            }
            if let Some(Spools { data, log }) = self.spools.as_deref_mut() {
                let spool = if is_table_metadata(&object.key) { log } else { data };
                let unless_changed = Some(object.version());
                spool.push(Doomed { unless_changed, ..Doomed::new(object.key, object.size, Reason::Leftover) });
            }
        }
        for spool in self.spools.iter_mut().flat_map(|own| [&mut own.data, &mut own.log]) {
            spool.flush_full(&self.ctx.state).await?;
        }
        Ok(())
    }
}

/// The names that a table in this folder is likely to have had. Trino and Spark may add an id to the folder's.
fn likely_tables(ctx: &Context, root: &Location) -> Vec<Table> {
    let database = root.parent().map(|folder| folder.name().trim_end_matches(".db").to_owned()).unwrap_or_default();
    let names = [root.name(), root.name().split('-').next().unwrap_or_default()];
    let mut tables = Vec::new();
    for ((catalog, _), name) in ctx.policy.all_catalogs().flat_map(|own| names.map(|name| (own, name))) {
        let mut table = Table::in_catalog(&database, name, Kind::Iceberg);
        table.name = qualified(catalog, &table.name);
        table.entry.iter_mut().for_each(|entry| entry.catalog = catalog.map(str::to_owned));
        tables.push(table);
    }
    tables
}

impl Folder {
    pub async fn list(ctx: &Context, table: &Table, format: Kind) -> Result<Self> {
        Self::list_into(ctx, table, format, None).await
    }

    pub async fn list_into(ctx: &Context, table: &Table, format: Kind, spools: Option<&mut Spools>) -> Result<Self> {
        let root = table.location()?;
        let lent = ctx.sharing.lent_now(ctx, &table.name, root).await?;
        let (tally, kept, subfolders) = Default::default();
        let folder = Self { root: root.clone(), format, tally, last_change: Timestamp::MIN, kept, subfolders };
        let mut listing = Listing { ctx, folder, lent, spools };
        let _ = ctx.storage.walk(root, &mut vec![Part::default()], Deadline::NEVER, &mut listing).await?;
        let mut folder = listing.folder;
        if folder.kept.is_none() {
            folder.kept = folder.claim_from_outside(ctx, table).await?;
        }
        Ok(folder)
    }

    /// Holds and minimum ages go by a table's name, which is gone. Its folder's name stands in for it.
    async fn claim_from_outside(&self, ctx: &Context, table: &Table) -> Result<Option<String>> {
        for mut likely in likely_tables(ctx, &self.root) {
            likely.kind = self.format;
            if let Some(hold) = ctx.policy.hold_on(&likely.name, Some(&self.root)) {
                return Ok(Some(format!("it may be what the hold `{}` covers", hold.name)));
            }
            let mut least = ctx.policy.terms(&likely).keep_at_least.into_iter();
            if let Some(least) = least.find(|least| self.last_change > least.before(ctx.now, &ctx.policy.timezone)) {
                return Ok(Some(format!("rule `{}` keeps {} for at least {}", least.rule, likely.name, least.value)));
            }
        }
        let opened = async {
            ctx.sharing.check_no_writer(ctx, &table.name, &self.root).await?;
            if self.format == Kind::Delta { ctx.formats.delta.open(ctx, table).await.map(drop) } else { Ok(()) }
        };
        match opened.await {
            Err(Error::Refused(refusal)) => Ok(Some(refusal.to_string())),
            // What a killed run has left of a log cannot be read.
            Ok(()) | Err(Error::Unreadable { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.tally.bytes
    }

    pub fn report(&self, ctx: &Context, first_reported: Option<Timestamp>) -> LeftoverReport {
        let catalogs = count(ctx.policy.all_catalogs().count() as u64, "catalog");
        let log = if self.format == Kind::Delta { "a Delta log" } else { "Iceberg metadata" };
        LeftoverReport {
            location: self.root.clone(),
            format: self.format,
            files: self.tally.files,
            bytes: self.tally.bytes,
            dollars_per_month: storage_cost(self.tally.bytes),
            last_change: self.last_change,
            why: format!(
                "it has {log}, no table of the policy's {catalogs} or `paths` lies there, and nothing in it has changed \
                 since {:.0}; a catalog or job that the policy does not name may still read it",
                self.last_change
            ),
            kept: self.kept.clone(),
            first_reported,
        }
    }
}
