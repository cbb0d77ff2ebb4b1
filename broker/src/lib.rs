//! A partitioned, Raft-backed log that speaks the Kafka protocol.
