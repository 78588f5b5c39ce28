//! How many S3 requests may be under way: half as many after a `SlowDown`, and slowly more again after that.

use std::sync::Arc;

use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use parking_lot::Mutex;
use tokio::sync::Notify;

const MOST: usize = 128;

#[derive(Debug)]
struct Window {
    limit: usize,
    running: usize,
    /// Requests that have ended since the limit last changed.
    ended: usize,
    /// Requests that were sent before the last halving. Their refusals are old news.
    stale: usize,
}

#[derive(Clone, Debug)]
pub struct Pace(Arc<(Mutex<Window>, Notify)>);

pub struct Turn<'a>(&'a Pace);

impl Default for Pace {
    fn default() -> Self {
        Self(Arc::new((Mutex::new(Window { limit: MOST, running: 0, ended: 0, stale: 0 }), Notify::new())))
    }
}

impl Pace {
    fn try_turn(&self) -> Option<Turn<'_>> {
        let mut window = self.0.0.lock();
        (window.running < window.limit).then(|| {
            window.running += 1;
            Turn(self)
        })
    }

    async fn turn(&self) -> Turn<'_> {
        loop {
            let freed = self.0.1.notified();
            if let Some(turn) = self.try_turn() {
                return turn;
            }
            freed.await;
        }
    }

    /// Sends a request when its turn comes. It is a task of its own, so a caller that is busy with something else
    /// cannot sit on a turn that it needs for that.
    pub async fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> lakesweep_core::Result<T> {
        let pace = self.clone();
        let task = tokio::spawn(async move {
            let _turn = pace.turn().await;
            request.await
        });
        Ok(task.await?)
    }

    pub fn slow_down(&self) {
        let mut window = self.0.0.lock();
        if window.stale == 0 {
            *window = Window {
                limit: (window.running.min(window.limit) / 2).max(1),
                ended: 0,
                stale: window.running,
                ..*window
            };
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut window = self.0.0.0.lock();
        window.running -= 1;
        if window.stale > 0 {
            window.stale -= 1;
        } else {
            window.ended += 1;
        }
        if window.ended >= window.limit {
            (window.limit, window.ended) = ((window.limit + 1).min(MOST), 0);
        }
        self.0.0.1.notify_waiters();
    }
}

/// Sees the refusals that the SDK retries by itself.
impl Intercept for Pace {
    fn name(&self) -> &'static str {
        "Pace"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.response().status().as_u16() == 503 {
            self.slow_down();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn burst(pace: &Pace) -> Vec<Turn<'_>> {
        std::iter::from_fn(|| pace.try_turn()).collect()
    }

    #[test]
    fn one_burst_of_refusals_halves_the_pace_once_and_success_restores_it() {
        let pace = Pace::default();
        let refused = burst(&pace);
        refused.iter().for_each(|_| pace.slow_down());
        drop(refused);
        let sizes: Vec<_> = (0..MOST).map(|_| burst(&pace).len()).collect();
        assert_eq!((sizes[0], sizes[1], sizes[MOST - 1]), (MOST / 2, MOST / 2 + 1, MOST));
    }

    #[test]
    fn the_pace_never_stops() {
        let pace = Pace::default();
        (0..20).for_each(|_| pace.slow_down());
        assert_eq!(burst(&pace).len(), 1);
    }
}
