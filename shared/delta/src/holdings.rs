//! Every data file that a Delta table's log names, for an audit.

use std::collections::HashMap;

use lakesweep_core::dating::Basis;
use lakesweep_core::policy::Snapshots;
use lakesweep_core::{Result, Table, Terms};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::table::calendar::{Calendar, first_hour, instant};
use lakesweep_engine::table::holdings::{End, File, Holdings, KEEP_LAST, Keeper, NO_SNAPSHOTS, Pin};

use crate::actions::{self, Add};
use crate::dates::Dates;
use crate::live::details;
use crate::replay::{Event, Replay};
use crate::table::DeltaTable;
use crate::window::Window;

const HOUR_MS: i64 = 3_600_000;

struct Noting<'a> {
    ctx: &'a Context,
    table: &'a DeltaTable,
    wanted: Option<&'a Snapshots>,
    calendar: Option<Calendar<Dates>>,
    /// By the hour in which files left the table. `None` for those that `keep_last` keeps.
    keepers: HashMap<Option<i64>, u32>,
    holdings: Holdings,
}

impl Noting<'_> {
    fn added(&mut self, mut add: Add, live: bool) -> Result<()> {
        let dating = self.calendar.as_mut().map(|calendar| {
            // Parsed once for all the cutoffs.
            let parsed = add.stats.take().and_then(|text| serde_json::from_str(&text).ok());
            add.stats_parsed = parsed.or(add.stats_parsed.take());
            calendar.date(|dates| dates.judge(&add))
        });
        let uri = self.table.uri(&add.path)?;
        self.holdings.note(&uri, add.size.unsigned_abs(), File { dating, live, ..File::default() })
    }

    fn retired(&mut self, file: &actions::File, time_ms: i64, pinned: bool) -> Result<()> {
        let hour = (!pinned).then(|| time_ms.div_euclid(HOUR_MS));
        let keeper = match self.keepers.get(&hour) {
            Some(known) => *known,
            None => self.holdings.add_keeper(Keeper { pin: Pin::Snapshot, name: None, until: self.expiry(hour) }),
        };
        self.keepers.insert(hour, keeper);
        let (uri, size) = (self.table.uri(&file.path)?, file.size.unwrap_or(0).unsigned_abs());
        self.holdings.note(&uri, size, File { snapshot: Some(keeper), ..File::default() })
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

    /// `is_current` is false for an earlier checkpoint, whose files are not live for being in it.
    fn hear(&mut self, event: Event<Add>, keep_last: i64, is_current: bool) -> Result<()> {
        match event {
            Event::Live(add, _) => self.added(add, is_current),
            Event::Superseded(add) => self.added(add, false),
            Event::Tombstone(file, time_ms) => self.retired(file, time_ms, false),
            Event::Commit(version, commit) => {
                let behind = self.table.version - version;
                for file in &commit.removes {
                    self.retired(
                        file,
                        commit.time_ms.max(file.deletion_timestamp.unwrap_or(0)),
                        behind + 1 < keep_last,
                    )?;
                }
                commit.changes.iter().try_for_each(|file| self.retired(file, commit.time_ms, behind < keep_last))?;
                commit.adds.into_iter().try_for_each(|add| self.added(add, false))
            }
        }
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
        let mut noting = Noting { ctx, table: &table, wanted, calendar, keepers: HashMap::new(), holdings };
        let (details, keep_last) =
            (details(dates.as_slice(), false), window.and_then(|own| own.keep_last).unwrap_or(0));
        let all = Replay::of(&table).back_to(&table, 0).reading(details.clone());
        all.finish(ctx, &table, &mut |event: Event<Add>| noting.hear(event, keep_last, true)).await?;
        // What the commits that have been cleaned away did is in the oldest checkpoint.
        if let Some(first) = table.log.checkpoints.first()
            && table.log.commits.range(..=first.version).count() as i64 <= first.version
        {
            let pieces = first.contents(&ctx.storage, &table.root).await?.pieces;
            let oldest = Replay::of_checkpoint(first.version, &pieces).with_tombstones().reading(details);
            oldest.finish(ctx, &table, &mut |event: Event<Add>| noting.hear(event, keep_last, false)).await?;
        }
        Ok(noting.holdings)
    }
}
