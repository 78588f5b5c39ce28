//! The journal: what we mean to delete, written first, and what became of each object, written after.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;

use jiff::Timestamp;
use lakesweep_core::clock::{self, new_id};
use lakesweep_core::report::Reason;
use lakesweep_core::storage::DELETE_BATCH;
use lakesweep_core::{Cause, Error, Location, Result};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::guard::Approved;
use super::review::Act;
use super::switch;
use crate::state::Format;
use crate::{Context, State};

const FILES_PER_CHUNK: usize = 10 * DELETE_BATCH;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Doomed {
    /// Relative to the table's root.
    pub key: String,
    pub size: u64,
    pub reason: Reason,
    /// What [`crate::storage::Object::version`] was when the file was judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unless_changed: Option<String>,
    /// Set if one S3 version is to go for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version_id: Option<String>,
}

impl Doomed {
    pub fn new(key: String, size: u64, reason: Reason) -> Self {
        Self { key, size, reason, unless_changed: None, version_id: None }
    }

    /// What a reviewed plan calls it.
    pub fn item(&self, root: &Location) -> String {
        let version =
            self.unless_changed.as_ref().map(|version| format!(" @{}", version.trim_matches('"'))).unwrap_or_default();
        format!("{root}/{}{version}", self.key)
    }
}

#[derive(Serialize, Deserialize)]
struct Chunk {
    files: Vec<Doomed>,
}

/// Collects the files to delete, and writes them to `state` in chunks, so that memory does not grow with them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Spool {
    /// `None` in a plan, which only counts.
    job: Option<String>,
    chunks: u32,
    waiting: Vec<Doomed>,
    /// Whether a plan keeps its files after all, to be reviewed.
    #[serde(skip)]
    listed: bool,
    /// The last of the chunks, while it is being written.
    #[serde(skip)]
    writing: Option<JoinHandle<Result<()>>>,
}

impl Spool {
    pub fn new(written: bool) -> Self {
        Self { job: written.then(|| new_id().to_string()), ..Self::default() }
    }

    pub fn for_run(ctx: &Context, written: bool) -> Self {
        Self { listed: ctx.review.is_recording(), ..Self::new(written) }
    }

    /// Puts a plan's files, as far as they `go`, up for review.
    pub fn record(&self, ctx: &Context, table: &str, root: &Location, go: impl Fn(&Doomed) -> bool) {
        self.waiting
            .iter()
            .filter(|file| go(file))
            .for_each(|file| ctx.review.record(table, Act::Delete, &file.item(root)));
    }

    pub fn push(&mut self, file: Doomed) {
        if self.job.is_some() || self.listed {
            self.waiting.push(file);
        }
    }

    pub fn is_written(&self) -> bool {
        self.job.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.chunks == 0 && self.waiting.is_empty()
    }

    /// Whether nothing has been pushed since [`Spool::seal`].
    pub fn is_sealed(&self) -> bool {
        self.waiting.is_empty()
    }

    pub async fn flush_full(&mut self, state: &State) -> Result<()> {
        self.begin_flush(state).await?;
        self.end_flush().await
    }

    /// The last full chunk is written while the caller goes on. [`Spool::end_flush`] must come before the spool is saved.
    pub(super) async fn begin_flush(&mut self, state: &State) -> Result<()> {
        self.write(state, self.waiting.len() / FILES_PER_CHUNK).await
    }

    pub(super) async fn end_flush(&mut self) -> Result<()> {
        if let Some(writing) = self.writing.take() { writing.await? } else { Ok(()) }
    }

    async fn write(&mut self, state: &State, chunks: usize) -> Result<()> {
        let Some(job) = self.job.clone().filter(|_| chunks > 0) else { return Ok(()) };
        let mut waiting = std::mem::take(&mut self.waiting).into_iter();
        for _ in 0..chunks {
            self.end_flush().await?;
            let (state, key) = (state.clone(), chunk_key(&job, self.chunks));
            let chunk = Chunk { files: waiting.by_ref().take(FILES_PER_CHUNK).collect() };
            self.writing = Some(tokio::spawn(async move { state.save(&key, &chunk).await }));
            self.chunks += 1;
        }
        self.waiting = waiting.collect();
        Ok(())
    }

