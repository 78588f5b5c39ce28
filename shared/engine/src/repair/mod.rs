//! What a format needs to examine a damaged table.

mod bar;
mod examination;
mod listing;
mod mends;

pub use self::bar::Bar;
pub use self::examination::{Examination, Reading, Repairable};
pub use self::listing::Listing;
