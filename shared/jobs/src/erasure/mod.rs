//! Erasure: removes the rows of given people from tables and from all that still holds them, and proves it by a scan.

mod bar;
mod census;
mod certificate;
mod eraser;
mod in_place;
mod inspect;
mod obstacles;
mod opened;
mod outlook;
mod own_records;
mod page;
mod purge;
mod s3_tables;
mod scan;
mod standing;
mod step;
mod task;
mod verdict;

pub use self::bar::bar_of;
pub use self::census::{Census, name_lines};
pub use self::certificate::{certified_since, page_key, settle};
pub use self::standing::{overdue, standing_of};
pub use self::step::{Mode, advance};
pub use self::task::run_task;
