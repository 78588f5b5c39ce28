//! Every data file that an Iceberg table's history reaches, for an audit.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use lakesweep_core::dating::Basis;
use lakesweep_core::policy::Engine;
use lakesweep_core::report::SnapshotKept;
use lakesweep_core::room;
use lakesweep_core::{Error, Result, Table, Terms};
use lakesweep_engine::Context;
use lakesweep_engine::table::calendar::{CENTURY, Calendar, first_hour, instant};
use lakesweep_engine::table::holdings::{End, File, Holdings, KEEP_LAST, Keeper, NO_SNAPSHOTS, Pin, later};

use crate::avro::Datum;
use crate::change::Listed;
use crate::dates::Dates;
use crate::expiry::{self, Expiry, Window};
use crate::manifest;
use crate::metadata::{MAIN, Snapshot, Spec};
use crate::retained::Owner;
use crate::table::IcebergTable;
use crate::walk::{PARALLEL_READS, list_of};

/// What a run would expire at any time to come, if the table stayed as it is.
struct Forecast<'a> {
    ctx: &'a Context,
    table: &'a IcebergTable,
    terms: &'a Terms,
    owner: Owner,
    /// The searches for different snapshots pass through the same days.
    decided: RefCell<HashMap<Timestamp, Rc<Expiry>>>,
}

impl Forecast<'_> {
    fn window(&self, now: Timestamp) -> Option<Window> {
        let (window, _) = self.owner.window(&Context { now, ..self.ctx.clone() }, self.terms.snapshots.as_ref()?);
        // VACUUM has one age for snapshots and orphans.
        let orphans = self.terms.orphans.as_ref().filter(|_| self.terms.engine == Engine::Athena);
        let orphans_ms = orphans.map(|orphans| orphans.cutoff(now, &self.ctx.policy.timezone).as_millisecond());
        Some(Window { cutoff_ms: window.cutoff_ms.min(orphans_ms.unwrap_or(i64::MAX)), ..window })
    }

    fn at(&self, time: Timestamp) -> Rc<Expiry> {
        let metadata = &self.table.metadata;
        let decide = || self.window(time).map(|window| expiry::decide(&metadata.snapshots, &metadata.refs, &window));
        self.decided.borrow_mut().entry(time).or_insert_with(|| Rc::new(decide().unwrap_or_default())).clone()
    }

    /// The tag or branch that keeps the snapshot longest, besides `main`.
    fn reference(&self, snapshot: &Snapshot) -> Option<Keeper> {
        let refs = self.table.metadata.refs.iter();
        let own = refs.filter(|(name, found)| *name != MAIN && found.snapshot_id == snapshot.snapshot_id);
        let keepers = own.map(|(name, found)| {
            let expires = first_hour(instant(snapshot.timestamp_ms), |time| self.at(time).refs.contains(name));
            let (pin, open) = match found.is_tag() {
                true => (Pin::Tag, "the tag does not expire; remove it, or give it a maximum age"),
                false => (Pin::Branch, "the branch does not expire; remove it, or give it a maximum age"),
            };
            Keeper { pin, name: Some(name.clone()), until: expires.map_or(End::Open(open), End::At) }
        });
        keepers.max_by_key(|keeper| keeper.until)
    }

    /// When the snapshot expires, which is not before `superseded`.
    fn expiry(&self, snapshot: &Snapshot, superseded: Timestamp) -> End {
        if self.terms.snapshots.is_none() {
            return NO_SNAPSHOTS;
        }
        // By whole days from now, or each snapshot of a long history would need decisions of its own.
        let day = |time: Timestamp| {
            let days = (time.duration_since(self.ctx.now).as_secs() + 86_399).div_euclid(86_400);
            self.ctx.now.checked_add(SignedDuration::from_hours(24 * days)).unwrap_or(time)
        };
        let id = snapshot.snapshot_id;
        match first_hour(superseded, |time| self.at(day(time)).snapshots.contains(&id)) {
            Some(time) => End::At(day(time)),
            None if self.at(later(self.ctx.now, CENTURY)).kept.get(&id) == Some(&SnapshotKept::KeepLast) => KEEP_LAST,
            None => End::Open("the snapshot that holds it does not expire under this policy"),
        }
    }

    /// Each snapshot, with what it means for the files that it reaches.
    fn claims(&self, holdings: &mut Holdings) -> Vec<(Snapshot, File)> {
        let mut snapshots = self.table.metadata.snapshots.clone();
        snapshots.sort_by_key(|snapshot| snapshot.timestamp_ms);
        let head = self.table.metadata.head().map(|head| head.snapshot_id);
        let keep_last = self.window(self.ctx.now).map_or(1, |window| window.keep_last as usize);
        let claim = |(index, snapshot): (usize, &Snapshot)| {
            let live = head == Some(snapshot.snapshot_id);
            let successor = snapshots.get(index.saturating_add(keep_last)).unwrap_or(snapshot);
            let expiry = (!live).then(|| self.expiry(snapshot, instant(successor.timestamp_ms)));
            let unnamed = expiry.map(|until| holdings.add_keeper(Keeper { pin: Pin::Snapshot, name: None, until }));
            let reference = self.reference(snapshot).map(|keeper| holdings.add_keeper(keeper));
            (snapshot.clone(), File { live, snapshot: unnamed, reference, ..File::default() })
        };
        snapshots.iter().enumerate().map(claim).collect()
    }
}

