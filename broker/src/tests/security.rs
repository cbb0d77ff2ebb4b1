//! Logins, ACLs and the limits on connections, over the wire.

use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use trift_config::broker::limits::LOGIN_TIMEOUT;
use trift_config::listener::Security;

use super::client::{Client, GROUP, TRANSACTIONAL_ID, ok, plain};
use super::*;
use crate::api::*;
use crate::security::Hash;
use crate::wire::sample::Sample;
use crate::wire::{ErrorCode, Wire};

const PASSWORD: &str = "correct horse";
const TOPIC: i8 = 2;
const GROUPS: i8 = 3;
const CLUSTER: i8 = 4;
const READ: i8 = 3;
const WRITE: i8 = 4;
const CREATE: i8 = 5;
const DELETE: i8 = 6;
const DESCRIBE_CONFIGS: i8 = 10;

struct Guarded {
    lab: Lab,
    admin: Client,
    settings: BrokerSettings,
    _password: NamedTempFile,
}

async fn log_in(lab: &Lab, user: &str, password: &str) -> Result<Client, ErrorCode> {
    let (mut client, handshake) = (lab.client(), sasl_handshake::Request { mechanism: "PLAIN".to_owned() });
    ok(client.call::<sasl_handshake::Response>(&sasl_handshake::API, &handshake).await.error)?;
    let request = sasl_authenticate::Request { token: format!("\0{user}\0{password}").into() };
    ok(client.call::<sasl_authenticate::Response>(&sasl_authenticate::API, &request).await.error).map(|()| client)
}

impl Guarded {
    /// A broker with the topic `t`, and the user `ann` who has no ACL.
    async fn start() -> Self {
        let password = NamedTempFile::new().unwrap();
        std::fs::write(password.path(), format!("{PASSWORD}\r\n")).unwrap();
        let admin_password_file = Some(password.path().to_owned());
        let settings = BrokerSettings { kafka_security: Security::SaslPlaintext, admin_password_file, ..settings() };
        let lab = Lab::boot(MemoryHost::new(0), MemoryDisk::new(0), settings.clone()).await.unwrap();
        let mut admin = log_in(&lab, "admin", PASSWORD).await.unwrap();
        admin.create("t", 2, &[]).await.unwrap();

        use alter_user_scram_credentials::*;
        let (salt, salted_password) =
            (Bytes::from("salt"), Hash::Sha256.salt_password(b"secret", b"salt", 4096).into());
        let upsertions = vec![Upsertion { name: "ann".into(), mechanism: 1, iterations: 4096, salt, salted_password }];
        let added: Response = admin.call(&API, &Request { upsertions, deletions: Vec::new() }).await;
        ok(added.users[0].error).unwrap();
        Self { lab, admin, settings, _password: password }
    }

    async fn allow(&mut self, operation: i8, topic: &str) {
        self.allow_on(TOPIC, operation, topic).await;
    }

    async fn allow_on(&mut self, resource_type: i8, operation: i8, name: &str) {
        use create_acls::*;
        let (name, principal, host) = (name.to_owned(), "User:ann".to_owned(), "*".to_owned());
        let acl = NewAcl { resource_type, name, principal, host, operation, permission: 3, ..Default::default() };
        ok(self.admin.call::<Response>(&API, &Request { acls: vec![acl] }).await.results[0].error).unwrap();
    }
}

/// Sends random requests, and says whether any was refused. None may show a name that the caller did not send.
async fn is_refused<Q: Wire + Sample + Default + Debug, R: Wire + Debug>(client: &mut Client, api: &Api) -> bool {
    let (random, mut is_refused) = (&mut StdRng::seed_from_u64(api.key as u64), false);
    for version in api.versions.clone() {
        for request in (0..30).map(|_| Q::sample(random)).chain([Q::default()]) {
            let text = format!("{:?}", client.call_version::<R>(api, version, &request).await);
            let sent = format!("{request:?}");
            for name in ["hidden-topic", GROUP, TRANSACTIONAL_ID].iter().filter(|it| !sent.contains(&format!("{it:?}")))
            {
                assert!(!text.contains(&format!("{name:?}")), "{} shows {name}: {text}", api.name);
            }
            is_refused |= [29, 30, 31, 53].iter().any(|code| text.contains(&format!("ErrorCode({code})")));
        }
    }
    is_refused
}

macro_rules! walk {
    ($client:expr; $($module:ident),* $(,)?) => {
        [$((&$module::API, is_refused::<$module::Request, $module::Response>($client, &$module::API).await)),*]
    };
}

