//! Plans Flink SQL into a dataflow graph.
//!
//! `syntax` parses a script, and `script` takes its statements in order. `table` checks each table's DDL and options,
//! and `query` has DataFusion plan each query. `lower` then turns all the plans into one graph, whose expressions come
//! from `scalar`. Whatever cannot run with Flink's meaning is refused, by name and position.

mod error;
mod limits;
mod lower;
mod plan;
mod query;
mod scalar;
mod script;
mod settings;
mod syntax;
mod table;
mod types;

pub use plan::{JobSettings, Plan, PlanOptions, PlannedOutput, PlannedSink, PlannedSource, Position, SqlError, Target};

/// Plans a whole script as one job. It reads no file, network or clock, so a script always gives the same plan.
pub fn plan(script: &str, options: &PlanOptions) -> Result<Plan, SqlError> {
    std::thread::scope(|scope| {
        let planner = std::thread::Builder::new().name("sql-planner".into()).stack_size(limits::PLANNER_STACK_BYTES);
        let planner = planner.spawn_scoped(scope, || script::plan(script, options.target));
        let planner = planner.map_err(|error| Position::START.error(format!("cannot start the planner: {error}")))?;
        planner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
