//! What manifests alone tell of the work that row retention and compaction have to do. No data file is read.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::Result;
use lakesweep_core::dating::{Bound, ColumnType, Dated, Format, Question};
use lakesweep_core::refusal::Refusal;
use lakesweep_engine::context::Context;

use crate::avro::Datum;
use crate::change::Entry;
use crate::dates::Dates;
use crate::live::PARALLEL_READS;
use crate::manifest::FILE_PATH;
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
    /// Whether a delete file surely applies to it, or to another of its partition.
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
        let dates = |question: Option<&Question>| question.map(|question| Dates::new(&schema, question)).transpose();
        let first_kept =
            retention.map(|question| self.dating(question)).transpose()?.map_or(0, |dating| dating.first_kept);
        let dates = Arc::new((dates(retention)?, dates(window)?));
        let read = |listed| {
            let dates = dates.clone();
            self.entries(ctx, listed, move |listed, spec, record, file| {
                let entry = Entry::read(listed, spec, record, file)?;
                let dated = dates.0.as_ref().map(|dates| (dates, dates.judge(spec, file)));
                let outline = listed.is_data.then(|| Outline {
                    id: entry.path.unwrap_or_default() as u64,
                    path: file.get(FILE_PATH).and_then(Datum::text).unwrap_or_default().to_owned(),
                    size: entry.bytes,
                    partition: entry.partition,
                    aged: match dated {
                        None | Some((_, Dated::Recent)) => Some(0.0),
                        Some((_, Dated::Old)) => Some(1.0),
                        Some((dates, _)) => dates.share_before(file, first_kept, entry.rows),
                    },
                    is_old: matches!(dated, Some((_, Dated::Old))),
                    in_window: dates.1.as_ref().is_none_or(|dates| dates.judge(spec, file) == Dated::Recent),
                    is_masked: false,
                });
                Ok((entry, outline))
            })
        };
        let entries: Vec<_> =
            stream::iter(self.manifests(ctx).await?).map(read).buffer_unordered(PARALLEL_READS).try_concat().await?;

        let (mut named, mut newest_delete, mut newest_data) = (HashSet::new(), HashMap::new(), HashMap::new());
        for (entry, outline) in &entries {
            let newest = match (outline, entry.path) {
                (Some(_), _) => &mut newest_data,
                (None, None) => &mut newest_delete,
                (None, Some(path)) => {
                    named.insert(path as u64);
                    continue;
                }
            };
            let known = newest.entry(entry.partition).or_insert(entry.sequence);
            *known = entry.sequence.max(*known);
        }
        let outlines = entries.into_iter().filter_map(|(_, outline)| outline);
        let is_masked = |file: &Outline| {
            named.contains(&file.id) || newest_delete.get(&file.partition) > newest_data.get(&file.partition)
        };
        Ok(outlines.map(|file| Outline { is_masked: is_masked(&file), ..file }).collect())
    }
}
