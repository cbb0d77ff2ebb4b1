//! Reading as a member of a group, which commits only what has been printed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset};

use super::printer::Printer;
use super::{Consume, FETCH_RECORDS, TICK};
use crate::cluster::{Cluster, Context, Partition, Result};
use crate::groups::check_not_ours;
use crate::position::Position;
use crate::record::{Content, StoredRecord};

/// The assigned partitions whose end has not been met. `None` between assignments.
#[derive(Default)]
struct Unfinished(Mutex<Option<BTreeSet<i32>>>);

impl Unfinished {
    fn lock(&self) -> MutexGuard<'_, Option<BTreeSet<i32>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn finish(&self, partition: i32) {
        self.lock().iter_mut().for_each(|partitions| _ = partitions.remove(&partition));
    }
}

impl ClientContext for Unfinished {}

impl ConsumerContext for Unfinished {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        *self.lock() = match rebalance {
            Rebalance::Assign(assigned) => Some(assigned.elements().iter().map(|it| it.partition()).collect()),
            _ => None,
        };
    }
}

impl Consume {
    pub(super) fn read_as_member(
        &self,
        cluster: &Cluster,
        group: &str,
        ranges: &[Range<i64>],
        printer: &mut Printer<'_>,
    ) -> Result<()> {
        use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, NoOffset, PollExceeded, Resolve};
        check_not_ours("join", group)?;
        let action = format!("read topic `{}` in group `{group}`", self.topic);
        let mut config = cluster.config();
        config
            .set("group.id", group)
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", if self.from == Position::Latest { "latest" } else { "earliest" })
            .set("enable.auto.offset.store", "false")
            .set("enable.partition.eof", "true");
        let consumer: BaseConsumer<_> = config.create_with_context(Unfinished::default()).to(&action)?;
        consumer.subscribe(&[&self.topic]).to(&action)?;
        let unfinished = consumer.context();
        let goes_on = |printer: &Printer<'_>| {
            printer.wants_more() && !(self.exits_at_end && unfinished.lock().as_ref().is_some_and(BTreeSet::is_empty))
        };
        while goes_on(printer) {
            for timeout in [TICK].into_iter().chain([Duration::ZERO; FETCH_RECORDS]) {
                match goes_on(printer).then(|| consumer.poll(timeout)).flatten() {
                    None => break,
                    Some(Ok(message)) => {
                        if ranges.get(message.partition() as usize).is_some_and(|it| message.offset() >= it.end) {
                            unfinished.finish(message.partition());
                        }
                        printer.add(stored(&message))?;
                    }
                    Some(Err(KafkaError::PartitionEOF(partition))) => unfinished.finish(partition),
                    Some(Err(KafkaError::MessageConsumption(
                        AllBrokersDown | BrokerTransportFailure | PollExceeded | Resolve,
                    ))) => {}
                    Some(Err(error)) => return Err(error).to(&action),
                }
            }
            if !printer.flush()? {
                break;
            }
            let positions = consumer.position().to(&action)?;
            if positions.elements().iter().any(|it| matches!(it.offset(), Offset::Offset(_))) {
                // It fails for a partition that has just gone to another member, which then repeats a little.
                _ = consumer.store_offsets(&positions);
            }
        }
        match consumer.commit_consumer_state(CommitMode::Sync) {
            Err(KafkaError::ConsumerCommit(NoOffset)) => Ok(()),
            outcome => outcome.to(format_args!("commit the offsets of group `{group}`")),
        }
    }
}

fn stored(message: &BorrowedMessage<'_>) -> StoredRecord {
    let content = Content {
        timestamp_ms: message.timestamp().to_millis(),
        key: message.key().map(Vec::from),
        value: message.payload().map(Vec::from),
        headers: headers_of(message),
    };
    StoredRecord { partition: Partition::new(message.topic(), message.partition()), offset: message.offset(), content }
}

/// The wrapper's own way panics on a name that is not UTF-8.
#[allow(unsafe_code)]
fn headers_of(message: &BorrowedMessage<'_>) -> Vec<crate::Header> {
    use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;
    let (mut list, mut headers) = (std::ptr::null_mut(), Vec::new());
    let (mut name, mut value, mut len) = (std::ptr::null(), std::ptr::null(), 0);
    // SAFETY: the message owns the list, the name and the `len` bytes that the calls point to, and outlives their use.
    unsafe {
        let has_list = native::rd_kafka_message_headers(message.ptr(), &mut list) == FOUND;
        while has_list && native::rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut len) == FOUND
        {
            let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), len));
            headers.push(crate::record::copied_header((std::ffi::CStr::from_ptr(name).to_bytes(), value)));
        }
    }
    headers
}
