//! The certificate, once one run has shown every table of a request to be clean.

use jiff::Timestamp;
use lakesweep_core::report::ErasureState;
use lakesweep_core::{Deadline, Kind, Location, Result, Step, Table, clock};
use lakesweep_engine::State;
use lakesweep_engine::erasure_request::{Request, Summary, certificate_key, destroy_identifiers, request_ids};
use lakesweep_people::NearMatches;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::scan::Scan;
use super::standing::Standing;
use super::{own_records, page};

const OUT_OF_REACH: [&str; 6] = [
    "replicas, backups and exports of the table, and tables derived from it",
    "rows written after the scan, and other columns of other people's rows where the identifier is no e-mail address or UUID",
    "files outside the table's location that neither it nor its history refers to any longer",
    "query results, caches and logs of the engines that read or wrote it",
    "unfinished multipart uploads",
    "S3 inventories and access logs, where an identifier was part of a key",
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Certificate {
    pub request: String,
    pub created: Timestamp,
    pub completed: Timestamp,
    pub column: String,
    pub columns: Vec<String>,
    pub identifiers: u64,
    pub identifiers_found: u64,
    pub identifiers_not_found: u64,
    pub near_matches: Option<NearMatches>,
    pub objects_scanned: u64,
    pub tables: Vec<Certified>,
    pub out_of_reach: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Certified {
    pub name: String,
    /// Its name when the request was made, if that was another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_as: Option<String>,
    pub format: Kind,
    pub location: Option<Location>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    pub deleted_rows: u64,
    pub objects_scanned: u64,
    pub scanned: Option<Timestamp>,
    pub out_of_reach: Vec<String>,
}

pub fn page_key(id: &str) -> String {
    format!("erasures/{id}/certificate.html")
}

impl Certificate {
    fn new(request: &Summary, standings: &[Standing], unreached_records: Vec<String>) -> Self {
        let table = |(position, (table, standing)): (usize, (&Table, &Standing))| Certified {
            name: table.name.clone(),
            asked_as: Some(request.binding(position).asked_as).filter(|name| *name != table.name),
            format: table.kind,
            location: table.locations.first().cloned(),
            dropped: standing.is_dropped,
            deleted_rows: standing.report.deleted_rows,
            objects_scanned: standing.report.objects_scanned,
            scanned: standing.report.scanned,
            out_of_reach: standing.report.out_of_reach.clone(),
        };
        let found = standings.iter().fold(RoaringBitmap::new(), |all, standing| all | &standing.report.found).len();
        Self {
            request: request.id.clone(),
            created: request.created,
            completed: clock::now(),
            column: request.column.clone(),
            columns: request.key_columns(),
            identifiers: request.identifiers as u64,
            identifiers_found: found,
            identifiers_not_found: (request.identifiers as u64).saturating_sub(found),
            near_matches: request.near_matches,
            objects_scanned: standings.iter().map(|standing| standing.report.objects_scanned).sum(),
            tables: request.tables.iter().zip(standings).enumerate().map(table).collect(),
            out_of_reach: OUT_OF_REACH.map(str::to_owned).into_iter().chain(unreached_records).collect(),
        }
    }
}

/// Certifies those of the requests whose tables `run` has all shown to be clean, and destroys their identifiers.
/// `loaded` are requests that need not be read again.
pub async fn settle(state: &State, run: &str, ids: &[String], loaded: &[Request], deadline: Deadline) -> Result<()> {
    for id in ids {
        let Some(summary) = Summary::load(state, id).await? else { continue };
        if summary.cancelled.is_none() && state.load::<Certificate>(&certificate_key(id)).await?.is_none() {
            let standings = Standing::all(state, &summary).await?;
            let are_all = |state| standings.iter().all(|own| own.report.state == state && own.run == run);
            // Only a run that was free to remove rows gives a date.
            let is_past_its_date =
                are_all(ErasureState::Unproven) && standings.iter().all(|own| own.report.complete_by.is_some());
            if !are_all(ErasureState::Complete) && !is_past_its_date {
                continue;
            }
            let request = match loaded.iter().find(|request| request.summary.id == *id) {
                Some(request) => request.clone(),
                None => match Request::load(state, id).await? {
                    Some(request) => request,
                    None => continue,
                },
            };
            let Step::Done(unreached) = own_records::cover(state, &request, deadline).await? else { continue };
            for standing in &standings {
                state.save(&standing.scan_key(), &Scan::default()).await?;
            }
            if !is_past_its_date {
                state.create(&certificate_key(id), &Certificate::new(&summary, &standings, unreached)).await?;
            }
        }
        if let Some(certificate) = state.load::<Certificate>(&certificate_key(id)).await? {
            state.storage().write(&state.root.join(&page_key(id)), page::render(&certificate)).await?;
        }
        destroy_identifiers(state, id).await?;
    }
    Ok(())
}

/// A certified erasure from the table at `root` that was completed after `time`.
pub async fn certified_since(state: &State, root: &Location, time: Timestamp) -> Result<Option<String>> {
    for id in request_ids(state).await? {
        let Some(certificate) = state.load::<Certificate>(&certificate_key(&id)).await? else { continue };
        if certificate.completed > time && certificate.tables.iter().any(|table| table.location.as_ref() == Some(root))
        {
            return Ok(Some(id));
        }
    }
    Ok(None)
}
