//! Bounds how many requests do one sort of blocking work at once, and so the memory and the threads that it takes.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};

#[derive(Clone)]
pub(super) struct Turns(Arc<Semaphore>);

impl Turns {
    pub(super) fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    /// The turn lasts as long as the work, even if nobody waits for it any more.
    pub(super) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        // A task of its own takes the turn. A stream that its client has stopped reading would sit on it.
        let (turns, mut task) = (self.0.clone(), JoinSet::new());
        task.spawn(async move {
            let turn = turns.acquire_owned().await?;
            Ok(spawn_blocking(move || (work(), turn).0).await?)
        });
        task.join_next().await.expect("a task was spawned")?
    }
}
