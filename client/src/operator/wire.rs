//! Trift's own request on the Kafka port.

use std::fmt::{self, Display};

use crate::wire::{Fields, Request};

/// Far above the keys that Apache Kafka gives out.
const API_KEY: i16 = 10_000;
const VERSION: i16 = 0;

/// Kafka's NOT_CONTROLLER.
pub(super) const NO_CONTROLLER: i16 = 41;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Status,
    Drain(i32),
    CancelDrain(i32),
    Remove(i32),
}

/// It completes "cannot …".
impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status => write!(f, "read the cluster's status"),
            Self::Drain(node) => write!(f, "drain node {node}"),
            Self::CancelDrain(node) => write!(f, "cancel the drain of node {node}"),
            Self::Remove(node) => write!(f, "remove node {node}"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Response {
    pub(super) error: i16,
    pub(super) message: Option<String>,
    pub(super) status: Status,
}

#[derive(Debug, PartialEq)]
pub(super) struct Status {
    pub(super) cluster_id: String,
    pub(super) controller: Option<i32>,
    pub(super) partitions: i32,
    pub(super) leaderless: i32,
    pub(super) under_replicated: i32,
    pub(super) nodes: Vec<Node>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Node {
    pub(super) id: i32,
    pub(super) kafka_addr: String,
    pub(super) raft_addr: String,
    pub(super) rack: Option<String>,
    pub(super) state: State,
    pub(super) live: bool,
    pub(super) ready: bool,
    pub(super) replicas: i32,
    pub(super) leaders: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Active,
    Draining,
    Leaving,
    Removed,
}

impl State {
    const ALL: [Self; 4] = [Self::Active, Self::Draining, Self::Leaving, Self::Removed];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Draining => "draining",
            Self::Leaving => "leaving",
            Self::Removed => "removed",
        }
    }
}

impl Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub(super) fn request(action: Action) -> Request {
    let (code, node) = match action {
        Action::Status => (0, -1),
        Action::Drain(node) => (1, node),
        Action::CancelDrain(node) => (2, node),
        Action::Remove(node) => (3, node),
    };
    Request::plain(API_KEY, VERSION).i8(code).i32(node)
}

pub(super) fn response(fields: &mut Fields<'_>) -> Option<Response> {
    let (error, message) = (fields.i16()?, fields.nullable_string()?);
    let status = Status {
        cluster_id: fields.string()?,
        controller: Some(fields.i32()?).filter(|id| *id >= 0),
        partitions: fields.i32()?,
        leaderless: fields.i32()?,
        under_replicated: fields.i32()?,
        nodes: fields.list(node)?,
    };
    Some(Response { error, message, status })
}

fn node(fields: &mut Fields<'_>) -> Option<Node> {
    Some(Node {
        id: fields.i32()?,
        kafka_addr: fields.string()?,
        raft_addr: fields.string()?,
        rack: fields.nullable_string()?,
        state: fields.string().and_then(|name| State::ALL.into_iter().find(|state| state.name() == name))?,
        live: fields.i8()? != 0,
        ready: fields.i8()? != 0,
        replicas: fields.i32()?,
        leaders: fields.i32()?,
    })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::operator) fn decode(frame: &[u8]) -> Option<Response> {
        response(&mut request(Action::Status).answer(frame)?)
    }

    /// An answer with one node, whose Kafka address is empty.
    pub(in crate::operator) fn answer(error: u8) -> Vec<u8> {
        let cluster = b"\xff\xff\0\x02id\xff\xff\xff\xff\0\0\0\x09\0\0\0\x01\0\0\0\x02\0\0\0\x01";
        let node = b"\0\0\0\x07\0\0\0\x03h:2\0\x01a\0\x08draining\x01\0\0\0\0\x05\0\0\0\x04";
        [&[0, 0, 0, 1, 0, error][..], cluster, node].concat()
    }

    #[test]
    fn a_request_has_a_fixed_form() {
        assert_eq!(
            request(Action::Remove(258)).frame(),
            b"\0\0\0\x14\x27\x10\0\0\0\0\0\x01\0\x05trift\x03\0\0\x01\x02"
        );
    }

    #[test]
    fn an_answer_is_read_whole_or_not_at_all() {
        let frame = answer(0);
        let Status { cluster_id, controller, partitions, leaderless, under_replicated, nodes } =
            decode(&frame).unwrap().status;
        assert_eq!((cluster_id.as_str(), controller, partitions, leaderless, under_replicated), ("id", None, 9, 1, 2));
        let (kafka_addr, raft_addr, rack, state) = (String::new(), "h:2".into(), Some("a".into()), State::Draining);
        let node =
            Node { id: 7, kafka_addr, raft_addr, rack, state, live: true, ready: false, replicas: 5, leaders: 4 };
        assert_eq!(nodes, [node]);
        for length in 0..frame.len() {
            assert_eq!(decode(&frame[..length]), None);
        }
    }
}