#[tokio::test(start_paused = true)]
async fn every_api_refuses_a_user_without_acls() {
    let Guarded { lab, mut admin, .. } = Guarded::start().await;
    admin.create("hidden-topic", 1, &[]).await.unwrap();
    let producer = admin.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    admin.transact(producer, 0, 1, true).await.unwrap();
    let (ann, syncs) = (&mut log_in(&lab, "ann", "secret").await.unwrap(), lab.metric("log_syncs_total"));

    let walked = walk! { ann;
        fetch, list_offsets, metadata, offset_commit, offset_fetch, find_coordinator, join_group, heartbeat,
        leave_group, sync_group, describe_groups, create_topics, delete_topics, init_producer_id,
        offset_for_leader_epoch, add_partitions_to_txn, add_offsets_to_txn, end_txn, txn_offset_commit,
        describe_configs, delete_groups, delete_records, cluster_admin, consumer_group_heartbeat,
        consumer_group_describe, offset_delete, describe_producers, describe_transactions, alter_configs,
        incremental_alter_configs, create_partitions, describe_log_dirs, elect_leaders, alter_partition_reassignments,
        list_partition_reassignments, describe_acls, create_acls, delete_acls, describe_user_scram_credentials,
        alter_user_scram_credentials,
    };
    walked.iter().for_each(|(api, is_refused)| assert!(is_refused, "{} refuses nothing", api.name));
    // As in Kafka these refuse nothing. The listings leave out what the user may not see.
    let listings = walk!(ann; list_groups, list_transactions, describe_cluster);
    // A random one may have acks=0, and get no answer.
    assert_eq!(ann.produce("t", 0, plain(&["x"])).await, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(lab.metric("log_syncs_total"), syncs, "a refused request has written something");

    let others = [&produce::API, &api_versions::API, &sasl_handshake::API, &sasl_authenticate::API];
    let covered: Vec<_> = walked.iter().chain(&listings).map(|(api, _)| *api).chain(others).collect();
    ALL.iter().for_each(|api| assert!(covered.iter().any(|it| it.key == api.key), "{} is not walked", api.name));
}

#[tokio::test(start_paused = true)]
async fn every_api_but_the_logins_own_is_closed_to_a_caller_that_has_not_logged_in() {
    let guarded = Guarded::start().await;
    let open = [api_versions::API.key, sasl_handshake::API.key, sasl_authenticate::API.key];
    for (api, count) in ALL.iter().filter(|api| !open.contains(&api.key)).zip(1..) {
        let mut client = guarded.lab.client();
        // It must be closed for the missing login, and not for a body that is too short.
        client.send(api, *api.versions.end(), &sasl_authenticate::Request { token: vec![1; 500].into() }).await;
        assert!(client.is_closed().await, "{}", api.name);
        assert_eq!(guarded.lab.metric("dropped_connections_total"), count);
    }
    let mut client = guarded.lab.client();
    client.send(&metadata::API, 1, &metadata::Request::default()).await;
    assert!(client.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_keeps_talking_gets_no_more_time_to_log_in() {
    let mut guarded = Guarded::start().await;
    let (mut client, start) = (guarded.lab.client(), tokio::time::Instant::now());
    // ApiVersions, each with the size of the next behind it.
    let (size, request) = ([0, 0, 0, 10], [0, 18, 0, 0, 0, 0, 0, 1, 255, 255]);
    client.stream.write_all(&size).await.unwrap();
    while client.stream.write_all(&[request.as_slice(), &size].concat()).await.is_ok() {
        assert!(start.elapsed() <= LOGIN_TIMEOUT);
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    assert_eq!(guarded.admin.describe("t", false).await.partitions.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn acls_and_users_take_effect_at_once_and_survive_a_crash() {
    let mut guarded = Guarded::start().await;
    for (user, password) in [("ann", "wrong"), ("nobody", "secret"), ("nobody", ""), ("admin", "secret")] {
        assert_eq!(log_in(&guarded.lab, user, password).await.err(), Some(ErrorCode::SASL_AUTHENTICATION_FAILED));
    }
    let mut ann = log_in(&guarded.lab, "ann", "secret").await.unwrap();
    guarded.allow(WRITE, "t").await;
    guarded.allow(WRITE, "new").await;
    assert_eq!(ann.produce("t", 0, plain(&["one"])).await, Ok(0));
    assert!(ann.init(None).await.is_ok());
    assert_eq!(ann.read("t", 0).await, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(ann.describe("new", true).await.error, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    guarded.allow(READ, "t").await;

    let filter = describe_acls::Request {
        resource_type: 1,
        pattern_type: 1,
        operation: WRITE,
        permission: 1,
        ..Default::default()
    };
    let request = delete_acls::Request { filters: vec![filter] };
    let deleted: delete_acls::Response = guarded.admin.call(&delete_acls::API, &request).await;
    assert_eq!(deleted.results[0].deleted.len(), 2);

    let (Lab { host, disk, broker }, settings) = (guarded.lab, guarded.settings);
    let disk = disk.reboot();
    broker.shutdown().await;
    let lab = Lab::boot(host, disk, settings).await.unwrap();
    let mut ann = log_in(&lab, "ann", "secret").await.unwrap();
    assert_eq!(ann.read("t", 0).await.unwrap(), ["one"]);
    assert_eq!(ann.produce("t", 0, plain(&["two"])).await, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
}

#[tokio::test(start_paused = true)]
async fn the_clusters_acls_create_and_delete_topics_but_show_no_settings() {
    use create_topics::*;
    let mut guarded = Guarded::start().await;
    guarded.allow_on(CLUSTER, CREATE, "kafka-cluster").await;
    guarded.allow(DESCRIBE_CONFIGS, "shown").await;
    let mut ann = log_in(&guarded.lab, "ann", "secret").await.unwrap();
    let topics = ["shown", "hidden"].map(|name| NewTopic { name: name.to_owned(), ..Default::default() }).into();
    let created: Response = ann.call(&API, &Request { topics, ..Default::default() }).await;
    let told: Vec<_> = created.topics.iter().map(|it| (ok(it.error), it.partitions, it.configs.is_empty())).collect();
    assert_eq!(told, [(Ok(()), 1, false), (Ok(()), -1, true)]);

    assert_eq!(ann.delete("hidden").await, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    guarded.allow_on(CLUSTER, DELETE, "kafka-cluster").await;
    assert_eq!(ann.delete("hidden").await, Ok(()));
}

/// The numbers of what the caller may do with `t`, the group and the cluster.
async fn operations(client: &mut Client) -> [Vec<i32>; 3] {
    let request = metadata::Request { topics: None, include_topic_operations: true, ..Default::default() };
    let topic = client.call::<metadata::Response>(&metadata::API, &request).await.topics[0].operations;
    let request = describe_groups::Request { groups: vec![GROUP.to_owned()], include_operations: true };
    let groups: describe_groups::Response = client.call_version(&describe_groups::API, 5, &request).await;
    let request = describe_cluster::Request { include_operations: true, ..Default::default() };
    let cluster: describe_cluster::Response = client.call(&describe_cluster::API, &request).await;
    [topic, groups.groups[0].operations, cluster.operations]
        .map(|bits| (0..32).filter(|n| bits >> n & 1 == 1).collect())
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_asks_is_told_what_it_may_do() {
    let all = [vec![3, 4, 5, 6, 7, 8, 10, 11], vec![3, 6, 8, 10, 11], vec![5, 7, 8, 9, 10, 11, 12]];
    let (_lab, mut unguarded) = Lab::start().await;
    assert_eq!(operations(&mut unguarded).await, all);
    assert_eq!(unguarded.describe("t", false).await.operations, i32::MIN, "it did not ask");

    let mut guarded = Guarded::start().await;
    guarded.allow(WRITE, "t").await;
    guarded.allow_on(GROUPS, READ, GROUP).await;
    guarded.allow_on(CLUSTER, CREATE, "kafka-cluster").await;
    let mut ann = log_in(&guarded.lab, "ann", "secret").await.unwrap();
    assert_eq!(operations(&mut ann).await, [vec![4, 8], vec![3, 8], vec![]]);
}

#[tokio::test(start_paused = true)]
async fn after_a_handshake_of_version_0_tokens_come_bare() {
    let guarded = Guarded::start().await;
    let (mut client, handshake) = (guarded.lab.client(), sasl_handshake::Request { mechanism: "PLAIN".to_owned() });
    ok(client.call_version::<sasl_handshake::Response>(&sasl_handshake::API, 0, &handshake).await.error).unwrap();
    let token = format!("\0admin\0{PASSWORD}");
    client.stream.write_all(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).await.unwrap();
    assert_eq!(client.stream.read_u32().await.unwrap(), 0);
    assert_eq!(client.describe("t", false).await.partitions.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn connections_are_limited_and_one_that_stalls_gives_its_place_up() {
    let settings = BrokerSettings { max_connections: 5, ..settings() };
    let lab = Lab::boot(MemoryHost::new(0), MemoryDisk::new(0), settings).await.unwrap();
    let mut greedy: Vec<_> = (0..4).map(|_| lab.client()).collect();
    for client in &mut greedy {
        client.stream.write_u32(100 << 20).await.unwrap();
    }
    let mut modest = lab.client();
    modest.create("t", 1, &[]).await.unwrap();
    let start = tokio::time::Instant::now();
    assert_eq!(modest.produce("t", 0, plain(&[&"x".repeat(500_000)])).await, Ok(0));
    assert!(start.elapsed() < Duration::from_secs(1), "it waited for the memory of others");
    assert!(lab.client().is_closed().await);
    assert!(greedy[0].is_closed().await);
    assert_eq!(lab.client().describe("t", false).await.partitions.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn on_the_raft_port_the_oldest_silent_caller_makes_room() {
    let settings = BrokerSettings { raft_addr: Some("127.0.0.1:9093".to_owned()), ..settings() };
    let lab = Lab::boot(MemoryHost::new(0), MemoryDisk::new(0), settings).await.unwrap();
    // A host in memory connects to the port that was opened last.
    let mut silent: Vec<_> = (0..257).map(|_| lab.client()).collect();
    for (client, is_evicted) in silent.iter_mut().zip([true, false]) {
        assert_eq!(tokio::time::timeout(Duration::from_millis(100), client.is_closed()).await.is_ok(), is_evicted);
    }
}
