//! The end of a chain that leads to no key: its values become rows.

use std::sync::Arc;

use trift_dataflow::Error;
use trift_dataflow::code::{Code, Emit, Input, Transform};

use crate::chain::{self, Chain};
use crate::guard::unguarded;
use crate::types::check_size;

/// Appends a value's row, given its event time.
type Write<T> = Box<dyn Fn(&T, i64, &mut Vec<u8>) -> Result<(), String> + Send + Sync>;

struct Writing<T> {
    chain: Chain<T>,
    write: Write<T>,
}

pub(crate) fn writing<T: 'static>(
    chain: Chain<T>,
    write: impl Fn(&T, i64, &mut Vec<u8>) -> Result<(), String> + Send + Sync + 'static,
) -> Code {
    Code::Transform(Arc::new(Writing { chain, write: Box::new(write) }))
}

impl<T> Transform for Writing<T> {
    fn apply(&self, input: &mut Input<'_>, emit: Emit<'_>) -> Result<(), Error> {
        let stage = |value, time| {
            let mut row = Vec::with_capacity(64);
            (self.write)(&value, time, &mut row)?;
            check_size("a value that comes of it", &row).map(|()| row)
        };
        chain::run(&self.chain, input, stage, |_, from, mut staged| {
            unguarded(|| staged.try_for_each(|row| emit(from, &row)));
            Ok(())
        })
    }
}
