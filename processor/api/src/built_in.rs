//! The code behind SQL's graph algorithms and its functions that train and score.

use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use trift_dataflow::code::Code;
use trift_learn::{Model, Summary, Task, Value};
use trift_sql::{Algorithm, BuiltIn};

use crate::chain::{self, Chain};
use crate::functions::{Accumulating, scalar};
use crate::graph::{Adjacency, Edge, check_weight, components, page_rank, shortest_paths};
use crate::guard::{or_refuse, refuse};
use crate::iteration::gathering;
use crate::stream::Change;
use crate::types::{Data, Key, Layout, unpack};

/// A first argument, and then the features. See [`BuiltIn`].
type Call<T> = (T, Vec<Option<f64>>, Vec<Option<String>>);
type Training = LazyLock<Accumulating<Summary>>;

static LINEAR: Training = LazyLock::new(|| training(|call: Call<Option<f64>>| summary(Task::Linear, call.0, call)));
static LOGISTIC: Training =
    LazyLock::new(|| training(|call: Call<Option<bool>>| summary(Task::Logistic, call.0.map(f64::from), call)));
static K_MEANS: Training =
    LazyLock::new(|| training(|call: Call<i32>| summary(Task::Clusters(call.0 as usize), Some(0.0), call)));

pub(crate) fn code_of(built_in: &BuiltIn) -> Code {
    match built_in {
        BuiltIn::TrainLinear => Code::Aggregate(&*LINEAR),
        BuiltIn::TrainLogistic => Code::Aggregate(&*LOGISTIC),
        BuiltIn::TrainKMeans => Code::Aggregate(&*K_MEANS),
        BuiltIn::Predict => {
            scalar(|(model, numbers, categories): Call<Model>| or_refuse(model.predict(&features(numbers, categories))))
        }
        BuiltIn::Graph { algorithm, has_text_vertices: true } => graph::<String>(algorithm.clone()),
        BuiltIn::Graph { algorithm, has_text_vertices: false } => graph::<i64>(algorithm.clone()),
    }
}

fn features(numbers: Vec<Option<f64>>, categories: Vec<Option<String>>) -> Vec<Value> {
    let value = |(number, category): (Option<f64>, Option<String>)| {
        number.map(Value::Number).or(category.map(Value::Category)).unwrap_or(Value::Missing)
    };
    numbers.into_iter().zip(categories).map(value).collect()
}

fn summary<T>(task: Task, label: Option<f64>, (_, numbers, categories): Call<T>) -> Summary {
    or_refuse(Summary::of(task, label, features(numbers, categories)))
}

fn training<T: Data>(of: fn(Call<T>) -> Summary) -> Accumulating<Summary> {
    let finish = |(state, names): (Vec<u8>, Vec<String>)| Ok(unpack::<Summary>(&state)?.model(&names));
    Accumulating::new(of, Summary::merge, finish)
}

fn graph<K: Key + Ord + Clone + Sync + FromStr>(algorithm: Algorithm) -> Code {
    match algorithm {
        Algorithm::Components => over_edges(true, |graph: &Adjacency<K>, threads| Ok(components(graph, threads))),
        Algorithm::PageRank { damping } => {
            over_edges(false, move |graph: &Adjacency<K>, threads| Ok(page_rank(graph, damping, threads)))
        }
        Algorithm::ShortestPaths { start } => over_edges(false, move |graph: &Adjacency<K>, threads| {
            shortest_paths(graph, &start.parse().map_err(|_| format!("`{start}` is no vertex"))?, threads)
        }),
    }
}

fn over_edges<K: Key + Ord + Sync, V: Data>(
    is_undirected: bool,
    compute: impl Fn(&Adjacency<K>, usize) -> Result<Vec<Option<V>>, String> + Send + Sync + 'static,
) -> Code {
    let rows = chain::changes(Layout::<(Option<K>, Option<K>, Option<f64>)>::new());
    let edge = |row| match row {
        (Some(source), Some(target), Some(weight)) => (source, target, or_refuse(check_weight(weight))),
        (.., None) => refuse("an edge's weight is NULL".into()),
        _ => refuse("an end of an edge is NULL".into()),
    };
    let edges: Chain<Change<Edge<K>>> = Arc::new(move |batch, row, next| {
        rows(batch, row, &mut |change| match change {
            Change::Insert(row) => next(Change::Insert(edge(row))),
            Change::Retract(row) => next(Change::Retract(edge(row))),
        })
    });
    let layout = Layout::<(K, V)>::new();
    let results = move |edges, threads| Adjacency::results(edges, is_undirected, |graph| compute(graph, threads));
    gathering(edges, results, move |result, row| Ok(layout.write(result, row)?))
}
