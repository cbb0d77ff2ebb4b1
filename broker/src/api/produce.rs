//! Produce. `acks=1` waits for the commit, as `acks=all` does. Message formats 0 and 1 get an error code.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use tokio::time::{Instant, timeout_at};
use trift_config::broker::limits::USUAL_REQUEST_BYTES;

use super::failed_batches::{OVERTAKING, Turn};
use super::{Api, Call, Reply, bounded_wait};
use crate::batch::{Batch, Rejection};
use crate::capacity::Kind;
use crate::partition::Commit;
use crate::sabotage::Sabotage;
use crate::topics::Topic;
use crate::transactions::{Protocol, Route};
use crate::types::Offset;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 0, name: "Produce", versions: 0..=12, flexible_from: 9 };

/// From this version a transactional batch adds its partition to the transaction.
const IMPLICIT_FROM: i16 = 12;

/// Kafka ignores the timeout unless `acks=all`, so some clients send 0.
const MIN_WAIT: Duration = Duration::from_secs(1);

/// What a topic or a partition takes in memory until its result is sent, at most with an error message.
const RESULT_BYTES: usize = 256;

message! {
    struct Request { transactional_id: Option<String> [3..], acks: i16, timeout_ms: i32, topics: Vec<TopicData> }
    struct TopicData { name: String, partitions: Vec<PartitionData> }
    struct PartitionData { index: i32, records: Bytes }

    struct Response { topics: Vec<TopicResult>, throttle_ms: i32 [1..] }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult {
        index: i32,
        error: ErrorCode,
        base_offset: Offset = Offset::ABSENT,
        append_time_ms: i64 [2..] = -1,
        log_start_offset: Offset [5..] = Offset::ABSENT,
        record_errors: Vec<RecordError> [8..],
        error_message: Option<String> [8..],
    }
    struct RecordError { index: i32, message: Option<String> }
}

