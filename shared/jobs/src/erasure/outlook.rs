//! From the traces that a scan found to a verdict: by when they will be gone, or what keeps them.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use lakesweep_core::Terms;
use lakesweep_core::policy::DAY_MS;
use lakesweep_core::report::ErasureState;
use lakesweep_engine::Context;
use lakesweep_engine::keys::is_hidden_in_any;
use lakesweep_engine::table::Due;
use lakesweep_people::Unread;

use super::obstacles;
use super::scan::Trace;

/// S3's slowest restore takes up to this long.
const RESTORE_MS: i64 = 2 * DAY_MS;
/// How long after the request a faint trace is still waited for.
const PATIENCE_MS: i64 = 28 * DAY_MS;

#[derive(Default)]
pub struct Outlook {
    pub blockers: BTreeSet<String>,
    /// The traces that nothing will remove, in words.
    pub stranded: Vec<String>,
    last_ms: Option<i64>,
    needs_commits: bool,
}

fn as_orphan(ctx: &Context, terms: &Terms, trace: &Trace) -> Due {
    let is_hidden = is_hidden_in_any(&trace.version.key);
    let Some(orphans) = terms.orphans.as_ref().filter(|_| !is_hidden) else { return Due::Never };
    let age_ms = ctx.now.as_millisecond() - orphans.cutoff(ctx.now, &ctx.policy.timezone).as_millisecond();
    Due::At(
        trace.version.modified_ms.saturating_add(age_ms + orphans.every.as_ref().map_or(0, |every| every.longest_ms())),
    )
}

impl Outlook {
    /// `ctx.now` is when history was last expired, and `history` has the current objects that it refers to.
    pub fn add(
        &mut self,
        ctx: &Context,
        terms: &Terms,
        history: &HashMap<String, Due>,
        traces: &[Trace],
        asked: Timestamp,
    ) {
        let now_ms = ctx.now.as_millisecond();
        for trace in traces {
            let key = &trace.version.key;
            let due = match history.get(key) {
                _ if trace.finding.unread == Some(Unread::Archived) && !trace.finding.holds() => {
                    if trace.is_current() {
                        Due::Blocked(obstacles::archived(key))
                    } else {
                        Due::At(now_ms + RESTORE_MS)
                    }
                }
                _ if !trace.is_current() => Due::Never,
                Some(due) => due.clone(),
                None => as_orphan(ctx, terms, trace),
            };
            let must_go = trace.finding.holds() || trace.finding.unread.is_some();
            match due {
                Due::At(time) if time >= now_ms && (must_go || time <= asked.as_millisecond() + PATIENCE_MS) => {
                    self.last_ms = self.last_ms.max(Some(time));
                }
                _ if !must_go => {}
                Due::KeepLast(time) => (self.last_ms, self.needs_commits) = (self.last_ms.max(Some(time)), true),
                Due::Blocked(why) => self.blockers.extend([why]),
                Due::At(_) | Due::Never => self.stranded.push(trace.describe()),
            }
        }
    }

    /// The state, the blockers, and the date. `keep_last` blocks only once nothing else is waited for.
    pub fn verdict(self, now: Timestamp) -> (ErasureState, Vec<String>, Option<Timestamp>) {
        let date = self.last_ms.and_then(|ms| Timestamp::from_second(ms.div_euclid(1000) + 1).ok());
        let state = match self.last_ms {
            _ if !self.blockers.is_empty() => ErasureState::Blocked,
            Some(ms) if self.needs_commits && ms < now.as_millisecond() => ErasureState::Blocked,
            _ if !self.stranded.is_empty() => ErasureState::Found,
            Some(_) => ErasureState::Waiting,
            None => ErasureState::Complete,
        };
        let keep_last = self.needs_commits.then(|| {
            "`keep_last` keeps history from before the erasure until the table has had more commits".to_owned()
        });
        (state, self.blockers.into_iter().chain(keep_last).collect(), date.filter(|_| state == ErasureState::Waiting))
    }
}