impl IcebergTable {
    /// A table that runs may not touch is read all the same.
    pub(crate) async fn holdings(
        ctx: &Context,
        target: &Table,
        terms: &Terms,
        basis: Option<&Basis>,
    ) -> Result<Holdings> {
        let pointer = ctx.catalog()?.pointer(target.entry()?).await?;
        let table = Self::read(ctx, target.entry()?, pointer).await?;
        let mut holdings = Holdings::new(table.root.clone(), table.record(ctx).await?);
        let folder = table.root.relative(&table.metadata_folder()).map(|folder| format!("{folder}/"));
        holdings.metadata_folders.extend(folder);
        holdings.untouched = table.check().err().map(|error| error.to_string());
        let claims = {
            let owner = Owner::of(&table, &holdings.record)?;
            let forecast = Forecast { ctx, table: &table, terms, owner, decided: RefCell::default() };
            holdings.history = forecast.window(ctx.now).map(|window| ctx.now.duration_since(instant(window.cutoff_ms)));
            forecast.claims(&mut holdings)
        };
        let manifests = table.claimed_manifests(ctx, claims, &holdings).await?;
        table.note_files(ctx, manifests, basis, &mut holdings).await?;
        Ok(holdings)
    }

    /// Each manifest once, with the claims of all the snapshots that list it.
    async fn claimed_manifests(
        &self,
        ctx: &Context,
        claims: Vec<(Snapshot, File)>,
        holdings: &Holdings,
    ) -> Result<Vec<(Listed, File)>> {
        let read = |(snapshot, claim): (Snapshot, File)| async move {
            Ok::<_, Error>((list_of(ctx, &snapshot).await?, claim))
        };
        let mut manifests: HashMap<String, (Listed, File)> = HashMap::new();
        let mut lists = stream::iter(claims).map(read).buffered(PARALLEL_READS);
        while let Some((list, claim)) = lists.try_next().await? {
            for listed in list {
                let (_, known) = manifests.entry(listed.manifest.path.clone()).or_insert((listed, claim));
                known.merge(claim, &holdings.keepers);
            }
            room::check_manifests(manifests.len())?;
        }
        Ok(manifests.into_values().collect())
    }

    async fn note_files(
        &self,
        ctx: &Context,
        manifests: Vec<(Listed, File)>,
        basis: Option<&Basis>,
        holdings: &mut Holdings,
    ) -> Result<()> {
        let schema = Arc::new(self.schema()?);
        let calendar = || {
            let schema = schema.clone();
            let zone = &ctx.policy.timezone;
            basis.map(|basis| Calendar::new(basis, zone, move |question| Dates::new(&schema, question))).transpose()
        };
        // A wrong column must not pass for want of files.
        calendar()?;
        let read = |(listed, claim): (Listed, File)| {
            let calendar = calendar();
            async move {
                let calendar = RefCell::new(calendar?);
                let entries = self.entries(ctx, listed, move |_: &Listed, spec: &Spec, _: Datum, record: Datum| {
                    let file = manifest::File::from_record(record)?;
                    let mut calendar = calendar.borrow_mut();
                    let dates = calendar.as_mut().filter(|_| file.is_data);
                    let dating = dates.map(|calendar| calendar.date(|dates| dates.judge(spec, record)));
                    Ok((File { dating, masks: !file.is_data, ..claim }, file))
                });
                entries.await
            }
        };
        let mut manifests = stream::iter(manifests).map(read).buffer_unordered(PARALLEL_READS);
        while let Some(files) = manifests.try_next().await? {
            files.into_iter().try_for_each(|(facts, file)| holdings.note(&file.path, file.size, facts))?;
        }
        Ok(())
    }
}
