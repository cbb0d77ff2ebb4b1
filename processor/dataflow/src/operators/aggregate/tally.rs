//! Any aggregate calls over groups that change a row at a time, in a logic's state.
//!
//! 1. [`Tally::contributions`] encodes, for a batch, what each row adds.
//! 2. [`Tally::add`] adds a contribution to a group, or takes it away.
//! 3. [`Tally::read`] gives a group's *reading*: bytes that stand for its results at that moment.
//! 4. [`Tally::results`] turns many readings into columns.
//!
//! A contribution is encoded lanes, then items for the bags. A reading is encoded lanes, then each bag's answer.

use arrow::array::{Array, ArrayRef, BinaryArray, BinaryBuilder};
use arrow::datatypes::{DataType, Schema};
use trift_config::job::MAX_ROW_BYTES;

use super::bags::{Bag, BagKind, Item, Place};
use super::counted::Counted;
use super::layout::Layout;
use super::totals::{self, MALFORMED, NULL};
use crate::batch::Batch;
use crate::codec::{RowDecoder, encode_rows};
use crate::collections::Collections;
use crate::error::{Error, Result};
use crate::graph::AggregateCall;
use crate::operators::process::Context;

/// A key, and which of its groups. No part may begin with another.
pub(crate) type Group<'a> = (&'a [u8], &'a [u8]);

pub(crate) struct Tally {
    /// Of the calls that need no bag.
    pub(super) layout: Layout,
    pub(super) bags: Vec<Bag>,
    sources: Vec<Source>,
    reading_types: Vec<DataType>,
    pub(super) empty: Vec<u8>,
    section: u8,
}

/// Where in a reading a call's result is.
enum Source {
    Lanes,
    Bag,
    /// The bag gives a sum and a count, for this layout of the one call.
    DistinctSum(Box<Layout>),
}

impl Tally {
    /// How many sections of state it takes.
    pub(crate) const SECTIONS: u8 = 2;

    /// Keeps its groups in the sections from `section` on. Only if it `retracts` can rows be taken away, and then
    /// MIN, MAX, FIRST_VALUE and LAST_VALUE keep all their values.
    pub(crate) fn new(calls: &[AggregateCall], input: &Schema, retracts: bool, section: u8) -> Result<Self> {
        if calls.len() > usize::from(u16::MAX) {
            return Err(Error::Unsupported(format!("an aggregate may have {} calls", u16::MAX)));
        }
        let (mut in_lanes, mut bags, mut sources, mut bag_types) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for call in calls {
            let result = call.result_type(input)?;
            if !call.needs_values(retracts) {
                in_lanes.push((call.clone(), result));
                sources.push(Source::Lanes);
                continue;
            }
            let bag = Bag::new(call, input.field(call.arguments[0]).data_type(), retracts);
            if matches!(bag.kind, BagKind::Counted(Counted::Distinct { sum: Some(_), .. })) {
                let layout = Layout::of_calls(vec![(call.clone(), result)], input, false);
                bag_types.extend_from_slice(&layout.lane_types[1..]);
                sources.push(Source::DistinctSum(Box::new(layout)));
            } else {
                bag_types.push(result);
                sources.push(Source::Bag);
            }
            bags.push(bag);
        }
        let layout = Layout::of_calls(in_lanes, input, retracts);
        let (reading_types, empty) = ([layout.lane_types.clone(), bag_types].concat(), totals::empty(&layout.lanes));
        Ok(Self { layout, bags, sources, reading_types, empty, section })
    }

    /// What each row adds, with its weight.
    pub(crate) fn contributions(&self, batch: &Batch) -> Result<BinaryArray> {
        let lanes = encode_rows(&self.layout.contributions(batch)?, batch.len())?;
        if self.bags.is_empty() {
            return Ok(lanes);
        }
        let values = self.bags.iter().map(|bag| bag.values(&batch.rows)).collect::<Result<Vec<_>>>()?;
        let (mut contributions, mut bytes) = (BinaryBuilder::new(), Vec::new());
        for row in 0..batch.len() {
            bytes.clear();
            bytes.extend_from_slice(lanes.value(row));
            for (bag, values) in (0..).zip(&values).filter(|(_, values)| values.is_valid(row)) {
                Item::write(bag, batch.weight(row), values.value(row), &mut bytes);
            }
            contributions.append_value(&bytes);
        }
        Ok(contributions.finish())
    }

    /// Adds a contribution `times` times: -1 takes it away. Calls that go by order go by that of the additions, and lose
    /// the oldest of equal values. A group from which all has been taken leaves no state.
    pub(crate) fn add(
        &self,
        context: &mut Context<'_, '_>,
        group: Group<'_>,
        contribution: &[u8],
        times: i64,
    ) -> Result<()> {
        let mut stored = context.state.open_part(self.section, group.0, group.1);
        let mut lanes = std::mem::take(&mut context.scratch);
        stored.get(&[])?.unwrap_or(&self.empty).clone_into(&mut lanes);
        let items = self.merge(&mut lanes, contribution, times)?;
        if totals::rows(&lanes)? == 0 && totals::cancel_out(&self.layout.lanes, &lanes)? {
            stored.remove(&[]);
        } else {
            stored.put(&[], &lanes);
        }
        context.scratch = lanes;
        self.add_items(context, group, items, times)
    }

