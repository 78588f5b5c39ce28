//! Which snapshots and refs expire. A pure function.
//!
//! The rules are those of Iceberg's Java library, except that a snapshot's age counts from when it stopped being
//! current. Java counts from when it was made, and so expires the state that a quiet table had a minute ago.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use lakesweep_core::report::SnapshotKept;

use crate::metadata::{MAIN, Ref, Snapshot};

/// The history to keep, for branches that do not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub now_ms: i64,
    pub cutoff_ms: i64,
    pub keep_last: i64,
    pub max_ref_age_ms: Option<i64>,
}

impl Window {
    fn cutoff_of(&self, branch: &Ref) -> i64 {
        branch.max_snapshot_age_ms.map_or(self.cutoff_ms, |age| self.now_ms.saturating_sub(age))
    }
}

#[derive(Debug, Default)]
pub struct Expiry {
    pub snapshots: BTreeSet<i64>,
    pub refs: BTreeSet<String>,
    pub kept: HashMap<i64, SnapshotKept>,
}

pub fn decide(snapshots: &[Snapshot], refs: &BTreeMap<String, Ref>, window: &Window) -> Expiry {
    let by_id: HashMap<_, _> = snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
    let mut expiry = Expiry::default();
    let mut keep = |id: i64, why: SnapshotKept| {
        expiry.kept.entry(id).and_modify(|earlier| *earlier = why.min(*earlier)).or_insert(why);
    };
    let mut on_a_branch = HashSet::new();
    for (name, reference) in refs {
        let max_age = reference.max_ref_age_ms.or(window.max_ref_age_ms).filter(|_| name != MAIN);
        let fresh =
            |head: &&&Snapshot| max_age.is_none_or(|max| window.now_ms.saturating_sub(head.timestamp_ms) <= max);
        let Some(&head) = by_id.get(&reference.snapshot_id).filter(fresh) else {
            expiry.refs.insert(name.clone());
            continue;
        };
        if reference.is_tag() {
            keep(head.snapshot_id, SnapshotKept::Tag);
            continue;
        }
        keep(head.snapshot_id, if name == MAIN { SnapshotKept::Current } else { SnapshotKept::BranchHead });
        let cutoff_ms = window.cutoff_of(reference);
        let keep_last = reference.min_snapshots_to_keep.unwrap_or(window.keep_last);
        let parent = |child: &&Snapshot| by_id.get(&child.parent_snapshot_id?).copied();
        let (mut depth, mut child_ms) = (0, head.timestamp_ms);
        // The bound ends the walk if broken metadata has a cycle of parents.
        for snapshot in std::iter::successors(Some(head), parent).take(snapshots.len()) {
            on_a_branch.insert(snapshot.snapshot_id);
            // Another branch's age says nothing of how long a snapshot went on being current on `main`.
            let left_ms = if name == MAIN { snapshot.superseded_ms } else { child_ms.max(snapshot.timestamp_ms) };
            child_ms = snapshot.timestamp_ms;
            if left_ms >= cutoff_ms {
                keep(snapshot.snapshot_id, SnapshotKept::Young);
            } else if depth < keep_last {
                keep(snapshot.snapshot_id, SnapshotKept::KeepLast);
            }
            // One that only holds a mark shows the same rows as its parent, and must not push a real one out.
            depth += i64::from(!snapshot.summary.is_marks_only());
        }
    }
    let main_cutoff_ms = refs.get(MAIN).map_or(window.cutoff_ms, |main| window.cutoff_of(main));
    for snapshot in snapshots {
        // Staged and rolled-back snapshots are on no branch, and get the default age.
        let is_young_stray = snapshot.superseded_ms >= window.cutoff_ms && !on_a_branch.contains(&snapshot.snapshot_id);
        if is_young_stray || snapshot.left_main_ms >= Some(main_cutoff_ms) {
            keep(snapshot.snapshot_id, SnapshotKept::Young);
        }
    }
    expiry.snapshots = by_id.into_keys().filter(|id| !expiry.kept.contains_key(id)).collect();
    expiry
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use serde_json::json;

    use super::super::metadata::Metadata;
    use super::*;

    const WINDOW: Window = Window { now_ms: 100, cutoff_ms: 50, keep_last: 1, max_ref_age_ms: None };

    /// Snapshots from (parent, time); their ids count from 1. The log is of (id, time).
    fn history(entries: &[(i64, i64)], log: &[(i64, i64)]) -> Vec<Snapshot> {
        let snapshots: Vec<_> = (1..)
            .zip(entries)
            .map(|(id, (parent, time))| json!({"snapshot-id": id, "parent-snapshot-id": parent, "timestamp-ms": time}))
            .collect();
        let log: Vec<_> = log.iter().map(|(id, time)| json!({"snapshot-id": id, "timestamp-ms": time})).collect();
        let metadata = json!({
            "format-version": 2, "location": "/t", "last-updated-ms": 0, "snapshots": snapshots, "snapshot-log": log,
        });
        Metadata::parse(metadata.to_string().as_bytes()).unwrap().snapshots
    }

    fn tag(snapshot_id: i64, max_ref_age_ms: Option<i64>) -> Ref {
        Ref { snapshot_id, r#type: "tag".into(), max_ref_age_ms, ..Ref::default() }
    }

    fn expired(entries: &[(i64, i64)], refs: &[(&str, Ref)], window: Window) -> Vec<i64> {
        let refs = refs.iter().map(|(name, reference)| (name.to_string(), reference.clone())).collect();
        decide(&history(entries, &[]), &refs, &window).snapshots.into_iter().collect()
    }

    const OLD: [(i64, i64); 4] = [(0, 10), (1, 20), (2, 30), (3, 40)];

    #[test]
    fn the_head_counts_towards_keep_last() {
        assert_eq!(expired(&OLD, &[(MAIN, Ref::branch(4))], WINDOW), [1, 2, 3]);
        assert_eq!(expired(&OLD, &[(MAIN, Ref::branch(4))], Window { keep_last: 3, ..WINDOW }), [1]);
    }

    #[test]
    fn the_snapshot_that_was_current_at_the_cutoff_stays() {
        assert_eq!(expired(&[(0, 10), (1, 49), (2, 50), (3, 60)], &[(MAIN, Ref::branch(4))], WINDOW), [1]);
    }

    #[test]
    fn a_tagged_snapshot_outlives_the_cutoff_until_the_tag_ages() {
        assert_eq!(expired(&OLD, &[(MAIN, Ref::branch(4)), ("t", tag(2, Some(80)))], WINDOW), [1, 3]);
        assert_eq!(expired(&OLD, &[(MAIN, Ref::branch(4)), ("t", tag(2, Some(79)))], WINDOW), [1, 2, 3]);
    }

    #[test]
    fn main_never_ages_out() {
        assert_eq!(expired(&OLD, &[(MAIN, Ref::branch(4))], Window { max_ref_age_ms: Some(1), ..WINDOW }), [1, 2, 3]);
    }

    #[test]
    fn a_branch_keeps_by_its_own_settings() {
        let audit = Ref { min_snapshots_to_keep: Some(2), ..Ref::branch(2) };
        assert_eq!(expired(&OLD, &[(MAIN, Ref::branch(4)), ("audit", audit)], WINDOW), [3]);
    }

    #[test]
    fn a_rolled_back_snapshot_stays_while_it_is_young() {
        assert_eq!(expired(&[(0, 10), (1, 20), (2, 30), (1, 60)], &[(MAIN, Ref::branch(1))], WINDOW), [2, 3]);
    }

    #[test]
    fn an_old_snapshot_that_was_rolled_back_inside_the_window_stays() {
        let snapshots = history(&OLD, &[(1, 10), (2, 20), (3, 30), (4, 40), (2, 90)]);
        let refs = [(MAIN.to_owned(), Ref::branch(2))].into();
        assert_eq!(decide(&snapshots, &refs, &WINDOW).snapshots, [1, 3].into());
    }

    #[test]
    fn a_branchs_long_age_does_not_count_from_when_main_moved_on() {
        let branch = Ref { max_snapshot_age_ms: Some(70), ..Ref::branch(3) };
        let entries = [(0, 10), (1, 20), (2, 35), (1, 40)];
        assert_eq!(expired(&entries, &[(MAIN, Ref::branch(4)), ("b", branch)], WINDOW), [1]);
    }

    #[test]
    fn a_branchs_short_age_does_not_take_what_main_showed_inside_the_window() {
        let snapshots = history(&OLD, &[(1, 10), (2, 20), (3, 30), (1, 90)]);
        let branch = Ref { max_snapshot_age_ms: Some(1), ..Ref::branch(4) };
        let refs = [(MAIN.to_owned(), Ref::branch(1)), ("b".to_owned(), branch)].into();
        assert_eq!(decide(&snapshots, &refs, &WINDOW).snapshots, [2].into());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Parents are arbitrary, so cycles and dangling parents occur.
        #[test]
        fn refs_survive_and_a_longer_window_never_expires_more(
            entries in prop::collection::vec((0..12i64, 0..100i64), 3..12),
            cutoff_ms in 0..100i64,
            keep_last in 1..5i64,
        ) {
            let refs = [(MAIN, Ref::branch(1)), ("b", Ref::branch(2)), ("t", tag(3, None))];
            let short = expired(&entries, &refs, Window { cutoff_ms, keep_last, ..WINDOW });
            let long = expired(&entries, &refs, Window { cutoff_ms: cutoff_ms / 2, keep_last: keep_last + 1, ..WINDOW });
            prop_assert!(short.iter().all(|id| *id > 3));
            prop_assert!(long.iter().all(|id| short.contains(id)));
        }
    }
}
