//! Evidence for the people who answer for a lake: the audit, the doctor, a run's page and its metrics.

pub mod audit;
mod bucket;
pub mod doctor;
mod history;
pub mod html;
pub mod metrics;
mod scope;

use lakesweep_core::Result;
use lakesweep_core::report::RunReport;
use lakesweep_engine::State;
use lakesweep_engine::state::page_key;

pub use self::history::History;
use self::history::Totals;

/// Follows the saving of a run's report. An error becomes a warning.
pub async fn publish(state: &State, report: &RunReport) -> Result<()> {
    let totals = Totals::of(report);
    metrics::of_run(&totals);
    let mut history = History::load(state).await;
    // A history that could not be read is not replaced.
    let remembered = match &mut history {
        Ok(history) => {
            history.add(totals);
            history.save(state).await.map_err(|error| error.to_string())
        }
        Err(error) => Err(error.to_string()),
    };
    if let Err(error) = remembered {
        tracing::warn!(%error, "the run was not added to the history that later pages show");
    }
    let at = state.root.join(&page_key(&report.run));
    state.storage().write(&at, html::page(report, &history.unwrap_or_default())).await
}
