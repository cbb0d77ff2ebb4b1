//! Rounds over all of a bounded input. The dataflow has no cycles: one step gathers its input and goes round inside.

mod gather;
mod rounds;
mod threads;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

pub(crate) use self::gather::gathering;
pub use self::rounds::Rounds;
pub(crate) use self::rounds::{Post, Steps, go_round};
#[cfg(test)]
pub(crate) use self::threads::in_parallel;
use crate::chain::{self, Feed, MAIN, packed_columns, write_packed};
use crate::guard::refuse;
use crate::job::Definition;
use crate::keyed::Keyed;
use crate::stream::{Change, Stream};
use crate::types::{Data, Key};

/// A round over a value for each key: values send messages to any keys, and each is updated by those that it gets.
///
/// ```
/// # use trift_api::*;
/// /// Each number's steps from a start, where a step halves a number or takes 1 off it.
/// struct Steps;
///
/// impl Iteration<u32, Option<u32>> for Steps {
///     type Message = u32;
///
///     fn send(&self, number: &u32, steps: &Option<u32>, send: &mut dyn FnMut(u32, u32)) {
///         for next in [number / 2, number.saturating_sub(1)] {
///             steps.inspect(|steps| send(next, steps + 1));
///         }
///     }
///
///     fn merge(&self, steps: &mut u32, other: u32) {
///         *steps = other.min(*steps);
///     }
///
///     fn update(&self, _: &u32, steps: &mut Option<u32>, offered: Option<u32>) -> bool {
///         let is_new = steps.is_none();
///         *steps = steps.or(offered);
///         is_new
///     }
/// }
///
/// let job = Job::new("steps");
/// let starts = job.source::<u32>(Connector::files("starts"));
/// starts.key_by(|number| *number).iterate(Rounds::delta(100), |_| Some(0), Steps).sink(Connector::print());
///
/// let mut driver = TestDriver::new(&job)?;
/// driver.send("starts", [20_u32])?;
/// driver.advance_watermark(Timestamp(i64::MAX))?;
/// assert!(driver.output::<(u32, u32)>("print")?.contains(&(4, 3)));
/// # Ok::<(), Error>(())
/// ```
pub trait Iteration<K, V>: Send + Sync + 'static {
    /// What one key tells another.
    type Message: Send;

    /// A message to a key that has no value gives it the default one.
    fn send(&self, key: &K, value: &V, send: &mut dyn FnMut(K, Self::Message));

    /// Makes one of two messages to a key. They come in no fixed order.
    fn merge(&self, message: &mut Self::Message, other: Self::Message);

    /// Says whether the value has changed.
    fn update(&self, key: &K, value: &mut V, message: Option<Self::Message>) -> bool;
}

/// Gives keys the places 0, 1 and so on.
pub(crate) type Places<K> = IndexSet<K, RandomState>;

pub(crate) fn place_of<K: Key>(places: &mut Places<K>, key: K) -> u32 {
    u32::try_from(places.insert_full(key).0).unwrap_or_else(|_| refuse(format!("it has over {} keys", u32::MAX)))
}

impl<K: Key + Sync, T: Data> Keyed<K, T> {
    /// Starts each key, which the input must have only once, with what `start` makes of its value. It gives every key
    /// and its last value. Only `trift run` in batch mode runs it, and a panic ends that run.
    pub fn iterate<V: Data + Default + Sync>(
        self,
        rounds: Rounds,
        start: impl Fn(T) -> V + Send + Sync + 'static,
        iteration: impl Iteration<K, V>,
    ) -> Stream<(K, V)> {
        self.pairs.gathered(move |parts, threads| {
            let (mut steps, mut values) = (ByKey { iteration: &iteration, keys: Places::default() }, Vec::new());
            for (key, value) in parts.into_iter().flatten() {
                let place = place_of(&mut steps.keys, key) as usize;
                if place < values.len() {
                    return Err(format!("its input has the key {} twice", shown(&steps.keys[place])));
                }
                values.push(start(value));
            }
            go_round(&mut steps, &mut values, rounds, threads);
            Ok(steps.keys.into_iter().zip(values).collect())
        })
    }
}

pub(crate) fn shown<K: Key>(key: &K) -> String {
    serde_json::to_string(key).unwrap_or_default()
}

impl<T: Data> Stream<T> {
    /// What `compute` makes of all its values, given how many threads it may use.
    pub(crate) fn gathered<U: Data>(
        self,
        compute: impl Fn(Vec<Vec<T>>, usize) -> Result<Vec<U>, String> + Send + Sync + 'static,
    ) -> Stream<U> {
        let Stream { job, feed, chain } = self.untimed().map(Change::Insert);
        let code = gathering(chain, compute, |value, row| write_packed(MAIN, value, i64::MIN, row));
        let options =
            [("input", "bounded"), ("state", "iteration"), ("order", "any")].map(|(key, it)| (key, it.into()));
        let name = job.fresh_name("iteration");
        job.add_operator(&name, &feed, Definition { columns: packed_columns(), options: options.into(), code });
        Stream::new(&job, Feed::of(&name, None), chain::tagged(MAIN))
    }
}

struct ByKey<'a, K, I> {
    iteration: &'a I,
    keys: Places<K>,
}

impl<K: Key + Sync, V: Default, I: Iteration<K, V>> Steps<V> for ByKey<'_, K, I> {
    type Message = I::Message;
    type Stranger = (K, I::Message);

    fn send(&self, place: u32, value: &V, post: &mut Post<Self::Message, Self::Stranger>) {
        self.iteration.send(
            &self.keys[place as usize],
            value,
            &mut |key, message| match self.keys.get_index_of(&key) {
                Some(place) => post.send(place as u32, message),
                None => post.strangers.push((key, message)),
            },
        );
    }

    fn admit(&mut self, (key, message): Self::Stranger, values: &mut Vec<V>) -> (u32, Self::Message) {
        let place = place_of(&mut self.keys, key);
        values.resize_with(self.keys.len(), V::default);
        (place, message)
    }

    fn merge(&self, message: &mut Self::Message, other: Self::Message) {
        self.iteration.merge(message, other);
    }

    fn update(&self, place: u32, value: &mut V, message: Option<Self::Message>, _: f64) -> bool {
        self.iteration.update(&self.keys[place as usize], value, message)
    }
}
