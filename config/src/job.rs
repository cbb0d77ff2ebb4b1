//! Limits that hold for every job, in `trift run` and on a processor.

/// A script's size. Hand-written jobs are a few kilobytes, and the job's record must fit a topic with room to spare.
pub const MAX_SCRIPT_BYTES: usize = 512 << 10;

/// Keys hash into this many groups, and a shard owns a range of them. It is part of the stored format.
pub const KEY_GROUPS: usize = 256;

/// A shard needs at least one key group.
pub const MAX_SHARDS: usize = KEY_GROUPS;

/// Warm copies of each shard.
pub const MAX_STANDBYS: usize = 4;

/// An encoded grouping or primary key. The local store takes keys of up to 64 KiB.
pub const MAX_KEY_BYTES: usize = 60 << 10;

/// An encoded row in state or in a shuffle. It must fit one record of an internal topic.
pub const MAX_ROW_BYTES: usize = 8 << 20;

/// What UNNEST copies of one row's other columns, over all its elements. One row's output is one transaction's.
pub const MAX_UNNESTED_BYTES: usize = 64 << 20;

/// A record of an internal topic: one row with its key and framing.
pub const MAX_INTERNAL_RECORD_BYTES: usize = 16 << 20;

const _: () = assert!(MAX_KEY_BYTES + MAX_ROW_BYTES < MAX_INTERNAL_RECORD_BYTES);
