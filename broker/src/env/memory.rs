//! A machine in memory, for tests. Its disk can lose power, and then keeps only part of what was not synced. It can
//! also be slow, fill up, fail a sync and flip a bit.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Access, Clock, Connection, Disk, Env, File, FolderLock, Listener, Network, NodeStore, Random};

/// Unsynced data survives or not in pieces of this size, in any order. Small, so that it tears small frames too.
const SECTOR_BYTES: usize = 64;

const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9092);

#[derive(Clone, Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// What the next sync writes out.
    dirty: Vec<Range<usize>>,
    last_write_at: usize,
    /// Each as a byte's place and a mask.
    flipped_bits: Vec<(usize, u8)>,
}

impl Inode {
    fn as_synced(&self) -> Self {
        let (bytes, flipped_bits) = (self.synced.clone(), self.flipped_bits.clone());
        Self { bytes, synced: self.synced.clone(), dirty: Vec::new(), last_write_at: 0, flipped_bits }
    }

    fn after_power_loss(&self, random: &mut StdRng) -> Self {
        let mut kept = self.synced.clone();
        kept.resize([self.synced.len(), self.bytes.len()][random.random_range(0..2)], 0);
        let share = [0.0, 0.5, 0.9, 1.0][random.random_range(0..4)];
        for (kept, written) in kept.chunks_mut(SECTOR_BYTES).zip(self.bytes.chunks(SECTOR_BYTES)) {
            let length = kept.len().min(written.len());
            if kept != written && random.random_bool(share) {
                kept[..length].copy_from_slice(&written[..length]);
            }
        }
        Self {
            bytes: kept.clone(),
            synced: kept,
            dirty: Vec::new(),
            last_write_at: 0,
            flipped_bits: self.flipped_bits.clone(),
        }
    }
}

struct State {
    random: StdRng,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    folders: BTreeSet<PathBuf>,
    store: BTreeMap<String, Vec<u8>>,
    /// How many more changes succeed before the power goes.
    changes_left: usize,
    /// How many more syncs succeed before one fails.
    syncs_left: Option<usize>,
    /// Whether the node store's next flush fails.
    dooms_flush: bool,
    keeps_only_synced: bool,
    free_bytes: u64,
    max_delay_ms: u64,
    /// Whether a write or a sync has failed since the node store was opened, as it is once by each process.
    has_failed: bool,
    sync_has_failed: bool,
    /// Whether a bit was ever flipped, or a sync ever failed. Nothing else may leave damage.
    was_harmed: bool,
    store_has_failed: bool,
}

impl State {
    fn fail(&mut self, kind: io::ErrorKind) -> io::Result<()> {
        self.has_failed = true;
        Err(kind.into())
    }

    fn count_sync(&mut self) -> io::Result<()> {
        let is_due = self.syncs_left == Some(0);
        self.syncs_left = self.syncs_left.and_then(|left| left.checked_sub(1));
        self.sync_has_failed |= is_due;
        self.was_harmed |= is_due;
        if is_due { self.fail(io::ErrorKind::Other) } else { Ok(()) }
    }

    fn need_room(&mut self) -> io::Result<()> {
        if self.free_bytes == 0 { self.fail(io::ErrorKind::StorageFull) } else { Ok(()) }
    }
}

#[derive(Clone)]
pub(crate) struct MemoryDisk(Arc<Mutex<State>>);

fn children<'a>(
    names: &'a BTreeMap<PathBuf, usize>,
    folder: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a usize)> {
    let below = names.range(folder.to_owned()..).take_while(move |(name, _)| name.starts_with(folder));
    below.filter(move |(name, _)| name.parent() == Some(folder))
}

fn not_found() -> io::Error {
    io::ErrorKind::NotFound.into()
}

