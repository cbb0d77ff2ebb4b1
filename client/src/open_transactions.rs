//! Which open transactions keep readers of committed records from a partition's end, and whose they are.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::admin::{offsets_in, partition_list};
use crate::cluster::{Cluster, Context, Partition, Result};
use crate::wire::{Connection, Request, address};

const DESCRIBE_PRODUCERS: i16 = 61;
const DESCRIBE_TRANSACTIONS: i16 = 65;
const LIST_TRANSACTIONS: i16 = 66;
const PATIENCE: Duration = Duration::from_secs(2);
/// Each takes a few connections, and one transaction is usually behind them all.
const MAX_DESCRIBED: usize = 4;

/// The optional parts need brokers of Kafka 3.0 or later, and the right to describe the transactional id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OpenTransaction {
    /// The last stable offset, where it begins.
    pub first_offset: i64,
    pub producer_id: Option<i64>,
    pub transactional_id: Option<String>,
    pub started_ms: Option<i64>,
    pub timeout_ms: Option<i64>,
}

impl Cluster {
    /// The oldest in each partition that has one below its end, which is a high watermark asked for earlier.
    pub fn open_transactions(&self, ends: &BTreeMap<Partition, i64>) -> Result<BTreeMap<Partition, OpenTransaction>> {
        let mut open = BTreeMap::new();
        if ends.is_empty() {
            return Ok(open);
        }
        let consumer: BaseConsumer =
            self.config().set("isolation.level", "read_committed").create().to("create a Kafka client")?;
        let request = partition_list(ends.keys().map(|partition| (partition, Offset::End)))?;
        let found = consumer.offsets_for_times(request, PATIENCE).to("list stable offsets")?;
        for ((partition, &end), stable) in ends.iter().zip(offsets_in(&found, &Vec::from_iter(ends.keys().cloned()))?) {
            if let Some(first_offset) = stable.filter(|&stable| stable < end) {
                let mut transaction = OpenTransaction { first_offset, ..OpenTransaction::default() };
                if open.len() < MAX_DESCRIBED {
                    self.describe_owner(&consumer, partition, &mut transaction);
                }
                open.insert(partition.clone(), transaction);
            }
        }
        Ok(open)
    }

    /// Fills in as much as the brokers will say.
    fn describe_owner(&self, client: &BaseConsumer, partition: &Partition, open: &mut OpenTransaction) -> Option<()> {
        let metadata = client.fetch_metadata(Some(&partition.topic), PATIENCE).ok()?;
        let leader = metadata.topics().first()?.partitions().iter().find(|it| it.id() == partition.index)?.leader();
        let connect = |broker: &rdkafka::metadata::MetadataBroker| {
            Connection::open_within(self, &address(broker.host(), broker.port()), PATIENCE).ok()
        };
        let mut leader = connect(metadata.brokers().iter().find(|broker| broker.id() == leader)?)?;
        let producer = producer_at(&mut leader, partition, open.first_offset)?;
        open.producer_id = Some(producer);
        // Only its coordinator knows a transaction's name, and only the name tells which broker that is.
        let (mut coordinator, id) = metadata.brokers().iter().filter_map(connect).find_map(|mut broker| {
            let id = transactional_id(&mut broker, producer)?;
            Some((broker, id))
        })?;
        let request = Request::flexible(DESCRIBE_TRANSACTIONS, 0).count(1).string(id.as_str()).end();
        open.transactional_id = Some(id);
        let described = coordinator.call(&request, |fields| {
            let (_throttle, _count, error) = (fields.i32()?, fields.count()?, fields.i16()?);
            let (_id, _state) = (fields.string()?, fields.string()?);
            Some((error, fields.i32()?, fields.i64()?))
        });
        let (0, timeout_ms, started_ms @ 0..) = described.ok()? else { return None };
        (open.timeout_ms, open.started_ms) = (Some(timeout_ms.into()), Some(started_ms));
        Some(())
    }
}

/// The producer whose open transaction begins at `offset`.
fn producer_at(leader: &mut Connection, partition: &Partition, offset: i64) -> Option<i64> {
    let request = Request::flexible(DESCRIBE_PRODUCERS, 0).count(1).string(partition.topic.as_str());
    let producers = leader.call(&request.count(1).i32(partition.index).end().end(), |fields| {
        let (_throttle, _topics, _name) = (fields.i32()?, fields.count()?, fields.string()?);
        let (_partitions, _index, _verdict) = (fields.count()?, fields.i32()?, fields.verdict()?);
        fields.list(|fields| {
            let (id, _epoch, _sequence) = (fields.i64()?, fields.i32()?, fields.i32()?);
            let (_timestamp, _coordinator_epoch) = (fields.i64()?, fields.i32()?);
            Some((id, fields.i64()?))
        })
    });
    producers.ok()?.into_iter().find_map(|(id, start)| (start == offset).then_some(id))
}

fn transactional_id(broker: &mut Connection, producer: i64) -> Option<String> {
    let request = Request::flexible(LIST_TRANSACTIONS, 0).count(0).count(1).i64(producer).end();
    let listed = broker.call(&request, |fields| {
        // No state was asked for, so the list of unknown ones is empty.
        let (_throttle, _error, _unknown_states) = (fields.i32()?, fields.i16()?, fields.count()?);
        fields.list(|fields| Some((fields.string()?, fields.i64()?, fields.string()?)))
    });
    listed.ok()?.into_iter().find_map(|(id, owner, _state)| (owner == producer).then_some(id))
}
