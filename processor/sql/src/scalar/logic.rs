//! Three-valued logic and conditionals.
//!
//! An operand is evaluated only for the rows that need it, so that `n <> 0 AND total / n > 1` cannot fail.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, or_kleene};
use datafusion_common::DataFusionError;
use datafusion_physical_expr::expressions::{CaseExpr, IsNullExpr, NotExpr};

use super::compare::{Comparison, compare};
use super::signature::Parameter::{Any, Boolean};
use super::signature::{convert, exactly, repeated, unify};
use super::value::reason;
use super::{Function, Outcome, Value, kernel};
use crate::types::SqlType;

pub(super) const FUNCTIONS: &[Function] = &[
    ("COALESCE", |arguments| coalesce(repeated(arguments, Any, 1)?)),
    ("IFNULL", |arguments| coalesce(exactly(arguments, [Any, Any])?.into())),
    ("IF", |arguments| case(None, exactly(arguments, [Boolean, Any, Any])?.into())),
    ("NULLIF", |arguments| {
        let [value, unwanted] = exactly(arguments, [Any, Any])?;
        case(Some(value.clone()), vec![unwanted, Value::null(&value.ty)?, value])
    }),
    ("GREATEST", |arguments| extreme(arguments, Comparison::Greater)),
    ("LEAST", |arguments| extreme(arguments, Comparison::Less)),
];

pub(super) fn and(terms: Vec<Value>) -> Outcome<Value> {
    connective(terms, false)
}

pub(super) fn or(terms: Vec<Value>) -> Outcome<Value> {
    connective(terms, true)
}

/// `decisive` is the value of one term that settles the whole.
fn connective(terms: Vec<Value>, decisive: bool) -> Outcome<Value> {
    let terms = repeated(terms, Boolean, 1)?;
    // Selecting rows copies the batch, which a plain comparison is not worth.
    let guarded: Vec<_> = terms.iter().map(|term| kernel::holds_kernel(&term.expr)).collect();
    Ok(kernel::lazy(SqlType::Boolean, terms, move |terms, batch| {
        let mut result = terms[0].evaluate(batch)?.into_array(batch.num_rows())?.as_boolean().clone();
        for (term, guarded) in terms.iter().zip(&guarded).skip(1) {
            let next = if *guarded {
                term.evaluate_selection(batch, &BooleanArray::new(!equals(&result, decisive).values(), None))?
            } else {
                term.evaluate(batch)?
            };
            let combine = if decisive { or_kleene } else { and_kleene };
            result = combine(&result, next.into_array(batch.num_rows())?.as_boolean())?;
        }
        Ok(Arc::new(result))
    }))
}

/// False where `values` is NULL.
fn equals(values: &BooleanArray, truth: bool) -> BooleanArray {
    let matching = if truth { values.values().clone() } else { !values.values() };
    BooleanArray::new(values.nulls().map_or_else(|| matching.clone(), |nulls| &matching & nulls.inner()), None)
}

pub(super) fn not(value: Value) -> Outcome<Value> {
    Ok(Value::new(NotExpr::new(convert(value, Boolean)?.expr), SqlType::Boolean))
}

pub(super) fn is_null(value: Value) -> Value {
    Value::new(IsNullExpr::new(value.expr), SqlType::Boolean)
}

pub(super) fn is(value: Value, truth: bool) -> Outcome<Value> {
    let arguments = vec![convert(value, Boolean)?];
    Ok(kernel::arrays(SqlType::Boolean, arguments, move |columns| Ok(Arc::new(equals(columns[0].as_boolean(), truth)))))
}

pub(super) fn case(operand: Option<Value>, mut arguments: Vec<Value>) -> Outcome<Value> {
    let otherwise = if arguments.len() % 2 == 1 { arguments.pop() } else { None };
    operand.iter().try_for_each(|operand| operand.check_size(arguments.len() / 2))?;
    let (mut tests, mut results) = (Vec::new(), Vec::new());
    for branch in arguments.chunks(2) {
        let test = match &operand {
            Some(operand) => compare(Comparison::Equal, operand.clone(), branch[0].clone())?,
            None => convert(branch[0].clone(), Boolean)?,
        };
        tests.push(test.expr);
        results.push(branch[1].clone());
    }
    let (ty, mut results) = unify(results.into_iter().chain(otherwise).collect())?;
    let otherwise = results.split_off(tests.len()).pop().map(|value| value.expr);
    let branches = tests.into_iter().zip(results.into_iter().map(|result| result.expr)).collect();
    Ok(Value::new(CaseExpr::try_new(None, branches, otherwise).map_err(reason)?, ty))
}

pub(super) fn coalesce(candidates: Vec<Value>) -> Outcome<Value> {
    let (ty, candidates) = unify(candidates)?;
    if ty == SqlType::Null {
        return Value::null(&ty);
    }
    Ok(kernel::lazy(ty, candidates, |candidates, batch| {
        let mut result = kernel::column_of(candidates[0].evaluate(batch)?, batch.num_rows())?;
        for candidate in &candidates[1..] {
            if result.null_count() == 0 {
                break;
            }
            let missing = arrow::compute::is_null(&result)?;
            let next = kernel::column_of(candidate.evaluate_selection(batch, &missing)?, batch.num_rows())?;
            result = zip(&missing, &next, &result)?;
        }
        Ok(result)
    }))
}

/// NULL if any argument is.
fn extreme(arguments: Vec<Value>, wins: Comparison) -> Outcome<Value> {
    let (ty, arguments) = unify(repeated(arguments, Any, 1)?)?;
    let beats = compare(wins, Value::column(0, ty.clone()), Value::column(1, ty.clone()))?;
    if ty == SqlType::Null {
        return Value::null(&ty);
    }
    Ok(kernel::arrays(ty, arguments, move |columns| {
        columns[1..].iter().try_fold(columns[0].clone(), |best: ArrayRef, next| {
            let better = beats.over(vec![next.clone(), best.clone()], best.len())?;
            let best = zip(better.as_boolean(), next, &best)?;
            Ok(arrow::compute::nullif(&best, &arrow::compute::is_null(next)?)?)
        })
    }))
}

/// A condition that fails, with a value's message, for a row where that value is NULL. It is otherwise true.
pub(crate) fn require_not_null(required: Vec<(Value, String)>) -> Value {
    let (values, failures): (_, Vec<_>) = required.into_iter().unzip();
    kernel::arrays(SqlType::Boolean, values, move |columns| {
        match columns.iter().position(|column| column.null_count() > 0) {
            Some(missing) => Err(DataFusionError::Execution(failures[missing].clone())),
            None => Ok(Arc::new(arrow::compute::is_not_null(&columns[0])?)),
        }
    })
}
