//! The calls that need their values and not only totals. Each keeps a group's values in a *bag*, an entry a value.

use std::cmp::Ordering;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use super::counted::Counted;
use super::lanes::LaneKind;
use super::layout::seen_rows;
use super::ordered::Ordered;
use super::totals::MALFORMED;
use crate::codec::encode_rows;
use crate::collections::{Collection, Collections};
use crate::error::Result;
use crate::graph::{AggregateCall, AggregateFunction};

pub(super) struct Bag {
    call: AggregateCall,
    pub(super) kind: BagKind,
}

pub(super) enum BagKind {
    Counted(Counted),
    Ordered(Ordered),
}

impl AggregateCall {
    pub(super) fn needs_values(&self, retracts: bool) -> bool {
        use AggregateFunction::{Avg, Count, Max, Merge, Min, Sum};
        match self.function {
            Count | Sum | Avg => self.distinct,
            Min | Max => retracts,
            Merge => false,
            _ => true,
        }
    }

    pub(crate) fn depends_on_order(&self) -> bool {
        use AggregateFunction::{ArrayAgg, FirstValue, LastValue, ListAgg};
        matches!(self.function, FirstValue | LastValue | ListAgg | ArrayAgg)
    }
}

impl Bag {
    pub(super) fn new(call: &AggregateCall, argument: &DataType, retracts: bool) -> Self {
        let AggregateCall { function, distinct, .. } = *call;
        let kind = match function {
            _ if call.depends_on_order() => BagKind::Ordered(Ordered { function, distinct, retracts }),
            AggregateFunction::Min => BagKind::Counted(Counted::Extreme(Ordering::Less)),
            AggregateFunction::Max => BagKind::Counted(Counted::Extreme(Ordering::Greater)),
            AggregateFunction::Collect => BagKind::Counted(Counted::Collect { distinct }),
            AggregateFunction::Count => BagKind::Counted(Counted::Distinct { sum: None, retracts }),
            _ => BagKind::Counted(Counted::Distinct { sum: Some(LaneKind::sum_of(argument)), retracts }),
        };
        Self { call: call.clone(), kind }
    }

    /// Each row's encoded arguments. NULL where the call does not see the row.
    pub(super) fn values(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        let arguments = self.call.arguments.as_slice();
        let required = match self.call.function {
            AggregateFunction::ArrayAgg => &[],
            AggregateFunction::ListAgg => &arguments[..1],
            _ => arguments,
        };
        let seen: Option<NullBuffer> = seen_rows(rows, required, self.call.filter);
        let columns: Vec<_> = arguments.iter().map(|&column| rows.column(column).clone()).collect();
        let (offsets, bytes, _) = encode_rows(&columns, rows.num_rows())?.into_parts();
        Ok(BinaryArray::new(offsets, bytes, seen))
    }
}

/// A change to a bag.
#[derive(Clone, Copy)]
pub(super) struct Item<V> {
    pub(super) bag: u16,
    pub(super) count: i64,
    /// Its place in an ordered bag, where only a DISTINCT value has a count above 1.
    pub(super) sequence: u64,
    pub(super) value: V,
}

impl<'a> Item<&'a [u8]> {
    pub(super) fn write(bag: u16, count: i64, value: &[u8], out: &mut Vec<u8>) {
        out.extend(bag.to_be_bytes());
        out.extend(count.to_be_bytes());
        out.extend((value.len() as u32).to_be_bytes());
        out.extend_from_slice(value);
    }

    /// Takes the first of the items that were written back to back.
    pub(super) fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut read = || {
            let bag = u16::from_be_bytes(*bytes.split_off(..2)?.first_chunk()?);
            let count = i64::from_be_bytes(*bytes.split_off(..8)?.first_chunk()?);
            let len = u32::from_be_bytes(*bytes.split_off(..4)?.first_chunk()?);
            Some(Self { bag, count, sequence: 0, value: bytes.split_off(..len as usize)? })
        };
        read().ok_or(MALFORMED)
    }
}

/// Where one bag of one group lies: two collections, its values and what it notes about them.
pub(super) struct Place<'a> {
    state: &'a mut Collections,
    section: u8,
    key: &'a [u8],
    part: Vec<u8>,
}

impl<'a> Place<'a> {
    pub(super) fn new(state: &'a mut Collections, section: u8, (key, part): (&'a [u8], &[u8]), bag: u16) -> Self {
        Self { state, section, key, part: [part, &bag.to_be_bytes(), &[0]].concat() }
    }

    pub(super) fn values(&mut self) -> Collection<'_> {
        self.open(0)
    }

    pub(super) fn notes(&mut self) -> Collection<'_> {
        self.open(1)
    }

    pub(super) fn keys_expire(&self) -> bool {
        self.state.backing().keys_expire
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        for which in [0, 1] {
            let mut collection = self.open(which);
            let names: Vec<_> = collection.all()?.iter().map(|(name, _)| name.to_vec()).collect();
            names.iter().for_each(|name| collection.remove(name));
        }
        Ok(())
    }

    fn open(&mut self, which: u8) -> Collection<'_> {
        self.part.pop();
        self.part.push(which);
        self.state.open_part(self.section, self.key, &self.part)
    }
}
