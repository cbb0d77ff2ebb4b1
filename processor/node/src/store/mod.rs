//! The node's disk: one fjall database, with a keyspace for each shard. It holds nothing that a changelog does not, so
//! whatever is in doubt is discarded.

mod disk;
mod followers;
mod position;
mod shard_store;
mod snapshot;
mod stamps;
#[cfg(test)]
mod tests;
mod unsaved;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;

use self::disk::Disk;
pub(crate) use self::followers::{Subscription, Update, subscription};
pub(crate) use self::position::Anchor;
use self::position::Saved;
pub(crate) use self::shard_store::{Access, ShardStore};
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::stamps::{LEN as STAMP_LEN, seconds, stamped, written_at};
use crate::StartError;

/// A changelog's `delete.retention.ms`.
pub(crate) const TOMBSTONE_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// An earlier one needs no migration: the changelogs restore it.
const FORMAT: u32 = 1;
const FORMAT_PREFIX: &str = "trift processor format ";
const SCRATCH_PREFIX: &str = "scratch-";

pub(crate) struct LocalState {
    /// It holds the database under a random name, as one that has failed may not be closed before the next is made.
    root: PathBuf,
    cache_bytes: usize,
    disk: Mutex<Arc<Disk>>,
    /// The last user of each scratch keyspace.
    scratch: Mutex<Vec<Weak<ShardStore>>>,
    _lock: File,
}

impl LocalState {
    pub(crate) fn open(folder: &Path, cache_bytes: usize) -> Result<Self, StartError> {
        let unusable =
            |cause: &dyn std::fmt::Display| StartError::DataFolder { path: folder.into(), cause: cause.to_string() };
        // The version comes before all else, so that a later release's folder is left as it was found.
        let (format_file, root) = (folder.join("format"), folder.join("state"));
        let format = fs::read_to_string(&format_file).ok();
        let format = format.and_then(|text| text.trim().strip_prefix(FORMAT_PREFIX)?.parse::<u32>().ok());
        if format > Some(FORMAT) {
            return Err(StartError::NewerFormat(folder.into()));
        }
        let lock = fs::create_dir_all(folder)
            .and_then(|()| File::create(folder.join("lock")))
            .map_err(|cause| unusable(&cause))?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => StartError::FolderInUse(folder.into()),
            TryLockError::Error(cause) => unusable(&cause),
        })?;

        let start_afresh = |damage: anyhow::Error| {
            if root.exists() {
                tracing::warn!("discarding the local state, which the changelogs will restore: {damage}");
                remove(&root)?;
            }
            fs::write(&format_file, format!("{FORMAT_PREFIX}{FORMAT}\n"))?;
            create(&root, cache_bytes)
        };
        let disk = reopen(&root, format, cache_bytes).or_else(start_afresh).map_err(|cause| unusable(&cause))?;
        Ok(Self { root, cache_bytes, disk: Mutex::new(Arc::new(disk)), scratch: Mutex::default(), _lock: lock })
    }

    /// There must be only one at a time for each name.
    pub(crate) fn store(&self, name: &str) -> Result<Arc<ShardStore>> {
        let disk = self.disk();
        let is_inherited = disk.database.keyspace_exists(name);
        Ok(Arc::new(ShardStore::open(disk.keyspace(name)?, disk, is_inherited)?))
    }

    /// An empty store that no later start finds. It reuses a keyspace: fjall keeps files and a handle for each one that
    /// was deleted, until it is closed.
    pub(crate) fn scratch_store(&self) -> Result<Arc<ShardStore>> {
        let (disk, mut users) = (self.disk(), self.scratch.lock());
        let free = users.iter().position(|user| user.strong_count() == 0).unwrap_or_else(|| {
            users.push(Weak::new());
            users.len() - 1
        });
        let keyspace = disk.keyspace(&format!("{SCRATCH_PREFIX}{free}"))?;
        if !disk.read(keyspace.is_empty())? {
            disk.wrote(keyspace.clear())?;
        }
        let store = Arc::new(ShardStore::open(keyspace, disk, false)?);
        users[free] = Arc::downgrade(&store);
        Ok(store)
    }

    pub(crate) fn store_names(&self) -> Vec<String> {
        self.disk().names()
    }

    pub(crate) fn delete(&self, name: &str) -> Result<()> {
        let disk = self.disk();
        disk.wrote(disk.database.delete_keyspace(disk.keyspace(name)?))
    }

    /// Gives the first failure of a read or a write, after which no store is of any use.
    pub(crate) fn check(&self) -> Result<()> {
        self.disk().check()
    }

    /// Replaces a database that has failed with an empty one.
    pub(crate) fn renew(&self) -> Result<()> {
        let new = create(&self.root, self.cache_bytes).or_else(|_| {
            // Removing files that are open would give no room back.
            truncate_all(&self.root)?;
            create(&self.root, self.cache_bytes)
        })?;
        let former = std::mem::replace(&mut *self.disk.lock(), Arc::new(new));
        if let Err(cause) = remove(&former.path) {
            tracing::warn!("cannot remove {}: {cause}", former.path.display());
        }
        Ok(())
    }

    fn disk(&self) -> Arc<Disk> {
        self.disk.lock().clone()
    }
}

/// Some damage makes fjall panic, or ask for more memory than there is. A file beside the database shows the next start
/// that this one has not come back.
fn reopen(root: &Path, format: Option<u32>, cache_bytes: usize) -> Result<Disk> {
    if format != Some(FORMAT) {
        bail!("it is not of this release's format");
    }
    let entries = fs::read_dir(root)?.collect::<Result<Vec<_>, _>>()?;
    let [database] = entries.as_slice() else { bail!("it was being opened or replaced when the process ended") };
    let (path, opening) = (database.path(), root.join("opening"));
    File::create(&opening)?;
    let open = || {
        let disk = Disk::open(&path, cache_bytes)?;
        for name in disk.names().iter().filter(|name| name.starts_with(SCRATCH_PREFIX)) {
            disk.database.delete_keyspace(disk.keyspace(name)?)?;
        }
        disk.names().iter().try_for_each(|name| Saved::load(&disk.database, &disk.keyspace(name)?).map(drop))?;
        anyhow::Ok(disk)
    };
    let Ok(disk) = std::panic::catch_unwind(open) else { bail!("it cannot be opened") };
    let disk = disk?;
    fs::remove_file(opening)?;
    Ok(disk)
}

fn create(root: &Path, cache_bytes: usize) -> Result<Disk> {
    let path = root.join(format!("{:016x}", rand::random::<u64>()));
    Disk::open(&path, cache_bytes).inspect_err(|_| drop(remove(&path)))
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

fn truncate_all(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| match entry? {
        entry if entry.file_type()?.is_dir() => truncate_all(&entry.path()),
        entry => File::create(entry.path()).map(drop),
    })
}
