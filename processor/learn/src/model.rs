//! What has been learned, as plain data that scores examples.

use serde::{Deserialize, Serialize};

use crate::clusters::least;
use crate::regression::probability;
use crate::{BadExample, Value, check};

/// A regression or a clustering, as it stands after some examples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Model {
    /// `linear_regression`, `logistic_regression` or `k_means`.
    pub kind: String,
    /// How many it has learned from.
    pub examples: u64,
    /// Over all of those: the root mean squared error, the mean log loss, or the root mean squared scaled distance to
    /// the nearest center.
    pub error: f64,
    /// A regression's sum where every term is 0.
    pub intercept: f64,
    /// One for each feature that is a number, and one for each category of the others.
    pub terms: Vec<Term>,
}

/// A number, or whether a feature has one category.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Term {
    /// Counted from 1.
    pub feature: i32,
    /// The feature's.
    pub name: String,
    /// `None` for a number.
    pub category: Option<String>,
    /// A number's standard deviation, by which distances are divided.
    pub scale: f64,
    /// What a regression's sum gains with each unit of it, unscaled.
    pub weight: f64,
    /// Where each cluster's center lies, unscaled.
    pub centers: Vec<f64>,
}

impl Term {
    fn value_in(&self, features: &[Value]) -> Result<f64, BadExample> {
        let given = usize::try_from(self.feature).ok().and_then(|number| features.get(number.checked_sub(1)?));
        match (given, &self.category) {
            (Some(Value::Number(number)), None) => Ok(*number),
            (Some(Value::Category(text)), Some(own)) => Ok(f64::from(text == own)),
            (_, own) => {
                let kind = if own.is_some() { "a category" } else { "a number" };
                Err(BadExample(format!("the model has learned feature {} as {kind}", self.feature)))
            }
        }
    }
}

impl Model {
    pub(crate) const LINEAR: &str = "linear_regression";
    pub(crate) const LOGISTIC: &str = "logistic_regression";
    pub(crate) const K_MEANS: &str = "k_means";

    /// The value, the probability of `true`, or the number of the nearest center from 1.
    #[doc(hidden)]
    pub fn predict(&self, features: &[Value]) -> Result<f64, BadExample> {
        let learned = self.terms.last().map_or(0, |last| last.feature);
        if usize::try_from(learned) != Ok(features.len()) {
            return Err(BadExample(format!("the model has {learned} features, not {}", features.len())));
        }
        check(features)?;
        let values = self.terms.iter().map(|term| term.value_in(features)).collect::<Result<Vec<_>, _>>()?;
        let terms = || self.terms.iter().zip(&values);
        let sum = || self.intercept + terms().map(|(term, value)| term.weight * value).sum::<f64>();
        let distance = |cluster: usize| {
            let gaps = terms().map(|(term, value)| Some((value - term.centers.get(cluster)?) / term.scale));
            gaps.map(|gap| Some(gap? * gap?)).sum::<Option<f64>>()
        };
        let score = match self.kind.as_str() {
            Self::LINEAR => Some(sum()),
            Self::LOGISTIC => Some(probability(sum())),
            Self::K_MEANS if !values.is_empty() => {
                least((0..).map_while(distance)).map(|(place, _)| place as f64 + 1.0)
            }
            _ => None,
        };
        score.ok_or_else(|| BadExample("the model is not one that training has made".into()))
    }
}