impl MemoryDisk {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: StdRng::seed_from_u64(seed),
            inodes: Vec::new(),
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            folders: BTreeSet::new(),
            store: BTreeMap::new(),
            changes_left: usize::MAX,
            syncs_left: None,
            dooms_flush: false,
            keeps_only_synced: false,
            free_bytes: u64::MAX,
            max_delay_ms: 3,
            has_failed: false,
            sync_has_failed: false,
            was_harmed: false,
            store_has_failed: false,
        })))
    }

    pub(crate) fn lose_power_after(&self, changes: usize) {
        self.0.lock().changes_left = changes;
    }

    /// Cuts the power, and returns the disk as the next boot finds it.
    pub(crate) fn reboot(&self) -> Self {
        let state = &mut *self.0.lock();
        state.changes_left = 0;
        let rebooted = Self::new(state.random.random());
        let mut next = rebooted.0.lock();
        // Each folder keeps all of its unsynced changes, or none.
        let mut is_current = BTreeMap::new();
        for (names, current) in [(&state.names, true), (&state.synced_names, false)] {
            for (name, inode) in names {
                let toss = || !state.keeps_only_synced && state.random.random::<bool>();
                if *is_current.entry(name.parent()).or_insert_with(toss) == current {
                    let number = next.inodes.len();
                    next.names.insert(name.clone(), number);
                    next.inodes.push(match state.keeps_only_synced {
                        true => state.inodes[*inode].as_synced(),
                        false => state.inodes[*inode].after_power_loss(&mut state.random),
                    });
                }
            }
        }
        next.synced_names = next.names.clone();
        (next.folders, next.store) = (state.folders.clone(), state.store.clone());
        (next.free_bytes, next.was_harmed) = (state.free_bytes, state.was_harmed);
        drop(next);
        rebooted
    }

    /// Ends only the process: a write that was not synced is still there, and can still be lost.
    pub(crate) fn restore_power(&self) {
        self.lose_power_after(usize::MAX);
    }

    pub(crate) fn has_power(&self) -> bool {
        self.0.lock().changes_left > 0
    }

    /// One sync fails after so many more. As on Linux, its data stays readable and no later sync writes it.
    pub(crate) fn fail_sync_after(&self, syncs: Option<usize>) {
        self.0.lock().syncs_left = syncs;
    }

    pub(crate) fn fail_next_flush_of_store(&self, fails: bool) {
        self.0.lock().dooms_flush = fails;
    }

    /// The next power loss is the worst that can be: nothing survives by luck.
    pub(crate) fn keep_only_synced(&self) {
        self.0.lock().keeps_only_synced = true;
    }

    /// Files may grow by this much. Another program takes whatever is freed.
    pub(crate) fn set_free_bytes(&self, bytes: u64) {
        self.0.lock().free_bytes = bytes;
    }

    pub(crate) fn set_max_delay_ms(&self, delay_ms: u64) {
        self.0.lock().max_delay_ms = delay_ms;
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.0.lock().has_failed
    }

    pub(crate) fn was_harmed(&self) -> bool {
        self.0.lock().was_harmed
    }

    pub(crate) fn has_failed_sync(&self) -> bool {
        self.0.lock().sync_has_failed
    }

    /// Flips a bit at `start` or later, and says in which byte. With `spare_last_write`, only in what came before that.
    pub(crate) fn flip_bit(&self, path: &Path, start: usize, spare_last_write: bool) -> Option<usize> {
        let state = &mut *self.0.lock();
        let inode = &mut state.inodes[state.names[path]];
        let end = if spare_last_write { inode.last_write_at } else { usize::MAX };
        let end = end.min(inode.bytes.len()).min(inode.synced.len());
        let position = (start < end).then(|| state.random.random_range(start..end))?;
        let mask = 1 << state.random.random_range(0..8);
        inode.bytes[position] ^= mask;
        inode.synced[position] = inode.bytes[position];
        inode.flipped_bits.push((position, mask));
        state.was_harmed = true;
        Some(position)
    }

    pub(crate) fn flip_bits_back(&self) {
        for Inode { bytes, synced, flipped_bits, .. } in &mut self.0.lock().inodes {
            for (position, mask) in flipped_bits.drain(..) {
                bytes.get_mut(position).into_iter().chain(synced.get_mut(position)).for_each(|byte| *byte ^= mask);
            }
        }
    }

    /// Whether a file with a flipped bit is still there, or could come back.
    pub(crate) fn has_flipped_bit(&self) -> bool {
        let state = self.0.lock();
        state
            .names
            .values()
            .chain(state.synced_names.values())
            .any(|inode| !state.inodes[*inode].flipped_bits.is_empty())
    }

    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.0.lock().names.keys().cloned().collect()
    }

    /// Changes a file behind its owner's back.
    pub(crate) fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.0.lock();
        let inode = &mut state.inodes[state.names[path]];
        change(&mut inode.bytes);
        inode.synced = inode.bytes.clone();
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.changes_left = state.changes_left.checked_sub(1).ok_or_else(|| io::Error::other("the power is off"))?;
        Ok(state)
    }
}

