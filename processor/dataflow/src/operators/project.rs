//! Projection and filter. A failing expression costs its row, not its batch.

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;

use crate::batch::Batch;
use crate::effects::{RejectKind, Rejects};
use crate::error::Result;
use crate::expression::Expr;

/// More than one batch only if the expressions failed on the whole, which may also be for the size of their result.
pub(crate) fn project(
    expressions: &[Expr],
    schema: &SchemaRef,
    batch: &Batch,
    rejects: &mut Rejects<'_>,
) -> Result<Vec<Batch>> {
    let (runs, _) = working_runs(expressions, batch, rejects);
    runs.into_iter().map(|(rows, columns)| rows.with_columns(schema, columns)).collect()
}

pub(crate) fn filter(predicate: &Expr, batch: &Batch, rejects: &mut Rejects<'_>) -> Result<Batch> {
    let (survivors, columns) = evaluate(std::slice::from_ref(predicate), batch, rejects)?;
    survivors.filter(columns[0].as_boolean())
}

/// The rows on which every expression works, and the expressions' values for those rows.
pub(super) fn evaluate(expressions: &[Expr], batch: &Batch, rejects: &mut Rejects<'_>) -> Result<Run> {
    let (runs, failed) = working_runs(expressions, batch, rejects);
    let column = |(index, expression): (usize, &Expr)| match runs.as_slice() {
        [] => Ok(arrow::array::new_empty_array(expression.data_type())),
        _ => Ok(concat(&runs.iter().map(|(_, columns)| columns[index].as_ref()).collect::<Vec<_>>())?),
    };
    Ok((without(batch, &failed)?, expressions.iter().enumerate().map(column).collect::<Result<_>>()?))
}

/// Consecutive rows, and each expression's values for them.
type Run = (Batch, Vec<ArrayRef>);

/// Halves the batch until each part works or is one row. Also lists the rows that fail.
fn working_runs(expressions: &[Expr], batch: &Batch, rejects: &mut Rejects<'_>) -> (Vec<Run>, Vec<usize>) {
    let (mut runs, mut failed) = (Vec::new(), Vec::new());
    let mut untried = vec![(0, batch.len())];
    while let Some((start, len)) = untried.pop().filter(|&(_, len)| len > 0) {
        let part = batch.slice(start, len);
        match expressions.iter().map(|expression| expression.evaluate(&part.rows)).collect() {
            Ok(columns) => runs.push((part, columns)),
            Err(_) if len > 1 => untried.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
            Err(reason) => {
                rejects.add(batch, start, RejectKind::Failed, || reason);
                failed.push(start);
            }
        }
    }
    (runs, failed)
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
