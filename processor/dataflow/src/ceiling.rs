//! The bound on what cannot be spread over several steps, nor left on disk.

use arrow::array::{Array, ArrayRef};

use crate::error::{Error, Result};

/// Beyond so many bytes a shard fails, rather than take its process down.
#[derive(Clone, Copy)]
pub(crate) struct Ceiling(pub(crate) usize);

impl Ceiling {
    pub(crate) fn check_output(self, bytes: usize) -> Result<()> {
        self.check(bytes, "the rows that it gives at once")
    }

    pub(crate) fn check_key(self, bytes: usize) -> Result<()> {
        self.check(bytes, "the rows that it has for one key")
    }

    fn check(self, bytes: usize, what: &str) -> Result<()> {
        if bytes <= self.0 {
            return Ok(());
        }
        Err(Error::TooLarge(format!("{what} take more than the limit of {} MiB", self.0 >> 20)))
    }
}

/// What the values take, without the rest of any buffer of which they are a slice.
pub(crate) fn bytes_of(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}
