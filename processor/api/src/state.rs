//! A process function's state: named values, lists and maps for each key.
//!
//! Each value, element or entry is stored by itself, after the time at which it expires.

use std::marker::PhantomData;
use std::time::Duration;

use trift_dataflow::code::Domain;

use crate::attempt::{Attempt, Entry};
use crate::guard::{or_refuse, or_stop, refuse};
use crate::process::Context;
use crate::time::{millis, ordered, time_at};
use crate::types::{Data, Key, pack, unpack_state};

/// The timers by the clock that users' code has set, as those for expiry share their times.
pub(crate) const CLOCK_TIMERS: &[u8] = &[0];
/// Named by when to look at an entry again, and then by its part and its name.
const EXPIRIES: &[u8] = &[1];
const MAX_MAP_KEY_BYTES: usize = 1024;
const TIME_BYTES: usize = size_of::<i64>();

#[derive(Clone, Copy)]
enum Kind {
    Value = 2,
    List = 3,
    Map = 4,
}

#[derive(Clone, Copy)]
struct Cells {
    kind: Kind,
    name: &'static str,
    ttl: Option<Duration>,
}

impl Cells {
    const fn new(kind: Kind, name: &'static str) -> Self {
        assert!(name.len() <= u8::MAX as usize, "a state's name has at most 255 bytes");
        Self { kind, name, ttl: None }
    }

    fn part(&self) -> Vec<u8> {
        [&[self.kind as u8, self.name.len() as u8], self.name.as_bytes()].concat()
    }

    fn get<T: Data>(&self, attempt: &mut Attempt<'_>, name: &[u8]) -> Option<T> {
        living(&attempt.get(&self.part(), name)?, attempt.clock_ms)
    }

    fn put<T: Data>(&self, attempt: &mut Attempt<'_>, name: &[u8], value: &T) {
        let (part, ttl_ms) = (self.part(), self.ttl.map(millis));
        let expiry = ttl_ms.map_or(i64::MAX, |ttl_ms| attempt.clock_ms.saturating_add(ttl_ms));
        let mut entry = ordered(expiry).to_vec();
        or_refuse(pack(value, &mut entry));
        attempt.put(&part, name, Some(&entry));
        if let Some(ttl_ms) = ttl_ms {
            // Coarse times keep an entry that is written often from piling up timers.
            let grain = (ttl_ms / 4).max(1000);
            let look_at = (expiry - expiry.rem_euclid(grain)).saturating_add(grain);
            let note = [&ordered(look_at), &part[..], name].concat();
            if attempt.get(EXPIRIES, &note).is_none() {
                attempt.put(EXPIRIES, &note, Some(&[]));
                attempt.set_timer((Domain::Processing, look_at), true);
            }
        }
    }

    fn entries(&self, attempt: &mut Attempt<'_>) -> Vec<Entry> {
        attempt.range(&self.part(), &[], |_| true)
    }

    fn clear(&self, attempt: &mut Attempt<'_>) {
        let part = self.part();
        self.entries(attempt).iter().for_each(|(name, _)| attempt.put(&part, name, None));
    }
}

fn living<T: Data>(entry: &[u8], clock_ms: i64) -> Option<T> {
    (or_stop(time_at(entry)) > clock_ms).then(|| or_stop(unpack_state(&entry[TIME_BYTES..])))
}

pub(crate) fn expires_at(attempt: &mut Attempt<'_>, time: i64) -> bool {
    !attempt.range(EXPIRIES, &ordered(time), |note| note.starts_with(&ordered(time))).is_empty()
}

/// Deletes what was to be looked at by `time`, unless it has been written since.
pub(crate) fn expire(attempt: &mut Attempt<'_>, time: i64) -> Result<(), String> {
    for (note, _) in attempt.range(EXPIRIES, &[], |note| or_stop(time_at(note)) <= time) {
        let place = &note[TIME_BYTES..];
        let split = place.get(1).and_then(|&len| place.split_at_checked(2 + usize::from(len)));
        let (part, name) = split.ok_or("a note of expiry is cut short")?;
        if attempt.get(part, name).is_some_and(|entry| or_stop(time_at(&entry)) <= time) {
            attempt.put(part, name, None);
        }
        attempt.put(EXPIRIES, &note, None);
    }
    Ok(())
}

