//! An erasure in this process, as the command line does it.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use lakesweep_core::policy::{Engine, Pattern};
use lakesweep_core::report::{ErasureReport, ErasureState, RunReport};
use lakesweep_core::{Deadline, Error, Kind, Result, Table, TableReport, clock};
use lakesweep_engine::erasure_request::{Request, Summary, attach, follow_renames};
use lakesweep_engine::runner::Places;
use lakesweep_engine::{Context, State};
use lakesweep_jobs::advice;
use lakesweep_jobs::discover::{Selection, inventory, missing, neighbours};
use lakesweep_jobs::erasure::{self, Mode, standing_of};
use lakesweep_jobs::opened::Opened;
use lakesweep_jobs::run::{announce, conclude};
use lakesweep_people::columns::Binding;
use lakesweep_people::{Identifier, Sheet, is_same_name};
use roaring::RoaringBitmap;

use super::local::Watcher;
use super::stage::Task;

/// What a person has asked for.
pub struct Asked {
    pub selection: Selection,
    /// The key's columns.
    pub columns: Vec<String>,
    /// What they are called in other tables. The last that matches counts.
    pub columns_in: Vec<(Pattern, Vec<String>)>,
    /// Columns of the file that rows are not to be checked against.
    pub ignored: Vec<String>,
    pub sheet: Sheet,
}

pub struct Prepared {
    pub ctx: Context,
    pub request: Request,
    pub warnings: Vec<String>,
}

/// How a run of one request ended.
pub struct Outcome {
    pub report: RunReport,
    /// The lines of the identifiers that no table has been seen to hold.
    pub lines_not_found: Vec<usize>,
}

/// The context with every open request and every table's location, the selected tables, and warnings.
async fn survey(ctx: Context, selection: &Selection) -> Result<(Context, Vec<Table>, Vec<String>)> {
    let (inventory, unusable) = inventory(&ctx, selection).await?;
    let troubles = missing(&ctx.policy, &inventory, selection).into_iter().chain(unusable);
    if let Some(TableReport { name, reason, .. }) = troubles.into_iter().find(|_| !selection.0.is_empty()) {
        return Err(Error::Usage(format!("{name}: {}", reason.unwrap_or_default())));
    }
    let warnings = advice::idle_holds(&ctx.policy, &inventory.tables);
    let ctx = attach(Context { neighbours: Arc::new(neighbours(&ctx.policy, &inventory)), ..ctx }).await?;
    let mut tables = inventory.tables;
    tables.retain(|table| selection.covers(&table.name) && !matches!(table.kind, Kind::View | Kind::ResourceLink));
    Ok((follow_renames(ctx, false).await?, tables, warnings))
}

impl Asked {
    async fn bind(&self, ctx: &Context, table: &Table) -> Result<Binding> {
        let own = self.columns_in.iter().rfind(|(tables, _)| tables.matches(&table.name));
        let keys = own.map_or(&self.columns, |(_, names)| names);
        if keys.len() != self.columns.len() {
            return Err(Error::Usage(format!(
                "--column-in must name as many columns for {} as --column does",
                table.name
            )));
        }
        let opened = match Opened::for_erasure(ctx, table).await {
            // The erasure will name this obstacle. Until it is gone, the table's columns go by their names.
            Err(Error::Skipped(_) | Error::Refused(_)) if own.is_none() && self.sheet.other_columns.is_empty() => {
                return Ok(Binding { asked_as: table.name.clone(), ..Binding::default() });
            }
            opened => opened?,
        };
        let mut binding = opened.bind(&table.name, keys, &self.sheet.other_columns)?;
        for (column, header) in binding.columns[keys.len()..].iter_mut().zip(&self.sheet.other_columns) {
            column.take_if(|_| self.ignored.iter().any(|name| is_same_name(header, name)));
        }
        for (part, column) in binding.columns[..keys.len()].iter().flatten().enumerate() {
            if let Some(Identifier { line, .. }) =
                self.sheet.identifiers.iter().find(|own| !column.kind.fits(own.part(part)))
            {
                let (name, kind) = (&column.name, column.kind.describe());
                return Err(Error::Usage(format!(
                    "line {line} of the values does not fit `{name}` of {}, which is {kind}",
                    table.name
                )));
            }
        }
        Ok(binding)
    }
}

/// Of the file's other columns, only those that some table has are kept with the request.
fn keep_used_parts(width: usize, bindings: &mut [Binding], identifiers: &mut [Identifier]) {
    let parts = bindings.iter().map(|binding| binding.columns.len()).max().unwrap_or(0).max(width);
    let is_bound = |part: usize| bindings.iter().any(|binding| binding.columns.get(part).is_some_and(Option::is_some));
    let used: Vec<_> = (0..parts).map(|part| part < width || is_bound(part)).collect();
    for binding in bindings {
        let mut used = used.iter();
        binding.columns.retain(|_| used.next() == Some(&true));
    }
    for identifier in identifiers {
        let mut used = used.iter().skip(1);
        identifier.rest.retain(|_| used.next() == Some(&true));
    }
}

