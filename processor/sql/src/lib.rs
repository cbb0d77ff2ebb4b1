//! Plans Flink SQL into a dataflow graph.

mod plan;

pub use plan::{JobSettings, Plan, PlanOptions, PlannedSink, PlannedSource, Position, SqlError, Target};
