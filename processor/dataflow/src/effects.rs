//! What a shard asks its runner to do.

use arrow::array::RecordBatch;

use crate::batch::Batch;
use crate::graph::NodeId;
use crate::shuffle::Message;
use crate::state::Changes;

/// A durable runner commits all the effects of one step together, or none.
#[derive(Debug, Default)]
pub struct Effects {
    /// Rows for each sink.
    pub outputs: Vec<(NodeId, Batch)>,
    pub rejects: Vec<Reject>,
    /// Messages for other shards, which must arrive in this order.
    pub messages: Vec<(usize, Message)>,
    /// Always empty for a shard without a store.
    pub changes: Changes,
}

/// A row that an operator left out.
#[derive(Clone, Debug)]
pub struct Reject {
    pub node: NodeId,
    pub kind: RejectKind,
    pub reason: String,
    /// Which record of the current push the row came from. `None` past a keyed operator.
    pub origin: Option<u32>,
    /// The row as it reached the operator.
    pub row: RecordBatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectKind {
    /// Its window had closed.
    Late,
    /// An expression failed on it, it has no event time, or it is too large.
    Failed,
}

/// Where one operator reports the rows that it leaves out.
pub(crate) struct Rejects<'a> {
    pub(crate) node: NodeId,
    pub(crate) list: &'a mut Vec<Reject>,
}

impl Rejects<'_> {
    /// A retraction fails as its insertion did, and one record's rows tend to fail together: neither is reported again.
    pub(crate) fn add(&mut self, batch: &Batch, row: usize, kind: RejectKind, reason: impl FnOnce() -> String) {
        let (node, origin) = (self.node, batch.origin(row));
        let repeated =
            origin.is_some() && self.list.last().is_some_and(|last| (last.node, last.origin) == (node, origin));
        if batch.weight(row) > 0 && !repeated {
            self.list.push(Reject { node, kind, reason: reason(), origin, row: batch.rows.slice(row, 1) });
        }
    }
}
