//! Bounds how many requests do one sort of blocking work at once, and so the memory and the threads that it takes.

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

#[derive(Clone)]
pub(super) struct Turns {
    turns: Arc<Semaphore>,
    threads: Arc<Threads>,
}

/// A pool of its own. What another thread frees goes back to the thread that made it, and is reused only there, so
/// results made on any of the common pool's threads would pile up on all of them.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Turns {
    pub(super) fn new(count: usize) -> Self {
        let pool = Builder::new_current_thread().max_blocking_threads(count).build().expect("it opens nothing");
        Self { turns: Arc::new(Semaphore::new(count)), threads: Arc::new(Threads(Some(pool))) }
    }

    /// The turn lasts as long as the work, even if nobody waits for it any more.
    pub(super) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        // A task of its own takes the turn. A stream that its client has stopped reading would sit on it.
        let (Self { turns, threads }, mut task) = (self.clone(), JoinSet::new());
        task.spawn(async move {
            let turn = turns.acquire_owned().await?;
            let (pool, common) = (threads.0.as_ref().expect("only a drop takes it"), Handle::current());
            let done = pool.spawn_blocking(move || {
                let _held = (common.enter(), turn);
                work()
            });
            Ok(done.await?)
        });
        task.join_next().await.expect("a task was spawned")?
    }
}
