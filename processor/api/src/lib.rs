//! Jobs in Rust. The `trift` crate exports all of this, and adds the `main` that runs them.
//!
//! A [`Job`] writes itself down as a SQL script, in which each of its steps is a `CREATE OPERATOR`. So it is stored,
//! placed, rescaled and served as any other job is, and only running it takes its code.
#![warn(missing_docs)]

mod aggregate;
mod attempt;
mod built_in;
mod chain;
mod connector;
mod functions;
mod graph;
mod guard;
mod iteration;
mod job;
mod join;
mod keyed;
mod learning;
mod output;
mod process;
mod routing;
mod state;
mod stream;
mod table;
mod testing;
#[cfg(test)]
mod tests;
mod time;
mod types;
mod window;

pub use aggregate::Aggregator;
pub use connector::Connector;
pub use graph::{Graph, Vertex, VertexProgram};
pub use iteration::{Iteration, Rounds};
pub use job::{Error, Job, Program};
pub use join::Either;
pub use keyed::Keyed;
pub use learning::Features;
pub use process::{Context, Process, SideOutput, Timer};
pub use state::{ListState, MapState, ValueState};
pub use stream::{Change, Stream};
pub use table::Table;
pub use testing::{DeadLetter, TestDriver};
pub use time::Timestamp;
pub use trift_learn::{BadExample, Model, Term};
pub use types::{Data, Key};
pub use window::{Trigger, WindowResult, Windowed, Windows};
