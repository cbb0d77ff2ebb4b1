//! TUMBLE, as a table function and in the older GROUP BY form.
//!
//! Both only compute a row's window. Lowering sees when an aggregate groups by one, and makes it a window aggregate.

use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::planner::RelationPlannerContext;
use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::Planner;
use super::bind::{self, Bound};
use super::relation::{self, Argument};
use crate::error::suggestion;
use crate::plan::{Position, SqlError, Target};
use crate::scalar::{Operation, Operator, Window, WindowBound};
use crate::syntax::{Clause, Kind, Syntax};
use crate::types::{IntervalKind, SqlType};

const PARAMETERS: [&str; 4] = ["DATA", "TIMECOL", "SIZE", "OFFSET"];
const USAGE: &str = "TUMBLE takes TABLE name, DESCRIPTOR(column), a size and perhaps an offset";
const COLUMNS: [(&str, WindowBound); 3] =
    [("window_start", WindowBound::Start), ("window_end", WindowBound::End), ("window_time", WindowBound::Time)];

impl Planner {
    pub(super) fn tumble(
        &self,
        arguments: &[Argument],
        position: Position,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        let [Some(data), Some(descriptor), Some(size), offset] = in_order(arguments)? else {
            return Err(position.error(USAGE).into());
        };
        let input = match &data.kind {
            Kind::Table(name) => self.named(name, context)?,
            Kind::Subquery(query) => relation::subquery(query.clauses.clone(), context)?,
            _ => return Err(data.position.error(USAGE).into()),
        };
        let input = relation::aliased(input, None, "(windowed)")?;
        let path = match (&descriptor.kind, descriptor.arguments.as_slice()) {
            (Kind::Windowing(name), [Syntax { kind: Kind::Column(path), .. }]) if name == "DESCRIPTOR" => path,
            _ => return Err(descriptor.position.error(USAGE).into()),
        };
        let (scope, window, time_at) = (input.schema().clone(), window(size, offset)?, path[0].position);
        let of_time = |operation| Bound::apply(operation, vec![bind::column(path, &scope)?], time_at);
        let mut columns: Vec<_> = scope.columns().into_iter().map(Expr::Column).collect();
        for (name, bound) in COLUMNS {
            if scope.has_column_with_unqualified_name(name) {
                return Err(data
                    .position
                    .error(format!("TUMBLE adds `{name}`, which its table has already: rename that"))
                    .into());
            }
            columns.push(of_time(Operation::Window(bound, window))?.expr.alias(name));
        }
        let mut plan = LogicalPlanBuilder::from(input);
        if self.target == Target::LocalBatch {
            // Such a row is in no window. In a stream it has been rejected at its source.
            plan = plan
                .filter(Bound::apply(Operator::Not.into(), vec![of_time(Operator::IsNull.into())?], time_at)?.expr)?;
        }
        plan.project(columns)?.build()
    }
}

fn in_order<'a>(arguments: &[Argument<'a>]) -> Result<[Option<&'a Syntax>; 4], SqlError> {
    let mut ordered = [None; 4];
    for (index, (name, argument)) in arguments.iter().enumerate() {
        let index = name.as_ref().map_or(Ok(index), |name| {
            let unknown =
                || argument.position.error(format!("TUMBLE has no parameter {name}{}", suggestion(name, PARAMETERS)));
            PARAMETERS.iter().position(|known| known == name).ok_or_else(unknown)
        })?;
        if ordered.get_mut(index).is_none_or(|slot| slot.replace(*argument).is_some()) {
            return Err(argument.position.error(USAGE));
        }
    }
    Ok(ordered)
}

fn window(size: &Syntax, offset: Option<&Syntax>) -> Result<Window, SqlError> {
    let milliseconds = |syntax: &Syntax| {
        let value = bind::bind(syntax, &DFSchema::empty(), Clause::Other)?.value;
        match (&value.ty, value.constant()) {
            (SqlType::Interval(IntervalKind::Days | IntervalKind::Millis), Some(ScalarValue::Int64(Some(ms)))) => {
                Ok(*ms)
            }
            _ => Err(syntax.position.error("a window takes a constant INTERVAL of days, hours, minutes or seconds")),
        }
    };
    let size_ms = milliseconds(size)?;
    if size_ms <= 0 {
        return Err(size.position.error("a window's size must be positive"));
    }
    Ok(Window { size_ms, offset_ms: offset.map_or(Ok(0), milliseconds)?.rem_euclid(size_ms) })
}

/// `TUMBLE(time, size)` in GROUP BY, or with `bound` one of the functions that read that key.
pub(super) fn group_window(call: &Syntax, scope: &DFSchema, bound: Option<WindowBound>) -> Result<Bound, SqlError> {
    let [time, size] = call.arguments.as_slice() else {
        return Err(call.position.error("a group window takes a time column and a size"));
    };
    let (window, time_column) = (window(size, None)?, bind::bind(time, scope, Clause::Other)?);
    let key = Bound::apply(Operation::Window(WindowBound::Whole, window), vec![time_column], time.position)?;
    match bound {
        Some(bound) => Bound::apply(Operation::Window(bound, window), vec![key], call.position),
        None => Ok(key),
    }
}
