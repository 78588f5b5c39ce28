//! An Iceberg table's sort order, as compaction follows it.

use arrow_schema::{DataType, SortOptions};
use lakesweep_core::{Error, Refusal, Result};
use lakesweep_rows::{Layout, LayoutOrigin, Order, Shape, SortKey, Transform};
use serde::Deserialize;

use crate::table::IcebergTable;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Orders {
    default_sort_order_id: Option<i64>,
    sort_orders: Option<Vec<SortOrder>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct SortOrder {
    order_id: i64,
    fields: Vec<SortField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct SortField {
    transform: String,
    source_id: Option<i64>,
    direction: String,
    null_order: String,
}

fn transform(name: &str) -> Option<Transform> {
    let (name, size) = name.strip_suffix(']').and_then(|rest| rest.split_once('[')).unwrap_or((name, ""));
    Some(match name {
        "identity" => Transform::Identity,
        "bucket" => Transform::Bucket(size.parse().ok()?),
        "truncate" => Transform::Truncate(size.parse().ok()?),
        "year" => Transform::Year,
        "month" => Transform::Month,
        "day" => Transform::Day,
        "hour" => Transform::Hour,
        _ => return None,
    })
}

pub fn label(id: i64) -> String {
    format!("sort order {id}")
}

pub fn layout(table: &IcebergTable, shape: &Shape) -> Result<Option<Layout>> {
    let orders: Orders =
        serde_json::from_slice(&table.json).map_err(|error| Error::unreadable(&table.pointer.metadata, error))?;
    let current =
        orders.sort_orders.into_iter().flatten().find(|order| Some(order.order_id) == orders.default_sort_order_id);
    let Some(SortOrder { order_id, fields }) = current else { return Ok(None) };
    let key = |field: &SortField| {
        let path = shape.path_of_id(field.source_id?).filter(|path| path[0] < shape.data_columns)?;
        let options = SortOptions::new(
            field.direction.eq_ignore_ascii_case("desc"),
            field.null_order.eq_ignore_ascii_case("nulls-first"),
        );
        Some(SortKey {
            is_text: *shape.field(&path).data_type() == DataType::Utf8,
            path,
            transform: transform(&field.transform)?,
            options,
        })
    };
    let keys = fields.iter().filter(|field| field.transform != "void").map(key).collect::<Option<Vec<_>>>();
    let keys = keys
        .ok_or_else(|| Refusal::NotRewritable("a table whose sort order has an unknown column or transform".into()))?;
    Ok((!keys.is_empty()).then(|| Layout {
        order: Order::Sorted(keys),
        label: label(order_id),
        origin: LayoutOrigin::SortOrder(order_id),
    }))
}
