//! What a move to a colder class saves and costs. A gigabyte is 2^30 bytes, as on an AWS bill.

use lakesweep_core::Tally;
use lakesweep_core::policy::{Class, Policy};
use lakesweep_core::report::Money;
use lakesweep_core::storage::Speed;

/// Lifecycle rules leave smaller objects where they are.
pub const SMALLEST_MOVED: u64 = 128 << 10;
/// Each object in an offline class is also billed for this much in that class, and this much in Standard.
const OFFLINE_OVERHEAD: (u64, u64) = (32 << 10, 8 << 10);

#[derive(Clone, Copy)]
pub struct Prices {
    gb_month: f64,
    retrieval_gb: f64,
    transition_1000: f64,
}

fn gigabytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 30)
}

pub fn prices(policy: &Policy, class: Class) -> Prices {
    let (gb_month, retrieval_gb, transition_1000) = match class {
        Class::Standard => (0.023, 0.0, 0.0),
        Class::StandardIa => (0.0125, 0.01, 0.01),
        // Its infrequent tier, which an object reaches after 30 days without a read.
        Class::IntelligentTiering => (0.0125, 0.0, 0.01),
        Class::GlacierIr => (0.004, 0.03, 0.02),
        Class::Glacier => (0.0036, 0.01, 0.03),
        Class::DeepArchive => (0.00099, 0.02, 0.05),
    };
    let own = policy.prices.get(&class).cloned().unwrap_or_default();
    Prices {
        gb_month: own.gb_month.unwrap_or(gb_month),
        retrieval_gb: own.retrieval_gb.unwrap_or(retrieval_gb),
        transition_1000: own.transition_1000.unwrap_or(transition_1000),
    }
}

pub fn monthly(policy: &Policy, class: Class, tally: Tally) -> f64 {
    let (own, standard) = if class.is_offline() { OFFLINE_OVERHEAD } else { (0, 0) };
    gigabytes(tally.bytes + tally.files * own) * prices(policy, class).gb_month
        + gigabytes(tally.files * standard) * prices(policy, Class::Standard).gb_month
}

/// One file's move. `months_unused` is how much of the new class's minimum it will not live to see.
pub fn add_move(money: &mut Money, policy: &Policy, (from, to): (Class, Class), size: u64, months_unused: i64) {
    let (file, target) = (Tally::one(size), prices(policy, to));
    money.monthly_saving += monthly(policy, from, file) - monthly(policy, to, file);
    money.transition_cost += target.transition_1000 / 1000.0;
    money.retrieval_cost += gigabytes(size) * target.retrieval_gb;
    money.early_deletion_cost += monthly(policy, to, file) * months_unused as f64;
}

/// Retrieval at the standard rate, and the readable copy for `days`.
pub fn restore_cost(policy: &Policy, class: Class, tally: Tally, days: u16) -> f64 {
    let copy = monthly(policy, Class::Standard, tally) * f64::from(days) / 30.0;
    gigabytes(tally.bytes) * prices(policy, class).retrieval_gb + copy
}

/// The longest that S3 says a restore takes. `None` for a speed that the class lacks.
pub fn restore_minutes(class: Class, speed: Speed) -> Option<i64> {
    // Intelligent-Tiering is taken to be in the deeper of its two archive tiers.
    match (matches!(class, Class::DeepArchive | Class::IntelligentTiering), speed) {
        (false, Speed::Expedited) => Some(5),
        (false, Speed::Standard) => Some(5 * 60),
        (false, Speed::Bulk) | (true, Speed::Standard) => Some(12 * 60),
        (true, Speed::Bulk) => Some(48 * 60),
        (true, Speed::Expedited) => None,
    }
}
