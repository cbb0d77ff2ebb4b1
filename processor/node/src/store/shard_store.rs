//! One shard's committed state: recent commits in memory, over its fjall keyspace.
//!
//! A hot key changes in every step, and fjall takes far longer over a write than a hash map does. So commits gather in
//! memory, and go to disk in one atomic batch together with their changelog position.
//!
//! A key here is the changelog's without its key group, which becomes the first byte of the value.

use std::collections::hash_map::Entry as MapEntry;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use trift_dataflow::{Changes, Entry, Keyspace, Store};

use super::disk::Disk;
use super::followers::{Follower, Update, in_pieces};
use super::position::{Anchor, Position, Saved};
use super::snapshot::{Snapshot, bare_value, store_error};
use super::stamps::{self, seconds, unstamped};
use super::unsaved::Unsaved;
use crate::catalog::Grant;

/// It bounds the changelog tail that a restart replays.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// A save of this much is worth a table of its own.
const TABLE_BYTES: usize = if cfg!(test) { 400 } else { 2 << 20 };

pub(crate) struct ShardStore {
    keyspace: fjall::Keyspace,
    disk: Arc<Disk>,
    recent: Mutex<Recent>,
    /// A copy of the position's, which can be read while a save holds the lock.
    offset: AtomicI64,
}

struct Recent {
    entries: Unsaved,
    position: Position,
    saved: Saved,
    saved_at: Instant,
    /// What has been saved since fjall's memtable was last rotated.
    memtable_bytes: usize,
    /// Set while the state holds every commit. At other times it may be old, or hold half a transaction.
    grant: Option<Grant>,
    /// It has caught up, and has followed its changelog since.
    is_warm: bool,
    followers: Vec<Follower>,
}

/// What a client's read asks of the state.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// It holds every commit made under this grant and before it.
    Current(Grant),
    Stale,
}

impl ShardStore {
    /// `is_inherited` says that an earlier process had the keyspace, and so may have just cleared it.
    pub(super) fn open(keyspace: fjall::Keyspace, disk: Arc<Disk>, is_inherited: bool) -> Result<Self> {
        let saved = disk.read(Saved::load(&disk.database, &keyspace))?.unwrap_or(Saved::nothing(is_inherited));
        let position = saved.position;
        let recent = Recent {
            entries: Default::default(),
            position,
            saved,
            saved_at: Instant::now(),
            memtable_bytes: 0,
            grant: None,
            is_warm: false,
            followers: Vec::new(),
        };
        Ok(Self { keyspace, disk, recent: Mutex::new(recent), offset: position.next_offset().into() })
    }

    /// Gives the record after which to replay the changelog, once that is seen to have it. `None` is its start.
    ///
    /// State so old that the changelog may have dropped its deletions is discarded, or deleted keys would come back.
    pub(crate) fn begin_restore(&self, now: SystemTime) -> Result<Option<Anchor>> {
        self.disk.check()?;
        let position = self.recent.lock().position;
        let anchor = position.anchor.filter(|_| !position.is_outdated(now));
        if anchor.is_none() {
            self.discard(now)?;
        }
        Ok(anchor)
    }

