//! Rows within the limit must not give entries beyond it, as such a step could never commit.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::DataType::Utf8;

use super::rig::*;
use crate::AggregateFunction::{FirstValue, LastValue, Max};
use crate::*;

/// How many rows are emitted, and the reasons of those rejected.
fn outcome(time: Option<Time>, calls: Vec<OverCall>, texts: &[&str]) -> (usize, Vec<String>) {
    let mut graph = Graph::default();
    let input = source(&mut graph, &[Utf8, TIMESTAMP], None);
    let over = graph.over("over", input, Over { partition: vec![], time, order: vec![], calls }).unwrap();
    graph.sink("sink", over).unwrap();
    let times = TimestampMillisecondArray::from_iter_values(0..texts.len() as i64);
    let texts = StringArray::from_iter_values(texts);
    let rows = RecordBatch::try_new(graph.schema(input).clone(), vec![Arc::new(texts), Arc::new(times)]).unwrap();
    let store = Arc::new(MemoryStore::default());
    let with = Durability {
        store: store.clone(),
        fired_per_step: usize::MAX,
        max_bytes: usize::MAX,
        idle_timeout: IDLE_TIMEOUT,
        keys_expire: false,
    };
    let mut shard = Shard::durable(Arc::new(graph), 0, 1, &with, Default::default()).unwrap();
    shard.push(shard.prepare(input, Batch::insertions(rows)).unwrap(), None).unwrap();
    shard.advance(input, Progress::active(10));
    shard.flush(Default::default()).unwrap();
    let Effects { outputs, rejects, changes, .. } = shard.take_effects();
    store.apply(&changes);
    (outputs.iter().map(|(_, batch)| batch.len()).sum(), rejects.into_iter().map(|reject| reject.reason).collect())
}

#[test]
fn a_row_that_several_aggregates_of_a_frame_would_copy_is_rejected() {
    let frame = Frame { is_range: false, start: Some(-5), end: Some(0) };
    let calls = [Max, FirstValue, LastValue].map(|function| OverCall::Aggregate(call(function, Some(0)), frame));
    let (emitted, reasons) = outcome(Some(Time::Event(1)), calls.into(), &["a", &"x".repeat(6 << 20), "b"]);
    assert_eq!(emitted, 2);
    assert!(matches!(&reasons[..], [reason] if reason.contains("an aggregate's argument takes")));
}

#[test]
fn a_row_that_its_neighbours_values_make_too_large_is_rejected() {
    let calls = vec![OverCall::Shift { argument: 0, distance: -1, default: None }; 3];
    let (emitted, reasons) = outcome(None, calls, &[&"x".repeat(6 << 20), "a", "b"]);
    assert_eq!(emitted, 2);
    assert!(matches!(&reasons[..], [reason] if reason.contains("more than 8388608 bytes")));
}

/// Gives each step one row of `bytes`, whose key is the same, until one fails.
fn failure_of_one_key(bytes: usize, build: impl FnOnce(&mut Graph, NodeId) -> NodeId) -> (usize, String) {
    let mut graph = Graph::default();
    let input = source(&mut graph, &[Utf8, TIMESTAMP], None);
    let last = build(&mut graph, input);
    graph.sink("sink", last).unwrap();
    let (graph, store) = (Arc::new(graph), Arc::new(MemoryStore::default()));
    let (idle_timeout, max_bytes) = (IDLE_TIMEOUT, 1 << 20);
    let with = Durability { store: store.clone(), fired_per_step: 100, max_bytes, idle_timeout, keys_expire: false };
    let mut shard = Shard::durable(graph.clone(), 0, 1, &with, Default::default()).unwrap();
    for step in 0..100 {
        let texts = Arc::new(StringArray::from_iter_values(["x".repeat(bytes)]));
        let times = Arc::new(TimestampMillisecondArray::from_iter_values([step as i64]));
        let rows = Batch::insertions(RecordBatch::try_new(graph.schema(input).clone(), vec![texts, times]).unwrap());
        let pushed = shard.push(shard.prepare(input, rows).unwrap(), None);
        match pushed.and_then(|()| shard.flush(Default::default())) {
            Ok(()) => store.apply(&shard.take_effects().changes),
            Err(Error::TooLarge(message)) => return (step, message),
            Err(other) => panic!("{other}"),
        }
    }
    panic!("no step failed");
}

#[test]
fn a_partition_of_over_stops_at_the_ceiling() {
    let calls = vec![OverCall::Shift { argument: 1, distance: -1, default: None }];
    let over = Over { partition: vec![], time: None, order: vec![], calls };
    let (step, message) = failure_of_one_key(20_000, |graph, input| graph.over("over", input, over).unwrap());
    assert_eq!(message, "`over`: the rows that it has for one key take more than the limit of 1 MiB");
    assert!((10..50).contains(&step), "{step}");
}

#[test]
fn rows_that_are_multiplied_on_their_way_to_a_sink_stop_at_the_ceiling() {
    let (step, message) = failure_of_one_key(200_000, |graph, input| graph.union("all", &[input; 6]).unwrap());
    assert_eq!((step, &*message), (0, "`sink`: the rows that it gives at once take more than the limit of 1 MiB"));
}
