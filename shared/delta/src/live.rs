//! The files of a Delta table's latest version.

use futures::TryStreamExt;
use lakesweep_core::Result;
use lakesweep_engine::Context;

use crate::actions::{Action, Add, File, Identity, Vector, identity, resolve};
use crate::dates::Dates;
use crate::log::read_commits;
use crate::replay::{Event, Replay};
use crate::table::DeltaTable;

const DETAILS: [&str; 6] = [
    "add.modificationTime",
    "add.clusteringProvider",
    "add.partitionValues",
    "add.tags",
    "add.baseRowId",
    "add.defaultRowCommitVersion",
];

/// The columns of a checkpoint that an [`Add`] is read from, with the statistics that `dates` read.
pub fn details(dates: &[Dates], all_statistics: bool) -> Vec<String> {
    let statistics = ["add.stats", "add.stats_parsed.numRecords"].into_iter().filter(|_| all_statistics);
    DETAILS
        .into_iter()
        .chain(statistics)
        .map(str::to_owned)
        .chain(dates.iter().flat_map(Dates::checkpoint_columns))
        .collect()
}

impl DeltaTable {
    pub(crate) fn uri(&self, path: &str) -> Result<String> {
        resolve(&self.root.to_string(), path)
    }

    pub(crate) fn identity(&self, path: &str, vector: Option<&Vector>) -> Result<Identity> {
        Ok(identity(&self.root, &self.uri(path)?, vector))
    }

    /// Visits each live `add` once, with its [`details`].
    pub(crate) async fn for_each_live(
        &self,
        ctx: &Context,
        dates: &[Dates],
        all_statistics: bool,
        visit: &mut (dyn FnMut(Add, Identity) -> Result<()> + Send),
    ) -> Result<()> {
        let mut live = |event: Event<Add>| {
            let Event::Live(add, uri) = event else { return Ok(()) };
            let id = identity(&self.root, &uri, add.deletion_vector.as_ref());
            visit(add, id)
        };
        Replay::of(self).reading(details(dates, all_statistics)).finish(ctx, self, &mut live).await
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