macro_rules! descriptor {
    ($type:ident<$($parameter:ident),*>, $kind:expr, $unit:literal) => {
        impl<$($parameter),*> $type<$($parameter),*> {
            /// The name tells it from the step's other state, in this build and in later ones.
            pub const fn new(name: &'static str) -> Self {
                Self(Cells::new($kind, name), PhantomData)
            }

            #[doc = concat!("Forgets ", $unit, " this long, by the clock, after it was last written.")]
            pub const fn ttl(self, ttl: Duration) -> Self {
                Self(Cells { ttl: Some(ttl), ..self.0 }, PhantomData)
            }

            /// Removes all that the key has in it.
            pub fn clear<K, O>(&self, context: &mut Context<'_, '_, K, O>) {
                self.0.clear(context.attempt);
            }
        }
    };
}

/// One value for each key. Declare it as a `const`.
pub struct ValueState<T>(Cells, PhantomData<fn(T) -> T>);

descriptor!(ValueState<T>, Kind::Value, "the value");

impl<T: Data> ValueState<T> {
    /// A copy: to change the state, [`set`](Self::set) it.
    pub fn get<K, O>(&self, context: &mut Context<'_, '_, K, O>) -> Option<T> {
        self.0.get(context.attempt, &[])
    }

    /// Replaces it.
    pub fn set<K, O>(&self, context: &mut Context<'_, '_, K, O>, value: &T) {
        self.0.put(context.attempt, &[], value);
    }
}

/// A list for each key. Adding to it costs the same however long it is.
pub struct ListState<T>(Cells, PhantomData<fn(T) -> T>);

descriptor!(ListState<T>, Kind::List, "each element");

impl<T: Data> ListState<T> {
    /// Adds it at the end.
    pub fn push<K, O>(&self, context: &mut Context<'_, '_, K, O>, value: &T) {
        let name = context.attempt.next_name();
        self.0.put(context.attempt, &name, value);
    }

    /// The elements, the oldest first.
    pub fn get<K, O>(&self, context: &mut Context<'_, '_, K, O>) -> Vec<T> {
        self.0
            .entries(context.attempt)
            .iter()
            .filter_map(|(_, entry)| living(entry, context.attempt.clock_ms))
            .collect()
    }
}

/// A map for each key. An entry is read and written without the others.
pub struct MapState<N, T>(Cells, PhantomData<fn(N, T) -> T>);

descriptor!(MapState<N, T>, Kind::Map, "each entry");

impl<N: Key, T: Data> MapState<N, T> {
    fn packed(name: &N) -> Vec<u8> {
        let mut packed = Vec::new();
        or_refuse(pack(name, &mut packed));
        if packed.len() > MAX_MAP_KEY_BYTES {
            refuse(format!("a key of a map state has {} bytes, over the limit of {MAX_MAP_KEY_BYTES}", packed.len()));
        }
        packed
    }

    /// A copy of an entry's value.
    pub fn get<K, O>(&self, context: &mut Context<'_, '_, K, O>, name: &N) -> Option<T> {
        self.0.get(context.attempt, &Self::packed(name))
    }

    /// Adds or replaces an entry.
    pub fn insert<K, O>(&self, context: &mut Context<'_, '_, K, O>, name: &N, value: &T) {
        self.0.put(context.attempt, &Self::packed(name), value);
    }

    /// Does nothing if there is no such entry.
    pub fn remove<K, O>(&self, context: &mut Context<'_, '_, K, O>, name: &N) {
        context.attempt.put(&self.0.part(), &Self::packed(name), None);
    }

    /// All entries, in no useful order.
    pub fn entries<K, O>(&self, context: &mut Context<'_, '_, K, O>) -> Vec<(N, T)> {
        let (entries, clock_ms) = (self.0.entries(context.attempt), context.attempt.clock_ms);
        entries
            .iter()
            .filter_map(|(name, entry)| Some((or_stop(unpack_state(name)), living(entry, clock_ms)?)))
            .collect()
    }
}
