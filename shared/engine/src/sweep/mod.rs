//! The one road to a deletion: survey, guard, journal, apply.

pub mod apply;
mod census;
pub mod drops;
pub mod guard;
pub mod history;
pub mod journal;
pub mod lease;
pub mod left;
mod listing;
pub mod outside;
pub mod overlap;
pub mod purge;
pub mod reclaim;
pub mod record;
pub mod review;
pub mod sharing;
pub mod survey;
pub mod switch;
