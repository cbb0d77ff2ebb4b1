//! Nodes with several inputs, and their progress.

use std::sync::Arc;
use std::time::Duration;

use super::*;

/// Two sources on one durable shard.
struct Pair {
    shard: Shard,
    graph: Arc<Graph>,
    sources: [NodeId; 2],
    store: Arc<MemoryStore>,
    now: Duration,
}

impl Pair {
    fn new(fired_per_step: usize, build: impl FnOnce(&mut Graph, [NodeId; 2]) -> NodeId) -> Self {
        let mut graph = Graph::default();
        let sources = ["one", "other"].map(|label| {
            let event_time = EventTime { column: TIME, watermark: column(TIME, &TIMESTAMP).1 };
            graph.source(label, source_of(&[Int64, Int64, Int64, TIMESTAMP], Some(event_time))).unwrap()
        });
        let last = build(&mut graph, sources);
        graph.sink("sink", last).unwrap();
        let (graph, store) = (Arc::new(graph), Arc::new(MemoryStore::default()));
        let with = Durability {
            store: store.clone(),
            fired_per_step,
            max_bytes: usize::MAX,
            idle_timeout: IDLE_TIMEOUT,
            keys_expire: false,
        };
        let shard = Shard::durable(graph.clone(), 0, 1, &with, Duration::ZERO).unwrap();
        Self { shard, graph, sources, store, now: Duration::ZERO }
    }

    /// Counts the rows of both in windows of 10 ms.
    fn counting() -> Self {
        Self::new(100, |graph, sources| {
            let both = graph.union("both", &sources).unwrap();
            let counts = group_by(&[], &[call(AggregateFunction::Count, None)]);
            graph.aggregate("counts", both, Aggregate { window: Some(tumble(TIME, 10, 0)), ..counts }).unwrap()
        })
    }

    /// Steps until nothing is left to fire, and gives one column of the output.
    fn step(&mut self, input: usize, rows: &[Row], progress: Progress, column: usize) -> Vec<Option<i64>> {
        let (source, mut output) = (self.sources[input], Vec::new());
        let rows: Vec<_> = rows.iter().map(|row| (row.clone(), 1)).collect();
        let prepared = self.shard.prepare(source, batch_of(self.graph.schema(source), &rows)).unwrap();
        self.shard.push(prepared, None).unwrap();
        self.shard.advance(source, progress);
        loop {
            self.shard.flush(self.now).unwrap();
            let effects = self.shard.take_effects();
            assert!(effects.rejects.is_empty(), "{:?}", effects.rejects);
            self.store.apply(&effects.changes);
            output.extend(effects.outputs.iter().flat_map(|(_, batch)| rows_of(&batch.rows)).map(|row| row[column]));
            if !self.shard.has_more_to_fire() {
                return output;
            }
        }
    }

    /// The counts of the windows that close.
    fn count(&mut self, input: usize, times: &[i64], progress: Progress) -> Vec<i64> {
        let rows: Vec<_> = times.iter().map(|&time| row(0, 0, 0, time)).collect();
        self.step(input, &rows, progress, 0).into_iter().flatten().collect()
    }
}

const NONE: [i64; 0] = [];

fn idle(watermark: i64) -> Progress {
    Progress { activity: Activity::Idle, ..Progress::active(watermark) }
}

#[test]
fn a_union_goes_by_its_slower_input() {
    let mut pair = Pair::counting();
    assert_eq!(pair.count(0, &[1, 2, 15, 35], Progress::active(35)), NONE);
    assert_eq!(pair.count(1, &[3, 12], Progress::active(12)), [3]);
    assert_eq!(pair.count(1, &[], idle(12)), [2]);
}

#[test]
fn an_input_that_has_ended_does_not_end_one_that_is_idle() {
    let mut pair = Pair::counting();
    assert_eq!(pair.count(0, &[1, 12], idle(12)), NONE);
    assert_eq!(pair.count(1, &[2, 13, 25], Progress::END), [2]);
    assert!(!pair.shard.is_finished());
    assert_eq!(pair.count(0, &[14, 21], Progress::active(21)), [3]);
    assert_eq!(pair.count(0, &[], Progress::END), [2]);
    assert!(pair.shard.is_finished());
}

#[test]
fn the_first_input_to_wake_waits_for_the_other() {
    let mut pair = Pair::counting();
    (0..2).for_each(|input| assert_eq!(pair.count(input, &[1], idle(1)), NONE));
    assert_eq!(pair.count(0, &[25], Progress::active(25)), NONE);
    pair.now += IDLE_TIMEOUT;
    assert_eq!(pair.count(0, &[], Progress::active(25)), [2]);
}

#[test]
fn a_lookup_whose_probes_have_ended_waits_for_its_table() {
    let join = On::key(JoinKind::Left).join(JoinTiming::Lookup);
    let mut pair = Pair::new(1, |graph, [probes, table]| graph.join("join", probes, table, join).unwrap());
    assert_eq!(pair.step(0, &[row(0, 1, 0, 0), row(0, 2, 0, 0)], Progress::END, WIDTH + VALUE), []);
    assert_eq!(pair.step(1, &[row(1, 1, 7, 0)], Progress::START, WIDTH + VALUE), []);
    assert_eq!(pair.step(1, &[row(1, 2, 8, 0)], Progress::active(0), WIDTH + VALUE), [Some(7), Some(8)]);
    assert_eq!(pair.step(1, &[], Progress::END, 0), []);
    assert!(pair.shard.is_finished());
}

#[test]
fn a_table_is_loading_until_the_join_that_makes_it_has_caught_up() {
    let mut pair = Pair::new(1, |graph, [probes, table]| {
        let table = graph.join("table", table, table, On::key(JoinKind::Semi).join(JoinTiming::Regular)).unwrap();
        graph.join("join", probes, table, On::key(JoinKind::Left).join(JoinTiming::Lookup)).unwrap()
    });
    assert_eq!(pair.step(0, &[row(0, 3, 0, 0)], Progress::active(0), WIDTH + VALUE), []);
    let table: Vec<_> = (0..4).map(|key| row(1, key, 7, 0)).collect();
    assert_eq!(pair.step(1, &table, Progress::active(0), WIDTH + VALUE), [Some(7)]);
}
