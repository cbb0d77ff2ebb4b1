//! The sending half of a keyed step: each value by itself, or a key's values folded into one.

use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::buffer::OffsetBuffer;
use trift_dataflow::Error;
use trift_dataflow::code::{Element, Input, KeyTable, Parcels, Router};

use crate::aggregate::Fold;
use crate::chain::{self, Chain, MAX_VALUES_OF_A_RECORD, Rows};
use crate::guard::{guarded, or_refuse, refuse};
use crate::types::{Data, Key, Layout, pack, pack_failure};

/// What a folded value is taken to weigh beyond its key.
const HELD_BYTES: usize = 64;
/// Keys are looked up together, so that the searches overlap while they wait for memory.
const VALUES_AT_ONCE: usize = 4096;

#[inline]
fn untimed<'a>(key: &'a [u8], value: &'a [u8]) -> Element<'a> {
    Element { key, value, time: i64::MIN, watermark: i64::MIN }
}

pub(crate) fn one_by_one<K: Key, T: Data>(chain: &Chain<(K, T)>) -> Box<dyn Router> {
    Box::new(OneByOne { chain: chain.clone(), keys: Layout::new() })
}

struct OneByOne<K, T> {
    chain: Chain<(K, T)>,
    keys: Layout<K>,
}

impl<K: Key, T: Data> Router for OneByOne<K, T> {
    fn push(&mut self, input: &mut Input<'_>, parcels: &mut Parcels) -> Result<(), Error> {
        let stage = |(key, value): (K, T), time| {
            let mut bytes = Vec::with_capacity(128);
            self.keys.write(&key, &mut bytes)?;
            let key_len = bytes.len();
            pack(&value, &mut bytes)?;
            untimed(&bytes[..key_len], &bytes[key_len..]).check_size()?;
            Ok((bytes, key_len, time))
        };
        chain::run(&self.chain, input, stage, |input, row, staged| {
            for (bytes, key_len, time) in staged {
                let (key, value) = bytes.split_at(key_len);
                parcels.send(Element { key, value, time, watermark: input.watermark(row) });
            }
            Ok(())
        })
    }
}

pub(crate) fn folding<K: Key, T: 'static, F: Fold<T>>(chain: &Chain<(K, T)>, fold: &Arc<F>) -> Box<dyn Router> {
    let (chain, fold, layout, (keys, states)) = (chain.clone(), fold.clone(), Layout::new(), Default::default());
    Box::new(Folding { chain, fold, layout, keys, states })
}

struct Folding<K, T, F: Fold<T>> {
    chain: Chain<(K, T)>,
    fold: Arc<F>,
    layout: Layout<K>,
    keys: KeyTable,
    /// By the numbers of their keys.
    states: Vec<F::State>,
}

/// Values that are yet to be merged.
struct Staged<S> {
    keys: Vec<u8>,
    /// Of each value's key, after a first 0.
    ends: Vec<i32>,
    /// Each with its row.
    states: Vec<(S, usize)>,
}

impl<S> Staged<S> {
    fn new() -> Self {
        // The last row goes beyond the count.
        let room = VALUES_AT_ONCE + VALUES_AT_ONCE / 4;
        let mut ends = Vec::with_capacity(room);
        ends.push(0);
        Self { keys: Vec::with_capacity(16 * room), ends, states: Vec::with_capacity(room) }
    }

    fn truncate(&mut self, len: usize) {
        self.states.truncate(len);
        self.ends.truncate(len + 1);
        self.keys.truncate(self.ends[len] as usize);
    }
}

impl<K: Key, T: 'static, F: Fold<T>> Folding<K, T, F> {
    fn stage(&self, rows: &Rows<'_>, row: usize, staged: &mut Staged<F::State>) -> Result<(), String> {
        let first = staged.states.len();
        (self.chain)(rows, row, &mut |(key, value)| {
            let start = staged.keys.len();
            or_refuse(self.layout.write(&key, &mut staged.keys).map_err(String::from));
            or_refuse(untimed(&staged.keys[start..], &[]).check_size());
            match i32::try_from(staged.keys.len()) {
                Ok(end) if staged.states.len() - first < MAX_VALUES_OF_A_RECORD => staged.ends.push(end),
                _ => refuse(format!("it gives more than {MAX_VALUES_OF_A_RECORD} values, or 2 GiB of keys")),
            }
            staged.states.push((self.fold.lift(value), row));
        })
    }

    fn merge(&mut self, Staged { keys, ends, states }: Staged<F::State>, input: &mut Input<'_>) -> Result<(), Error> {
        let numbers = self.keys.intern_all(&BinaryArray::new(OffsetBuffer::new(ends.into()), keys.into(), None));
        let (mut values, mut current) = (numbers.into_iter().zip(states), 0);
        let mut merge_the_rest = |current: &mut usize| {
            for (number, (state, row)) in values.by_ref() {
                *current = row;
                match self.states.get_mut(number as usize) {
                    Some(held) => self.fold.merge(held, state),
                    None => self.states.push(state),
                }
            }
            Ok(())
        };
        while let Err(reason) = guarded(|| merge_the_rest(&mut current))? {
            input.fail(current, reason);
        }
        Ok(())
    }
}

impl<K: Key, T: 'static, F: Fold<T>> Router for Folding<K, T, F> {
    fn push(&mut self, input: &mut Input<'_>, _: &mut Parcels) -> Result<(), Error> {
        let (rows, mut staged) = (Rows::of(input.batch()), Staged::new());
        for row in 0..input.batch().len() {
            let before = staged.states.len();
            if let Err(reason) = guarded(|| self.stage(&rows, row, &mut staged))? {
                staged.truncate(before);
                input.fail(row, reason);
            } else if staged.states.len() >= VALUES_AT_ONCE {
                self.merge(std::mem::replace(&mut staged, Staged::new()), input)?;
            }
        }
        self.merge(staged, input)
    }

    fn drain(&mut self, parcels: &mut Parcels) -> Result<(), Error> {
        let mut value = Vec::new();
        for (number, state) in (0..).zip(self.states.drain(..)) {
            value.clear();
            // The records are gone, so the key's shard makes the dead letter.
            if let Err(reason) = guarded(|| pack(&state, &mut value).and_then(|()| untimed(&[], &value).check_size()))?
            {
                value = pack_failure(&reason);
            }
            parcels.send(untimed(self.keys.key(number), &value));
        }
        self.keys.clear();
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.keys.memory_bytes() + self.states.len() * HELD_BYTES
    }
}
