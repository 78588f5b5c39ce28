//! Which files a pass takes: what they hold, and how they are protected.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::policy::Age;
use lakesweep_core::storage::Protection;
use lakesweep_core::workers::{compute, cores};
use lakesweep_core::{Dated, Deadline, Location, Result, Step, locate};
use lakesweep_engine::Context;
use lakesweep_engine::table::Rewritable;
use lakesweep_rows::{Input, Mask, MaskSearch, Probe, Touched};

use super::{Rewrite, id};
use crate::archive::TAG;
use crate::rewrite::groups::{Candidate, Group, MANY_DELETE_FILES, Packing, hides_much};

const PARALLEL_LOOKS: usize = 64;

/// A new mask changes what a probe finds.
pub(super) fn masks_id(input: &Input) -> u64 {
    input.masks.digest() as u64
}

/// How a data file is protected. Its tags are always asked for, since S3 hides them from those who may not read them.
pub async fn protection_of(ctx: &Context, at: &Location) -> Result<Protection> {
    let tags = async {
        match ctx.storage.tiers().filter(|_| !at.is_local()) {
            Some(tiers) => tiers.tags(at).await,
            None => Ok(None),
        }
    };
    let (protection, tags) = tokio::try_join!(ctx.storage.protection(at), tags)?;
    Ok(Protection { tags: tags.unwrap_or(protection.tags.clone()), ..protection })
}

