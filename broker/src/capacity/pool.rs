//! Amounts that are handed out in the order of asking.

use std::ops::Index;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What is shared: bytes for the first three, and turns for the rest.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Requests,
    /// A few of these would otherwise hold up all producers.
    LargeRequests,
    Responses,
    Reads,
    Decompressions,
}

pub(super) const KINDS: [Kind; 5] =
    [Kind::Requests, Kind::LargeRequests, Kind::Responses, Kind::Reads, Kind::Decompressions];

/// Tells whether any clone of it is alive.
#[derive(Clone, Default)]
pub(crate) struct Presence(Arc<()>);

impl Presence {
    pub(super) fn any(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

pub(super) struct Pool {
    pub(super) size: usize,
    pub(super) waiters: Presence,
    free: Arc<Semaphore>,
}

impl Pool {
    pub(super) fn new(size: usize) -> Self {
        let size = size.min(u32::MAX as usize).min(Semaphore::MAX_PERMITS);
        Self { size, waiters: Presence::default(), free: Arc::new(Semaphore::new(size)) }
    }

    /// Nothing is free while anyone waits.
    pub(super) fn free(&self) -> usize {
        self.free.available_permits()
    }

    pub(super) fn try_take(&self, amount: usize) -> Option<OwnedSemaphorePermit> {
        (amount <= self.size).then(|| Arc::clone(&self.free).try_acquire_many_owned(amount as u32).ok())?
    }

    /// `amount` must be at most the size.
    pub(super) async fn take(&self, amount: usize) -> OwnedSemaphorePermit {
        if let Some(permit) = self.try_take(amount) {
            return permit;
        }
        let _waiting = self.waiters.clone();
        Arc::clone(&self.free).acquire_many_owned(amount as u32).await.expect("a pool is never closed")
    }
}

/// One of each kind.
pub(super) struct Pools([Pool; KINDS.len()]);

impl Pools {
    pub(super) fn new(size: impl Fn(Kind) -> usize) -> Self {
        Self(KINDS.map(|kind| Pool::new(size(kind))))
    }
}

impl Index<Kind> for Pools {
    type Output = Pool;

    fn index(&self, kind: Kind) -> &Pool {
        &self.0[kind as usize]
    }
}

/// What a connection has taken, until this is dropped.
pub(crate) enum Share {
    Own {
        _permit: OwnedSemaphorePermit,
    },
    /// The same amount from its address's pool and from the node's.
    Common {
        permits: [OwnedSemaphorePermit; 2],
        _holder: Presence,
    },
}

impl Share {
    /// How much of it others could use.
    pub(crate) fn common(&self) -> usize {
        match self {
            Self::Own { .. } => 0,
            Self::Common { permits, .. } => permits[0].num_permits(),
        }
    }
}
