//! One look at a table. It changes nothing: what can be put back is planned, and is read from then on as if it were.

use std::cell::{Cell, RefCell, RefMut};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakesweep_core::report::{Damage, Harm, Loss, RepairReport};
use lakesweep_core::storage::{LARGEST_WHOLE, Version};
use lakesweep_core::{Error, Location, Result, Table, locate};

use super::bar::Bar;
use super::mends::{Content, Mend, Mends};
use crate::sweep::record::Record;
use crate::{Approved, Context};

/// How a whole Parquet file ends, plain and encrypted.
const PARQUET_ENDS: [&[u8]; 2] = [b"PAR1", b"PARE"];

/// A table that has been examined, and knows what it would have to go on without.
#[async_trait(?Send)]
pub trait Repairable {
    fn root(&self) -> &Location;

    async fn record(&self, ctx: &Context) -> Result<Record>;

    /// Refuses if the table may not get a commit of ours.
    async fn check(&self, ctx: &Context, table: &Table) -> Result<()>;

    /// Comes after the mends. It may do only a part, since the table is examined again.
    async fn give_up(&self, ctx: &Context, table: &Table, approved: &Approved) -> Result<()>;
}

pub enum Reading<T> {
    Whole(T),
    /// From an old version.
    Restored(T, Harm),
    Lost(Harm),
}

pub struct Examination {
    ctx: Context,
    /// Its storage shows the mends.
    pub view: Context,
    pub mends: Arc<Mends>,
    /// Without one, old versions are not looked at.
    pub bar: Option<Bar>,
    root: Location,
    report: RefCell<RepairReport>,
    assumes_loss: Cell<bool>,
    /// Whether what is given up could bring deleted rows back.
    pub rows_may_return: Cell<bool>,
}

impl Examination {
    /// With no table if too little is left to read it.
    pub async fn of(ctx: &Context, table: &Table, bar: Option<Bar>) -> Result<(Self, Option<Box<dyn Repairable>>)> {
        let mends = Arc::new(Mends::over(ctx.storage.clone()));
        let exam = Self {
            ctx: ctx.clone(),
            view: Context { storage: mends.clone(), ..ctx.clone() },
            mends,
            bar,
            root: table.location()?.clone(),
            report: RefCell::default(),
            assumes_loss: Cell::new(false),
            rows_may_return: Cell::new(false),
        };
        let found = ctx.formats.of(table.kind)?.examine(&exam, table).await?;
        Ok((exam, found))
    }

    pub fn report(&self) -> RepairReport {
        self.report.borrow().clone()
    }

    pub fn note(&self, damage: Damage) {
        self.report.borrow_mut().damage.push(damage);
    }

    pub fn loss(&self) -> RefMut<'_, Loss> {
        RefMut::map(self.report.borrow_mut(), |report| &mut report.loss)
    }

    /// What is found from now on rests on a commit having been given up, and is mended only if that is accepted.
    pub fn assume_loss(&self) {
        self.assumes_loss.set(true);
        self.note_returning_rows();
    }

    pub fn note_returning_rows(&self) {
        self.rows_may_return.set(true);
    }

    fn plan(&self, at: &Location, content: Content, replaces: bool, needs_loss: bool) {
        let mend = Mend { content, replaces, needs_loss: needs_loss || self.assumes_loss.get() };
        self.mends.planned().insert(at.clone(), mend);
    }

    /// Plans a file of our own making, protected as `model` is.
    pub async fn write(&self, at: &Location, body: impl Into<Bytes>, model: &Location, is_loss: bool) -> Result<()> {
        let replaces = self.ctx.storage.size(at).await?.is_some();
        self.plan(at, Content::Written(body.into(), model.clone()), replaces, is_loss);
        Ok(())
    }

    /// The old versions of the files in `folder` whose names start so, each file's newest first.
    pub async fn old_versions(&self, folder: &Location, start: &str) -> Result<Vec<Version>> {
        let Some(versions) = self.ctx.storage.versions(folder).filter(|_| self.bar.is_some()) else {
            return Ok(Vec::new());
        };
        let mut all = versions.all(folder, start).await?;
        all.retain(|version| !version.is_marker && !version.is_latest);
        Ok(all)
    }

    /// A file outside the table's location may be another table's, and hold the people of that one's erasure.
    async fn allowed_versions(&self, uri: &str, at: &Location, is_current: bool) -> Result<Vec<Version>> {
        let is_allowed = self.bar.as_ref().is_some_and(|bar| bar.allows(uri, is_current))
            && (self.root.contains(at) || self.ctx.erasures.is_empty());
        let Some(folder) = at.parent().filter(|_| is_allowed) else { return Ok(Vec::new()) };
        let mut versions = self.old_versions(&folder, at.name()).await?;
        versions.retain(|version| version.key == at.name());
        Ok(versions)
    }

    /// For metadata. `read` takes the file from the view, and fails as unreadable unless it is whole.
    pub async fn read<T>(&self, uri: &str, is_current: bool, read: impl AsyncFn() -> Result<T>) -> Result<Reading<T>> {
        let error = match read().await {
            Err(error @ Error::Unreadable { .. }) => error,
            other => return other.map(Reading::Whole),
        };
        let at = locate(uri)?;
        let harm = match self.ctx.storage.size(&at).await? {
            None => Harm::Missing,
            Some(0..=LARGEST_WHOLE) => Harm::Cut,
            Some(_) => return Err(error),
        };
        for version in self.allowed_versions(uri, &at, is_current).await? {
            self.plan(&at, Content::Version(version), harm == Harm::Cut, false);
            match read().await {
                Err(Error::Unreadable { .. }) => drop(self.mends.planned().shift_remove(&at)),
                found => return found.map(|found| Reading::Restored(found, harm)),
            }
        }
        Ok(Reading::Lost(harm))
    }

    /// For a data file or a delete file, which is judged by the size that the table has for it.
    pub async fn find(&self, uri: &str, size: u64, is_current: bool) -> Result<Reading<()>> {
        let at = locate(uri)?;
        let harm = match self.ctx.storage.size(&at).await? {
            None => Harm::Missing,
            Some(found) if found >= size || self.is_whole_parquet(&at, found).await? => return Ok(Reading::Whole(())),
            Some(_) => Harm::Cut,
        };
        let versions = self.allowed_versions(uri, &at, is_current).await?;
        let Some(version) = versions.into_iter().find(|version| version.size >= size) else {
            return Ok(Reading::Lost(harm));
        };
        self.plan(&at, Content::LargeVersion(version), harm == Harm::Cut, false);
        Ok(Reading::Restored((), harm))
    }

    /// Some writers have recorded wrong sizes.
    async fn is_whole_parquet(&self, at: &Location, size: u64) -> Result<bool> {
        let end = if size > 12 { self.ctx.storage.get(at, Some(size - 4..size)).await? } else { None };
        Ok(end.is_some_and(|end| PARQUET_ENDS.contains(&&*end)))
    }
}
