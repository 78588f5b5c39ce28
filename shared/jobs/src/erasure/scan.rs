//! The proof: every object and version under a table is listed and read, and so is every file that it has elsewhere.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::room::FileList;
use lakesweep_core::storage::{Page, Part, Past, Version};
use lakesweep_core::{Deadline, Error, Location, Result, Step, Storage, Table};
use lakesweep_engine::Context;
use lakesweep_engine::keys::in_table_log;
use lakesweep_engine::state::digest;
use lakesweep_engine::sweep::sharing::Extent;
use lakesweep_engine::tasks::{self, Handout, Kind, Setbacks};
use lakesweep_people::{Finding, Lookout, file_id};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::inspect::inspect;

const PARALLEL_OBJECTS: usize = 8;

/// What was found in each version. Versions never change, so a later scan reads only what is new.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scan {
    /// What was looked for.
    sought: String,
    findings: HashMap<String, Finding>,
    /// The files that have ever been seen to hold somebody.
    held: BTreeSet<u64>,
    /// The tasks whose answers are still to be taken up, and how many objects they have.
    #[serde(skip_serializing_if = "Option::is_none")]
    out: Option<(Handout, usize)>,
    setbacks: Setbacks,
}

/// A version that no scan has read yet.
#[derive(Serialize, Deserialize)]
pub struct Unseen {
    id: String,
    at: Location,
    size: u64,
    /// Set where the bucket keeps versions.
    version: Option<String>,
    is_early: bool,
}

/// The table and the request, if the scan may be handed out as tasks.
pub type Owner<'a> = Option<(&'a Table, &'a str)>;

/// Where to look, and for whom.
#[derive(Clone)]
pub struct Search {
    pub lookout: Lookout,
    /// The table's files and folders outside its location.
    pub elsewhere: Vec<(Location, Extent)>,
    /// Metadata from before this time may tell of files that no scan has seen.
    pub early_before_ms: i64,
}

/// An object or a version that is not shown to be clean.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trace {
    /// The folder that the version's key is relative to.
    pub folder: Location,
    pub version: Version,
    pub finding: Finding,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Scanned {
    pub objects: u64,
    /// Those under the table's location, and the others.
    pub traces: Vec<Trace>,
    pub elsewhere: Vec<Trace>,
}

impl Trace {
    pub fn at(&self) -> Location {
        self.folder.join(&self.version.key)
    }

    pub fn describe(&self) -> String {
        let version = if self.is_current() { String::new() } else { format!(" (version {})", self.version.id) };
        let unread = self.finding.unread.as_ref().filter(|_| !self.finding.holds());
        format!(
            "{}/{}{version}{}",
            self.folder,
            self.version.key,
            unread.map(|why| format!(": {why}")).unwrap_or_default()
        )
    }

    pub fn is_current(&self) -> bool {
        self.version.is_latest && !self.version.is_marker
    }

    /// Nothing in it is known to be anybody's. It is waited for if it will go by itself, and else it is no obstacle.
    pub fn is_faint(&self) -> bool {
        Finding { may_have_bounds: false, ..self.finding.clone() }.is_clean()
    }
}

impl Scanned {
    pub fn firm(&self) -> impl Iterator<Item = &Trace> {
        self.traces.iter().chain(&self.elsewhere).filter(|trace| !trace.is_faint())
    }
}

fn current(key: String, id: String, size: u64, modified_ms: i64) -> Version {
    Version { key, id, size, modified_ms, is_latest: true, is_marker: false, class: None }
}

struct Listed {
    folder: Location,
    version: Version,
    is_versioned: bool,
}

impl Listed {
    fn at(&self) -> Location {
        self.folder.join(&self.version.key)
    }

    /// What it tells depends on what the files that it describes hold, so it is read after them.
    fn describes_files(&self) -> bool {
        in_table_log(&self.version.key) || self.version.key.ends_with(".avro")
    }
}

async fn is_versioned(ctx: &Context, place: &Location) -> Result<bool> {
    match ctx.storage.versions(place) {
        Some(versions) => versions.is_versioned(place).await,
        None => Ok(false),
    }
}

async fn list(ctx: &Context, folder: &Location, is_versioned: bool) -> Result<Vec<Listed>> {
    let mut all = Vec::new();
    let mut note = |page: Page| {
        all.extend(
            page.objects.into_iter().map(|own| current(own.key.clone(), own.version(), own.size, own.modified_ms)),
        );
        all.extend(page.markers.into_iter().map(|folder| current(folder, String::new(), 0, 0)));
        Ok(FileList::Whole.check(all.len())?)
    };
    match ctx.storage.versions(folder).filter(|_| is_versioned) {
        Some(versions) => all = versions.all(folder, "").await?,
        None => ctx.storage.walk(folder, &mut vec![Part::default()], Deadline::NEVER, &mut note).await.map(drop)?,
    }
    Ok(all.into_iter().map(|version| Listed { folder: folder.clone(), version, is_versioned }).collect())
}

