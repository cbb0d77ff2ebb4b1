//! Carries committed changes from shards to a client that follows a view. A slow client never slows a shard.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use trift_dataflow::Keyspace;

/// A client that is further behind is cut off, and must start again from the current rows.
const MAX_BEHIND_BYTES: usize = 64 << 20;
/// Followers share the updates, but each renders its own copy of a piece.
const PIECE_BYTES: usize = 256 << 10;

/// One entry's value before and after a commit.
pub(crate) struct Update {
    pub(crate) before: Option<Vec<u8>>,
    pub(crate) after: Option<Vec<u8>>,
}

/// Some of a commit's updates.
pub(super) type Piece = Arc<Vec<Update>>;

#[derive(Default)]
struct Line {
    backlog: Mutex<Backlog>,
    news: Notify,
}

#[derive(Default)]
struct Backlog {
    pieces: VecDeque<Piece>,
    bytes: usize,
    /// Why no piece will follow these.
    end: Option<&'static str>,
}

/// A shard's end of a subscription. Dropping it ends the whole subscription, which would otherwise miss that shard.
pub(crate) struct Follower {
    pub(super) keyspace: Keyspace,
    line: Weak<Line>,
}

pub(crate) struct Subscription(Arc<Line>);

/// A subscription to one keyspace, and its end for each of `shards` shards.
pub(crate) fn subscription(keyspace: Keyspace, shards: usize) -> (Subscription, Vec<Follower>) {
    let line = Arc::new(Line::default());
    line.backlog.lock().end = (shards == 0).then_some("the job stopped");
    let followers = (0..shards).map(|_| Follower { keyspace, line: Arc::downgrade(&line) }).collect();
    (Subscription(line), followers)
}

pub(super) fn in_pieces(updates: Vec<Update>) -> Vec<Piece> {
    let (mut pieces, mut piece, mut piece_bytes) = (Vec::new(), Vec::new(), 0);
    for update in updates {
        piece_bytes += bytes(std::slice::from_ref(&update));
        piece.push(update);
        if piece_bytes >= PIECE_BYTES {
            pieces.push(Arc::new(std::mem::take(&mut piece)));
            piece_bytes = 0;
        }
    }
    pieces.extend((!piece.is_empty()).then(|| Arc::new(piece)));
    pieces
}

impl Follower {
    pub(super) fn is_gone(&self) -> bool {
        self.line.strong_count() == 0
    }

    /// Takes one commit. Gives false once the follower should be dropped.
    pub(super) fn send(&self, pieces: &[Piece]) -> bool {
        let Some(line) = self.line.upgrade() else { return false };
        let mut backlog = line.backlog.lock();
        if backlog.bytes > MAX_BEHIND_BYTES {
            // A client that does not read would keep it all.
            *backlog = Backlog { end: Some("the client fell too far behind"), ..Backlog::default() };
        } else if backlog.end.is_none() {
            backlog.bytes += pieces.iter().map(|piece| bytes(piece)).sum::<usize>();
            backlog.pieces.extend(pieces.iter().cloned());
        }
        line.news.notify_one();
        backlog.end.is_none()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(line) = self.line.upgrade() {
            line.backlog.lock().end.get_or_insert("a shard of the job stopped");
            line.news.notify_one();
        }
    }
}

impl Subscription {
    /// The next updates of any shard, or why there will be no more.
    pub(crate) async fn next(&mut self) -> Result<Arc<Vec<Update>>, &'static str> {
        loop {
            if let Some(next) = self.0.backlog.lock().take() {
                return next;
            }
            self.0.news.notified().await;
        }
    }
}

impl Backlog {
    fn take(&mut self) -> Option<Result<Piece, &'static str>> {
        let piece = self.pieces.pop_front().inspect(|piece| self.bytes -= bytes(piece));
        piece.map(Ok).or(self.end.map(Err))
    }
}

fn bytes(updates: &[Update]) -> usize {
    let len = |value: &Option<Vec<u8>>| value.as_ref().map_or(0, Vec::len);
    size_of_val(updates) + updates.iter().map(|update| len(&update.before) + len(&update.after)).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_is_cut_off_holds_nothing_and_is_told_at_once() {
        let (mut subscription, followers) = subscription(Keyspace::keyed(trift_dataflow::OperatorId(1)), 1);
        let commit = in_pieces((0..4).map(|_| Update { before: None, after: Some(vec![0; PIECE_BYTES]) }).collect());
        assert_eq!(commit.len(), 4);
        assert_eq!((0..100).take_while(|_| followers[0].send(&commit)).count(), 64);
        assert_eq!(Arc::strong_count(&commit[0]), 1);
        assert_eq!(futures::executor::block_on(subscription.next()).err(), Some("the client fell too far behind"));
    }
}
