//! Plans Flink SQL into a dataflow graph.
//!
//! `syntax` parses a script, and `script` takes its statements in order. `table` checks each table's DDL and options,
//! and `query` makes each query a `relation`. `lower` then turns all the relations into one graph, whose expressions
//! come from `scalar`. Whatever cannot run with Flink's meaning is refused, by name and position.

mod built_in;
mod code;
mod draft;
mod error;
mod explain;
mod limits;
mod lower;
mod operator;
mod plan;
mod query;
mod relation;
mod scalar;
mod script;
mod settings;
mod syntax;
mod table;
mod types;

pub use built_in::{Algorithm, BuiltIn, MAX_DAMPING};
pub use code::{Library, Needs};
use draft::Purpose;
pub use draft::{Defined, DefinedColumn, Draft, SortKey};
pub use error::suggestion;
pub use plan::{JobSettings, Plan, PlanOptions, PlannedOutput, PlannedSink, PlannedSource, Position, SqlError, Target};

/// Plans a whole script as one job. It reads no file, network or clock, so a script always gives the same plan.
pub fn plan(script: &str, options: &PlanOptions) -> Result<Plan, SqlError> {
    on_a_deep_stack(|| script::plan(script, options.target, Purpose::Job, None)).map(|draft| draft.plan)
}

/// Plans a job that is still being written: it may lack an output, or end in a bare `SELECT`.
pub fn plan_draft(script: &str) -> Result<Draft, SqlError> {
    on_a_deep_stack(|| script::plan(script, Target::Cluster, Purpose::Draft, None))
}

/// Plans the `SELECT` that a script ends in as a job's only view. The script's own outputs only define their names.
pub fn plan_query(script: &str) -> Result<Draft, SqlError> {
    on_a_deep_stack(|| script::plan(script, Target::Cluster, Purpose::Query, None))
}

/// Plans only the outputs with these labels of a deployed job. Their state is laid out as in the whole script's plan.
pub fn plan_outputs(script: &str, labels: &[String]) -> Result<Plan, SqlError> {
    on_a_deep_stack(|| script::plan(script, Target::Cluster, Purpose::Job, Some(labels))).map(|draft| draft.plan)
}

fn on_a_deep_stack(plan: impl FnOnce() -> Result<Draft, SqlError> + Send) -> Result<Draft, SqlError> {
    std::thread::scope(|scope| {
        let planner = std::thread::Builder::new().name("sql-planner".into()).stack_size(limits::PLANNER_STACK_BYTES);
        let planner = planner.spawn_scoped(scope, plan);
        let planner = planner.map_err(|error| Position::START.error(format!("cannot start the planner: {error}")))?;
        planner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
