//! An Iceberg table, as a rewrite sees it.

mod applying;
mod change;
mod commit;
mod inventory;
mod position_deletes;
mod ranges;
mod rewind;
mod shape;
mod sort_order;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use lakesweep_core::catalog::DATA_PATHS;
use lakesweep_core::dating::Reader;
use lakesweep_core::report::RewriteReport;
use lakesweep_core::{Location, Question, Refusal, Result, Table};
use lakesweep_engine::sweep::drops::Origin;
use lakesweep_engine::table::{Finished, Purpose, Rewound, Rewritable, Search};
use lakesweep_engine::{Approved, Context};
use lakesweep_rows::{Input, Layout, Mask, Shape, Visited, mark, mark_in};

use self::inventory::Inventory;
pub use self::inventory::{Data, Manifests};
pub use self::shape::{Aliases, primitive};
use crate::dates::Dates;
use crate::table::IcebergTable;

pub struct IcebergRewrite {
    /// As it was when the inputs were read.
    table: IcebergTable,
    manifests: Manifests,
    /// The snapshot that the inputs are from.
    read: Inventory,
    /// Its number of manifests, with those that have no live file.
    listed: usize,
    /// For an undo: the hashed paths of the live files that it has been held against.
    examined: HashSet<u128>,
    /// For a task: the deletes of its inputs.
    adopted: HashSet<Arc<Mask>>,
}

impl IcebergRewrite {
    pub async fn open(ctx: &Context, table: &Table) -> Result<Self> {
        Ok(Self::of(IcebergTable::open(ctx, table).await?))
    }

    pub(crate) fn of(table: IcebergTable) -> Self {
        let (manifests, read, examined, adopted) = Default::default();
        Self { table, manifests, read, listed: 0, examined, adopted }
    }

    /// That of a data file, unless that was brought in from a place where the table does not write.
    fn folder_beside(&self, uri: &str) -> String {
        let metadata = &self.table.metadata;
        let own =
            DATA_PATHS.iter().find_map(|key| metadata.property(key)).map(|path| path.trim_end_matches('/').to_owned());
        let data = own.unwrap_or_else(|| format!("{}/data", metadata.location.trim_end_matches('/')));
        let is_inside = Location::parse(&data).is_some_and(|data| data.relative(uri).is_some());
        uri.rsplit_once('/').filter(|_| is_inside).map_or(data, |(folder, _)| folder.to_owned())
    }

    fn describe(&self) -> Vec<Arc<Input>> {
        let (deletes, mut seen, mut twice) = (self.read.deletes(), HashSet::new(), HashSet::new());
        twice.extend(self.read.data().map(|data| data.item.entry.path).filter(|path| !seen.insert(*path)));
        let times: HashMap<_, _> =
            self.table.metadata.snapshots.iter().map(|own| (own.snapshot_id, own.timestamp_ms)).collect();
        let oldest_ms = times.values().copied().min();
        let input = |Data { item, first_row_id, .. }| {
            let applying = deletes.of(item);
            Input {
                uri: item.path.clone(),
                size: item.entry.bytes,
                rows: Some(item.entry.rows.unsigned_abs()),
                partition: item.partition,
                masks: applying.masks,
                partition_values: item.partition_values.clone(),
                ordered_by: mark_in(&item.path).or(item.sort_order.map(|id| mark(&sort_order::label(id)))),
                // A snapshot that has expired is older than any that the table has.
                modified_ms: item.snapshot.and_then(|id| times.get(&id).copied()).or(oldest_ms).unwrap_or(0),
                first_row_id,
                row_version: Some(item.entry.sequence),
                answers: item.answers.clone(),
                flaw: item
                    .flaw
                    .or(applying.flaw)
                    .or(twice.contains(&item.entry.path).then_some("a file that the table lists twice")),
                ..Input::default()
            }
        };
        self.read.data().map(input).map(Arc::new).collect()
    }
}

#[async_trait(?Send)]
impl Rewritable for IcebergRewrite {
    fn root(&self) -> &Location {
        &self.table.root
    }

