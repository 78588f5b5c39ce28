//! A table of any kind, as it is now.

use lakesweep_core::catalog::HiveTable;
use lakesweep_core::{Kind, Location, Refusal, Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::table::VersionedTable;

pub enum Opened {
    Versioned(Box<dyn VersionedTable>),
    Hive(Box<HiveTable>),
    Folder(Location),
    /// It has been dropped since an erasure was asked for. Whatever it has left lies here.
    Dropped(Location),
}

impl Opened {
    pub async fn open(ctx: &Context, table: &Table) -> Result<Self> {
        Ok(match table.kind {
            Kind::Iceberg | Kind::Delta => Self::Versioned(ctx.formats.of(table.kind)?.open(ctx, table).await?),
            Kind::Hive => Self::Hive(Box::new(ctx.catalog()?.hive_table(table.entry()?).await?)),
            Kind::Folder => Self::Folder(table.location()?.clone()),
            other => return Err(Refusal::Forbidden(format!("a {other} has no files of its own")).into()),
        })
    }

    pub fn root(&self) -> &Location {
        match self {
            Self::Versioned(table) => table.root(),
            Self::Hive(table) => &table.root,
            Self::Folder(root) | Self::Dropped(root) => root,
        }
    }

    /// `None` unless its rows change by commits.
    pub fn versioned(&self) -> Option<&dyn VersionedTable> {
        if let Self::Versioned(table) = self { Some(&**table) } else { None }
    }
}
