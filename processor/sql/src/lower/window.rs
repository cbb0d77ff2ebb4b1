//! Gives rows their windows. That is put off for an aggregate, which can share the work among windows that overlap.

use std::collections::BTreeMap;

use trift_dataflow::{Aggregate, AggregateCall, AggregateFunction, Time, Window, WindowShape};

use super::Lowering;
use super::stream::{Computed, Feed, Role, Stream};
use crate::error::Result;
use crate::plan::Target;
use crate::relation::{ColumnId, Expr, Relation, Step};
use crate::scalar::{Operator, Value, apply, cast, session_zone, window_time, windows_of};
use crate::types::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bound {
    Start,
    End,
    /// The window's last millisecond.
    Time,
}

const BOUNDS: [Bound; 3] = [Bound::Start, Bound::End, Bound::Time];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Windowing {
    pub(super) shape: WindowShape,
    pub(super) is_processing_time: bool,
    /// The rows' times are instants, so their windows go by the session's zone.
    is_zoned: bool,
}

impl Windowing {
    pub(super) fn definition(self, time: Time, allowed_lateness_ms: i64) -> Window {
        Window { time, shape: self.shape, zone: session_zone().filter(|_| self.is_zoned), allowed_lateness_ms }
    }

    pub(super) fn time_from_end(self, end: Value) -> Computed {
        let ty = SqlType::Timestamp { precision: 3, local_zone: self.is_zoned };
        Computed {
            value: window_time(end, self.definition(Time::Processing, 0), ty),
            role: Role::Window(Bound::Time, self),
        }
    }

    /// A bound, from a node that has the start in column `start` and the end after it.
    pub(super) fn bound(self, bound: Bound, start: usize) -> Computed {
        let value = Value::column(start + usize::from(bound != Bound::Start), SqlType::TIMESTAMP);
        if bound == Bound::Time {
            self.time_from_end(value)
        } else {
            Computed { value, role: Role::Window(bound, self) }
        }
    }
}

/// The window that these keys pin down, and its end.
pub(super) fn window_among(keys: &[Computed]) -> Option<(Windowing, &Computed)> {
    keys.iter().find_map(|key| match key.role {
        Role::Window(Bound::End, window) if keys.iter().any(|it| it.role == Role::Window(Bound::Start, window)) => {
            Some((window, key))
        }
        _ => None,
    })
}

/// A window step whose bounds are only copied on their way up.
pub(super) struct Untouched {
    /// The step's own id for the start.
    pub(super) start: ColumnId,
    pub(super) bounds: BTreeMap<ColumnId, Bound>,
    pub(super) is_session: bool,
    /// A session's partition, as far as it has been copied too.
    pub(super) partition: Option<Vec<Expr>>,
}

impl Untouched {
    pub(super) fn under(relation: &Relation) -> Option<Self> {
        if let Step::Window { bounds, partition, shape, .. } = &relation.step {
            let is_session = matches!(shape, WindowShape::Session { .. });
            return Some(Self {
                start: bounds[0],
                bounds: bounds.iter().copied().zip(BOUNDS).collect(),
                is_session,
                partition: Some(partition.clone()),
            });
        }
        let (Step::Project(_) | Step::Filter(_) | Step::Unnest { .. }) = relation.step else { return None };
        let below = Self::under(&relation.inputs[0])?;
        let Step::Project(columns) = &relation.step else {
            return (!relation.step.exprs().into_iter().any(|expr| below.is_read_by(expr))).then_some(below);
        };
        if columns.iter().any(|(_, expr)| expr.as_column().is_none() && below.is_read_by(expr)) {
            return None;
        }
        let bounds =
            columns.iter().filter_map(|(id, expr)| Some((*id, *below.bounds.get(&expr.as_column()?)?))).collect();
        let copy = |key: Expr| {
            columns.iter().find(|(_, expr)| *expr == key).map(|(id, _)| Expr::column(*id, key.ty, key.position))
        };
        let partition = below.partition.and_then(|keys| keys.into_iter().map(copy).collect());
        Some(Self { bounds, partition, ..below })
    }

    pub(super) fn is_read_by(&self, expr: &Expr) -> bool {
        expr.columns().any(|id| self.bounds.contains_key(&id))
    }
}

