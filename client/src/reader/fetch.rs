//! One Fetch request, and its answer.

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::batch::Aborted;
use crate::cluster::Partition;
use crate::wire::{Connection, Fields, Request, TopicId, code, unreadable};

const FETCH: i16 = 1;
const BY_NAME: i16 = 11;
const BY_ID: i16 = 13;

pub(super) struct Question<'a> {
    pub(super) partition: &'a Partition,
    pub(super) topic_id: TopicId,
    pub(super) leader_epoch: i32,
    pub(super) offset: i64,
    pub(super) max_bytes: usize,
}

pub(super) struct Answer {
    pub(super) error: i16,
    pub(super) high_watermark: i64,
    pub(super) stable_offset: i64,
    pub(super) aborted: Vec<Aborted>,
    pub(super) records: Bytes,
}

#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) max_wait: Duration,
    pub(super) min_bytes: usize,
    pub(super) max_bytes: usize,
}

pub(super) struct Link {
    connection: Connection,
    /// Then a topic that was deleted and made again is never read for its namesake.
    knows_ids: bool,
}

impl Link {
    pub(super) fn new(mut connection: Connection) -> io::Result<Self> {
        Ok(Self { knows_ids: connection.speaks(FETCH, BY_ID)?, connection })
    }

    /// Gives each answer with its question's place, and the memory that they share.
    pub(super) fn fetch(
        &mut self,
        questions: &[Question<'_>],
        terms: Terms,
    ) -> io::Result<(Vec<(usize, Answer)>, usize)> {
        let by_id = self.knows_ids && questions.iter().all(|it| it.topic_id != TopicId::default());
        self.connection.send(&request(questions, terms, by_id))?;
        let frame = Bytes::from(self.connection.receive()?);
        match read_answers(&frame, questions, by_id).ok_or_else(unreadable)? {
            (code::NONE, answers) => Ok((answers, frame.len())),
            (error, _) => Err(io::Error::other(code::explain(error))),
        }
    }
}

fn request(questions: &[Question<'_>], terms: Terms, by_id: bool) -> Request {
    const ABSENT: i32 = -1;
    const READ_COMMITTED: i8 = 1;
    let (replica, session, session_epoch) = (ABSENT, 0, ABSENT);
    let topics: Vec<_> = questions.chunk_by(|one, next| one.partition.topic == next.partition.topic).collect();
    let request = if by_id { Request::flexible(FETCH, BY_ID) } else { Request::plain(FETCH, BY_NAME) };
    let request = request.i32(replica).i32(terms.max_wait.as_millis() as i32).i32(terms.min_bytes as i32);
    let request = request.i32(terms.max_bytes as i32).i8(READ_COMMITTED).i32(session).i32(session_epoch);
    let request = request.list(topics.into_iter(), |request, questions| {
        let Question { partition, topic_id, .. } = &questions[0];
        let request = if by_id { request.raw(topic_id) } else { request.string(partition.topic.as_str()) };
        request.list(questions.iter(), |request, it| {
            let (last_fetched_epoch, log_start) = (ABSENT, ABSENT.into());
            let request = request.i32(it.partition.index).i32(it.leader_epoch).i64(it.offset);
            let request = if by_id { request.i32(last_fetched_epoch) } else { request };
            request.i64(log_start).i32(it.max_bytes as i32)
        })
    });
    let (forgotten_topics, rack) = (0, "");
    request.count(forgotten_topics).string(rack).end()
}

/// With the error of the whole request.
pub(super) fn read_answers(
    frame: &Bytes,
    questions: &[Question<'_>],
    by_id: bool,
) -> Option<(i16, Vec<(usize, Answer)>)> {
    let mut fields = Fields::of_answer(frame, by_id)?;
    let (_throttle, error, _session) = (fields.i32()?, fields.i16()?, fields.i32()?);
    let mut next = 0;
    let topics = fields.list(|topic| {
        let (id, name) = if by_id { (Some(topic.take()?), None) } else { (None, Some(topic.string()?)) };
        topic.list(|fields| {
            let (index, error, high_watermark) = (fields.i32()?, fields.i16()?, fields.i64()?);
            let (stable_offset, _log_start) = (fields.i64()?, fields.i64()?);
            let aborted = fields.list(|it| Some(Aborted { producer: it.i64()?, first_offset: it.i64()? }))?;
            let (_preferred_replica, records) = (fields.i32()?, frame.slice_ref(fields.nullable_bytes()?));
            let is_asked = |&place: &usize| {
                let Question { partition, topic_id, .. } = &questions[place];
                partition.index == index && (id == Some(*topic_id) || name.as_ref() == Some(&partition.topic))
            };
            // Brokers mostly keep the order.
            let place = (next..questions.len()).chain(0..next).find(is_asked)?;
            next = place + 1;
            Some((place, Answer { error, high_watermark, stable_offset, aborted, records }))
        })
    })?;
    Some((error, topics.into_iter().flatten().collect()))
}
