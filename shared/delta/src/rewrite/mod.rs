//! A Delta table, as a rewrite sees it.

mod adds;
mod commit;
mod fit;
mod rewind;
pub(crate) mod shape;
mod stats;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use lakesweep_core::dating::Reader;
use lakesweep_core::policy::{Bytes, DAY_MS};
use lakesweep_core::report::RewriteReport;
use lakesweep_core::room::FileList;
use lakesweep_core::{Location, Question, Refusal, Result, Table};
use lakesweep_engine::sweep::drops::Origin;
use lakesweep_engine::table::{Finished, Purpose, Rewound, Rewritable, Search, VersionedTable};
use lakesweep_engine::{Approved, Context};
use lakesweep_rows::{Input, Layout, LayoutOrigin, Shape, mark};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use self::adds::Adds;
pub use self::shape::{Mapping, partition_keys};
use crate::actions::Add;
use crate::dates::Dates;
use crate::table::DeltaTable;

const ORDER_TAG: &str = "lakesweep.zorder_by";
const CLUSTERING_PROVIDER: &str = "lakesweep";
/// Ten times Spark's interval, so that a log whose writers make checkpoints is left to them.
const COMMITS_PER_CHECKPOINT: usize = 100;
/// Each asks things of new files that ours lack.
const DEMANDING: [&str; 4] = ["icebergCompatV1", "icebergCompatV2", "icebergCompatV3", "materializePartitionColumns"];

pub struct DeltaRewrite {
    table: DeltaTable,
    partition_keys: Vec<String>,
    adds: Adds,
    /// For the questions that the inputs were asked.
    dates: Vec<Dates>,
    /// The columns of its liquid clustering.
    clustering: Value,
}

impl DeltaRewrite {
    pub async fn open(ctx: &Context, table: &Table) -> Result<Self> {
        let table = DeltaTable::open(ctx, table).await?;
        Ok(Self {
            partition_keys: shape::partition_keys(&table.metadata),
            table,
            adds: Adds::default(),
            dates: Vec::new(),
            clustering: Value::Null,
        })
    }

    fn describe(&self, add: &Add) -> Result<Input> {
        let value = |key: &String| add.partition_values.as_ref()?.get(key)?.clone().filter(|value| !value.is_empty());
        let constants: Vec<_> = self.partition_keys.iter().map(|key| (key.clone(), value(key))).collect();
        let fits = add.partition_values.iter().flatten().all(|(key, _)| self.partition_keys.contains(key));
        let mask = add.deletion_vector.as_ref().map(|vector| vector.mask(&self.table.root.to_string())).transpose()?;
        Ok(Input {
            uri: self.table.uri(&add.path)?,
            size: add.size.unsigned_abs(),
            rows: add.rows(),
            partition: xxh3_128(format!("{constants:?}").as_bytes()),
            masks: mask.map(Arc::new).into_iter().collect(),
            constants,
            first_row_id: add.base_row_id,
            row_version: add.default_row_commit_version,
            ordered_by: add.tags.as_ref().and_then(|tags| tags[ORDER_TAG].as_str()).map(mark),
            is_clustered: add.clustering_provider.as_deref().is_some_and(|provider| provider != CLUSTERING_PROVIDER),
            modified_ms: add.modification_time.unwrap_or(0),
            flaw: (!fits).then_some("a file that is partitioned by other columns than its table"),
            ..Input::default()
        })
    }
}

#[async_trait(?Send)]
impl Rewritable for DeltaRewrite {
    fn root(&self) -> &Location {
        &self.table.root
    }

    async fn check(&self, ctx: &Context, table: &Table, purpose: Purpose) -> Result<()> {
        let DeltaTable { protocol, metadata, .. } = &self.table;
        if matches!(purpose, Purpose::Retention | Purpose::Erasure) {
            metadata.check_removal()?
        } else {
            metadata.check_mirrors()?
        }
        if let Some(feature) = DEMANDING.into_iter().find(|feature| protocol.has(feature)) {
            return Err(Refusal::NotRewritable(format!("a table with the Delta feature `{feature}`")).into());
        }
        Ok(self.table.check_writers(ctx, table)?)
    }

    fn target_size(&self) -> Option<u64> {
        Bytes::try_from(self.table.property("delta.targetFileSize")?.to_owned()).ok().map(|size| size.0)
    }

    fn reader(&self, question: &Question) -> Result<Reader> {
        Ok(Dates::new(&self.table.metadata, question)?.reader)
    }

