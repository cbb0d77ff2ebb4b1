//! The error codes of Kafka's protocol that this broker sends.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ErrorCode(pub(crate) i16);

impl ErrorCode {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const OFFSET_OUT_OF_RANGE: Self = Self(1);
    pub(crate) const CORRUPT_MESSAGE: Self = Self(2);
    pub(crate) const UNKNOWN_TOPIC_OR_PARTITION: Self = Self(3);
    pub(crate) const LEADER_NOT_AVAILABLE: Self = Self(5);
    pub(crate) const NOT_LEADER_OR_FOLLOWER: Self = Self(6);
    pub(crate) const REQUEST_TIMED_OUT: Self = Self(7);
    pub(crate) const MESSAGE_TOO_LARGE: Self = Self(10);
    pub(crate) const OFFSET_METADATA_TOO_LARGE: Self = Self(12);
    pub(crate) const NETWORK_EXCEPTION: Self = Self(13);
    pub(crate) const COORDINATOR_LOAD_IN_PROGRESS: Self = Self(14);
    pub(crate) const COORDINATOR_NOT_AVAILABLE: Self = Self(15);
    pub(crate) const NOT_COORDINATOR: Self = Self(16);
    pub(crate) const INVALID_TOPIC: Self = Self(17);
    pub(crate) const NOT_ENOUGH_REPLICAS: Self = Self(19);
    pub(crate) const INVALID_REQUIRED_ACKS: Self = Self(21);
    pub(crate) const ILLEGAL_GENERATION: Self = Self(22);
    pub(crate) const INCONSISTENT_GROUP_PROTOCOL: Self = Self(23);
    pub(crate) const INVALID_GROUP_ID: Self = Self(24);
    pub(crate) const UNKNOWN_MEMBER_ID: Self = Self(25);
    pub(crate) const INVALID_SESSION_TIMEOUT: Self = Self(26);
    pub(crate) const REBALANCE_IN_PROGRESS: Self = Self(27);
    pub(crate) const TOPIC_AUTHORIZATION_FAILED: Self = Self(29);
    pub(crate) const GROUP_AUTHORIZATION_FAILED: Self = Self(30);
    pub(crate) const CLUSTER_AUTHORIZATION_FAILED: Self = Self(31);
    pub(crate) const INVALID_TIMESTAMP: Self = Self(32);
    pub(crate) const UNSUPPORTED_SASL_MECHANISM: Self = Self(33);
    pub(crate) const ILLEGAL_SASL_STATE: Self = Self(34);
    pub(crate) const UNSUPPORTED_VERSION: Self = Self(35);
    pub(crate) const TOPIC_ALREADY_EXISTS: Self = Self(36);
    pub(crate) const INVALID_PARTITIONS: Self = Self(37);
    pub(crate) const INVALID_REPLICATION_FACTOR: Self = Self(38);
    pub(crate) const INVALID_REPLICA_ASSIGNMENT: Self = Self(39);
    pub(crate) const INVALID_CONFIG: Self = Self(40);
    pub(crate) const NOT_CONTROLLER: Self = Self(41);
    pub(crate) const INVALID_REQUEST: Self = Self(42);
    pub(crate) const UNSUPPORTED_FOR_MESSAGE_FORMAT: Self = Self(43);
    pub(crate) const POLICY_VIOLATION: Self = Self(44);
    pub(crate) const OUT_OF_ORDER_SEQUENCE_NUMBER: Self = Self(45);
    pub(crate) const INVALID_PRODUCER_EPOCH: Self = Self(47);
    pub(crate) const INVALID_TXN_STATE: Self = Self(48);
    pub(crate) const INVALID_PRODUCER_ID_MAPPING: Self = Self(49);
    pub(crate) const INVALID_TRANSACTION_TIMEOUT: Self = Self(50);
    pub(crate) const CONCURRENT_TRANSACTIONS: Self = Self(51);
    pub(crate) const TRANSACTIONAL_ID_AUTHORIZATION_FAILED: Self = Self(53);
    pub(crate) const SECURITY_DISABLED: Self = Self(54);
    pub(crate) const OPERATION_NOT_ATTEMPTED: Self = Self(55);
    pub(crate) const KAFKA_STORAGE_ERROR: Self = Self(56);
    pub(crate) const SASL_AUTHENTICATION_FAILED: Self = Self(58);
    pub(crate) const UNKNOWN_PRODUCER_ID: Self = Self(59);
    pub(crate) const NON_EMPTY_GROUP: Self = Self(68);
    pub(crate) const GROUP_ID_NOT_FOUND: Self = Self(69);
    pub(crate) const FETCH_SESSION_ID_NOT_FOUND: Self = Self(70);
    pub(crate) const FENCED_LEADER_EPOCH: Self = Self(74);
    pub(crate) const UNKNOWN_LEADER_EPOCH: Self = Self(75);
    pub(crate) const MEMBER_ID_REQUIRED: Self = Self(79);
    pub(crate) const PREFERRED_LEADER_NOT_AVAILABLE: Self = Self(80);
    pub(crate) const GROUP_MAX_SIZE_REACHED: Self = Self(81);
    pub(crate) const FENCED_INSTANCE_ID: Self = Self(82);
    pub(crate) const ELECTION_NOT_NEEDED: Self = Self(84);
    pub(crate) const NO_REASSIGNMENT_IN_PROGRESS: Self = Self(85);
    pub(crate) const GROUP_SUBSCRIBED_TO_TOPIC: Self = Self(86);
    pub(crate) const INVALID_RECORD: Self = Self(87);
    pub(crate) const UNSTABLE_OFFSET_COMMIT: Self = Self(88);
    pub(crate) const PRODUCER_FENCED: Self = Self(90);
    pub(crate) const RESOURCE_NOT_FOUND: Self = Self(91);
    pub(crate) const DUPLICATE_RESOURCE: Self = Self(92);
    pub(crate) const UNACCEPTABLE_CREDENTIAL: Self = Self(93);
    pub(crate) const UNKNOWN_TOPIC_ID: Self = Self(100);
    pub(crate) const TRANSACTIONAL_ID_NOT_FOUND: Self = Self(105);
    pub(crate) const FENCED_MEMBER_EPOCH: Self = Self(110);
    pub(crate) const UNRELEASED_INSTANCE_ID: Self = Self(111);
    pub(crate) const UNSUPPORTED_ASSIGNOR: Self = Self(112);
    pub(crate) const STALE_MEMBER_EPOCH: Self = Self(113);
    pub(crate) const MISMATCHED_ENDPOINT_TYPE: Self = Self(114);
    pub(crate) const UNSUPPORTED_ENDPOINT_TYPE: Self = Self(115);
    pub(crate) const TRANSACTION_ABORTABLE: Self = Self(120);
    pub(crate) const INVALID_REGULAR_EXPRESSION: Self = Self(128);

    pub(crate) fn of<T>(result: &Result<T, Self>) -> Self {
        result.as_ref().err().copied().unwrap_or(Self::NONE)
    }

    /// Whether the same request may succeed at the partition's next leader, or a little later.
    pub(crate) fn is_passing(self) -> bool {
        matches!(
            self,
            Self::NOT_LEADER_OR_FOLLOWER
                | Self::REQUEST_TIMED_OUT
                | Self::NETWORK_EXCEPTION
                | Self::COORDINATOR_NOT_AVAILABLE
                | Self::NOT_COORDINATOR
                | Self::NOT_ENOUGH_REPLICAS
        )
    }

    pub(crate) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: Some(message.into()) }
    }

    /// PRODUCER_FENCED came with KIP-588. Requests from before it know the same thing by another code.
    pub(crate) fn for_client(self, knows_fenced: bool) -> Self {
        if self == Self::PRODUCER_FENCED && !knows_fenced { Self::INVALID_PRODUCER_EPOCH } else { self }
    }
}

/// An error code, with words for the responses that have room for them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) code: ErrorCode,
    pub(crate) message: Option<String>,
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}
