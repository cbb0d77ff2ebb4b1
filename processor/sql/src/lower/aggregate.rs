//! GROUP BY and DISTINCT. Keys that hold both bounds of one window make a window aggregate.

use trift_dataflow::{Aggregate, AggregateCall, AggregateFunction, Time, WindowShape};

use super::Lowering;
use super::stream::{Computed, Feed, Role, Stream};
use super::window::{Bound, Untouched, window_among};
use crate::error::Result;
use crate::plan::Target;
use crate::relation::{Call, ColumnId, Expr, Node, Relation};
use crate::scalar::{Operation, Stage, Value};

impl Lowering {
    pub(super) fn aggregate(
        &mut self,
        relation: &Relation,
        keys: &[(ColumnId, Expr)],
        calls: &[(ColumnId, Call)],
    ) -> Result<Stream> {
        self.put_off_window =
            Untouched::under(&relation.inputs[0]).filter(|window| can_assign(window, keys, calls)).map(|it| it.start);
        let assigns_windows = self.put_off_window.is_some();
        let input = self.step(&relation.inputs[0])?;
        let values = self.compile_all(keys.iter().map(|(_, key)| key), &input)?;
        // In batch mode, and by processing time, windows that the rows have already serve as ordinary keys.
        let window = window_among(&values).filter(|(windowing, _)| {
            assigns_windows || self.target != Target::LocalBatch && !windowing.is_processing_time
        });
        let bound_of = |key: &Computed| match (key.role, window) {
            (Role::Window(bound, own), Some((windowing, _))) if own == windowing => Some((bound, windowing)),
            _ => None,
        };

        let mut feed = Feed::default();
        let mut operator = Aggregate {
            keys: feed.place_all(values.iter().filter(|key| !assigns_windows || bound_of(key).is_none()).cloned()),
            calls: calls.iter().map(|(_, call)| self.aggregate_call(call, &input, &mut feed)).collect::<Result<_>>()?,
            window: None,
            row_when_empty: keys.is_empty() && self.target == Target::LocalBatch,
        };
        operator.window = window.map(|(windowing, end)| match assigns_windows {
            true if windowing.is_processing_time => windowing.definition(Time::Processing, 0),
            true => windowing.definition(Time::Event(feed.place(end.clone())), self.allowed_lateness_ms),
            false => {
                let time = Time::Event(feed.place(windowing.time_from_end(end.value.clone())));
                trift_dataflow::Window {
                    time,
                    shape: WindowShape::Given,
                    zone: None,
                    allowed_lateness_ms: self.allowed_lateness_ms,
                }
            }
        });
        let (key_count, is_updating) = (operator.keys.len(), self.is_updating(input.node));
        let input = self.fed(input.node, feed)?;
        let node = self.add("aggregate", relation.position, |graph, label| graph.aggregate(label, input, operator))?;
        if !keys.is_empty() || calls.iter().any(|(_, call)| keeps_values(call, is_updating)) {
            self.note_growth(node, relation.position, "this aggregate keeps every key that it meets");
        }

        let (mut places, mut columns) = (0.., Vec::new());
        for ((id, _), key) in keys.iter().zip(&values) {
            columns.push((
                *id,
                match bound_of(key) {
                    Some((bound, windowing)) if assigns_windows => windowing.bound(bound, key_count + calls.len()),
                    Some(_) => key.at(places.next().unwrap_or_default()),
                    None => Computed::plain(key.at(places.next().unwrap_or_default()).value),
                },
            ));
        }
        columns.extend(
            calls
                .iter()
                .zip(places)
                .map(|((id, call), place)| (*id, Computed::plain(Value::column(place, call.ty.clone())))),
        );
        columns.retain(|(id, _)| relation.columns.contains(id));
        self.project(node, columns)
    }

    pub(super) fn aggregate_call(&self, call: &Call, input: &Stream, feed: &mut Feed) -> Result<AggregateCall> {
        let arguments = feed.place_all(self.compile_all(&call.arguments, input)?);
        let filter = feed.place_all(self.compile_all(&call.filter, input)?).pop();
        let lifted = call.arguments.iter().flat_map(Expr::parts).find_map(|part| match &part.node {
            Node::Call(Operation::Foreign(function, Stage::Lift), _) => Some(function.slot.clone()),
            _ => None,
        });
        Ok(AggregateCall { function: call.function, arguments, distinct: call.distinct, filter, code: lifted })
    }
}

/// Whether the aggregate can be left to give the rows their windows.
fn can_assign(window: &Untouched, keys: &[(ColumnId, Expr)], calls: &[(ColumnId, Call)]) -> bool {
    let bound_of = |key: &Expr| window.bounds.get(&key.as_column()?).copied();
    let (bounds, others): (Vec<_>, Vec<_>) = keys.iter().map(|(_, key)| key).partition(|key| bound_of(key).is_some());
    let is_whole =
        [Bound::Start, Bound::End].iter().all(|bound| bounds.iter().any(|key| bound_of(key) == Some(*bound)));
    let mut read = others.iter().copied().chain(calls.iter().flat_map(|(_, call)| call.exprs()));
    let keeps_sessions = |partition: &Vec<Expr>| {
        partition.iter().all(|key| others.contains(&key)) && others.iter().all(|key| partition.contains(key))
    };
    is_whole
        && !read.any(|expr| window.is_read_by(expr))
        && (!window.is_session || window.partition.as_ref().is_some_and(keeps_sessions))
}

fn keeps_values(call: &Call, is_updating: bool) -> bool {
    use AggregateFunction::{ArrayAgg, Avg, Collect, Count, ListAgg, Sum};
    call.distinct
        || matches!(call.function, ArrayAgg | Collect | ListAgg)
        || is_updating && !matches!(call.function, Avg | Count | Sum)
}
