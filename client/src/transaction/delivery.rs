//! Gets batches to their leaders, once each and in order.
//!
//! A batch keeps its bytes until it is acknowledged. After a failure each partition starts again at its first
//! unacknowledged batch, and a broker knows those that it has stored by their sequences.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::brokers::{Brokers, Setback};
use super::topic::{Partition, Topic};
use crate::wire::{Fields, Request, code, unreadable};

const PRODUCE: i16 = 0;
/// A broker remembers a producer's last five batches.
const MAX_IN_FLIGHT: usize = 5;
/// A request has no more, unless it has one batch.
const REQUEST_BYTES: usize = 2_000_000;

/// The batches for one partition.
pub(super) struct Queue {
    /// Its place among the writer's topics.
    pub(super) topic: usize,
    pub(super) partition: usize,
    pub(super) batches: Vec<Vec<u8>>,
    /// The first offset of each that is acknowledged. It is unknown if the broker took it for a duplicate.
    pub(super) offsets: Vec<Option<i64>>,
}

/// A queue's place, and a batch's in it.
type Sent = (usize, usize);

#[derive(Default)]
struct Route {
    unsent: VecDeque<Sent>,
    in_flight: VecDeque<Vec<Sent>>,
}

pub(super) struct Delivery<'a> {
    pub(super) transactional_id: &'a str,
    pub(super) topics: &'a mut [Topic],
    pub(super) queues: &'a mut [Queue],
}

