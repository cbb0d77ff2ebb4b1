//! The sending half of a keyed step: each value by itself, or a key's values folded into one.

use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use trift_dataflow::Error;
use trift_dataflow::code::{Element, Input, Parcels, Router};

use crate::aggregate::Fold;
use crate::chain::{self, Chain};
use crate::guard::guarded;
use crate::types::{Data, Key, Layout, pack, pack_failure};

/// What a folded value is taken to weigh beyond its key.
const HELD_BYTES: usize = 96;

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
    Box::new(Folding {
        chain: chain.clone(),
        fold: fold.clone(),
        layout: Layout::new(),
        held: HashMap::new(),
        keys: Vec::new(),
    })
}

struct Folding<K, T, F: Fold<T>> {
    chain: Chain<(K, T)>,
    fold: Arc<F>,
    layout: Layout<K>,
    /// Each with the place of its encoded key in `keys`.
    held: HashMap<K, (F::State, std::ops::Range<usize>)>,
    keys: Vec<u8>,
}

impl<K: Key, T: 'static, F: Fold<T>> Router for Folding<K, T, F> {
    fn push(&mut self, input: &mut Input<'_>, _: &mut Parcels) -> Result<(), Error> {
        let mut tried = Vec::new();
        // A bad key must fail its record before any of that record's values has been merged.
        let stage = |(key, value), _| {
            tried.clear();
            self.layout.write(&key, &mut tried)?;
            untimed(&tried, &[]).check_size().map(|()| (key, self.fold.lift(value)))
        };
        chain::run(&self.chain, input, stage, |_, _, staged| {
            for (key, state) in staged {
                match self.held.entry(key) {
                    Entry::Occupied(held) => self.fold.merge(&mut held.into_mut().0, state),
                    Entry::Vacant(vacant) => {
                        let start = self.keys.len();
                        self.layout.write(vacant.key(), &mut self.keys)?;
                        vacant.insert((state, start..self.keys.len()));
                    }
                }
            }
            Ok(())
        })
    }

    fn drain(&mut self, parcels: &mut Parcels) -> Result<(), Error> {
        let mut value = Vec::new();
        for (_, (state, key)) in self.held.drain() {
            value.clear();
            // The records are gone, so the key's shard makes the dead letter.
            if let Err(reason) = guarded(|| pack(&state, &mut value).and_then(|()| untimed(&[], &value).check_size()))?
            {
                value = pack_failure(&reason);
            }
            parcels.send(untimed(&self.keys[key], &value));
        }
        self.keys.clear();
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.keys.len() + self.held.len() * HELD_BYTES
    }
}
