//! Flink's operators and functions, as DataFusion physical expressions.
//!
//! [`apply`] both checks types and builds the expression, so the two cannot disagree. DataFusion's own expressions serve
//! where they mean what Flink's do. The rest are kernels of ours.

mod arithmetic;
mod array;
mod calendar;
mod cast;
mod collection;
mod compare;
mod compiled;
mod decimal;
mod describe;
mod encoding;
mod equality;
mod foreign;
mod from_text;
mod java_regex;
mod json;
mod kernel;
mod logic;
mod map;
mod math;
mod pattern;
mod planned;
mod printf;
mod random;
mod regexp;
mod rows;
mod signature;
mod split;
mod text;
mod time;
mod time_convert;
mod time_pattern;
mod time_reader;
mod time_text;
mod to_text;
mod url;
mod value;
mod zone;

use std::sync::Arc;

use datafusion_common::ScalarValue;

pub(crate) use self::arithmetic::Arithmetic;
pub(crate) use self::calendar::Unit;
pub(crate) use self::cast::{TextLength, cast};
pub(crate) use self::compare::Comparison;
pub(crate) use self::foreign::Stage;
pub(crate) use self::json::{JsonCall, JsonFallback, JsonWrapper};
pub(crate) use self::logic::require_not_null;
pub(crate) use self::planned::{Planned, window_time, windows_of};
pub(crate) use self::value::Value;
pub(crate) use self::zone::{parse_zone, session_zone, set_session_zone};
use crate::code;
use crate::types::SqlType;

/// An error is a message for the script's author. The caller adds the position.
pub(crate) type Outcome<T> = Result<T, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Literal(ScalarValue, SqlType),
    Operator(Operator),
    /// By its name in upper case.
    Function(String),
    /// With `lenient`, text that does not parse gives NULL.
    Cast {
        to: SqlType,
        length: Option<TextLength>,
        lenient: bool,
    },
    Field(String),
    Planned(Planned),
    Foreign(Arc<code::Function>, Stage),
}

/// Operations with a syntax of their own, which fixes their number of arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    And,
    Or,
    Not,
    IsNull,
    Is(bool),
    IsDistinct,
    Compare(Comparison),
    Between,
    BetweenSymmetric,
    In,
    Like,
    SimilarTo,
    /// Takes the operand if it has one, each test and its result, then perhaps the ELSE.
    Case {
        has_operand: bool,
    },
    Arithmetic(Arithmetic),
    Negate,
    Concat,
    Item,
    Array,
    Map,
    Row,
    Extract(Unit),
    RoundTime {
        unit: Unit,
        up: bool,
    },
    TimestampAdd(Unit),
    TimestampDiff(Unit),
    Json(JsonCall),
}

impl From<Operator> for Operation {
    fn from(operator: Operator) -> Self {
        Self::Operator(operator)
    }
}

/// A function's names, with spaces between, and what builds a call of it.
type Function = (&'static str, fn(Vec<Value>) -> Outcome<Value>);

fn functions() -> impl Iterator<Item = &'static Function> {
    const LIBRARIES: &[&[Function]] = &[
        array::FUNCTIONS,
        collection::FUNCTIONS,
        describe::FUNCTIONS,
        encoding::FUNCTIONS,
        json::FUNCTIONS,
        logic::FUNCTIONS,
        map::FUNCTIONS,
        math::FUNCTIONS,
        printf::FUNCTIONS,
        random::FUNCTIONS,
        regexp::FUNCTIONS,
        split::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
        time_convert::FUNCTIONS,
        url::FUNCTIONS,
        time::CLOCKS,
    ];
    LIBRARIES.iter().copied().flatten()
}

pub(crate) fn function_names<'a>() -> impl Iterator<Item = &'a str> {
    functions().flat_map(|(names, _)| names.split(' '))
}

/// Whether the function is called without brackets.
pub(crate) fn is_bare_function(name: &str) -> bool {
    matches!(name, "CURRENT_DATE" | "CURRENT_TIME" | "CURRENT_TIMESTAMP" | "LOCALTIME" | "LOCALTIMESTAMP" | "PI")
}

impl Operation {
    pub(crate) fn compiles_pattern(&self) -> bool {
        matches!(self, Self::Function(name) if name.starts_with("REGEXP") || name == "STR_TO_MAP")
            || *self == Operator::SimilarTo.into()
    }

    /// Whether the same row can give another result the next time.
    pub(crate) fn reads_clock(&self, argument_count: usize) -> bool {
        let Self::Function(name) = self else { return false };
        time::CLOCKS.iter().chain(random::FUNCTIONS).any(|(names, _)| names.split(' ').any(|clock| clock == name))
            || name == "UNIX_TIMESTAMP" && argument_count == 0
    }
}

pub(crate) fn apply(operation: &Operation, mut arguments: Vec<Value>) -> Outcome<Value> {
    let value = match operation {
        Operation::Literal(value, ty) => Value::literal(value.clone(), ty.clone()),
        Operation::Operator(operator) => apply_operator(*operator, arguments)?,
        Operation::Function(name) => {
            let function = functions().find(|(names, _)| names.split(' ').any(|known| known == name));
            let (_, build) = function.ok_or_else(|| format!("the function {name} is not supported"))?;
            build(arguments).map_err(|problem| format!("{name}: {problem}"))?
        }
        Operation::Cast { to, length, lenient } => cast::explicit(arguments.remove(0), to, *length, *lenient)?,
        Operation::Field(name) => collection::field(arguments.remove(0), name)?,
        Operation::Planned(planned) => planned::apply(*planned, arguments)?,
        Operation::Foreign(function, stage) => foreign::call(function, *stage, arguments)?,
    };
    value.ty.check_size()?;
    Ok(value)
}

fn apply_operator(operator: Operator, mut arguments: Vec<Value>) -> Outcome<Value> {
    let mut next = || arguments.remove(0);
    match operator {
        Operator::And => logic::and(arguments),
        Operator::Or => logic::or(arguments),
        Operator::Not => logic::not(next()),
        Operator::IsNull => Ok(logic::is_null(next())),
        Operator::Is(truth) => logic::is(next(), truth),
        Operator::IsDistinct => compare::is_distinct(next(), next()),
        Operator::Compare(comparison) => compare::compare(comparison, next(), next()),
        Operator::Between => compare::between(next(), next(), next()),
        Operator::BetweenSymmetric => {
            let (value, one, other) = (next(), next(), next());
            logic::or(vec![
                compare::between(value.clone(), one.clone(), other.clone())?,
                compare::between(value, other, one)?,
            ])
        }
        Operator::In => compare::is_in(next(), arguments),
        Operator::Like => pattern::like(arguments),
        Operator::SimilarTo => pattern::similar_to(arguments),
        Operator::Case { has_operand } => logic::case(has_operand.then(next), arguments),
        Operator::Arithmetic(arithmetic) => arithmetic::binary(arithmetic, next(), next()),
        Operator::Negate => arithmetic::negate(next()),
        Operator::Concat => text::concat(arguments),
        Operator::Item => collection::item(next(), next()),
        Operator::Array => collection::array(arguments),
        Operator::Map => collection::map(arguments),
        Operator::Row => Ok(collection::row(arguments)),
        Operator::Extract(unit) => time::extract(unit, arguments),
        Operator::RoundTime { unit, up } => time::round(next(), unit, up),
        Operator::TimestampAdd(unit) => time::timestamp_add(unit, arguments),
        Operator::TimestampDiff(unit) => time::timestamp_diff(unit, arguments),
        Operator::Json(call) => json::apply(call, arguments),
    }
}
