//! What a task says of the files that it wrote. Their bounds are people's data, so those stay in the files' footers.

use std::sync::Arc;

use arrow_schema::Fields;
use lakesweep_core::{Error, Result, clock, locate};
use lakesweep_engine::Context;
use lakesweep_rows::{Floats, Leaf, Output, ParquetFile, Scalar, Spool, Text, Trail, leaves, row_group_offsets};
use serde::{Deserialize, Serialize};

const FOOTER: u64 = 256 << 10;
/// The trail of a sorted file has a run for each row, and is stored beside the answer.
const MOST_RUNS: usize = 4096;

/// What no footer tells of a column.
#[derive(Serialize, Deserialize)]
struct Counted {
    nulls: Option<i64>,
    nans: i64,
    has_bounds: bool,
    /// As bits, since JSON has no infinity.
    float_bounds: Option<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
enum Runs {
    Here(Vec<u64>),
    /// Under this key in `state`.
    Beside(String),
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    uri: String,
    size: u64,
    rows: u64,
    columns: Vec<Counted>,
    trail: Option<Runs>,
}

impl Counted {
    fn of(leaf: &Leaf) -> Self {
        let float_bounds = match leaf.bounds {
            Some((Scalar::Float(lower), Scalar::Float(upper))) => Some((lower.to_bits(), upper.to_bits())),
            _ => None,
        };
        Self { nulls: leaf.nulls, nans: leaf.nans, has_bounds: leaf.bounds.is_some(), float_bounds }
    }

    fn complete(&self, leaf: Leaf) -> Leaf {
        let float = |bits| Scalar::Float(f64::from_bits(bits));
        let bounds = self.float_bounds.map(|(lower, upper)| (float(lower), float(upper))).or(leaf.bounds);
        Leaf { nulls: self.nulls, nans: self.nans, bounds: bounds.filter(|_| self.has_bounds), ..leaf }
    }
}

impl Receipt {
    pub async fn of(ctx: &Context, output: &Output) -> Result<Self> {
        let trail = match output.trail.as_ref().map(Trail::runs).transpose()? {
            Some(runs) if runs.len() > MOST_RUNS => {
                let key = format!("work/{}/tasks/trails/{}", ctx.run, clock::new_id());
                let bytes = Vec::from_iter(runs.into_iter().flat_map(u64::to_le_bytes));
                ctx.state.storage().write(&ctx.state.root.join(&key), bytes).await?;
                Some(Runs::Beside(key))
            }
            runs => runs.map(Runs::Here),
        };
        let columns = output.leaves.iter().map(Counted::of).collect();
        Ok(Self { uri: output.uri.clone(), size: output.size, rows: output.rows, columns, trail })
    }

    /// Shows that the file is still there, and whole. Without `fields` it has no statistics.
    pub async fn output(&self, ctx: &Context, fields: Option<&Fields>) -> Result<Output> {
        let file =
            ParquetFile::with_tail(ctx.storage.clone(), locate(&self.uri)?, self.size, FOOTER, Text::AsUtf8).await?;
        let (footer, floats) = (file.metadata(), vec![Floats::default(); file.parquet_schema().num_columns()]);
        let stored = fields.map(|fields| leaves(fields, footer, &floats));
        if footer.file_metadata().num_rows().unsigned_abs() != self.rows
            || stored.as_ref().is_some_and(|stored| stored.len() != self.columns.len())
        {
            return Err(Error::unreadable(&self.uri, "it is not as its task wrote it"));
        }
        Ok(Output {
            uri: self.uri.clone(),
            size: self.size,
            rows: self.rows,
            leaves: stored.into_iter().flatten().zip(&self.columns).map(|(leaf, own)| own.complete(leaf)).collect(),
            row_group_offsets: row_group_offsets(footer),
            trail: None,
        })
    }

    /// A long one is fetched only if it `is_needed` already. Should it be needed later, the commit is tried again.
    pub async fn trail(&self, ctx: &Context, spool: &Arc<Spool>, is_needed: bool) -> Result<Option<Trail>> {
        match &self.trail {
            Some(Runs::Here(runs)) => Trail::of_runs(spool.clone(), runs.iter().copied()).map(Some),
            Some(Runs::Beside(key)) if is_needed => {
                let bytes = ctx.state.storage().read(&ctx.state.root.join(key)).await?;
                Trail::of_runs(spool.clone(), bytes.as_chunks().0.iter().map(|run| u64::from_le_bytes(*run))).map(Some)
            }
            _ => Ok(None),
        }
    }
}