impl Rewrite<'_> {
    pub(super) fn found(&self, input: &Input) -> Option<Probe> {
        self.progress
            .probed
            .get(&id(&input.uri))
            .filter(|(masks, _)| *masks == masks_id(input))
            .map(|(_, probe)| *probe)
    }

    /// A file that has not been probed has no row that the goal wants gone. One that an erasure has doomed may hold
    /// people where no probe looks, so none of its row groups is copied unless it has their rows.
    fn touched(&self, input: &Input) -> Option<Touched> {
        match self.found(input) {
            Some(probe) => probe.touched.filter(|_| self.goal.subjects.is_none() || probe.matching > 0),
            None => (input.masks.is_empty() && self.goal.subjects.is_none()).then(Touched::default),
        }
    }

    /// `None` until the file has been looked at.
    fn protection(&self, input: &Input) -> Option<&Protection> {
        self.progress.protections.get_index(*self.progress.looks.get(&id(&input.uri))?)
    }

    /// That of the files which replace this one. The archive stage tags those itself, by their own dates.
    fn protection_after(&self, input: &Input) -> Protection {
        let mut protection = self.protection(input).cloned().unwrap_or_default();
        protection.tags.remove(TAG);
        protection
    }

    /// Whether the file is in a class that cannot be read without a restore.
    pub(super) fn is_offline(&self, input: &Input) -> bool {
        self.progress.unreadable.contains(&id(&input.uri)) || self.protection(input).is_some_and(Protection::is_offline)
    }

    /// Merging such a file would cost more than it saves.
    fn is_archived(&self, input: &Input) -> bool {
        self.protection(input).is_some_and(|own| own.is_cold() || own.tags.contains_key(TAG))
    }

    /// Learns how the files are protected.
    async fn look(&mut self, inputs: impl Iterator<Item = &Arc<Input>>, deadline: Deadline) -> Result<Step> {
        let unknown: Vec<_> = inputs.filter(|input| self.protection(input).is_none()).collect();
        let (ctx, mut unseen) = (self.ctx, unknown.len());
        let started = unknown.iter().enumerate().take_while(|(index, _)| *index < PARALLEL_LOOKS || !deadline.passed());
        let look = async |(_, input): (_, &&Arc<Input>)| {
            protection_of(ctx, &locate(&input.uri)?).await.map(|protection| (id(&input.uri), protection))
        };
        let mut looks = pin!(stream::iter(started.fuse()).map(look).buffered(PARALLEL_LOOKS));
        while let Some((file, protection)) = looks.try_next().await? {
            let (index, _) = self.progress.protections.insert_full(protection);
            self.progress.looks.insert(file, index);
            unseen -= 1;
        }
        Ok(if unseen == 0 { Step::Done(()) } else { Step::Continue })
    }

    /// Retention reads no file in an offline class. An erasure tries, since it has to know.
    pub(super) async fn probe(
        &mut self,
        table: &dyn Rewritable,
        suspects: &[Arc<Input>],
        deadline: Deadline,
    ) -> Result<Step> {
        if self.goal.aged_rows && self.look(suspects.iter(), deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        for input in suspects.iter().filter(|input| !self.goal.doomed.is_empty() && input.masks.is_empty()) {
            let known = Location::parse(&input.uri).and_then(|at| *self.goal.doomed.get(&at)?);
            self.progress.probed.extend(known.map(|probe| (id(&input.uri), (masks_id(input), probe))));
        }
        let mut due: VecDeque<_> =
            suspects.iter().filter(|input| self.found(input).is_none() && !self.is_offline(input)).collect();
        if due.is_empty() {
            return Ok(Step::Done(()));
        }
        let (ctx, tools, mut first) = (self.ctx, self.goal.tools(table)?, true);
        if self.hand_out_probes(table, &due).await? {
            return Ok(Step::Continue);
        }
        let started =
            std::iter::from_fn(|| (std::mem::take(&mut first) || !deadline.passed()).then(|| due.pop_front())?);
        let probe = |input: &Arc<Input>| {
            let input = input.clone();
            let job = tools.probe(ctx, table, input.clone());
            async move { (compute(job.probe()).await, input) }
        };
        for (result, input) in
            stream::iter(started.fuse()).map(probe).buffer_unordered(2 * cores()).collect::<Vec<_>>().await
        {
            match result {
                Err(error) if error.is_offline() => drop(self.progress.unreadable.insert(id(&input.uri))),
                result => drop(self.progress.probed.insert(id(&input.uri), (masks_id(&input), result?))),
            }
        }
        Ok(if due.is_empty() { Step::Done(()) } else { Step::Continue })
    }

    /// Whether the policy lets compaction take the file.
    pub(super) fn may_compact(&self, input: &Input, has_window: bool) -> bool {
        let (now, zone) = (self.ctx.now, &self.ctx.policy.timezone);
        let is_ours = self.progress.written.contains(&id(&input.uri));
        self.goal.compact.as_ref().is_some_and(|compact| {
            let is_settled = |age: &Age| is_ours || input.modified_ms <= age.before(now, zone).as_millisecond();
            (!has_window || input.answers.last() == Some(&Dated::Recent))
                && compact.min_age.as_ref().is_none_or(is_settled)
                && !input.is_clustered
                && !self.progress.merged.contains(&(input.partition as u64))
        })
    }

    /// Whether only reading the file can tell if deletes hide much of it. A vector's count is exact.
    pub(super) fn may_be_mostly_hidden(input: &Input) -> bool {
        let is_exact = |mask: &Arc<Mask>| matches!(**mask, Mask::Vector { .. } | Mask::Inline { .. });
        input.flaw.is_none()
            && input.masks.len() < MANY_DELETE_FILES
            && !input.masks.iter().all(is_exact)
            && hides_much(input, input.masks.rows())
    }

    fn candidate(&self, input: &Arc<Input>, has_window: bool, is_doomed: bool) -> Candidate {
        Candidate {
            forced: is_doomed || self.found(input).is_some_and(|probe| probe.matching > 0),
            mergeable: self.may_compact(input, has_window) && !self.is_archived(input),
            hidden_rows: self.found(input).map_or_else(|| input.masks.rows(), |probe| probe.hidden),
            protection: self.progress.looks.get(&id(&input.uri)).copied().unwrap_or(0),
            input: input.clone(),
        }
    }

    /// Only files that would be rewritten are asked how they are protected. The answers may change the groups.
    pub(super) async fn group(
        &mut self,
        inputs: &[Arc<Input>],
        has_window: bool,
        packing: &Packing<'_>,
        deadline: Deadline,
    ) -> Result<Step<Vec<Group>>> {
        let mut inputs: Vec<_> = inputs.iter().collect();
        if self.goal.floor.is_some() {
            let is_too_young = |input: &Arc<Input>| {
                self.found(input).is_some_and(|probe| probe.visible > 0)
                    && input.answers.last().map(|dated| dated.trusting_bounds()) != Some(Dated::Old)
            };
            self.progress.left_too_young = inputs.extract_if(.., |input| is_too_young(input)).count() as u64;
        }
        let doomed = &self.goal.doomed;
        let is_doomed =
            |uri: &str| !doomed.is_empty() && Location::parse(uri).is_some_and(|at| doomed.contains_key(&at));
        let mut doomed_masks = MaskSearch::new(|mask: &Arc<Mask>| mask.uri().is_some_and(is_doomed));
        loop {
            let candidate = |input: &&Arc<Input>| {
                self.candidate(input, has_window, is_doomed(&input.uri) || doomed_masks.finds_in(&input.masks))
            };
            let readable = inputs.iter().filter(|input| !self.is_offline(input));
            let mut candidates: Vec<_> = readable.map(candidate).collect();
            // Rows go in a commit of their own, so that readers of changes can pass over the one that only merges.
            if !self.ctx.dry_run && candidates.iter().any(|file| file.forced) {
                candidates.iter_mut().for_each(|file| file.mergeable = false);
            }
            let groups = packing.groups(&candidates);
            let members = || groups.iter().flat_map(|group| &group.inputs);
            if members().all(|input| self.protection(input).is_some()) {
                let complete = |group: Group| Group {
                    protection: self.protection_after(&group.inputs[0]),
                    touched: group.inputs.iter().map(|input| self.touched(input)).collect(),
                    ..group
                };
                return Ok(Step::Done(groups.into_iter().map(complete).collect()));
            }
            if self.look(members(), deadline).await? == Step::Continue {
                return Ok(Step::Continue);
            }
        }
    }
}
