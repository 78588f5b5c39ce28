//! Reads the date column of the files whose bounds are old but prove nothing, before retention drops any of them.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use lakesweep_core::{Dated, Deadline, Error, Question, Result, Step, Table, TableReport};
use lakesweep_rows::{Input, Masks, Probe};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::rewritable::Rewritable;
use crate::{Context, Runner};

const PARALLEL_FILES: usize = 16;

/// What the files that have been read turned out to hold.
#[derive(Default, Serialize, Deserialize)]
pub struct TextDates {
    /// By the hash of the URI: whether every row is old. `None` if the file cannot be read.
    is_old: HashMap<String, Option<bool>>,
}

/// What a drop goes by, and where it reports.
pub struct Aging<'a> {
    pub question: &'a Question,
    pub text_dates: Option<&'a TextDates>,
    pub deadline: Deadline,
    pub report: &'a mut TableReport,
}

/// How far a drop has come.
#[derive(PartialEq, Eq)]
pub enum Dropping {
    Done,
    /// Nothing has been changed. It is to be called again with the [`TextDates`].
    NeedsTextDates,
    /// Some files have been dropped, and the time is up.
    Paused,
}

fn id(uri: &str) -> String {
    format!("{:032x}", xxh3_128(uri.as_bytes()))
}

impl TextDates {
    /// The verdict on a file whose statistics say `dated`.
    pub fn settle(&self, uri: &str, dated: Dated) -> Dated {
        match self.is_old.get(&id(uri)) {
            Some(Some(true)) if dated == Dated::OldBounds => Dated::Old,
            Some(Some(false)) if dated == Dated::OldBounds => Dated::Unreadable,
            _ => dated,
        }
    }

    pub async fn read(
        ctx: &Context,
        table: &Table,
        question: &Question,
        report: &mut TableReport,
        runner: Runner<'_>,
    ) -> Result<Step<Self>> {
        let place = runner.place(ctx, table, "text-dates", &format!("{} {}", question.basis, question.cutoff.instant));
        let mut dates: Self = place.load().await?.unwrap_or_default();
        let mut opened = ctx.rewritable(table).await?;
        let mut due = opened.inputs(ctx, std::slice::from_ref(question)).await?;
        due.retain(|input| input.answers[0] == Dated::OldBounds && !dates.is_old.contains_key(&id(&input.uri)));
        match dates.probe(ctx, &*opened, question, due, report, runner.deadline).await {
            Ok(Step::Continue) => return place.leave(Step::Continue, &dates).await,
            Err(error @ Error::Refused(_)) => report.note(format!("its text dates cannot be read: {error}")),
            other => other.map(drop)?,
        }
        Ok(Step::Done(dates))
    }

    async fn probe(
        &mut self,
        ctx: &Context,
        table: &dyn Rewritable,
        question: &Question,
        due: Vec<Arc<Input>>,
        report: &mut TableReport,
        deadline: Deadline,
    ) -> Result<Step> {
        let shape = Arc::new(table.shape()?);
        let filter = Some(table.aged_rows(&shape, question)?);
        let mut left = due.len();
        let started = due.into_iter().enumerate().take_while(|(index, _)| *index == 0 || !deadline.passed());
        let probe = |(_, input): (usize, Arc<Input>)| {
            // Hidden rows count too: the file goes whole.
            let (file, input) =
                (id(&input.uri), Arc::new(Input { masks: Masks::default(), ..Arc::unwrap_or_clone(input) }));
            let probing = tokio::spawn(table.job(ctx, shape.clone(), vec![input], filter.clone(), u64::MAX).probe());
            async move { (file, probing.await) }
        };
        let (mut probes, mut first_error) =
            (stream::iter(started.fuse()).map(probe).buffer_unordered(PARALLEL_FILES), None);
        while let Some((file, probed)) = probes.next().await {
            let is_old = match probed? {
                Ok(Probe { rows, matching, .. }) => Some(matching == rows),
                Err(error) if error.is_offline() || matches!(error, Error::Refused(_)) => {
                    first_error.get_or_insert(error);
                    None
                }
                Err(error) => return Err(error),
            };
            self.is_old.insert(file, is_old);
            left -= 1;
        }
        first_error
            .iter()
            .for_each(|error| report.note(format!("a file stays until its text dates can be read: {error}")));
        Ok(if left == 0 { Step::Done(()) } else { Step::Continue })
    }
}
