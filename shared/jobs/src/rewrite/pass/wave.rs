//! Runs the jobs of one commit side by side.

use std::collections::VecDeque;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use lakesweep_core::workers::{compute, compute_small, cores};
use lakesweep_core::{Deadline, Error};
use lakesweep_rows::{Budget, Job, Replacement, Shape};

use crate::rewrite::groups::Group;

/// A commit takes groups until it has this many files or bytes. Losing it to a writer wastes no more.
const COMMIT_FILES: usize = 2000;
const COMMIT_BYTES: u64 = 4 << 30;

/// Runs as many groups as one commit takes. After an error no more are begun, and those under way are finished.
pub async fn wave(
    groups: &mut VecDeque<Group>,
    (budget, shape): (Budget, &Shape),
    deadline: Deadline,
    job: impl Fn(Group) -> Job,
) -> (Vec<Replacement>, Option<Error>) {
    let (mut encoding, mut storing) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut done, mut error, mut files, mut bytes) = (Vec::new(), None, 0, 0);
    let workers = budget.workers_for(shape, groups.iter().all(Group::is_small));
    loop {
        while encoding.len() < workers
            && storing.len() <= workers
            && error.is_none()
            && (files == 0 || (files < COMMIT_FILES && bytes < COMMIT_BYTES && !deadline.passed()))
            && let Some(group) = groups.pop_front()
        {
            files += group.inputs.len();
            bytes += group.bytes();
            let work = job(group).encode();
            encoding.push(if workers > cores() {
                compute_small(work).left_future()
            } else {
                compute(work).right_future()
            });
        }
        let step = tokio::select! {
            biased;
            Some(encoded) = encoding.next() => encoded.map(|encoded| storing.push(encoded.store())),
            Some(stored) = storing.next() => stored.map(|replacement| done.push(replacement)),
            else => return (done, error),
        };
        error = error.or(step.err());
    }
}
