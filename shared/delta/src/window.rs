//! How much of a Delta table's history stays: the longer of what the policy and the table's owner ask for.

use lakesweep_core::Refusal;
use lakesweep_core::policy::{Age, DAY_MS, Snapshots};
use lakesweep_engine::Context;

use crate::actions::Metadata;

const FILE_AGE: (&str, i64) = ("delta.deletedFileRetentionDuration", 7);
const LOG_AGE: (&str, i64) = ("delta.logRetentionDuration", 30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Files that were removed before this go.
    pub files_before_ms: i64,
    /// Commits from before this may be cleaned. `None` if the owner has turned that off.
    pub log_before_ms: Option<i64>,
    pub keep_last: Option<i64>,
}

impl Window {
    /// The window, and a note for each place where it is not simply the policy's.
    pub fn of(ctx: &Context, metadata: &Metadata, wanted: &Snapshots) -> Result<(Self, Vec<String>), Refusal> {
        let (now_ms, mut notes) = (ctx.now.as_millisecond(), Vec::new());
        let mut age_ms = |(key, default_days): (&'static str, i64)| {
            let owner = metadata.property(key).map(|value| {
                let age = value.parse::<Age>().map_err(|_| Refusal::BadProperty {
                    key: key.into(),
                    value: value.into(),
                    expected: "an interval",
                })?;
                Ok::<_, Refusal>((age.longest_ms(), key))
            });
            Ok::<_, Refusal>(wanted.age_ms(&ctx.policy, ctx.now, owner.transpose()?, default_days * DAY_MS, &mut notes))
        };
        let file_age = age_ms(FILE_AGE)?;
        let mut log_age = age_ms(LOG_AGE)?.max(file_age);
        // A stream that is behind needs the log, and its owner counts on the default as on a value that was set.
        if metadata.property(LOG_AGE.0).is_none() && wanted.log_follows_data {
            log_age = file_age;
        } else if metadata.property(LOG_AGE.0).is_none() && !wanted.override_table {
            log_age = log_age.max(LOG_AGE.1 * DAY_MS);
        }
        // Delta's own cleanup cuts at midnight UTC, so that a day's commits go together.
        let log_before = now_ms - log_age;
        let log_before = if log_age >= DAY_MS { log_before - log_before.rem_euclid(DAY_MS) } else { log_before };
        let cleans =
            metadata.property("delta.enableExpiredLogCleanup").is_none_or(|value| value.eq_ignore_ascii_case("true"));
        if !cleans {
            notes.push("the log is not cleaned, because the table has delta.enableExpiredLogCleanup=false".to_owned());
        }
        let keep_last = wanted.keep_last.map(i64::from);
        Ok((Self { files_before_ms: now_ms - file_age, log_before_ms: cleans.then_some(log_before), keep_last }, notes))
    }
}
