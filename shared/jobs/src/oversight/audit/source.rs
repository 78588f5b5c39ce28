//! What is known of a listed object in each format: whether it is data, whether it is live, and its dates.

use std::collections::HashMap;

use jiff::Timestamp;
use lakesweep_core::catalog::HiveTable;
use lakesweep_core::dating::{Basis, Bound, Column, ColumnType, Cutoff, Reader};
use lakesweep_core::report::Kept;
use lakesweep_core::storage::{Object, file_name};
use lakesweep_core::{Dated, Kind, Location, Question, Refusal, Result, Table, Terms};
use lakesweep_engine::Context;
use lakesweep_engine::folder::{Folder, PartitionDates, projected_layout};
use lakesweep_engine::keys::{is_hidden_in_any, is_table_metadata};
use lakesweep_engine::sweep::purge::Aged;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::table::calendar::{Calendar, Dating, Span, either};
use lakesweep_engine::table::holdings::{File, Holdings};
use percent_encoding::percent_decode_str;

enum Live {
    /// The files that the holdings call live.
    Named,
    /// The files in these folders.
    Partitions(HashMap<String, Dating>),
    Everything(Option<Box<Calendar<Question>>>),
}

pub struct Source {
    live: Live,
    paths: Option<PathDates>,
    /// Hive partitions outside the table's location.
    pub elsewhere: Vec<(Location, Dating)>,
}

/// Reads `column=value` folders, for files whose metadata is gone.
struct PathDates {
    names: Vec<String>,
    calendar: Calendar<Reader>,
}

impl PathDates {
    fn new(ctx: &Context, basis: &Basis) -> Option<Self> {
        let Basis::Columns(names, format) = basis.clone() else { return None };
        let columns: Vec<_> = names.iter().map(|name| Column { name: name.clone(), kind: ColumnType::Text }).collect();
        let make = move |question: &Question| Reader::new(&columns, format.as_ref(), question.cutoff);
        Some(Self { names, calendar: Calendar::new(basis, &ctx.policy.timezone, make).ok()? })
    }

    fn date(&mut self, key: &str) -> Option<Span> {
        let value = |name: &String| {
            let mut folders = key.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
            // Iceberg names a partition by day after its column.
            let is_own =
                |own: &str| [own, own.trim_end_matches("_day")].iter().any(|own| own.eq_ignore_ascii_case(name));
            let (_, value) = folders.find(|(own, _)| is_own(own))?;
            Some(Bound::Text(percent_decode_str(value).decode_utf8().ok()?))
        };
        let values: Vec<_> = self.names.iter().map(value).collect();
        self.calendar.date(|reader| reader.values(&values)).ok()
    }
}

/// What dates the table's rows, if anything but the time of writing does.
fn basis(terms: &Terms, kind: Kind) -> Option<Basis> {
    let fits = |basis: &Basis| matches!(basis, Basis::Columns(..)) != (kind == Kind::Folder);
    let by_archive = || terms.archive.as_ref().map(|archive| archive.basis()).filter(fits);
    terms.retention.as_ref().map(|retention| retention.basis()).or_else(by_archive)
}

fn by_object(ctx: &Context, basis: Option<&Basis>) -> Result<Live, Refusal> {
    let calendar = basis.map(|basis| Calendar::new(basis, &ctx.policy.timezone, |question| Ok(question.clone())));
    Ok(Live::Everything(calendar.transpose()?.map(Box::new)))
}

impl Source {
    pub async fn open(ctx: &Context, table: &Table, terms: &Terms) -> Result<(Self, Holdings)> {
        let basis = basis(terms, table.kind);
        let basis = basis.as_ref();
        let paths = basis.and_then(|basis| PathDates::new(ctx, basis));
        let mut source = Self { live: Live::Named, paths, elsewhere: Vec::new() };
        let holdings = match table.kind {
            Kind::Iceberg | Kind::Delta => ctx.formats.of(table.kind)?.holdings(ctx, table, terms, basis).await?,
            Kind::Hive => {
                let hive = ctx.catalog()?.hive_table(table.entry()?).await?;
                source.live = match basis {
                    Some(basis) => source.partitions(ctx, table, &hive, basis).await?,
                    None => Live::Everything(None),
                };
                Holdings::new(hive.root, Record::default())
            }
            Kind::Folder if matches!(basis, Some(Basis::Columns(..))) => {
                let why = "it is a plain folder, which has no columns; use `layout` or `by: modified`";
                return Err(Refusal::Undatable(why.into()).into());
            }
            Kind::Folder => {
                source.live = by_object(ctx, basis)?;
                Holdings::new(table.location()?.clone(), Record::default())
            }
            _ => return Err(Refusal::Forbidden("its format is not one that lakesweep reads".into()).into()),
        };
        Ok((source, holdings))
    }

