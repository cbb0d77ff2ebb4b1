//! What a node does, for those who watch a job run.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMillisecondArray, new_null_array};
use arrow::datatypes::{DataType, TimeUnit, TimestampMillisecondType};

use super::{Aggregate, Foreign, Graph, JoinKind, JoinTiming, Joining, NodeId, Operator, Over, Pattern, Rank, Window};
use crate::operators::Timing;

#[derive(Clone, Debug)]
pub enum Outline<'a> {
    Source,
    Project,
    Filter,
    Unnest,
    Union,
    Aggregate(Option<Window>),
    Join(JoinKind, &'a JoinTiming),
    Rank,
    Over,
    Pattern,
    /// Foreign code, and whether it keeps state.
    Code(bool),
    /// It turns upserts into changes, or changes into upserts.
    Upserts,
    View(&'a str),
    Sink,
}

/// What makes an operator's windows close and its timers fire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clock {
    Wall,
    Watermark {
        /// Those whose watermarks make the operator's.
        sources: BTreeSet<NodeId>,
        /// How far the operators on the way hold it behind theirs, at most.
        lag_ms: i64,
    },
}

impl Graph {
    /// `None` for a node that has been retired.
    pub fn outline(&self, node: NodeId) -> Option<Outline<'_>> {
        Some(match &self.nodes[node.0].operator {
            Operator::Source(_) => Outline::Source,
            Operator::Project(_) => Outline::Project,
            Operator::Filter(_) => Outline::Filter,
            Operator::Unnest(_) => Outline::Unnest,
            Operator::Union => Outline::Union,
            Operator::Transform(_) => Outline::Code(false),
            Operator::Keyed(keyed) => outline_keyed(&**keyed),
            Operator::Normalize { .. } | Operator::Upserts { .. } | Operator::CountedUpserts { .. } => Outline::Upserts,
            Operator::View(view) => Outline::View(&view.name),
            Operator::Sink => Outline::Sink,
            Operator::Retired => return None,
        })
    }

    /// The clock of each node that has one.
    pub fn clocks(&self) -> impl Iterator<Item = (NodeId, Clock)> {
        let mut output_lags = Vec::<i64>::new();
        self.nodes.iter().enumerate().filter_map(move |(place, node)| {
            let timing = node.timing();
            let timed_inputs = node.inputs.iter().take(if matches!(timing, Timing::Lookup) { 1 } else { usize::MAX });
            let lag_ms = timed_inputs.map(|input| output_lags[input.0]).max().unwrap_or(0);
            output_lags.push(lag_ms.saturating_add(if let Timing::EventTime { delay_ms } = timing {
                delay_ms
            } else {
                0
            }));
            let clock = match timing {
                Timing::ProcessingTime => Clock::Wall,
                _ if timing.reads_watermarks() => Clock::Watermark { sources: self.clocks_of(NodeId(place)), lag_ms },
                _ => return None,
            };
            Some((NodeId(place), clock))
        })
    }

    /// How far a source's watermark is behind an event time near `time_ms`, if it follows from that alone.
    pub fn watermark_delay_ms(&self, source: NodeId, time_ms: i64) -> Option<i64> {
        let node = &self.nodes[source.0];
        let Operator::Source(definition) = &node.operator else { return None };
        let (event_time, schema) = (definition.event_time.as_ref()?, &node.shape.schema);
        let DataType::Timestamp(TimeUnit::Millisecond, zone) = schema.field(event_time.column).data_type() else {
            return None;
        };
        let mut row: Vec<ArrayRef> = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        row[event_time.column] =
            Arc::new(TimestampMillisecondArray::from_value(time_ms, 1).with_timezone_opt(zone.clone()));
        let watermark = event_time.watermark.evaluate(&RecordBatch::try_new(schema.clone(), row).ok()?).ok()?;
        time_ms.checked_sub(watermark.as_primitive_opt::<TimestampMillisecondType>()?.iter().next()??)
    }
}

fn outline_keyed(keyed: &dyn Any) -> Outline<'_> {
    if let Some(Joining { join, .. }) = keyed.downcast_ref() {
        Outline::Join(join.kind, &join.timing)
    } else if keyed.is::<Rank>() {
        Outline::Rank
    } else if keyed.is::<Foreign>() {
        Outline::Code(true)
    } else if keyed.is::<Over>() {
        Outline::Over
    } else if keyed.is::<Pattern>() {
        Outline::Pattern
    } else {
        Outline::Aggregate(keyed.downcast_ref::<Aggregate>().and_then(|aggregate| aggregate.window))
    }
}
