//! Files and folders. Every call blocks, so async code reaches them through `Disk::run`.

use std::fs;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Cached;
use super::node_store::{NodeStore, SledStore};

/// Keeps other processes out until it is dropped.
pub(crate) type FolderLock = Box<dyn Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Write to a new or emptied file.
    Create,
}

/// A file's bytes survive a crash only after `File::sync`, and its name only after `Disk::sync_dir`.
pub(crate) trait Disk: Send + Sync {
    /// Runs `job` where it may block.
    fn offload(&self, job: Box<dyn FnOnce() + Send>);
    /// Creates a folder and its missing parents, durably.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder, sorted.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Removes a folder with all that it holds.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// The room left on the file system that holds `path`.
    fn free_bytes(&self, path: &Path) -> io::Result<u64>;
    /// Fails with `WouldBlock` while another holds the lock.
    fn lock(&self, path: &Path) -> io::Result<FolderLock>;
    fn open_node_store(&self, path: &Path) -> io::Result<Arc<dyn NodeStore>>;
}

pub(crate) trait File {
    fn size(&mut self) -> io::Result<u64>;
    /// Reads exactly `length` bytes.
    fn read_at(&mut self, position: u64, length: usize) -> io::Result<Vec<u8>>;
    /// Writes all of `parts`, one after another.
    fn write_at(&mut self, position: u64, parts: &[&[u8]]) -> io::Result<()>;
    fn truncate(&mut self, size: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
    /// A handle through which what is read now can be sent without a copy, if there is one to spare.
    fn cached(&self) -> Option<Arc<Cached>> {
        None
    }
}

impl dyn Disk {
    /// Runs `job` off the async workers. It runs to its end even if the caller stops waiting.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.offload(Box::new(move || drop(sender.send(job()))));
        receiver.await.unwrap_or_else(|_| Err(io::Error::other("a background job was cut short")))
    }
}

pub(super) struct LocalDisk;

/// Connections can use up the process's handles for a while. That must only delay a write, not fail its partition.
fn with_handle(open: impl Fn() -> io::Result<fs::File>) -> io::Result<fs::File> {
    const PAUSE: Duration = Duration::from_millis(50);
    const ATTEMPTS: usize = 1200;
    for _ in 1..ATTEMPTS {
        match open() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                std::thread::sleep(PAUSE)
            }
            opened => return opened,
        }
    }
    open()
}

impl Disk for LocalDisk {
    fn offload(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            return Ok(());
        }
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        self.create_dir(parent)?;
        fs::create_dir_all(path)?;
        self.sync_dir(parent)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        with_handle(|| fs::File::open(path))?.sync_all()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let create = access == Access::Create;
        let mut options = fs::File::options();
        options.read(true).write(access != Access::Read).create(create).truncate(create);
        let file = with_handle(|| options.open(path));
        Ok(Box::new(file.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    #[allow(unsafe_code)]
    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
        let mut found = std::mem::MaybeUninit::<libc::statvfs>::uninit();
        // SAFETY: both pointers are valid, and a call that succeeds has filled `found`.
        let found = unsafe { (libc::statvfs(path.as_ptr(), found.as_mut_ptr()) == 0).then(|| found.assume_init()) };
        found.map(|found| found.f_bavail.saturating_mul(found.f_frsize)).ok_or_else(io::Error::last_os_error)
    }

    fn lock(&self, path: &Path) -> io::Result<FolderLock> {
        let file = fs::File::options().write(true).create(true).truncate(false).open(path)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }

    fn open_node_store(&self, path: &Path) -> io::Result<Arc<dyn NodeStore>> {
        self.create_dir(path)?;
        let store = SledStore::open(path)?;
        self.sync_dir(path)?;
        Ok(Arc::new(store))
    }
}

impl File for fs::File {
    fn size(&mut self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&mut self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        self.seek(SeekFrom::Start(position))?;
        // Unlike `read_exact`, this needs no zeroed memory.
        let mut bytes = Vec::with_capacity(length);
        let read = self.take(length as u64).read_to_end(&mut bytes)?;
        if read == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn write_at(&mut self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.seek(SeekFrom::Start(position))?;
        let mut slices: Vec<_> = parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut unwritten = slices.as_mut_slice();
        while !unwritten.is_empty() {
            match self.write_vectored(unwritten) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut unwritten, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    fn cached(&self) -> Option<Arc<Cached>> {
        Cached::new(self)
    }
}
