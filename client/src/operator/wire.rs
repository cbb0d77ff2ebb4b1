//! Trift's own request on the Kafka port, in Kafka's plain encoding: request header v1 and response header v0.

use std::fmt::{self, Display};

/// Far above the keys that Apache Kafka gives out.
const API_KEY: i16 = 10_000;
const VERSION: i16 = 0;
/// A connection carries one request.
const CORRELATION_ID: i32 = 1;
const CLIENT_ID: &str = "trift";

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

/// The whole frame, with its length.
pub(super) fn encode(action: Action) -> Vec<u8> {
    let (code, node): (u8, i32) = match action {
        Action::Status => (0, -1),
        Action::Drain(node) => (1, node),
        Action::CancelDrain(node) => (2, node),
        Action::Remove(node) => (3, node),
    };
    let request = [
        &API_KEY.to_be_bytes()[..],
        &VERSION.to_be_bytes(),
        &CORRELATION_ID.to_be_bytes(),
        &(CLIENT_ID.len() as i16).to_be_bytes(),
        CLIENT_ID.as_bytes(),
        &[code],
        &node.to_be_bytes(),
    ]
    .concat();
    [&(request.len() as i32).to_be_bytes()[..], &request].concat()
}

/// Takes a frame without its length. `None` if it is not an answer to our request.
pub(super) fn decode(frame: &[u8]) -> Option<Response> {
    let mut fields = Fields(frame);
    fields.i32().filter(|id| *id == CORRELATION_ID)?;
    let (error, message) = (fields.i16()?, fields.nullable_string()?);
    let status = Status {
        cluster_id: fields.string()?,
        controller: Some(fields.i32()?).filter(|id| *id >= 0),
        partitions: fields.i32()?,
        leaderless: fields.i32()?,
        under_replicated: fields.i32()?,
        // A false count allocates nothing: the nodes run out with the bytes.
        nodes: (0..fields.i32()?).map(|_| fields.node()).collect::<Option<_>>()?,
    };
    Some(Response { error, message, status })
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn bool(&mut self) -> Option<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn nullable_string(&mut self) -> Option<Option<String>> {
        let Ok(length) = usize::try_from(self.i16()?) else { return Some(None) };
        Some(Some(String::from_utf8_lossy(self.0.split_off(..length)?).into_owned()))
    }

    fn string(&mut self) -> Option<String> {
        self.nullable_string()?
    }

    fn node(&mut self) -> Option<Node> {
        Some(Node {
            id: self.i32()?,
            kafka_addr: self.string()?,
            raft_addr: self.string()?,
            rack: self.nullable_string()?,
            state: self.string().and_then(|name| State::ALL.into_iter().find(|state| state.name() == name))?,
            live: self.bool()?,
            ready: self.bool()?,
            replicas: self.i32()?,
            leaders: self.i32()?,
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// An answer with one node, whose Kafka address is empty.
    pub(in crate::operator) fn answer(error: u8) -> Vec<u8> {
        let cluster = b"\xff\xff\0\x02id\xff\xff\xff\xff\0\0\0\x09\0\0\0\x01\0\0\0\x02\0\0\0\x01";
        let node = b"\0\0\0\x07\0\0\0\x03h:2\0\x01a\0\x08draining\x01\0\0\0\0\x05\0\0\0\x04";
        [&[0, 0, 0, 1, 0, error][..], cluster, node].concat()
    }

    #[test]
    fn a_request_has_a_fixed_form() {
        assert_eq!(encode(Action::Remove(258)), b"\0\0\0\x14\x27\x10\0\0\0\0\0\x01\0\x05trift\x03\0\0\x01\x02");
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
