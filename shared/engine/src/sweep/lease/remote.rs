//! A lease on S3 is a small object that its holder keeps writing again, each time only if nobody else has.
//!
//! Whoever finds it taken watches it. If it changes, the holder is alive; if it stays as it is for [`LAPSE`], the holder
//! is dead or stalled. So two machines' clocks need not agree. A holder acts only within [`TRUSTED`] of a renewal.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use lakesweep_core::storage::Conditional;
use lakesweep_core::{Error, Location, Result, clock};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::Attempt;
use crate::State;
use crate::state::{Format, encode, versioned};

const RENEWAL: Duration = Duration::from_secs(4);
const TRUSTED: Duration = Duration::from_secs(8);
const LAPSE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(1);
/// A lease that was last renewed so long ago by our clock is not watched at all.
const LONG_DEAD_MS: i64 = 300_000;
/// How often a write that loses to another is tried again.
const RACES: usize = 5;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    /// `None` once it has been released.
    run: Option<String>,
    renewed: Timestamp,
    /// Makes each write differ, and with it the ETag.
    nonce: String,
}

/// By the clock that never jumps, and by the one that also runs while the machine sleeps.
type Moment = (Instant, Timestamp);

fn now() -> Moment {
    (Instant::now(), clock::now())
}

/// The last write of ours that is known to have landed.
struct Renewal {
    etag: String,
    sent: Moment,
}

struct Holder {
    state: State,
    at: Location,
    run: String,
    /// `None` once the lease is another's.
    last: Mutex<Option<Renewal>>,
}

pub struct RemoteLease {
    holder: Arc<Holder>,
    heartbeat: JoinHandle<()>,
}

impl Renewal {
    fn age(&self) -> Duration {
        let by_calendar = Duration::try_from(clock::now().duration_since(self.sent.1)).unwrap_or_default();
        self.sent.0.elapsed().max(by_calendar)
    }
}

impl Holder {
    fn storage(&self) -> Result<&dyn Conditional> {
        self.state.storage().conditional().ok_or_else(|| Error::Failed("this storage cannot hold a lease".into()))
    }

    /// A record that makes no sense is nobody's.
    async fn read(&self) -> Result<(Record, Option<String>)> {
        let (body, etag) = self.storage()?.get_with_etag(&self.at).await?.unzip();
        Ok((body.and_then(|body| serde_json::from_slice(&body).ok()).unwrap_or_default(), etag))
    }

    async fn write(&self, run: Option<&str>, etag: Option<&str>) -> Result<Option<Renewal>> {
        let sent = now();
        let record = Record { run: run.map(str::to_owned), renewed: sent.1, nonce: clock::new_id().to_string() };
        let etag = self
            .storage()?
            .put_if(&self.at, encode(&versioned(Format::Work, record))?.into(), etag, &Default::default())
            .await?;
        Ok(etag.map(|etag| Renewal { etag, sent }))
    }

    /// Writes for as long as the lease is ours. A write whose reply was lost has changed the ETag, but not the run.
    /// `looked` is when `etag` was asked for, if it comes from a read.
    async fn write_if_ours(
        &self,
        run: Option<&str>,
        etag: &str,
        mut looked: Option<Moment>,
    ) -> Result<Option<Renewal>> {
        let mut etag = Some(etag.to_owned());
        for _ in 0..RACES {
            if let Some(renewal) = self.write(run, etag.as_deref()).await? {
                return Ok(Some(renewal));
            }
            let asked = now();
            let (record, current) = self.read().await?;
            if record.run.as_ref() != Some(&self.run) {
                return Ok(None);
            }
            // The tasks of a run share its lease, and one of them has renewed it since we looked.
            if let Some(sent) = looked.filter(|_| run.is_some() && current != etag) {
                return Ok(current.map(|etag| Renewal { etag, sent }));
            }
            (etag, looked) = (current, Some(asked));
        }
        Err(self.contended())
    }

    fn contended(&self) -> Error {
        Error::request(format!("write {}", self.at), "it kept changing")
    }

    /// Whether the lease is still ours, by a renewal that is younger than `age`.
    async fn renew_if_older_than(&self, age: Duration) -> Result<bool> {
        let mut last = self.last.lock().await;
        if let Some(renewal) = last.as_ref().filter(|renewal| renewal.age() >= age) {
            *last = self.write_if_ours(Some(&self.run), &renewal.etag, None).await?;
        }
        Ok(last.is_some())
    }

    async fn acquire(&self) -> Result<Attempt<Renewal>> {
        let (mut watched, mut races) = (None::<(Option<String>, Instant)>, 0);
        while races < RACES {
            let asked = now();
            let (record, etag) = self.read().await?;
            // A function's next invocation goes on with the lease of its run.
            if let Some(etag) = etag.as_ref().filter(|_| record.run.as_ref() == Some(&self.run)) {
                match self.write_if_ours(Some(&self.run), etag, Some(asked)).await? {
                    Some(lease) => return Ok(Attempt::Taken { lease, abandoned: false }),
                    None => races += 1,
                }
                continue;
            }
            let other = record.run;
            let is_long_dead = clock::now().as_millisecond() - record.renewed.as_millisecond() > LONG_DEAD_MS;
            if let Some(run) = other.clone().filter(|_| !is_long_dead) {
                let (first, since) = watched.get_or_insert_with(|| (etag.clone(), Instant::now()));
                if *first != etag {
                    return Ok(Attempt::Busy(run));
                }
                if since.elapsed() < LAPSE {
                    sleep(POLL).await;
                    continue;
                }
            }
            match self.write(Some(&self.run), etag.as_deref()).await? {
                Some(lease) => return Ok(Attempt::Taken { lease, abandoned: other.is_some() }),
                None => races += 1,
            }
        }
        Err(self.contended())
    }
}

impl RemoteLease {
    pub(super) async fn take(state: &State, at: Location, run: &str) -> Result<Attempt<Self>> {
        let mut holder = Holder { state: state.clone(), at, run: run.to_owned(), last: Mutex::default() };
        let (renewal, abandoned) = match holder.acquire().await? {
            Attempt::Taken { lease, abandoned } => (lease, abandoned),
            Attempt::Busy(run) => return Ok(Attempt::Busy(run)),
        };
        *holder.last.get_mut() = Some(renewal);
        let holder = Arc::new(holder);
        let beating = holder.clone();
        let heartbeat = tokio::spawn(async move {
            // After a failure the next beat tries again, and `confirm` sees to it that nothing is done in between.
            while !matches!(beating.renew_if_older_than(RENEWAL).await, Ok(false)) {
                sleep(POLL).await;
            }
        });
        Ok(Attempt::Taken { lease: Self { holder, heartbeat }, abandoned })
    }

    pub(super) async fn confirm(&self) -> Result<()> {
        if self.holder.renew_if_older_than(TRUSTED).await? {
            return Ok(());
        }
        Err(Error::Failed("this run stalled, and another has taken the table over".into()))
    }

    pub(super) async fn release(&self) -> Result<()> {
        let last = self.holder.last.lock().await.take();
        match last {
            Some(renewal) => self.holder.write_if_ours(None, &renewal.etag, None).await.map(drop),
            None => Ok(()),
        }
    }
}

impl Drop for RemoteLease {
    fn drop(&mut self) {
        self.heartbeat.abort();
    }
}
