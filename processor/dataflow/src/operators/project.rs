//! Projection and filter. A failing expression costs its row, not its batch.

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;

use crate::batch::Batch;
use crate::effects::{RejectKind, Rejects};
use crate::error::Result;
use crate::expression::Expr;

pub(crate) fn project(
    expressions: &[Expr],
    schema: &SchemaRef,
    batch: &Batch,
    rejects: &mut Rejects<'_>,
) -> Result<Batch> {
    let (survivors, columns) = evaluate(expressions, batch, rejects)?;
    survivors.with_columns(schema, columns)
}

pub(crate) fn filter(predicate: &Expr, batch: &Batch, rejects: &mut Rejects<'_>) -> Result<Batch> {
    let (survivors, columns) = evaluate(std::slice::from_ref(predicate), batch, rejects)?;
    survivors.filter(columns[0].as_boolean())
}

/// The rows on which every expression works, and the expressions' values for those rows.
pub(super) fn evaluate(
    expressions: &[Expr],
    batch: &Batch,
    rejects: &mut Rejects<'_>,
) -> Result<(Batch, Vec<ArrayRef>)> {
    let mut parts: Vec<Vec<ArrayRef>> = Vec::new();
    let mut failed = Vec::new();
    let mut untried = vec![(0, batch.len())];
    while let Some((start, len)) = untried.pop() {
        let rows = batch.rows.slice(start, len);
        match expressions.iter().map(|expression| expression.evaluate(&rows)).collect::<Result<Vec<_>, _>>() {
            Ok(columns) if len == batch.len() => return Ok((batch.clone(), columns)),
            Ok(columns) => parts.push(columns),
            Err(_) if len > 1 => untried.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
            Err(reason) if len == 1 => {
                rejects.add(batch, start, RejectKind::Failed, || reason);
                failed.push(start);
            }
            Err(_) => {}
        }
    }
    let column = |(index, expression): (usize, &Expr)| match parts.as_slice() {
        [] => Ok(arrow::array::new_empty_array(expression.data_type())),
        _ => Ok(concat(&parts.iter().map(|part| part[index].as_ref()).collect::<Vec<_>>())?),
    };
    let columns = expressions.iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok((without(batch, &failed)?, columns))
}

/// The batch less the listed rows.
pub(super) fn without(batch: &Batch, rows: &[usize]) -> Result<Batch> {
    if rows.is_empty() {
        return Ok(batch.clone());
    }
    let mut keep = vec![true; batch.len()];
    rows.iter().for_each(|&row| keep[row] = false);
    batch.filter(&BooleanArray::from(keep))
}
