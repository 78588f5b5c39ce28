//! Delta as the jobs see it.

use async_trait::async_trait;
use futures::future::BoxFuture;
use lakesweep_core::dating::Basis;
use lakesweep_core::{Kind, Location, Result, Step, Storage, Table, TableReport, Terms};
use lakesweep_engine::repair::{Examination, Repairable};
use lakesweep_engine::sweep::sharing::{Inquiry, Reading};
use lakesweep_engine::table::holdings::Holdings;
use lakesweep_engine::table::text_dates::{Aging, Dropping};
use lakesweep_engine::table::{Rewritable, TableFormat, VersionedTable};
use lakesweep_engine::{Context, Runner};
use serde_json::Value;

use crate::aged::drop_aged;
use crate::references::read_references;
use crate::repair::DeltaRepair;
use crate::rewrite::DeltaRewrite;
use crate::sweep::expire;
use crate::table::{DeltaTable, is_delta};

pub struct Delta;

#[async_trait(?Send)]
impl TableFormat for Delta {
    async fn recognise(&self, storage: &dyn Storage, folder: &Location) -> Result<Option<Kind>> {
        Ok(is_delta(storage, folder).await?.then_some(Kind::Delta))
    }

    async fn open(&self, ctx: &Context, table: &Table) -> Result<Box<dyn VersionedTable>> {
        Ok(Box::new(DeltaTable::open(ctx, table).await?))
    }

    async fn rewritable(&self, ctx: &Context, table: &Table) -> Result<Box<dyn Rewritable>> {
        Ok(Box::new(DeltaRewrite::open(ctx, table).await?))
    }

    async fn expire(&self, ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step> {
        expire(ctx, table, report, runner).await
    }

    async fn drop_aged(&self, ctx: &Context, table: &Table, age: Aging<'_>) -> Result<Dropping> {
        drop_aged(ctx, table, age).await
    }

    async fn holdings(&self, ctx: &Context, table: &Table, terms: &Terms, basis: Option<&Basis>) -> Result<Holdings> {
        DeltaTable::holdings(ctx, table, terms, basis).await
    }

    async fn examine(&self, exam: &Examination, table: &Table) -> Result<Option<Box<dyn Repairable>>> {
        Ok(DeltaRepair::examine(exam, table).await?.map(|repair| Box::new(repair) as _))
    }

    fn references<'a>(&self, ctx: &'a Context, asked: Inquiry<'a>) -> BoxFuture<'a, Result<Reading<Value>>> {
        Box::pin(async { read_references(ctx, asked).await.map(Reading::into_json) })
    }
}
