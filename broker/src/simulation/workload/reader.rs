//! Consumers, which tell the checker what they find at each offset and what they do not.

use std::collections::{BTreeMap, BTreeSet};

use rand::{random, random_range, random_ratio};

use super::records::contents;
use super::{Shift, any_place};
use crate::api::{fetch, list_offsets};
use crate::batch::tests::split;
use crate::simulation::client::{Client, Target, pause};
use crate::simulation::history::{Content, History, Place, Topic, Value};
use crate::stored::checksum;
use crate::types::{Offset, Outcome};
use crate::wire::ErrorCode;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// Where a batch's checksum starts, and what it covers.
const CHECKSUM_AT: usize = 17;
const CHECKED_FROM: usize = 21;

struct Cursor {
    place: Place,
    position: i64,
    read_committed: bool,
    /// Each key's latest value among the records delivered.
    table: BTreeMap<u8, Value>,
}

pub(super) async fn list_offset(client: &mut Client, place: Place, is_end: bool) -> i64 {
    use list_offsets::*;
    let timestamp = if is_end { LATEST } else { EARLIEST };
    let partitions = vec![PartitionQuery { index: place.index, timestamp, ..Default::default() }];
    let topics = vec![TopicQuery { name: place.topic.name(), partitions }];
    let request = Request { timeout_ms: 0, replica_id: -1, read_committed: false, topics };
    let known_end = client.history.lock().end(place);
    let code = |response: &Response| response.topics[0].partitions[0].error;
    let offset = client.demand(&Target::Leader(place), &API, &request, code).await.topics[0].partitions[0].offset.0;
    if is_end {
        assert!(offset >= known_end, "{place:?} lost records: it ended at {known_end}, and now at {offset}");
    } else {
        client.history.lock().starts_at(place, offset);
    }
    offset
}

impl Cursor {
    fn new(place: Place, read_committed: bool) -> Self {
        Self { place, position: 0, read_committed, table: BTreeMap::new() }
    }

    async fn fetch(&mut self, client: &mut Client, max_bytes: i32) {
        use fetch::*;
        let place = self.place;
        let query =
            PartitionQuery { index: place.index, offset: Offset(self.position), max_bytes, ..Default::default() };
        let topics = vec![TopicQuery { name: place.topic.name(), partitions: vec![query], ..Default::default() }];
        let read_committed = self.read_committed;
        let request = Request { read_committed, min_bytes: 1, max_wait_ms: 100, topics, ..Default::default() };
        let code = |response: &Response| response.topics.first().map_or(response.error, |it| it.partitions[0].error);
        match client.call(&Target::Leader(place), &API, &request, code).await {
            Ok(response) => self.deliver(&mut client.history.lock(), &response.topics[0].partitions[0]),
            // Its position is never beyond the end, so the broker says that the record there is gone.
            Err(ErrorCode::OFFSET_OUT_OF_RANGE) => {
                client.history.lock().starts_at(place, self.position + 1);
                self.position = list_offset(client, place, false).await;
            }
            Err(code) => panic!("Fetch from {place:?} is refused with error {}", code.0),
        }
    }

    fn deliver(&mut self, history: &mut History, result: &fetch::PartitionResult) {
        let place = self.place;
        history.starts_at(place, result.log_start_offset.0);
        let limit = if self.read_committed { result.stable_offset } else { result.high_watermark };
        let (mut aborted, mut hidden) = (result.aborted.iter().flatten().peekable(), BTreeSet::new());
        for batch in split(result.records.0.concat().into()) {
            let bytes = batch.clone().into_bytes();
            let is_sound = bytes[CHECKSUM_AT..CHECKED_FROM] == checksum(&bytes[CHECKED_FROM..]).to_be_bytes();
            assert!(is_sound, "{place:?} serves a damaged batch: {batch}");
            assert!(batch.end_offset() <= limit, "{place:?} serves {batch}, beyond {limit:?}");
            // The empty batch that spans a hole was never written, and names no epoch.
            if batch.leader_epoch() != -1 || !contents(&batch).is_empty() {
                history.written_in(place, batch.base_offset().0, batch.leader_epoch());
            }
            while let Some(transaction) = aborted.next_if(|transaction| transaction.first_offset < batch.end_offset()) {
                hidden.insert(transaction.producer_id);
            }
            let producer_id = batch.producer().map_or(-1, |producer| producer.id);
            let is_hidden = batch.is_transactional() && hidden.contains(&producer_id);
            for (offset, content) in contents(&batch) {
                history.holds(place, offset, content);
                if content == Content::Marker(Outcome::Abort) {
                    hidden.remove(&producer_id);
                }
                if offset >= self.position {
                    history.lacks(place, self.position..offset);
                    self.position = offset + 1;
                    self.consume(history, offset, content, is_hidden);
                }
            }
            history.lacks(place, self.position..batch.end_offset().0);
            self.position = self.position.max(batch.end_offset().0);
        }
    }

    fn consume(&mut self, history: &mut History, offset: i64, content: Content, is_hidden: bool) {
        let Content::Record { key, value, .. } = content else { return };
        if let Some(value) = value.filter(|value| value.transaction > 0 && self.read_committed) {
            let outcome = if is_hidden { Outcome::Abort } else { Outcome::Commit };
            history.ended(value.writer, value.transaction, outcome, &format!("offset {offset} of {:?}", self.place));
        }
        if !is_hidden {
            self.table.remove(&key);
            self.table.extend(value.map(|value| (key, value)));
        }
    }
}

/// Follows all partitions, and now and then goes back to the start of one.
pub(super) async fn follow(mut client: Client, shift: Shift) {
    shift.has_topics.cancelled().await;
    let mut cursors = BTreeMap::new();
    while !shift.is_over.is_cancelled() {
        let place = any_place();
        if random_ratio(1, 8) {
            cursors.remove(&place);
        }
        if random_ratio(1, 4) {
            list_offset(&mut client, place, true).await;
        }
        let cursor = cursors.entry(place).or_insert_with(|| Cursor::new(place, random_ratio(3, 4)));
        cursor.fetch(&mut client, if random() { 1 << 20 } else { random_range(1..8000) }).await;
        pause(shift.rest_ms / 4).await;
    }
}

/// One fetch as read_committed. Returns the position after it.
pub(super) async fn poll(client: &mut Client, place: Place, position: i64) -> i64 {
    let mut cursor = Cursor { position, ..Cursor::new(place, true) };
    cursor.fetch(client, 2000).await;
    cursor.position
}

/// Reads as read_committed up to the high watermark, which a hanging transaction would keep it from.
pub(super) async fn audit(client: &mut Client, place: Place) {
    let (end, mut cursor) = (list_offset(client, place, true).await, Cursor::new(place, true));
    while cursor.position < end {
        cursor.fetch(client, 1 << 20).await;
    }
    if place.topic == Topic::Compacted {
        client.history.lock().compacts_to(place, &cursor.table);
    }
}
