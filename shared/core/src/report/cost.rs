//! What a run itself costs, at the list prices of us-east-1 and with no free tier.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{add_all, rounded};

const PER_INVOCATION: f64 = 0.2e-6;
const PER_GB_SECOND: f64 = if cfg!(target_arch = "aarch64") { 13.3334e-6 } else { 16.6667e-6 };
const PER_TRANSITION: f64 = 25e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    S3Read,
    S3Write,
    S3List,
    S3Delete,
    Glue,
    Athena,
    States,
    S3Tables,
}

static SENT: Mutex<BTreeMap<Request, u64>> = Mutex::new(BTreeMap::new());

impl Request {
    /// Notes that this process has sent one.
    pub fn count(self) {
        *SENT.lock().entry(self).or_default() += 1;
    }

    /// Athena bills the bytes that a query scans, which this estimate leaves out.
    fn price(self) -> f64 {
        match self {
            Self::S3Read | Self::S3Tables => 0.4e-6,
            Self::S3Write | Self::S3List => 5e-6,
            Self::Glue => 1e-6,
            Self::S3Delete | Self::Athena | Self::States => 0.0,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub requests: BTreeMap<Request, u64>,
    pub invocations: u64,
    pub lambda_gb_seconds: f64,
    pub transitions: u64,
    pub dollars: f64,
}

impl Cost {
    /// The requests that this process has sent since they were last counted.
    pub fn of_requests() -> Self {
        let mut cost = Self::default();
        cost.add(Self { requests: std::mem::take(&mut SENT.lock()), ..Self::default() });
        cost
    }

    /// An invocation that began at `began` and is about to end, and the transitions that go with it.
    pub fn of_invocation(began: Instant, transitions: u64) -> Self {
        let gigabytes = crate::workers::memory_mb().unwrap_or(0) as f64 / 1024.0;
        let mut cost = Self::of_requests();
        cost.add(Self {
            invocations: 1,
            lambda_gb_seconds: began.elapsed().as_secs_f64() * gigabytes,
            transitions,
            ..Self::default()
        });
        cost
    }

    pub fn add(&mut self, other: Self) {
        add_all(&mut self.requests, other.requests);
        self.invocations += other.invocations;
        self.transitions += other.transitions;
        self.lambda_gb_seconds = rounded(self.lambda_gb_seconds + other.lambda_gb_seconds);
        let requests = self.requests.iter().fold(0.0, |sum, (kind, count)| sum + kind.price() * *count as f64);
        let lambda = self.invocations as f64 * PER_INVOCATION + self.lambda_gb_seconds * PER_GB_SECOND;
        self.dollars = rounded(requests + lambda + self.transitions as f64 * PER_TRANSITION);
    }
}
