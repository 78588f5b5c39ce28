//! The one replay of a log: from its newest commit back to its checkpoint. It can stop at a deadline and resume.

use std::collections::{HashMap, VecDeque};

use async_trait::async_trait;
use futures::TryStreamExt;
use lakesweep_core::room::FileList;
use lakesweep_core::{Deadline, Result, Step};
use lakesweep_engine::Context;
use serde::{Deserialize, Serialize};

use crate::actions::{Action, Commit, Detail, File, Identity, identity, resolve};
use crate::checkpoint::{ADDS, Piece, REMOVES};
use crate::log::{LogFile, read_commits_until};
use crate::removed::Removed;
use crate::table::DeltaTable;

pub enum Event<'a, A> {
    /// A file that an `add` names and no later `remove` does, with its URI.
    Live(A, String),
    /// A commit, by its version. If it follows the checkpoint, its `add`s have been taken out of it.
    Commit(i64, Box<Commit<A>>),
    /// An `add` after the checkpoint that no longer counts.
    Superseded(A),
    /// A file that the checkpoint remembers, with the time at which it left the table.
    Tombstone(&'a File, i64),
}

#[async_trait]
pub trait Listener<A>: Send {
    fn hear(&mut self, event: Event<A>) -> Result<()>;

    /// Follows each commit and row group. `settled` is how many files the replay itself holds.
    async fn catch_breath(&mut self, settled: usize) -> Result<()> {
        Ok(FileList::Hashes.check(settled)?)
    }
}

impl<A, F: FnMut(Event<A>) -> Result<()> + Send> Listener<A> for F {
    fn hear(&mut self, event: Event<A>) -> Result<()> {
        self(event)
    }
}

/// What is left to read, in this order.
#[derive(Default, Serialize, Deserialize)]
pub struct Replay {
    base: i64,
    commits: VecDeque<LogFile>,
    /// Every `add` of the checkpoint is read before any `remove`: one file can be both, with different vectors.
    adds: VecDeque<Piece>,
    adds_read: i64,
    removes: VecDeque<Piece>,
    /// The files whose earlier `add`s do not count.
    settled: Removed,
    /// The columns of an `add` to read besides [`ADDS`].
    #[serde(skip)]
    details: Vec<String>,
}

impl Replay {
    /// For one checkpoint alone.
    pub fn of_checkpoint(base: i64, pieces: &[Piece]) -> Self {
        Self { base, adds: pieces.iter().cloned().collect(), ..Self::default() }
    }

    pub fn of(table: &DeltaTable) -> Self {
        Self { commits: table.tail.iter().cloned().collect(), ..Self::of_checkpoint(table.base.0, &table.base.1) }
    }

    pub fn reading(self, details: Vec<String>) -> Self {
        Self { details, ..self }
    }

    pub fn with_tombstones(self) -> Self {
        Self { removes: self.adds.clone(), ..self }
    }

    /// It also tells of the commits from this version up to the checkpoint.
    pub fn back_to(mut self, table: &DeltaTable, version: i64) -> Self {
        let earlier = table.log.commits.range(..=self.base).rev().take_while(|(own, _)| **own >= version);
        self.commits.extend(earlier.map(|(_, file)| file.clone()));
        self
    }

    pub async fn finish<A: Detail>(
        mut self,
        ctx: &Context,
        table: &DeltaTable,
        to: &mut dyn Listener<A>,
    ) -> Result<()> {
        self.advance(ctx, table, HashMap::new(), to, Deadline::NEVER).await.map(drop)
    }

    /// `cache` has the commits that have been read already.
    pub async fn advance<A: Detail>(
        &mut self,
        ctx: &Context,
        table: &DeltaTable,
        mut cache: HashMap<i64, Commit<A>>,
        listener: &mut dyn Listener<A>,
        deadline: Deadline,
    ) -> Result<Step> {
        let (prefix, has_commits) = (table.root.to_string(), !self.commits.is_empty());
        let unread = self.commits.iter().filter(|file| !cache.contains_key(&file.version)).cloned().collect();
        let mut reads = read_commits_until::<A>(&ctx.storage, &table.root, unread, deadline);
        while let Some(version) = self.commits.front().map(|file| file.version) {
            let mut commit = match cache.remove(&version) {
                Some(commit) => commit,
                None => match reads.try_next().await? {
                    Some((_, commit)) => commit,
                    None => return Ok(Step::Continue),
                },
            };
            self.commits.pop_front();
            if version > self.base {
                for add in std::mem::take(&mut commit.adds) {
                    listener.hear(self.judge(table, &prefix, add, A::IS_TOLD_ONCE)?)?;
                }
                for file in &commit.removes {
                    self.settled.0.insert(table.identity(&file.path, file.deletion_vector.as_deref())?);
                }
            }
            listener.hear(Event::Commit(version, Box::new(commit)))?;
            listener.catch_breath(self.settled.0.len()).await?;
        }
        let mut has_worked = has_commits;
        while !(self.adds.is_empty() && self.removes.is_empty()) {
            if std::mem::replace(&mut has_worked, true) && deadline.passed() {
                return Ok(Step::Continue);
            }
            self.read_row_group(ctx, table, &prefix, listener).await?;
            listener.catch_breath(self.settled.0.len()).await?;
        }
        self.settled = Removed::default();
        Ok(Step::Done(()))
    }

    fn judge<A: Detail>(&mut self, table: &DeltaTable, prefix: &str, add: A, settles: bool) -> Result<Event<'_, A>> {
        let (uri, settled) = (resolve(prefix, add.path())?, &mut self.settled.0);
        let id = || -> Identity { identity(&table.root, &uri, add.vector()) };
        let is_live = if settles { settled.insert(id()) } else { settled.is_empty() || !settled.contains(&id()) };
        Ok(if is_live { Event::Live(add, uri) } else { Event::Superseded(add) })
    }

    async fn read_row_group<A: Detail>(
        &mut self,
        ctx: &Context,
        table: &DeltaTable,
        prefix: &str,
        listener: &mut dyn Listener<A>,
    ) -> Result<()> {
        if let Some(piece) = self.adds.pop_front() {
            let details = self.details.clone();
            let columns: Vec<_> = ADDS.iter().copied().chain(details.iter().map(String::as_str)).collect();
            let mut visit = |action: Action<A>| {
                let Some(add) = action.add else { return Ok(()) };
                self.adds_read += 1;
                listener.hear(self.judge(table, prefix, add, false)?)
            };
            let rest = piece.read(&ctx.storage, &columns, &mut visit).await?;
            rest.into_iter().for_each(|piece| self.adds.push_front(piece));
            if self.adds.is_empty() {
                self.settled = Removed::default();
                table.check_count(self.base, self.adds_read)?;
            }
        } else if let Some(piece) = self.removes.pop_front() {
            let mut visit = |action: Action<File>| {
                let Some(file) = action.remove else { return Ok(()) };
                let time_ms = file.deletion_timestamp.filter(|time| *time > 0).unwrap_or(piece.modified_ms);
                listener.hear(Event::Tombstone(&file, time_ms))
            };
            let rest = piece.read(&ctx.storage, REMOVES, &mut visit).await?;
            rest.into_iter().for_each(|piece| self.removes.push_front(piece));
        }
        Ok(())
    }
}
