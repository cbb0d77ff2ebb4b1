//! Which lanes an aggregate has, what a row contributes to each, and how totals become Flink's results.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, BinaryArray, Decimal128Array, Int64Array, PrimitiveArray, RecordBatch,
};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, DecimalType, Field, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type, Schema, SchemaRef, i256,
};
use xxhash_rust::xxh3::xxh3_64;

use super::lanes::LaneKind;
use crate::batch::Batch;
use crate::codec::{RowDecoder, encode_rows};
use crate::error::Result;
use crate::graph::{Aggregate, AggregateCall, AggregateFunction};
use crate::shuffle::{MISSHAPEN, binary_column};

/// Lane 0 counts rows. After it each call has its own, in order: SUM and AVG a sum and a count, MIN and MAX an extreme,
/// COUNT a count. A plain `COUNT(*)` has none. Under retraction a floating-point sum also has a [`checksum`].
#[derive(Clone)]
pub(crate) struct Layout {
    pub(super) aggregate: Aggregate,
    pub(super) output: SchemaRef,
    pub(super) lanes: Vec<LaneKind>,
    pub(super) lane_types: Vec<DataType>,
    calls: Vec<Call>,
}

#[derive(Clone)]
struct Call {
    definition: AggregateCall,
    argument_type: DataType,
    first_lane: usize,
    has_checksum: bool,
}

impl Layout {
    pub(crate) fn new(aggregate: &Aggregate, input: &Schema, output: SchemaRef, retracts: bool) -> Self {
        let (mut lanes, mut calls) = (vec![LaneKind::SumInteger], Vec::new());
        for call in &aggregate.calls {
            let argument_type =
                call.arguments.first().map_or(DataType::Null, |&column| input.field(column).data_type().clone());
            let own = lanes_of(call, &argument_type);
            let has_checksum = retracts && matches!(own.first(), Some(LaneKind::SumFloat));
            calls.push(Call {
                definition: call.clone(),
                argument_type,
                first_lane: if own.is_empty() { 0 } else { lanes.len() },
                has_checksum,
            });
            lanes.extend(own);
            lanes.extend(has_checksum.then_some(LaneKind::SumInteger));
        }
        let lane_types = lanes.iter().map(|lane| lane.data_type()).collect();
        Self { aggregate: aggregate.clone(), output, lanes, lane_types, calls }
    }

    /// For calls alone, whose results have these types.
    pub(super) fn of_calls(calls: Vec<(AggregateCall, DataType)>, input: &Schema, retracts: bool) -> Self {
        let (calls, fields): (_, Vec<_>) = calls.into_iter().map(|(call, to)| (call, Field::new("", to, true))).unzip();
        let aggregate = Aggregate { keys: Vec::new(), calls, window: None, row_when_empty: false };
        Self::new(&aggregate, input, Arc::new(Schema::new(fields)), retracts)
    }

    /// What each row adds to each lane.
    pub(super) fn contributions(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        let weights = Int64Array::new(batch.weights.clone().unwrap_or_else(|| vec![1; batch.len()].into()), None);
        let mut lanes: Vec<ArrayRef> = vec![Arc::new(weights.clone())];
        for call in self.calls.iter().filter(|call| call.first_lane > 0) {
            let argument = call.definition.arguments.first().map(|&column| batch.rows.column(column));
            let seen = seen_rows(&batch.rows, &call.definition.arguments, call.definition.filter);
            let counts = match &seen {
                Some(seen) => {
                    weights.values().iter().zip(seen).map(|(&weight, seen)| weight * i64::from(seen)).collect()
                }
                None => weights.values().clone(),
            };
            match (call.definition.function, argument) {
                (AggregateFunction::Count, _) | (_, None) => {}
                (_, Some(argument)) => lanes.push(contribution(self.lanes[call.first_lane], argument, &counts, seen)?),
            }
            if !matches!(
                call.definition.function,
                AggregateFunction::Min | AggregateFunction::Max | AggregateFunction::Merge
            ) {
                lanes.push(Arc::new(Int64Array::new(counts.clone(), None)));
            }
            if let Some(argument) = argument.filter(|_| call.has_checksum) {
                lanes.push(checksum(argument, &counts)?);
            }
        }
        Ok(lanes)
    }

