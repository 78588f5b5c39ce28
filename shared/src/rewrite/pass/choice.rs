//! Which files a pass takes: what they hold, and whether they are archived.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{Rewrite, id};
use crate::Result;
use crate::archive::TAG;
use crate::clock::{Deadline, Step};
use crate::context::Context;
use crate::dating::Dated;
use crate::policy::Class;
use crate::rewrite::groups::{Candidate, Group, Packing};
use crate::rewrite::job::Probe;
use crate::rewrite::{Input, Job, Rewritable};
use crate::storage::{Location, locate};
use crate::workers::{compute, cores};

const PARALLEL_LOOKS: usize = 32;

/// A new mask changes what a probe finds.
fn probe_id(input: &Input) -> u64 {
    id(&format!("{} {:?}", input.uri, input.masks))
}

async fn is_archived(ctx: &Context, uri: &str) -> Result<bool> {
    let at = locate(uri)?;
    let Some(tiers) = ctx.storage.tiers().filter(|_| !at.is_local()) else { return Ok(false) };
    let (class, tags) = tokio::try_join!(tiers.class(&at), tiers.tags(&at))?;
    Ok(!matches!(class, Class::Standard | Class::IntelligentTiering) || tags.is_some_and(|tags| tags.contains_key(TAG)))
}

impl Rewrite<'_> {
    pub(super) fn found(&self, input: &Input) -> Option<Probe> {
        self.progress.probes.get(&probe_id(input)).copied()
    }

    pub(super) fn is_archived(&self, input: &Input) -> bool {
        self.progress.is_archived.get(&id(&input.uri)) == Some(&true)
    }

    /// Learns which of the files are archived.
    async fn look(&mut self, inputs: impl Iterator<Item = &Arc<Input>>, deadline: Deadline) -> Result<Step> {
        let unknown: Vec<_> = inputs.filter(|input| !self.progress.is_archived.contains_key(&id(&input.uri))).collect();
        for (index, wave) in unknown.chunks(PARALLEL_LOOKS).enumerate() {
            if index > 0 && deadline.passed() {
                return Ok(Step::Continue);
            }
            let answers =
                futures::future::try_join_all(wave.iter().map(|input| is_archived(self.ctx, &input.uri))).await?;
            self.progress.is_archived.extend(wave.iter().map(|input| id(&input.uri)).zip(answers));
        }
        Ok(Step::Done(()))
    }

    /// Retention reads no archived file. An erasure must, since it has to know.
    pub(super) async fn probe(
        &mut self,
        table: &dyn Rewritable,
        suspects: &[Arc<Input>],
        deadline: Deadline,
    ) -> Result<Step> {
        if self.goal.aged_rows && self.look(suspects.iter(), deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        let mut due: VecDeque<_> =
            suspects.iter().filter(|input| self.found(input).is_none() && !self.is_archived(input)).collect();
        if due.is_empty() {
            return Ok(Step::Done(()));
        }
        let (ctx, tools, mut first) = (self.ctx, self.tools(table)?, true);
        let started =
            std::iter::from_fn(|| (std::mem::take(&mut first) || !deadline.passed()).then(|| due.pop_front())?);
        let probe = |input: &Arc<Input>| {
            let input = input.clone();
            let job = Job::new(ctx, table, tools.shape.clone(), vec![input.clone()], tools.filter.clone(), u64::MAX);
            async move { (compute(job.probe()).await, input) }
        };
        for (result, input) in
            stream::iter(started.fuse()).map(probe).buffer_unordered(2 * cores()).collect::<Vec<_>>().await
        {
            match result {
                Err(error) if error.is_offline() => drop(self.progress.is_archived.insert(id(&input.uri), true)),
                result => drop(self.progress.probes.insert(probe_id(&input), result?)),
            }
        }
        Ok(if due.is_empty() { Step::Done(()) } else { Step::Continue })
    }

    /// Only files that would be rewritten are asked whether they are archived. If one is, the rest is grouped anew.
    pub(super) async fn group(
        &mut self,
        inputs: &[Arc<Input>],
        has_window: bool,
        packing: &Packing<'_>,
        deadline: Deadline,
    ) -> Result<Step<Vec<Group>>> {
        let goal = self.goal;
        let candidate = |input: &Arc<Input>| {
            let doomed = input
                .masks
                .iter()
                .filter_map(|mask| Location::parse(mask.uri()?))
                .any(|at| goal.doomed_masks.contains(&at));
            let in_window = !has_window || input.answers.last() == Some(&Dated::Recent);
            Candidate {
                forced: doomed || self.found(input).is_some_and(|probe| probe.matching > 0),
                mergeable: goal.compact.is_some()
                    && in_window
                    && !self.progress.merged.contains(&(input.partition as u64)),
                input: input.clone(),
            }
        };
        let mut candidates: Vec<_> = inputs.iter().map(candidate).collect();
        if goal.floor.is_some() {
            let too_young = |file: &Candidate| {
                self.found(&file.input).is_some_and(|probe| probe.visible > 0)
                    && file.input.answers.last().map(|dated| dated.trusting_bounds()) != Some(Dated::Old)
            };
            let before = candidates.len();
            candidates.retain(|file| !too_young(file));
            self.progress.left_too_young = (before - candidates.len()) as u64;
        }
        loop {
            candidates.retain(|file| !self.is_archived(&file.input));
            let groups = packing.groups(&candidates);
            let members = || groups.iter().flat_map(|group| &group.inputs);
            if self.look(members(), deadline).await? == Step::Continue {
                return Ok(Step::Continue);
            }
            if !members().any(|input| self.is_archived(input)) {
                return Ok(Step::Done(groups));
            }
        }
    }
}
