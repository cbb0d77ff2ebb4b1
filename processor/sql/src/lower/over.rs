//! OVER. Ordered by a time, it emits each row once. Otherwise it updates a partition's rows as they change.

use trift_dataflow::{Over, Time};

use super::Lowering;
use super::rank::Ranking;
use super::stream::{Computed, Feed, Role, Stream};
use crate::error::Result;
use crate::plan::Target;
use crate::relation::{ColumnId, Expr, OverCall, Place, Relation, Sort};
use crate::scalar::Value;

impl Lowering {
    pub(super) fn over(
        &mut self,
        relation: &Relation,
        partition: &[Expr],
        order: &[Sort],
        calls: &[(ColumnId, OverCall)],
    ) -> Result<Stream> {
        let input = self.step(&relation.inputs[0])?;
        let mut keys: Vec<_> = order.iter().zip(self.compile_all(order.iter().map(|sort| &sort.by), &input)?).collect();
        let is_timed = keys.first().is_some_and(|(sort, by)| by.role.is_time() && !sort.descending)
            && self.target != Target::LocalBatch
            && !self.is_updating(input.node)
            && calls.iter().all(|(_, call)| !looks_ahead(call));
        if let ([(number, OverCall::Place(Place::RowNumber))], false) = (calls, is_timed) {
            let ranking =
                Ranking { partition, order, places: 1..=u64::MAX, number: Some(*number), gives_versions: false };
            return self.rank(relation, input, ranking);
        }
        let mut feed = Feed::default();
        let mut columns = feed.carry(&input, relation.columns.iter().copied());
        let operator = Over {
            partition: feed.place_all(self.compile_all(partition, &input)?),
            time: is_timed.then(|| feed.place_time(keys.remove(0).1)),
            order: feed.place_order(keys),
            calls: calls.iter().map(|(_, call)| self.over_call(call, &input, &mut feed)).collect::<Result<_>>()?,
        };
        for column in columns.values_mut() {
            let keeps_time =
                operator.time == Some(Time::Processing) || operator.time == column.value.as_column().map(Time::Event);
            column.role = if keeps_time { column.role.without_window() } else { Role::without_event_time(column.role) };
        }
        let results = calls.iter().zip(feed.columns.len()..);
        columns.extend(results.map(|((id, call), place)| (*id, Computed::plain(Value::column(place, call.ty())))));
        let is_bounded = is_timed && partition.is_empty();
        let input = self.fed(input.node, feed)?;
        let node = self.add("over", relation.position, |graph, label| graph.over(label, input, operator))?;
        if !is_bounded {
            self.note_growth(node, relation.position, "this OVER keeps every partition that it meets");
        }
        Ok(Stream { node, columns })
    }

    fn over_call(&self, call: &OverCall, input: &Stream, feed: &mut Feed) -> Result<trift_dataflow::OverCall> {
        use trift_dataflow::OverCall as Lowered;
        Ok(match call {
            OverCall::Aggregate(call, frame) => Lowered::Aggregate(self.aggregate_call(call, input, feed)?, *frame),
            OverCall::Place(place) => Lowered::Place(*place),
            OverCall::Shift { argument, distance, default } => Lowered::Shift {
                argument: feed.place(self.compile(argument, input)?),
                distance: *distance,
                default: feed.place_all(self.compile_all(default, input)?).pop(),
            },
        })
    }
}

fn looks_ahead(call: &OverCall) -> bool {
    match call {
        OverCall::Aggregate(_, frame) => frame.end.is_none_or(|end| end > 0),
        OverCall::Place(place) => matches!(place, Place::PercentRank | Place::CumeDist | Place::Ntile(_)),
        OverCall::Shift { distance, .. } => *distance > 0,
    }
}
