//! Fetch. Sessions are declined, so every response is full. Versions before 4 need old message formats, and get an
//! error code.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::select_all;
use tokio::time::{Instant, sleep_until};
use trift_config::broker::limits::{MAX_FETCH_BYTES, OWN_BYTES};

use super::{Api, Call, bounded_wait};
use crate::batch::Batch;
use crate::capacity::Kind;
use crate::log::Budget;
use crate::partition::{Aborted, Bounds, Partition};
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

type Records = (Vec<Batch>, Vec<Aborted>);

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
    /// What is left of the response's limit.
    room: usize,
    /// Waiting cannot improve it: a partition has an error, or more than one pass can take.
    is_final: bool,
}

pub(super) async fn handle(call: &Call<'_>, mut request: Request) -> Response {
    if request.session_epoch > 0 {
        return Response { error: ErrorCode::FETCH_SESSION_ID_NOT_FOUND, ..Default::default() };
    }
    // Only what names a partition is worth its memory while the fetch is parked.
    request.forgotten = Vec::new();
    request.topics.retain(|topic| !topic.partitions.is_empty());
    request.topics.shrink_to_fit();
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
    // Each repeat would cost a read, and a wake-up at every append.
    let mut seen = BTreeSet::new();
    for source in &mut sources {
        if source.partition.as_ref().is_ok_and(|partition| !seen.insert(partition.id())) {
            source.partition = Err(ErrorCode::INVALID_REQUEST);
        }
    }
    drop(seen);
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
        let tenant = &call.client.tenant;
        // A fetch that is being repeated has queued for its memory, and would give that up by parking.
        let mut is_due = tenant.hurried().now_or_never().is_some();
        loop {
            changes.iter_mut().for_each(|change| change.mark_unchanged());
            let bounds: Vec<_> = self.sources.iter().map(Source::bounds).collect();
            let pass = match self.pass_in_memory(&bounds) {
                Some(pass) => pass,
                None => {
                    let unread =
                        self.sources.iter().zip(&bounds).filter(|(source, bounds)| {
                            bounds.is_ok_and(|bounds| !self.unread(source, bounds).is_empty())
                        });
                    let wanted = unread.map(|(source, _)| source.max_bytes()).fold(0, usize::saturating_add);
                    let (fetch, _turn) = (Arc::clone(&self), tenant.turn(Kind::Reads).await);
                    let max_bytes = self.max_bytes.min(tenant.offer_room(wanted.min(self.max_bytes)));
                    call.node.env.disk.run(move || Ok(fetch.pass_on_disk(&bounds, max_bytes))).await.ok()??
                }
            };
            if pass.bytes >= min_bytes || pass.is_final || changes.is_empty() || is_due || Instant::now() >= deadline {
                return Some(pass);
            }
            // A parked fetch holds no records.
            drop((pass, tenant.take_room()));
            is_due = tokio::select! {
                biased;
                () = tenant.hurried() => true,
                _ = select_all(changes.iter_mut().map(|change| Box::pin(change.changed()))) => false,
                () = sleep_until(deadline) => true,
            };
        }
    }

    fn unread(&self, source: &Source, bounds: Bounds) -> Range<Offset> {
        source.query.offset..bounds.end(self.read_committed)
    }

    /// For a consumer that keeps up, which then costs no trip to another thread and no common memory.
    fn pass_in_memory(&self, bounds: &[Result<Bounds, ErrorCode>]) -> Option<Pass> {
        let max_bytes = self.max_bytes.min(OWN_BYTES / 2);
        self.pass(bounds, max_bytes, |partition, range, budget| partition.read_recent(range, budget.bytes).map(Ok))
    }

    fn pass_on_disk(&self, bounds: &[Result<Bounds, ErrorCode>], max_bytes: usize) -> Option<Pass> {
        self.pass(bounds, max_bytes, |partition, range, budget| match budget.bytes > 0 || budget.at_least_one {
            true => Some(partition.read(range, budget).map_err(|error| partition.read_failed(&error))),
            false => Some(Ok(Default::default())),
        })
    }

    /// Gives up as soon as `read` does.
    fn pass(
        &self,
        bounds: &[Result<Bounds, ErrorCode>],
        max_bytes: usize,
        read: impl Fn(&Partition, Range<Offset>, Budget) -> Option<Result<Records, ErrorCode>>,
    ) -> Option<Pass> {
        let mut pass = Pass { results: Vec::with_capacity(bounds.len()), bytes: 0, room: max_bytes, is_final: false };
        for (source, bounds) in self.sources.iter().zip(bounds) {
            let budget = Budget { bytes: pass.room.min(source.max_bytes()), at_least_one: pass.bytes == 0 };
            let found = match (&source.partition, *bounds) {
                (&Err(code), _) | (_, Err(code)) => Err(code),
                (_, Ok(bounds)) if self.unread(source, bounds).is_empty() => Ok((bounds, Default::default())),
                (Ok(partition), Ok(bounds)) => {
                    read(partition, self.unread(source, bounds), budget)?.map(|records| (bounds, records))
                }
            };
            let result = found.map(|(bounds, records)| self.result(source, bounds, records, &mut pass));
            pass.is_final |= result.is_err();
            let index = source.query.index;
            pass.results.push(result.unwrap_or_else(|error| PartitionResult { index, error, ..Default::default() }));
        }
        Some(pass)
    }

    fn result(&self, source: &Source, bounds: Bounds, (batches, aborted): Records, pass: &mut Pass) -> PartitionResult {
        let unread = self.unread(source, bounds);
        let has_more = batches.last().map_or(unread.start, Batch::end_offset) < unread.end;
        pass.is_final |= has_more;
        let aborted = self.read_committed.then(|| {
            let aborted = aborted.into_iter();
            aborted
                .map(|it| AbortedTransaction { producer_id: it.producer_id, first_offset: it.first_offset })
                .collect()
        });
        let records = Pieces(batches.into_iter().map(Batch::into_chunk).collect());
        pass.bytes += records.bytes();
        // A remnant that was too small for this partition would cost each of the others a read, mostly in vain.
        let is_full = has_more && pass.room < source.max_bytes();
        pass.room = if is_full { 0 } else { pass.room.saturating_sub(records.bytes()) };
        PartitionResult {
            index: source.query.index,
            high_watermark: bounds.committed,
            stable_offset: bounds.stable,
            log_start_offset: bounds.start,
            aborted,
            records,
            ..Default::default()
        }
    }
}

impl Source {
    fn max_bytes(&self) -> usize {
        self.query.max_bytes.max(0) as usize
    }

    fn bounds(&self) -> Result<Bounds, ErrorCode> {
        let partition = self.partition.as_ref().map_err(|code| *code)?;
        let bounds = partition.bounds_as_leader(self.query.current_leader_epoch)?;
        let is_in_range = (bounds.start..=bounds.committed).contains(&self.query.offset);
        if is_in_range { Ok(bounds) } else { Err(ErrorCode::OFFSET_OUT_OF_RANGE) }
    }
}
