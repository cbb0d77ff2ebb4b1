//! The writer against librdkafka's mock cluster, which checks sequences, and against its partitioner.

use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::RDKafkaApiKey::{AddPartitionsToTxn, EndTxn, InitProducerId, Produce};
use rdkafka::types::RDKafkaRespErr::*;

use super::*;
use crate::reader::tests::read;
use crate::{Partition, Reader, StoredRecord};

const PARTITIONS: i32 = 5;

fn start() -> (MockCluster<'static, DefaultProducerContext>, Cluster) {
    let brokers = MockCluster::new(3).unwrap();
    brokers.create_topic("t", PARTITIONS, 3).unwrap();
    let cluster = Cluster::new(&brokers.bootstrap_servers());
    (brokers, cluster)
}

fn fence(cluster: &Cluster) -> TransactionalWriter {
    TransactionalWriter::fence(cluster, "id", 200, Arc::default()).unwrap()
}

fn read_all(cluster: &Cluster, count: usize) -> Vec<StoredRecord> {
    let from = (0..PARTITIONS).map(|index| (Partition::new("t", index), 0)).collect();
    read(&mut Reader::new(cluster, from, 0, || {}).unwrap(), count).unwrap()
}

fn to_first_partition(value: &[u8]) -> OutRecord<'_> {
    OutRecord { topic: "t", partition: Some(0), value: Some(value), ..OutRecord::default() }
}

#[test]
fn a_key_goes_where_other_clients_put_it() {
    let (_brokers, cluster) = start();
    let keys = Vec::from_iter((0..200_u8).map(|number| Vec::from_iter((0..number % 13).map(|at| !number ^ at))));
    let (mut writer, headers) = (fence(&cluster), [("name".to_owned(), Some(vec![1])), ("bare".to_owned(), None)]);
    let mut transaction = writer.begin().unwrap();
    let peer: BaseProducer = cluster.config().set("partitioner", "murmur2_random").create().unwrap();
    for (key, time) in keys.iter().zip((1..=200).rev()) {
        let record = OutRecord { topic: "t", key: Some(key), headers: &headers, ..OutRecord::default() };
        transaction.send(OutRecord { timestamp_ms: Some(time), ..record }).unwrap();
        peer.send(BaseRecord::to("t").key(key).payload("peer").timestamp(time)).map_err(|(error, _)| error).unwrap();
    }
    transaction.commit().unwrap();
    peer.flush(Duration::from_secs(60)).unwrap();
    let (ours, theirs): (Vec<_>, _) = read_all(&cluster, 400).into_iter().partition(|it| it.content.value.is_none());
    assert!(ours.iter().all(|record| record.content.headers == headers));
    let places = |records: Vec<StoredRecord>| {
        BTreeSet::from_iter(records.into_iter().map(|it| (it.content.timestamp_ms, it.content.key, it.partition)))
    };
    assert_eq!(places(ours), places(theirs));
}

#[test]
fn records_are_stored_once_and_in_order_through_passing_failures() {
    let (brokers, cluster) = start();
    brokers.request_errors(InitProducerId, &[RD_KAFKA_RESP_ERR_NOT_COORDINATOR, RD_KAFKA_RESP_ERR__TRANSPORT]);
    let mut writer = fence(&cluster);
    for round in 0..3 {
        brokers.request_errors(AddPartitionsToTxn, &[RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS]);
        brokers.request_errors(EndTxn, &[RD_KAFKA_RESP_ERR__TRANSPORT, RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE]);
        brokers.request_errors(Produce, &[RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS]);
        brokers.partition_leader("t", 0, Some(1 + round as i32 / 2)).unwrap();
        let mut transaction = writer.begin().unwrap();
        for number in 100 * round..100 * (round + 1) {
            let value = i64::to_be_bytes(number);
            match number % 100 {
                77 => transaction.send_noted(to_first_partition(&value)).unwrap(),
                _ => transaction.send(to_first_partition(&value)).unwrap(),
            }
        }
        // A marker follows each round.
        assert_eq!(transaction.commit().unwrap(), Some(101 * round + 77));
    }
    let values = read_all(&cluster, 300).into_iter().map(|record| record.content.value.unwrap());
    assert!(values.eq((0..300).map(|number| i64::to_be_bytes(number).to_vec())));
}

#[test]
fn after_a_refusal_nothing_commits() {
    let (brokers, cluster) = start();
    let mut writer = fence(&cluster);
    brokers.request_errors(Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    let mut transaction = writer.begin().unwrap();
    transaction.send(to_first_partition(b"refused")).unwrap();
    let refusal = transaction.flush().unwrap_err().to_string();
    assert!(refusal.starts_with("cannot write in a transaction: topic `t`: MessageSizeTooLarge"), "{refusal}");
    assert!(transaction.commit().is_err() && writer.begin().is_err());

    let mut writer = fence(&cluster);
    let mut transaction = writer.begin().unwrap();
    assert!(transaction.send(OutRecord { partition: Some(PARTITIONS), ..to_first_partition(b"") }).is_err());
    transaction.send(to_first_partition(b"alone")).unwrap();
    assert!(transaction.commit().is_err());
}
