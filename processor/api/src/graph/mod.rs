//! Algorithms over a bounded stream of edges.

mod adjacency;
mod algorithms;
mod vertex;

use trift_sql::MAX_DAMPING;

pub(crate) use self::adjacency::{Adjacency, Edge};
pub(crate) use self::algorithms::{check_weight, components, page_rank, shortest_paths};
pub use self::vertex::{Vertex, VertexProgram};
use crate::guard::or_refuse;
use crate::iteration::Rounds;
use crate::stream::Stream;
use crate::types::{Data, Key};

/// The vertices that some edges name. Only `trift run` in batch mode runs its algorithms.
///
/// ```
/// # use trift_api::*;
/// let job = Job::new("islands");
/// Graph::new(job.source::<(u32, u32)>(Connector::files("bridges"))).connected_components().sink(Connector::print());
///
/// let mut driver = TestDriver::new(&job)?;
/// driver.send("bridges", [(2, 1), (2, 3), (8, 9)])?;
/// driver.advance_watermark(Timestamp(i64::MAX))?;
/// assert_eq!(driver.output::<(u32, u32)>("print")?, [(1, 1), (2, 1), (3, 1), (8, 8), (9, 8)]);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "only a stream that reaches a sink, a view or a table is run"]
#[derive(Clone)]
pub struct Graph<K> {
    edges: Stream<Edge<K>>,
    is_undirected: bool,
}

impl<K: Key + Ord + Clone + Sync> Graph<K> {
    /// Of edges from a source to a target, each of weight 1. One that comes twice counts twice.
    pub fn new(edges: Stream<(K, K)>) -> Self {
        Self::weighted(edges.map(|(source, target)| (source, target, 1.0)))
    }

    /// The same with weights.
    pub fn weighted(edges: Stream<(K, K, f64)>) -> Self {
        Self { edges, is_undirected: false }
    }

    /// Lets every edge lead both ways.
    pub fn undirected(self) -> Self {
        Self { is_undirected: true, ..self }
    }

    /// Each vertex and its last value. A panic ends the run.
    pub fn run<P: VertexProgram<K, Value: Data>>(self, rounds: Rounds, program: P) -> Stream<(K, P::Value)> {
        self.results(move |graph, threads| {
            Ok(vertex::run(graph, &program, rounds, threads).into_iter().map(Some).collect())
        })
    }

    /// Each vertex and the least one that it is connected to, whichever way the edges lead.
    pub fn connected_components(self) -> Stream<(K, K)> {
        self.undirected().results(|graph, threads| Ok(components(graph, threads)))
    }

    /// Each vertex and its rank. The ranks add up to 1. The usual damping is 0.85.
    pub fn page_rank(self, damping: f64) -> Stream<(K, f64)> {
        if !(0.0..=MAX_DAMPING).contains(&damping) {
            self.edges.job.fail(format!("the damping must be from 0 to {MAX_DAMPING}, not {damping}"));
        }
        self.with_checked_weights().results(move |graph, threads| Ok(page_rank(graph, damping, threads)))
    }

    /// Each vertex that a path from `start` reaches, and the least sum of weights along one.
    pub fn shortest_paths(self, start: K) -> Stream<(K, f64)> {
        self.with_checked_weights().results(move |graph, threads| shortest_paths(graph, &start, threads))
    }

    fn with_checked_weights(self) -> Self {
        Self {
            edges: self.edges.map(|(source, target, weight)| (source, target, or_refuse(check_weight(weight)))),
            ..self
        }
    }

    fn results<V: Data>(
        self,
        compute: impl Fn(&Adjacency<K>, usize) -> Result<Vec<Option<V>>, String> + Send + Sync + 'static,
    ) -> Stream<(K, V)> {
        let Self { edges, is_undirected } = self;
        edges.gathered(move |edges, threads| Adjacency::results(edges, is_undirected, |graph| compute(graph, threads)))
    }
}
