//! A cluster's status as text, for people and for scripts.

use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::wire::{Node, Status};

const HEADINGS: [&str; 9] = ["node", "kafka", "raft", "rack", "state", "live", "ready", "replicas", "leaders"];

pub(super) fn table(status: &Status) -> String {
    let controller = status.controller.map_or("no controller".into(), |id| format!("controller {id}"));
    let mut text = format!(
        "Cluster {}, {controller}\nPartitions: {}, without a leader: {}, under-replicated: {}\n\n",
        status.cluster_id.escape_debug(),
        status.partitions,
        status.leaderless,
        status.under_replicated
    );
    let rows: Vec<_> = std::iter::once(HEADINGS.map(String::from)).chain(status.nodes.iter().map(cells)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..HEADINGS.len()).map(width).collect();
    for row in &rows {
        let padded = row.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width()));
        text += padded.collect::<Vec<_>>().join("  ").trim_end();
        text.push('\n');
    }
    text
}

fn cells(node: &Node) -> [String; HEADINGS.len()] {
    // What a node says of itself must not be able to move the cursor.
    let text = |text: &str| if text.is_empty() { "-".into() } else { text.escape_debug().to_string() };
    let flag = |set| String::from(if set { "yes" } else { "no" });
    [
        node.id.to_string(),
        text(&node.kafka_addr),
        text(&node.raft_addr),
        text(node.rack.as_deref().unwrap_or_default()),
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
    use crate::operator::wire::decode;
    use crate::operator::wire::tests::answer;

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
