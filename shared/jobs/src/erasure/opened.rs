//! Binds a request to a table's columns, and makes the search that it means there.

use std::collections::HashSet;
use std::sync::Arc;

use lakesweep_core::catalog::qualified;
use lakesweep_core::{Error, Kind, Location, Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::erasure_request::Request;
use lakesweep_engine::sweep::sharing::{self, Extent};
use lakesweep_people::columns::{self, Binding, Column, KeyType};
use lakesweep_people::records::Dialect;
use lakesweep_people::{Constants, Lookout, Subject};

use super::scan::Search;
use crate::opened::Opened;

/// Only a listing that works can say so: a failed request must not pass for a dropped table.
async fn is_dropped(ctx: &Context, table: &Table) -> Result<bool> {
    if let Some(entry) = &table.entry {
        let inventory = ctx.catalog()?.inventory().await?;
        let database = qualified(entry.catalog.as_deref(), &entry.database);
        let is_unlisted =
            inventory.unreadable.iter().any(|(own, _)| format!("{database}.").starts_with(&format!("{own}.")))
                || inventory.outages.iter().any(|outage| outage.catalog == entry.catalog);
        return Ok(!is_unlisted && !inventory.tables.iter().any(|own| own.name == table.name && own.kind == table.kind));
    }
    let root = table.location()?;
    // A directory that the policy still names is more likely not mounted than gone.
    let is_unmounted = root.is_local()
        && ctx.policy.rules.iter().any(|rule| rule.paths.contains(&table.name))
        && ctx.storage.size(root).await?.is_none();
    Ok(!is_unmounted && ctx.formats.delta.recognise(&*ctx.storage, root).await?.is_none())
}

impl Opened {
    pub async fn for_erasure(ctx: &Context, table: &Table) -> Result<Self> {
        if !matches!(table.kind, Kind::Iceberg | Kind::Delta | Kind::Hive | Kind::Folder) {
            return Err(Error::Usage(format!(
                "{} is in a format that cannot be erased from; Iceberg, Delta and Hive tables and plain folders can",
                table.name
            )));
        }
        let opened = Self::open(ctx, table).await?;
        if let Self::Folder(root) = &opened
            && root.is_local()
            && ctx.storage.size(root).await?.is_none()
            && !is_dropped(ctx, table).await?
        {
            return Err(Error::Failed("the folder does not exist".into()));
        }
        Ok(opened)
    }

    /// The table that the request was made for, and any other that has since taken its name.
    pub async fn bound(ctx: &Context, table: &Table, binding: &Binding) -> Result<(Self, Option<Self>)> {
        let dropped = || table.location().cloned().map(Self::Dropped);
        match Self::for_erasure(ctx, table).await {
            Ok(other) if binding.identity.is_some() && other.identity() != binding.identity => {
                Ok((dropped()?, Some(other)))
            }
            Ok(opened) => Ok((opened, None)),
            Err(_) if is_dropped(ctx, table).await? => Ok((dropped()?, None)),
            Err(error) => Err(error),
        }
    }

    fn identity(&self) -> Option<String> {
        self.versioned()?.uuid().map(str::to_owned)
    }

    /// Empty where each file has its own.
    pub fn columns(&self) -> Result<Vec<Column>> {
        Ok(match self {
            Self::Versioned(table) => table.columns()?,
            Self::Hive(table) if table.columns.is_empty() => Vec::new(),
            Self::Hive(table) => table
                .columns
                .iter()
                .chain(&table.keys)
                .map(|(name, kind)| Column::named(name, KeyType::named(kind)))
                .collect(),
            Self::Folder(_) | Self::Dropped(_) => Vec::new(),
        })
    }

    /// `keys` are the key's columns in this table, and `others` the file's other columns.
    pub fn bind(&self, table: &str, keys: &[String], others: &[String]) -> Result<Binding> {
        let present = self.columns()?;
        let key = |name: &String| {
            let in_struct = || {
                matches!(self, Self::Hive(_))
                    && name.split_once('.').is_some_and(|(top, _)| columns::find(&present, top).is_some())
            };
            match columns::find(&present, name) {
                Some(column) if column.kind == KeyType::Other => Err(Error::Usage(format!(
                    "`{name}` of {table} is {}, so no erasure can go by it",
                    column.kind.describe()
                ))),
                Some(column) => Ok(column.clone()),
                None if present.is_empty() || in_struct() => Ok(Column::named(name, KeyType::Text)),
                None => Err(Error::Usage(format!("{table} has no column `{name}`; --column-in names another for it"))),
            }
        };
        let keys = keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let other = |name: &String| match columns::find_key_like(&present, name) {
            None if present.is_empty() => Some(Column::named(name, KeyType::Text)),
            found => found.filter(|column| !keys.iter().any(|key| key.is(column))).cloned(),
        };
        let is_namesake =
            |column: &&Column| matches!(&keys[..], [key] if !key.is(column) && column.was_called(&key.name));
        Ok(Binding {
            asked_as: table.to_owned(),
            identity: self.identity(),
            namesakes: present.iter().filter(is_namesake).cloned().collect(),
            columns: keys.iter().cloned().map(Some).chain(others.iter().map(other)).collect(),
        })
    }

    fn subject(&self, request: &Request, binding: &Binding) -> Result<Subject> {
        let binding = match binding.columns[..] {
            [] => &self.bind(&binding.asked_as, &request.summary.key_columns(), &[])?,
            _ => binding,
        };
        let present = self.columns()?;
        let today = |bound: &Column| present.iter().find(|column| column.is(bound)).cloned();
        let mut namesakes: Vec<_> = binding.namesakes.iter().filter_map(today).collect();
        // A column that has been dropped and made again may have been filled from the old one.
        if let Some(key) = binding.columns[request.people.lead].as_ref().filter(|key| today(key).is_none()) {
            namesakes.extend(columns::find(&present, &key.name).cloned());
        }
        Ok(Subject {
            people: request.people.clone(),
            columns: binding
                .columns
                .iter()
                .map(|bound| bound.as_ref().map(|own| today(own).unwrap_or_else(|| own.clone())))
                .collect(),
            namesakes,
            near_matches: request.summary.near_matches,
            dialect: match self {
                Self::Hive(table) => Some(Dialect::of_hive(table)),
                Self::Folder(_) => Some(Dialect::SelfDescribing),
                _ => None,
            },
            present,
        })
    }

    async fn constants(&self, ctx: &Context, table: &Table, subject: &Subject) -> Result<Constants> {
        let is_sought = |name: &String| subject.columns.iter().flatten().any(|column| column.was_called(name));
        match self {
            Self::Versioned(own) if own.partition_keys().iter().any(is_sought) => {
                let inputs = ctx.rewritable(table).await?.inputs(ctx, &[]).await?;
                Ok(inputs
                    .into_iter()
                    .filter_map(|input| Some((Location::parse(&input.uri)?, input.constants.clone())))
                    .collect())
            }
            Self::Hive(hive) if hive.keys.iter().any(|(name, _)| is_sought(name)) => {
                let names = || hive.keys.iter().map(|(name, _)| name.clone());
                let partitions = ctx.catalog()?.partitions(table.entry()?).await?.into_iter();
                let values = |own: Vec<String>| names().zip(own.into_iter().map(Some)).collect();
                Ok(partitions.filter_map(|own| Some((Location::parse(&own.location?)?, values(own.values)))).collect())
            }
            _ => Ok(Constants::new()),
        }
    }

    /// Imported files, a clone's source, partitions that point away, and the place that the table has moved from.
    async fn elsewhere(&self, ctx: &Context, table: &Table) -> Result<Vec<(Location, Extent)>> {
        let (root, mut places) = (self.root(), HashSet::new());
        if !matches!(self, Self::Dropped(_) | Self::Folder(_)) {
            // The catalog's word on where the metadata is may be as old as the request.
            let file_index = table.file_index.clone().filter(|_| table.kind == Kind::Hive);
            // Where nothing can be listed, every file is looked for by its name.
            let locations = if root.is_table_bucket() { Vec::new() } else { vec![root.clone()] };
            let today = Table { locations, file_index, ..table.clone() };
            let mut visit = |place, extent| {
                places.insert((place, extent));
            };
            sharing::read(ctx, &today, None, None, &mut visit).await?.gap.map_or(Ok(()), Err)?;
        }
        let has_moved = |earlier: &&Location| !root.contains(earlier) && !earlier.contains(root);
        places.extend(table.locations.first().filter(has_moved).map(|earlier| (earlier.clone(), Extent::Folder)));
        places.retain(|(place, _)| root.is_table_bucket() || !root.canonical().contains(place));
        Ok(places.into_iter().collect())
    }

    pub async fn lookout(&self, ctx: &Context, table: &Table, request: &Request, binding: &Binding) -> Result<Lookout> {
        let subject = self.subject(request, binding)?;
        let constants = Arc::new(self.constants(ctx, table, &subject).await?);
        Ok(Lookout { constants, ..Lookout::new(Arc::new(subject), self.root().clone()) })
    }

    pub async fn search(&self, ctx: &Context, table: &Table, request: &Request, binding: &Binding) -> Result<Search> {
        let (lookout, elsewhere) =
            (self.lookout(ctx, table, request, binding).await?, self.elsewhere(ctx, table).await?);
        Ok(Search { lookout, elsewhere, early_before_ms: i64::MIN })
    }
}
