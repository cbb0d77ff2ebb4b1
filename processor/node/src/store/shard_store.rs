//! One shard's committed state: recent commits in memory, over its fjall keyspace.
//!
//! A hot key changes in every step, and fjall takes far longer over a write than a hash map does. So commits gather in
//! memory, and go to disk in one atomic batch together with their changelog position.
//!
//! A key here is the changelog's without its key group, which becomes the first byte of the value.

use std::collections::hash_map::Entry as MapEntry;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use fjall::{Database, Readable};
use parking_lot::{Mutex, MutexGuard};
use trift_dataflow::{Changes, Entry, Keyspace, Store};

use super::TOMBSTONE_RETENTION;
use super::followers::{Follower, Update};

/// Shorter than any key of state. Its value is a [`Position`]: two numbers of 8 big-endian bytes.
const POSITION_KEY: &[u8] = b"@";
/// It bounds the changelog tail that a restart replays.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
const ENTRY_OVERHEAD_BYTES: usize = 64;

pub(crate) struct ShardStore {
    database: Database,
    keyspace: fjall::Keyspace,
    recent: Mutex<Recent>,
}

struct Recent {
    /// Values as fjall will hold them. An empty one is a deletion.
    entries: foldhash::HashMap<Box<[u8]>, Vec<u8>>,
    bytes: usize,
    position: Position,
    saved: (Position, Instant),
    /// While it is restored, the state may be old or hold half a transaction.
    serving: bool,
    followers: Vec<Follower>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    /// The changelog offset from which to replay.
    offset: i64,
    /// When the state last held every commit, in seconds since 1970.
    caught_up_s: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the job's state is being restored")]
pub(crate) struct NotServing;

impl ShardStore {
    pub(super) fn open(database: Database, keyspace: fjall::Keyspace) -> Result<Self> {
        let position = match keyspace.get(POSITION_KEY)?.as_deref().map(<[u8]>::as_chunks) {
            Some(([offset, caught_up], [])) => {
                Position { offset: i64::from_be_bytes(*offset), caught_up_s: u64::from_be_bytes(*caught_up) }
            }
            _ => Position::default(),
        };
        let saved = (position, Instant::now());
        let recent =
            Recent { entries: Default::default(), bytes: 0, position, saved, serving: false, followers: Vec::new() };
        Ok(Self { database, keyspace, recent: Mutex::new(recent) })
    }

    /// Gives the offset from which to replay the changelog.
    ///
    /// State so old that the changelog may have dropped its deletions is discarded, or deleted keys would come back.
    pub(crate) fn begin_restore(&self, now: SystemTime) -> Result<i64> {
        let mut recent = self.recent.lock();
        let age = Duration::from_secs(seconds(now).saturating_sub(recent.position.caught_up_s));
        if age > TOMBSTONE_RETENTION / 2 {
            if !self.keyspace.is_empty()? {
                self.keyspace.clear()?;
            }
            recent.entries.clear();
            (recent.bytes, recent.position) = (0, Position { offset: 0, caught_up_s: seconds(now) });
        }
        Ok(recent.position.offset)
    }

    /// Takes committed changes, after which the changelog goes on at `offset`, if that is known.
    /// Beyond `memory_bytes` they are moved to disk.
    pub(crate) fn apply(&self, changes: &Changes, offset: Option<i64>, memory_bytes: usize) -> Result<()> {
        let mut recent = self.recent.lock();
        self.tell_followers(&mut recent, changes)?;
        for (key, value) in changes.iter() {
            let (key_group, key) = key
                .split_first()
                .filter(|(_, key)| key.len() >= Keyspace::LEN)
                .context("a changelog key is too short")?;
            let Recent { entries, bytes, .. } = &mut *recent;
            let stored = match entries.get_mut(key) {
                Some(stored) => stored,
                None => {
                    *bytes += key.len() + ENTRY_OVERHEAD_BYTES;
                    entries.entry(key.into()).or_default()
                }
            };
            *bytes -= stored.capacity();
            stored.clear();
            if let Some(value) = value {
                stored.reserve_exact(1 + value.len());
                stored.push(*key_group);
                stored.extend_from_slice(value);
            }
            *bytes += stored.capacity();
        }
        recent.position.offset = offset.unwrap_or(recent.position.offset);
        if recent.bytes > memory_bytes { self.save_locked(&mut recent) } else { Ok(()) }
    }

    /// Says that the state holds every commit as of `now`, and so may be served.
    pub(crate) fn mark_current(&self, now: SystemTime) {
        let mut recent = self.recent.lock();
        (recent.serving, recent.position.caught_up_s) = (true, seconds(now));
    }

    pub(crate) fn stop_serving(&self) {
        let mut recent = self.recent.lock();
        recent.serving = false;
        recent.followers.clear();
    }