impl Disk for MemoryDisk {
    fn offload(&self, job: Box<dyn FnOnce() + Send>) {
        let state = &mut *self.0.lock();
        let delay = Duration::from_millis(state.random.random_range(0..=state.max_delay_ms));
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            job();
        });
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.change()?.folders.insert(path.to_owned());
        Ok(())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        state.count_sync()?;
        for name in Vec::from_iter(children(&state.synced_names, path).map(|(name, _)| name.clone())) {
            state.synced_names.remove(&name);
        }
        let inside = children(&state.names, path);
        state.synced_names.extend(inside.map(|(name, inode)| (name.clone(), *inode)));
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        let inside = children(&state.names, path).map(|(name, _)| name);
        let inside = inside.chain(state.folders.iter().filter(|name| name.parent() == Some(path)));
        let names: BTreeSet<_> = inside.filter_map(|name| Some(name.file_name()?.to_str()?.to_owned())).collect();
        Ok(names.into_iter().collect())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.folders.retain(|name| !name.starts_with(path));
        state.names.retain(|name, _| !name.starts_with(path));
        state.synced_names.retain(|name, _| !name.starts_with(path));
        Ok(())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        if access == Access::Create {
            let state = &mut *self.change()?;
            state.need_room()?;
            state.names.insert(path.to_owned(), state.inodes.len());
            state.inodes.push(Inode::default());
        }
        let inode = *self.0.lock().names.get(path).ok_or_else(not_found)?;
        Ok(Box::new(MemoryFile { disk: self.clone(), inode }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        let inode = state.names.remove(from).ok_or_else(not_found)?;
        state.names.insert(to.to_owned(), inode);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.change()?.names.remove(path).map(drop).ok_or_else(not_found)
    }

    fn lock(&self, _path: &Path) -> io::Result<FolderLock> {
        Ok(Box::new(()))
    }

    fn free_bytes(&self, _path: &Path) -> io::Result<u64> {
        Ok(self.0.lock().free_bytes)
    }

    fn open_node_store(&self, _path: &Path) -> io::Result<Arc<dyn NodeStore>> {
        let mut state = self.0.lock();
        (state.has_failed, state.sync_has_failed, state.store_has_failed) = (false, false, false);
        Ok(Arc::new(self.clone()))
    }
}

impl NodeStore for MemoryDisk {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().store.get(key).cloned())
    }

    fn put(&self, key: &str, value: Option<&[u8]>) -> io::Result<()> {
        let mut state = self.change()?;
        if state.store_has_failed {
            return Err(io::Error::other("an earlier flush of the node store failed"));
        }
        state.need_room()?;
        if std::mem::take(&mut state.dooms_flush) {
            state.syncs_left = Some(0);
        }
        let flushed = state.count_sync();
        state.store_has_failed = flushed.is_err();
        if flushed.is_ok() || state.random.random() {
            state.store.remove(key);
            state.store.extend(value.map(|value| (key.to_owned(), value.to_vec())));
        }
        flushed
    }

    fn close(&self) {}
}

struct MemoryFile {
    disk: MemoryDisk,
    inode: usize,
}

impl File for MemoryFile {
    fn size(&mut self) -> io::Result<u64> {
        Ok(self.disk.0.lock().inodes[self.inode].bytes.len() as u64)
    }

