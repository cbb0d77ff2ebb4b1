//! Creating, describing and deleting topics.

use super::client::{TRANSACTIONAL_ID, plain};
use super::*;
use crate::api::{create_topics, describe_configs};
use crate::wire::ErrorCode;

#[tokio::test(start_paused = true)]
async fn metadata_creates_a_topic_only_if_both_sides_allow_it() {
    for auto_create_topics in [true, false] {
        let settings = BrokerSettings { auto_create_topics, default_partitions: 3, ..settings() };
        let lab = Lab::boot(MemoryHost::new(0), MemoryDisk::new(0), settings).await.unwrap();
        let (mut first, mut second) = (lab.client(), lab.client());
        assert_eq!(first.describe("new", false).await.error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(first.describe("../up", true).await.error, ErrorCode::INVALID_TOPIC);
        let (one, other) = tokio::join!(first.describe("new", true), second.describe("new", true));
        assert_eq!(one, other);
        assert_eq!(one.partitions.len(), if auto_create_topics { 3 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_topic_is_refused_and_leaves_nothing() {
    let (lab, mut client) = Lab::start().await;
    let partitions = lab.metric("partitions");
    assert_eq!(client.create("t", 1, &[]).await, Err(ErrorCode::TOPIC_ALREADY_EXISTS));
    for name in ["", "..", "a/b", "__consumer_offsets", &"long".repeat(63)] {
        assert_eq!(client.create(name, 1, &[]).await, Err(ErrorCode::INVALID_TOPIC));
    }
    for count in [0, -2, i32::MAX] {
        assert_eq!(client.create("new", count, &[]).await, Err(ErrorCode::INVALID_PARTITIONS));
    }
    let bad_settings = [
        ("colour", "red"),
        ("retention.ms", "-2"),
        ("cleanup.policy", "shred"),
        ("message.timestamp.type", "WallTime"),
    ];
    for setting in bad_settings {
        assert_eq!(client.create("new", 1, &[setting]).await, Err(ErrorCode::INVALID_CONFIG));
    }
    use create_topics::*;
    let topics =
        [1, 3].map(|replication_factor| NewTopic { name: "new".to_owned(), replication_factor, ..Default::default() });
    let response: Response =
        client.call(&API, &Request { topics: topics.into(), validate_only: true, timeout_ms: 0 }).await;
    assert_eq!([0, 1].map(|at| response.topics[at].error), [ErrorCode::NONE, ErrorCode::INVALID_REPLICATION_FACTOR]);
    assert_eq!(lab.metric("partitions"), partitions);
}

#[tokio::test(start_paused = true)]
async fn settings_survive_a_crash_and_take_effect() {
    let (lab, mut client) = Lab::start().await;
    client.create("large", 1, &[("max.message.bytes", "16777216"), ("retention.ms", " -1")]).await.unwrap();
    client.create("keyed", 1, &[("cleanup.policy", "compact, delete")]).await.unwrap();
    let (_lab, mut client) = lab.crash().await;

    let large = "x".repeat(3 << 20);
    assert_eq!(client.produce("t", 0, plain(&[&large])).await, Err(ErrorCode::MESSAGE_TOO_LARGE));
    assert_eq!(client.produce("large", 0, plain(&[&large])).await, Ok(0));
    assert!(client.read("large", 0).await == Ok(vec![large]));
    assert_eq!(client.produce("keyed", 0, plain(&["keyless"])).await, Err(ErrorCode::INVALID_RECORD));

    use describe_configs::*;
    let keys = Some(vec!["cleanup.policy".to_owned(), "retention.ms".to_owned()]);
    let request =
        Request { resources: vec![Resource { kind: 2, name: "large".to_owned(), keys }], ..Default::default() };
    let configs = client.call::<Response>(&API, &request).await.results.remove(0).configs;
    let shown: Vec<_> = configs.iter().map(|setting| (setting.value.as_deref(), setting.source)).collect();
    assert_eq!(shown, [(Some("delete"), 5), (Some("-1"), 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_takes_its_records_and_offsets_and_blocks_no_transaction() {
    let (_lab, mut client) = Lab::start().await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    client.transact(producer, 0, 7, true).await.unwrap();
    client.add(producer, 0).await.unwrap();
    assert_eq!(client.delete("t").await, Ok(()));
    assert_eq!(client.delete("t").await, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    client.create("t", 1, &[]).await.unwrap();
    assert_eq!(client.end(producer, true).await, Ok(()));
    assert_eq!((client.read("t", 0).await, client.committed().await), (Ok(vec![]), Ok(-1)));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_cut_short_is_finished_at_the_next_start_or_never_happened() {
    for changes in 0..10 {
        let (lab, mut client) = Lab::start().await;
        client.produce("t", 0, plain(&["x"])).await.unwrap();
        lab.disk.lose_power_after(changes);
        let deleted = client.delete("t").await;
        let (lab, mut client) = lab.crash().await;
        let has_files = lab.disk.paths().iter().any(|path| path.to_string_lossy().contains("/t-"));
        match client.read("t", 0).await {
            Ok(values) => assert!(deleted.is_err() && values == ["x"]),
            Err(code) => assert!(code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION && !has_files),
        }
    }
}
