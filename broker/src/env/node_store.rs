//! The node's small key-value store: its identity, and each Raft group's vote and purge point.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

/// Every call blocks.
pub(crate) trait NodeStore: Send + Sync {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;
    /// Sets or removes a key, and returns once that is durable.
    fn put(&self, key: &str, value: Option<&[u8]>) -> io::Result<()>;
    /// Lets go of the files. Later calls fail.
    fn close(&self);
}

pub(super) struct SledStore {
    open: RwLock<Option<(sled::Db, File)>>,
    changes: AtomicU64,
    /// How many changes are durable, or `None` after a failed flush, whose data the kernel may have dropped.
    /// Writers queue here, so one flush serves all who waited for the last.
    flushed: Mutex<Option<u64>>,
}

impl SledStore {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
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
        let file = File::open(path.join("db"))?;
        Ok(Self { open: RwLock::new(Some((database, file))), changes: AtomicU64::new(0), flushed: Mutex::new(Some(0)) })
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
        let open = self.open.read();
        let (database, file) = open.as_ref().ok_or_else(closed)?;
        match value {
            Some(value) => database.insert(key, value)?,
            None => database.remove(key)?,
        };
        let change = self.changes.fetch_add(1, Ordering::SeqCst) + 1;
        let mut flushed = self.flushed.lock();
        if flushed.ok_or_else(|| io::Error::other("an earlier flush of the node store failed"))? < change {
            let covered = self.changes.load(Ordering::SeqCst);
            *flushed = None;
            database.flush()?;
            // On Linux sled flushes with `sync_file_range`, which leaves data in the drive's cache.
            file.sync_data()?;
            *flushed = Some(covered);
        }
        Ok(())
    }

    fn close(&self) {
        self.open.write().take();
    }
}
