//! Every data file that a Delta table's log names, for an audit.

use std::collections::HashMap;

use futures::TryStreamExt;
use lakesweep_core::Result;
use lakesweep_core::catalog::Table;
use lakesweep_core::dating::Basis;
use lakesweep_core::policy::{Snapshots, Terms};
use lakesweep_engine::context::Context;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::table::calendar::{Calendar, first_hour, instant};
use lakesweep_engine::table::holdings::{End, File, Holdings, KEEP_LAST, Keeper, NO_SNAPSHOTS, Pin};

use crate::actions::{self, Action, Add};
use crate::checkpoint::{ADDS, REMOVES};
use crate::dates::Dates;
use crate::log::read_commits;
use crate::table::DeltaTable;
use crate::window::Window;

const HOUR_MS: i64 = 3_600_000;

struct Replay<'a> {
    ctx: &'a Context,
    table: &'a DeltaTable,
    wanted: Option<&'a Snapshots>,
    calendar: Option<Calendar<Dates>>,
    /// By the hour in which files left the table. `None` for those that `keep_last` keeps.
    keepers: HashMap<Option<i64>, u32>,
    holdings: Holdings,
}

impl Replay<'_> {
    fn added(&mut self, mut add: Add, live: bool) -> Result<()> {
        let dating = self.calendar.as_mut().map(|calendar| {
            // Parsed once for all the cutoffs.
            let parsed = add.stats.take().and_then(|text| serde_json::from_str(&text).ok());
            add.stats_parsed = parsed.or(add.stats_parsed.take());
            calendar.date(|dates| dates.judge(&add))
        });
        let uri = self.table.uri(&add.path)?;
        self.holdings.note(&uri, add.size.unsigned_abs(), File { dating, live, ..File::default() });
        Ok(())
    }

    fn retired(&mut self, file: &actions::File, time_ms: i64, pinned: bool) -> Result<()> {
        let hour = (!pinned).then(|| time_ms.div_euclid(HOUR_MS));
        let keeper = match self.keepers.get(&hour) {
            Some(known) => *known,
            None => self.holdings.add_keeper(Keeper { pin: Pin::Snapshot, name: None, until: self.expiry(hour) }),
        };
        self.keepers.insert(hour, keeper);
        let (uri, size) = (self.table.uri(&file.path)?, file.size.unwrap_or(0).unsigned_abs());
        self.holdings.note(&uri, size, File { snapshot: Some(keeper), ..File::default() });
        Ok(())
    }

    fn expiry(&self, hour: Option<i64>) -> End {
        let Some(wanted) = self.wanted else { return NO_SNAPSHOTS };
        let Some(left_ms) = hour.map(|hour| hour.saturating_mul(HOUR_MS)) else { return KEEP_LAST };
        let expired = |now| {
            let window = Window::of(&Context { now, ..self.ctx.clone() }, &self.table.metadata, wanted);
            window.is_ok_and(|(window, _)| window.files_before_ms >= left_ms.saturating_add(HOUR_MS))
        };
        let open = End::Open("the version that holds it does not expire under this policy");
        first_hour(instant(left_ms), expired).map_or(open, End::At)
    }

    async fn commits(&mut self, keep_last: i64) -> Result<()> {
        let (ctx, table) = (self.ctx, self.table);
        let mut commits = read_commits::<Add>(&ctx.storage, &table.root, table.log.commits.values().cloned().collect());
        while let Some((entry, commit)) = commits.try_next().await? {
            let behind = table.version - entry.version;
            for file in &commit.removes {
                self.retired(file, commit.time_ms.max(file.deletion_timestamp.unwrap_or(0)), behind + 1 < keep_last)?;
            }
            commit.changes.iter().try_for_each(|file| self.retired(file, commit.time_ms, behind < keep_last))?;
            commit.adds.into_iter().try_for_each(|add| self.added(add, false))?;
        }
        Ok(())
    }

    /// What the commits that have been cleaned away did is in the oldest checkpoint.
    async fn first_checkpoint(&mut self, dates: &[Dates]) -> Result<()> {
        let (ctx, table) = (self.ctx, self.table);
        let cleaned =
            |first: &&crate::log::Checkpoint| table.log.commits.range(..=first.version).count() as i64 <= first.version;
        let statistics: Vec<_> = dates.iter().flat_map(Dates::checkpoint_columns).collect();
        let own = ADDS.iter().chain(REMOVES).chain(&["add.partitionValues"]).copied();
        let columns: Vec<_> = own.chain(statistics.iter().map(String::as_str)).collect();
        let Some(checkpoint) = table.log.checkpoints.first().filter(cleaned) else { return Ok(()) };
        for piece in checkpoint.contents(&ctx.storage, &table.root).await?.pieces {
            let mut visit = |action: Action<Add>| {
                if let Some(file) = action.remove {
                    let time_ms = file.deletion_timestamp.filter(|time| *time > 0).unwrap_or(piece.modified_ms);
                    self.retired(&file, time_ms, false)?;
                }
                action.add.map_or(Ok(()), |add| self.added(add, false))
            };
            piece.read_all(&ctx.storage, &columns, &mut visit).await?;
        }
        Ok(())
    }
}

impl DeltaTable {
    pub(crate) async fn holdings(
        ctx: &Context,
        target: &Table,
        terms: &Terms,
        basis: Option<&Basis>,
    ) -> Result<Holdings> {
        let table = Self::open(ctx, target).await?;
        let wanted = terms.snapshots.as_deref();
        let window =
            wanted.map(|wanted| Window::of(ctx, &table.metadata, wanted)).transpose()?.map(|(window, _)| window);
        let mut holdings = Holdings::new(table.root.clone(), Record::load(&ctx.state, &table.root, "delta").await?);
        holdings.history = window.map(|window| ctx.now.duration_since(instant(window.files_before_ms)));
        let droppable = table.metadata.check_removal().and_then(|()| table.check_writers(ctx, target));
        holdings.undroppable = droppable.err().map(|refusal| refusal.to_string());

        let (metadata, zone) = (table.metadata.clone(), &ctx.policy.timezone);
        let calendar = basis.map(|basis| Calendar::new(basis, zone, move |question| Dates::new(&metadata, question)));
        let calendar = calendar.transpose()?;
        let dates = calendar.as_ref().map(Calendar::any_judge).transpose()?;
        let mut replay = Replay { ctx, table: &table, wanted, calendar, keepers: HashMap::new(), holdings };
        table.for_each_live(ctx, dates.as_slice(), false, &mut |add, _| replay.added(add, true)).await?;
        replay.commits(window.and_then(|window| window.keep_last).unwrap_or(0)).await?;
        replay.first_checkpoint(dates.as_slice()).await?;
        Ok(replay.holdings)
    }
}
