//! An operator in Rust, a user's or a built-in one, over the rows of a query.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use trift_dataflow::code::Slot;
use trift_dataflow::{Foreign, Keying, NodeId};

use super::Lowering;
use super::stream::{Computed, Role, Stream};
use crate::built_in::{BuiltIn, check_iteration};
use crate::error::Result;
use crate::operator::Operator;
use crate::plan::Target;
use crate::relation::{ColumnId, Expr, Relation};
use crate::scalar::Value;
use crate::types::SqlType;

impl Lowering {
    /// `columns` are what the input node has.
    pub(super) fn operator(&mut self, operator: &Operator, input: NodeId, columns: &[Computed]) -> Result<NodeId> {
        let (name, position, is_batch) = (&operator.name, self.position, self.target == Target::LocalBatch);
        if operator.iterates {
            check_iteration("an iteration", self.target, position)?;
        }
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

    pub(super) fn algorithm(
        &mut self,
        relation: &Relation,
        (name, code): (&str, &BuiltIn),
        edge: &[Expr],
        results: &[(ColumnId, SqlType)],
    ) -> Result<Stream> {
        check_iteration(name, self.target, relation.position)?;
        let input = self.step(&relation.inputs[0])?;
        let edge = self.compile_all(edge, &input)?.into_iter().map(|column| column.value).collect();
        let input = self.exactly(input.node, edge, None)?;
        let fields =
            ["vertex", "result"].into_iter().zip(results).map(|(it, (_, ty))| Field::new(it, ty.arrow(), true));
        let foreign = Foreign {
            code: Slot::new(name),
            output: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            time: None,
            keying: Some(Keying { key_columns: None, takes_any_order: true }),
        };
        self.algorithms.push((code.clone(), foreign.code.clone()));
        let node = self.add("iteration", relation.position, |graph, label| graph.foreign(label, input, foreign))?;
        let columns =
            results.iter().enumerate().map(|(at, (id, ty))| (*id, Computed::plain(Value::column(at, ty.clone()))));
        Ok(Stream { node, columns: columns.collect() })
    }
}
