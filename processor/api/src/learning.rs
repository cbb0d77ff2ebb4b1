//! Models that a job in Rust trains on its stream, one for each key.

use std::sync::Arc;

use trift_learn::{BadExample, MAX_CLUSTERS, MAX_FEATURES, Model, Summary, Task, Value};

use crate::aggregate::Fold;
use crate::guard::or_refuse;
use crate::keyed::Keyed;
use crate::table::Table;
use crate::types::Key;

type Reading<T, V> = Arc<dyn Fn(&T) -> V + Send + Sync>;

/// What a model sees of a value. One whose feature is `None` or not finite becomes a dead letter.
///
/// ```
/// # use trift_api::*;
/// type Sale = (String, f64, f64);
/// let features = Features::new().category("town", |sale: &Sale| sale.0.clone()).number("area", |sale| sale.1);
///
/// let job = Job::new("prices");
/// let sales = job.source::<Sale>(Connector::topic("sales"));
/// sales.key_by(|_| 0).linear_regression(&features, |sale| sale.2).view("model");
///
/// let mut driver = TestDriver::new(&job)?;
/// let sale = |town: &str, area, price| (town.to_owned(), area, price);
/// driver.send("sales", [sale("a", 10.0, 20.0), sale("a", 20.0, 40.0), sale("b", 10.0, 25.0)])?;
/// let model: Model = driver.view("model")?.remove(0);
/// assert_eq!(features.predict(&model, &sale("b", 30.0, 0.0)).map(f64::round), Ok(65.0));
/// # Ok::<(), Error>(())
/// ```
pub struct Features<T> {
    names: Vec<String>,
    readings: Vec<Reading<T, Value>>,
    /// The kinds and the names.
    layout: String,
}

impl<T> Clone for Features<T> {
    fn clone(&self) -> Self {
        Self { names: self.names.clone(), readings: self.readings.clone(), layout: self.layout.clone() }
    }
}

impl<T> Default for Features<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Features<T> {
    /// None yet.
    pub fn new() -> Self {
        Self { names: Vec::new(), readings: Vec::new(), layout: String::new() }
    }

    /// Adds one that is scaled by its mean and its standard deviation.
    pub fn number<N: Into<Option<f64>>>(self, name: &str, of: impl Fn(&T) -> N + Send + Sync + 'static) -> Self {
        self.with("number", name, Arc::new(move |value| of(value).into().map_or(Value::Missing, Value::Number)))
    }

    /// Adds one that is one-hot encoded.
    pub fn category<C: Into<Option<String>>>(self, name: &str, of: impl Fn(&T) -> C + Send + Sync + 'static) -> Self {
        self.with("category", name, Arc::new(move |value| of(value).into().map_or(Value::Missing, Value::Category)))
    }

    /// A regression's value or its probability of `true`, or the number of the nearest center, from 1.
    pub fn predict(&self, model: &Model, value: &T) -> Result<f64, BadExample> {
        model.predict(&self.of(value))
    }

    fn with(mut self, kind: &str, name: &str, reading: Reading<T, Value>) -> Self {
        self.layout += &format!(", {kind} {name:?}");
        self.names.push(name.into());
        self.readings.push(reading);
        self
    }

    fn of(&self, value: &T) -> Vec<Value> {
        self.readings.iter().map(|reading| reading(value)).collect()
    }
}

impl<K: Key, T: 'static> Keyed<K, T> {
    /// The least-squares fit of all of a key's values so far.
    pub fn linear_regression<N: Into<Option<f64>>>(
        self,
        features: &Features<T>,
        label: impl Fn(&T) -> N + Send + Sync + 'static,
    ) -> Table<K, Model> {
        self.train(Task::Linear, features, Arc::new(move |value| label(value).into()))
    }

    /// The probability that the label is `true`.
    pub fn logistic_regression<B: Into<Option<bool>>>(
        self,
        features: &Features<T>,
        label: impl Fn(&T) -> B + Send + Sync + 'static,
    ) -> Table<K, Model> {
        self.train(Task::Logistic, features, Arc::new(move |value| label(value).into().map(f64::from)))
    }

    /// The centers of up to 64 clusters.
    pub fn k_means(self, features: &Features<T>, clusters: usize) -> Table<K, Model> {
        if !(1..=MAX_CLUSTERS).contains(&clusters) {
            self.pairs.job.fail(format!("k-means finds from 1 to {MAX_CLUSTERS} clusters, not {clusters}"));
        }
        self.train(Task::Clusters(clusters), features, Arc::new(|_| Some(0.0)))
    }

    fn train(self, task: Task, features: &Features<T>, label: Reading<T, Option<f64>>) -> Table<K, Model> {
        if !(1..=MAX_FEATURES).contains(&features.names.len()) {
            self.pairs.job.fail(format!("a model has from 1 to {MAX_FEATURES} features, not {}", features.names.len()));
        }
        self.fold("model", Training { task, features: features.clone(), label })
    }
}

struct Training<T> {
    task: Task,
    features: Features<T>,
    label: Reading<T, Option<f64>>,
}

impl<T: 'static> Fold<T> for Training<T> {
    type State = Summary;
    type Output = Model;
    const KIND: &'static str = "model";
    const TAKES_ANY_ORDER: bool = true;

    fn layout(&self) -> String {
        format!(" {:?}{}", self.task, self.features.layout)
    }

    fn lift(&self, value: T) -> Summary {
        or_refuse(Summary::of(self.task, (self.label)(&value), self.features.of(&value)))
    }

    fn merge(&self, summary: &mut Summary, later: Summary) {
        summary.merge(later);
    }

    fn result(&self, summary: Summary) -> Model {
        summary.model(&self.features.names)
    }
}
