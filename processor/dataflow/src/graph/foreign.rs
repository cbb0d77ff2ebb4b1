//! Operators whose code is not the engine's own.

use arrow::datatypes::SchemaRef;

use super::{Graph, Node, NodeId, Operator, OperatorId, Shape};
use crate::code::Slot;
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Foreign {
    pub code: Slot,
    pub output: SchemaRef,
    /// The input's column with the event time.
    pub time: Option<usize>,
    /// `None` if it keeps no state.
    pub keying: Option<Keying>,
}

#[derive(Clone, Copy, Debug)]
pub struct Keying {
    /// If it updates a row for each key, how many of the first columns are that key.
    pub key_columns: Option<usize>,
    /// Its results are the same in whatever order rows arrive.
    pub takes_any_order: bool,
}

impl Graph {
    pub fn foreign(&mut self, label: &str, input: NodeId, foreign: Foreign) -> Result<NodeId> {
        let output = foreign.output.clone();
        match foreign.keying.map(|keying| keying.key_columns) {
            None => self.add(label, &[input], Operator::Transform(foreign), Shape::new(output, false)),
            Some(None) => self.add_keyed(label, &[input], foreign, Shape::new(output, false)),
            Some(Some(count)) => {
                self.add_keyed(label, &[input], foreign, Shape::new(output, true).placed_by((0..count).collect()))
            }
        }
    }

    /// Stands for an operator that an earlier plan had, so that its keys are deleted and its shuffled rows ignored.
    pub fn add_retired(&mut self, id: OperatorId) {
        let shape = Shape::new(arrow::datatypes::Schema::empty().into(), false);
        if self.nodes.iter().all(|node| node.id != id) {
            let (label, inputs) = (format!("retired {}", id.0), Vec::new());
            self.nodes.push(Node { id, label, inputs, operator: Operator::Retired, shape, depth: 0 });
        }
    }
}
