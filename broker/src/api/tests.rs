//! The declared messages against the `kafka-protocol` crate, which is generated from Kafka's own schemas.

use kafka_protocol::messages as kafka;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::wire::sample::Sample;

fn encode(api: &Api, version: i16, message: &impl Wire) -> Bytes {
    let mut writer = Writer::new(version, version >= api.flexible_from);
    message.encode(&mut writer);
    writer.into_frame()[1..].concat().into()
}

fn decode<T: Wire>(api: &Api, version: i16, bytes: Bytes) -> Result<T, Malformed> {
    T::decode(&mut Reader::new(bytes, version, version >= api.flexible_from))
}

/// Random values keep their bytes on a round trip through either codec, and no damage to them panics ours.
fn compare<Ours: Wire + Sample, Theirs: Message + Decodable + Encodable>(api: &Api) {
    let random = &mut StdRng::seed_from_u64(api.key as u64);
    for version in api.versions.clone().flat_map(|version| [version; 12]) {
        let what = format!("{} version {version}", std::any::type_name::<Ours>());
        let bytes = encode(api, version, &Ours::sample(random));
        assert_eq!(encode(api, version, &decode::<Ours>(api, version, bytes.clone()).expect(&what)), bytes, "{what}");
        if version >= Theirs::VERSIONS.min {
            let mut again = Vec::new();
            Theirs::decode(&mut bytes.clone(), version).expect(&what).encode(&mut again, version).expect(&what);
            assert_eq!(again, bytes, "{what}");
        }
        if !bytes.is_empty() {
            let at = random.random_range(0..bytes.len());
            assert!(decode::<Ours>(api, version, bytes.slice(..at)).is_err(), "{what} cut at {at}");
            let mut damaged = bytes.to_vec();
            damaged[at] = random.random();
            drop(decode::<Ours>(api, version, damaged.into()));
        }
    }
}

macro_rules! compare_all {
    ($($module:ident: $theirs:ident),* $(,)?) => {
        $(#[test]
        fn $module() {
            type Theirs = kafka::$theirs;
            let api = &$module::API;
            assert_eq!(api.key, Theirs::KEY);
            assert!(*api.versions.end() <= Theirs::VERSIONS.max);
            for version in Theirs::VERSIONS.min..=*api.versions.end() {
                assert_eq!(version >= api.flexible_from, Theirs::header_version(version) == 2);
            }
            compare::<$module::Request, Theirs>(api);
            compare::<$module::Response, <Theirs as Request>::Response>(api);
        })*

        #[test]
        fn every_api_but_our_own_is_compared() {
            let compared = [$($module::API.key),*];
            assert!(ALL.iter().all(|api| compared.contains(&api.key) != (api.key == cluster_admin::API.key)));
        }
    };
}

compare_all! {
    produce: ProduceRequest,
    fetch: FetchRequest,
    list_offsets: ListOffsetsRequest,
    metadata: MetadataRequest,
    offset_commit: OffsetCommitRequest,
    offset_fetch: OffsetFetchRequest,
    find_coordinator: FindCoordinatorRequest,
    join_group: JoinGroupRequest,
    heartbeat: HeartbeatRequest,
    leave_group: LeaveGroupRequest,
    sync_group: SyncGroupRequest,
    describe_groups: DescribeGroupsRequest,
    list_groups: ListGroupsRequest,
    api_versions: ApiVersionsRequest,
    create_topics: CreateTopicsRequest,
    delete_topics: DeleteTopicsRequest,
    init_producer_id: InitProducerIdRequest,
    offset_for_leader_epoch: OffsetForLeaderEpochRequest,
    add_partitions_to_txn: AddPartitionsToTxnRequest,
    add_offsets_to_txn: AddOffsetsToTxnRequest,
    end_txn: EndTxnRequest,
    txn_offset_commit: TxnOffsetCommitRequest,
    describe_configs: DescribeConfigsRequest,
    delete_records: DeleteRecordsRequest,
    delete_groups: DeleteGroupsRequest,
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest,
    consumer_group_describe: ConsumerGroupDescribeRequest,
    offset_delete: OffsetDeleteRequest,
    describe_producers: DescribeProducersRequest,
    describe_transactions: DescribeTransactionsRequest,
    list_transactions: ListTransactionsRequest,
    alter_configs: AlterConfigsRequest,
    incremental_alter_configs: IncrementalAlterConfigsRequest,
    create_partitions: CreatePartitionsRequest,
    describe_cluster: DescribeClusterRequest,
    describe_log_dirs: DescribeLogDirsRequest,
    elect_leaders: ElectLeadersRequest,
    alter_partition_reassignments: AlterPartitionReassignmentsRequest,
    list_partition_reassignments: ListPartitionReassignmentsRequest,
    sasl_handshake: SaslHandshakeRequest,
    sasl_authenticate: SaslAuthenticateRequest,
    describe_acls: DescribeAclsRequest,
    create_acls: CreateAclsRequest,
    delete_acls: DeleteAclsRequest,
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest,
    alter_user_scram_credentials: AlterUserScramCredentialsRequest,
}

#[test]
fn a_stated_count_is_not_believed() {
    let read = |bytes: &'static [u8]| decode::<delete_groups::Request>(&delete_groups::API, 0, bytes.into());
    assert_eq!(read(b"\x7f\xff\xff\xff"), Err(Malformed("it has too many elements")));
    assert_eq!(read(b"\0\x01\0\0"), Err(Malformed("the frame ends inside a field")));
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let mut theirs = kafka::HeartbeatRequest::default().with_generation_id(7);
    theirs.unknown_tagged_fields.insert(99, Bytes::from_static(b"from the future"));
    let mut bytes = Vec::new();
    theirs.encode(&mut bytes, 4).unwrap();
    let mut reader = Reader::new(bytes.into(), 4, true);
    assert_eq!(heartbeat::Request::decode(&mut reader), Ok(heartbeat::Request { generation: 7, ..Default::default() }));
    assert!(reader.into_rest().is_empty());
}

/// `UPDATE_DOCS=1` rewrites the table instead.
#[test]
fn the_manual_lists_every_api_with_its_versions() {
    const HEADER: &str = "| Key | API | Versions |\n| --- | --- | --- |\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/apis.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let mut apis: Vec<_> = ALL.iter().collect();
    apis.sort_by_key(|api| api.key);
    let row =
        |api: &&Api| format!("| {} | {} | {}–{} |\n", api.key, api.name, api.versions.start(), api.versions.end());
    let expected = [manual.split_once(HEADER).unwrap().0, HEADER, &apis.iter().map(row).collect::<String>()].concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    } else {
        assert_eq!(manual, expected);
    }
}
