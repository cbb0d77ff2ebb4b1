//! The rounds themselves, over values that are numbered from 0.
//!
//! First each task has a run of the active values send, into a box for each range of receivers. Then each task takes one
//! range, and empties its boxes. So no value is shared, and none is locked.

use super::threads::in_parallel;

/// A round with fewer senders is over before a thread has started.
const LEAST_SHARED: usize = 2048;
/// More tasks than threads even out hubs.
const TASKS_OF_A_THREAD: usize = 4;

/// How an iteration goes round. It stops after a round that changes nothing, or at its bound.
#[derive(Clone, Copy, Debug)]
pub struct Rounds {
    most: u64,
    is_delta: bool,
}

impl Rounds {
    /// In each of at most so many rounds, every value sends and every value is updated.
    pub fn bulk(most: u64) -> Self {
        Self { most, is_delta: false }
    }

    /// After the first round only the values that have just changed send. Only those that get a message are updated.
    pub fn delta(most: u64) -> Self {
        Self { most, is_delta: true }
    }
}

pub(crate) trait Steps<V>: Sync {
    type Message: Send;
    /// A message to one that has no place yet.
    type Stranger: Send;

    fn send(&self, place: u32, value: &V, post: &mut Post<Self::Message, Self::Stranger>);

    /// Finds or makes its receiver's place.
    fn admit(&mut self, stranger: Self::Stranger, values: &mut Vec<V>) -> (u32, Self::Message);

    fn merge(&self, message: &mut Self::Message, other: Self::Message);

    /// `pooled` is the sum of what this round's senders have pooled.
    fn update(&self, place: u32, value: &mut V, message: Option<Self::Message>, pooled: f64) -> bool;
}

/// What one task sends. Its boxes keep their memory from round to round.
pub(crate) struct Post<M, S> {
    boxes: Vec<Vec<(u32, M)>>,
    /// A range has 2 to the power of this many places.
    range_bits: u32,
    pub(crate) strangers: Vec<S>,
    pub(crate) pooled: f64,
}

impl<M, S> Post<M, S> {
    #[inline]
    pub(crate) fn send(&mut self, place: u32, message: M) {
        self.boxes[(u64::from(place) >> self.range_bits) as usize].push((place, message));
    }
}

/// The receivers of one task.
struct Range<'a, V, M> {
    first: u32,
    values: &'a mut [V],
    inbox: &'a mut [Option<M>],
    boxes: Vec<&'a mut Vec<(u32, M)>>,
}

impl<V, M> Range<'_, V, M> {
    /// Gives the places that have changed.
    fn receive(self, steps: &impl Steps<V, Message = M>, is_delta: bool, pooled: f64) -> Vec<u32> {
        let (Self { first, values, inbox, boxes }, mut places) = (self, Vec::new());
        for messages in boxes {
            for (place, message) in messages.drain(..) {
                match &mut inbox[(place - first) as usize] {
                    Some(held) => steps.merge(held, message),
                    vacant => {
                        *vacant = Some(message);
                        places.push(place);
                    }
                }
            }
        }
        if !is_delta {
            places = (0..values.len()).map(|offset| first + offset as u32).collect();
        }
        places.retain(|&place| {
            let offset = (place - first) as usize;
            steps.update(place, &mut values[offset], inbox[offset].take(), pooled)
        });
        places
    }
}

pub(crate) fn go_round<V: Send + Sync, S: Steps<V>>(
    steps: &mut S,
    values: &mut Vec<V>,
    rounds: Rounds,
    threads: usize,
) {
    let all = |values: &[V]| Vec::from_iter((0..values.len()).map(|place| place as u32));
    let (mut active, mut inbox, mut posts) = (all(values), Vec::new(), Vec::new());
    for _ in 0..rounds.most {
        if active.is_empty() {
            return;
        }
        let tasks = if active.len() < LEAST_SHARED { 1 } else { threads * TASKS_OF_A_THREAD };
        let range_len = values.len().div_ceil(tasks).next_power_of_two();
        let (range_bits, ranges) = (range_len.trailing_zeros(), values.len().div_ceil(range_len));
        let runs = active.chunks(active.len().div_ceil(tasks));
        let vacant = || Post { boxes: Vec::new(), range_bits, strangers: Vec::new(), pooled: 0.0 };
        posts.resize_with(posts.len().max(runs.len()), vacant);
        let posts = &mut posts[..runs.len()];
        in_parallel(threads, posts.iter_mut().zip(runs).collect(), |(post, run)| {
            (post.range_bits, post.pooled) = (range_bits, 0.0);
            post.boxes.resize_with(post.boxes.len().max(ranges), Vec::new);
            run.iter().for_each(|&place| steps.send(place, &values[place as usize], post));
        });

        // The last range also takes the new places.
        for post in posts.iter_mut() {
            for (place, message) in post.strangers.drain(..).map(|stranger| steps.admit(stranger, values)) {
                post.boxes[(place as usize / range_len).min(ranges - 1)].push((place, message));
            }
        }
        inbox.resize_with(values.len(), || None);
        let (pooled, mut rest) = (posts.iter().map(|post| post.pooled).sum(), (&mut values[..], &mut inbox[..]));
        let mut receivers = Vec::from_iter((0..ranges).map(|range| {
            let (len, (values, inbox)) =
                (if range + 1 < ranges { range_len } else { rest.0.len() }, std::mem::take(&mut rest));
            let ((values, later_values), (inbox, later_inbox)) = (values.split_at_mut(len), inbox.split_at_mut(len));
            rest = (later_values, later_inbox);
            Range { first: (range * range_len) as u32, values, inbox, boxes: Vec::new() }
        }));
        for post in posts {
            receivers.iter_mut().zip(&mut post.boxes).for_each(|(range, messages)| range.boxes.push(messages));
        }
        let changed = in_parallel(threads, receivers, |range| range.receive(&*steps, rounds.is_delta, pooled)).concat();
        active = if rounds.is_delta || changed.is_empty() { changed } else { all(values) };
    }
}
