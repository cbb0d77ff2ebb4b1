//! The node's small key-value store: its identity, and each Raft group's vote.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::disk::{Disk, LocalDisk};
use crate::stored;

/// sled gives up at its first failed write, so it is not asked to write with less room than two of its segments.
const NEEDED_BYTES: u64 = 1 << 20;

/// Every call blocks.
pub(crate) trait NodeStore: Send + Sync {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;
    /// Sets or removes a key, and returns once that is durable. If it finds the disk full, it may be called again.
    fn put(&self, key: &str, value: Option<&[u8]>) -> io::Result<()>;
    /// Lets go of the files. Later calls fail.
    fn close(&self);
}

pub(super) struct SledStore {
    path: PathBuf,
    open: RwLock<Option<(sled::Db, File)>>,
    changes: AtomicU64,
    /// How many changes are durable, or why a flush failed. The kernel may have dropped its data.
    /// Writers queue here, so one flush serves all who waited for the last.
    flushed: Mutex<Result<u64, io::ErrorKind>>,
}

impl SledStore {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let open = RwLock::new(Some(Self::open_database(path)?));
        Ok(Self { path: path.to_owned(), open, changes: AtomicU64::new(0), flushed: Mutex::new(Ok(0)) })
    }

    fn open_database(path: &Path) -> io::Result<(sled::Db, File)> {
        // sled takes a snapshot that it never finished writing for its latest, and then refuses to open.
        for entry in std::fs::read_dir(path)? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "generating") {
                std::fs::remove_file(file)?;
            }
        }
        let config = || sled::Config::new().path(path).cache_capacity(1 << 20).flush_every_ms(None);
        // After `close`, sled's own threads hold its file lock a moment longer.
        let mut attempts = 0;
        let database = loop {
            match config().open() {
                Err(error) if attempts < 100 && error.to_string().contains("could not acquire lock") => attempts += 1,
                opened => break opened?,
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        Ok((database, File::open(path.join("db"))?))
    }

    fn has_run_full(&self) -> bool {
        self.flushed.lock().is_err_and(|kind| stored::is_full(&kind.into()))
    }

    /// Makes sure of room. If sled ran out of it all the same, it recovers as it would after a crash.
    fn prepare(&self) -> io::Result<()> {
        if LocalDisk.free_bytes(&self.path)? < NEEDED_BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        if self.has_run_full() {
            let mut open = self.open.write();
            if self.has_run_full() {
                open.take();
                *open = Some(Self::open_database(&self.path)?);
                *self.flushed.lock() = Ok(0);
            }
        }
        Ok(())
    }
}

fn closed() -> io::Error {
    io::Error::other("the node store is closed")
}

impl NodeStore for SledStore {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let open = self.open.read();
        let (database, _) = open.as_ref().ok_or_else(closed)?;
        Ok(database.get(key)?.map(|value| value.to_vec()))
    }

    fn put(&self, key: &str, value: Option<&[u8]>) -> io::Result<()> {
        self.prepare()?;
        let open = self.open.read();
        let (database, file) = open.as_ref().ok_or_else(closed)?;
        let changed = match value {
            Some(value) => database.insert(key, value),
            None => database.remove(key),
        };
        let change = self.changes.fetch_add(1, Ordering::SeqCst) + 1;
        let mut flushed = self.flushed.lock();
        let durable = flushed.map_err(|kind| io::Error::new(kind, "an earlier flush of the node store failed"))?;
        if durable >= change && changed.is_ok() {
            return Ok(());
        }
        let covered = self.changes.load(Ordering::SeqCst);
        let written = changed.and_then(|_| database.flush()).map_err(io::Error::from);
        // On Linux sled flushes with `sync_file_range`, which leaves data in the drive's cache.
        let synced = written.and_then(|_| stored::synced(file.sync_data()));
        *flushed = synced.as_ref().map(|()| covered).map_err(io::Error::kind);
        synced
    }

    fn close(&self) {
        let mut open = self.open.write();
        open.take();
        *self.flushed.lock() = Err(io::ErrorKind::Other);
    }
}
