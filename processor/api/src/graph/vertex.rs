//! Programs that think like a vertex, after Pregel (Malewicz and others, SIGMOD 2010).

use std::convert::Infallible;

use super::adjacency::Adjacency;
use crate::iteration::{Post, Rounds, Steps, go_round};

/// A vertex, as a [`VertexProgram`] sees it.
pub struct Vertex<'a, K> {
    graph: &'a Adjacency<K>,
    number: u32,
}

impl<K> Vertex<'_, K> {
    /// As the edges name it.
    pub fn id(&self) -> &K {
        &self.graph.ids[self.number as usize]
    }

    /// Its place among the sorted ids, from 0.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// How many edges leave it.
    pub fn degree(&self) -> usize {
        self.graph.edges_of(self.number).len()
    }

    /// Of the edges that leave it.
    pub fn weight_sum(&self) -> f64 {
        self.graph.weight_sums[self.number as usize]
    }

    /// How many vertices the graph has.
    pub fn count(&self) -> usize {
        self.graph.ids.len()
    }
}

/// In each round vertices send messages along their edges, and are updated by those that they get.
pub trait VertexProgram<K>: Send + Sync + 'static {
    /// What each vertex holds, and its result.
    type Value: Send + Sync;
    /// What passes along an edge.
    type Message: Send;

    /// Its value before the first round.
    fn start(&self, vertex: &Vertex<'_, K>) -> Self::Value;

    /// Is called for each edge that leaves the vertex.
    fn send(&self, vertex: &Vertex<'_, K>, value: &Self::Value, weight: f64) -> Option<Self::Message>;

    /// What it adds, when it sends, to a sum that every update of that round is given.
    fn pool(&self, _vertex: &Vertex<'_, K>, _value: &Self::Value) -> f64 {
        0.0
    }

    /// Makes one of two messages to a vertex. They come in no fixed order.
    fn merge(&self, message: &mut Self::Message, other: Self::Message);

    /// Says whether the value has changed.
    fn update(
        &self,
        vertex: &Vertex<'_, K>,
        value: &mut Self::Value,
        message: Option<Self::Message>,
        pooled: f64,
    ) -> bool;
}

/// Each vertex's last value, by its number.
pub(super) fn run<K: Sync, P: VertexProgram<K>>(
    graph: &Adjacency<K>,
    program: &P,
    rounds: Rounds,
    threads: usize,
) -> Vec<P::Value> {
    let start = |number| program.start(&Vertex { graph, number: number as u32 });
    let mut values = (0..graph.ids.len()).map(start).collect();
    go_round(&mut ByEdge { graph, program }, &mut values, rounds, threads);
    values
}

struct ByEdge<'a, K, P> {
    graph: &'a Adjacency<K>,
    program: &'a P,
}

impl<K: Sync, P: VertexProgram<K>> Steps<P::Value> for ByEdge<'_, K, P> {
    type Message = P::Message;
    type Stranger = Infallible;

    #[inline]
    fn send(&self, number: u32, value: &P::Value, post: &mut Post<P::Message, Infallible>) {
        let (graph, edges) = (self.graph, self.graph.edges_of(number));
        let (vertex, weights) = (Vertex { graph, number }, graph.weights.get(edges.clone()).unwrap_or_default());
        post.pooled += self.program.pool(&vertex, value);
        for (edge, &target) in graph.targets[edges].iter().enumerate() {
            if let Some(message) = self.program.send(&vertex, value, weights.get(edge).copied().unwrap_or(1.0)) {
                post.send(target, message);
            }
        }
    }

    fn admit(&mut self, stranger: Infallible, _: &mut Vec<P::Value>) -> (u32, P::Message) {
        match stranger {}
    }

    fn merge(&self, message: &mut P::Message, other: P::Message) {
        self.program.merge(message, other);
    }

    fn update(&self, number: u32, value: &mut P::Value, message: Option<P::Message>, pooled: f64) -> bool {
        self.program.update(&Vertex { graph: self.graph, number }, value, message, pooled)
    }
}
