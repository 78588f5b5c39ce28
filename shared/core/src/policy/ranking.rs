//! The owner's longer retention wins: how a `snapshots` section and a table's own properties are ranked.

use jiff::Timestamp;

use super::{Age, DAY_MS, Policy, Snapshots};
use crate::report::count;

/// A value in a table's properties, with the property's name.
pub type Owned = Option<(i64, &'static str)>;

impl Snapshots {
    /// How long history is kept. Wherever that is not simply the policy's age, `notes` says why.
    pub fn age_ms(
        &self,
        policy: &Policy,
        now: Timestamp,
        owner: Owned,
        default_ms: i64,
        notes: &mut Vec<String>,
    ) -> i64 {
        let cutoff = self.older_than.as_ref().map(|older_than| older_than.value.cutoff(now, &policy.timezone));
        let wanted = cutoff.map(|cutoff| now.as_millisecond() - cutoff.as_millisecond());
        let age_ms = self.rank(wanted, owner, |ms| Age::from_ms(ms).to_string(), notes).unwrap_or(default_ms);
        if wanted.is_none() && age_ms < DAY_MS && !policy.limits.allow_short_ages {
            notes.push("that age is raised to 24 hours, because `limits.allow_short_ages` is off".to_owned());
            return DAY_MS;
        }
        age_ms
    }

    pub fn least_kept(&self, owner: Owned, notes: &mut Vec<String>) -> i64 {
        let show = |number: i64| count(number.unsigned_abs(), "snapshot");
        self.rank(self.keep_last.map(i64::from), owner, show, notes).unwrap_or(1).max(1)
    }

    fn rank(&self, policy: Option<i64>, owner: Owned, show: fn(i64) -> String, notes: &mut Vec<String>) -> Option<i64> {
        let Some((value, key)) = owner.filter(|(value, _)| policy.is_none_or(|policy| *value > policy)) else {
            return policy;
        };
        let overridden = policy.is_some() && self.override_table;
        notes.push(match (overridden, policy) {
            (true, _) => format!("`override_table` sets aside the table's {key} of {}", show(value)),
            (false, Some(_)) => format!("the table's {key} of {} wins over the policy's shorter value", show(value)),
            (false, None) => format!("the table's {key} of {} applies", show(value)),
        });
        if overridden { policy } else { Some(value) }
    }
}
