//! Connected components, PageRank and shortest paths, as vertex programs. Each gives a result for each vertex's number.

use foldhash::{HashMap, HashMapExt};

use super::adjacency::Adjacency;
use super::vertex::{Vertex, VertexProgram, run};
use crate::iteration::{Rounds, shown};
use crate::types::Key;

/// Sums of weights stay finite below it.
const MAX_WEIGHT: f64 = 1e100;
/// PageRank stops once no rank moves by more than this share of itself.
const RANK_TOLERANCE: f64 = 1e-9;
/// The greatest damping needs about 4,000.
const MAX_RANK_ROUNDS: u64 = 10_000;

pub(crate) fn check_weight(weight: f64) -> Result<f64, String> {
    match weight {
        0.0..=MAX_WEIGHT => Ok(weight),
        _ => Err(format!("an edge's weight must be from 0 to {MAX_WEIGHT:e}, not {weight:?}")),
    }
}

fn lower<T: PartialOrd>(value: &mut T, offered: Option<T>) -> bool {
    offered.filter(|offered| offered < value).map(|offered| *value = offered).is_some()
}

struct LeastLabel;

impl<K> VertexProgram<K> for LeastLabel {
    type Value = u32;
    type Message = u32;

    /// Scrambled. With the numbers themselves, every vertex of a sorted chain would change in every round.
    fn start(&self, vertex: &Vertex<'_, K>) -> u32 {
        vertex.number().wrapping_mul(0x9E37_79B1)
    }

    fn send(&self, _: &Vertex<'_, K>, label: &u32, _: f64) -> Option<u32> {
        Some(*label)
    }

    fn merge(&self, label: &mut u32, other: u32) {
        *label = other.min(*label);
    }

    fn update(&self, _: &Vertex<'_, K>, label: &mut u32, offered: Option<u32>, _: f64) -> bool {
        lower(label, offered)
    }
}

/// The least id of each one's component. The graph is undirected.
pub(crate) fn components<K: Clone + Sync>(graph: &Adjacency<K>, threads: usize) -> Vec<Option<K>> {
    let (labels, mut least) = (run(graph, &LeastLabel, Rounds::delta(u64::MAX), threads), HashMap::new());
    labels.into_iter().zip(&graph.ids).map(|(label, id)| Some(K::clone(least.entry(label).or_insert(id)))).collect()
}

struct PageRank {
    damping: f64,
}

impl<K> VertexProgram<K> for PageRank {
    type Value = f64;
    type Message = f64;

    fn start(&self, vertex: &Vertex<'_, K>) -> f64 {
        1.0 / vertex.count() as f64
    }

    fn send(&self, vertex: &Vertex<'_, K>, rank: &f64, weight: f64) -> Option<f64> {
        (weight > 0.0).then(|| rank * (weight / vertex.weight_sum()))
    }

    /// A vertex with no way out shares its rank among all.
    fn pool(&self, vertex: &Vertex<'_, K>, rank: &f64) -> f64 {
        if vertex.weight_sum() > 0.0 { 0.0 } else { *rank }
    }

    fn merge(&self, rank: &mut f64, other: f64) {
        *rank += other;
    }

    fn update(&self, vertex: &Vertex<'_, K>, rank: &mut f64, received: Option<f64>, pooled: f64) -> bool {
        let for_all = (1.0 - self.damping + self.damping * pooled) / vertex.count() as f64;
        let former = std::mem::replace(rank, for_all + self.damping * received.unwrap_or(0.0));
        (*rank - former).abs() > RANK_TOLERANCE * *rank
    }
}

pub(crate) fn page_rank<K: Sync>(graph: &Adjacency<K>, damping: f64, threads: usize) -> Vec<Option<f64>> {
    run(graph, &PageRank { damping }, Rounds::bulk(MAX_RANK_ROUNDS), threads).into_iter().map(Some).collect()
}

struct Distances {
    start: usize,
}

impl<K> VertexProgram<K> for Distances {
    type Value = f64;
    type Message = f64;

    fn start(&self, vertex: &Vertex<'_, K>) -> f64 {
        if vertex.number() as usize == self.start { 0.0 } else { f64::INFINITY }
    }

    fn send(&self, _: &Vertex<'_, K>, distance: &f64, weight: f64) -> Option<f64> {
        distance.is_finite().then_some(distance + weight)
    }

    fn merge(&self, distance: &mut f64, other: f64) {
        *distance = distance.min(other);
    }

    fn update(&self, _: &Vertex<'_, K>, distance: &mut f64, offered: Option<f64>, _: f64) -> bool {
        lower(distance, offered)
    }
}

/// A vertex that no path reaches has none.
pub(crate) fn shortest_paths<K: Key + Ord + Sync>(
    graph: &Adjacency<K>,
    start: &K,
    threads: usize,
) -> Result<Vec<Option<f64>>, String> {
    let unknown = |_| format!("no edge has the vertex {}, at which the paths should start", shown(start));
    let program = Distances { start: graph.ids.binary_search(start).map_err(unknown)? };
    let distances = run(graph, &program, Rounds::delta(u64::MAX), threads);
    Ok(distances.into_iter().map(|distance| distance.is_finite().then_some(distance)).collect())
}
