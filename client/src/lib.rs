//! Kafka access, a typed REST client and the administration commands.