    /// The keys and the totals of shuffled partial results.
    pub(super) fn split<'a>(&self, partials: &'a RecordBatch) -> Result<(&'a BinaryArray, &'a [ArrayRef])> {
        let (keys, totals) = (binary_column(partials, 0)?, &partials.columns()[1..]);
        if totals.iter().map(|lane| lane.data_type()).eq(&self.lane_types) {
            Ok((keys, totals))
        } else {
            Err(MISSHAPEN)
        }
    }

    pub(super) fn key_columns<'a>(&self, keys: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let fields = &self.output.fields()[..self.aggregate.keys.len()];
        RowDecoder::new(fields.iter().map(|field| field.data_type()))?.decode(keys)
    }

    /// A column for each call.
    pub(super) fn results(&self, totals: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let fields = &self.output.fields()[self.aggregate.keys.len()..];
        let result = |(call, field): (&Call, &arrow::datatypes::FieldRef)| {
            let (lane, to) = (&totals[call.first_lane], field.data_type());
            match (call.definition.function, self.lanes[call.first_lane]) {
                (AggregateFunction::Count | AggregateFunction::Merge, _) => Ok(lane.clone()),
                (_, LaneKind::ExtremeInteger(_)) => Ok(cast(lane, to)?),
                (_, LaneKind::ExtremeEncoded(_)) => {
                    let values = lane.as_binary::<i32>().iter().map(|value| value.unwrap_or(ENCODED_NULL));
                    Ok(RowDecoder::new([to])?.decode(values)?.remove(0))
                }
                _ => Ok(sum_or_mean(call, lane, totals[call.first_lane + 1].as_primitive(), to)),
            }
        };
        self.calls.iter().zip(fields).map(result).collect()
    }
}

const ENCODED_NULL: &[u8] = &[0];

fn lanes_of(call: &AggregateCall, argument: &DataType) -> Vec<LaneKind> {
    let extreme = |wins| match argument {
        DataType::Timestamp(..) => LaneKind::ExtremeInteger(wins),
        integer if integer.is_signed_integer() => LaneKind::ExtremeInteger(wins),
        _ => LaneKind::ExtremeEncoded(wins),
    };
    match (call.function, argument) {
        _ if let Some(Ok(code)) = call.accumulation() => vec![LaneKind::Merged(code)],
        (AggregateFunction::Count, _) if call.arguments.is_empty() && call.filter.is_none() => vec![],
        (AggregateFunction::Count, _) => vec![LaneKind::SumInteger],
        (AggregateFunction::Min, _) => vec![extreme(Ordering::Less)],
        (AggregateFunction::Max, _) => vec![extreme(Ordering::Greater)],
        _ => vec![LaneKind::sum_of(argument), LaneKind::SumInteger],
    }
}

/// The rows that pass the filter and have all the `required` columns. `None` means all.
pub(super) fn seen_rows(rows: &RecordBatch, required: &[usize], filter: Option<usize>) -> Option<NullBuffer> {
    let passed = filter.map(|column| rows.column(column)).and_then(|filter| {
        NullBuffer::union(Some(&NullBuffer::new(filter.as_boolean().values().clone())), filter.nulls())
    });
    required
        .iter()
        .fold(passed, |seen, &column| NullBuffer::union(rows.column(column).logical_nulls().as_ref(), seen.as_ref()))
}