impl Lowering {
    pub(super) fn window(&mut self, relation: &Relation) -> Result<Stream> {
        let Step::Window { time, shape, partition, bounds } = &relation.step else {
            unreachable!("the caller has matched it")
        };
        let is_put_off = self.put_off_window.take() == Some(bounds[0]);
        let mut input = self.step(&relation.inputs[0])?;
        let (position, mut time) = (time.position, self.compile(time, &input)?);
        let is_zoned = matches!(time.value.ty, SqlType::Timestamp { local_zone: true, .. });
        let windowing = Windowing { shape: *shape, is_processing_time: time.role.is_processing_time(), is_zoned };
        let failed = |message| position.error(message);
        if self.target == Target::LocalBatch {
            // Such a row is in no window. In a stream it has been rejected at its source.
            let is_null = apply(&Operator::IsNull.into(), vec![time.value.clone()]).map_err(failed)?;
            input.node = self.filter(input.node, apply(&Operator::Not.into(), vec![is_null]).map_err(failed)?)?;
            time.value =
                cast(time.value, &SqlType::Timestamp { precision: 3, local_zone: is_zoned }).map_err(failed)?;
        } else if !time.role.is_time() {
            return Err(position.error(
                "a window needs an event time or a processing time: a column with a WATERMARK, one that is PROCTIME(), or the \
                 window_time of another window",
            ));
        } else if windowing.is_processing_time && self.is_updating(input.node) {
            return Err(position.unsupported("a window by processing time over an updating table"));
        }
        let input = input.with_roles(Role::without_window);
        let mut columns: Vec<_> = input
            .columns
            .iter()
            .filter(|(id, _)| relation.columns.contains(id))
            .map(|(id, it)| (*id, it.clone()))
            .collect();
        if is_put_off {
            // The row's own time stands in for each bound.
            let stand_in = |bound| Computed { value: time.value.clone(), role: Role::Window(bound, windowing) };
            columns.extend(bounds.iter().copied().zip(BOUNDS.map(stand_in)));
            return self.project(input.node, columns);
        }
        let (ids, mut kept): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let (node, first, start) = if let WindowShape::Session { .. } = shape {
            kept.iter_mut().for_each(|column| column.role = column.role.without_event_time());
            let partition = self.compile_all(partition, &input)?;
            (self.rows_of_sessions(input.node, &kept, (partition, time, windowing), relation)?, 2, 0)
        } else {
            let windows = windows_of(time.value, windowing.definition(Time::Processing, 0));
            (
                self.unnested(input.node, kept.iter().map(|column| column.value.clone()).collect(), windows, false)?,
                0,
                kept.len(),
            )
        };
        let kept = ids.into_iter().zip(kept.iter().zip(first..).map(|(column, index)| column.at(index)));
        let bounds = bounds.iter().copied().zip(BOUNDS).filter(|(id, _)| relation.columns.contains(id));
        self.project(node, kept.chain(bounds.map(|(id, bound)| (id, windowing.bound(bound, start)))).collect())
    }

    /// Collects each session's rows, and lets them go when it closes. Output: its start and end, then `kept`.
    fn rows_of_sessions(
        &mut self,
        input: trift_dataflow::NodeId,
        kept: &[Computed],
        (partition, time, windowing): (Vec<Computed>, Computed, Windowing),
        relation: &Relation,
    ) -> Result<trift_dataflow::NodeId> {
        let fields = kept.iter().chain([&time]).map(|column| column.value.clone()).collect();
        let row = apply(&Operator::Row.into(), fields).map_err(|message| relation.position.error(message))?;
        let (mut feed, rows_type) = (Feed::default(), SqlType::Array(Box::new(row.ty.clone())));
        let (keys, arguments) = (feed.place_all(partition), feed.place_all([Computed::plain(row)]));
        let call = AggregateCall {
            function: AggregateFunction::ArrayAgg,
            arguments,
            distinct: false,
            filter: None,
            code: None,
        };
        let (rows, window) = (keys.len(), windowing.definition(feed.place_time(time), self.allowed_lateness_ms));
        let operator = Aggregate { keys, calls: vec![call], window: Some(window), row_when_empty: false };
        let input = self.fed(input, feed)?;
        let sessions =
            self.add("aggregate", relation.position, |graph, label| graph.aggregate(label, input, operator))?;
        let bounds = [1, 2].map(|after| Value::column(rows + after, SqlType::TIMESTAMP));
        self.unnested(sessions, bounds.into(), Value::column(rows, rows_type), false)
    }
}
