//! Where each table of a request stands, and the certificate once all are complete.

use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::request::{open_ids, open_key};
use super::{Seal, Summary};
use crate::report::{ErasureReport, ErasureState};
use crate::state::{State, digest};
use crate::sweep::apply::destroy_record;
use crate::{Result, clock};

const OUT_OF_REACH: [&str; 6] = [
    "replicas, backups and exports of the table, and tables derived from it",
    "other columns of the table, and rows written after the scan",
    "files outside the table's location that only its history refers to",
    "query results, caches and logs of the engines that read or wrote it",
    "unfinished multipart uploads",
    "S3 inventories, access logs and lakesweep's records from before the request, where an identifier was part of a key",
];

/// What one run leaves for the next about a request and a table.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub report: ErasureReport,
    pub seal: Option<Seal>,
    /// Set while rows are being removed. If a run finds it set, files may have been replaced since the seal.
    pub rewriting: bool,
    /// The policy's terms when the date was worked out.
    pub terms: String,
    /// Replaced files that lie outside the table's location, where nothing is deleted.
    pub outside: Vec<String>,
}

fn standing_key(id: &str, table: &str) -> String {
    format!("erasures/{id}/tables/{}.json", digest(&[table]))
}

pub(super) fn outside_key(id: &str, table: &str) -> String {
    format!("erasures/{id}/tables/{}-outside.json", digest(&[table]))
}

pub fn certificate_key(id: &str) -> String {
    format!("erasures/{id}/certificate.json")
}

impl Standing {
    pub async fn load(state: &State, id: &str, table: &str) -> Result<Self> {
        let mut standing: Self = state.load(&standing_key(id, table)).await?.unwrap_or_default();
        id.clone_into(&mut standing.report.request);
        Ok(standing)
    }

    pub async fn save(&self, state: &State, table: &str) -> Result<()> {
        state.save(&standing_key(&self.report.request, table), self).await
    }
}

/// One report for each of the request's tables, in order.
pub async fn standing_of(state: &State, request: &Summary) -> Result<Vec<ErasureReport>> {
    let standings =
        try_join_all(request.tables.iter().map(|table| Standing::load(state, &request.id, &table.name))).await?;
    Ok(standings.into_iter().map(|standing| standing.report).collect())
}

/// Certifies those of the requests whose tables are all complete, and destroys their identifiers.
pub async fn settle(state: &State, ids: &[String]) -> Result<()> {
    for id in ids {
        let Some(request) = Summary::load(state, id).await? else { continue };
        let reports = standing_of(state, &request).await?;
        if reports.iter().any(|report| report.state != ErasureState::Complete) {
            continue;
        }
        let tables = request.tables.iter().zip(&reports).map(|(table, report)| {
            json!({
                "name": table.name,
                "format": table.kind,
                "location": table.locations.first(),
                "deleted_rows": report.deleted_rows,
                "objects_scanned": report.objects_scanned,
                "scanned": report.scanned,
                "out_of_reach": report.out_of_reach,
            })
        });
        let certificate = json!({
            "request": id,
            "created": request.created,
            "completed": clock::now(),
            "column": request.column,
            "identifiers": request.identifiers,
            "objects_scanned": reports.iter().map(|report| report.objects_scanned).sum::<u64>(),
            "tables": tables.collect::<Vec<_>>(),
            "out_of_reach": OUT_OF_REACH,
        });
        state.create(&certificate_key(id), &certificate).await?;
        destroy_record(state, &open_key(id)).await?;
    }
    Ok(())
}

/// Each table of an open request that is past its date, or that has none because something is in the way.
pub async fn overdue(state: &State, now: Timestamp) -> Result<Vec<(String, ErasureReport)>> {
    let mut late = Vec::new();
    for id in open_ids(state).await? {
        let Some(request) = Summary::load(state, &id).await? else { continue };
        let is_late = |report: &ErasureReport| match report.state {
            ErasureState::Complete => false,
            ErasureState::Waiting => report.complete_by.unwrap_or(request.created) < now,
            _ => true,
        };
        let tables = request.tables.iter().map(|table| table.name.clone());
        late.extend(tables.zip(standing_of(state, &request).await?).filter(|(_, report)| is_late(report)));
    }
    Ok(late)
}