    /// Appends the group's reading. Says false if the results are over `MAX_ROW_BYTES`: some are then NULL.
    pub(crate) fn read(&self, state: &mut Collections, group: Group<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        out.extend_from_slice(state.open_part(self.section, group.0, group.1).get(&[])?.unwrap_or(&self.empty));
        self.read_bags(state, group, out, start)
    }

    /// How many rows a reading is of.
    pub(crate) fn rows(reading: &[u8]) -> Result<i64> {
        totals::rows(reading)
    }

    /// A column for each call.
    pub(crate) fn results<'a>(&self, readings: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let columns = RowDecoder::new(&self.reading_types)?.decode(readings)?;
        let (lanes, answers) = columns.split_at(self.layout.lanes.len());
        let (mut from_lanes, mut answers) = (self.layout.results(lanes)?.into_iter(), answers.iter().cloned());
        let result = |source: &Source| match source {
            Source::Lanes => from_lanes.next().ok_or(MALFORMED),
            Source::Bag => answers.next().ok_or(MALFORMED),
            Source::DistinctSum(layout) => {
                let lanes: Vec<_> = [lanes[0].clone()].into_iter().chain(answers.by_ref().take(2)).collect();
                layout.results(&lanes)?.pop().ok_or(MALFORMED)
            }
        };
        self.sources.iter().map(result).collect()
    }

    pub(crate) fn clear(&self, state: &mut Collections, group: Group<'_>) -> Result<()> {
        state.open_part(self.section, group.0, group.1).remove(&[]);
        self.clear_bags(state, group)
    }
}

/// The halves, for those who keep a group's lanes elsewhere.
impl Tally {
    /// Merges a contribution's lanes, and gives its items.
    pub(super) fn merge<'a>(&self, lanes: &mut Vec<u8>, contribution: &'a [u8], times: i64) -> Result<&'a [u8]> {
        totals::merge(&self.layout.lanes, lanes, contribution, times)
    }

    pub(super) fn add_items(
        &self,
        context: &mut Context<'_, '_>,
        group: Group<'_>,
        mut bytes: &[u8],
        times: i64,
    ) -> Result<()> {
        let mut items = Vec::new();
        while !bytes.is_empty() {
            let item = Item::take(&mut bytes)?;
            let count = item.count * times;
            match self.bags.get(usize::from(item.bag)).ok_or(MALFORMED)?.kind {
                BagKind::Ordered(_) if count > 0 => {
                    items.extend((0..count).map(|_| Item { count: 1, sequence: context.next_sequence(), ..item }));
                }
                _ => items.push(Item { count, ..item }),
            }
        }
        self.apply(context.state, group, &items)
    }

    pub(super) fn apply(
        &self,
        state: &mut Collections,
        group: Group<'_>,
        items: &[Item<impl AsRef<[u8]>>],
    ) -> Result<()> {
        items.chunk_by(|one, next| one.bag == next.bag).try_for_each(|items| {
            let place = &mut self.place(state, group, items[0].bag);
            match self.bags[usize::from(items[0].bag)].kind {
                BagKind::Counted(bag) => bag.apply(place, items),
                BagKind::Ordered(bag) => bag.apply(place, items),
            }
        })
    }

    /// What would make other bags hold all that these groups' do.
    pub(super) fn items<'a>(
        &self,
        state: &mut Collections,
        groups: impl IntoIterator<Item = Group<'a>>,
    ) -> Result<Vec<Item<Vec<u8>>>> {
        let mut items = Vec::new();
        for group in groups {
            for (index, bag) in (0..).zip(&self.bags) {
                let place = &mut self.place(state, group, index);
                match bag.kind {
                    BagKind::Counted(bag) => bag.items(place, index, &mut items)?,
                    BagKind::Ordered(bag) => bag.items(place, index, &mut items)?,
                }
            }
        }
        items.sort_by_key(|item| (item.bag, item.sequence));
        Ok(items)
    }

    /// Moves the values of one group's bags to another's.
    pub(super) fn pour(&self, state: &mut Collections, from: Group<'_>, into: Group<'_>) -> Result<()> {
        let items = self.items(state, [from])?;
        self.clear_bags(state, from)?;
        self.apply(state, into, &items)
    }

    /// Completes the reading that begins at `start`.
    pub(super) fn read_bags(
        &self,
        state: &mut Collections,
        group: Group<'_>,
        out: &mut Vec<u8>,
        start: usize,
    ) -> Result<bool> {
        let (limit, mut fits) = (start + MAX_ROW_BYTES, true);
        for (index, bag) in (0..).zip(&self.bags) {
            let (place, before) = (&mut self.place(state, group, index), out.len());
            match bag.kind {
                BagKind::Counted(bag) => bag.read(place, out, limit)?,
                BagKind::Ordered(bag) => bag.read(place, out, limit)?,
            }
            if out.len() > limit && !matches!(bag.kind, BagKind::Counted(Counted::Distinct { .. })) {
                out.truncate(before);
                out.push(NULL);
                fits = false;
            }
        }
        Ok(fits)
    }

    pub(super) fn clear_bags(&self, state: &mut Collections, group: Group<'_>) -> Result<()> {
        (0..self.bags.len() as u16).try_for_each(|bag| self.place(state, group, bag).clear())
    }

    fn place<'a>(&self, state: &'a mut Collections, group: Group<'a>, bag: u16) -> Place<'a> {
        Place::new(state, self.section + 1, group, bag)
    }
}
