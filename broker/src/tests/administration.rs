//! Changing settings, partitions and placement, and describing the cluster.

use std::time::Duration;

use tokio::net::TcpStream;

use super::client::{Client, ok, plain};
use super::*;
use crate::api::describe_log_dirs::TopicQuery;
use crate::api::*;
use crate::wire::ErrorCode;

const TOPIC: (i8, &str) = (2, "t");
const CLUSTER: (i8, &str) = (4, "");
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) type Outcome = Result<(), ErrorCode>;

pub(super) async fn alter(client: &mut Client, (kind, name): (i8, &str), edits: &[(i8, &str, &str)]) -> Outcome {
    use incremental_alter_configs::*;
    let configs = edits.iter().map(|&(operation, name, value)| Setting {
        name: name.into(),
        operation,
        value: Some(value.into()),
    });
    let resources = vec![Resource { kind, name: name.into(), configs: configs.collect() }];
    ok(client.call::<Response>(&API, &Request { resources, validate_only: false }).await.results[0].error)
}

/// The setting's synonyms, as `source:name=value`.
pub(super) async fn layers(client: &mut Client, (kind, name): (i8, &str), key: &str) -> Vec<String> {
    use describe_configs::*;
    let resources = vec![Resource { kind, name: name.into(), keys: Some(vec![key.into()]) }];
    let request = Request { resources, include_synonyms: true, ..Default::default() };
    let setting = client.call::<Response>(&API, &request).await.results.remove(0).configs.remove(0);
    assert_eq!((setting.source, &setting.value), (setting.synonyms[0].source, &setting.synonyms[0].value));
    setting.synonyms.into_iter().map(|it| format!("{}:{}={}", it.source, it.name, it.value.unwrap())).collect()
}

async fn grow(client: &mut Client, total: i32, nodes: &[i32], validate_only: bool) -> Outcome {
    use create_partitions::*;
    let assignments = Some(nodes.iter().map(|node| Assignment { brokers: vec![*node] }).collect());
    let topics = vec![Growth { name: "t".into(), total, assignments }];
    ok(client.call::<Response>(&API, &Request { topics, timeout_ms: 0, validate_only }).await.topics[0].error)
}

async fn reassign(client: &mut Client, replicas: Option<&[i32]>) -> Outcome {
    use alter_partition_reassignments::*;
    let partitions = vec![Target { index: 0, replicas: replicas.map(Vec::from) }];
    let topics = vec![TopicTargets { name: "t".into(), partitions }];
    ok(client.call::<Response>(&API, &Request { topics, timeout_ms: 0 }).await.topics[0].partitions[0].error)
}

async fn moves(client: &mut Client) -> Vec<list_partition_reassignments::Move> {
    use list_partition_reassignments::*;
    let response: Response = client.call(&API, &Request::default()).await;
    assert_eq!(response.error, ErrorCode::NONE);
    response.topics.into_iter().flat_map(|topic| topic.partitions).collect()
}

async fn elect(client: &mut Client, kind: i8) -> Outcome {
    use elect_leaders::*;
    let topics = Some(vec![TopicQuery { name: "t".into(), partitions: vec![0] }]);
    ok(client.call::<Response>(&API, &Request { kind, topics, timeout_ms: 20_000 }).await.topics[0].partitions[0].error)
}

