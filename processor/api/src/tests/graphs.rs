//! Iterations and graph algorithms, against naive ones.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::prelude::*;

use super::*;
use crate::graph::{Adjacency, components, page_rank, shortest_paths};
use crate::guard::guarded;

type Edges = Vec<(u32, u32, f64)>;

/// With loops, repeats, weights of 0 and vertices with no way out.
fn random_edges(rng: &mut StdRng, vertices: u32) -> Edges {
    let edge = |rng: &mut StdRng| {
        (7 * rng.random_range(0..vertices), 7 * rng.random_range(0..vertices), f64::from(rng.random_range(0..8)) / 4.0)
    };
    (0..rng.random_range(vertices / 2..2 * vertices) + 1).map(|_| edge(rng)).collect()
}

/// Lowers each target to what its source offers, until nothing moves.
fn relax(edges: &Edges, values: &mut BTreeMap<u32, f64>) {
    let mut lower = |&(from, to, weight): &(u32, u32, f64)| {
        let offered = values.get(&from).map(|value| value + weight);
        offered.filter(|it| values.get(&to).is_none_or(|own| it < own)).map(|it| values.insert(to, it)).is_some()
    };
    while edges.iter().filter(|edge| lower(edge)).count() > 0 {}
}

fn naive_ranks(edges: &Edges, ids: &[u32]) -> Vec<f64> {
    let (count, place) = (ids.len() as f64, |id: &u32| ids.binary_search(id).unwrap());
    let edges: Vec<_> = edges.iter().map(|(from, to, weight)| (place(from), place(to), *weight)).collect();
    let mut sums = vec![0.0; ids.len()];
    edges.iter().for_each(|(from, _, weight)| sums[*from] += weight);
    (0..200).fold(vec![1.0 / count; ids.len()], |ranks, _| {
        let stuck: f64 = ranks.iter().zip(&sums).filter(|(_, sum)| **sum == 0.0).map(|(rank, _)| rank).sum();
        let mut next = vec![(0.15 + 0.85 * stuck) / count; ids.len()];
        for &(from, to, weight) in edges.iter().filter(|edge| edge.2 > 0.0) {
            next[to] += 0.85 * ranks[from] * weight / sums[from];
        }
        next
    })
}

#[test]
fn the_algorithms_equal_naive_ones_on_any_number_of_threads() {
    for (seed, vertices) in (0..).zip([1, 2, 5, 40, 40, 300, 3000, 5000]) {
        let (edges, threads) = (random_edges(&mut StdRng::seed_from_u64(seed), vertices), 1 + seed as usize % 4);
        let (parts, start) = (|| edges.chunks(50).map(<[_]>::to_vec).collect(), edges[0].0);
        let mut least = BTreeMap::from_iter(edges.iter().flat_map(|it| [it.0, it.1]).map(|id| (id, f64::from(id))));
        relax(&edges.iter().flat_map(|&(from, to, _)| [(from, to, 0.0), (to, from, 0.0)]).collect(), &mut least);
        let found = Adjacency::results(parts(), true, |graph| Ok(components(graph, threads))).unwrap();
        assert!(found.into_iter().map(|(id, least)| (id, f64::from(least))).eq(least.clone()), "seed {seed}");

        let mut distances = BTreeMap::from([(start, 0.0)]);
        relax(&edges, &mut distances);
        let found = Adjacency::results(parts(), false, |graph| shortest_paths(graph, &start, threads)).unwrap();
        assert!(found.into_iter().eq(distances), "seed {seed}");

        let found = Adjacency::results(parts(), false, |graph| Ok(page_rank(graph, 0.85, threads))).unwrap();
        let ranks = naive_ranks(&edges, &Vec::from_iter(least.into_keys()));
        assert_eq!(found.len(), ranks.len());
        assert!(found.iter().zip(ranks).all(|((_, own), rank)| (own - rank).abs() < 1e-7 * rank), "seed {seed}");
    }
}

fn results<T: Data, U: Data>(input: Vec<T>, build: impl FnOnce(Stream<T>) -> Stream<U>) -> Result<Vec<U>, Error> {
    let job = Job::new("job");
    build(job.source(Connector::files("in"))).sink(Connector::print());
    let mut driver = TestDriver::new(&job)?;
    driver.send("in", input)?;
    assert!(driver.output::<U>("print")?.is_empty());
    driver.advance_watermark(Timestamp(i64::MAX))?;
    driver.output("print")
}

#[test]
fn a_graph_in_rust_has_weights_and_directions() {
    let edges = || vec![(1_u32, 2_u32, 5.0), (1, 3, 1.0), (3, 2, 1.0), (4, 1, 2.0)];
    let directed = results(edges(), |edges| Graph::weighted(edges).shortest_paths(1));
    assert_eq!(directed, Ok(vec![(1, 0.0), (2, 2.0), (3, 1.0)]));
    let undirected = results(edges(), |edges| Graph::weighted(edges).undirected().shortest_paths(2));
    assert_eq!(undirected, Ok(vec![(1, 2.0), (2, 0.0), (3, 1.0), (4, 4.0)]));
    let ranks = results(edges(), |edges| Graph::weighted(edges).page_rank(0.85)).unwrap();
    let naive = naive_ranks(&edges(), &[1, 2, 3, 4]);
    assert!(ranks.len() == 4 && ranks.iter().zip(naive).all(|((_, own), rank)| (own - rank).abs() < 1e-7), "{ranks:?}");
}

