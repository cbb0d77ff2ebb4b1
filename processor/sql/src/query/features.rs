//! The arguments of the functions that train and score. A call lists any features, and the code takes two arrays.

use datafusion_common::ScalarValue;
use trift_learn::{MAX_CLUSTERS, MAX_FEATURES};

use crate::built_in::BuiltIn;
use crate::code::Function;
use crate::error::Result;
use crate::plan::Position;
use crate::relation::Expr;
use crate::scalar::Operator;
use crate::syntax::{Kind, Syntax};
use crate::types::SqlType;

/// Those of any other function are left as they are.
pub(super) fn packed(function: &Function, mut arguments: Vec<Expr>, position: Position) -> Result<Vec<Expr>> {
    let Some(built_in) = &function.built_in else { return Ok(arguments) };
    let (name, wanted) = (&function.signature.name, &function.signature.parameters[0]);
    let is_count = |count: i64| (1..=MAX_CLUSTERS as i64).contains(&count);
    let (first, fits) = match built_in {
        BuiltIn::TrainLinear => ("a number as the label".into(), true),
        BuiltIn::TrainLogistic => ("a BOOLEAN as the label".into(), true),
        BuiltIn::TrainKMeans => (
            format!("a constant count of clusters up to {MAX_CLUSTERS}"),
            arguments.first().and_then(Expr::constant_integer).is_some_and(is_count),
        ),
        _ => ("a model".into(), true),
    };
    if !(fits && (2..=MAX_FEATURES + 1).contains(&arguments.len()) && arguments[0].ty.assigns_to(wanted)) {
        return Err(position.error(format!("{name} takes {first}, and then from 1 to {MAX_FEATURES} features")));
    }
    let (mut numbers, mut categories) = (Vec::new(), Vec::new());
    for feature in arguments.split_off(1) {
        let null = Expr::literal(ScalarValue::Null, SqlType::Null, feature.position);
        let (number, category) = match &feature.ty {
            SqlType::String => (null, feature),
            ty if ty.is_numeric() || *ty == SqlType::Boolean => (feature, null),
            other => {
                return Err(feature
                    .position
                    .error(format!("a feature is a number, a BOOLEAN or a STRING, not {other}")));
            }
        };
        numbers.push(number.cast(&SqlType::Double)?);
        categories.push(category.cast(&SqlType::String)?);
    }
    for elements in [numbers, categories] {
        arguments.push(Expr::apply(Operator::Array, elements, position)?);
    }
    Ok(arguments)
}

/// What a built-in aggregate's last stage takes beside the state. A feature that is no column has an empty name.
pub(super) fn names(function: &Function, call: &Syntax) -> Result<Option<Expr>> {
    let name = |feature: &Syntax| {
        let last = if let Kind::Column(path) = &feature.kind { path.last() } else { None };
        Expr::literal(last.map_or("", |name| &name.text).into(), SqlType::String, feature.position)
    };
    let names = || Expr::apply(Operator::Array, call.arguments.iter().skip(1).map(name).collect(), call.position);
    function.built_in.is_some().then(names).transpose()
}