    fn read_at(&mut self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let state = self.disk.0.lock();
        let bytes = state.inodes[self.inode].bytes.get(position as usize..position as usize + length);
        bytes.map(<[u8]>::to_vec).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    fn write_at(&mut self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let state = &mut *self.disk.change()?;
        let inode = &mut state.inodes[self.inode];
        let (start, written, size) = (position as usize, parts.concat(), inode.bytes.len());
        let end = (start + written.len()).min(size.saturating_add(state.free_bytes as usize));
        if start < end {
            state.free_bytes -= end.saturating_sub(size) as u64;
            inode.bytes.resize(size.max(end), 0);
            inode.bytes[start..end].copy_from_slice(&written[..end - start]);
            inode.dirty.push(start..end);
            inode.last_write_at = start;
        }
        if end < start + written.len() { state.fail(io::ErrorKind::StorageFull) } else { Ok(()) }
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        let (inode, size) = (&mut self.disk.change()?.inodes[self.inode], size as usize);
        inode.dirty.push(size..inode.bytes.len());
        inode.bytes.resize(size, 0);
        if size <= inode.last_write_at {
            inode.last_write_at = 0;
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let state = &mut *self.disk.change()?;
        let dirty = std::mem::take(&mut state.inodes[self.inode].dirty);
        state.count_sync()?;
        let Inode { bytes, synced, .. } = &mut state.inodes[self.inode];
        synced.resize(bytes.len(), 0);
        for range in dirty.iter().map(|range| range.start..range.end.min(bytes.len())).filter(|it| !it.is_empty()) {
            synced[range.clone()].copy_from_slice(&bytes[range]);
        }
        Ok(())
    }
}

/// The rest of the machine: one port, a wall clock that follows tokio's, and seeded ids.
pub(crate) struct MemoryHost {
    port: Mutex<Option<mpsc::UnboundedSender<(DuplexStream, IpAddr)>>>,
    booted: Instant,
    random: Mutex<StdRng>,
}

impl MemoryHost {
    pub(crate) fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self {
            port: Mutex::new(None),
            booted: Instant::now(),
            random: Mutex::new(StdRng::seed_from_u64(seed)),
        })
    }

    pub(crate) fn env(self: &Arc<Self>, disk: &MemoryDisk) -> Env {
        Env { disk: Arc::new(disk.clone()), network: self.clone(), clock: self.clone(), random: self.clone() }
    }

    pub(crate) fn connect(&self) -> DuplexStream {
        self.connect_from(ADDRESS.ip())
    }

    pub(crate) fn connect_from(&self, address: IpAddr) -> DuplexStream {
        let (client, server) = tokio::io::duplex(64 << 10);
        self.port.lock().as_ref().and_then(|port| port.send((server, address)).ok()).expect("a broker listens");
        client
    }
}

impl Clock for MemoryHost {
    fn unix_ms(&self) -> i64 {
        1_700_000_000_000 + self.booted.elapsed().as_millis() as i64
    }
}

impl Random for MemoryHost {
    fn next_u64(&self) -> u64 {
        self.random.lock().random()
    }
}

#[async_trait]
impl Network for MemoryHost {
    async fn listen(&self, _address: &str) -> io::Result<Box<dyn Listener>> {
        let (port, listener) = mpsc::unbounded_channel();
        *self.port.lock() = Some(port);
        Ok(Box::new(listener))
    }

    async fn connect(&self, _address: &str) -> io::Result<Connection> {
        Err(io::ErrorKind::NetworkUnreachable.into())
    }
}

#[async_trait]
impl Listener for mpsc::UnboundedReceiver<(DuplexStream, IpAddr)> {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(ADDRESS)
    }

    async fn accept(&mut self) -> io::Result<Connection> {
        let (stream, address) = self.recv().await.ok_or(io::ErrorKind::NotConnected)?;
        let ((reader, writer), peer) = (tokio::io::split(stream), SocketAddr::new(address, ADDRESS.port()));
        Ok(Connection { reader: Box::new(reader), writer: Box::new(writer), local: ADDRESS, peer })
    }
}
