//! What an operator asks of code that is not the engine's own. Values cross as bytes, rows in the [codec](crate::codec).
//!
//! A graph is planned without that code, so that any node can serve and place a job. Only a node that runs it must fill
//! the graph's [`Slot`]s first.

mod input;
mod scope;

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;

pub use self::input::{Element, Input, Parcels};
pub(crate) use self::scope::{CLOCK_TIMERS, RESUME};
pub use self::scope::{Domain, Scope};
use crate::error::{Error, Result};
pub use crate::key_table::KeyTable;
pub use crate::operators::{ordered_time, time_at};

/// The place of one function's or operator's code in a graph.
#[derive(Clone)]
pub struct Slot(Arc<(String, OnceLock<Code>)>);

#[derive(Clone)]
pub enum Code {
    Function(Arc<dyn Function>),
    /// It lives for ever, so that a lane's kind can be copied.
    Aggregate(&'static dyn Accumulation),
    Transform(Arc<dyn Transform>),
    Keyed(Arc<dyn KeyedCode>),
}

impl Slot {
    pub fn new(name: &str) -> Self {
        Self(Arc::new((name.into(), OnceLock::new())))
    }

    pub fn fill(&self, code: Code) {
        self.0.1.get_or_init(|| code);
    }

    /// `of_kind` picks the kind of code that the caller needs.
    pub fn code<'a, T>(&'a self, of_kind: impl FnOnce(&'a Code) -> Option<T>) -> Result<T> {
        let lacking = || Error::Unsupported(format!("this program lacks the Rust code of `{}`", self.0.0));
        self.0.1.get().and_then(of_kind).ok_or_else(lacking)
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.0)
    }
}

/// As [`Expression::evaluate`](crate::Expression::evaluate).
pub trait Function: Send + Sync {
    fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef, String>;
}

/// An aggregate as three steps. The first and the last may fail for a row, and the merging between them may not.
pub trait Accumulation: fmt::Debug + Send + Sync {
    /// From a call's arguments to the state of that row alone.
    fn lift(&self) -> &dyn Function;

    fn open(&self, state: &[u8]) -> Box<dyn Accumulator>;

    /// From a state, or NULL for no rows, to the result.
    fn finish(&self) -> &dyn Function;
}

pub trait Accumulator: Send {
    fn merge(&mut self, state: &[u8]);

    fn state(&self) -> Vec<u8>;
}

/// Takes the number of an input row, and a row that comes of it.
pub type Emit<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

/// Gives any number of rows for each row, and keeps nothing.
pub trait Transform: Send + Sync {
    fn apply(&self, input: &mut Input<'_>, emit: Emit<'_>) -> Result<()>;
}

pub trait KeyedCode: Send + Sync {
    /// One shard's two halves.
    fn open(&self) -> (Box<dyn Router>, Box<dyn Handler>);
}

/// Runs where the input is, and makes keyed elements of it.
pub trait Router: Send {
    fn push(&mut self, input: &mut Input<'_>, parcels: &mut Parcels) -> Result<()>;

    /// Sends what it has held back to combine it.
    fn drain(&mut self, _parcels: &mut Parcels) -> Result<()> {
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// Runs where the key's state is. Between steps it keeps nothing but in its scope's state.
pub trait Handler: Send {
    fn take(&mut self, element: Element<'_>, scope: &mut Scope<'_, '_, '_>) -> Result<()>;

    fn wake(&mut self, key: &[u8], timer: (Domain, i64), scope: &mut Scope<'_, '_, '_>) -> Result<()>;

    /// Is told before its first step how many shards the job has.
    fn set_shards(&mut self, _count: usize) {}

    /// Whether elements may wait for a later step, because one of them can give any number of rows.
    fn may_put_off(&self) -> bool {
        false
    }

    /// Ends each step.
    fn finish(&mut self, _scope: &mut Scope<'_, '_, '_>) -> Result<()> {
        Ok(())
    }
}
