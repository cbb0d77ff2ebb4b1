//! A physical expression with its SQL type, and the form in which operators get it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{Column, Literal};
use trift_dataflow::Expression;

use super::Outcome;
use super::kernel::mark_of;
use crate::limits::{MAX_COMPILED_DEPTH, MAX_COMPILED_STEPS};
use crate::types::SqlType;

pub(super) type Physical = Arc<dyn PhysicalExpr>;

/// Invariant: `expr` evaluates to arrays of exactly `ty.arrow()`.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(super) expr: Physical,
    pub(crate) ty: SqlType,
}

impl Value {
    pub(super) fn new(expr: impl PhysicalExpr, ty: SqlType) -> Self {
        Self { expr: Arc::new(expr), ty }
    }

    pub(crate) fn column(index: usize, ty: SqlType) -> Self {
        Self::new(Column::new("", index), ty)
    }

    pub(crate) fn literal(value: ScalarValue, ty: SqlType) -> Self {
        Self::new(Literal::new(value), ty)
    }

    pub(crate) fn text(text: &str) -> Self {
        Self::literal(text.into(), SqlType::String)
    }

    pub(super) fn integer(number: i32) -> Self {
        Self::literal(number.into(), SqlType::Int)
    }

    pub(crate) fn null(ty: &SqlType) -> Outcome<Self> {
        Ok(Self::literal(ScalarValue::try_new_null(&ty.arrow()).map_err(reason)?, ty.clone()))
    }

    pub(crate) fn constant(&self) -> Option<&ScalarValue> {
        self.expr.downcast_ref::<Literal>().map(Literal::value)
    }

    pub(super) fn constant_text(&self) -> Option<&str> {
        self.constant()?.try_as_str()?
    }

    pub(super) fn constant_integer(&self) -> Option<i64> {
        match self.constant()? {
            ScalarValue::Int32(number) => number.map(i64::from),
            ScalarValue::Int64(number) => *number,
            _ => None,
        }
    }

    /// Evaluates an expression of literals now. One that fails stays as it is, to fail only for rows that reach it.
    pub(crate) fn folded(self) -> Self {
        let children = self.expr.children();
        if children.is_empty() || !children.iter().all(|child| child.is::<Literal>()) || mark_of(&self).is_some() {
            return self;
        }
        match self.over(Vec::new(), 1).and_then(|array| ScalarValue::try_from_array(&array, 0)) {
            Ok(value) => Self::literal(value, self.ty),
            Err(_) => self,
        }
    }

    /// Evaluates this with `columns` as its input.
    pub(super) fn over(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef, DataFusionError> {
        let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
        self.expr.evaluate(&batch)?.into_array(rows)
    }

    /// Refuses an expression that would take too long, or too much stack, to evaluate `times` over.
    pub(crate) fn check_size(&self, times: usize) -> Outcome<()> {
        let (mut pending, mut steps) = (vec![(&self.expr, 1)], 0);
        while let Some((expr, depth)) = pending.pop() {
            steps += times;
            if depth > MAX_COMPILED_DEPTH || steps > MAX_COMPILED_STEPS {
                return Err(format!(
                    "with its views expanded, an expression may be {MAX_COMPILED_DEPTH} levels deep and have \
                     {MAX_COMPILED_STEPS} steps at most"
                ));
            }
            pending.extend(expr.children().into_iter().map(|child| (child, depth + 1)));
        }
        Ok(())
    }

    pub(crate) fn as_column(&self) -> Option<usize> {
        self.expr.downcast_ref::<Column>().map(Column::index)
    }

    pub(crate) fn into_expression(self) -> trift_dataflow::Expr {
        Arc::new(Compiled { data_type: self.ty.arrow(), value: self })
    }
}

#[derive(Debug)]
struct Compiled {
    value: Value,
    data_type: DataType,
}

impl Expression for Compiled {
    fn data_type(&self) -> &DataType {
        &self.data_type
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef, String> {
        self.value
            .expr
            .evaluate(rows)
            .and_then(|values| super::kernel::column_of(values, rows.num_rows()))
            .map_err(reason)
    }

    fn as_column(&self) -> Option<usize> {
        self.value.as_column()
    }
}

/// The message, without DataFusion's name for its kind.
pub(super) fn reason(error: DataFusionError) -> String {
    error.find_root().message().into_owned()
}
