//! A graph in memory, as compressed sparse rows.

use std::ops::Range;

use crate::iteration::{Places, place_of};
use crate::types::Key;

/// A source, a target and a weight.
pub(crate) type Edge<K> = (K, K, f64);

pub(crate) struct Adjacency<K> {
    /// Sorted, so that no result depends on the order of the input. A vertex's number is its place here.
    pub(super) ids: Vec<K>,
    /// Where each vertex's edges start, and where the last one's end.
    starts: Vec<usize>,
    pub(super) targets: Vec<u32>,
    /// Empty if all are 1.
    pub(super) weights: Vec<f64>,
    pub(super) weight_sums: Vec<f64>,
}

impl<K> Adjacency<K> {
    #[inline]
    pub(super) fn edges_of(&self, vertex: u32) -> Range<usize> {
        self.starts[vertex as usize]..self.starts[vertex as usize + 1]
    }
}

impl<K: Key + Ord> Adjacency<K> {
    /// `compute` gives each vertex's result, or none.
    pub(crate) fn results<V>(
        edges: Vec<Vec<Edge<K>>>,
        is_undirected: bool,
        compute: impl FnOnce(&Self) -> Result<Vec<Option<V>>, String>,
    ) -> Result<Vec<(K, V)>, String> {
        let graph = Self::new(edges, is_undirected);
        let results = if graph.ids.is_empty() { Vec::new() } else { compute(&graph)? };
        Ok(graph.ids.into_iter().zip(results).filter_map(|(id, result)| Some((id, result?))).collect())
    }

    fn new(parts: Vec<Vec<Edge<K>>>, is_undirected: bool) -> Self {
        let (mut places, mut edges) = (Places::default(), Vec::with_capacity(parts.iter().map(Vec::len).sum()));
        for part in parts {
            edges.extend(
                part.into_iter()
                    .map(|(from, to, weight)| (place_of(&mut places, from), place_of(&mut places, to), weight)),
            );
        }
        let mut sorted = Vec::from_iter(places.into_iter().enumerate());
        sorted.sort_unstable_by(|one, other| one.1.cmp(&other.1));
        let mut numbers = vec![0; sorted.len()];
        sorted.iter().enumerate().for_each(|(number, (place, _))| numbers[*place] = number as u32);
        let each_edge = |visit: &mut dyn FnMut(usize, u32, f64)| {
            for &(from, to, weight) in &edges {
                let (from, to) = (numbers[from as usize], numbers[to as usize]);
                visit(from as usize, to, weight);
                if is_undirected && from != to {
                    visit(to as usize, from, weight);
                }
            }
        };

        // Each start begins as its vertex's end, and moves back as the edges are put in.
        let (mut starts, mut weight_sums) = (vec![0; sorted.len() + 1], vec![0.0; sorted.len()]);
        each_edge(&mut |from, _, weight| {
            (starts[from], weight_sums[from]) = (starts[from] + 1, weight_sums[from] + weight)
        });
        let count = starts.iter_mut().fold(0, |before, start| {
            *start += before;
            *start
        });
        let is_weighted = edges.iter().any(|&(.., weight)| weight != 1.0);
        let (mut targets, mut weights) = (vec![0; count], vec![0.0; if is_weighted { count } else { 0 }]);
        each_edge(&mut |from, to, weight| {
            starts[from] -= 1;
            targets[starts[from]] = to;
            if is_weighted {
                weights[starts[from]] = weight;
            }
        });
        Self { ids: sorted.into_iter().map(|(_, id)| id).collect(), starts, targets, weights, weight_sums }
    }
}
