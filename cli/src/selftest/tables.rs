//! The scratch tables: what each holds before its job, and what it must hold afterwards.

use std::path::Path;

use jiff::Timestamp;
use lakesweep_shared::Location;
use lakesweep_shared::selftest::{Job, KEPT_DAYS};

use crate::sample::iceberg_table::IcebergTable;
use crate::sample::rows::{self, Day};
use crate::sample::{Built, delta_table};

/// The days of a table's files.
#[derive(Clone, Copy)]
pub struct Days {
    now: Timestamp,
    pub old: Day,
    pub recent: Day,
}

impl Days {
    pub fn before(now: Timestamp) -> Self {
        Self { now, old: Day::before(now, 2 * KEPT_DAYS), recent: Day::before(now, 1) }
    }

    pub fn of(self, job: Job) -> Vec<Day> {
        if job == Job::Compaction { vec![self.recent; 6] } else { vec![self.old, self.recent] }
    }

    /// The id of the row that is erased.
    pub fn person(self) -> i64 {
        self.recent.ids().start + 7
    }

    pub fn ids_before(self, job: Job) -> Vec<i64> {
        let mut ids: Vec<_> = self.of(job).into_iter().flat_map(Day::ids).collect();
        ids.sort_unstable();
        ids
    }

    pub fn ids_after(self, job: Job) -> Vec<i64> {
        match job {
            Job::Retention | Job::Partitions | Job::Folder => self.recent.ids().collect(),
            Job::Erasure => self.ids_before(job).into_iter().filter(|id| *id != self.person()).collect(),
            _ => self.ids_before(job),
        }
    }
}

/// How many data files storage holds afterwards. What retention drops and compaction replaces stays until it expires.
pub fn files_after(job: Job) -> usize {
    match job {
        Job::Partitions | Job::Folder => 1,
        Job::Compaction => 7,
        _ => 2,
    }
}

pub fn partition(day: Day) -> String {
    day.format("day=%F")
}

/// Writes the job's table into a local folder. Answers with its metadata file, if it is an Iceberg table.
pub async fn build(root: &Location, job: Job, days: Days, folder: &Path) -> Built<Option<String>> {
    let (all, ago) = (days.of(job), |number| Day::before(days.now, number));
    match job {
        Job::Vacuum => {
            delta_table::create(folder, all.into_iter()).await?;
            rows::write(&folder.join("part-of-a-failed-job.parquet"), days.old, days.old)?;
            Ok(None)
        }
        Job::Partitions | Job::Folder => {
            for day in all {
                rows::write(&folder.join(partition(day)).join("part.parquet"), day, day)?;
            }
            Ok(None)
        }
        _ => {
            let mut table = IcebergTable::create(folder, root.to_string())?;
            if matches!(job, Job::Expiry | Job::Athena) {
                table.overwrite(&all, ago(2)).await?;
                table.write_file(days.old, days.old)?;
            }
            table.overwrite(&all, ago(1)).await?;
            table.finish().map(Some)
        }
    }
}
