//! What one run leaves for the next about a request and a table.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::try_join_all;
use jiff::Timestamp;
use lakesweep_core::report::{ErasureReport, ErasureState};
use lakesweep_core::{Error, Result};
use lakesweep_engine::State;
use lakesweep_engine::erasure_request::{Summary, open_ids};
use lakesweep_engine::state::digest;
use lakesweep_engine::table::Seal;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    #[serde(skip)]
    stem: String,
    pub report: ErasureReport,
    pub seal: Option<Seal>,
    /// Set while rows are being removed. If a run finds it set, files may have been replaced since the seal.
    pub rewriting: bool,
    /// The policy's terms when the date was worked out.
    pub terms: String,
    /// Replaced files that lie outside the table's location, where nothing is deleted.
    pub outside: Vec<String>,
    /// The run that came to the report's verdict.
    pub run: String,
    /// Whether the table had been dropped by then.
    pub is_dropped: bool,
    /// How many of the ledger's rows the report has counted.
    pub counted_rows: u64,
    /// The positions of the identifiers that have been found, as a bitmap.
    found: String,
}

impl Standing {
    pub async fn load(state: &State, request: &Summary, position: usize) -> Result<Self> {
        let stem = format!("erasures/{}/tables/{}", request.id, digest(&[&request.binding(position).asked_as]));
        let mut standing: Self = state.load(&format!("{stem}.json")).await?.unwrap_or_default();
        let found =
            STANDARD.decode(&standing.found).ok().and_then(|bytes| RoaringBitmap::deserialize_from(&bytes[..]).ok());
        (standing.report.request, standing.report.found) = (request.id.clone(), found.unwrap_or_default());
        if request.cancelled.is_some() {
            (standing.report.state, standing.report.complete_by) = (ErasureState::Cancelled, None);
            standing.report.blockers.clear();
        }
        Ok(Self { stem, ..standing })
    }

    /// One for each of the request's tables, in order.
    pub async fn all(state: &State, request: &Summary) -> Result<Vec<Self>> {
        try_join_all((0..request.tables.len()).map(|position| Self::load(state, request, position))).await
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        let mut bytes = Vec::new();
        self.report.found.serialize_into(&mut bytes).map_err(|error| Error::request("save a bitmap", error))?;
        state.save(&format!("{}.json", self.stem), &Self { found: STANDARD.encode(bytes), ..self.clone() }).await
    }

    /// Where the rows that have gone are counted.
    pub fn ledger_key(&self) -> String {
        format!("{}-outside.json", self.stem)
    }

    pub fn scan_key(&self) -> String {
        format!("{}-scan.json", self.stem)
    }
}

/// One report for each of the request's tables, in order.
pub async fn standing_of(state: &State, request: &Summary) -> Result<Vec<ErasureReport>> {
    Ok(Standing::all(state, request).await?.into_iter().map(|standing| standing.report).collect())
}

/// Each table of an open request that is past its date, or that has none because something is in the way.
pub async fn overdue(state: &State, now: Timestamp) -> Result<Vec<(String, ErasureReport)>> {
    let mut late = Vec::new();
    for id in open_ids(state).await? {
        let Some(request) = Summary::load(state, &id).await? else { continue };
        let is_late = |report: &ErasureReport| match report.state {
            ErasureState::Complete | ErasureState::Cancelled | ErasureState::Unproven => false,
            ErasureState::Waiting => report.complete_by.unwrap_or(request.created) < now,
            _ => true,
        };
        let tables = request.tables.iter().map(|table| table.name.clone());
        late.extend(tables.zip(standing_of(state, &request).await?).filter(|(_, report)| is_late(report)));
    }
    Ok(late)
}
