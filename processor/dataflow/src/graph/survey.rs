//! What runners and planners ask about a finished graph.

use super::{Graph, Node, NodeId, Operator, OperatorId, Outline, Retention};
use crate::operators::Timing;

impl Graph {
    /// The node, and each one that its rows have passed through, last first.
    pub fn lineage(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let mut pending = std::collections::BTreeSet::from([node]);
        std::iter::from_fn(move || pending.pop_last().inspect(|node| pending.extend(&self.nodes[node.0].inputs)))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub fn inputs(&self, node: NodeId) -> &[NodeId] {
        &self.nodes[node.0].inputs
    }

    /// The columns that identify one of the node's rows, if any are known to.
    pub fn key(&self, node: NodeId) -> Option<&[usize]> {
        self.nodes[node.0].shape.key.as_deref()
    }

    /// Whether the node's rows come in the order that the query asks for.
    pub fn is_sorted(&self, node: NodeId) -> bool {
        self.nodes[node.0].shape.is_sorted
    }

    /// Whether any result depends on watermarks.
    pub fn has_windows(&self) -> bool {
        self.nodes.iter().any(|node| node.timing().reads_watermarks())
    }

    /// Whether a result can change when one partition's records are shared among shards.
    pub fn depends_on_arrival_order(&self) -> bool {
        self.nodes.iter().any(Node::depends_on_arrival_order)
    }

    /// Whether the node may take its keys one partition after another, at the end of input.
    pub(crate) fn may_spill(&self, node: &Node) -> bool {
        let reads_it = |later: NodeId| self.lineage(later).skip(1).any(|earlier| self.nodes[earlier.0].id == node.id);
        !matches!(node.timing(), Timing::ProcessingTime)
            && !self.nodes().any(|later| self.nodes[later.0].depends_on_arrival_order() && reads_it(later))
    }

    /// Whether each of the source's rows meets no state before an aggregate to which their order and the clock mean
    /// nothing, and reaches no sink without one.
    pub fn only_feeds_aggregates(&self, source: NodeId) -> bool {
        let mut reached = std::collections::BTreeSet::from([source]);
        self.nodes.iter().enumerate().all(|(position, node)| match &node.operator {
            _ if !node.inputs.iter().any(|input| reached.contains(input)) => true,
            Operator::Project(_) | Operator::Filter(_) | Operator::Unnest(_) | Operator::Union => {
                reached.insert(NodeId(position))
            }
            Operator::Keyed(keyed) => {
                matches!(self.outline(NodeId(position)), Some(Outline::Aggregate(_)))
                    && !(keyed.depends_on_arrival_order() || keyed.reads_clock() || self.is_updating(node.inputs[0]))
            }
            _ => false,
        })
    }

    /// How long the node keeps its keys, if it keeps any.
    pub fn retention(&self, node: NodeId) -> Option<Retention> {
        self.nodes[node.0].retention()
    }

    /// A test of whether an operator's entry, by its key within the keyspace and its value, may expire. Rows that wait
    /// for a watermark or for their turn may not.
    pub fn expirable(&self, operator: OperatorId) -> impl Fn(&[u8], &[u8]) -> bool {
        let operator = self.nodes.iter().find(|node| node.id == operator).map(|node| &node.operator);
        move |key, value| !matches!((operator, key), (Some(Operator::Keyed(keyed)), [section, ..]) if keyed.is_pending(*section, value))
    }

    /// For each node, whether an operator after it needs to hear of its watermarks, and of the end of its loading.
    pub(crate) fn audiences(&self) -> Vec<Audience> {
        let mut audiences = vec![Audience::default(); self.nodes.len()];
        for (place, node) in self.nodes.iter().enumerate().rev() {
            for (side, input) in node.inputs.iter().enumerate() {
                let (later, timing) = (audiences[place], node.timing());
                audiences[input.0].watermarks |= later.watermarks || timing.reads_watermarks();
                audiences[input.0].loading |= later.loading || (matches!(timing, Timing::Lookup) && side == 1);
            }
        }
        audiences
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Audience {
    pub(crate) watermarks: bool,
    pub(crate) loading: bool,
}

impl Node {
    pub(crate) fn retention(&self) -> Option<Retention> {
        match &self.operator {
            Operator::Keyed(keyed) => Some(keyed.retention()),
            Operator::Normalize { .. } | Operator::CountedUpserts { .. } | Operator::View(_) => {
                Some(Retention::UntilExpired)
            }
            Operator::Retired => Some(Retention::Retired),
            _ => None,
        }
    }

    fn depends_on_arrival_order(&self) -> bool {
        match &self.operator {
            Operator::Source(source) => source.updating,
            Operator::Keyed(keyed) => keyed.depends_on_arrival_order(),
            _ => false,
        }
    }

    pub(crate) fn timing(&self) -> Timing {
        match &self.operator {
            Operator::Keyed(keyed) => keyed.timing(),
            _ => Timing::Timeless,
        }
    }
}