    async fn check(&self, ctx: &Context, _: &Table, _: Purpose) -> Result<()> {
        if self.table.metadata.property("encryption.key-id").is_some() {
            return Err(Refusal::NotRewritable("an encrypted table".into()).into());
        }
        self.table.check_is_the_original(ctx).await
    }

    fn target_size(&self) -> Option<u64> {
        self.table.metadata.property("write.target-file-size-bytes")?.trim().parse().ok()
    }

    fn reader(&self, question: &Question) -> Result<Reader> {
        Ok(Dates::new(&self.table.schema()?, question)?.reader)
    }

    async fn inputs(&mut self, ctx: &Context, questions: &[Question]) -> Result<Vec<Arc<Input>>> {
        let schema = self.table.schema()?;
        self.manifests = Manifests::asking(
            questions.iter().map(|question| Dates::new(&schema, question)).collect::<Result<_, _>>()?,
        );
        let list = self.table.manifests(ctx).await?;
        self.listed = list.len();
        self.read = self.manifests.inventory(ctx, &self.table, list).await?;
        Ok(self.describe())
    }

    async fn adopt(&mut self, _: &Context, inputs: &[Arc<Input>]) -> Result<()> {
        self.adopted = Visited::all(inputs.iter().map(|input| &input.masks));
        Ok(())
    }

    fn definition(&self) -> Result<String> {
        Ok(format!("{} {} {}", self.table.metadata.table_uuid, self.table.format_version(), self.table.schema()?.json))
    }

    fn sequence(&self) -> Option<i64> {
        Some(self.table.metadata.last_sequence_number)
    }

    async fn find_commit(&self, ctx: &Context, label: &str, time_ms: i64) -> Result<Search> {
        self.search(ctx, label, time_ms).await
    }

    async fn rewind(&mut self, ctx: &Context, origin: &Origin, lost_manifests: &[String]) -> Result<Option<Rewound>> {
        self.rewind_to(ctx, origin, lost_manifests).await
    }

    fn shape(&self) -> Result<Shape> {
        let mut compared = BTreeSet::new();
        for mask in self.read.delete_files().filter_map(|item| item.mask.as_ref()).chain(&self.adopted) {
            if let Mask::Equality { ids, .. } = &**mask {
                compared.extend(ids);
            }
        }
        shape::shape(&self.table, &compared)
    }

    fn folders(&self, input: &Input) -> (String, Option<String>) {
        (self.folder_beside(&input.uri), None)
    }

    fn carries_deletes(&self) -> bool {
        self.table.format_version() >= 2
    }

    /// A commit merges the small ones of each kind, and adds one for its new files.
    fn manifests(&self) -> Option<(u64, u64)> {
        let mergeable = self.mergeable_manifests();
        let (small, others): (Vec<_>, Vec<_>) =
            self.read.0.iter().map(|(listed, _)| listed).partition(|listed| mergeable.contains(&listed.manifest.path));
        let kinds: HashSet<_> = small.iter().map(|listed| (listed.spec_id, listed.is_data)).collect();
        Some((self.listed as u64, (others.len() + kinds.len() + 1) as u64))
    }

    fn layout(&self, shape: &Shape) -> Result<Option<Layout>> {
        sort_order::layout(&self.table, shape)
    }

    /// A commit that rewrites files or merges deletes merges manifests as it goes.
    async fn tidy(
        &mut self,
        ctx: &Context,
        approved: Option<&Approved>,
        planned: &HashSet<String>,
    ) -> Result<RewriteReport> {
        if let Some(done) = self.merge_deletes(ctx, approved, planned).await? {
            return Ok(done);
        }
        let merged_manifests = if planned.is_empty() { self.merge_manifests(ctx, approved).await? } else { 0 };
        Ok(RewriteReport { merged_manifests, ..RewriteReport::default() })
    }

    async fn commit(&mut self, ctx: &Context, approved: &Approved, work: Finished<'_>) -> Result<Option<Origin>> {
        self.replace(ctx, approved, work).await
    }
}