struct Appended {
    base_offset: Offset,
    append_time_ms: Option<i64>,
    log_start_offset: Offset,
    commit: Commit,
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Reply<Response> {
    let Request { transactional_id, acks, timeout_ms, topics } = request;
    let result_bytes = topics.iter().map(|topic| topic.name.len() + (1 + topic.partitions.len()) * RESULT_BYTES);
    call.client.tenant.reserve_room(result_bytes.sum()).await;
    let deadline = Instant::now() + bounded_wait(timeout_ms).max(MIN_WAIT);
    let failed = Arc::clone(&call.client.failed_batches);
    // Under KIP-890 each transaction's sequences do, and a partition never forgets an open transaction.
    let starts_from_zero = transactional_id.is_some() && call.version >= IMPLICIT_FROM;
    let mut pending = Vec::with_capacity(topics.len());
    for TopicData { name, partitions } in topics {
        let topic = if (-1..=1).contains(&acks) {
            call.node.topics.named(&name)
        } else {
            Err(ErrorCode::INVALID_REQUIRED_ACKS)
        };
        let mut appends = Vec::with_capacity(partitions.len());
        for data in partitions {
            call.client.tenant.worked_on(data.records.len()).await;
            let (index, turn) = (data.index, Turn::of(&data.records));
            let overtaking = turn
                .filter(|turn| (starts_from_zero && !turn.is_first()) || failed.is_overtaken_by(&name, index, *turn));
            // Each partition that is new to a transaction may wait for its coordinator, one after another.
            let mut appended = match transactional_id.is_some() && Instant::now() >= deadline {
                true => Err(ErrorCode::NOT_ENOUGH_REPLICAS.because("the request's timeout passed first").into()),
                false => append(call, &topic, data, transactional_id.as_deref(), overtaking).await,
            };
            if let (Some(turn), Err(rejection)) = (turn, &mut appended) {
                failed.excuse(&name, index, turn, &mut rejection.refusal);
            }
            let outcome = appended.as_ref().map_or_else(|rejection| rejection.refusal.code, |_| ErrorCode::NONE);
            if outcome == ErrorCode::NETWORK_EXCEPTION {
                return Reply::Close("its producer has since written on a newer connection".to_owned());
            }
            turn.inspect(|turn| failed.note(&name, index, *turn, outcome));
            appends.push((index, turn, appended));
        }
        pending.push((name, appends));
    }
    // With `acks=0` nothing is answered, and a closed connection is the only way to tell of an error.
    if acks == 0
        && let Some(Rejection { refusal, .. }) =
            pending.iter().flat_map(|(_, appends)| appends).find_map(|(.., append)| append.as_ref().err())
    {
        let reason = refusal.message.as_deref().unwrap_or("see Kafka's error codes");
        return Reply::Close(format!("a produce with acks=0 failed with error {}: {reason}", refusal.code.0));
    }
    let response = async move {
        let mut response = Response::default();
        for (name, appends) in pending {
            let mut partitions = Vec::with_capacity(appends.len());
            for (index, turn, appended) in appends {
                partitions.push(match confirm(index, appended, deadline).await {
                    Ok(result) => result,
                    Err(Rejection { mut refusal, culprits }) => {
                        // The batch before it may have been lost with its leader's term since.
                        turn.inspect(|turn| failed.excuse(&name, index, *turn, &mut refusal));
                        let Refusal { code, message } = refusal;
                        if let Some(turn) = turn.filter(|_| code == ErrorCode::REQUEST_TIMED_OUT) {
                            failed.note(&name, index, turn, code);
                        }
                        // Only the first repeats the reason, or the answer could dwarf the request.
                        let mut reason = message.clone();
                        let blame = |index| RecordError { index, message: reason.take() };
                        let record_errors = culprits.into_iter().map(blame).collect();
                        PartitionResult {
                            index,
                            error: code,
                            error_message: message,
                            record_errors,
                            ..Default::default()
                        }
                    }
                });
            }
            response.topics.push(TopicResult { name, partitions });
        }
        (acks != 0).then_some(response)
    };
    Reply::Later(response.boxed())
}

async fn append(
    call: &Call<'_>,
    topic: &Result<Arc<Topic>, ErrorCode>,
    data: PartitionData,
    transactional_id: Option<&str>,
    overtaking: Option<Turn>,
) -> Result<Appended, Rejection> {
    let (node, topic) = (call.node, topic.as_ref().map_err(|code| *code)?);
    let partition = node.topics.replica(topic, data.index)?;
    let batch = check(call, topic, data.records).await?;
    let (records, bytes) = (batch.offset_count() as u64, batch.size() as u64);
    partition.check_writable(topic.min_in_sync).map_err(|code| match code {
        ErrorCode::KAFKA_STORAGE_ERROR => code.because("the partition's disks are nearly full"),
        code => code.into(),
    })?;
    if let Some(Turn { producer, .. }) = overtaking
        && !partition.knows_producer(producer.id)?
    {
        return Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.because(OVERTAKING).into());
    }
    let append_time_ms = topic.config.uses_append_time().then(|| node.env.clock.unix_ms());
    let batch = match append_time_ms {
        Some(now_ms) => batch.stamped(now_ms),
        None => batch,
    };
    let (base_offset, commit) = match batch.producer().filter(|_| batch.is_transactional()) {
        None => partition.append(batch)?,
        Some(producer) => {
            let id = transactional_id.ok_or(ErrorCode::INVALID_TXN_STATE)?;
            let append = |reign| std::future::ready(partition.append_in(reign, batch));
            let route =
                Route { protocol: Protocol::of(call.version, IMPLICIT_FROM), connection: call.client.connection };
            node.transactions.while_open(id, producer, route, &partition, append).await?
        }
    };
    node.metrics.produced_records.inc_by(records);
    node.metrics.produced_bytes.inc_by(bytes);
    Ok(Appended { base_offset, append_time_ms, log_start_offset: partition.bounds().start, commit })
}

async fn check(call: &Call<'_>, topic: &Topic, bytes: Bytes) -> Result<Batch, Rejection> {
    let (size, limit) = (bytes.len(), topic.config.max_batch_bytes());
    if size > limit {
        let message = format!("the batch has {size} bytes, and the topic's max.message.bytes allows {limit}");
        return Err(ErrorCode::MESSAGE_TOO_LARGE.because(message).into());
    }
    let keys_required = topic.config.is_compacted();
    if size <= USUAL_REQUEST_BYTES && !Batch::is_compressed(&bytes) {
        return Batch::from_client(bytes, keys_required);
    }
    // Even a small batch can take long to decompress, so that happens off the async workers, as for a huge one.
    let _turn = call.client.tenant.turn(Kind::Decompressions).await;
    let checked = call.node.env.disk.run(move || Ok(Batch::from_client(bytes, keys_required))).await;
    checked.unwrap_or_else(|_| Err(ErrorCode::INVALID_RECORD.because("the batch cannot be decompressed").into()))
}

/// Waits for the commit.
async fn confirm(
    index: i32,
    appended: Result<Appended, Rejection>,
    deadline: Instant,
) -> Result<PartitionResult, Rejection> {
    let Appended { base_offset, append_time_ms, log_start_offset, commit } = appended?;
    if !Sabotage::AckBeforeMajority.is_on() {
        timeout_at(deadline, commit.wait()).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))?;
    }
    let append_time_ms = append_time_ms.unwrap_or(-1);
    Ok(PartitionResult { index, base_offset, append_time_ms, log_start_offset, ..Default::default() })
}