#[tokio::test(start_paused = true)]
async fn a_topics_settings_change_wholly_or_not_at_all() {
    let (_lab, mut client) = Lab::start().await;
    let (client, policy) = (&mut client, "cleanup.policy");
    for bad in [(SET, "colour", "red"), (APPEND, "retention.ms", "1"), (SET, "remote.storage.enable", "true")] {
        assert_eq!(alter(client, TOPIC, &[(SET, policy, "compact"), bad]).await, Err(ErrorCode::INVALID_CONFIG));
    }
    assert_eq!(alter(client, (2, "absent"), &[]).await, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    assert_eq!(layers(client, TOPIC, policy).await, ["5:log.cleanup.policy=delete"]);
    alter(client, TOPIC, &[(APPEND, policy, "compact")]).await.unwrap();
    assert_eq!(layers(client, TOPIC, policy).await[0], "1:cleanup.policy=delete,compact");
    alter(client, TOPIC, &[(SUBTRACT, policy, "delete")]).await.unwrap();
    assert_eq!(layers(client, TOPIC, policy).await[0], "1:cleanup.policy=compact");

    use alter_configs::*;
    for (validate_only, keyless) in [(true, Err(ErrorCode::INVALID_RECORD)), (false, Ok(0))] {
        let resources = vec![Resource { kind: 2, name: "t".into(), configs: Vec::new() }];
        ok(client.call::<Response>(&API, &Request { resources, validate_only }).await.results[0].error).unwrap();
        assert_eq!(client.produce("t", 0, plain(&["keyless"])).await, keyless);
    }
}

#[tokio::test(start_paused = true)]
async fn the_clusters_defaults_survive_a_crash_and_yield_to_a_topics_own() {
    let (lab, mut client) = Lab::start().await;
    let (limit, large) = ([(SET, "message.max.bytes", "100")], "x".repeat(200));
    assert_eq!(alter(&mut client, (4, "1"), &limit).await, Err(ErrorCode::INVALID_CONFIG));
    assert_eq!(alter(&mut client, CLUSTER, &[(SET, "log.dirs", "a")]).await, Err(ErrorCode::INVALID_CONFIG));
    alter(&mut client, CLUSTER, &limit).await.unwrap();
    assert_eq!(client.produce("t", 0, plain(&[&large])).await, Err(ErrorCode::MESSAGE_TOO_LARGE));
    let (_lab, mut client) = lab.crash().await;
    assert_eq!(layers(&mut client, CLUSTER, "message.max.bytes").await[0], "3:message.max.bytes=100");
    alter(&mut client, TOPIC, &[(SET, "max.message.bytes", "999")]).await.unwrap();
    assert_eq!(
        layers(&mut client, TOPIC, "max.message.bytes").await[..2],
        ["1:max.message.bytes=999", "3:message.max.bytes=100"]
    );
    assert_eq!(client.produce("t", 0, plain(&[&large])).await, Ok(0));
    alter(&mut client, TOPIC, &[(DELETE, "max.message.bytes", "")]).await.unwrap();
    assert_eq!(client.produce("t", 0, plain(&[&large])).await, Err(ErrorCode::MESSAGE_TOO_LARGE));
}

#[tokio::test(start_paused = true)]
async fn a_brokers_own_setting_is_checked_kept_and_shown_above_the_clusters() {
    let (lab, mut client) = Lab::start().await;
    let (broker, rate) = ((4, "1"), "leader.replication.throttled.rate");
    assert_eq!(alter(&mut client, broker, &[(SET, rate, "fast")]).await, Err(ErrorCode::INVALID_CONFIG));
    assert_eq!(alter(&mut client, (4, "9"), &[(SET, rate, "1")]).await, Err(ErrorCode::INVALID_REQUEST));
    alter(&mut client, broker, &[(SET, rate, "1")]).await.unwrap();
    alter(&mut client, CLUSTER, &[(SET, rate, "2"), (SET, "log.retention.ms", "3")]).await.unwrap();
    let (_lab, mut client) = lab.crash().await;
    assert_eq!(layers(&mut client, broker, rate).await[..2], [format!("2:{rate}=1"), format!("3:{rate}=2")]);
    assert_eq!(layers(&mut client, broker, "log.retention.ms").await[0], "3:log.retention.ms=3");
    alter(&mut client, broker, &[(DELETE, rate, ""), (DELETE, "unknown", "")]).await.unwrap();
    assert_eq!(layers(&mut client, broker, rate).await[0], format!("3:{rate}=2"));
}

#[tokio::test(start_paused = true)]
async fn added_partitions_take_writes_at_once_and_show_in_the_log_folder() {
    let (_lab, mut client) = Lab::start().await;
    for total in [-1, 2, i32::MAX] {
        assert_eq!(grow(&mut client, total, &[], false).await, Err(ErrorCode::INVALID_PARTITIONS));
    }
    for nodes in [&[9][..], &[1, 1]] {
        assert_eq!(grow(&mut client, 3, nodes, false).await, Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT));
    }
    grow(&mut client, 9, &[], true).await.unwrap();
    grow(&mut client, 3, &[], false).await.unwrap();
    grow(&mut client, 4, &[settings().node_id], false).await.unwrap();
    assert_eq!(client.produce("t", 3, plain(&[&"x".repeat(5000)])).await, Ok(0));

    use describe_log_dirs::*;
    let folder = client.call::<Response>(&API, &Request::default()).await.folders.remove(0);
    let are_large: Vec<_> = folder.topics[0].partitions.iter().map(|partition| partition.bytes > 5000).collect();
    assert_eq!(are_large, [false, false, false, true]);
}

