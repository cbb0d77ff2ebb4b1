//! The dataflow graph, its operators and their state.
//!
//! A [`Graph`] says what a job computes. A [`Shard`] runs all of it over a share of the input and of the keys.
//! Nothing here does I/O or reads a clock: a runner feeds a shard and carries out the [`Effects`] that it returns.

mod batch;
mod error;
mod expression;
mod graph;

pub use batch::Batch;
pub use error::Error;
pub use expression::{Expr, Expression};
pub use graph::{
    Aggregate, AggregateCall, AggregateFunction, EventTime, Graph, NodeId, OperatorId, Source, Tumble, Unnest, View,
};
