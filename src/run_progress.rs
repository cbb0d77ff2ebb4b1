//! The progress bar of `trift run`, and a standard output that keeps out of its way.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};

use indicatif::ProgressBar;
use trift_client::bytes_bar;
use trift_local::ReadWatcher;

/// Less is read before a bar could be.
const LARGE_BYTES: u64 = 8 << 20;

pub(crate) struct WatchedOutput {
    /// `None` once it has ended, or if nobody would see it.
    bar: Arc<Mutex<Option<ProgressBar>>>,
    /// Rows that go down a pipe may well end on the terminal too.
    may_meet_the_bar: bool,
}

impl WatchedOutput {
    pub(crate) fn new() -> Self {
        let bar = Some(bytes_bar("Reading", 0)).filter(|bar| !bar.is_hidden());
        let out = io::stdout().as_fd().try_clone_to_owned().and_then(|out| File::from(out).metadata());
        Self { bar: Arc::new(Mutex::new(bar)), may_meet_the_bar: !out.is_ok_and(|out| out.is_file()) }
    }

    pub(crate) fn watcher(&self) -> Option<ReadWatcher> {
        let bar = self.bar.clone();
        let is_seen = bar.lock().is_ok_and(|bar| bar.is_some());
        let watcher = move |read: u64, total: u64| {
            if total >= LARGE_BYTES
                && let Some(bar) = &*bar.lock().unwrap_or_else(PoisonError::into_inner)
            {
                bar.update(|state| {
                    state.set_len(total);
                    state.set_pos(read);
                });
            }
        };
        is_seen.then(|| Arc::new(watcher) as ReadWatcher)
    }

    pub(crate) fn end_bar(&self) {
        // It clears itself when dropped.
        self.bar.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Write for WatchedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() && std::mem::take(&mut self.may_meet_the_bar) {
            self.end_bar();
        }
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
