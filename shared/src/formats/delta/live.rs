//! The files of a Delta table's latest version.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;

use super::actions::{Action, Add, File, Identity, Vector, identity, resolve};
use super::checkpoint::ADDS;
use super::dates::Dates;
use super::log::read_commits;
use super::table::DeltaTable;
use crate::Result;
use crate::context::Context;
use crate::dating::{Dated, Question};

const DETAILS: [&str; 6] = [
    "add.modificationTime",
    "add.clusteringProvider",
    "add.partitionValues",
    "add.tags",
    "add.baseRowId",
    "add.defaultRowCommitVersion",
];

impl DeltaTable {
    pub(super) fn uri(&self, path: &str) -> Result<String> {
        resolve(&self.root.to_string(), path)
    }

    pub(super) fn identity(&self, path: &str, vector: Option<&Vector>) -> Result<Identity> {
        Ok(identity(&self.root, &self.uri(path)?, vector))
    }

    /// Visits each live `add` once, with the statistics that `dates` read.
    pub(super) async fn for_each_live(
        &self,
        ctx: &Context,
        dates: &[Dates],
        all_statistics: bool,
        visit: &mut (dyn FnMut(Add, Identity) -> Result<()> + Send),
    ) -> Result<()> {
        let mut settled = HashSet::new();
        let mut commits = read_commits::<Add>(&ctx.storage, &self.root, self.tail.clone());
        while let Some((_, commit)) = commits.try_next().await? {
            for add in commit.adds {
                let id = self.identity(&add.path, add.deletion_vector.as_ref())?;
                if settled.insert(id) {
                    visit(add, id)?;
                }
            }
            for file in commit.removes {
                settled.insert(self.identity(&file.path, file.deletion_vector.as_deref())?);
            }
        }
        let mut statistics: Vec<_> = dates.iter().flat_map(Dates::checkpoint_columns).collect();
        statistics.extend(
            ["add.stats", "add.stats_parsed.numRecords"].into_iter().filter(|_| all_statistics).map(str::to_owned),
        );
        let columns: Vec<_> =
            ADDS.iter().copied().chain(DETAILS).chain(statistics.iter().map(String::as_str)).collect();
        let mut stored = 0;
        let mut unsettled = |action: Action<Add>| {
            let Some(add) = action.add else { return Ok(()) };
            stored += 1;
            let id = self.identity(&add.path, add.deletion_vector.as_ref())?;
            if settled.contains(&id) { Ok(()) } else { visit(add, id) }
        };
        for piece in &self.base.1 {
            piece.read_all(&ctx.storage, &columns, &mut unsettled).await?;
        }
        self.check_count(self.base.0, stored)
    }

    /// The latest configuration of a domain. Null if the table has none.
    pub(super) async fn domain(&self, ctx: &Context, name: &str) -> Result<serde_json::Value> {
        let mut commits = read_commits::<File>(&ctx.storage, &self.root, self.tail.clone());
        while let Some((_, commit)) = commits.try_next().await? {
            if let Some(domain) = commit.domains.iter().rfind(|own| own.domain == name) {
                return Ok(domain.configuration());
            }
        }
        let mut found = None;
        let mut visit = |action: Action<File>| {
            found = found.take().or(action.domain_metadata.filter(|own| own.domain == name));
            Ok(())
        };
        for piece in &self.base.1 {
            piece.read_all(&ctx.storage, &["domainMetadata"], &mut visit).await?;
        }
        Ok(found.map(|domain| domain.configuration()).unwrap_or_default())
    }

    /// Visits each data file with its answers to `questions`, which all go by columns.
    pub async fn data_files(
        &self,
        ctx: &Context,
        questions: &[Question],
        visit: &mut (dyn FnMut(&str, Vec<Dated>) + Send),
    ) -> Result<()> {
        let dates =
            questions.iter().map(|question| Dates::new(&self.metadata, question)).collect::<Result<Vec<_>, _>>()?;
        let mut answer = |add: Add, _| {
            self.uri(&add.path).map(|uri| visit(&uri, dates.iter().map(|dates| dates.judge(&add)).collect()))
        };
        self.for_each_live(ctx, &dates, false, &mut answer).await
    }

    /// How many of the files at `keys` each operation wrote, as far as the commits since `since_ms` tell.
    pub async fn writers_of(
        &self,
        ctx: &Context,
        mut keys: HashSet<String>,
        since_ms: i64,
    ) -> Result<BTreeMap<String, u64>> {
        let mut operations = BTreeMap::new();
        let commits = self.log.commits.values().filter(|commit| commit.modified_ms >= since_ms).cloned().collect();
        let mut commits = read_commits::<File>(&ctx.storage, &self.root, commits);
        while !keys.is_empty()
            && let Some((_, commit)) = commits.try_next().await?
        {
            for add in &commit.adds {
                if self.root.relative(&self.uri(&add.path)?).is_some_and(|key| keys.remove(&*key)) {
                    *operations.entry(commit.operation.clone().unwrap_or_else(|| "unknown".to_owned())).or_default() +=
                        1;
                }
            }
        }
        if !keys.is_empty() {
            *operations.entry("unknown".to_owned()).or_default() += keys.len() as u64;
        }
        Ok(operations)
    }
}
