//! Clicks that keep arriving while a test does something else. Their time runs fast, so windows keep closing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::clicks::{Click, PARTITIONS, traffic_at};
use super::eventually;
use super::kafka::Kafka;

const PER_SECOND: u64 = 5;
/// They must all lie before the minute of the closing clicks.
const COUNT: u64 = 3_500 * PER_SECOND;
const PAGES: u64 = 40;
const PACE: Duration = Duration::from_millis(200);

pub(crate) struct Visitors {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

struct Shared {
    clicks: Vec<Click>,
    acknowledged: AtomicUsize,
    /// How many a test is waiting for. They are sent without a pause.
    wanted: AtomicUsize,
    stop: AtomicBool,
}

impl Visitors {
    pub(crate) fn start(kafka: &Kafka) -> Self {
        let clicks = traffic_at(PER_SECOND, COUNT, PAGES);
        let shared = Arc::new(Shared { clicks, acknowledged: 0.into(), wanted: 0.into(), stop: false.into() });
        let (mut writer, seen) = (kafka.writer("clicks"), shared.clone());
        let write = move || {
            let mut sent = 0;
            while !seen.stop.load(Ordering::SeqCst) {
                // On a stalled machine the pace alone could use up those that a test will wait for.
                let paced = if sent < seen.clicks.len() * 3 / 4 { sent + 4 * PARTITIONS as usize } else { sent };
                let end = paced.max(seen.wanted.load(Ordering::SeqCst));
                seen.clicks[sent..end].iter().for_each(|click| click.queue_on(&mut writer));
                writer.finish();
                sent = end;
                seen.acknowledged.store(sent, Ordering::SeqCst);
                thread::sleep(PACE);
            }
        };
        Self { shared, writer: Some(thread::spawn(write)) }
    }

    pub(crate) fn acknowledged(&self) -> &[Click] {
        &self.shared.clicks[..self.shared.acknowledged.load(Ordering::SeqCst)]
    }

    /// Waits for enough further clicks to close a window, and gives all so far.
    #[track_caller]
    pub(crate) fn await_a_window(&self) -> &[Click] {
        let wanted = self.acknowledged().len() + 70 * PER_SECOND as usize;
        self.shared.wanted.store(wanted, Ordering::SeqCst);
        eventually("clicks are acknowledged", || {
            assert!(!self.writer.as_ref().unwrap().is_finished(), "a write failed");
            let clicks = self.acknowledged();
            if clicks.len() >= wanted { Ok(clicks) } else { Err(format!("{} of {wanted}", clicks.len())) }
        })
    }

    /// Gives all that were sent.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Vec<Click> {
        self.await_a_window();
        self.shared.stop.store(true, Ordering::SeqCst);
        self.writer.take().unwrap().join().unwrap();
        self.acknowledged().to_vec()
    }
}

impl Drop for Visitors {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::SeqCst);
    }
}
