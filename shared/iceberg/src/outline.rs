//! What manifests alone tell of the work that row retention and compaction have to do. No data file is read.

use lakesweep_core::dating::{Bound, ColumnType, Format};
use lakesweep_core::{Dated, Question, Refusal, Result};
use lakesweep_engine::Context;

use crate::dates::Dates;
use crate::rewrite::{Data, Manifests};
use crate::table::IcebergTable;

/// A live data file.
pub struct Outline {
    pub id: u64,
    pub path: String,
    pub size: u64,
    pub partition: u128,
    /// The share of its rows before the retention's cutoff, guessed from its bounds. `None` if it has no bounds.
    pub aged: Option<f64>,
    pub is_old: bool,
    pub in_window: bool,
    /// Whether a delete file applies to it.
    pub is_masked: bool,
}

/// How finely a column partitions the table, from the finest up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    Value,
    Hour,
    Day,
    Month,
    Year,
}

/// A question as a comparison of one column with a number.
pub struct Dating {
    pub name: String,
    pub kind: ColumnType,
    /// The least stored value that is not old.
    pub first_kept: i64,
    /// `None` unless every partition spec goes by the column.
    pub grain: Option<Grain>,
}

impl IcebergTable {
    pub fn dating(&self, question: &Question) -> Result<Dating> {
        let unfit = || Refusal::NotForAthena("Athena can go only by one date, timestamp or epoch column".into());
        let (schema, [name]) = (self.schema()?, question.columns()?.0) else { return Err(unfit().into()) };
        let (field, reader) = (schema.field(name)?, Dates::new(&schema, question)?.reader);
        if !matches!(
            (&field.column.kind, reader.format()),
            (ColumnType::Date | ColumnType::Timestamp(..), _) | (ColumnType::Integer, Some(Format::Epoch(_)))
        ) {
            return Err(unfit().into());
        }
        let (mut old, mut kept) = (-(1i64 << 62), (1 << 62) - 1);
        while kept - old > 1 {
            let middle = old + (kept - old) / 2;
            *(if reader.values(&[Some(Bound::Number(middle))]) == Dated::Old { &mut old } else { &mut kept }) = middle;
        }
        let grains = [
            ("identity", Grain::Value),
            ("hour", Grain::Hour),
            ("day", Grain::Day),
            ("month", Grain::Month),
            ("year", Grain::Year),
        ];
        let of_spec = self.metadata.partition_specs.iter().map(|spec| {
            let own = spec.fields.iter().filter(|own| own.source_id == Some(field.id));
            own.filter_map(|own| grains.iter().find(|(name, _)| *name == own.transform)).map(|(_, grain)| *grain).min()
        });
        let grain = of_spec.collect::<Option<Vec<_>>>().and_then(|grains| grains.into_iter().max());
        Ok(Dating { name: name.clone(), kind: field.column.kind, first_kept: kept, grain })
    }

    pub async fn outline(
        &self,
        ctx: &Context,
        retention: Option<&Question>,
        window: Option<&Question>,
    ) -> Result<Vec<Outline>> {
        let schema = self.schema()?;
        let dates = retention.iter().chain(&window).map(|question| Dates::new(&schema, question));
        let first_kept = retention.map(|question| self.dating(question)).transpose()?.map(|dating| dating.first_kept);
        let mut manifests = Manifests::asking(dates.collect::<Result<_, _>>()?).guessing_below(first_kept);
        let live = manifests.inventory(ctx, self, self.manifests(ctx).await?).await?;
        let deletes = live.deletes();
        let outline = |Data { item, .. }| {
            let dated = retention.map(|_| item.answers[0]);
            Outline {
                id: item.entry.path.unwrap_or_default() as u64,
                path: item.path.clone(),
                size: item.entry.bytes,
                partition: item.entry.partition,
                aged: match dated {
                    None | Some(Dated::Recent) => Some(0.0),
                    Some(Dated::Old) => Some(1.0),
                    Some(_) => item.share_below.map(f64::from),
                },
                is_old: dated == Some(Dated::Old),
                in_window: window.is_none() || item.answers.last() == Some(&Dated::Recent),
                is_masked: !deletes.of(item).masks.is_empty(),
            }
        };
        Ok(live.data().map(outline).collect())
    }
}
