//! What every script may call, though its code lies in the library of jobs in Rust, above the planner.

use crate::plan::{Position, SqlError, Target};

/// Code that a plan asks a [`Library`](crate::Library) for.
#[derive(Clone, Debug, PartialEq)]
pub enum BuiltIn {
    /// These take a label or a count, and then the features as two arrays: each is a number or a category, and NULL in
    /// the other array. Their last stage also takes the features' names.
    TrainLinear,
    TrainLogistic,
    TrainKMeans,
    /// It takes a model, and then the features likewise.
    Predict,
    /// From rows of two vertices and a weight to rows of a vertex and its result. Vertices are BIGINT or STRING.
    Graph {
        algorithm: Algorithm,
        has_text_vertices: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Algorithm {
    Components,
    PageRank {
        damping: f64,
    },
    /// The start is spelled out, whatever its type.
    ShortestPaths {
        start: String,
    },
}

/// Closer to 1, the rounds of PageRank have no useful bound.
pub const MAX_DAMPING: f64 = 0.99;

const MODEL: &str = "ROW<`kind` STRING, `examples` BIGINT, `error` DOUBLE, `intercept` DOUBLE, `terms` ARRAY<ROW<\
    `feature` INT, `name` STRING, `category` STRING, `scale` DOUBLE, `weight` DOUBLE, `centers` ARRAY<DOUBLE>>>>";

/// Each with its first parameter. A function that a script declares hides the one of its name here.
pub(crate) const FUNCTIONS: [(&str, &str, BuiltIn); 4] = [
    ("TRAIN_LINEAR_REGRESSION", "DOUBLE", BuiltIn::TrainLinear),
    ("TRAIN_LOGISTIC_REGRESSION", "BOOLEAN", BuiltIn::TrainLogistic),
    ("TRAIN_K_MEANS", "INT", BuiltIn::TrainKMeans),
    ("PREDICT", MODEL, BuiltIn::Predict),
];

pub(crate) const ALGORITHMS: [&str; 3] = ["CONNECTED_COMPONENTS", "PAGE_RANK", "SHORTEST_PATHS"];

pub(crate) fn declaration((name, first, built_in): &(&str, &str, BuiltIn)) -> String {
    let (kind, result) = if *built_in == BuiltIn::Predict { ("", "DOUBLE") } else { ("AGGREGATE", MODEL) };
    format!("CREATE {kind} FUNCTION {name}({first}, ARRAY<DOUBLE>, ARRAY<STRING>) RETURNS {result} LANGUAGE RUST")
}

pub(crate) fn check_iteration(what: &str, target: Target, position: Position) -> Result<(), SqlError> {
    match target {
        Target::LocalBatch => Ok(()),
        _ => Err(position.error(format!(
            "{what} goes round a cycle until all its input has settled, so a streaming job cannot have it: use \
             `trift run` in batch mode, over files or a range of a topic"
        ))),
    }
}