/// In place of a listing, for storage that has none. Its files are never written twice.
async fn look_up(ctx: &Context, root: &Location, files: &[(Location, Extent)]) -> Result<Vec<Listed>> {
    let look = |file: Location| async move {
        let uri = file.to_string();
        let (folder, key) = match root.relative(&uri) {
            Some(key) => (root.clone(), key.into_owned()),
            None => (file.parent().unwrap_or_else(|| file.clone()), file.name().to_owned()),
        };
        let listed =
            |size| Listed { folder, version: current(key, String::new(), size, i64::MAX), is_versioned: false };
        Ok::<_, Error>(Vec::from_iter(ctx.storage.size(&file).await?.map(listed)))
    };
    let files: Vec<_> = files.iter().map(|(file, _)| file.clone()).collect();
    stream::iter(files).map(look).buffer_unordered(4 * PARALLEL_OBJECTS).try_concat().await
}

/// Each folder is listed once, for the files that are wanted from it.
async fn list_elsewhere(ctx: &Context, places: &[(Location, Extent)]) -> Result<Vec<Listed>> {
    let mut folders = HashMap::<Location, Option<HashSet<String>>>::new();
    for (place, extent) in places {
        match place.parent().filter(|_| *extent == Extent::File) {
            Some(folder) => {
                folders.entry(folder).or_insert(Some(HashSet::new())).iter_mut().for_each(|names| {
                    names.insert(place.name().to_owned());
                });
            }
            None => drop(folders.insert(place.clone(), None)),
        }
    }
    let own = |(folder, names): (Location, Option<HashSet<String>>)| async move {
        // A bucket that we may only read need not show its versions.
        let mut all = match async { list(ctx, &folder, is_versioned(ctx, &folder).await?).await }.await {
            Err(error) if error.is_denied() => list(ctx, &folder, false).await?,
            all => all?,
        };
        all.retain(|listed| names.as_ref().is_none_or(|names| names.contains(&listed.version.key)));
        Ok::<_, Error>(all)
    };
    stream::iter(folders).map(own).buffer_unordered(PARALLEL_OBJECTS).try_concat().await
}

/// What each object holds, by its id, as far as there is time.
pub async fn look_into(
    ctx: &Context,
    lookout: &Lookout,
    objects: &[Unseen],
    deadline: Deadline,
) -> Vec<(String, Result<Finding>)> {
    let started = objects.iter().enumerate().take_while(|(index, _)| *index < PARALLEL_OBJECTS || !deadline.passed());
    let read = |(_, object): (usize, &Unseen)| {
        // A current object is read by its version too, so that what is read is what was listed.
        let storage: Arc<dyn Storage> = match &object.version {
            Some(version) => Arc::new(Past::at(ctx.storage.clone(), version.clone())),
            None => ctx.storage.clone(),
        };
        let lookout = Lookout { is_early: object.is_early, ..lookout.clone() };
        let (id, task) =
            (object.id.clone(), tokio::spawn(inspect(ctx.formats, lookout, storage, object.at.clone(), object.size)));
        async move { (id, async { task.await? }.await) }
    };
    stream::iter(started.fuse()).map(read).buffer_unordered(PARALLEL_OBJECTS).collect().await
}

impl Scan {
    /// Forgets what may no longer hold: all, if something else is sought, and else what could not be read.
    pub fn renewed(mut self, sought: String) -> Self {
        let is_same = self.sought == sought;
        self.findings.retain(|_, finding| is_same && finding.unread.is_none());
        Self { sought, out: None, setbacks: Setbacks::default(), ..self }
    }

    fn id(&self, listed: &Listed) -> String {
        let Version { id, size, modified_ms, .. } = &listed.version;
        let known = if listed.describes_files() { self.held.len() } else { 0 };
        format!("{:x}", xxh3_128(format!("{}\n{id}\n{size}\n{modified_ms}\n{known}", listed.at()).as_bytes()))
    }

    async fn take_up_answers(&mut self, ctx: &Context) -> Result<()> {
        let Some((handout, objects)) = self.out.take() else { return Ok(()) };
        let answers = handout.answers::<Vec<_>>(ctx, 0).map_ok(|(_, answer)| answer.unwrap_or_default());
        let findings: Vec<(String, Finding)> = answers.try_concat().await?;
        self.setbacks.note(findings.len(), objects);
        self.findings.extend(findings);
        Ok(())
    }

