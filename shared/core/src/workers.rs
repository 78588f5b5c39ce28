//! Work that keeps a core or a disk busy.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock, Mutex, mpsc};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use crate::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

static DECODERS: LazyLock<Pool> = LazyLock::new(|| Pool::new(cores()));
/// More than the cores, for work that often waits for storage.
static WAITERS: LazyLock<Pool> = LazyLock::new(|| Pool::new(3 * cores()));

/// Threads that take their next job themselves. Waking one for each job would leave the cores idle between small ones.
struct Pool(mpsc::Sender<Job>);

impl Pool {
    fn new(threads: usize) -> Self {
        let (sender, receiver) = mpsc::channel::<Job>();
        let receiver = Arc::new(Mutex::new(receiver));
        for receiver in std::iter::repeat_n(receiver, threads) {
            std::thread::spawn(move || std::iter::from_fn(|| receiver.lock().ok()?.recv().ok()).for_each(|job| job()));
        }
        Self(sender)
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let job = move || drop(answer.send(catch_unwind(AssertUnwindSafe(work))));
        self.0.send(Box::new(job)).ok();
        match answered.await.map_err(|error| Error::request("reach a worker thread", error.to_string()))? {
            Ok(result) => Ok(result),
            // A library may panic on a damaged file. That fails its table, as the panic of any task does.
            Err(panic) => Ok(tokio::spawn(async { resume_unwind(panic) }).await?),
        }
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The memory that this process may use, if it has been told.
pub fn memory_mb() -> Option<u64> {
    let names = ["LAKESWEEP_MEMORY_MB", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE"];
    names.into_iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

/// The runtime of every binary. Local file access blocks, and more threads than this only cost memory.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().max_blocking_threads(2 * cores() + 2).enable_all().build()
}

/// A runtime of one thread does everything in order, so that a simulation on it can be replayed.
fn is_single_threaded() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread
}

/// Runs `work` off the threads that serve requests, and no more at a time than there are cores.
pub async fn decode<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if is_single_threaded() { work() } else { DECODERS.run(work).await? }
}

/// Runs local deletions off the runtime's blocking threads, so that the journal's reads and writes never queue behind them.
pub async fn unlink<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if is_single_threaded() { Ok(work()) } else { WAITERS.run(work).await }
}

async fn compute_on<T: Send + 'static>(
    pool: &LazyLock<Pool>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    if is_single_threaded() {
        return work.await;
    }
    let runtime = Handle::current();
    pool.run(move || runtime.block_on(work)).await?
}

/// [`decode`] for work that reads and writes as it goes. It must not call [`decode`] itself.
pub async fn compute<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    compute_on(&DECODERS, work).await
}

/// [`compute`] for small files, where one piece of work can use a core while another waits for its requests.
pub async fn compute_small<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    compute_on(&WAITERS, work).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_panic_is_an_error_and_costs_no_thread() {
        for _ in 0..=cores() {
            let result = decode::<()>(|| resume_unwind(Box::new("a damaged page"))).await;
            assert!(result.unwrap_err().to_string().contains("a damaged page"));
        }
        assert_eq!(decode(|| Ok(7)).await.unwrap(), 7);
    }
}
