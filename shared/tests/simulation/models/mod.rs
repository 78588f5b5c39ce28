//! For each format: a writer, and an account of what the table holds that shares no code with the product.

mod delta;
mod folder;
pub mod guest;
mod hive;
pub mod iceberg;

use std::collections::BTreeSet;

use crate::data::Row;
use crate::lake::{Claim, Lake, Stored};
use crate::terms::{DAY_MS, Format, ROOT};

pub trait Model: Send {
    /// The table's writer does one thing, at once, and names it.
    fn act(&mut self, lake: &mut Lake) -> Option<&'static str>;

    /// The writer tags that snapshot, if the table has it.
    fn tag(&mut self, _lake: &mut Lake, _snapshot: i64) -> bool {
        false
    }

    /// The owner removes every tag and branch.
    fn drop_refs(&mut self, _lake: &mut Lake) {}

    /// Called after each change that the product makes. Takes in its commits, and says what is wrong, if anything.
    fn check(&mut self, lake: &mut Lake) -> Result<(), String>;

    /// What a reader of the current version sees. Only tables with a log have rows in the model.
    fn rows(&self, _lake: &Lake) -> Vec<Row> {
        Vec::new()
    }

    /// Something that the policy wants gone and that is still there. `overlapped` says that two runs ran at once.
    fn overdue(&self, lake: &Lake, overlapped: bool) -> Option<String>;
}

pub fn create(lake: &mut Lake) -> Box<dyn Model> {
    match lake.terms.format {
        Format::Iceberg => Box::new(iceberg::Iceberg::new(lake)),
        Format::Delta => Box::new(delta::Delta::new(lake)),
        Format::Hive => Box::new(hive::Hive::default()),
        Format::Folder => Box::new(folder::Folder::default()),
    }
}

/// A file of a table with a log that is not `needed`, and is either `expired` history or an old enough orphan.
fn garbage(lake: &Lake, needed: &BTreeSet<String>, expired: impl Fn(&str) -> bool) -> Option<String> {
    // With `every`, the last listing may lie two days back, and a file may have been needed then.
    let is_orphan = |stored: &Stored| match lake.terms.orphans_every_other_day {
        true => {
            let then = Stored { modified_ms: stored.modified_ms + 2 * DAY_MS, ..stored.clone() };
            stored.claim == Claim::Stray && lake.is_past_orphan_age(&then)
        }
        false => lake.is_past_orphan_age(stored),
    };
    let prefix = format!("{ROOT}/");
    let mut unneeded =
        lake.below(&prefix).filter(|(uri, file)| file.claim != Claim::Bystander && !needed.contains(*uri));
    // Once the snapshots that named it have expired, a file that was kept for the guest can go only as an orphan.
    let is_due = |uri: &str, stored| is_orphan(stored) || (expired(uri) && !lake.guest.once_needed(uri));
    unneeded.find(|(uri, stored)| is_due(uri, stored) && !lake.guest.needs(uri)).map(|(uri, _)| uri.clone())
}