impl Delivery<'_> {
    /// One attempt at all that is unacknowledged. It leaves no answer unread on any open connection.
    pub(super) fn attempt(&mut self, brokers: &mut Brokers) -> Result<(), Setback> {
        loop {
            let routes = self.routes(brokers)?;
            if routes.is_empty() {
                break;
            }
            if let Err(setback) = self.drive(routes, brokers) {
                let doubtful: Vec<_> = self.unfinished().map(|(_, queue)| (queue.topic, queue.partition)).collect();
                doubtful.into_iter().for_each(|(topic, index)| self.topics[topic].partitions[index].leader = None);
                return Err(setback);
            }
        }
        self.unfinished().next().map_or(Ok(()), |(_, queue)| {
            let (index, name) = (queue.partition, &self.topics[queue.topic].name);
            Err(Setback::Passing(format!("partition {index} of topic `{name}` has no leader")))
        })
    }

    fn drive(&mut self, mut routes: BTreeMap<String, Route>, brokers: &mut Brokers) -> Result<(), Setback> {
        let mut setback = None;
        while !routes.is_empty() {
            // Every broker gets its requests before any is waited for.
            for is_sending in [true, false] {
                for (address, route) in &mut routes {
                    let outcome = match is_sending {
                        true if setback.is_some() => Ok(()),
                        true => self.send(brokers, address, route),
                        false => self.receive(brokers, address, route),
                    };
                    if let Err(failure) = outcome
                        && !matches!(setback, Some(Setback::Final(_)))
                    {
                        setback = Some(failure);
                    }
                }
            }
            routes.retain(|_, route| !route.in_flight.is_empty() || (setback.is_none() && !route.unsent.is_empty()));
        }
        setback.map_or(Ok(()), Err)
    }

    fn unfinished(&self) -> impl Iterator<Item = (usize, &Queue)> {
        self.queues.iter().enumerate().filter(|(_, queue)| queue.offsets.len() < queue.batches.len())
    }

    fn partition_of(&self, queue: &Queue) -> &Partition {
        &self.topics[queue.topic].partitions[queue.partition]
    }

    fn routes(&mut self, brokers: &mut Brokers) -> Result<BTreeMap<String, Route>, Setback> {
        let leaderless = self.unfinished().filter(|(_, queue)| self.partition_of(queue).leader.is_none());
        for topic in BTreeSet::from_iter(leaderless.map(|(_, queue)| queue.topic)) {
            self.topics[topic].refresh(brokers)?;
        }
        let mut routes = BTreeMap::<_, Route>::new();
        for (place, queue) in self.unfinished() {
            if let Some(leader) = &self.partition_of(queue).leader {
                routes.entry(leader.clone()).or_default().unsent.push_back((place, queue.offsets.len()));
            }
        }
        Ok(routes)
    }

    fn send(&self, brokers: &mut Brokers, address: &str, route: &mut Route) -> Result<(), Setback> {
        while route.in_flight.len() < MAX_IN_FLIGHT && !route.unsent.is_empty() {
            // A request may have one batch for each partition.
            let (mut sent, mut bytes) = (Vec::new(), 0);
            while let Some(next) = route.unsent.pop_front_if(|&mut (queue, batch)| {
                bytes += self.queues[queue].batches[batch].len();
                sent.is_empty() || bytes <= REQUEST_BYTES
            }) {
                sent.push(next);
            }
            let following = sent.iter().map(|&(queue, batch)| (queue, batch + 1));
            route.unsent.extend(following.filter(|&(queue, batch)| {
                batch < self.queues[queue].batches.len() && self.partition_of(&self.queues[queue]).knows_writer
            }));
            sent.sort_unstable();
            let request = self.request(&sent, brokers);
            route.in_flight.push_back(sent);
            brokers.with(address, |broker| broker.send(&request)).inspect_err(|_| *route = Route::default())?;
        }
        Ok(())
    }

    fn request(&self, sent: &[Sent], brokers: &Brokers) -> Request {
        const ALL_REPLICAS: i16 = -1;
        // The broker should give up before this end does.
        let timeout_ms = (brokers.cluster.answer_timeout * 3 / 4).as_millis().min(i32::MAX as u128) as i32;
        let request = Request::plain(PRODUCE, 7).string(self.transactional_id).i16(ALL_REPLICAS).i32(timeout_ms);
        let by_topic: Vec<_> =
            sent.chunk_by(|one, next| self.queues[one.0].topic == self.queues[next.0].topic).collect();
        request.list(by_topic.into_iter(), |request, sent| {
            let name = self.topics[self.queues[sent[0].0].topic].name.as_str();
            request.string(name).list(sent.iter(), |request, &(queue, batch)| {
                request.i32(self.queues[queue].partition as i32).bytes(&self.queues[queue].batches[batch])
            })
        })
    }

    /// Takes the answer to the oldest request.
    fn receive(&mut self, brokers: &mut Brokers, address: &str, route: &mut Route) -> Result<(), Setback> {
        let Some(sent) = route.in_flight.pop_front() else { return Ok(()) };
        let answers =
            brokers.with(address, |broker| self.read_answers(&broker.receive()?, &sent).ok_or_else(unreadable));
        let mut outcome = Ok(());
        for ((place, batch), (error, offset)) in
            sent.into_iter().zip(answers.inspect_err(|_| *route = Route::default())?)
        {
            let queue = &mut self.queues[place];
            match error {
                // An earlier one has failed, so this one goes again whatever became of it.
                _ if batch > queue.offsets.len() => {}
                code::NONE => queue.offsets.push((offset >= 0).then_some(offset)),
                code::DUPLICATE_SEQUENCE_NUMBER => queue.offsets.push(None),
                _ if matches!(outcome, Err(Setback::Final(_))) => {}
                _ => outcome = Err(Setback::of(Some(&self.topics[queue.topic].name), error)),
            }
            self.topics[queue.topic].partitions[queue.partition].knows_writer |= !queue.offsets.is_empty();
        }
        outcome
    }

    /// An error code and an offset for each.
    fn read_answers(&self, frame: &[u8], sent: &[Sent]) -> Option<Vec<(i16, i64)>> {
        let topics = Fields::of_answer(frame, false)?.list(|topic| {
            let name = topic.string()?;
            let partitions = topic.list(|fields| {
                let (index, error, offset) = (fields.i32()?, fields.i16()?, fields.i64()?);
                let (_append_time, _log_start) = (fields.i64()?, fields.i64()?);
                Some((index, (error, offset)))
            })?;
            Some((name, BTreeMap::from_iter(partitions)))
        })?;
        let answer = |&(queue, _): &Sent| {
            let (name, index) = (&self.topics[self.queues[queue].topic].name, self.queues[queue].partition as i32);
            topics.iter().filter(|(answered, _)| answered == name).find_map(|(_, it)| it.get(&index).copied())
        };
        sent.iter().map(answer).collect()
    }
}
