//! One pass over a table's manifest lists and manifests, each read once, on every core.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::manifest::{self, File, Manifest};
use super::metadata::Snapshot;
use super::table::locate;
use crate::clock::{Deadline, Step};
use crate::context::Context;
use crate::report::Reason;
use crate::storage::Storage;
use crate::sweep::survey::Survey;
use crate::workers::decode;
use crate::{Error, Result};

const PARALLEL_READS: usize = 48;
const BYTES_IN_FLIGHT: u64 = 48 << 20;

#[derive(Clone, Serialize, Deserialize)]
enum Job {
    List { uri: String, files: i64 },
    Manifest(Manifest),
}

enum Found {
    Manifests(Vec<Manifest>),
    Files(Vec<File>),
}

impl Job {
    fn uri(&self) -> &str {
        match self {
            Self::List { uri, .. } => uri,
            Self::Manifest(manifest) => &manifest.path,
        }
    }

    fn weight(&self) -> u64 {
        match self {
            Self::List { .. } => 0,
            Self::Manifest(manifest) => manifest.length.min(BYTES_IN_FLIGHT),
        }
    }

    /// The job again, the size of its file, and what the file holds.
    async fn run(self, storage: Arc<dyn Storage>) -> Result<(Self, u64, Found)> {
        let bytes = storage.read(&locate(self.uri())?).await?;
        decode(move || {
            let found = match &self {
                Self::List { files, .. } => {
                    manifest::read_list(&bytes, *files, Manifest::from_entry).map(Found::Manifests)
                }
                Self::Manifest(manifest) => manifest::read_files(&bytes, manifest).map(Found::Files),
            };
            let found = found.map_err(|cause| Error::unreadable(self.uri(), cause))?;
            Ok((self, bytes.len() as u64, found))
        })
        .await
    }
}

/// The walk through either the kept snapshots or the expired ones.
#[derive(Default, Serialize, Deserialize)]
struct Walk {
    snapshots: HashSet<i64>,
    /// Exact paths: a hash collision here would leave a manifest unread.
    manifests: HashSet<String>,
    queue: Vec<Job>,
}

impl Walk {
    fn add_snapshot(&mut self, snapshot: &Snapshot, skip: &HashSet<String>) -> Result<()> {
        if !self.snapshots.insert(snapshot.snapshot_id) {
            return Ok(());
        }
        match (&snapshot.manifest_list, &snapshot.manifests) {
            (Some(uri), _) => self.queue.push(Job::List { uri: uri.clone(), files: snapshot.summary.files() }),
            (None, Some(paths)) => self.add_manifests(paths.iter().cloned().map(Manifest::at), skip),
            (None, None) => {
                return Err(Error::unreadable(format!("snapshot {}", snapshot.snapshot_id), "it names no manifests"));
            }
        }
        Ok(())
    }

    fn add_manifests(&mut self, manifests: impl IntoIterator<Item = Manifest>, skip: &HashSet<String>) {
        for manifest in manifests {
            if !self.manifests.contains(&manifest.path) && !skip.contains(&manifest.path) {
                self.manifests.insert(manifest.path.clone());
                self.queue.push(Job::Manifest(manifest));
            }
        }
    }

    /// Reads the queue, and tells `tell` of every file found.
    async fn drain(
        &mut self,
        ctx: &Context,
        skip: &HashSet<String>,
        survey: &mut Survey,
        tell: fn(&mut Survey, &str, u64, Reason),
        deadline: Deadline,
    ) -> Result<Step> {
        let (mut running, mut weight, mut first) = (JoinSet::new(), 0, true);
        loop {
            while running.len() < PARALLEL_READS && weight < BYTES_IN_FLIGHT && (first || !deadline.passed()) {
                let Some(job) = self.queue.pop() else { break };
                weight += job.weight();
                running.spawn(job.run(ctx.storage.clone()));
            }
            first = false;
            let Some(result) = running.join_next().await else { break };
            let (job, size, found) = result??;
            weight -= job.weight();
            match found {
                Found::Manifests(manifests) => {
                    tell(survey, job.uri(), size, Reason::ExpiredManifestList);
                    self.add_manifests(manifests, skip);
                }
                Found::Files(files) => {
                    tell(survey, job.uri(), size, Reason::ExpiredManifest);
                    for file in files {
                        let reason = if file.is_data { Reason::ExpiredData } else { Reason::ExpiredDeletes };
                        tell(survey, &file.path, file.size, reason);
                    }
                }
            }
            survey.flush(&ctx.state).await?;
        }
        Ok(if self.queue.is_empty() { Step::Done(()) } else { Step::Continue })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trace {
    live: Walk,
    dead: Walk,
}

impl Trace {
    /// Every kept snapshot is read before any expired one, so a file is released only once it is known not to be live.
    pub async fn advance(
        &mut self,
        ctx: &Context,
        snapshots: &[Snapshot],
        expiring: &BTreeSet<i64>,
        survey: &mut Survey,
        deadline: Deadline,
    ) -> Result<Step> {
        let (dead, live): (Vec<_>, Vec<_>) =
            snapshots.iter().partition(|snapshot| expiring.contains(&snapshot.snapshot_id));
        let nothing = HashSet::default();
        for snapshot in live {
            self.live.add_snapshot(snapshot, &nothing)?;
        }
        if self.live.drain(ctx, &nothing, survey, |survey, uri, _, _| survey.need(uri), deadline).await?
            == Step::Continue
        {
            return Ok(Step::Continue);
        }
        for snapshot in dead {
            self.dead.add_snapshot(snapshot, &self.live.manifests)?;
        }
        self.dead.drain(ctx, &self.live.manifests, survey, Survey::release, deadline).await
    }

    /// Reads live manifests again until one names a missing file. The census holds no names.
    pub async fn find_missing(&self, ctx: &Context, survey: &Survey) -> Result<Option<String>> {
        for path in self.live.manifests.iter().collect::<BTreeSet<_>>() {
            if survey.is_missing(path) {
                return Ok(Some(path.clone()));
            }
            if let (.., Found::Files(files)) =
                Job::Manifest(Manifest::at(path.clone())).run(ctx.storage.clone()).await?
                && let Some(file) = files.into_iter().find(|file| survey.is_missing(&file.path))
            {
                return Ok(Some(file.path));
            }
        }
        Ok(None)
    }
}
