//! Column-at-a-time functions of a row, which a front end supplies.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;

pub trait Expression: Debug + Send + Sync {
    fn data_type(&self) -> &DataType;

    /// One value a row. On failure the operator tries parts of the batch, until only the failing rows are left out.
    fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef, String>;

    /// The input column that this only copies. It lets the graph follow a key through a projection.
    fn as_column(&self) -> Option<usize> {
        None
    }
}

pub type Expr = Arc<dyn Expression>;
