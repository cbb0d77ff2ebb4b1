//! Arbitrary requests to a whole broker, which must answer in its own format, go on serving, and start again.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::client::{Client, plain, produce_request, transactional};
use super::{Lab, settings};
use crate::api::fuzzing::{Codec, decode, frame, open};
use crate::api::{CODECS, api_versions, produce};
use crate::batch::tests::sealed;
use crate::env::memory::{MemoryDisk, MemoryHost};
use crate::fuzz;
use crate::stored::checksum;
use crate::types::{Producer, Uuid};
use crate::wire::Reader;
use crate::wire::sample::TOPIC_ID;

/// A request may wait far longer, or have no answer.
const PATIENCE: Duration = Duration::from_millis(300);
const MAX_REQUESTS: usize = 32;
/// Creating more is allowed, and would take all of an input's time.
const MAX_PARTITIONS: i32 = 64;

fn on_a_paused_clock<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// A disk with records, a group's offset and a transactional id, and the id of its topic.
async fn used_disk() -> (MemoryDisk, Uuid) {
    let (lab, mut client) = Lab::start().await;
    let producer = client.init(Some("writer")).await.unwrap();
    client.transact(producer, 0, 1, true).await.unwrap();
    client.transact(producer, 1, 2, false).await.unwrap();
    let id = client.describe("t", false).await.id;
    lab.broker.shutdown().await;
    lab.disk.keep_only_synced();
    (lab.disk, id)
}

async fn boot_a_copy(disk: &MemoryDisk, seed: u64) -> Lab {
    let copy = disk.reboot();
    copy.set_max_delay_ms(0);
    copy.keep_only_synced();
    Lab::boot(MemoryHost::new(seed), copy, settings()).await.unwrap()
}

/// Puts in what no fuzzer would guess: the topic's id, and batches' checksums.
fn repaired(request: &[u8], topic: Uuid) -> Vec<u8> {
    if let Some((version, mut request)) = decode::<produce::Request>(&produce::API, request) {
        for partition in request.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.records = sealed(partition.records.to_vec());
        }
        return frame(&produce::API, version, &request);
    }
    let mut request = request.to_vec();
    for at in 0..request.len() {
        if request[at] == TOPIC_ID[0] && request[at..].starts_with(&TOPIC_ID) {
            request[at..at + TOPIC_ID.len()].copy_from_slice(&topic.0.to_be_bytes());
        }
    }
    request
}

fn makes_many_partitions(request: &[u8]) -> bool {
    use crate::api::{create_partitions as grow, create_topics as create};
    let is_many = |count| (MAX_PARTITIONS..=trift_config::broker::limits::MAX_PARTITIONS as i32).contains(&count);
    decode::<create::Request>(&create::API, request)
        .is_some_and(|(_, request)| request.topics.iter().any(|topic| is_many(topic.partitions)))
        || decode::<grow::Request>(&grow::API, request)
            .is_some_and(|(_, request)| request.topics.iter().any(|topic| is_many(topic.total)))
}

/// `None` if the broker closes the connection.
async fn exchange(client: &mut Client, request: &[u8]) -> Option<()> {
    client.stream.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat()).await.ok()?;
    let mut response = vec![0; client.stream.read_u32().await.ok()? as usize];
    client.stream.read_exact(&mut response).await.unwrap();
    let Some((Codec { api, read_response, .. }, version, _)) = open(request) else { return Some(()) };
    let body = response.split_off(4);
    assert_eq!(response, request[4..8], "the correlation id");
    let mut reader = Reader::new(body.into(), version, version >= api.flexible_from);
    if api.key != api_versions::API.key {
        reader.skip_tagged_fields().unwrap();
    }
    read_response(&mut reader).unwrap();
    assert!(reader.into_rest().is_empty());
    Some(())
}

/// The witness topic has no fixed name, since the fuzzer learns what its input is compared with.
async fn converse(disk: &MemoryDisk, topic: Uuid, requests: Vec<&[u8]>) {
    let lab = boot_a_copy(disk, 1).await;
    let (mut client, witness) = (lab.client(), format!("witness-{}", checksum(&requests.concat())));
    for request in requests.into_iter().take(MAX_REQUESTS).filter(|request| !makes_many_partitions(request)) {
        if timeout(PATIENCE, exchange(&mut client, &repaired(request, topic))).await != Ok(Some(())) {
            client = lab.client();
        }
    }
    let mut client = lab.client();
    client.create(&witness, 1, &[]).await.unwrap();
    client.produce(&witness, 0, plain(&["kept"])).await.unwrap();
    let restarted = boot_a_copy(&lab.disk, 2).await;
    assert_eq!(restarted.client().read(&witness, 0).await.unwrap(), ["kept"]);
}

#[test]
fn fuzz_conversations() {
    let (random, mut requests) = (&mut StdRng::seed_from_u64(1), Vec::new());
    for round in 0..14 {
        for Codec { api, sample, .. } in CODECS {
            requests.push(sample(api, api.versions.end() - round % api.versions.len() as i16, random));
        }
        let batch = transactional(Producer { id: 0, epoch: 0 }, 2, "value");
        requests.push(frame(&produce::API, 12, &produce_request("t", 0, batch)));
    }
    let samples: Vec<_> = requests.chunks(MAX_REQUESTS / 2).map(fuzz::join).collect();
    let (disk, topic) = on_a_paused_clock(used_disk());
    fuzz::check(&samples, 20, |input| on_a_paused_clock(converse(&disk, topic, fuzz::split(input))));
}
