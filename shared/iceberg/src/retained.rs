//! How much history a table keeps: the longer of what the policy and the table's owner ask for.

use lakesweep_core::Refusal;
use lakesweep_core::policy::{DAY_MS, Snapshots};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::record::{Overwritten, Record};

use crate::expiry::{self, Window};
use crate::table::IcebergTable;

pub const VACUUM_AGE: &str = "vacuum_max_snapshot_age_seconds";
pub const VACUUM_KEEP: &str = "vacuum_min_snapshots_to_keep";
const HISTORY_AGE: &str = "history.expire.max-snapshot-age-ms";
const HISTORY_KEEP: &str = "history.expire.min-snapshots-to-keep";
const HISTORY_REF_AGE: &str = "history.expire.max-ref-age-ms";
const DEFAULT_AGE_MS: i64 = 5 * DAY_MS;

/// What the owner has set in the table's properties, each with the property's name. Values that we set do not count.
pub struct Owner {
    age_ms: Option<(i64, &'static str)>,
    keep_last: Option<(i64, &'static str)>,
    max_ref_age_ms: Option<i64>,
}

/// One of Athena's properties, Iceberg's own twin of it, and the twin's units in one of Athena's.
struct Twins(&'static str, &'static str, i64);

const AGE: Twins = Twins(VACUUM_AGE, HISTORY_AGE, 1000);
const KEEP: Twins = Twins(VACUUM_KEEP, HISTORY_KEEP, 1);

impl Twins {
    fn owners_value(&self, table: &IcebergTable, record: &Record, key: &str) -> Result<Option<i64>, Refusal> {
        // Athena may store what we set under the twin's name. It has not, if its own name is there.
        let may_be_ours = key == self.0 || table.numbers(self.0)?.is_empty();
        let written = record.properties.get(key).filter(|_| may_be_ours);
        let owners = |found| {
            written.filter(|written| written.ours.contains(&found)).map_or(Some(found), |written| written.owners)
        };
        Ok(table.numbers(key)?.into_iter().filter_map(owners).max())
    }

    fn longest(&self, table: &IcebergTable, record: &Record) -> Result<Option<(i64, &'static str)>, Refusal> {
        let athena = self.owners_value(table, record, self.0)?.map(|value| (value.saturating_mul(self.2), self.0));
        Ok(athena.max(self.owners_value(table, record, self.1)?.map(|value| (value, self.1))))
    }

    fn remember(&self, table: &IcebergTable, record: &mut Record, value: i64) -> Result<(), Refusal> {
        for (key, value) in [(self.0, value), (self.1, value.saturating_mul(self.2))] {
            let owners = self.owners_value(table, record, key)?;
            let mut ours = record.properties.remove(key).unwrap_or_default().ours;
            let found = table.numbers(key)?;
            ours.retain(|earlier| found.contains(earlier) && *earlier != value);
            ours.push(value);
            record.properties.insert(key.to_owned(), Overwritten { ours, owners });
        }
        Ok(())
    }
}

impl Owner {
    pub fn of(table: &IcebergTable, record: &Record) -> Result<Self, Refusal> {
        Ok(Self {
            age_ms: AGE.longest(table, record)?,
            keep_last: KEEP.longest(table, record)?,
            max_ref_age_ms: table.numbers(HISTORY_REF_AGE)?.into_iter().max(),
        })
    }

    /// Notes in the record that we are about to set Athena's two properties, and what the owner had in their place.
    pub fn remember(
        table: &IcebergTable,
        record: &mut Record,
        age_seconds: i64,
        keep_last: i64,
    ) -> Result<(), Refusal> {
        AGE.remember(table, record, age_seconds)?;
        KEEP.remember(table, record, keep_last)
    }

    /// The window, and a note for each place where it is not simply the policy's.
    pub fn window(&self, ctx: &Context, wanted: &Snapshots) -> (Window, Vec<String>) {
        let (now_ms, mut notes) = (ctx.now.as_millisecond(), Vec::new());
        let cutoff_ms =
            now_ms.saturating_sub(wanted.age_ms(&ctx.policy, ctx.now, self.age_ms, DEFAULT_AGE_MS, &mut notes));
        let keep_last = wanted.least_kept(self.keep_last, &mut notes);
        (Window { now_ms, cutoff_ms, keep_last, max_ref_age_ms: self.max_ref_age_ms }, notes)
    }
}

impl IcebergTable {
    /// The `keep_last` with which an engine that counts age from when a snapshot was made keeps all that `window` does.
    /// That engine's cutoff may be as late as `reach_ms`. `None` if no count will do, because such a snapshot has been
    /// rolled back.
    pub fn count_that_keeps(&self, window: &Window, reach_ms: i64) -> Option<i64> {
        let metadata = &self.metadata;
        let mut kept = expiry::decide(&metadata.snapshots, &metadata.refs, window).kept;
        let mut count = 0;
        for (depth, snapshot) in
            (1..).zip(metadata.head().map_or(Vec::new(), |head| metadata.ancestry(head.snapshot_id)))
        {
            if kept.remove(&snapshot.snapshot_id).is_some() && snapshot.timestamp_ms < reach_ms {
                count = depth;
            }
        }
        let mut off_main = metadata.snapshots.iter().filter(|snapshot| kept.contains_key(&snapshot.snapshot_id));
        off_main.all(|snapshot| snapshot.timestamp_ms >= window.cutoff_ms).then_some(count.max(window.keep_last))
    }

    /// The snapshots that `window` keeps.
    pub fn kept_snapshots(&self, window: &Window) -> Vec<i64> {
        expiry::decide(&self.metadata.snapshots, &self.metadata.refs, window).kept.into_keys().collect()
    }
}