    /// Writes the rest, then the intent that covers all of it. Sealing again, after more was pushed, extends it.
    pub async fn seal(&mut self, ctx: &Context, approved: &Approved) -> Result<Intent> {
        approved.confirm(ctx).await?;
        self.write(&ctx.state, self.waiting.len().div_ceil(FILES_PER_CHUNK)).await?;
        self.end_flush().await?;
        let intent = Intent {
            job: self.job.clone().ok_or_else(|| Error::Failed("a plan has no journal".into()))?,
            run: ctx.run.clone(),
            table: approved.table().to_owned(),
            root: approved.root().clone(),
            chunks: self.chunks,
            time: clock::now(),
        };
        ctx.state.save(&format!("journal/intents/{}/intent.json", intent.job), &intent).await?;
        Ok(intent)
    }
}

fn chunk_key(job: &str, chunk: u32) -> String {
    format!("journal/intents/{job}/files-{chunk}.json")
}

/// A written list of files. Deletion reads its keys back from here, so nothing goes that the journal lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub job: String,
    pub run: String,
    pub table: String,
    pub root: Location,
    pub chunks: u32,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Deleted,
    /// It was gone already.
    Absent,
    /// It turned out to be needed after all, or Athena left it.
    Kept,
    Failed,
}

/// One line of the log of deleted objects.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line<'a> {
    pub version: u32,
    pub run: Cow<'a, str>,
    pub table: Cow<'a, str>,
    pub key: String,
    pub size: u64,
    pub rule: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version_id: Option<String>,
    pub reason: Reason,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Cow<'a, str>>,
    /// The other table for whose sake it was kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needed_by: Option<Cow<'a, str>>,
    pub time: Cow<'a, str>,
}

impl Line<'_> {
    /// Writes itself once for each file, whose key continues its own. Its size is 0, and becomes the file's.
    fn repeat_for<'a>(&self, files: impl ExactSizeIterator<Item = &'a Doomed>, text: &mut Vec<u8>) -> io::Result<()> {
        const USUAL_KEY: usize = 128;
        let line = serde_json::to_string(self)?;
        // No text can hold this, since its quotes would be escaped.
        let (head, tail) = line.split_once(r#"","size":0"#).ok_or_else(|| io::Error::other("a line has no size"))?;
        let mut quoted = Vec::new();
        text.reserve(files.len() * (line.len() + USUAL_KEY));
        for file in files {
            quoted.clear();
            serde_json::to_writer(&mut quoted, &file.key)?;
            [head.as_bytes(), &quoted[1..], br#","size":"#].iter().for_each(|piece| text.extend_from_slice(piece));
            serde_json::to_writer(&mut *text, &file.size)?;
            text.extend_from_slice(tail.as_bytes());
            text.push(b'\n');
        }
        Ok(())
    }
}

/// The rules to name in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub orphans: Option<String>,
    pub others: Option<String>,
}

impl Rules {
    fn behind(&self, reason: Reason) -> &str {
        let rule = if reason == Reason::Orphan { &self.orphans } else { &self.others };
        rule.as_ref().or(self.orphans.as_ref()).map_or("", String::as_str)
    }
}

pub struct Settled {
    pub file: Doomed,
    pub outcome: Outcome,
    pub error: Option<Cause>,
    pub needed_by: Option<String>,
}

impl Settled {
    pub fn new(file: Doomed, outcome: Outcome) -> Self {
        Self { file, outcome, error: None, needed_by: None }
    }

    pub fn failed(file: Doomed, cause: Cause) -> Self {
        Self { error: Some(cause), ..Self::new(file, Outcome::Failed) }
    }

    /// Whether their lines differ in nothing but key and size.
    fn is_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other]
            .map(|Self { file, outcome, error, needed_by }| (file.reason, &file.version_id, outcome, error, needed_by));
        ours == theirs
    }
}

impl Intent {
    pub async fn files(&self, state: &State, chunk: u32) -> Result<Vec<Doomed>> {
        Ok(state.require::<Chunk>(&chunk_key(&self.job, chunk)).await?.files)
    }

    /// The files of a chunk that have no outcome, whose deletion failed, or that were kept only for another table.
    pub async fn unfinished(&self, state: &State, chunk: u32) -> Result<Vec<Doomed>> {
        let mut files = self.files(state, chunk).await?;
        let lines = read_lines(state, &self.outcomes(state, chunk)).await?;
        let finished = lines.into_iter().filter(|line| line.outcome != Outcome::Failed && line.needed_by.is_none());
        let finished: HashSet<_> = finished.map(|line| line.key).collect();
        files.retain(|file| !finished.contains(&format!("{}/{}", self.root, file.key)));
        Ok(files)
    }

