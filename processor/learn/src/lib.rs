//! Models that learn from a stream. Examples go into a [`Summary`] of bounded size, which merges with any other, and a
//! [`Model`] is fitted to that.
//!
//! A model is a pure function of its summary, bit for bit on every machine: SQL takes a former model back by fitting it
//! again. So nothing here draws on the system's randomness or its mathematical library.

mod clusters;
mod draws;
mod model;
mod regression;
mod summary;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use crate::model::{Model, Term};
pub use crate::summary::Summary;

pub const MAX_FEATURES: usize = 128;
pub const MAX_CLUSTERS: usize = 64;
/// Sums of squares stay finite below it.
const MAX_NUMBER: f64 = 1e100;
const MAX_CATEGORY_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    Linear,
    /// Its labels are 0 and 1.
    Logistic,
    /// Of this many clusters. Its labels are 0.
    Clusters(usize),
}

/// One feature of one example.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    Category(String),
    Missing,
}

/// Why a model can neither learn from an example nor score it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadExample(String);

fn fault_of(number: f64) -> Option<String> {
    match number.abs() {
        ..=MAX_NUMBER => None,
        f64::INFINITY => Some("is infinite".into()),
        _ if number.is_nan() => Some("is NaN".into()),
        _ => Some(format!("is beyond {MAX_NUMBER:e}")),
    }
}

fn check(features: &[Value]) -> Result<(), BadExample> {
    let fault = |value: &Value| match value {
        Value::Number(number) => fault_of(*number),
        Value::Category(text) => {
            (text.len() > MAX_CATEGORY_BYTES).then(|| format!("has over {MAX_CATEGORY_BYTES} bytes"))
        }
        Value::Missing => Some("is missing".into()),
    };
    let first = (1..).zip(features).find_map(|(number, value)| Some(format!("feature {number} {}", fault(value)?)));
    first.map_or(Ok(()), |reason| Err(BadExample(reason)))
}
