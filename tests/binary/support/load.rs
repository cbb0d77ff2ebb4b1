//! A steady stream of numbered records, and the check that a topic holds each once and where it was acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::Message;
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::eventually;
use super::kafka::Kafka;

const TOPIC: &str = "numbers";
const PARTITIONS: usize = 6;
/// So many are always on their way, so that a fault strikes between a write and its answer.
const IN_FLIGHT: usize = 20 * PARTITIONS;

pub(crate) struct Load {
    shared: Arc<Shared>,
    /// Gives the offset at which each record was acknowledged.
    writer: Option<JoinHandle<Vec<i64>>>,
}

#[derive(Default)]
struct Shared {
    acknowledged: AtomicUsize,
    stop: AtomicBool,
}

impl Load {
    pub(crate) const TOPIC: &str = TOPIC;

    /// Creates the topic, and returns once records are flowing.
    pub(crate) fn start(kafka: &Kafka) -> Self {
        kafka.create_topic(TOPIC, PARTITIONS as i32);
        let (producer, shared) = (kafka.idempotent_producer(), Arc::new(Shared::default()));
        let seen = shared.clone();
        let load = Self { shared, writer: Some(thread::spawn(move || write(&producer, &seen))) };
        load.await_progress();
        load
    }

    /// Waits until every partition has acknowledged a record that was sent after the call.
    #[track_caller]
    pub(crate) fn await_progress(&self) {
        let acknowledged = || self.shared.acknowledged.load(Ordering::SeqCst);
        let wanted = acknowledged() + 2 * IN_FLIGHT;
        eventually("writes are acknowledged", || {
            assert!(!self.writer.as_ref().unwrap().is_finished(), "a write failed");
            if acknowledged() >= wanted { Ok(()) } else { Err(format!("{} of {wanted}", acknowledged())) }
        });
    }

    /// Stops writing, and checks that nothing is lost, repeated or moved.
    #[track_caller]
    pub(crate) fn assert_intact(mut self, kafka: &Kafka) {
        self.await_progress();
        self.shared.stop.store(true, Ordering::SeqCst);
        let offsets = self.writer.take().unwrap().join().unwrap();
        let messages = kafka.read(TOPIC);
        assert_eq!(messages.len(), offsets.len(), "records read and acknowledged");
        for message in messages {
            let number: usize = str::from_utf8(message.payload().unwrap()).unwrap().parse().unwrap();
            let place = ((number % PARTITIONS) as i32, (number / PARTITIONS) as i64);
            assert_eq!((message.partition(), message.offset()), place, "record {number}");
            // librdkafka may know no offset for a retry that the broker recognised.
            assert!(offsets[number] < 0 || offsets[number] == place.1, "record {number} was at {}", offsets[number]);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::SeqCst);
    }
}

fn write(producer: &FutureProducer, shared: &Shared) -> Vec<i64> {
    let (mut pending, mut offsets) = (VecDeque::new(), Vec::new());
    loop {
        while pending.len() < IN_FLIGHT && !shared.stop.load(Ordering::SeqCst) {
            let number = offsets.len() + pending.len();
            let payload = number.to_string();
            let record = FutureRecord::<(), _>::to(TOPIC).partition((number % PARTITIONS) as i32).payload(&payload);
            pending.push_back(producer.send_result(record).map_err(|(error, _)| error).unwrap());
            // The pace leaves the machine to the brokers.
            thread::sleep(Duration::from_millis(2));
        }
        let Some(oldest) = pending.pop_front() else { return offsets };
        offsets.push(block_on(oldest).unwrap().unwrap().offset);
        shared.acknowledged.store(offsets.len(), Ordering::SeqCst);
    }
}