    async fn inputs(&mut self, ctx: &Context, questions: &[Question]) -> Result<Vec<Arc<Input>>> {
        let dates = questions
            .iter()
            .map(|question| Dates::new(&self.table.metadata, question))
            .collect::<Result<Vec<_>, _>>()?;
        let (mut inputs, mut adds, mut twice) = (Vec::new(), Adds::default(), HashSet::new());
        let mut visit = |add: Add, _| {
            let input =
                Input { answers: dates.iter().map(|dates| dates.judge(&add)).collect(), ..self.describe(&add)? };
            if adds.insert(&input.uri, &add.without_bounds())? {
                inputs.push(Arc::new(input));
            } else {
                twice.insert(input.uri);
            }
            Ok(FileList::Whole.check(inputs.len())?)
        };
        self.table.for_each_live(ctx, &dates, true, &mut visit).await?;
        self.adopt(ctx, &[]).await?;
        self.adds = adds;
        self.dates = dates;
        for input in inputs.iter_mut().filter(|input| twice.contains(&input.uri)) {
            Arc::make_mut(input).flaw = Some("a file that the table lists twice");
        }
        // The log was read from its newest commit back.
        inputs.reverse();
        Ok(inputs)
    }

    async fn adopt(&mut self, ctx: &Context, _: &[Arc<Input>]) -> Result<()> {
        if let Some(feature) = ["clustering", "liquid"].into_iter().find(|feature| self.table.protocol.has(feature)) {
            self.clustering = self.table.domain(ctx, &format!("delta.{feature}")).await?["clusteringColumns"].take();
        }
        Ok(())
    }

    fn definition(&self) -> Result<String> {
        let DeltaTable { protocol, metadata, .. } = &self.table;
        let properties = BTreeMap::from_iter(metadata.properties());
        Ok(format!("{:?}", (protocol, &metadata.id, &metadata.schema_string, &metadata.partition_columns, properties)))
    }

    async fn find_commit(&self, ctx: &Context, label: &str, time_ms: i64) -> Result<Search> {
        self.search(ctx, label, time_ms).await
    }

    async fn rewind(&mut self, ctx: &Context, origin: &Origin, _: &[String]) -> Result<Option<Rewound>> {
        self.rewind_to(ctx, origin).await.map(Some)
    }

    fn shape(&self) -> Result<Shape> {
        Ok(shape::shape(&self.table.metadata)?)
    }

    fn folders(&self, input: &Input) -> (String, Option<String>) {
        let (root, key) = (&self.table.root, self.table.root.relative(&input.uri).unwrap_or_default());
        let below = key.rsplit_once('/').map(|(folder, _)| format!("/{folder}")).unwrap_or_default();
        let changes =
            self.table.metadata.is_on("delta.enableChangeDataFeed").then(|| format!("{root}/_change_data{below}"));
        (format!("{root}{below}"), changes)
    }

    fn carries_deletes(&self) -> bool {
        self.table.protocol.has("deletionVectors") && self.table.metadata.is_on("delta.enableDeletionVectors")
    }

    /// The preview of liquid clustering wraps each column's names in an object.
    fn layout(&self, shape: &Shape) -> Result<Option<Layout>> {
        let path = |column: &Value| {
            let names = column.as_array().or(column["physicalName"].as_array())?;
            let path = shape.stored_path(&names.iter().filter_map(Value::as_str).collect::<Vec<_>>())?;
            Some(path).filter(|path| path.first().is_some_and(|first| *first < shape.data_columns))
        };
        let paths: Option<Vec<_>> = self.clustering.as_array().into_iter().flatten().take(8).map(path).collect();
        let unknown = || Refusal::NotRewritable("a table that is clustered by a column that it does not have".into());
        let (paths, label) = (paths.ok_or_else(unknown)?, format!("clustered {}", self.clustering));
        Ok((!paths.is_empty()).then(|| Layout::clustered(paths, label, LayoutOrigin::LiquidClustering)))
    }

    /// A log can be cleaned only up to a checkpoint, and some writers make none.
    async fn tidy(&mut self, ctx: &Context, approved: Option<&Approved>, _: &HashSet<String>) -> Result<RewriteReport> {
        let (tail, month_ago_ms) = (&self.table.tail, ctx.now.as_millisecond() - 30 * DAY_MS);
        let is_aging = tail.len() >= COMMITS_PER_CHECKPOINT / 10
            && tail.last().is_some_and(|oldest| oldest.modified_ms < month_ago_ms);
        let is_due = tail.len() >= COMMITS_PER_CHECKPOINT || is_aging;
        if let Some(approved) = approved.filter(|_| is_due) {
            approved.confirm(ctx).await?;
            self.table.write_checkpoint(ctx, approved, &|_| false).await?;
        }
        Ok(RewriteReport { checkpoints: is_due.into(), ..RewriteReport::default() })
    }

    async fn commit(&mut self, ctx: &Context, approved: &Approved, work: Finished<'_>) -> Result<Option<Origin>> {
        self.replace(ctx, approved, work).await
    }
}
