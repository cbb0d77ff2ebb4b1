//! Carries committed changes from shards to a client that follows a view. A slow client never slows a shard.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use trift_dataflow::Keyspace;

/// A client that is further behind is cut off, and must start again from the current rows.
const MAX_BEHIND_BYTES: usize = 64 << 20;

/// One entry's value before and after a commit.
pub(crate) struct Update {
    pub(crate) before: Option<Vec<u8>>,
    pub(crate) after: Option<Vec<u8>>,
}

enum Event {
    Commit(Arc<Vec<Update>>),
    End(&'static str),
}

/// A shard's end of a subscription. Dropping it ends the whole subscription, which would otherwise miss that shard.
pub(crate) struct Follower {
    pub(super) keyspace: Keyspace,
    events: UnboundedSender<Event>,
    behind_bytes: Arc<AtomicUsize>,
}

pub(crate) struct Subscription {
    events: UnboundedReceiver<Event>,
    behind_bytes: Arc<AtomicUsize>,
}

/// A subscription to one keyspace, and its end for each of `shards` shards.
pub(crate) fn subscription(keyspace: Keyspace, shards: usize) -> (Subscription, Vec<Follower>) {
    let ((sender, events), behind_bytes) = (unbounded_channel(), Arc::new(AtomicUsize::new(0)));
    let followers =
        (0..shards).map(|_| Follower { keyspace, events: sender.clone(), behind_bytes: behind_bytes.clone() });
    let followers = followers.collect();
    (Subscription { events, behind_bytes }, followers)
}

impl Follower {
    pub(super) fn is_gone(&self) -> bool {
        self.events.is_closed()
    }

    /// Gives false once the follower should be dropped.
    pub(super) fn send(&self, updates: &Arc<Vec<Update>>) -> bool {
        if self.behind_bytes.fetch_add(bytes(updates), Ordering::Relaxed) > MAX_BEHIND_BYTES {
            let _ = self.events.send(Event::End("the client fell too far behind"));
            return false;
        }
        self.events.send(Event::Commit(updates.clone())).is_ok()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.events.send(Event::End("a shard of the job stopped"));
    }
}

impl Subscription {
    /// The next commit of any shard, or why there will be no more.
    pub(crate) async fn next(&mut self) -> Result<Arc<Vec<Update>>, &'static str> {
        match self.events.recv().await {
            Some(Event::Commit(updates)) => {
                self.behind_bytes.fetch_sub(bytes(&updates), Ordering::Relaxed);
                Ok(updates)
            }
            Some(Event::End(reason)) => Err(reason),
            None => Err("the job stopped"),
        }
    }
}

fn bytes(updates: &[Update]) -> usize {
    let len = |value: &Option<Vec<u8>>| value.as_ref().map_or(0, Vec::len);
    size_of_val(updates) + updates.iter().map(|update| len(&update.before) + len(&update.after)).sum::<usize>()
}
