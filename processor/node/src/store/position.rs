//! How far a store has got in its changelog, and the proof that its files hold every save up to there.
//!
//! fjall passes over a journal that is missing or cut short, and does not check its list of tables. So each save writes
//! the position under a new key and deletes the former one. If a save is lost, the key that it deleted is left over.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use fjall::{Database, Keyspace, Readable};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::TOMBSTONE_RETENTION;
use super::stamps::seconds;

/// No key of state has this section. A random number follows it, and the value is a [`Position`]'s numbers, big-endian.
const PREFIX: [u8; 5] = [0, 0, 0, 0, 0xff];
/// Only the first save writes it. It sorts after all state, and so is also missed if the last tables are.
const FIRST_SAVE: [u8; 5] = [0xff; 5];
/// Its value, and the one in a keyspace that has been cleared.
const NEVER_CLEARED: &[u8] = b"new";
const CLEARED: &[u8] = b"cleared";

/// The last changelog record that a store has taken.
///
/// An offset alone means nothing once the brokers have been put back to a backup. But a log that has this very record
/// there, of the same millisecond, has the same past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    pub(crate) offset: i64,
    digest: u64,
}

impl Anchor {
    pub(crate) fn new(offset: i64, timestamp_ms: i64, key: &[u8], value: Option<&[u8]>) -> Self {
        let digest = xxh3_64_with_seed(key, timestamp_ms.cast_unsigned());
        Self { offset, digest: value.map_or(digest, |value| xxh3_64_with_seed(value, digest)) }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position {
    /// `None` before the first record, and while the last one's offset is unknown.
    pub(super) anchor: Option<Anchor>,
    /// When the state last held every commit, in seconds since 1970.
    pub(super) caught_up_s: u64,
}

/// A position as it is on disk.
#[derive(Default)]
pub(super) struct Saved {
    pub(super) position: Position,
    /// `None` before the first save.
    key: Option<Vec<u8>>,
    /// At a restart fjall repeats a clearing that is in its journal, which would drop any table written past that.
    pub(super) was_cleared: bool,
}

/// A key and its value, which is empty for a deletion.
pub(super) type Write = (Vec<u8>, Vec<u8>);

impl Position {
    pub(super) fn is_outdated(self, now: SystemTime) -> bool {
        Duration::from_secs(seconds(now).saturating_sub(self.caught_up_s)) > TOMBSTONE_RETENTION / 2
    }

    pub(super) fn next_offset(self) -> i64 {
        self.anchor.map_or(0, |anchor| anchor.offset + 1)
    }
}

impl Saved {
    /// Of a keyspace that is empty.
    pub(super) fn nothing(was_cleared: bool) -> Self {
        Self { was_cleared, ..Self::default() }
    }

    pub(super) fn owns(key: &[u8]) -> bool {
        key.first_chunk().is_some_and(|start| [PREFIX, FIRST_SAVE].contains(start))
    }

    /// `None` if the keyspace is empty.
    pub(super) fn load(database: &Database, keyspace: &Keyspace) -> Result<Option<Self>> {
        let found = keyspace.prefix(PREFIX).take(2).map(|it| it.into_inner()).collect::<Result<Vec<_>, _>>()?;
        match found.as_slice() {
            [] if keyspace.is_empty()? => Ok(None),
            // Without any journal fjall counts its writes from the start again, and a snapshot sees none of the former.
            [(key, value)]
                if keyspace.contains_key(FIRST_SAVE)? && database.snapshot().contains_key(keyspace, key)? =>
            {
                let (&[offset, digest, caught_up], []) = value.as_chunks() else { bail!("a position cannot be read") };
                let anchor = Anchor { offset: i64::from_be_bytes(offset), digest: u64::from_be_bytes(digest) };
                let anchor = (anchor.offset >= 0).then_some(anchor);
                Ok(Some(Self {
                    position: Position { anchor, caught_up_s: u64::from_be_bytes(caught_up) },
                    key: Some(key.to_vec()),
                    was_cleared: keyspace.get(FIRST_SAVE)?.as_deref() != Some(NEVER_CLEARED),
                }))
            }
            _ => bail!("some of its writes are missing"),
        }
    }

    /// What will be on disk once the writes are. They are in the order of their keys.
    pub(super) fn replace(&self, position: Position) -> (Self, [Write; 2]) {
        let former = match &self.key {
            Some(former) => (former.clone(), Vec::new()),
            None => (FIRST_SAVE.into(), if self.was_cleared { CLEARED } else { NEVER_CLEARED }.into()),
        };
        let key = [PREFIX.as_slice(), &rand::random::<[u8; 8]>()].concat();
        let Anchor { offset, digest } = position.anchor.unwrap_or(Anchor { offset: -1, digest: 0 });
        let value = [offset.to_be_bytes(), digest.to_be_bytes(), position.caught_up_s.to_be_bytes()];
        let mut writes = [former, (key.clone(), value.concat())];
        writes.sort();
        (Self { position, key: Some(key), was_cleared: self.was_cleared }, writes)
    }
}
