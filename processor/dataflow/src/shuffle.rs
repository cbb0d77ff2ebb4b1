//! Which shard owns a key, and how keyed rows are cut into messages for their owners.

use arrow::array::{AsArray, BinaryArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use trift_config::job::KEY_GROUPS;

use crate::error::{Error, Result};
use crate::graph::OperatorId;
use crate::progress::Progress;

/// A message stays near this size, unless it is a single larger row.
const MESSAGE_BYTES: usize = 512 << 10;

/// What one shard's part of a keyed operator tells another's.
#[derive(Clone, Debug)]
pub struct Message {
    pub operator: OperatorId,
    pub payload: Payload,
}

#[derive(Clone, Debug)]
pub enum Payload {
    /// The first column holds encoded keys. The others are the operator's own business.
    Rows(RecordBatch),
    /// It follows all the rows that it covers.
    Progress(Progress),
}

/// The top byte of the encoded key's XXH3-64. Stored state depends on it.
pub(crate) fn key_group(key: &[u8]) -> u8 {
    const { assert!(KEY_GROUPS == 1 << u8::BITS) };
    (xxhash_rust::xxh3::xxh3_64(key) >> 56) as u8
}

/// The shard, among `shards`, that owns an encoded key.
pub fn shard_of(key: &[u8], shards: usize) -> usize {
    shard_of_group(key_group(key), shards)
}

pub fn shard_of_group(key_group: u8, shards: usize) -> usize {
    usize::from(key_group) * shards / KEY_GROUPS
}

pub(crate) fn binary_column(rows: &RecordBatch, column: usize) -> Result<&BinaryArray> {
    rows.columns().get(column).and_then(|column| column.as_binary_opt()).ok_or(MISSHAPEN)
}

pub(crate) fn integer_column(rows: &RecordBatch, column: usize) -> Result<&Int64Array> {
    rows.columns().get(column).and_then(|column| column.as_primitive_opt()).ok_or(MISSHAPEN)
}

pub(crate) const MISSHAPEN: Error = Error::Damaged("shuffled rows do not have their operator's columns");

/// Deals rows to their owners, keeping their order.
pub(crate) fn route(rows: &RecordBatch, shards: usize) -> Result<Vec<(usize, RecordBatch)>> {
    let keys = binary_column(rows, 0)?;
    let variable: Vec<&BinaryArray> = rows.columns().iter().filter_map(|column| column.as_binary_opt()).collect();
    let fixed_bytes: usize =
        rows.columns().iter().map(|column| column.data_type().primitive_width().unwrap_or(4)).sum();
    let mut open = vec![(Vec::new(), 0); shards];
    let mut full = Vec::new();
    for row in 0..rows.num_rows() {
        let shard = shard_of(keys.value(row), shards);
        let row_bytes = fixed_bytes + variable.iter().map(|column| column.value_length(row) as usize).sum::<usize>();
        if open[shard].1 + row_bytes > MESSAGE_BYTES {
            full.push((shard, std::mem::take(&mut open[shard]).0));
        }
        open[shard].0.push(row as u32);
        open[shard].1 += row_bytes;
    }
    full.into_iter()
        .chain(open.into_iter().map(|(indices, _)| indices).enumerate())
        .filter(|(_, indices)| !indices.is_empty())
        .map(|(shard, indices)| Ok((shard, take_record_batch(rows, &UInt32Array::from(indices))?)))
        .collect()
}
