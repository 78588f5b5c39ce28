//! The files of a Delta table's latest version.

use std::collections::HashSet;

use futures::TryStreamExt;
use lakesweep_core::Result;
use lakesweep_engine::context::Context;

use crate::actions::{Action, Add, File, Identity, Vector, identity, resolve};
use crate::checkpoint::ADDS;
use crate::dates::Dates;
use crate::log::read_commits;
use crate::table::DeltaTable;

const DETAILS: [&str; 6] = [
    "add.modificationTime",
    "add.clusteringProvider",
    "add.partitionValues",
    "add.tags",
    "add.baseRowId",
    "add.defaultRowCommitVersion",
];

impl DeltaTable {
    pub(crate) fn uri(&self, path: &str) -> Result<String> {
        resolve(&self.root.to_string(), path)
    }

    pub(crate) fn identity(&self, path: &str, vector: Option<&Vector>) -> Result<Identity> {
        Ok(identity(&self.root, &self.uri(path)?, vector))
    }

    /// Visits each live `add` once, with the statistics that `dates` read.
    pub(crate) async fn for_each_live(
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
    pub(crate) async fn domain(&self, ctx: &Context, name: &str) -> Result<serde_json::Value> {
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
}
