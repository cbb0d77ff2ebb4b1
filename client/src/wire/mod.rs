//! A small client of Kafka's protocol: for a job's records, and for requests that librdkafka's wrapper does not offer.

mod connection;
mod directory;
mod fields;

pub(crate) use connection::{Connection, unreadable};
pub(crate) use directory::{Directory, Leader, TopicId, TopicRoutes};
pub(crate) use fields::{Fields, Request};

use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use crate::cluster::{Context, Result};

pub(crate) const CLIENT_ID: &str = "trift";

const METADATA: i16 = 3;
pub(crate) const FIND_COORDINATOR: i16 = 10;

/// Kafka's error codes, as far as they are told apart.
pub(crate) mod code {
    pub(crate) const NONE: i16 = 0;
    pub(crate) const OFFSET_OUT_OF_RANGE: i16 = 1;
    pub(crate) const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
    pub(crate) const DUPLICATE_SEQUENCE_NUMBER: i16 = 46;
    pub(crate) const CONCURRENT_TRANSACTIONS: i16 = 51;
    pub(crate) const OPERATION_NOT_ATTEMPTED: i16 = 55;

    /// Whether the same request may succeed later, or on another broker.
    pub(crate) fn is_passing(code: i16) -> bool {
        use rdkafka::types::RDKafkaErrorCode::*;
        super::known(code).is_some_and(|known| {
            matches!(
                known,
                UnknownTopicOrPartition
                    | UnknownTopicId
                    | InconsistentTopicId
                    | LeaderNotAvailable
                    | NotLeaderForPartition
                    | FencedLeaderEpoch
                    | UnknownLeaderEpoch
                    | OffsetNotAvailable
                    | RequestTimedOut
                    | BrokerNotAvailable
                    | ReplicaNotAvailable
                    | NetworkException
                    | KafkaStorageError
                    | NotEnoughReplicas
                    | NotEnoughReplicasAfterAppend
                    | CoordinatorLoadInProgress
                    | CoordinatorNotAvailable
                    | NotCoordinator
                    | ConcurrentTransactions
            )
        })
    }

    pub(crate) fn explain(code: i16) -> String {
        super::known(code).map_or_else(|| format!("the broker gave error {code}"), |known| known.to_string())
    }
}

fn known(code: i16) -> Option<RDKafkaErrorCode> {
    RDKafkaRespErr::try_from(i32::from(code)).ok().map(RDKafkaErrorCode::from)
}

pub(crate) fn address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// An error code and its message.
pub(crate) struct Verdict(pub(crate) i16, pub(crate) Option<String>);

impl Verdict {
    pub(crate) fn check(self) -> Result<(), String> {
        match self {
            Self(0, _) => Ok(()),
            Self(_, Some(message)) if !message.is_empty() => Err(message),
            Self(code, _) => Err(code::explain(code)),
        }
    }
}

impl Connection {
    /// `read` gives the answer, and gathers every verdict in it.
    pub(crate) fn ask<T>(
        &mut self,
        action: &str,
        request: &Request,
        read: impl FnOnce(&mut Fields<'_>, &mut Vec<Verdict>) -> Option<T>,
    ) -> Result<T> {
        let mut verdicts = Vec::new();
        let answer = self.call(request, |fields| read(fields, &mut verdicts)).to(action)?;
        verdicts.into_iter().try_for_each(Verdict::check).to(action)?;
        Ok(answer)
    }
}
