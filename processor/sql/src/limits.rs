//! Bounds on a script's shape. Each keeps planning quick, or keeps a recursion within its thread's stack.

/// Open brackets at any point. The parser recurses on them.
pub(crate) const MAX_BRACKET_DEPTH: usize = 64;

/// Levels of one expression as written. A chain of AND or of OR is one level.
pub(crate) const MAX_EXPRESSION_DEPTH: usize = 128;

/// Levels of an expression once views are folded in and casts added. Evaluation recurses on a worker's 2 MiB stack.
pub(crate) const MAX_COMPILED_DEPTH: usize = 256;

/// Steps of one compiled expression, counting an operand as often as BETWEEN, CASE or IN evaluates it.
pub(crate) const MAX_COMPILED_STEPS: usize = 50_000;

/// Levels of ROW, ARRAY and MAP. Formats and state recurse on them too.
pub(crate) const MAX_TYPE_DEPTH: usize = 32;

/// Parts of one type. `ROW(x, x)` through a chain of views would double them at each step.
pub(crate) const MAX_TYPE_PARTS: usize = 2_000;

/// Columns of a table or a query, and keys or aggregates of a SELECT. Names are matched by linear search.
pub(crate) const MAX_COLUMNS: usize = 1_000;

/// SELECTs in a script, nested ones included.
pub(crate) const MAX_SELECTS: usize = 1_000;

/// Regular expressions in a script, counting a view again at each use. Each can take milliseconds and a megabyte.
pub(crate) const MAX_PATTERNS: usize = 500;

/// Relational steps under one query with its views expanded, about three for each nested SELECT.
pub(crate) const MAX_PLAN_DEPTH: usize = 256;

/// Columns and expression nodes that a whole script expands to, counting a view again at each use. A wide
/// step counts for more, since finding all its columns by name takes quadratic time.
pub(crate) const MAX_EXPANDED_SIZE: usize = 500_000;

/// Each row is repeated for each of them. It is a CUBE of eight keys.
pub(crate) const MAX_GROUPING_SETS: usize = 256;

/// A window's size over its slide or step. A day by the second fits.
pub(crate) const MAX_WINDOWS_OF_A_ROW: i64 = 100_000;

/// A window's lengths, which are added to times.
pub(crate) const MAX_WINDOW_MS: i64 = 36_525 * 86_400_000;

/// Variables of one MATCH_RECOGNIZE. A row may be tested against each, for every partial match.
pub(crate) const MAX_PATTERN_VARIABLES: usize = 100;

/// The offset of FIRST or LAST. For LAST, every partial match keeps that many values.
pub(crate) const MAX_PATTERN_OFFSET: usize = 100;

/// Nodes of the graph. Each shard visits them all at every step.
pub(crate) const MAX_OPERATORS: usize = 4_096;

/// Sinks and materialized views. Each runs on every shard.
pub(crate) const MAX_OUTPUTS: usize = 256;

/// Each lowers the script's materialized views again.
pub(crate) const MAX_EXPLANATIONS: usize = 32;

/// One string that a function builds. A longer one would not fit a row of state.
pub(crate) const MAX_TEXT_BYTES: usize = trift_config::job::MAX_ROW_BYTES;

/// The strings that a function builds for one batch. A larger batch is computed in halves.
pub(crate) const MAX_COLUMN_BYTES: usize = 8 * MAX_TEXT_BYTES;

/// The planner's own stack, so that the caller's size does not matter. Only the pages it touches cost memory.
pub(crate) const PLANNER_STACK_BYTES: usize = 64 << 20;
