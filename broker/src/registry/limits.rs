//! Every node holds the whole registry on disk, and its leader in memory too.

/// One schema, with the names in its references.
pub(super) const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// A schema travels as a JSON string, in which each quote takes two bytes.
pub(super) const MAX_BODY_BYTES: usize = 2 * MAX_SCHEMA_BYTES + (64 << 10);
pub(super) const MAX_SUBJECT_BYTES: usize = 1024;
/// The schemas that one refers to, directly or not.
pub(super) const MAX_REFERENCES: usize = 256;
/// Their bytes together. Parsed, they take many times as much.
pub(super) const MAX_REFERENCED_BYTES: usize = 4 << 20;

pub(super) const MAX_TOTAL_SCHEMA_BYTES: usize = 256 << 20;
/// Softly deleted ones count. Subjects with a config of their own have the same bound, as do those with a mode.
pub(super) const MAX_VERSIONS: usize = 100_000;
/// A subject is deleted in one batch.
pub(super) const MAX_VERSIONS_PER_SUBJECT: usize = 10_000;

/// A list crosses the connection that also carries the nodes' pulses.
pub(super) const MAX_LIST_BYTES: usize = 8 << 20;
/// Requests that one node has under way. More are told to come again.
pub(super) const MAX_PENDING_REQUESTS: usize = 256;
/// Reads that the leader works on at once, each on a thread.
pub(super) const CONCURRENT_READS: usize = 4;
