//! Projection and filter. A failing expression costs its row, not its batch.

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::concat;

use crate::batch::Batch;
use crate::ceiling::{Ceiling, bytes_of};
use crate::effects::{RejectKind, Rejects};
use crate::error::Result;
use crate::expression::Expr;

/// What the expressions may compute for several rows at once.
const RUN_BYTES: usize = 128 << 20;

pub(crate) fn filter(predicate: &Expr, batch: &Batch, rejects: &mut Rejects<'_>) -> Result<Batch> {
    let (survivors, columns) = evaluate(std::slice::from_ref(predicate), batch, rejects)?;
    survivors.filter(columns[0].as_boolean())
}

/// The rows on which every expression works, and the expressions' values for those rows.
pub(super) fn evaluate(expressions: &[Expr], batch: &Batch, rejects: &mut Rejects<'_>) -> Result<Run> {
    let (mut parts, mut runs, mut bytes) = (Runs::new(expressions, batch), Vec::new(), 0);
    while let Some(run) = parts.next(rejects) {
        bytes += computed_bytes(expressions.iter().zip(&run.1));
        Ceiling(2 * RUN_BYTES).check_output(bytes)?;
        runs.push(run);
    }
    let column = |(index, expression): (usize, &Expr)| match runs.as_slice() {
        [] => Ok(arrow::array::new_empty_array(expression.data_type())),
        _ => Ok(concat(&runs.iter().map(|(_, columns)| columns[index].as_ref()).collect::<Vec<_>>())?),
    };
    Ok((without(batch, &parts.failed)?, expressions.iter().enumerate().map(column).collect::<Result<_>>()?))
}

/// Consecutive rows, and each expression's values for them.
type Run = (Batch, Vec<ArrayRef>);

/// Halves a batch until each part works or is one row. A part also fails for the size of its result.
pub(crate) struct Runs<'a> {
    expressions: &'a [Expr],
    batch: &'a Batch,
    untried: Vec<(usize, usize)>,
    failed: Vec<usize>,
}

impl<'a> Runs<'a> {
    pub(crate) fn new(expressions: &'a [Expr], batch: &'a Batch) -> Self {
        Self { expressions, batch, untried: vec![(0, batch.len())], failed: Vec::new() }
    }

    pub(crate) fn next(&mut self, rejects: &mut Rejects<'_>) -> Option<Run> {
        while let Some((start, len)) = self.untried.pop().filter(|&(_, len)| len > 0) {
            let part = self.batch.slice(start, len);
            match self.compute(&part) {
                Ok(columns) => return Some((part, columns)),
                Err(_) if len > 1 => self.untried.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
                Err(reason) => {
                    rejects.add(self.batch, start, RejectKind::Failed, || reason);
                    self.failed.push(start);
                }
            }
        }
        None
    }

    fn compute(&self, part: &Batch) -> Result<Vec<ArrayRef>, String> {
        let mut bytes = 0;
        let column = |expression: &Expr| {
            let column = expression.evaluate(&part.rows)?;
            bytes += computed_bytes([(expression, &column)].into_iter());
            if bytes > RUN_BYTES {
                Err(format!("its values would be over {} MiB", RUN_BYTES >> 20))
            } else {
                Ok(column)
            }
        };
        self.expressions.iter().map(column).collect()
    }
}

/// A column that is only passed on takes no more memory.
fn computed_bytes<'a>(columns: impl Iterator<Item = (&'a Expr, &'a ArrayRef)>) -> usize {
    let computed = columns.filter(|(expression, _)| expression.as_column().is_none());
    computed.map(|(_, column)| bytes_of(std::slice::from_ref(column))).sum()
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