/// `counts` is each row's weight, or 0 where the call does not see the row.
fn contribution(lane: LaneKind, argument: &ArrayRef, counts: &[i64], seen: Option<NullBuffer>) -> Result<ArrayRef> {
    /// An unseen row's value is arbitrary, and zero times an infinity is not zero.
    fn weighted<T: ArrowPrimitiveType>(
        values: impl Iterator<Item = T::Native>,
        counts: &[i64],
        widen: impl Fn(i64) -> T::Native,
    ) -> PrimitiveArray<T> {
        let times = |(value, &count): (T::Native, &i64)| {
            if count == 0 { T::Native::ZERO } else { value.mul_wrapping(widen(count)) }
        };
        PrimitiveArray::from_iter_values(values.zip(counts).map(times))
    }
    let integers =
        || Ok::<_, crate::Error>(cast(argument, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone());
    Ok(match lane {
        LaneKind::SumInteger => Arc::new(weighted::<Int64Type>(integers()?.iter().copied(), counts, |count| count)),
        LaneKind::SumFloat => {
            let floats = cast(argument, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>().values().iter().copied();
            Arc::new(weighted::<Float64Type>(floats, counts, |count| count as f64))
        }
        LaneKind::SumDecimal => {
            let wide = argument.as_primitive::<Decimal128Type>().values().iter().map(|&value| i256::from_i128(value));
            Arc::new(weighted::<Decimal256Type>(wide, counts, i256::from).with_data_type(lane.data_type()))
        }
        LaneKind::ExtremeInteger(_) => Arc::new(Int64Array::new(integers()?, seen)),
        LaneKind::Merged(_) => {
            let (offsets, bytes, _) = argument.as_binary::<i32>().clone().into_parts();
            Arc::new(BinaryArray::new(offsets, bytes, seen))
        }
        LaneKind::ExtremeEncoded(_) => {
            let (offsets, bytes, _) = encode_rows(std::slice::from_ref(argument), argument.len())?.into_parts();
            Arc::new(BinaryArray::new(offsets, bytes, seen))
        }
    })
}

/// Hashes of floating-point values, which add up exactly. They tell a sum that is only a rounding error from one in
/// which a retraction awaits its insertion.
fn checksum(argument: &ArrayRef, counts: &[i64]) -> Result<ArrayRef> {
    let floats = cast(argument, &DataType::Float64)?;
    let hash = |(value, &count): (&f64, &i64)| (xxh3_64(&value.to_be_bytes()) as i64).wrapping_mul(count);
    Ok(Arc::new(Int64Array::from_iter_values(
        floats.as_primitive::<Float64Type>().values().iter().zip(counts).map(hash),
    )))
}

/// NULL over no values. Integers keep their type, so a sum wraps and a mean is truncated. A decimal that overflows is NULL.
fn sum_or_mean(call: &Call, sums: &ArrayRef, counts: &Int64Array, to: &DataType) -> ArrayRef {
    let mean = call.definition.function == AggregateFunction::Avg;
    let divisors = counts.values().iter().map(|&count| (count != 0).then_some(if mean { count } else { 1 }));
    if let (DataType::Decimal128(_, from_scale), DataType::Decimal128(precision, scale)) = (&call.argument_type, to) {
        let rescale = i256::from(10_i64).wrapping_pow((scale - from_scale) as u32);
        let results = sums.as_primitive::<Decimal256Type>().values().iter().zip(divisors).map(|(sum, divisor)| {
            let result = divide_half_up(sum.checked_mul(rescale)?, i256::from(divisor?))?.to_i128()?;
            Decimal128Type::is_valid_decimal_precision(result, *precision).then_some(result)
        });
        return Arc::new(results.collect::<Decimal128Array>().with_data_type(to.clone()));
    }
    if let Some(sums) = sums.as_primitive_opt::<Float64Type>() {
        let results = sums.values().iter().zip(divisors).map(|(sum, divisor)| Some(sum / divisor? as f64));
        let results: PrimitiveArray<Float64Type> = results.collect();
        return match to {
            DataType::Float32 => Arc::new(results.unary::<_, Float32Type>(|result| result as f32)),
            _ => Arc::new(results),
        };
    }
    let sums = sums.as_primitive::<Int64Type>().values().iter();
    let results: Int64Array = sums.zip(divisors).map(|(sum, divisor)| Some(sum.wrapping_div(divisor?))).collect();
    match to {
        DataType::Int8 => Arc::new(results.unary::<_, Int8Type>(|result| result as i8)),
        DataType::Int16 => Arc::new(results.unary::<_, Int16Type>(|result| result as i16)),
        DataType::Int32 => Arc::new(results.unary::<_, Int32Type>(|result| result as i32)),
        _ => Arc::new(results),
    }
}

/// `divisor` is positive.
fn divide_half_up(dividend: i256, divisor: i256) -> Option<i256> {
    let half = divisor.checked_div(i256::from(2_i64))?;
    dividend.checked_add(if dividend.is_negative() { -half } else { half })?.checked_div(divisor)
}
