//! The planner's tests. Answers come from running the planned graph on one shard.

mod avro;
mod connectors;
mod definitions;
mod expressions;
mod functions;
#[path = "../../../../fuzz/harness/mod.rs"]
mod fuzz;
mod fuzzing;
mod harness;
mod limits;
mod modes;
mod patterns;
mod plans;
mod queries;
mod random;
mod refusals;