    /// The files of a chunk that were deleted, or have no outcome.
    pub async fn maybe_deleted(&self, state: &State, chunk: u32) -> Result<Vec<Doomed>> {
        let mut files = self.files(state, chunk).await?;
        let lines = read_lines(state, &self.outcomes(state, chunk)).await?;
        let spared: HashSet<_> =
            lines.into_iter().filter(|line| line.outcome == Outcome::Kept).map(|line| line.key).collect();
        files.retain(|file| !spared.contains(&format!("{}/{}", self.root, file.key)));
        Ok(files)
    }

    /// Written before a commit is sent. `what` says which one.
    pub async fn announce_commit(&self, state: &State, what: &(impl Serialize + Sync)) -> Result<()> {
        switch::check(state).await?;
        state.save(&format!("journal/intents/{}/commit-{}.json", self.job, new_id()), what).await
    }

    pub async fn record(&self, state: &State, chunk: u32, rules: &Rules, settled: &[Settled]) -> Result<()> {
        let (root, time) = (self.root.to_string(), format!("{:.3}", clock::now()));
        let mut text = Vec::new();
        for alike in settled.chunk_by(Settled::is_like) {
            let Settled { file, outcome, error, needed_by } = &alike[0];
            let line = Line {
                version: Format::Journal.version(),
                run: self.run.as_str().into(),
                table: self.table.as_str().into(),
                key: format!("{root}/"),
                size: 0,
                rule: rules.behind(file.reason).into(),
                reason: file.reason,
                outcome: *outcome,
                version_id: file.version_id.clone(),
                error: error.as_ref().map(|cause| cause.said.as_str().into()),
                needed_by: needed_by.as_deref().map(Into::into),
                time: time.as_str().into(),
            };
            line.repeat_for(alike.iter().map(|settled| &settled.file), &mut text)
                .map_err(|error| Error::request("write the journal", error.to_string()))?;
        }
        state.storage().write(&self.outcomes(state, chunk), state.veil_bytes(text)).await
    }

    fn outcomes(&self, state: &State, chunk: u32) -> Location {
        outcomes_folder(state, &self.run).join(&format!("{}-{chunk:06}.jsonl", self.job))
    }
}

fn outcomes_folder(state: &State, run: &str) -> Location {
    state.root.join(&format!("journal/outcomes/{run}"))
}

/// The files that hold a run's log of deleted objects.
pub async fn outcome_files(state: &State, run: &str) -> Result<Vec<Location>> {
    let folder = outcomes_folder(state, run);
    let mut keys: Vec<_> =
        state.storage().children(&folder, "").await?.objects.into_iter().map(|file| file.key).collect();
    keys.sort();
    Ok(keys.iter().filter(|key| key.ends_with(".jsonl")).map(|key| folder.join(key)).collect())
}

pub async fn read_lines(state: &State, file: &Location) -> Result<Vec<Line<'static>>> {
    let text = state.storage().get(file, None).await?.unwrap_or_default();
    let text = state.unveil_bytes(&text);
    let lines = serde_json::Deserializer::from_slice(&text).into_iter();
    lines.collect::<Result<_, _>>().map_err(|error| Error::unreadable(file, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_line_is_as_if_each_were_written_alone() {
        let odd = "\\\",\"size\":0\n\u{1}é\\";
        let line = |key: &str, size| Line {
            version: 1,
            run: odd.into(),
            table: odd.into(),
            key: format!("{odd}/{key}"),
            size,
            rule: odd.into(),
            version_id: None,
            reason: Reason::Orphan,
            outcome: Outcome::Failed,
            error: Some(odd.into()),
            needed_by: None,
            time: "now".into(),
        };
        let files = [(odd, 0), ("a", u64::MAX)].map(|(key, size)| Doomed::new(key.into(), size, Reason::Orphan));
        let mut text = Vec::new();

        line("", 0).repeat_for(files.iter(), &mut text).unwrap();

        let alone = files.map(|file| serde_json::to_string(&line(&file.key, file.size)).unwrap() + "\n");
        assert_eq!(String::from_utf8(text).unwrap(), alone.concat());
    }
}
