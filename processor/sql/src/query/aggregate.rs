//! Calls of aggregates, in GROUP BY and in OVER. Those that no operator has are made of those that one has.

use arrow::datatypes::DataType;
use trift_dataflow::AggregateFunction;

use super::bind::{Binder, Clause, as_key};
use super::features;
use super::over::BoundWindow;
use crate::error::Result;
use crate::limits::MAX_COLUMNS;
use crate::plan::Position;
use crate::relation::{Call, Expr, OverCall};
use crate::scalar::{Arithmetic, Operation, Operator, Stage};
use crate::syntax::{AggregateSyntax, Syntax};
use crate::types::SqlType;

/// What the aggregates that make up one call share.
struct Modifiers<'a> {
    name: &'a str,
    distinct: bool,
    filter: Option<Expr>,
    window: Option<BoundWindow>,
    position: Position,
}

impl Binder<'_> {
    pub(super) fn aggregate(&mut self, call: &AggregateSyntax, syntax: &Syntax, clause: Clause) -> Result<Expr> {
        let (name, position) = (call.name.as_str(), syntax.position);
        match (&call.over, clause) {
            (_, Clause::Select) | (None, Clause::Having) => {}
            (None, _) => return Err(position.error("an aggregate belongs in SELECT or HAVING, outside any other")),
            (Some(_), _) => {
                return Err(
                    position.error("OVER belongs in SELECT, QUALIFY or ORDER BY, outside any other call of its kind")
                );
            }
        }
        let (inner, known) =
            (if call.over.is_some() { Clause::Having } else { Clause::Where }, self.found.subqueries.len());
        let arguments = self.bind_all(&syntax.arguments, inner)?;
        let filter = call.filter.as_ref().map(|filter| self.condition(filter, inner)).transpose()?;
        let window = call.over.as_ref().map(|spec| self.window(spec)).transpose()?;
        if window.is_none() {
            self.found.early_subqueries.extend(self.found.subqueries.drain(known..));
        }
        if let Some(placed) = super::over::positional(call, &arguments, position)? {
            let window = window.ok_or_else(|| position.error(format!("{name} needs OVER")))?;
            return self.over(window, placed, position);
        }
        let modifiers = Modifiers { name, distinct: call.distinct, filter, window, position };
        let is_array = matches!(name, "ARRAY_AGG" | "JSON_ARRAYAGG" | "JSON_OBJECTAGG");
        if call.ignores_nulls == Some(false) && !is_array {
            return Err(position.unsupported(format!("RESPECT NULLS in {name}")));
        }
        let Some(function) = &call.code else { return self.named_aggregate(modifiers, arguments, call.ignores_nulls) };
        if call.distinct || call.over.is_some() {
            return Err(position.unsupported(format!("DISTINCT or OVER with the Rust function {name}")));
        }
        let apply = |stage, arguments| Expr::apply(Operation::Foreign(function.clone(), stage), arguments, position);
        let mut state = apply(Stage::Lift, features::packed(function, arguments, position)?)?;
        // A row that the filter leaves out must not fail.
        if let Some(filter) = &modifiers.filter {
            state = filter.clone().with(Operator::Case { has_operand: false }, [state])?;
        }
        let merged = self.call(AggregateFunction::Merge, vec![state], &modifiers)?;
        apply(Stage::Finish, [merged].into_iter().chain(features::names(function, syntax)?).collect())
    }

    fn named_aggregate(
        &mut self,
        mut with: Modifiers<'_>,
        arguments: Vec<Expr>,
        ignores_nulls: Option<bool>,
    ) -> Result<Expr> {
        use AggregateFunction::*;
        let (name, position) = (with.name, with.position);
        let most = match name {
            "COUNT" if with.distinct => MAX_COLUMNS,
            "LISTAGG" | "JSON_OBJECTAGG" => 2,
            _ => 1,
        };
        if arguments.len() > most || arguments.is_empty() && (name != "COUNT" || with.distinct) {
            return Err(position.error(format!("{name} does not take {} argument(s)", arguments.len())));
        }
        let of_null = if name == "LISTAGG" { SqlType::String } else { SqlType::Int };
        let mut arguments =
            arguments.into_iter().map(|argument| argument.typed(&of_null)).collect::<Result<Vec<_>>>()?;
        let function = match name {
            "COUNT" => Count,
            "SUM" => Sum,
            "AVG" => Avg,
            "MIN" => Min,
            "MAX" => Max,
            "COLLECT" => Collect,
            "FIRST_VALUE" => FirstValue,
            "LAST_VALUE" => LastValue,
            "LISTAGG" => {
                let separator =
                    arguments.get(1).cloned().unwrap_or(Expr::literal(",".into(), SqlType::String, position));
                if separator.ty != SqlType::String || separator.constant().is_none_or(|text| text.is_null()) {
                    return Err(separator.position.error("LISTAGG's separator must be a string literal"));
                }
                arguments = vec![arguments.remove(0), separator];
                ListAgg
            }
            "ARRAY_AGG" | "JSON_ARRAYAGG" | "JSON_OBJECTAGG" => {
                if ignores_nulls.unwrap_or(name == "JSON_ARRAYAGG") {
                    let has_value = arguments[arguments.len() - 1].clone().not_null()?;
                    with.filter = Some(has_value.with(Operator::And, with.filter.take())?);
                }
                if name != "ARRAY_AGG" {
                    return self.json(arguments, &with);
                }
                ArrayAgg
            }
            _ => return self.spread(arguments.remove(0), &with),
        };
        self.call(function, arguments, &with)
    }

    /// An array of one argument's values, or an object of keys and values.
    fn json(&mut self, mut arguments: Vec<Expr>, with: &Modifiers<'_>) -> Result<Expr> {
        let call = |name, arguments| Expr::function(name, arguments, with.position);
        let text = |text: &str| Expr::literal(text.into(), SqlType::String, with.position);
        let mut element =
            call("COALESCE", vec![call("JSON_STRING", arguments.split_off(arguments.len() - 1))?, text("null")])?;
        let (open, close) = if arguments.is_empty() { ("[", "]") } else { ("{", "}") };
        if let Some(key) = arguments.pop() {
            element =
                call("CONCAT", vec![call("JSON_STRING", vec![key.cast(&SqlType::String)?])?, text(":"), element])?;
        }
        let elements = self.call(AggregateFunction::ListAgg, vec![element, text(",")], with)?;
        let whole = call("CONCAT", vec![text(open), call("COALESCE", vec![elements, text("")])?, text(close)])?;
        call("JSON", vec![whole])
    }

    /// Variance and standard deviation, by Flink's formula. It is computed in the argument's type, so integers truncate.
    fn spread(&mut self, value: Expr, with: &Modifiers<'_>) -> Result<Expr> {
        use Arithmetic::{Divide, Multiply, Subtract};
        let (position, ty) = (with.position, result_type(AggregateFunction::Avg, &value.ty, with)?);
        if with.distinct {
            return Err(position.unsupported(format!("{}(DISTINCT ...)", with.name)));
        }
        let of = |left: Expr, arithmetic, right: Expr| left.with(Operator::Arithmetic(arithmetic), [right]);
        let squares = self.call(AggregateFunction::Sum, vec![of(value.clone(), Multiply, value.clone())?], with)?;
        let sum = self.call(AggregateFunction::Sum, vec![value.clone()], with)?;
        let count = self.call(AggregateFunction::Count, vec![value], with)?;
        let count_less = |less| {
            let count = of(count.clone(), Subtract, Expr::big_int(less, position))?;
            Expr::function("NULLIF", vec![count, Expr::big_int(0, position)], position)
        };
        let deviations = of(squares, Subtract, of(of(sum.clone(), Multiply, sum)?, Divide, count_less(0)?)?)?;
        let mut result = of(deviations, Divide, count_less(i64::from(!with.name.ends_with("_POP")))?)?;
        if with.name.starts_with("STDDEV") {
            result = Expr::function("SQRT", vec![result], position)?;
        }
        result.cast(&ty)
    }

    fn call(&mut self, function: AggregateFunction, arguments: Vec<Expr>, with: &Modifiers<'_>) -> Result<Expr> {
        let position = with.position;
        let ty = result_type(function, arguments.first().map_or(&SqlType::Null, |first| &first.ty), with)?;
        let distinct = with.distinct && !matches!(function, AggregateFunction::Min | AggregateFunction::Max);
        if distinct || function == AggregateFunction::Collect {
            arguments.iter().try_for_each(|argument| as_key(argument.clone(), "telling values apart").map(drop))?;
        }
        let call = Call { function, arguments, distinct, filter: with.filter.clone(), ty: ty.clone() };
        if let Some(window) = &with.window {
            return self.over(window.clone(), OverCall::Aggregate(call, window.frame), position);
        }
        let calls = &mut self.found.aggregates;
        let id = calls.iter().find(|(_, known)| *known == call).map(|(id, _)| *id).unwrap_or_else(|| {
            calls.push((self.context.planner.new_id(), call));
            calls[calls.len() - 1].0
        });
        if calls.len() > MAX_COLUMNS {
            return Err(position.error(format!("a SELECT may have {MAX_COLUMNS} aggregates at most")));
        }
        Ok(Expr::column(id, ty, position))
    }
}

fn result_type(function: AggregateFunction, given: &SqlType, with: &Modifiers<'_>) -> Result<SqlType> {
    use AggregateFunction::{ArrayAgg, Avg, Collect, Count, Sum};
    let result = function.result_type(&given.arrow()).filter(|_| !matches!(given, SqlType::Interval(_)));
    let result = result.ok_or_else(|| with.position.error(format!("{} does not take {given}", with.name)))?;
    Ok(match function {
        Count => SqlType::BigInt,
        ArrayAgg => SqlType::Array(Box::new(given.clone())),
        Collect => SqlType::Map(Box::new(given.clone()), Box::new(SqlType::Int)),
        Sum | Avg if let DataType::Decimal128(precision, scale) = result => {
            SqlType::Decimal { precision, scale: scale.unsigned_abs() }
        }
        _ => given.clone(),
    })
}
