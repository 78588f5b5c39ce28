//! Iceberg as the jobs see it.

use async_trait::async_trait;
use futures::future::BoxFuture;
use lakesweep_core::dating::Basis;
use lakesweep_core::{Kind, Location, Result, Step, Storage, Table, TableReport, Terms};
use lakesweep_engine::keys::is_iceberg_metadata;
use lakesweep_engine::repair::{Examination, Repairable};
use lakesweep_engine::sweep::sharing::{Inquiry, Reading};
use lakesweep_engine::table::holdings::Holdings;
use lakesweep_engine::table::text_dates::{Aging, Dropping};
use lakesweep_engine::table::{Rewritable, TableFormat, VersionedTable};
use lakesweep_engine::{Context, Runner};
use lakesweep_people::{Finding, Lookout};
use serde_json::Value;

use crate::aged::drop_aged;
use crate::erasure::inspect_avro;
use crate::metadata::is_view;
use crate::references::read_references;
use crate::repair::IcebergRepair;
use crate::rewrite::IcebergRewrite;
use crate::sweep::expire;
use crate::table::IcebergTable;

pub struct Iceberg;

#[async_trait(?Send)]
impl TableFormat for Iceberg {
    async fn recognise(&self, storage: &dyn Storage, folder: &Location) -> Result<Option<Kind>> {
        let Some(file) = storage.find(folder, "metadata/", is_iceberg_metadata).await? else { return Ok(None) };
        let bytes = storage.get(&folder.join(&file.key), None).await?.unwrap_or_default();
        Ok(Some(if is_view(&bytes) { Kind::View } else { Kind::Iceberg }))
    }

    async fn open(&self, ctx: &Context, table: &Table) -> Result<Box<dyn VersionedTable>> {
        Ok(Box::new(IcebergTable::open(ctx, table).await?))
    }

    async fn rewritable(&self, ctx: &Context, table: &Table) -> Result<Box<dyn Rewritable>> {
        Ok(Box::new(IcebergRewrite::open(ctx, table).await?))
    }

    async fn expire(&self, ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step> {
        expire(ctx, table, report, runner).await
    }

    async fn drop_aged(&self, ctx: &Context, table: &Table, age: Aging<'_>) -> Result<Dropping> {
        drop_aged(ctx, table, age).await
    }

    async fn holdings(&self, ctx: &Context, table: &Table, terms: &Terms, basis: Option<&Basis>) -> Result<Holdings> {
        IcebergTable::holdings(ctx, table, terms, basis).await
    }

    async fn examine(&self, exam: &Examination, table: &Table) -> Result<Option<Box<dyn Repairable>>> {
        Ok(IcebergRepair::examine(exam, table).await?.map(|repair| Box::new(repair) as _))
    }

    fn references<'a>(&self, ctx: &'a Context, asked: Inquiry<'a>) -> BoxFuture<'a, Result<Reading<Value>>> {
        Box::pin(async { read_references(ctx, asked).await.map(Reading::into_json) })
    }

    fn inspect(&self, lookout: &Lookout, bytes: &[u8]) -> Option<Result<Finding, String>> {
        bytes.starts_with(b"Obj\x01").then(|| inspect_avro(lookout, bytes))
    }
}
