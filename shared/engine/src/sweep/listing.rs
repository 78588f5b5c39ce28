//! Holds a table's listing against its survey: what is there, what is an orphan, and what is somebody else's.

use std::collections::HashSet;

use async_trait::async_trait;
use lakesweep_core::report::{Kept, Reason};
use lakesweep_core::storage::{Object, Page, Visitor, file_name, is_draft};
use lakesweep_core::{Refusal, Result, Tally};

use super::census::{Mark, hash};
use super::history::{History, Stray};
use super::journal::Doomed;
use super::survey::Survey;
use crate::State;

pub struct Listing<'a> {
    pub state: &'a State,
    pub history: &'a dyn History,
    pub survey: &'a mut Survey,
    pub suspects: &'a mut Vec<String>,
    /// Unreferenced files modified before this are orphans. `None` when orphans are not swept.
    pub orphans_before_ms: Option<i64>,
    /// When the interrupted run wrote its intent. `None` when carried files are only being looked for.
    pub carried_at_ms: Option<i64>,
}

/// The file that a Hadoop checksum, `.NAME.crc`, belongs to.
fn checksummed(key: &str) -> Option<String> {
    let name = file_name(key);
    let owner = name.strip_prefix('.')?.strip_suffix(".crc")?;
    Some([&key[..key.len() - name.len()], owner].concat())
}

impl Listing<'_> {
    fn is_old(&self, object: &Object) -> bool {
        self.orphans_before_ms.is_some_and(|cutoff| object.modified_ms < cutoff)
    }

    /// Deals with a file that the survey knows, and says whether it was one.
    fn known(&mut self, object: &Object) -> bool {
        let (old, carried_at_ms) = (self.is_old(object), self.carried_at_ms);
        let Some(mark) = self.survey.census.get_mut(hash(&object.key)) else { return false };
        // An earlier run's verdict does not cover a file written since, nor outlive a longer orphan age.
        let stale = |at| object.modified_ms > at || (mark.reason() == Reason::Orphan && !old);
        if mark.has(Mark::CARRIED) && carried_at_ms.is_some_and(stale) {
            mark.set(Mark::LIVE);
        }
        let before = mark.see();
        self.count(before, object.size);
        true
    }

    /// `mark` is the file's before it was seen.
    fn count(&mut self, mark: Mark, size: u64) {
        if mark.has(Mark::REQUIRED) && !mark.has(Mark::SEEN) {
            self.survey.unseen -= 1;
        }
        if mark.has(Mark::LIVE) && !mark.has(Mark::COUNTED) {
            self.survey.count_kept(Kept::Reachable, size);
        } else if !mark.has(Mark::LIVE | Mark::DEFERRED) {
            *self.survey.planned.entry(mark.reason()).or_default() += Tally::one(size);
        }
    }

    fn reason_to_keep(&self, object: &Object) -> Option<Kept> {
        if self.orphans_before_ms.is_none() {
            Some(Kept::OrphansNotSwept)
        } else if !self.is_old(object) {
            Some(Kept::YoungOrphan)
        } else {
            self.survey.is_named_like_outside_file(&object.key).then_some(Kept::SameNameAsLive)
        }
    }
}

#[async_trait]
impl Visitor for Listing<'_> {
    /// Nothing depends on the age of a file that the survey knows, nor on its size unless a report is to have it.
    fn take_by_name(&mut self, names: &mut Vec<String>) {
        let is_plan = !self.survey.spool.is_written();
        let see = |mark: &mut Mark| {
            let needs_size = if mark.has(Mark::LIVE) { !mark.has(Mark::COUNTED) } else { is_plan };
            (!needs_size && !mark.has(Mark::CARRIED)).then(|| mark.see())
        };
        // Lookups that follow one another closely wait for memory together.
        let hashes: Vec<_> = names.iter().map(|key| hash(key)).collect();
        let marks: Vec<_> = hashes.into_iter().map(|id| self.survey.census.get_mut(id).and_then(see)).collect();
        marks.iter().flatten().for_each(|before| self.count(*before, 0));
        let mut marks = marks.into_iter();
        names.retain(|_| marks.next().flatten().is_none());
    }

    async fn visit(&mut self, page: Page) -> Result<()> {
        let (mut hidden, mut orphans) = (Vec::new(), HashSet::new());
        for object in page.objects {
            if object.link {
                return Err(Refusal::Link(self.survey.root.join(&object.key)).into());
            }
            if self.known(&object) {
                continue;
            }
            match self.history.classify(&object.key) {
                Stray::Foreign => return Err(Refusal::ForeignTable(self.survey.root.join(&object.key)).into()),
                Stray::Hidden if self.survey.root.is_local() && is_draft(&object.key) => {}
                Stray::Hidden => {
                    hidden.push(object);
                    continue;
                }
                Stray::Suspect => self.suspects.push(object.key.clone()),
                Stray::Plain => {}
            }
            if let Some(why) = self.reason_to_keep(&object) {
                self.survey.count_kept(why, object.size);
            } else {
                let id = hash(&object.key);
                orphans.extend(
                    self.survey.doom_unless_lent(Doomed::new(object.key, object.size, Reason::Orphan)).then_some(id),
                );
            }
        }
        // A checksum goes with its file, as it does when Hadoop deletes one.
        for Object { key, size, .. } in hidden {
            let owner = checksummed(&key).map(|owner| hash(&owner));
            let dead = |id| self.survey.census.get(id).is_some_and(|mark| !mark.has(Mark::LIVE | Mark::DEFERRED));
            if owner.is_some_and(|id| orphans.contains(&id) || dead(id)) {
                self.survey.doom(Doomed::new(key, size, Reason::Checksum));
            } else {
                self.survey.count_kept(Kept::Hidden, size);
            }
        }
        self.survey.flush(self.state).await
    }
}
