//! The thread that fetches from one broker.

use super::{Delivery, Item, State, Supply};
use crate::cluster::Error;
use crate::reader::batch::committed;
use crate::reader::fetch::{Answer, Link, Question};
use crate::wire::{Connection, code};

const MIN_PARTITION_BYTES: usize = 16 << 10;

/// A partition's place, and how often it had been paused when it was asked for.
type Asked = (usize, u64);

impl Supply {
    pub(super) fn fetch_from(&self, address: &str) {
        let open = || {
            let patience = self.cluster.answer_timeout + self.terms.max_wait;
            Link::new(Connection::open_until(&self.cluster, address, patience, self.is_closed.clone())?)
        };
        let mut kept = None;
        while let Some((asked, questions)) = self.next_questions(address) {
            let fetched = kept.take().map_or_else(open, Ok).and_then(|mut link| {
                let answers = link.fetch(&questions, self.terms)?;
                kept = Some(link);
                Ok(answers)
            });
            let state = &mut *self.state.lock();
            let Ok((answers, bytes)) = fetched else {
                state.cursors.iter_mut().filter(|it| it.is_led_by(address)).for_each(|cursor| cursor.leader = None);
                state.unreachable.push(address.to_owned());
                self.lacks_leader.notify_all();
                continue;
            };
            let mut items = Vec::new();
            for (question, answer) in answers {
                let ((place, pauses), offset) = (asked[question], questions[question].offset);
                // While its leader changed, two threads may have asked for the same records.
                if (state.cursors[place].pauses, state.cursors[place].next_offset) == (pauses, offset) {
                    items.extend(self.accept(state, place, answer).into_iter().map(|item| (place, item)));
                }
            }
            self.deliver(state, Delivery { items, bytes });
        }
    }

    /// Waits until there is room. `None` ends the thread.
    fn next_questions(&self, address: &str) -> Option<(Vec<Asked>, Vec<Question<'_>>)> {
        let mut state = self.state.lock();
        let mut places = Vec::new();
        while places.is_empty() {
            if self.is_closed() || !state.cursors.iter().any(|cursor| cursor.is_led_by(address)) {
                state.fetchers.remove(address);
                return None;
            }
            let is_wanted = |&place: &usize| state.cursors[place].is_led_by(address) && !state.cursors[place].is_paused;
            places.extend((0..state.cursors.len()).filter(is_wanted));
            if places.is_empty() || state.queued_bytes >= self.terms.max_bytes {
                places.clear();
                self.may_fetch.wait(&mut state);
            }
        }
        places.sort_by_key(|&place| state.cursors[place].served_at);
        let share = (self.terms.max_bytes / places.len()).max(MIN_PARTITION_BYTES);
        let ask = |place: usize| {
            let (cursor, partition) = (&state.cursors[place], &self.partitions[place]);
            let (topic_id, offset) = (cursor.topic_id, cursor.next_offset);
            let leader_epoch = cursor.leader.as_ref().map_or(-1, |leader| leader.epoch);
            let max_bytes = share.max(cursor.largest_batch).min(self.terms.max_bytes);
            ((place, cursor.pauses), Question { partition, topic_id, leader_epoch, offset, max_bytes })
        };
        Some(places.into_iter().map(ask).unzip())
    }

    fn accept(&self, state: &mut State, place: usize, answer: Answer) -> Vec<Item> {
        let (cursor, partition) = (&mut state.cursors[place], &self.partitions[place]);
        let found = match answer.error {
            code::NONE => committed(answer.records, cursor.next_offset, answer.aborted),
            code::OFFSET_OUT_OF_RANGE => Err(Error::OUT_OF_RANGE.into()),
            error if code::is_passing(error) => {
                cursor.leader = None;
                self.lacks_leader.notify_all();
                return Vec::new();
            }
            error => Err(code::explain(error)),
        };
        let found = match found {
            Ok(found) => found,
            Err(cause) => return vec![cursor.fail(partition, cause)],
        };
        let (offset, is_end) = (found.next_offset, found.next_offset >= answer.stable_offset);
        let (has_moved, is_news) = (offset > cursor.next_offset, is_end && !cursor.has_met_end);
        if has_moved {
            state.clock += 1;
            (cursor.served_at, cursor.largest_batch) = (state.clock, 0);
        }
        cursor.largest_batch = cursor.largest_batch.max(found.largest_bytes);
        (cursor.next_offset, cursor.high_watermark) = (offset, answer.high_watermark);
        cursor.has_met_end |= is_end;
        let passed = (has_moved || is_news).then_some(Item::Passed { offset, is_end });
        found.batches.into_iter().map(Item::Batch).chain(passed).collect()
    }
}
