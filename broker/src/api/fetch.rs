//! Fetch. Sessions are declined, so every response is full. Versions before 4 need old message formats, and get an
//! error code.

use std::sync::Arc;

use futures::future::select_all;
use tokio::time::{Instant, timeout_at};
use trift_config::broker::limits::{MAX_FETCH_BYTES, MAX_PARTITIONS};

use super::{Api, Call, bounded_wait};
use crate::batch::Batch;
use crate::log::Budget;
use crate::partition::{Bounds, Partition};
use crate::types::{Offset, Uuid};
use crate::wire::{ErrorCode, Pieces, message};

pub(crate) const API: Api = Api { key: 1, name: "Fetch", versions: 0..=17, flexible_from: 12 };

message! {
    struct Request {
        replica_id: i32 [..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 [3..] = i32::MAX,
        read_committed: bool [4..],
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<TopicQuery>,
        forgotten: Vec<Forgotten> [7..],
        rack: String [11..],
    }
    struct TopicQuery { name: String [..=12], id: Uuid [13..], partitions: Vec<PartitionQuery> }
    struct PartitionQuery {
        index: i32,
        current_leader_epoch: i32 [9..] = -1,
        offset: Offset,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: Offset [5..] = Offset::ABSENT,
        max_bytes: i32,
    }
    struct Forgotten { name: String [..=12], id: Uuid [13..], partitions: Vec<i32> }

    struct Response { throttle_ms: i32 [1..], error: ErrorCode [7..], session_id: i32 [7..], topics: Vec<TopicResult> }
    struct TopicResult { name: String [..=12], id: Uuid [13..], partitions: Vec<PartitionResult> }
    struct PartitionResult {
        index: i32,
        error: ErrorCode,
        high_watermark: Offset = Offset::ABSENT,
        stable_offset: Offset [4..] = Offset::ABSENT,
        log_start_offset: Offset [5..] = Offset::ABSENT,
        aborted: Option<Vec<AbortedTransaction>> [4..],
        preferred_replica: i32 [11..] = -1,
        records: Pieces,
    }
    struct AbortedTransaction { producer_id: i64, first_offset: Offset }
}

/// One requested partition.
struct Source {
    partition: Result<Arc<Partition>, ErrorCode>,
    query: PartitionQuery,
}

/// The state of one fetch.
struct Fetch {
    sources: Vec<Source>,
    read_committed: bool,
    max_bytes: usize,
}

/// What one pass over the partitions found.
struct Pass {
    results: Vec<PartitionResult>,
    bytes: usize,
    /// Waiting cannot improve it: a partition has an error, or more than one pass can take.
    is_final: bool,
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    if request.session_epoch > 0 {
        return Response { error: ErrorCode::FETCH_SESSION_ID_NOT_FOUND, ..Default::default() };
    }
    let mut sources = Vec::new();
    for wanted in &request.topics {
        let topic = match call.version {
            ..=3 => Err(ErrorCode::UNSUPPORTED_VERSION),
            4..=12 => call.node.topics.named(&wanted.name),
            _ => call.node.topics.with_id(wanted.id),
        };
        sources.extend(wanted.partitions.iter().map(|query| Source {
            partition: topic.clone().and_then(|topic| call.node.topics.replica(&topic, query.index)),
            query: query.clone(),
        }));
    }
    // Only repeats can make it longer, and each would hold a read buffer of its own.
    sources.iter_mut().skip(MAX_PARTITIONS).for_each(|source| source.partition = Err(ErrorCode::INVALID_REQUEST));
    // OFFSET_OUT_OF_RANGE makes a consumer jump, and a deposed leader would say it of its successor's offsets.
    for source in &mut sources {
        if source.bounds() == Err(ErrorCode::OFFSET_OUT_OF_RANGE)
            && let Ok(partition) = &source.partition
            && let Err(code) = partition.confirm_lead().await
        {
            source.partition = Err(code);
        }
    }
    let max_bytes = MAX_FETCH_BYTES.min(request.max_bytes.max(0) as usize);
    let fetch = Arc::new(Fetch { sources, read_committed: request.read_committed, max_bytes });
    let deadline = Instant::now() + bounded_wait(request.max_wait_ms);
    let Some(pass) = fetch.poll(call, request.min_bytes.max(0) as usize, deadline).await else {
        return Response { error: ErrorCode::KAFKA_STORAGE_ERROR, ..Default::default() };
    };
    call.node.metrics.fetched_bytes.inc_by(pass.bytes as u64);
    let mut results = pass.results.into_iter();
    let topics = request.topics.into_iter().map(|TopicQuery { name, id, partitions }| TopicResult {
        name,
        id,
        partitions: results.by_ref().take(partitions.len()).collect(),
    });
    Response { topics: topics.collect(), ..Default::default() }
}

impl Fetch {
    /// Reads until there are `min_bytes`, parked between passes until some partition's bounds move.
    async fn poll(self: Arc<Self>, call: &Call<'_>, min_bytes: usize, deadline: Instant) -> Option<Pass> {
        // Subscribing comes before looking, so that no change falls between the two.
        let mut changes: Vec<_> =
            self.sources.iter().flat_map(|source| &source.partition).map(|it| it.subscribe()).collect();
        loop {
            changes.iter_mut().for_each(|change| change.mark_unchanged());
            let bounds: Vec<_> = self.sources.iter().map(Source::bounds).collect();
            let has_records = |(source, bounds): (&Source, &Result<Bounds, _>)| {
                bounds.is_ok_and(|bounds| source.query.offset < bounds.end(self.read_committed))
            };
            let pass = if self.sources.iter().zip(&bounds).any(has_records) {
                let fetch = Arc::clone(&self);
                call.node.env.disk.run(move || Ok(fetch.pass(bounds))).await.ok()?
            } else {
                self.pass(bounds)
            };
            if pass.bytes >= min_bytes || pass.is_final || changes.is_empty() || Instant::now() >= deadline {
                return Some(pass);
            }
            let changed = select_all(changes.iter_mut().map(|change| Box::pin(change.changed())));
            if timeout_at(deadline, changed).await.is_err() {
                return Some(pass);
            }
        }
    }

    /// Blocks if any partition has records to give.
    fn pass(&self, bounds: Vec<Result<Bounds, ErrorCode>>) -> Pass {
        let mut pass = Pass { results: Vec::with_capacity(bounds.len()), bytes: 0, is_final: false };
        for (source, bounds) in self.sources.iter().zip(bounds) {
            let result = bounds.and_then(|bounds| self.read(source, bounds, &mut pass));
            pass.is_final |= result.is_err();
            let index = source.query.index;
            pass.results.push(result.unwrap_or_else(|error| PartitionResult { index, error, ..Default::default() }));
        }
        pass
    }

    fn read(&self, source: &Source, bounds: Bounds, pass: &mut Pass) -> Result<PartitionResult, ErrorCode> {
        let partition = source.partition.as_ref().map_err(|code| *code)?;
        let (start, end) = (source.query.offset, bounds.end(self.read_committed));
        let budget = Budget {
            bytes: self.max_bytes.saturating_sub(pass.bytes).min(source.query.max_bytes.max(0) as usize),
            at_least_one: pass.bytes == 0,
        };
        let (mut batches, mut aborted) = Default::default();
        if start < end && (budget.bytes > 0 || budget.at_least_one) {
            (batches, aborted) = partition.read(start..end, budget).map_err(|error| partition.read_failed(&error))?;
        }
        let reached = batches.last().map_or(start, Batch::end_offset);
        let aborted = self.read_committed.then(|| {
            let aborted = aborted.into_iter();
            aborted
                .map(|it| AbortedTransaction { producer_id: it.producer_id, first_offset: it.first_offset })
                .collect()
        });
        let records = Pieces(batches.into_iter().map(Batch::into_bytes).collect());
        pass.bytes += records.bytes();
        pass.is_final |= reached < end;
        Ok(PartitionResult {
            index: source.query.index,
            high_watermark: bounds.committed,
            stable_offset: bounds.stable,
            log_start_offset: bounds.start,
            aborted,
            records,
            ..Default::default()
        })
    }
}

impl Source {
    fn bounds(&self) -> Result<Bounds, ErrorCode> {
        let partition = self.partition.as_ref().map_err(|code| *code)?;
        let bounds = partition.bounds_as_leader(self.query.current_leader_epoch)?;
        let is_in_range = (bounds.start..=bounds.committed).contains(&self.query.offset);
        if is_in_range { Ok(bounds) } else { Err(ErrorCode::OFFSET_OUT_OF_RANGE) }
    }
}
