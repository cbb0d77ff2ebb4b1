//! Reading as a member of a group, which commits only what has been printed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset};

use super::printer::Printer;
use super::{Consume, FETCH_RECORDS, TICK};
use crate::cluster::{Cluster, Context, Partition, Result};
use crate::groups::check_not_ours;
use crate::position::Position;
use crate::reader::Headers;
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
        headers: Headers::of(message).copied(),
    };
    StoredRecord { partition: Partition::new(message.topic(), message.partition()), offset: message.offset(), content }
}
