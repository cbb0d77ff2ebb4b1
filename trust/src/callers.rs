//! The connections of one HTTP port, and which of them must go when places or memory run out.
//!
//! Only a connection that waits for its client is closed for others' sake, and the longest silent goes first. So a
//! flood of silent or slow clients displaces its own kind, and a health check still gets in.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 4096;
/// Requests that have not been answered, and answers that have not been sent.
const MAX_HELD_BYTES: usize = 256 << 20;
/// A connection that holds no more is not closed for its memory.
const OWN_BYTES: usize = 4 << 10;
/// How long a client may leave the port waiting for the next byte to be sent or read.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Callers(Arc<Mutex<Table>>);

struct Table {
    rows: HashMap<u64, Row>,
    admitted: u64,
    held_bytes: usize,
    max_connections: usize,
    max_held_bytes: usize,
}

struct Row {
    activity: Activity,
    changed: Instant,
    closed: CancellationToken,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Activity {
    /// From the end of a request to the end of its answer.
    pub(crate) is_served: bool,
    /// The client takes no more of the answer for now.
    pub(crate) is_blocked: bool,
    pub(crate) unanswered_bytes: usize,
    pub(crate) unsent_bytes: usize,
    pub(crate) passed_bytes: u64,
}

impl Activity {
    fn awaits_client(&self) -> bool {
        !self.is_served || self.is_blocked
    }

    fn held_bytes(&self) -> usize {
        self.unanswered_bytes + self.unsent_bytes
    }
}

/// One connection's place, which is given up with the last reference to it.
pub(crate) struct Caller {
    callers: Callers,
    number: u64,
    closed: CancellationToken,
}

impl Callers {
    pub(crate) fn new() -> Self {
        let share = trift_config::memory::available().map_or(usize::MAX, |bytes| bytes / 8);
        Self::within(MAX_CONNECTIONS, MAX_HELD_BYTES.min(share))
    }

    pub(crate) fn within(max_connections: usize, max_held_bytes: usize) -> Self {
        let table = Table { rows: HashMap::new(), admitted: 0, held_bytes: 0, max_connections, max_held_bytes };
        Self(Arc::new(Mutex::new(table)))
    }

    /// `None` if every place is taken by a request that is being served.
    pub(crate) fn admit(&self) -> Option<Arc<Caller>> {
        let mut table = self.table();
        if table.rows.len() >= table.max_connections && !table.close_longest_silent(0) {
            return None;
        }
        table.admitted += 1;
        let (number, closed) = (table.admitted, CancellationToken::new());
        table
            .rows
            .insert(number, Row { activity: Activity::default(), changed: Instant::now(), closed: closed.clone() });
        Some(Arc::new(Caller { callers: self.clone(), number, closed }))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn close_longest_silent(&mut self, least_bytes: usize) -> bool {
        let waiting = self.rows.iter().filter(|(_, row)| row.activity.awaits_client());
        let holding = waiting.filter(|(_, row)| row.activity.held_bytes() >= least_bytes);
        let found = holding.map(|(&number, row)| (row.changed, number)).min();
        found.map(|(_, number)| self.close(number)).is_some()
    }

    fn close(&mut self, number: u64) {
        if let Some(row) = self.rows.remove(&number) {
            self.held_bytes -= row.activity.held_bytes();
            row.closed.cancel();
        }
    }
}

impl Caller {
    pub(crate) fn note(&self, change: impl FnOnce(&mut Activity)) {
        let mut table = self.callers.table();
        let Some(row) = table.rows.get_mut(&self.number) else { return };
        let before = row.activity;
        change(&mut row.activity);
        let after = row.activity;
        if after.passed_bytes != before.passed_bytes || after.awaits_client() != before.awaits_client() {
            row.changed = Instant::now();
        }
        table.held_bytes = table.held_bytes + after.held_bytes() - before.held_bytes();
        if after.held_bytes() > before.held_bytes() {
            while table.held_bytes > table.max_held_bytes && table.close_longest_silent(OWN_BYTES + 1) {}
        }
    }

    /// Returns once it has been displaced.
    pub(crate) async fn displaced(&self) {
        self.closed.cancelled().await;
    }

    /// Returns once its client has kept it waiting for too long.
    pub(crate) async fn stalled(&self) {
        loop {
            let since = {
                let table = self.callers.table();
                let waiting = table.rows.get(&self.number).filter(|row| row.activity.awaits_client());
                waiting.map_or_else(Instant::now, |row| row.changed)
            };
            if since.elapsed() >= MAX_SILENCE {
                return;
            }
            sleep_until(since + MAX_SILENCE).await;
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.callers.table().close(self.number);
    }
}