    pub(crate) fn discard(&self, now: SystemTime) -> Result<()> {
        let mut recent = self.recent.lock();
        recent.is_warm = false;
        let has_entries = !self.disk.read(self.keyspace.is_empty())?;
        if has_entries {
            self.disk.wrote(self.keyspace.clear())?;
        }
        recent.entries.clear();
        recent.saved = Saved::nothing(has_entries || recent.saved.was_cleared);
        recent.position = Position { anchor: None, caught_up_s: seconds(now) };
        self.offset.store(0, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn is_outdated(&self, now: SystemTime) -> bool {
        self.recent.lock().position.is_outdated(now)
    }

    /// The changelog offset from which it would replay.
    pub(crate) fn offset(&self) -> i64 {
        self.offset.load(Ordering::Relaxed)
    }

    /// Takes committed changes with their stamps. `last` is the last of them in the changelog, if that is known.
    /// Beyond `memory_bytes` they are moved to disk.
    pub(crate) fn apply(&self, changes: &Changes, last: Option<Anchor>, memory_bytes: usize) -> Result<()> {
        let mut recent = self.recent.lock();
        let is_sound = |(key, value): (&[u8], Option<&[u8]>)| {
            (1 + Keyspace::LEN..=u16::MAX.into()).contains(&key.len())
                && !Saved::owns(&key[1..])
                && value.is_none_or(|it| it.len() >= stamps::LEN)
        };
        ensure!(changes.iter().all(is_sound), "a changelog record is not one of state");
        self.tell_followers(&mut recent, changes)?;
        for ((key, value), is_creation) in changes.iter().zip(changes.creations()) {
            recent.entries.write(key[0], &key[1..], value, is_creation);
        }
        if !changes.is_empty() {
            recent.position.anchor = last;
            self.offset.store(recent.position.next_offset(), Ordering::Relaxed);
        }
        if recent.entries.memory_bytes() > memory_bytes {
            self.save_locked(&mut recent)?;
        }
        // fjall's own limit is fixed when a keyspace is made, and a shard's share changes with their number.
        // An ingestion flushes the memtable too, but only a rotation lets fjall drop old journals.
        if recent.memtable_bytes > memory_bytes / 2 && self.disk.wrote(self.keyspace.rotate_memtable())? {
            recent.memtable_bytes = 0;
        }
        Ok(())
    }

    /// Says that the state held every commit at `time`. With a grant it still does, and so may be served.
    pub(crate) fn mark_current(&self, time: SystemTime, grant: Option<Grant>) {
        let mut recent = self.recent.lock();
        (recent.grant, recent.is_warm, recent.position.caught_up_s) = (grant, true, seconds(time));
    }

    pub(crate) fn stop_serving(&self) {
        let mut recent = self.recent.lock();
        recent.grant = None;
        recent.followers.clear();
    }

    /// Says that nothing follows the changelog any more, and gives back the memory.
    pub(crate) fn retire(&self) -> Result<()> {
        let mut recent = self.recent.lock();
        recent.is_warm = false;
        self.save_locked(&mut recent)?;
        recent.entries = Unsaved::default();
        self.disk.wrote(self.keyspace.rotate_memtable()).map(drop)
    }

    pub(crate) fn offers(&self, access: Access) -> bool {
        self.serving(access).is_ok()
    }

    /// Without the latest changes, which are in memory and in the journal that all shards share.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.keyspace.disk_space()
    }

    pub(crate) fn save(&self) -> Result<()> {
        self.save_locked(&mut self.recent.lock())
    }

    /// It also fails if another use of the disk has.
    pub(crate) fn save_if_due(&self) -> Result<()> {
        let mut recent = self.recent.lock();
        if recent.saved_at.elapsed() >= SAVE_INTERVAL { self.save_locked(&mut recent) } else { self.disk.check() }
    }

    /// One entry, for a client.
    pub(crate) fn read(&self, key: &[u8], access: Access) -> Result<Option<Vec<u8>>> {
        self.lookup(&*self.serving(access)?, key)
    }

    /// The state as it is now. `follower` is told of every commit after it.
    pub(crate) fn snapshot(&self, access: Access, follower: Option<Follower>) -> Result<Snapshot> {
        let mut recent = self.serving(access)?;
        self.save_locked(&mut recent)?;
        recent.followers.retain(|follower| !follower.is_gone());
        recent.followers.extend(follower);
        Ok(Snapshot::new(&self.disk, &self.keyspace))
    }

    /// The same for the shard's own thread, which need not be serving.
    pub(crate) fn contents(&self) -> Result<Snapshot> {
        self.save()?;
        Ok(Snapshot::new(&self.disk, &self.keyspace))
    }

    fn serving(&self, access: Access) -> Result<MutexGuard<'_, Recent>> {
        let offers = |recent: &MutexGuard<'_, Recent>| match access {
            Access::Current(grant) => recent.grant == Some(grant),
            Access::Stale => recent.is_warm,
        };
        Some(self.recent.lock()).filter(offers).context("the job's state is being restored")
    }

    fn lookup(&self, recent: &Recent, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(match recent.entries.get(key) {
            Some(stored) => bare_value(stored),
            None if key.len() > usize::from(u16::MAX) => None,
            None => self.disk.read(self.keyspace.get(key))?.and_then(|stored| bare_value(&stored)),
        })
    }

    fn save_locked(&self, recent: &mut Recent) -> Result<()> {
        self.disk.check()?;
        if !recent.entries.is_empty() || recent.position != recent.saved.position {
            let (saved, own) = recent.saved.replace(recent.position);
            // A memtable too is quicker in key order, as its nodes are then in the CPU's cache.
            let writes = recent.entries.sorted().merge(own.iter().map(|(key, value)| (&key[..], &value[..])));
            let bytes = recent.entries.memory_bytes();
            if bytes >= TABLE_BYTES && !saved.was_cleared && self.disk.may_ingest(&self.keyspace) {
                self.disk.ingest(&self.keyspace, writes)?;
            } else {
                self.disk.commit(&self.keyspace, writes)?;
                recent.memtable_bytes += bytes;
            }
            recent.saved = saved;
            recent.entries.clear();
        }
        recent.saved_at = Instant::now();
        Ok(())
    }

    fn tell_followers(&self, recent: &mut Recent, changes: &Changes) -> Result<()> {
        let mut by_keyspace = foldhash::HashMap::default();
        for follower in &recent.followers {
            let MapEntry::Vacant(slot) = by_keyspace.entry(follower.keyspace) else { continue };
            let mut updates = Vec::new();
            for (key, after) in changes.iter().filter(|(key, _)| key[1..].starts_with(follower.keyspace.prefix())) {
                updates.push(Update { before: self.lookup(recent, &key[1..])?, after: after.and_then(unstamped) });
            }
            slot.insert(in_pieces(updates));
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
        self.contents().map_err(store_error)?.scan(prefix, from, limit)
    }
}
