//! Resolves an expression's names and checks its types.

use arrow::datatypes::Field;
use datafusion_common::{Column, DFSchema, Location, Span, TableReference};
use datafusion_expr::Expr;
use trift_dataflow::AggregateFunction;

use super::call::{AggregateCall, Call};
use super::tumble;
use crate::error::{Result, suggestion};
use crate::plan::Position;
use crate::scalar::{Operation, Value, WindowBound, apply};
use crate::syntax::{Clause, Kind, Name, Syntax};
use crate::types::SqlType;

pub(super) struct Bound {
    pub(super) expr: Expr,
    /// The expression's value if it is constant, else a stand-in of its type.
    pub(super) value: Value,
}

impl Bound {
    fn opaque(expr: Expr, ty: SqlType) -> Self {
        Self { expr, value: Value::column(0, ty) }
    }

    pub(super) fn apply(operation: Operation, arguments: Vec<Self>, position: Position) -> Result<Self> {
        let (exprs, values) = arguments.into_iter().map(|argument| (argument.expr, argument.value)).unzip();
        let value = apply(&operation, values).map_err(|message| position.error(message))?;
        let expr = Call::expr(operation, exprs, value.ty.clone(), position);
        Ok(if value.constant().is_some() { Self { expr, value } } else { Self::opaque(expr, value.ty) })
    }

    /// Gives a bare NULL this type.
    fn typed(self, ty: SqlType, position: Position) -> Result<Self> {
        if self.value.ty != SqlType::Null {
            return Ok(self);
        }
        Self::apply(Operation::Cast { to: ty, length: None, lenient: false }, vec![self], position)
    }

    fn into_condition(self, position: Position) -> Result<Expr> {
        let condition = self.typed(SqlType::Boolean, position)?;
        match condition.value.ty {
            SqlType::Boolean => Ok(condition.expr),
            other => Err(position.error(format!("a condition must be BOOLEAN, not {other}"))),
        }
    }
}

/// Binds an expression that stands outside any SELECT's clauses.
pub(crate) fn bind_scalar(syntax: &Syntax, scope: &DFSchema) -> Result<(Expr, SqlType)> {
    bind(syntax, scope, Clause::Other).map(|bound| (bound.expr, bound.value.ty))
}

pub(super) fn bind_in_clause(syntax: &Syntax, scope: &DFSchema, clause: Clause) -> Result<Expr> {
    let bound = bind(syntax, scope, clause)?;
    if matches!(clause, Clause::Where | Clause::Having) {
        bound.into_condition(syntax.position)
    } else {
        Ok(bound.expr)
    }
}

pub(super) fn bind(syntax: &Syntax, scope: &DFSchema, clause: Clause) -> Result<Bound> {
    let position = syntax.position;
    match &syntax.kind {
        Kind::Column(path) => column(path, scope),
        Kind::Operation(operation) => {
            let arguments = syntax.arguments.iter().map(|argument| bind(argument, scope, clause));
            Bound::apply(operation.clone(), arguments.collect::<Result<_>>()?, position)
        }
        Kind::Aggregate { function, filtered } if matches!(clause, Clause::Select | Clause::Having) => {
            aggregate(*function, *filtered, syntax, scope)
        }
        Kind::Aggregate { .. } => Err(position.error("an aggregate belongs in SELECT or HAVING, outside any other")),
        Kind::Windowing(name) => {
            let bound = match (name.as_str(), clause) {
                ("TUMBLE", Clause::GroupBy) => None,
                ("TUMBLE_START", Clause::Select | Clause::Having) => Some(WindowBound::Start),
                ("TUMBLE_END", Clause::Select | Clause::Having) => Some(WindowBound::End),
                ("TUMBLE_ROWTIME", Clause::Select | Clause::Having) => Some(WindowBound::Time),
                _ => return Err(position.error(format!("{name} does not belong here"))),
            };
            tumble::group_window(syntax, scope, bound)
        }
        Kind::Subquery(_) => Err(position.unsupported("a subquery in an expression")),
        Kind::Named(_) | Kind::Table(_) => Err(position.error("expected an expression")),
    }
}

fn aggregate(function: AggregateFunction, filtered: bool, call: &Syntax, scope: &DFSchema) -> Result<Bound> {
    let inner = |syntax: &Syntax| bind(syntax, scope, Clause::Other);
    let (argument, filter) = call.arguments.split_at(call.arguments.len() - usize::from(filtered));
    let argument = argument.first().map(|syntax| inner(syntax)?.typed(SqlType::Int, syntax.position)).transpose()?;
    let filter = filter.first().map(|syntax| inner(syntax)?.into_condition(syntax.position)).transpose()?;
    let given = argument.as_ref().map_or(SqlType::Null, |argument| argument.value.ty.clone());
    let ty = match function.result_type(&given.arrow()).filter(|_| !matches!(given, SqlType::Interval(_))) {
        Some(_) if matches!(function, AggregateFunction::Min | AggregateFunction::Max) => given,
        Some(result) => SqlType::of_field(&Field::new("", result, true)),
        None => {
            return Err(call
                .position
                .error(format!("{} does not take {given}", format!("{function:?}").to_uppercase())));
        }
    };
    let argument = argument.map(|argument| argument.expr);
    Ok(Bound::opaque(AggregateCall::expr(function, argument, filter, ty.clone(), call.position), ty))
}

/// Reads the first name as a table's if it can, else as a column's. The names after the column are fields.
pub(super) fn column(path: &[Name], scope: &DFSchema) -> Result<Bound> {
    // An unqualified field is one of the SELECT's own results, which no clause sees in Flink.
    let visible = || scope.iter().filter_map(|(table, field)| Some((table?, field)));
    let is_first = |table: &TableReference| table.table() == path[0].text;
    let names_a_table = path.len() > 1 && visible().any(|(table, _)| is_first(table));
    let qualified = names_a_table
        && (visible().any(|(table, field)| is_first(table) && *field.name() == path[1].text)
            || visible().all(|(_, field)| *field.name() != path[0].text));
    let (Name { text, position }, fields) = (&path[usize::from(qualified)], &path[usize::from(qualified) + 1..]);
    let candidates = || visible().filter(|(table, _)| !qualified || is_first(table));
    let mut found = candidates().filter(|(_, field)| field.name() == text);
    let Some((table, field)) = found.next() else {
        let what = if fields.is_empty() || qualified { "column" } else { "table or column" };
        let hint = suggestion(text, candidates().map(|(_, field)| field.name()));
        return Err(position.error(format!("unknown {what} `{text}`{hint}")));
    };
    if let Some((other, _)) = found.next() {
        return Err(
            position.error(format!("`{text}` is in both `{table}` and `{other}`: put its table's name before it"))
        );
    }
    let mut column = Column::new(Some(table.clone()), text);
    let start = Location { line: path[0].position.line, column: path[0].position.column };
    column.spans_mut().add_span(Span::new(start, start));
    fields.iter().try_fold(Bound::opaque(Expr::Column(column), SqlType::of_field(field)), |row, field| {
        Bound::apply(Operation::Field(field.text.clone()), vec![row], field.position)
    })
}
