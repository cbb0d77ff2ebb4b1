//! A thread that can be asked to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Expressions are evaluated, and plans dropped, by recursion.
const STACK_BYTES: usize = 16 << 20;

/// Dropping it asks the thread to stop, without waiting.
pub(crate) struct Worker {
    stop: Stop,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Default)]
pub(crate) struct Stop(pub(crate) Arc<AtomicBool>);

impl Worker {
    pub(crate) fn spawn(name: String, work: impl FnOnce(&Stop) + Send + 'static) -> std::io::Result<Self> {
        let stop = Stop::default();
        let seen = stop.clone();
        let thread = thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(move || work(&seen))?;
        Ok(Self { stop, thread: Some(thread) })
    }

    pub(crate) fn ask_to_stop(&self) {
        self.stop.0.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop.is_asked()
    }

    pub(crate) fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    /// Stops them all at once, and waits for each.
    pub(crate) fn stop_all(workers: impl IntoIterator<Item = Self>) {
        let workers: Vec<_> = workers.into_iter().inspect(Self::ask_to_stop).collect();
        for thread in workers.into_iter().filter_map(|mut worker| worker.thread.take()) {
            // A panic has been printed already.
            let _ = thread.join();
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.ask_to_stop();
    }
}

impl Stop {
    pub(crate) fn is_asked(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Ends early if a stop is asked for.
    pub(crate) fn sleep(&self, duration: Duration) {
        let end = Instant::now() + duration;
        while !self.is_asked() && Instant::now() < end {
            thread::park_timeout(end.saturating_duration_since(Instant::now()));
        }
    }

    /// Repeats `attempt` until a stop is asked for, and waits longer after each quick failure.
    pub(crate) fn retry(&self, mut attempt: impl FnMut() -> anyhow::Result<()>, mut report: impl FnMut(String)) {
        const SHORTEST: Duration = Duration::from_millis(100);
        const LONGEST: Duration = Duration::from_secs(5);
        let mut pause = SHORTEST;
        while !self.is_asked() {
            let started = Instant::now();
            // A broken invariant in one job must not take the node's other jobs down.
            let failure = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut attempt)) {
                Ok(Ok(())) => continue,
                Ok(Err(_)) if self.is_asked() => break,
                Ok(Err(error)) => format!("{error:#}"),
                Err(_) => "an internal error, which the log describes".into(),
            };
            report(failure);
            pause = if started.elapsed() > 2 * LONGEST { SHORTEST } else { (2 * pause).min(LONGEST) };
            self.sleep(pause);
        }
    }
}

/// Wakes the calling thread from `thread::park`.
pub(crate) fn waker() -> impl Fn() + Send + Sync + 'static {
    let thread = thread::current();
    move || thread.unpark()
}
