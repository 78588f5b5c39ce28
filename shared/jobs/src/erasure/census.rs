//! How many rows each identifier has in a table, before anything is stored or changed.

use std::collections::{BTreeSet, HashMap, HashSet};

use lakesweep_core::report::grouped;
use lakesweep_core::{Deadline, Error, Location, Result, Step, Table, count};
use lakesweep_engine::Context;
use lakesweep_engine::erasure_request::Request;
use lakesweep_people::{Person, cell};

use super::scan::Scan;
use crate::opened::Opened;

/// A value such as `0` or `guest` that has more rows than this is taken for a placeholder.
const MOST_ROWS_OF_A_STAND_IN: u64 = 50;
const LINES_NAMED: usize = 20;

/// `lines 3, 7 and 12 more`.
pub fn name_lines(lines: impl IntoIterator<Item = usize>) -> String {
    let lines: BTreeSet<_> = lines.into_iter().collect();
    let named: Vec<_> = lines.iter().take(LINES_NAMED).map(ToString::to_string).collect();
    let more = (lines.len() - named.len()) as u64;
    let more = if more > 0 { format!(" and {} more", grouped(more)) } else { String::new() };
    format!("line{} {}{more}", if lines.len() == 1 { "" } else { "s" }, named.join(", "))
}

#[derive(Default)]
pub struct Census {
    rows: HashMap<Person, u64>,
}

impl Census {
    /// Whether the request could reach people who are not meant, in a way that only their rows can show.
    pub fn is_needed(request: &Request) -> bool {
        let is_cross_checked = request
            .summary
            .bindings
            .iter()
            .any(|own| own.columns.iter().skip(request.people.width).any(Option::is_some));
        is_cross_checked
            || request.people.identifiers.iter().any(|own| cell::may_be_placeholder(own.part(request.people.lead)))
    }

    /// A usage error if rows disagree with the file's other columns.
    pub async fn take(ctx: &Context, request: &Request) -> Result<Self> {
        let mut census = Self::default();
        for (position, table) in request.summary.tables.iter().enumerate() {
            match census.count(ctx, table, request, position).await {
                // The erasure will say why it leaves this table alone.
                Err(Error::Skipped(_) | Error::Refused(_)) => {}
                other => other?,
            }
        }
        Ok(census)
    }

    async fn count(&mut self, ctx: &Context, table: &Table, request: &Request, position: usize) -> Result<()> {
        let (opened, binding) = (Opened::for_erasure(ctx, table).await?, request.summary.binding(position));
        let search = opened.search(ctx, table, request, &binding).await?;
        let Step::Done(scanned) = Scan::default().run(ctx, &search, None, Deadline::NEVER).await? else {
            return Ok(());
        };
        let mut live = None;
        if opened.versioned().is_some() {
            let inputs = ctx.rewritable(table).await?.inputs(ctx, &[]).await?;
            live = Some(inputs.iter().filter_map(|input| Location::parse(&input.uri)).collect::<HashSet<_>>());
        }
        let mut disputed = BTreeSet::new();
        for trace in scanned.firm().filter(|trace| trace.is_current()) {
            if live.as_ref().is_none_or(|live| live.contains(&trace.at())) {
                trace.finding.people.iter().for_each(|(person, rows)| *self.rows.entry(*person).or_default() += rows);
                disputed.extend(trace.finding.disputed.iter().map(|person| request.people.of(*person).line));
            }
        }
        if disputed.is_empty() {
            return Ok(());
        }
        let others: Vec<_> =
            binding.columns.iter().skip(request.people.width).flatten().map(|own| own.name.as_str()).collect();
        Err(Error::Usage(format!(
            "{} has rows with the `{}` of {} but another `{}` than the file gives, so they may be other people's; \
             add that column to the key with --column, or pass it over with --ignore-column",
            table.name,
            request.summary.column,
            name_lines(disputed),
            others.join("` or `"),
        )))
    }

    pub fn check_no_placeholder(&self, request: &Request) -> Result<()> {
        let is_shared = |(person, rows): &(&Person, &u64)| {
            **rows > MOST_ROWS_OF_A_STAND_IN && cell::may_be_placeholder(request.people.lead_of(**person))
        };
        self.rows.iter().filter(is_shared).min().map_or(Ok(()), |(person, rows)| {
            Err(Error::Usage(format!(
                "line {} looks like a placeholder, and {} have it; remove the line, or pass --allow-placeholders",
                request.people.of(*person).line,
                count(*rows, "row")
            )))
        })
    }

    /// The line of the identifier with the most rows, and their number.
    pub fn largest(&self, request: &Request) -> Option<(usize, u64)> {
        let (person, rows) = self.rows.iter().max_by_key(|(person, rows)| (**rows, std::cmp::Reverse(**person)))?;
        Some((request.people.of(*person).line, *rows))
    }

    pub fn rows(&self) -> u64 {
        self.rows.values().sum()
    }
}