/// Marks what a marked vertex leads to, and counts its updates. It panics at the vertex 13,000.
struct Reach(&'static AtomicU64);

impl VertexProgram<u32> for Reach {
    type Value = bool;
    type Message = ();

    fn start(&self, vertex: &Vertex<'_, u32>) -> bool {
        *vertex.id() == 0
    }

    fn send(&self, vertex: &Vertex<'_, u32>, is_reached: &bool, _: f64) -> Option<()> {
        assert_ne!(*vertex.id(), 13_000, "unlucky");
        is_reached.then_some(())
    }

    fn merge(&self, (): &mut (), (): ()) {}

    fn update(&self, _: &Vertex<'_, u32>, is_reached: &mut bool, message: Option<()>, _: f64) -> bool {
        self.0.fetch_add(1, Ordering::Relaxed);
        message.is_some() && !std::mem::replace(is_reached, true)
    }
}

#[test]
fn rounds_stop_at_their_fixed_point_or_their_bound_and_a_delta_round_costs_what_changed() {
    static UPDATES: AtomicU64 = AtomicU64::new(0);
    let run = |rounds| {
        let chain = (0..100).map(|id| (id, id + 1)).collect();
        let marks = results(chain, |edges| Graph::new(edges).run(rounds, Reach(&UPDATES))).unwrap();
        (marks.iter().filter(|(_, is_reached)| *is_reached).count(), UPDATES.swap(0, Ordering::Relaxed))
    };
    let all = [Rounds::bulk(0), Rounds::bulk(3), Rounds::delta(3), Rounds::bulk(u64::MAX), Rounds::delta(u64::MAX)];
    assert_eq!(all.map(run), [(1, 0), (4, 3 * 101), (4, 3), (101, 101 * 101), (101, 100)]);
}

/// Each number leads to its double and the one after, and keeps its depth.
struct Tree;

impl Iteration<u32, u32> for Tree {
    type Message = u32;

    fn send(&self, number: &u32, depth: &u32, send: &mut dyn FnMut(u32, u32)) {
        [2 * number, 2 * number + 1].into_iter().for_each(|child| send(child, depth + 1));
    }

    fn merge(&self, _: &mut u32, _: u32) {
        panic!("a number has one parent");
    }

    fn update(&self, _: &u32, depth: &mut u32, offered: Option<u32>) -> bool {
        offered.is_some_and(|offered| std::mem::replace(depth, offered) != offered)
    }
}

#[test]
fn messages_make_new_keys() {
    for rounds in [Rounds::bulk(13), Rounds::delta(13)] {
        let found = results(vec![1_u32], |roots| roots.key_by(|root| *root).iterate(rounds, |_| 0, Tree)).unwrap();
        assert!(sorted(found).into_iter().eq((1..1_u32 << 14).map(|number| (number, number.ilog2()))));
    }
}

#[test]
fn what_cannot_be_iterated_is_refused_by_name() {
    static UPDATES: AtomicU64 = AtomicU64::new(0);
    let twice = results(vec![1_u32, 1], |roots| roots.key_by(|root| *root).iterate(Rounds::bulk(1), |_| 0, Tree));
    assert!(twice.unwrap_err().to_string().contains("has the key 1 twice"));
    let unknown = results(vec![(1_u32, 2_u32)], |edges| Graph::new(edges).shortest_paths(3));
    assert!(unknown.unwrap_err().to_string().contains("no edge has the vertex 3"));
    let panicked = results(vec![(13_000_u32, 1_u32)], |edges| Graph::new(edges).run(Rounds::bulk(1), Reach(&UPDATES)));
    assert!(panicked.unwrap_err().to_string().contains("unlucky"));
    let on_a_thread =
        || Ok(crate::iteration::in_parallel(3, (0..99).collect(), |task| assert_ne!(task, 50, "unlucky")));
    assert!(guarded(on_a_thread).unwrap().unwrap_err().contains("unlucky"));

    let job = Job::new("job");
    Graph::new(job.source::<(u32, u32)>(Connector::topic("in"))).connected_components().view("parts");
    let (script, target) = (Program::new(&[job]).unwrap().jobs.remove(0).1, trift_sql::Target::Cluster);
    let refusal = trift_sql::plan(&script, &trift_sql::PlanOptions { target }).unwrap_err().to_string();
    assert!(refusal.contains("cycle") && refusal.contains("trift run"), "{refusal}");
    assert_refused(
        |job| Graph::new(job.source::<(u8, u8)>(Connector::files("in"))).page_rank(1.0).view("v"),
        "damping",
    );
}
