//! Which sources a runner should read first, and which side by side, so that operators hold few rows back.

use std::collections::BTreeSet;

use crate::graph::{Graph, NodeId, Operator};
use crate::operators::Timing;

/// How one source's reading bears on the others'.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pace {
    /// A lookup waits until it has loaded.
    pub is_looked_up: bool,
    /// The tables in which its rows are looked up.
    pub waits_for: BTreeSet<NodeId>,
    /// The sources with an event time whose watermarks an operator combines with its own, itself among them. It is
    /// empty if no operator goes by its watermark.
    pub in_step_with: BTreeSet<NodeId>,
}

impl Graph {
    pub fn pace(&self, source: NodeId) -> Pace {
        let mut pace = Pace::default();
        for (place, node) in self.nodes.iter().enumerate() {
            if let (Timing::Lookup, &[probes, table]) = (node.timing(), node.inputs.as_slice()) {
                let tables = self.sources_of(table);
                pace.is_looked_up |= tables.contains(&source);
                if self.sources_of(probes).contains(&source) {
                    pace.waits_for.extend(tables);
                }
            } else if node.timing().reads_watermarks() {
                let clocks = self.clocks_of(NodeId(place));
                if clocks.contains(&source) {
                    pace.in_step_with.extend(clocks);
                }
            }
        }
        pace
    }

    /// Whether some of the source's rows reach a sink in the order in which they are read.
    pub fn streams_to_a_sink(&self, source: NodeId) -> bool {
        let mut reached = BTreeSet::from([source]);
        self.nodes.iter().enumerate().any(|(place, node)| {
            let is_reached = node.inputs.iter().any(|input| reached.contains(input));
            if is_reached && self.retention(NodeId(place)).is_none() {
                reached.insert(NodeId(place));
            }
            is_reached && matches!(node.operator, Operator::Sink)
        })
    }

    fn sources_of(&self, node: NodeId) -> BTreeSet<NodeId> {
        self.lineage(node).filter(|node| matches!(self.nodes[node.0].operator, Operator::Source(_))).collect()
    }

    /// The sources whose watermarks make the node's.
    pub(crate) fn clocks_of(&self, node: NodeId) -> BTreeSet<NodeId> {
        let (mut pending, mut clocks) = (BTreeSet::from([node]), BTreeSet::new());
        while let Some(id) = pending.pop_last() {
            let node = &self.nodes[id.0];
            match (&node.operator, node.timing()) {
                (Operator::Source(source), _) => clocks.extend(source.event_time.as_ref().map(|_| id)),
                (_, Timing::Lookup) => pending.extend(node.inputs.first()),
                _ => pending.extend(&node.inputs),
            }
        }
        clocks
    }
}