/// Finds the tables and checks the identifiers against each, before anything is stored or changed. An open request
/// that asks the same is taken up again.
pub async fn prepare(ctx: Context, asked: Asked) -> Result<Prepared> {
    let (ctx, tables, warnings) = survey(ctx, &asked.selection).await?;
    if tables.is_empty() {
        return Err(Error::Usage("no table matches".into()));
    }
    if let Some(table) = tables.iter().find(|table| table.is_in_table_bucket())
        && !tables.iter().all(Table::is_in_table_bucket)
    {
        return Err(Error::Usage(format!(
            "{} is in S3 Tables, where there can be no certificate; give such tables a request of their own, so that the \
             others get theirs",
            table.name
        )));
    }
    if let Some((idle, _)) =
        asked.columns_in.iter().find(|(own, _)| !tables.iter().any(|table| own.matches(&table.name)))
    {
        return Err(Error::Usage(format!("--column-in names `{idle}`, which matches none of the tables")));
    }
    let mut bindings = Vec::new();
    for table in &tables {
        bindings.push(asked.bind(&ctx, table).await?);
    }
    let mut identifiers = asked.sheet.identifiers;
    keep_used_parts(asked.columns.len(), &mut bindings, &mut identifiers);
    let (request, mut open) = (Request::new(&asked.columns, tables, bindings, identifiers), Vec::clone(&ctx.erasures));
    let earlier = open.iter().find(|other| other.asks_the_same(&request)).cloned();
    open.extend(earlier.is_none().then(|| request.clone()));
    Ok(Prepared { ctx: ctx.with_erasures(open), request: earlier.unwrap_or(request), warnings })
}

/// [`prepare`] for a request that is stored.
pub async fn take_up(ctx: Context, id: &str) -> Result<Prepared> {
    Summary::require(&ctx.state, id).await?;
    let (ctx, _, warnings) = survey(ctx, &Selection::default()).await?;
    let request = ctx.erasures.iter().find(|request| request.summary.id == id).cloned();
    let request = request.ok_or_else(|| Error::Usage(format!("the erasure {id} is complete or cancelled")))?;
    Ok(Prepared { ctx, request, warnings })
}

/// Takes a stored request as far as it goes now. In a dry run it need not be stored.
pub fn run<'a>(prepared: &'a Prepared, mode: Mode, watcher: &'a dyn Watcher) -> LocalBoxFuture<'a, Outcome> {
    let Prepared { ctx, request, warnings } = prepared;
    let work = async move |started| {
        announce(ctx, started).await?;
        let mut report = RunReport { warnings: warnings.clone(), ..RunReport::default() };
        watcher.found(request.summary.tables.len());
        for table in &request.summary.tables {
            watcher.began(&table.name);
            let mut own = TableReport { engine: Engine::Native, ..Task::new(ctx, table).report };
            let places = Places::default();
            if let Err(error) =
                erasure::advance(ctx, table, (request, mode), &mut own, places.until(Deadline::NEVER)).await
            {
                own.stop(&error);
            }
            ctx.leases.release(&table.name).await;
            watcher.finished(&own);
            report.tables.push(own);
        }
        Ok(report)
    };
    Box::pin(async move {
        let started = clock::now();
        let result: Result<RunReport> = work(started).await;
        let erasures: Vec<_> =
            result.iter().flat_map(|report| &report.tables).flat_map(|table| &table.erasures).collect();
        let found = erasures.iter().fold(RoaringBitmap::new(), |all, own| all | &own.found);
        let is_scanned = erasures.iter().filter(|own| own.scanned.is_some()).count() == request.summary.tables.len();
        let missing =
            request.people.identifiers.iter().zip(0..).filter(|(_, person)| is_scanned && !found.contains(*person));
        let lines_not_found = missing.map(|(identifier, _)| identifier.line).collect();
        Outcome { lines_not_found, report: conclude(ctx, started, result).await }
    })
}

/// Where a request stands in each of its tables, as the last run left it.
pub async fn status(state: &State, request: &Summary) -> Result<Vec<TableReport>> {
    let tables = request.tables.iter().zip(standing_of(state, request).await?);
    Ok(tables
        .map(|(table, own)| TableReport { erasures: vec![own], ..TableReport::new(&table.name, table.kind) })
        .collect())
}

/// Whether no table has anything left to do for any request.
pub fn is_settled(tables: &[TableReport]) -> bool {
    let is_settled = |own: &ErasureReport| matches!(own.state, ErasureState::Complete | ErasureState::Cancelled);
    tables.iter().all(|table| !table.erasures.is_empty() && table.erasures.iter().all(is_settled))
}
