//! One column of totals, with an entry for each group.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, BinaryArray, Int64Array, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal256Type, Float64Type, Int64Type};

use super::merged::Merged;
use crate::code::Accumulation;

/// How a lane merges. Stored groups hold their lanes' values in order, so each kind's type is a stored format.
#[derive(Clone, Copy, Debug)]
pub(super) enum LaneKind {
    /// Wraps, as Flink's BIGINT does.
    SumInteger,
    SumFloat,
    /// Wide enough that no sum of 38-digit values wraps.
    SumDecimal,
    /// Keeps the value that compares this way with the others.
    ExtremeInteger(Ordering),
    /// The same over encoded values, which sort as their values do.
    ExtremeEncoded(Ordering),
    Merged(&'static dyn Accumulation),
}

impl LaneKind {
    pub(super) fn sum_of(argument: &DataType) -> Self {
        match argument {
            DataType::Decimal128(..) => Self::SumDecimal,
            DataType::Float32 | DataType::Float64 => Self::SumFloat,
            _ => Self::SumInteger,
        }
    }

    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::SumInteger | Self::ExtremeInteger(_) => DataType::Int64,
            Self::SumFloat => DataType::Float64,
            Self::SumDecimal => DataType::Decimal256(76, 0),
            Self::ExtremeEncoded(_) | Self::Merged(_) => DataType::Binary,
        }
    }

    pub(super) fn create(self) -> Box<dyn Lane> {
        match self {
            Self::SumInteger => Box::new(Sum::<Int64Type>::new(self)),
            Self::SumFloat => Box::new(Sum::<Float64Type>::new(self)),
            Self::SumDecimal => Box::new(Sum::<Decimal256Type>::new(self)),
            Self::ExtremeInteger(wins) => Box::new(ExtremeInteger { wins, values: Vec::new() }),
            Self::ExtremeEncoded(wins) => Box::new(ExtremeEncoded { wins, values: Vec::new(), value_bytes: 0 }),
            Self::Merged(code) => Box::new(Merged::new(code)),
        }
    }
}

pub(super) trait Lane: Send {
    /// Grows with empty groups, or drops all groups.
    fn resize(&mut self, groups: usize);

    /// `values` has the lane's type, and an entry for each of `groups`. A sum's are never NULL.
    fn merge(&mut self, groups: &[u32], values: &dyn Array);

    fn take(&self, groups: &[u32]) -> ArrayRef;

    fn reset(&mut self, group: u32);

    /// Whether it has an exact sum other than zero.
    fn has_remainder(&self, _group: u32) -> bool {
        false
    }

    fn memory_bytes(&self) -> usize;
}

pub(super) struct Sum<T: ArrowPrimitiveType> {
    data_type: DataType,
    pub(super) totals: Vec<T::Native>,
}

impl<T: ArrowPrimitiveType> Sum<T> {
    pub(super) fn new(kind: LaneKind) -> Self {
        Self { data_type: kind.data_type(), totals: Vec::new() }
    }
}

impl<T: ArrowPrimitiveType> Lane for Sum<T> {
    fn resize(&mut self, groups: usize) {
        self.totals.resize(groups, T::Native::ZERO);
    }

    fn merge(&mut self, groups: &[u32], values: &dyn Array) {
        for (&group, &value) in groups.iter().zip(values.as_primitive::<T>().values()) {
            let total = &mut self.totals[group as usize];
            *total = total.add_wrapping(value);
        }
    }

    fn take(&self, groups: &[u32]) -> ArrayRef {
        let totals = PrimitiveArray::<T>::from_iter_values(groups.iter().map(|&group| self.totals[group as usize]));
        Arc::new(totals.with_data_type(self.data_type.clone()))
    }

    fn reset(&mut self, group: u32) {
        self.totals[group as usize] = T::Native::ZERO;
    }

    fn has_remainder(&self, group: u32) -> bool {
        !self.data_type.is_floating() && !self.totals[group as usize].is_zero()
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.totals.as_slice())
    }
}

struct ExtremeInteger {
    wins: Ordering,
    values: Vec<Option<i64>>,
}

impl Lane for ExtremeInteger {
    fn resize(&mut self, groups: usize) {
        self.values.resize(groups, None);
    }

    fn merge(&mut self, groups: &[u32], values: &dyn Array) {
        for (&group, value) in groups.iter().zip(values.as_primitive::<Int64Type>()) {
            let best = &mut self.values[group as usize];
            if value.is_some() && (best.is_none() || value.cmp(best) == self.wins) {
                *best = value;
            }
        }
    }

    fn take(&self, groups: &[u32]) -> ArrayRef {
        Arc::new(groups.iter().map(|&group| self.values[group as usize]).collect::<Int64Array>())
    }

    fn reset(&mut self, group: u32) {
        self.values[group as usize] = None;
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.values.as_slice())
    }
}

struct ExtremeEncoded {
    wins: Ordering,
    values: Vec<Option<Box<[u8]>>>,
    value_bytes: usize,
}

impl ExtremeEncoded {
    fn set(&mut self, group: u32, value: Option<&[u8]>) {
        let former = std::mem::replace(&mut self.values[group as usize], value.map(Box::from));
        self.value_bytes += value.map_or(0, <[u8]>::len);
        self.value_bytes -= former.map_or(0, |former| former.len());
    }
}

impl Lane for ExtremeEncoded {
    fn resize(&mut self, groups: usize) {
        (groups..self.values.len()).for_each(|group| self.reset(group as u32));
        self.values.resize(groups, None);
    }

    fn merge(&mut self, groups: &[u32], values: &dyn Array) {
        for (&group, value) in groups.iter().zip(values.as_binary::<i32>()) {
            let best = self.values[group as usize].as_deref();
            if value.is_some() && (best.is_none() || value.cmp(&best) == self.wins) {
                self.set(group, value);
            }
        }
    }

    fn take(&self, groups: &[u32]) -> ArrayRef {
        Arc::new(groups.iter().map(|&group| self.values[group as usize].as_deref()).collect::<BinaryArray>())
    }

    fn reset(&mut self, group: u32) {
        self.set(group, None);
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.values.as_slice()) + self.value_bytes
    }
}
