//! The table and the policy of one seed. The models read these numbers, and the product reads the policy's text.

use fastrand::Rng;
use lakesweep_shared::report::Status;

pub const ROOT: &str = "s3://lake/db/t";
pub const GUEST_ROOT: &str = "s3://other/db/guest";
pub const STATE: &str = "s3://ops/state";
pub const DAY_MS: i64 = 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Iceberg,
    Delta,
    Hive,
    Folder,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Iceberg, Self::Delta, Self::Hive, Self::Folder];
}

/// A reason why nothing at all may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twist {
    DryRun,
    Hold,
    Stopped,
    NestedTable,
    UnlistedDatabase,
    ForeignLog,
    KeepAtLeast,
    DropLimit,
}

impl Twist {
    const ALL: [Self; 8] = [
        Self::DryRun,
        Self::Hold,
        Self::Stopped,
        Self::NestedTable,
        Self::UnlistedDatabase,
        Self::ForeignLog,
        Self::KeepAtLeast,
        Self::DropLimit,
    ];

    /// Whether a run without faults may report this.
    pub fn allows(self, status: Status) -> bool {
        match self {
            Self::DryRun => matches!(status, Status::Ok | Status::Unchanged),
            Self::Hold => status == Status::Skipped,
            Self::Stopped => matches!(status, Status::Skipped | Status::Unchanged),
            Self::DropLimit | Self::ForeignLog => matches!(status, Status::Refused | Status::Unchanged),
            _ => status == Status::Refused,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Terms {
    pub format: Format,
    /// Whether an Iceberg table's catalog takes updates, and no pointer.
    pub rest: bool,
    /// For a folder: whether paths date its files, and not their times.
    pub partitioned: bool,
    pub history_days: Option<i64>,
    pub keep_last: usize,
    /// Without it, Delta's log stays for 30 days.
    pub override_table: bool,
    pub orphan_days: Option<i64>,
    pub orphans_every_other_day: bool,
    pub retention_days: Option<i64>,
    pub rows: bool,
    pub compact: bool,
    /// Whether earlier runs are undone beside later ones.
    pub undoes: bool,
    /// Whether some people's rows are to be erased.
    pub erases: bool,
    /// The format of a table that no rule names, and that refers to files of this one.
    pub guest: Option<Format>,
    pub twist: Option<Twist>,
}

impl Terms {
    pub fn of(seed: u64) -> Self {
        use Format::{Delta, Folder, Hive, Iceberg};
        let mut rng = Rng::with_seed(!seed);
        let format = [Iceberg, Delta, Hive, Iceberg, Delta, Folder][(seed % 6) as usize];
        let has_log = matches!(format, Iceberg | Delta);
        let twist = (seed % 11 == 10).then(|| Twist::ALL[(seed / 11) as usize % Twist::ALL.len()]);
        // Delta's UniForm keeps a `.hoodie` folder of its own.
        let twist = twist.filter(|twist| *twist != Twist::ForeignLog || format != Delta);
        let only_retention = !has_log || matches!(twist, Some(Twist::KeepAtLeast | Twist::DropLimit));
        let retention_days = (only_retention || rng.u8(..3) > 0).then(|| rng.i64(3..10));
        let rewrites = has_log && !only_retention && rng.u8(..3) == 0;
        Self {
            format,
            rest: seed / 6 % 2 == 1,
            partitioned: format == Hive || rng.bool(),
            history_days: (!only_retention).then(|| rng.i64(1..6)),
            keep_last: rng.usize(1..4),
            orphan_days: (!only_retention && rng.u8(..3) > 0).then(|| rng.i64(1..5)),
            orphans_every_other_day: rng.u8(..4) == 0,
            retention_days,
            rows: rewrites && retention_days.is_some() && rng.u8(..3) > 0,
            compact: rewrites && rng.u8(..3) > 0,
            override_table: rng.bool(),
            undoes: has_log && twist.is_none() && retention_days.is_some() && rng.u8(..3) > 0,
            guest: rng.choice([Iceberg, Delta, Hive]).filter(|_| twist.is_none() && rng.u8(..3) == 0),
            erases: false,
            twist,
        }
    }

    pub fn reads_rows(&self) -> bool {
        self.rows || self.compact || self.undoes || self.erases
    }

    pub fn policy(&self) -> String {
        let target = if self.format == Format::Folder { format!("paths: [{ROOT}]") } else { "tables: [db.t]".into() };
        let mut rule = vec![target.clone(), "delta: {safe_writers: true}".into()];
        if let Some(days) = self.history_days {
            let (last, overrides) = (self.keep_last, self.override_table);
            rule.push(format!("snapshots: {{older_than: {days}d, keep_last: {last}, override_table: {overrides}}}"));
        }
        if let Some(days) = self.orphan_days {
            let every = if self.orphans_every_other_day { ", every: 2d" } else { "" };
            rule.push(format!("orphans: {{older_than: {days}d{every}}}"));
        }
        if let Some(days) = self.retention_days {
            let basis = match self.format {
                Format::Folder if self.partitioned => "layout: 'day=%Y-%m-%d'",
                Format::Folder => "by: modified",
                _ if self.rows => "column: day, rows: true",
                _ => "column: day",
            };
            rule.push(format!("retention: {{{basis}, delete_after: {days}d}}"));
        }
        rule.extend(self.compact.then(|| "compact: {}".into()));
        let limit = if self.twist == Some(Twist::DropLimit) { 0 } else { 100 };
        let last = match self.twist {
            Some(Twist::Hold) => format!("holds: [{{name: case, {target}}}]"),
            Some(Twist::KeepAtLeast) => format!("  - {{{target}, keep_at_least: 1y}}"),
            _ => String::new(),
        };
        format!(
            "version: 1\ncatalog: {{type: glue}}\nstate: {STATE}\nlimits: {{max_drop_percent: {limit}}}\n\
             rules:\n  - {}\n{last}\n",
            rule.join("\n    ")
        )
    }
}
