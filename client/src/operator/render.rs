//! A cluster's status as text, for people and for scripts.

use serde_json::json;

use super::wire::{Node, Status};

const HEADINGS: [&str; 9] = ["node", "kafka", "raft", "rack", "state", "live", "ready", "replicas", "leaders"];

pub(super) fn table(status: &Status) -> String {
    let controller = status.controller.map_or("no controller".into(), |id| format!("controller {id}"));
    let summary = format!(
        "Cluster {}, {controller}\nPartitions: {}, without a leader: {}, under-replicated: {}\n\n",
        status.cluster_id.escape_debug(),
        status.partitions,
        status.leaderless,
        status.under_replicated
    );
    summary + &crate::listing::table(HEADINGS, status.nodes.iter().map(cells))
}

fn cells(node: &Node) -> [String; HEADINGS.len()] {
    let flag = |set| String::from(if set { "yes" } else { "no" });
    [
        node.id.to_string(),
        node.kafka_addr.clone(),
        node.raft_addr.clone(),
        node.rack.clone().unwrap_or_default(),
        node.state.to_string(),
        flag(node.live),
        flag(node.ready),
        node.replicas.to_string(),
        node.leaders.to_string(),
    ]
}

pub(super) fn json_line(status: &Status) -> String {
    let node = |node: &Node| {
        json!({
            "id": node.id,
            "kafka_addr": node.kafka_addr,
            "raft_addr": node.raft_addr,
            "rack": node.rack,
            "state": node.state.name(),
            "live": node.live,
            "ready": node.ready,
            "replicas": node.replicas,
            "leaders": node.leaders,
        })
    };
    let line = json!({
        "cluster_id": status.cluster_id,
        "controller": status.controller,
        "partitions": status.partitions,
        "leaderless": status.leaderless,
        "under_replicated": status.under_replicated,
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
    });
    format!("{line}\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::wire::tests::{answer, decode};

    #[test]
    fn a_table_is_aligned_and_holds_no_control_characters() {
        let mut status = decode(&answer(0)).unwrap().status;
        status.nodes[0].rack = Some("a\tb\n".into());
        let expected = r"Cluster id, no controller
Partitions: 9, without a leader: 1, under-replicated: 2

node  kafka  raft  rack    state     live  ready  replicas  leaders
7     -      h:2   a\tb\n  draining  yes   no     5         4
";
        assert_eq!(table(&status), expected);
    }
}
