//! Functions of the rows around each row.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use super::{AggregateCall, Graph, NodeId, Shape, SortKey, Time};
use crate::error::{Error, Result};

/// Output: the input's columns, then one for each call.
#[derive(Clone, Debug)]
pub struct Over {
    pub partition: Vec<usize>,
    /// Rows that are only appended, in rising time: each is emitted once, and no call looks ahead. Without a time any
    /// input serves, and a changed partition is computed again.
    pub time: Option<Time>,
    /// After the time, if there is one.
    pub order: Vec<SortKey>,
    /// None only sorts by time.
    pub calls: Vec<OverCall>,
}

#[derive(Clone, Debug)]
pub enum OverCall {
    Aggregate(AggregateCall, Frame),
    Place(Place),
    /// LEAD, or with a negative distance LAG. `default` is a column of the argument's type, read in the current row.
    Shift {
        argument: usize,
        distance: i64,
        default: Option<usize>,
    },
}

/// The functions of a row's place in its partition. The two ratios are DOUBLE, and the others BIGINT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(u64),
}

/// Inclusive distances from the current row, negative before it. `None` is unbounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Distances are in the values of the time or of the only sort key, an integer or a millisecond timestamp, and
    /// a distance of 0 covers all the row's peers. Otherwise they count rows.
    pub is_range: bool,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

impl Graph {
    pub fn over(&mut self, label: &str, input: NodeId, over: Over) -> Result<NodeId> {
        let from = self.shape(input);
        if over.time.is_some() && from.updating {
            return Err(unsupported("an OVER window that is ordered by time takes only input that is appended to"));
        }
        if matches!(over.time, Some(Time::Event(time)) if !is_milliseconds(from.schema.field(time).data_type())) {
            return Err(unsupported("an OVER window needs its event time in milliseconds"));
        }
        if over.calls.len() > usize::from(u16::MAX) {
            return Err(Error::Unsupported(format!("an OVER window may have {} calls", u16::MAX)));
        }
        let mut fields = from.schema.fields().to_vec();
        for (index, call) in over.calls.iter().enumerate() {
            if let Some(name) = call.what_looks_ahead().filter(|_| over.time.is_some()) {
                return Err(Error::Unsupported(format!(
                    "{name} is not supported in an OVER window that is ordered by time"
                )));
            }
            fields.push(Arc::new(Field::new(format!("over_{index}"), over.result_type(call, &from.schema)?, true)));
        }
        let is_sorted = over.time.is_some() && over.partition.is_empty() && over.calls.is_empty();
        let plain = Shape::new(Arc::new(Schema::new(fields)), over.time.is_none());
        self.add_keyed(label, &[input], over, Shape { key: from.key, is_sorted, ..plain })
    }
}

impl Over {
    fn result_type(&self, call: &OverCall, input: &Schema) -> Result<DataType> {
        let type_of = |column: usize| input.field(column).data_type();
        let is_measurable =
            |key: &SortKey| type_of(key.column).is_signed_integer() || is_milliseconds(type_of(key.column));
        let has_measure = self.time.is_some() || matches!(self.order.as_slice(), [key] if is_measurable(key));
        match *call {
            OverCall::Aggregate(_, frame) if frame.measures_values() && !has_measure => {
                Err(unsupported("RANGE with a distance needs one sort key, an integer or a timestamp in milliseconds"))
            }
            OverCall::Aggregate(ref call, _) => call.result_type(input),
            OverCall::Place(Place::Ntile(0)) => Err(unsupported("NTILE needs a positive number of buckets")),
            OverCall::Place(Place::RowNumber | Place::Rank | Place::DenseRank | Place::Ntile(_)) => Ok(DataType::Int64),
            OverCall::Place(Place::PercentRank | Place::CumeDist) => Ok(DataType::Float64),
            OverCall::Shift { argument, default: Some(default), .. }
                if !type_of(default).equals_datatype(type_of(argument)) =>
            {
                Err(unsupported("the default of LEAD or LAG must have the type of its argument"))
            }
            OverCall::Shift { argument, .. } => Ok(type_of(argument).clone()),
        }
    }
}

impl OverCall {
    /// Its name in SQL, if it needs rows that come after the current one.
    fn what_looks_ahead(&self) -> Option<&'static str> {
        match *self {
            Self::Aggregate(_, Frame { start: None | Some(..=0), end: Some(..=0), .. }) => None,
            Self::Aggregate(..) => Some("FOLLOWING"),
            Self::Place(Place::RowNumber | Place::Rank | Place::DenseRank) | Self::Shift { distance: ..=0, .. } => None,
            Self::Place(Place::PercentRank) => Some("PERCENT_RANK"),
            Self::Place(Place::CumeDist) => Some("CUME_DIST"),
            Self::Place(Place::Ntile(_)) => Some("NTILE"),
            Self::Shift { .. } => Some("LEAD"),
        }
    }
}

impl Frame {
    /// Whether it needs the values that rows are sorted by, and not only which of them are equal.
    pub(crate) fn measures_values(&self) -> bool {
        self.is_range && [self.start, self.end].into_iter().flatten().any(|distance| distance != 0)
    }
}

fn is_milliseconds(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Millisecond, _))
}

fn unsupported(message: &str) -> Error {
    Error::Unsupported(message.into())
}
