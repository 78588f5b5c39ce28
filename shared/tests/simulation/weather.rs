//! How badly storage and the catalog behave during one round. Each figure is a chance, in percent, for one call.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub failed_reads: u8,
    pub failed_writes: u8,
    /// A commit is one call among many, and the one whose failure is hardest to get right.
    pub failed_commits: u8,
    /// For each key of a delete, and each partition of a drop.
    pub failed_keys: u8,
    pub cut_manifests: u8,
    pub short_pages: u8,
    /// A call takes seconds, which lets another run overtake.
    pub stalls: u8,
    pub writer: u8,
    /// Not a chance, but how many more times it may act. A writer that commits faster than pages are listed never
    /// lets a listing of its log end.
    pub writer_acts: u8,
}

/// What befalls one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    CrashAt(u64),
    /// Soon after so many calls it stands still, perhaps until its lease has lapsed, and then goes on.
    FreezeAfter(u64),
}

impl Mishap {
    pub fn random(rng: &mut Rng) -> Option<Self> {
        match rng.u8(..6) {
            0 | 1 => Some(Self::CrashAt(rng.u64(1..70))),
            2 => Some(Self::FreezeAfter(rng.u64(1..70))),
            _ => None,
        }
    }
}

/// What becomes of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Served,
    /// It fails, and has no effect.
    Throttled,
    /// It takes effect, and fails.
    ReplyLost,
    /// It takes effect, and the caller gets the answer to a retry.
    SentTwice,
    /// It takes effect, and the process dies.
    Crash,
}

impl Weather {
    /// Each trouble is absent from half the rounds. With all of them at once, few runs would get as far as deleting.
    pub fn random(rng: &mut Rng) -> Self {
        let mut up_to = |most: u8| if rng.bool() { rng.u8(1..=most) } else { 0 };
        Self {
            failed_reads: up_to(3),
            failed_writes: up_to(15),
            failed_commits: up_to(100),
            failed_keys: up_to(30),
            cut_manifests: up_to(4),
            short_pages: up_to(100),
            stalls: up_to(10),
            writer: up_to(20) + up_to(5),
            writer_acts: 12,
        }
    }
}
