//! The dataflow graph, its operators and their state.
//!
//! A [`Graph`] says what a job computes. A [`Shard`] runs all of it over a share of the input and of the keys.
//! Nothing here does I/O or reads a clock: a runner feeds a shard and carries out the [`Effects`] that it returns.

mod batch;
mod ceiling;
pub mod code;
mod codec;
mod collections;
mod counts;
mod effects;
mod error;
mod expression;
mod graph;
mod key_table;
mod open_windows;
mod operators;
mod pace;
mod packed;
mod progress;
mod reshard;
mod shard;
mod shuffle;
mod state;
mod stored_keys;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use codec::{RowDecoder, encode_rows};
pub use counts::{Counts, Gauge};
pub use effects::{Effects, Reject, RejectKind};
pub use error::Error;
pub use expression::{Expr, Expression};
pub use graph::*;
pub use open_windows::OpenWindows;
pub use operators::{CountedRow, Piles, Prepared, RecordTimes, Shelf, Shelved, Spill};
pub use pace::Pace;
pub use progress::{Activity, Progress, WatermarkMerger};
pub use reshard::Watermarks;
pub use shard::{Durability, Shard};
pub use shuffle::{Message, Payload, shard_of, shard_of_group};
pub use state::{Changes, Entry, Keyspace, Store};
