//! The lane of an aggregate in foreign code, whose values are that code's states.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::DataType;

use super::lanes::Lane;
use super::totals::NULL;
use crate::code::{Accumulation, Accumulator};
use crate::codec::{RowDecoder, encode_rows};
use crate::error::Result;

/// What a state is taken to weigh beyond its first bytes.
const STATE_OVERHEAD_BYTES: usize = 64;

pub(super) struct Merged {
    code: &'static dyn Accumulation,
    /// Each with its size when it was opened.
    states: Vec<Option<(Box<dyn Accumulator>, usize)>>,
    state_bytes: usize,
}

impl Merged {
    pub(super) fn new(code: &'static dyn Accumulation) -> Self {
        Self { code, states: Vec::new(), state_bytes: 0 }
    }
}

impl Lane for Merged {
    fn resize(&mut self, groups: usize) {
        (groups..self.states.len()).for_each(|group| self.reset(group as u32));
        self.states.resize_with(groups, || None);
    }

    fn merge(&mut self, groups: &[u32], values: &dyn Array) {
        for (&group, value) in groups.iter().zip(values.as_binary::<i32>()) {
            match (&mut self.states[group as usize], value) {
                (_, None) => {}
                (Some((state, _)), Some(value)) => state.merge(value),
                (vacant, Some(value)) => {
                    self.state_bytes += vacant.insert((self.code.open(value), value.len() + STATE_OVERHEAD_BYTES)).1;
                }
            }
        }
    }

    fn take(&self, groups: &[u32]) -> ArrayRef {
        let states = groups.iter().map(|&group| Some(self.states[group as usize].as_ref()?.0.state()));
        Arc::new(states.collect::<BinaryArray>())
    }

    fn reset(&mut self, group: u32) {
        self.state_bytes -= self.states[group as usize].take().map_or(0, |(_, bytes)| bytes);
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.states.as_slice()) + self.state_bytes
    }
}

/// The same merge over two encoded values.
pub(super) fn merge_encoded(code: &dyn Accumulation, own: &[u8], added: &[u8]) -> Result<Vec<u8>> {
    if own == [NULL] || added == [NULL] {
        return Ok(own.max(added).to_vec());
    }
    let both = RowDecoder::new([&DataType::Binary])?.decode([own, added])?.remove(0);
    let mut state = code.open(both.as_binary::<i32>().value(0));
    state.merge(both.as_binary::<i32>().value(1));
    let merged: ArrayRef = Arc::new(BinaryArray::from_iter_values([state.state()]));
    Ok(encode_rows(&[merged], 1)?.value(0).to_vec())
}
