//! One pass over a table's manifest lists and manifests, each read once, on every core.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use lakesweep_core::report::Reason;
use lakesweep_core::{Deadline, Result, Step, Storage, room};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::survey::Survey;
use serde::{Deserialize, Serialize};

use crate::avro::Reader;
use crate::manifest::{File, List, Manifest, PackedList, files_of_share};
use crate::metadata::Snapshot;
use crate::walk::{self, Named};

const PARALLEL_READS: usize = 48;
const BYTES_IN_FLIGHT: u64 = 48 << 20;
/// A manifest's name, with its copies at a pause, takes the room of so many files in the survey.
const MANIFEST_WEIGHT: u64 = 100;

#[derive(Clone, Serialize, Deserialize)]
enum Job {
    List(List),
    Manifest(Manifest),
}

enum Found {
    Manifests(PackedList),
    Files(Vec<File>),
}

impl Job {
    fn uri(&self) -> &str {
        match self {
            Self::List(list) => &list.uri,
            Self::Manifest(manifest) => &manifest.path,
        }
    }

    /// The job again, the size of its file, and what the file holds.
    async fn run(self, storage: Arc<dyn Storage>, side: Side) -> Result<(Self, u64, Found)> {
        let (size, found) = match self.clone() {
            Self::List(list) => {
                let parse = |list: &List, bytes: &[u8]| {
                    Ok((bytes.len() as u64, Found::Manifests(PackedList::read(list, bytes)?)))
                };
                walk::read_counted(storage, list, parse).await?
            }
            Self::Manifest(manifest) if manifest.holds_no_live_file() => {
                let place = manifest.place();
                // If an expired list miscounts, files stay that could have gone. A kept one must tally with the manifest.
                let look = move |bytes: &[u8]| {
                    let entries = Reader::new(bytes)?.check_blocks()?;
                    let is_believed = side == Side::Expired || manifest.counts_all_as_deleted(entries);
                    let files = if is_believed { Vec::new() } else { files_of_share(bytes, 0, 1)? };
                    Ok((bytes.len() as u64, Found::Files(files)))
                };
                walk::read(storage, place, look).await?
            }
            Self::Manifest(manifest) => {
                walk::read_files(storage, manifest).await.map(|(size, files)| (size, Found::Files(files)))?
            }
        };
        Ok((self, size, found))
    }

    fn weight(&self) -> u64 {
        if let Self::Manifest(manifest) = self { manifest.memory().min(BYTES_IN_FLIGHT) } else { 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Kept,
    Expired,
}

impl Side {
    fn tell(self, survey: &mut Survey, uri: &str, size: u64, reason: Reason) {
        match self {
            Self::Kept => survey.need(uri, Some(size)),
            Self::Expired => survey.release(uri, size, reason),
        }
    }
}

/// The walk through the snapshots of one [`Side`].
#[derive(Default, Serialize, Deserialize)]
struct Walk {
    snapshots: HashSet<i64>,
    /// Exact paths: a hash collision here would leave a manifest unread.
    manifests: HashSet<String>,
    queue: Vec<Job>,
}

/// Whether a manifest is yet to be read. It is `known` from then on.
fn admit(known: &mut HashSet<String>, path: &str, skip: &HashSet<String>) -> bool {
    !known.contains(path) && !skip.contains(path) && known.insert(path.to_owned())
}

impl Walk {
    fn add_snapshot(&mut self, snapshot: &Snapshot, skip: &HashSet<String>) -> Result<()> {
        if !self.snapshots.insert(snapshot.snapshot_id) {
            return Ok(());
        }
        match snapshot.named_manifests()? {
            Named::InList(list) => self.queue.push(Job::List(list)),
            Named::Directly(paths) => {
                let new = paths.iter().filter(|path| admit(&mut self.manifests, path, skip));
                self.queue.extend(new.cloned().map(Manifest::at).map(Job::Manifest));
            }
        }
        Ok(())
    }

    /// Reads the queue, and tells the survey of every file found.
    async fn drain(
        &mut self,
        ctx: &Context,
        skip: &HashSet<String>,
        survey: &mut Survey,
        side: Side,
        deadline: Deadline,
    ) -> Result<Step> {
        let (mut running, mut weight, mut first) = (FuturesUnordered::new(), 0, true);
        loop {
            while running.len() < PARALLEL_READS && weight < BYTES_IN_FLIGHT && (first || !deadline.passed()) {
                let Some(job) = self.queue.pop() else { break };
                weight += job.weight();
                running.push(job.run(ctx.storage.clone(), side));
            }
            first = false;
            let Some((job, size, found)) = running.try_next().await? else { break };
            weight -= job.weight();
            match found {
                Found::Manifests(manifests) => {
                    side.tell(survey, job.uri(), size, Reason::ExpiredManifestList);
                    let new = manifests.select(|path| admit(&mut self.manifests, path, skip));
                    self.queue.extend(new.map(Job::Manifest));
                }
                Found::Files(files) => {
                    side.tell(survey, job.uri(), size, Reason::ExpiredManifest);
                    for file in files {
                        let reason = if file.is_data { Reason::ExpiredData } else { Reason::ExpiredDeletes };
                        side.tell(survey, &file.path, file.size, reason);
                    }
                }
            }
            let manifests = self.manifests.len() + skip.len();
            room::check_manifests(manifests)?;
            survey.check_room(MANIFEST_WEIGHT * manifests as u64)?;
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
        if self.live.drain(ctx, &nothing, survey, Side::Kept, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        for snapshot in dead {
            self.dead.add_snapshot(snapshot, &self.live.manifests)?;
        }
        self.dead.drain(ctx, &self.live.manifests, survey, Side::Expired, deadline).await
    }

    /// Reads live manifests again until one names a missing file. The census holds no names.
    pub async fn find_missing(&self, ctx: &Context, survey: &Survey) -> Result<Option<String>> {
        for path in self.live.manifests.iter().collect::<BTreeSet<_>>() {
            if survey.is_missing(path) {
                return Ok(Some(path.clone()));
            }
            if let (.., Found::Files(files)) =
                Job::Manifest(Manifest::at(path.clone())).run(ctx.storage.clone(), Side::Kept).await?
                && let Some(file) = files.into_iter().find(|file| survey.is_missing(&file.path))
            {
                return Ok(Some(file.path));
            }
        }
        Ok(None)
    }
}