#[test]
fn a_stamped_batch_gives_its_time_to_every_record_through_compaction() {
    let thinned = plain(&["a", "b", "c"]).stamped(777).retain(|record| record.offset_delta > 0).unwrap().unwrap();
    let mut times = vec![thinned.max_timestamp()];
    let read = thinned.for_each_record(|record| {
        times.push(record.timestamp);
        Ok(())
    });
    assert_eq!((read, times), (Ok(()), vec![777; 3]));
    // A producer's batch is refused for the bit only after its checksum has passed.
    let refusal = crate::batch::Batch::from_client(plain(&["a"]).stamped(777).into_bytes(), false).unwrap_err().refusal;
    assert_eq!(refusal.code, ErrorCode::INVALID_TIMESTAMP);
}

async fn connect(broker: &Broker) -> Client {
    let (mut socket, (near, mut far)) =
        (TcpStream::connect(broker.kafka_addr()).await.unwrap(), tokio::io::duplex(1 << 16));
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut far).await });
    Client::new(near)
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let polled = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), polled).await.unwrap();
}

#[tokio::test]
async fn a_partition_moves_between_real_brokers_and_a_stuck_move_is_cancelled() {
    let (folder, mut brokers) = (tempfile::tempdir().unwrap(), Vec::new());
    let ports = [1, 2, 3].map(|node| (node, std::net::TcpListener::bind("127.0.0.1:0").unwrap()));
    let peers: std::collections::BTreeMap<_, _> =
        ports.iter().map(|(node, port)| (*node, port.local_addr().unwrap().to_string())).collect();
    for (node_id, port) in ports {
        let (data_dir, raft_addr) = (folder.path().join(node_id.to_string()), Some(peers[&node_id].clone()));
        let settings = BrokerSettings {
            node_id,
            data_dir,
            raft_addr,
            kafka_addr: "127.0.0.1:0".into(),
            peers: peers.clone(),
            ..settings()
        };
        drop(port);
        brokers.push(Broker::start(settings).await.unwrap());
    }
    eventually(async || brokers.iter().all(Broker::is_ready)).await;
    let (first, second) = (&mut connect(&brokers[0]).await, &mut connect(&brokers[1]).await);
    first.create("t", 1, &[]).await.unwrap();
    alter(first, TOPIC, &[(SET, "retention.ms", "-1")]).await.unwrap();
    assert_eq!(layers(second, TOPIC, "retention.ms").await[0], "1:retention.ms=-1");

    reassign(second, Some(&[1])).await.unwrap();
    eventually(async || moves(first).await.is_empty() && first.produce("t", 0, plain(&["x"])).await.is_ok()).await;
    assert_eq!(second.describe("t", false).await.partitions[0].replicas, [1]);
    reassign(first, Some(&[2, 1])).await.unwrap();
    eventually(async || moves(first).await.is_empty() && elect(second, 0).await == Err(ErrorCode::ELECTION_NOT_NEEDED))
        .await;
    assert_eq!(second.read("t", 0).await.unwrap(), ["x"]);
    assert_eq!(elect(first, 1).await, Err(ErrorCode::INVALID_REQUEST));

    brokers.pop().unwrap().shutdown().await;
    reassign(first, Some(&[3, 2])).await.unwrap();
    let stuck = moves(second).await.remove(0);
    assert_eq!((stuck.replicas, stuck.adding, stuck.removing), (vec![3, 2, 1], vec![3], vec![1]));
    assert_eq!(elect(first, 0).await, Err(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE));
    reassign(second, None).await.unwrap();
    assert_eq!(first.describe("t", false).await.partitions[0].replicas, [2, 1]);
    assert_eq!(reassign(first, None).await, Err(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS));

    let request = describe_cluster::Request { include_fenced: true, ..Default::default() };
    eventually(async || {
        let response: describe_cluster::Response = first.call(&describe_cluster::API, &request).await;
        response.brokers.iter().map(|it| (it.id, it.is_fenced)).eq([(1, false), (2, false), (3, true)])
    })
    .await;
    futures::future::join_all(brokers.into_iter().map(Broker::shutdown)).await;
}