    async fn partitions(&mut self, ctx: &Context, table: &Table, hive: &HiveTable, basis: &Basis) -> Result<Live> {
        let zone = &ctx.policy.timezone;
        let question = Question { basis: basis.clone(), cutoff: Cutoff::new(ctx.now, zone) };
        if let Some(layout) = projected_layout(hive, &question)? {
            return Ok(by_object(ctx, Some(&Basis::Path(layout)))?);
        }
        let own = hive.clone();
        let mut calendar = Calendar::new(basis, zone, move |question| PartitionDates::new(&own, question))?;
        let mut folders = HashMap::new();
        for partition in ctx.catalog()?.partitions(table.entry()?).await? {
            let dating = calendar.date(|dates| dates.judge(&partition));
            match (partition.folder_in(&hive.root), partition.location.as_deref().and_then(Location::parse)) {
                (Some(folder), _) => {
                    folders.entry(folder).and_modify(|known| *known = either(*known, dating)).or_insert(dating);
                }
                (None, Some(place)) => self.elsewhere.push((place, dating)),
                (None, None) => return Err(Refusal::UnsupportedLocation(partition.location.unwrap_or_default()).into()),
            }
        }
        Ok(Live::Partitions(folders))
    }

    /// `None` for what is not the table's data: metadata, delete files, and what a folder's rule leaves out.
    pub fn file(&mut self, ctx: &Context, terms: &Terms, holdings: &Holdings, object: &Object) -> Option<File> {
        let key = object.key.as_str();
        // A failed job leaves rows in hidden folders, beside markers and checksums that hold none.
        let is_marker = is_hidden_in_any(key) && ![".parquet", ".orc", ".avro"].iter().any(|end| key.ends_with(end));
        let file = match &mut self.live {
            Live::Named => {
                holdings.file(key).or_else(|| (!is_marker && !is_metadata(holdings, key)).then(File::default))?
            }
            Live::Partitions(_) if is_marker => return None,
            Live::Partitions(folders) => {
                let dating = key.rmatch_indices('/').find_map(|(end, _)| folders.get(&key[..=end])).copied();
                File { dating, live: dating.is_some(), ..File::default() }
            }
            Live::Everything(_) if !is_selected(ctx, terms, &holdings.root, object) => return None,
            Live::Everything(calendar) => {
                let judge = |question: &Question| question.of_object(object).unwrap_or(Dated::Unknown);
                File { dating: calendar.as_mut().map(|calendar| calendar.date(judge)), live: true, ..File::default() }
            }
        };
        let by_path = || self.paths.as_mut()?.date(key).map(Ok);
        (!file.masks).then(|| File { dating: file.dating.or_else(by_path), ..file })
    }
}

fn is_metadata(holdings: &Holdings, key: &str) -> bool {
    let name = file_name(key);
    let is_vector = name.starts_with("deletion_vector_") && name.ends_with(".bin");
    let in_folder = holdings.metadata_folders.iter().any(|folder| key.starts_with(folder));
    in_folder || is_table_metadata(key) || is_vector
}

/// Whether `files` and `recursive` let retention take the object once it is old.
fn is_selected(ctx: &Context, terms: &Terms, root: &Location, object: &Object) -> bool {
    terms.retention.as_ref().is_none_or(|retention| {
        let (layout, files) = (retention.layout.as_ref(), retention.files.as_ref());
        let cutoff = Cutoff::new(Timestamp::MAX, &ctx.policy.timezone);
        let folder = Folder { ctx, root, cutoff, layout, files, recursive: retention.recursive.unwrap_or(true) };
        folder.keeps(object) != Some(Kept::NotSelected)
    })
}