    pub(crate) fn save(&self) -> Result<()> {
        self.save_locked(&mut self.recent.lock())
    }

    pub(crate) fn save_if_due(&self) -> Result<()> {
        let mut recent = self.recent.lock();
        if recent.saved.1.elapsed() >= SAVE_INTERVAL { self.save_locked(&mut recent) } else { Ok(()) }
    }

    /// One entry, for a client.
    pub(crate) fn read(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.lookup(&*self.serving()?, key)
    }

    /// The state as it is now, for a client. `follower` is told of every commit after it.
    pub(crate) fn snapshot(&self, follower: Option<Follower>) -> Result<Snapshot> {
        let mut recent = self.serving()?;
        self.save_locked(&mut recent)?;
        recent.followers.retain(|follower| !follower.is_gone());
        recent.followers.extend(follower);
        Ok(self.disk_snapshot())
    }

    fn serving(&self) -> Result<MutexGuard<'_, Recent>, NotServing> {
        Some(self.recent.lock()).filter(|recent| recent.serving).ok_or(NotServing)
    }

    fn disk_snapshot(&self) -> Snapshot {
        Snapshot { snapshot: self.database.snapshot(), keyspace: self.keyspace.clone() }
    }

    fn lookup(&self, recent: &Recent, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(match recent.entries.get(key) {
            Some(stored) => without_key_group(stored),
            None if key.len() > usize::from(u16::MAX) => None,
            None => self.keyspace.get(key)?.and_then(|stored| without_key_group(&stored)),
        })
    }

    fn save_locked(&self, recent: &mut Recent) -> Result<()> {
        if !recent.entries.is_empty() || recent.position != recent.saved.0 {
            let mut batch = self.database.batch();
            // Inserts in key order touch the memtable's nodes while they are in the CPU's cache.
            let mut entries: Vec<_> = recent.entries.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            for (key, stored) in entries {
                if stored.is_empty() {
                    batch.remove(&self.keyspace, &**key)
                } else {
                    batch.insert(&self.keyspace, &**key, &**stored)
                }
            }
            let Position { offset, caught_up_s } = recent.position;
            batch.insert(&self.keyspace, POSITION_KEY, [offset.to_be_bytes(), caught_up_s.to_be_bytes()].concat());
            batch.commit().context("cannot write local state")?;
            recent.entries.clear();
            recent.bytes = 0;
        }
        recent.saved = (recent.position, Instant::now());
        Ok(())
    }

    fn tell_followers(&self, recent: &mut Recent, changes: &Changes) -> Result<()> {
        let mut by_keyspace = foldhash::HashMap::default();
        for follower in &recent.followers {
            let MapEntry::Vacant(slot) = by_keyspace.entry(follower.keyspace) else { continue };
            let mut updates = Vec::new();
            for (key, after) in changes.iter().filter(|(key, _)| key[1..].starts_with(follower.keyspace.prefix())) {
                updates.push(Update { before: self.lookup(recent, &key[1..])?, after: after.map(<[u8]>::to_vec) });
            }
            slot.insert(Arc::new(updates));
        }
        recent.followers.retain(|follower| {
            let updates = &by_keyspace[&follower.keyspace];
            updates.is_empty() || follower.send(updates)
        });
        Ok(())
    }
}

impl Store for ShardStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, trift_dataflow::Error> {
        self.lookup(&self.recent.lock(), key).map_err(store_error)
    }

    fn scan(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>, trift_dataflow::Error> {
        self.save().and_then(|()| self.disk_snapshot().entries(prefix, from).take(limit).collect()).map_err(store_error)
    }
}

pub(crate) struct Snapshot {
    snapshot: fjall::Snapshot,
    keyspace: fjall::Keyspace,
}

impl Snapshot {
    /// In key order, the entries that begin with `prefix` and are not before `from`.
    pub(crate) fn entries(&self, prefix: &[u8], from: &[u8]) -> impl Iterator<Item = Result<Entry>> + use<> {
        let in_prefix = from <= prefix || from.starts_with(prefix);
        let start = std::ops::Bound::Included(from.max(prefix).into());
        // With an end, the scan need not pass over the deletions that follow the prefix.
        let range =
            in_prefix.then(|| self.snapshot.range(&self.keyspace, (start, fjall::util::prefix_to_range(prefix).1)));
        range.into_iter().flatten().map(|entry| {
            let (key, stored) = entry.into_inner()?;
            Ok((key.to_vec(), without_key_group(&stored).context("a stored value has no key group")?))
        })
    }
}

fn without_key_group(stored: &[u8]) -> Option<Vec<u8>> {
    stored.get(1..).map(<[u8]>::to_vec)
}

fn store_error(error: anyhow::Error) -> trift_dataflow::Error {
    trift_dataflow::Error::Store(format!("{error:#}"))
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
