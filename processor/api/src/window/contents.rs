//! What a window keeps of its values: a summary, or all of them.

use std::marker::PhantomData;

use crate::aggregate::Fold;
use crate::attempt::{Attempt, Entry};
use crate::guard::{or_refuse, or_stop};
use crate::types::{Data, unpack, unpack_state};

/// With a list's number, the part that has its values.
const LIST: u8 = 1;

pub(super) trait Contents: Send + Sync + 'static {
    type State: Data;
    type Output: Data;
    const KIND: &'static str;

    fn add(&self, state: Option<Self::State>, value: &[u8], attempt: &mut Attempt<'_>) -> Self::State;

    fn merge(&self, state: Self::State, later: Self::State) -> Self::State;

    fn result(&self, state: Self::State, attempt: &mut Attempt<'_>) -> Self::Output;

    fn discard(&self, _state: Self::State, _attempt: &mut Attempt<'_>) {}
}

pub(super) struct Folded<T, F>(pub(super) F, pub(super) PhantomData<fn(T)>);

impl<T: Data, F: Fold<T>> Contents for Folded<T, F> {
    type State = F::State;
    type Output = F::Output;
    const KIND: &'static str = F::KIND;

    fn add(&self, state: Option<F::State>, value: &[u8], _: &mut Attempt<'_>) -> F::State {
        let later = self.0.lift(or_refuse(unpack(value)));
        match state {
            Some(state) => self.merge(state, later),
            None => later,
        }
    }

    fn merge(&self, mut state: F::State, later: F::State) -> F::State {
        self.0.merge(&mut state, later);
        state
    }

    fn result(&self, state: F::State, _: &mut Attempt<'_>) -> F::Output {
        self.0.result(state)
    }
}

/// Its state is the numbers of lists, so that sessions merge without moving their values.
pub(super) struct Listed<T, V>(pub(super) Box<dyn Fn(Vec<T>) -> V + Send + Sync>);

fn part_of(list: u64) -> Vec<u8> {
    [&[LIST][..], &list.to_be_bytes()].concat()
}

fn entries_of(list: u64, attempt: &mut Attempt<'_>) -> Vec<Entry> {
    attempt.range(&part_of(list), &[], |_| true)
}

impl<T: Data, V: Data> Contents for Listed<T, V> {
    type State = Vec<u64>;
    type Output = V;
    const KIND: &'static str = "list";

    fn add(&self, lists: Option<Vec<u64>>, value: &[u8], attempt: &mut Attempt<'_>) -> Vec<u64> {
        let name = attempt.next_name();
        let lists = lists.unwrap_or_else(|| vec![u64::from_be_bytes(name)]);
        attempt.put(&part_of(lists[0]), &name, Some(value));
        lists
    }

    fn merge(&self, lists: Vec<u64>, later: Vec<u64>) -> Vec<u64> {
        [lists, later].concat()
    }

    fn result(&self, lists: Vec<u64>, attempt: &mut Attempt<'_>) -> V {
        let mut entries: Vec<_> = lists.into_iter().flat_map(|list| entries_of(list, attempt)).collect();
        entries.sort();
        self.0(entries.iter().map(|(_, value)| or_stop(unpack_state(value))).collect())
    }

    fn discard(&self, lists: Vec<u64>, attempt: &mut Attempt<'_>) {
        for list in lists {
            entries_of(list, attempt).iter().for_each(|(name, _)| attempt.put(&part_of(list), name, None));
        }
    }
}
