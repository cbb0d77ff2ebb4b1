//! An operator in Rust, over the rows of a query.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use trift_dataflow::{Foreign, NodeId};

use super::Lowering;
use super::stream::{Computed, Role};
use crate::error::Result;
use crate::operator::Operator;
use crate::plan::Target;
use crate::scalar::Value;

impl Lowering {
    /// `columns` are what the input node has.
    pub(super) fn operator(&mut self, operator: &Operator, input: NodeId, columns: &[Computed]) -> Result<NodeId> {
        let (name, position, is_batch) = (&operator.name, self.position, self.target == Target::LocalBatch);
        if self.graph.is_updating(input) && !operator.reads_changes {
            return Err(position.error(format!("the input of `{name}` updates its earlier rows: read it as changes")));
        }
        let has_watermark = |&column: &usize| columns[column].role.without_window() == Role::EventTime;
        if !is_batch && operator.input_time.as_ref().is_some_and(|column| !has_watermark(column)) {
            return Err(position.error(format!("the time in the input of `{name}` has no watermark")));
        }
        let fields = operator.columns.iter().map(|(name, ty)| Field::new(name, ty.arrow(), true));
        let foreign = Foreign {
            code: operator.slot.clone(),
            output: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            time: operator.input_time,
            keying: operator.keying.as_ref().map(|(keying, _)| *keying),
        };
        let node =
            self.add_as(&self.statement.clone(), position, |graph, label| graph.foreign(label, input, foreign))?;
        let columns = operator.columns.iter().enumerate().map(|(place, (_, ty))| {
            let is_time = operator.output_time == Some(place) && operator.input_time.is_some() && !is_batch;
            Computed {
                value: Value::column(place, ty.clone()),
                role: if is_time { Role::EventTime } else { Role::Plain },
            }
        });
        self.materialized.insert(name.clone(), (node, columns.collect()));
        Ok(node)
    }
}