    async fn read<'a>(
        &mut self,
        ctx: &Context,
        (search, owner): (&Search, Owner<'_>),
        objects: impl Iterator<Item = &'a Listed>,
        deadline: Deadline,
    ) -> Result<Step> {
        let unseen = |listed: &Listed| Unseen {
            id: self.id(listed),
            at: listed.at(),
            size: listed.version.size,
            version: listed.is_versioned.then(|| listed.version.id.clone()),
            is_early: listed.version.modified_ms < search.early_before_ms,
        };
        let unseen = objects.filter(|listed| listed.version.size > 0).map(unseen);
        let unseen: Vec<_> = unseen.filter(|object| !self.findings.contains_key(&object.id)).collect();
        if let Some((table, request)) = owner
            && let Some(shares) = tasks::divide(ctx, self.setbacks, &unseen, |object| tasks::load_of(object.size))
        {
            let premise = digest(&[&search.lookout.subject.sought()]);
            let handout = Handout::of(ctx, (table, Kind::Scan, Some(request)), &premise, shares.iter()).await?;
            self.out = Some((handout, shares.iter().map(|share| share.len()).sum()));
            return Ok(Step::Continue);
        }
        let lookout = Lookout { held: Arc::new(self.held.iter().copied().collect()), ..search.lookout.clone() };
        let findings = look_into(ctx, &lookout, &unseen, deadline).await;
        let step = if findings.len() == unseen.len() { Step::Done(()) } else { Step::Continue };
        for (id, finding) in findings {
            self.findings.insert(id, finding?);
        }
        Ok(step)
    }

    fn finding(&self, lookout: &Lookout, listed: &Listed) -> Finding {
        let mut finding = self.findings.get(&self.id(listed)).cloned().unwrap_or_default();
        finding.add(lookout.in_path(&format!("{}/{}", listed.folder, listed.version.key)));
        finding
    }

    /// Reads the new data files for the next [`Scan::run`], which tries again where this fails. Files may be deleted
    /// meanwhile, so metadata is left alone: what it holds depends on which files there are.
    pub async fn read_ahead(&mut self, ctx: &Context, search: &Search, deadline: Deadline) -> Result<Step> {
        let root = &search.lookout.root;
        let all = list(ctx, root, is_versioned(ctx, root).await?).await?;
        self.read(ctx, (search, None), all.iter().filter(|listed| !listed.describes_files()), deadline).await
    }

    pub async fn run(
        &mut self,
        ctx: &Context,
        search: &Search,
        owner: Owner<'_>,
        deadline: Deadline,
    ) -> Result<Step<Scanned>> {
        self.take_up_answers(ctx).await?;
        let root = &search.lookout.root;
        let all = if root.is_table_bucket() {
            look_up(ctx, root, &search.elsewhere).await?
        } else {
            let mut all = list(ctx, root, is_versioned(ctx, root).await?).await?;
            all.extend(list_elsewhere(ctx, &search.elsewhere).await?);
            all
        };
        FileList::Whole.check(all.len())?;
        let stored = all.iter().filter(|listed| !listed.version.is_marker).map(|listed| file_id(&listed.at()));
        let lookout = Lookout { stored: Arc::new(stored.collect()), ..search.lookout.clone() };
        let search = &Search { lookout, elsewhere: Vec::new(), early_before_ms: search.early_before_ms };

        let files = || all.iter().filter(|listed| !listed.describes_files());
        if self.read(ctx, (search, owner), files(), deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        let holding = files().filter(|listed| self.finding(&search.lookout, listed).holds());
        let holding: Vec<_> = holding.map(|listed| file_id(&listed.at())).collect();
        self.held.extend(holding);
        if self.read(ctx, (search, None), all.iter().filter(|listed| listed.describes_files()), deadline).await?
            == Step::Continue
        {
            return Ok(Step::Continue);
        }

        let ids: HashSet<_> = all.iter().map(|listed| self.id(listed)).collect();
        self.findings.retain(|id, _| ids.contains(id));
        let mut scanned = Scanned { objects: all.len() as u64, ..Scanned::default() };
        for listed in all {
            let finding = self.finding(&search.lookout, &listed);
            let traces = if listed.folder == *root { &mut scanned.traces } else { &mut scanned.elsewhere };
            traces.extend((!finding.is_clean()).then_some(Trace {
                folder: listed.folder,
                version: listed.version,
                finding,
            }));
        }
        Ok(Step::Done(scanned))
    }
}
