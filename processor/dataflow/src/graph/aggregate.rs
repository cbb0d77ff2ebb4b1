//! GROUP BY, with or without a window.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use super::{Graph, NodeId, Shape, Window, WindowShape, nullable};
use crate::code::{Accumulation, Code, Slot};
use crate::error::{Error, Result};

/// Output: the keys, a column for each call, and with a window that is not given, its start and its end.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub keys: Vec<usize>,
    pub calls: Vec<AggregateCall>,
    pub window: Option<Window>,
    /// Gives one row for no input, as a batch query without GROUP BY does.
    pub row_when_empty: bool,
}

#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// None for `COUNT(*)`. COUNT may have several, and sees the rows where none is NULL. LISTAGG has its text and its
    /// separator. Any other function has one.
    pub arguments: Vec<usize>,
    pub distinct: bool,
    /// A BOOLEAN column: the call sees only the rows where it is true.
    pub filter: Option<usize>,
    /// For [`AggregateFunction::Merge`].
    pub code: Option<Slot>,
}

/// All but ARRAY_AGG skip NULL. Those from FIRST_VALUE on go by the order of arrival, or in OVER by its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AggregateFunction {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    /// Merges the states of foreign code. It takes no retraction.
    Merge,
    /// A map from each value to how often it occurs, as an INT.
    Collect,
    FirstValue,
    LastValue,
    ListAgg,
    ArrayAgg,
}

impl AggregateFunction {
    /// Flink's result type, or `None` if the function does not take this first argument.
    pub fn result_type(self, argument: &DataType) -> Option<DataType> {
        use DataType::{Decimal128, Float32, Float64, Int8, Int16, Int32, Int64};
        let field = |name, data_type: &DataType, nullable| Field::new(name, data_type.clone(), nullable);
        match (self, argument) {
            (Self::Count, _) => Some(Int64),
            (Self::Min | Self::Max, _) => (!argument.is_nested()).then(|| argument.clone()),
            (Self::FirstValue | Self::LastValue, _) => Some(argument.clone()),
            (Self::Merge, _) => (*argument == DataType::Binary).then_some(DataType::Binary),
            (Self::ListAgg, _) => (*argument == DataType::Utf8).then_some(DataType::Utf8),
            (Self::ArrayAgg, _) => Some(DataType::List(Arc::new(field("item", argument, true)))),
            (Self::Collect, _) => {
                let entry = DataType::Struct(vec![field("key", argument, false), field("value", &Int32, true)].into());
                Some(DataType::Map(Arc::new(field("entries", &entry, false)), false))
            }
            (_, Int8 | Int16 | Int32 | Int64 | Float32 | Float64) => Some(argument.clone()),
            (Self::Sum, Decimal128(_, scale)) => Some(Decimal128(38, *scale)),
            (Self::Avg, Decimal128(_, scale)) => Some(Decimal128(38, (*scale).max(6))),
            _ => None,
        }
    }
}

impl AggregateCall {
    pub(crate) fn accumulation(&self) -> Option<Result<&'static dyn Accumulation>> {
        Some(self.code.as_ref()?.code(|code| if let Code::Aggregate(code) = code { Some(*code) } else { None }))
    }

    /// The type of its result over such rows. An error if it does not take their columns.
    pub(crate) fn result_type(&self, input: &Schema) -> Result<DataType> {
        let name = format!("{:?}", self.function).to_uppercase();
        let type_of = |&column: &usize| input.field(column).data_type();
        let fits = match (self.function, self.arguments.as_slice()) {
            (AggregateFunction::Count, arguments) => !(self.distinct && arguments.is_empty()),
            (AggregateFunction::ListAgg, [_, separator]) => *type_of(separator) == DataType::Utf8,
            (_, arguments) => arguments.len() == 1,
        };
        if !fits || self.filter.is_some_and(|filter| *type_of(&filter) != DataType::Boolean) {
            return Err(Error::Unsupported(format!("{name} does not take these arguments")));
        }
        let argument = self.arguments.first().map_or(&DataType::Null, type_of);
        let result = self.function.result_type(argument);
        result.ok_or_else(|| Error::Unsupported(format!("{name} does not take {argument}")))
    }
}

impl Aggregate {
    pub(crate) fn has_bounds(&self) -> bool {
        self.window.is_some_and(|window| window.shape != WindowShape::Given)
    }
}

impl Graph {
    pub fn aggregate(&mut self, label: &str, input: NodeId, mut aggregate: Aggregate) -> Result<NodeId> {
        if let Some(code) =
            aggregate.calls.iter().find_map(|call| call.code.as_ref()).filter(|_| self.is_updating(input))
        {
            return Err(Error::Unsupported(format!("{code:?} cannot take back a row, so its input must not update")));
        }
        let from = self.schema(input);
        aggregate.window = aggregate.window.map(|window| window.checked(from)).transpose()?;
        let mut fields: Vec<_> = aggregate.keys.iter().map(|&column| nullable(from.field(column))).collect();
        for (index, call) in aggregate.calls.iter().enumerate() {
            fields.push(Field::new(format!("aggregate_{index}"), call.result_type(from)?, true));
        }
        let mut key: Vec<_> = (0..aggregate.keys.len()).collect();
        if aggregate.has_bounds() {
            key.push(fields.len());
            // A straggler can extend an open session back to the start of one that has closed.
            if let Some(Window { shape: WindowShape::Cumulate { .. } | WindowShape::Session { .. }, .. }) =
                aggregate.window
            {
                key.push(fields.len() + 1);
            }
            let bound = DataType::Timestamp(TimeUnit::Millisecond, None);
            fields.extend(["window_start", "window_end"].map(|name| Field::new(name, bound.clone(), true)));
        }
        let updating = aggregate.window.is_none_or(|window| window.allowed_lateness_ms > 0);
        let shape = Shape::new(Arc::new(Schema::new(fields)), updating).placed_by(key);
        let placed_by_key = aggregate.window.is_none();
        self.add_keyed(label, &[input], aggregate, Shape { placed_by_key, ..shape })
    }
}
