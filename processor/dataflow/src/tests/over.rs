use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType::Int64;
use proptest::prelude::*;

use super::aggregates::naive;
use super::ranks::*;
use super::rig::*;
use super::seeded;
use crate::AggregateFunction::{Avg, Count, FirstValue, LastValue, Max, Min, Sum};
use crate::*;

const VALUE: usize = 2;
const ONE_SHARD: Setup = Setup { shards: 1, cache_bytes: 0, fired_per_step: 1000 };

fn any_aggregate(frames: impl Strategy<Value = Frame>) -> impl Strategy<Value = OverCall> {
    let functions = prop::sample::select(vec![Count, Sum, Avg, Min, Max, FirstValue, LastValue]);
    (functions, any::<bool>(), frames).prop_map(|(function, distinct, frame)| {
        let distinct = distinct && matches!(function, Count | Sum);
        OverCall::Aggregate(AggregateCall { distinct, ..call(function, Some(VALUE)) }, frame)
    })
}

fn any_shift(distances: std::ops::Range<i64>) -> impl Strategy<Value = OverCall> {
    let default = prop::option::of(Just(1));
    (distances, default).prop_map(|(distance, default)| OverCall::Shift { argument: VALUE, distance, default })
}

fn any_trailing_frame() -> impl Strategy<Value = Frame> {
    let bounds = (any::<bool>(), prop::option::weighted(0.7, -5..1_i64), prop_oneof![Just(0), -3..1_i64]);
    bounds.prop_map(|(is_range, start, end)| Frame { is_range, start, end: Some(end) })
}

fn any_trailing_call() -> impl Strategy<Value = OverCall> {
    let ranks = prop::sample::select(vec![
        OverCall::Place(Place::RowNumber),
        OverCall::Place(Place::Rank),
        OverCall::Place(Place::DenseRank),
    ]);
    prop_oneof![5 => any_aggregate(any_trailing_frame()), 1 => ranks, 1 => any_shift(-3..1)]
}

fn any_call() -> impl Strategy<Value = OverCall> {
    let bound = || prop::option::weighted(0.7, -3..4_i64);
    let frames = (any::<bool>(), bound(), bound()).prop_map(|(is_range, start, end)| Frame { is_range, start, end });
    let buckets = (1..9_u64).prop_map(|buckets| OverCall::Place(Place::Ntile(buckets)));
    prop_oneof![4 => any_aggregate(frames), 1 => any_trailing_call(), 1 => any_shift(-3..4), 1 => buckets]
}

/// One partition's output, each result from all its rows. Ties go by the order of `rows`.
fn computed_naively(over: &Over, mut rows: Vec<Row>) -> Weighted {
    let by_time = over.time.map(|_| SortKey { column: TIME, descending: false, nulls_first: true });
    let order: Vec<_> = by_time.into_iter().chain(over.order.iter().copied()).collect();
    rows.sort_by_key(|row| sort_key(row, &order));
    let keys: Vec<_> = rows.iter().map(|row| sort_key(row, &order)).collect();
    let result = |at: usize, call: &OverCall| match *call {
        OverCall::Aggregate(ref call, Frame { is_range, start, end }) => {
            let side = |other: usize, distance: i64| match is_range {
                false => (other as i64).cmp(&(at as i64 + distance)),
                true if distance == 0 || rows[at][order[0].column].is_none() => keys[other].cmp(&keys[at]),
                true => keys[other][0].cmp(&(keys[at][0] + distance)),
            };
            let is_inside = |&other: &usize| {
                start.is_none_or(|start| side(other, start).is_ge()) && end.is_none_or(|end| side(other, end).is_le())
            };
            naive(call, &(0..rows.len()).filter(is_inside).map(|other| &rows[other]).collect::<Vec<_>>())
        }
        OverCall::Place(Place::RowNumber) => Some(at as i64 + 1),
        OverCall::Place(Place::Rank) => Some(keys.iter().filter(|key| **key < keys[at]).count() as i64 + 1),
        OverCall::Place(Place::DenseRank) => Some(BTreeSet::from_iter(&keys[..=at]).len() as i64),
        OverCall::Place(Place::Ntile(buckets)) => {
            let mut dealt: Vec<_> = (1..=buckets as i64).cycle().take(rows.len()).collect();
            dealt.sort_unstable();
            Some(dealt[at])
        }
        OverCall::Shift { argument, distance, default } => {
            let other = at.checked_add_signed(distance as isize).and_then(|other| rows.get(other));
            other.map_or(default.and_then(|default| rows[at][default]), |other| other[argument])
        }
        OverCall::Place(Place::PercentRank | Place::CumeDist) => unreachable!("these are no integers"),
    };
    let with_results =
        |at: usize| rows[at].iter().copied().chain(over.calls.iter().map(|call| result(at, call))).collect();
    (0..rows.len()).map(|at| (with_results(at), 1)).collect()
}

fn expected(over: &Over, rows: Vec<Row>) -> BTreeMap<Row, i64> {
    counted(partitions(rows, &over.partition).into_iter().flat_map(|rows| computed_naively(over, rows)))
}

fn graph_for(over: &Over, updating: bool) -> (Graph, NodeId, NodeId) {
    let (mut graph, source) = input(updating);
    let windowed = graph.over("over", source, over.clone()).unwrap();
    let sink = graph.sink("sink", windowed).unwrap();
    (graph, source, sink)
}

fn rig_for(over: &Over, updating: bool, setup: Setup) -> (Rig, NodeId) {
    let (graph, source, sink) = graph_for(over, updating);
    (Rig::new(graph, source, setup), sink)
}

fn in_event_time(calls: Vec<OverCall>) -> Over {
    Over { partition: vec![0], time: Some(Time::Event(TIME)), order: vec![], calls }
}

fn sum(is_range: bool, start: Option<i64>) -> OverCall {
    OverCall::Aggregate(call(Sum, Some(VALUE)), Frame { is_range, start, end: Some(0) })
}

/// The rows that are not late, as if a timer fired for each as soon as the watermark rose to it or past it.
fn in_time(over: &Over, rows: &[Row]) -> Vec<Row> {
    let is_bounded = |call: &OverCall| matches!(call, OverCall::Aggregate(_, Frame { start: Some(_), .. }));
    let (goes_by_partition, mut kept) = (over.calls.iter().all(is_bounded), Vec::<(&Row, i64)>::new());
    for (row, watermark) in rows.iter().zip(watermarks(rows)) {
        let overtook = |(other, own_watermark): &(&Row, i64)| {
            let has_fired = other[TIME] <= Some(watermark) && *own_watermark < watermark;
            has_fired && other[TIME] >= row[TIME] && over.partition.iter().all(|&column| other[column] == row[column])
        };
        if !(if goes_by_partition { kept.iter().any(overtook) } else { row[TIME] <= Some(watermark) }) {
            kept.push((row, watermark));
        }
    }
    kept.into_iter().map(|(row, _)| row.clone()).collect()
}

fn at(times_and_values: &[(i64, i64)]) -> Weighted {
    times_and_values.iter().map(|&(time, value)| (vec![Some(0), None, Some(value), Some(time)], 1)).collect()
}

/// The first call's results.
fn results(output: Weighted) -> Vec<i64> {
    output.iter().map(|(row, _)| row[TIME + 1].unwrap()).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rows_in_event_time_see_their_frames(
        calls in prop::collection::vec(any_trailing_call(), 0..4), order in prop::option::weighted(0.3, any_sort_key(1)),
        is_partitioned: bool, mut rows in any_rows(), setup in any_setup(), schedule in any_schedule(),
    ) {
        let partition = if is_partitioned { vec![0] } else { vec![] };
        let over = Over { partition, order: order.into_iter().collect(), ..in_event_time(calls) };
        let is_freed = |call: &OverCall| matches!(call, OverCall::Aggregate(_, Frame { is_range: true, start: Some(_), .. }));
        let is_freed = !over.calls.is_empty() && over.calls.iter().all(is_freed);
        if is_freed {
            // What a row behind the watermark finds of a freed partition has its own tests.
            rows = in_time(&in_event_time(vec![OverCall::Place(Place::RowNumber)]), &rows);
        }
        let (mut rig, sink) = rig_for(&over, false, setup);
        feed(&mut rig, setup, &insertions(&rows), &schedule, true);
        let (kept, early) = (in_time(&over, &rows), rig.output(sink));
        let reached = rows.iter().map(|row| row[TIME].unwrap() - 2).max();
        prop_assert!(early.iter().all(|(row, _)| row[TIME] <= reached));
        if is_freed {
            prop_assert_eq!(early.len(), kept.iter().filter(|row| row[TIME] <= reached).count());
        }
        rig.finish();
        prop_assert_eq!((rig.output(sink).len(), rig.rejects.len()), (kept.len(), rows.len() - kept.len()));
        prop_assert!(rig.rejects.iter().all(|reject| reject.kind == RejectKind::Late));
        prop_assert!(!rig.graph.is_sorted(sink) || rig.output(sink) == computed_naively(&over, kept.clone()));
        prop_assert_eq!(counted(rig.output(sink)), expected(&over, kept));
        prop_assert!(!is_freed || rig.keyed_state(OperatorId::of("over")).is_empty());
    }

    #[test]
    fn steps_do_not_change_what_a_freed_range_does_with_late_rows(
        reach in 0..6_i64, rows in any_rows(), setup in any_setup(), schedule in any_schedule(),
    ) {
        let over = in_event_time(vec![sum(true, Some(-reach))]);
        let (mut rig, sink) = rig_for(&over, false, setup);
        feed(&mut rig, setup, &insertions(&rows), &schedule, true);
        rig.finish();
        let (graph, source, _) = graph_for(&over, false);
        prop_assert_eq!(counted(rig.output(sink)), counted(in_memory(Arc::new(graph), source, &insertions(&rows))));
        prop_assert_eq!(rig.output(sink).len() + rig.rejects.len(), rows.len());
        prop_assert_eq!(rig.keyed_state(OperatorId::of("over")), []);
    }

    #[test]
    fn rows_of_several_source_partitions_meet_in_time(
        reach in prop::option::of(-6..1_i64), mut rows in any_rows(), setup in any_setup(), schedule in any_schedule(),
    ) {
        rows.sort_by_key(|row| row[TIME]);
        let over = in_event_time(vec![sum(true, reach)]);
        let (mut rig, sink) = rig_for(&over, false, setup);
        feed(&mut rig, setup, &insertions(&rows), &schedule, false);
        rig.finish();
        prop_assert_eq!(counted(rig.output(sink)), expected(&over, rows));
    }

    #[test]
    fn partitions_without_a_time_follow_their_rows(
        calls in prop::collection::vec(any_call(), 1..4), key in any_sort_key(1), updating: bool,
        rows in any_rows(), changes in any_changes(), setup in any_setup(), schedule in any_schedule(),
    ) {
        let over = Over { partition: vec![0], time: None, order: vec![key], calls };
        let (changes, rows) = if updating { (changes.clone(), net_rows(&changes)) } else { (insertions(&rows), rows) };
        let (mut rig, sink) = rig_for(&over, updating, setup);
        feed(&mut rig, setup, &changes, &schedule, !updating);
        let expected = expected(&over, rows);
        prop_assert_eq!(&counted(rig.output(sink)), &expected);
        let (graph, source, _) = graph_for(&over, updating);
        let output = in_memory(Arc::new(graph), source, &changes);
        prop_assert!(output.iter().all(|(_, weight)| *weight == 1));
        prop_assert_eq!(counted(output), expected);

        feed(&mut rig, setup, &changes.iter().filter(|_| updating).map(|(row, weight)| (row.clone(), -weight)).collect::<Vec<_>>(), &schedule, false);
        prop_assert!(!updating || rig.keyed_state(OperatorId::of("over")).is_empty());
    }
}

/// The expected sums are Flink's, for the same rows with times in seconds.
#[test]
fn each_kind_of_frame_has_its_own_late_rows() {
    let first = [(0, 10, 1), (1, 20, 0), (0, 9, 2), (0, 12, 4), (1, 60, 0), (0, 11, 8)];
    let second = [(2, 61, 1), (2, 90, 2), (2, 65, 4), (2, 80, 8), (2, 79, 16), (2, 95, 32)];
    let row = |&(key, time, value): &(i64, i64, i64)| (vec![Some(key), None, Some(value), Some(time)], 1);
    let rows: Weighted = first.iter().chain(&second).map(row).collect();
    let cases: [(_, &[i64]); 3] = [
        (sum(true, Some(-10)), &[1, 5, 8, 0, 0, 1, 16, 24, 10, 34]),
        (sum(false, Some(-1)), &[1, 5, 0, 0, 1, 5, 20, 24, 10, 34]),
        (sum(true, None), &[1, 0, 0, 1, 3, 35]),
    ];
    for (call, expected) in cases {
        for rows_in_a_step in [1, 5, rows.len()] {
            let (mut rig, sink) = rig_for(&in_event_time(vec![call.clone()]), false, ONE_SHARD);
            rows.chunks(rows_in_a_step).for_each(|rows| rig.step(0, rows, 0));
            rig.finish();
            let mut output = rig.output(sink);
            output.sort_by_key(|(row, _)| row[0]);
            assert_eq!(results(output), expected);
            assert_eq!(rig.rejects.len(), rows.len() - expected.len());
        }
    }
}

#[test]
fn in_processing_time_only_a_bounded_range_waits_for_its_millisecond_to_end() {
    let over = |call| Over { time: Some(Time::Processing), ..in_event_time(vec![call]) };
    let cases = [
        (sum(false, Some(-1)), 2, [1, 3, 6, 12]),
        (sum(true, None), 2, [1, 3, 7, 15]),
        (sum(true, Some(-10)), 0, [3, 3, 7, 12]),
    ];
    for (call, at_once, expected) in cases {
        let (mut rig, sink) = rig_for(&over(call), false, ONE_SHARD);
        rig.now = Duration::from_millis(100);
        rig.step(0, &at(&[(50, 1)]), 0);
        rig.step(0, &at(&[(0, 2)]), 0);
        assert_eq!(rig.output(sink).len(), at_once);
        for (wait, value) in [(10, 4), (1, 8)] {
            rig.now += Duration::from_millis(wait);
            rig.restore(0);
            rig.step(0, &at(&[(0, value)]), 0);
        }
        rig.now += Duration::from_secs(1);
        rig.settle();
        assert_eq!(results(rig.output(sink)), expected);
        assert_eq!(rig.keyed_state(OperatorId::of("over")).is_empty(), at_once == 0);
    }
}

#[test]
fn relative_ranks_count_peers() {
    let order = vec![SortKey { column: VALUE, descending: false, nulls_first: true }];
    let over = Over {
        partition: vec![],
        time: None,
        order,
        calls: vec![OverCall::Place(Place::PercentRank), OverCall::Place(Place::CumeDist)],
    };
    let (mut graph, source) = input(false);
    let windowed = graph.over("over", source, over).unwrap();
    graph.sink("sink", windowed).unwrap();
    let mut shard = Shard::in_memory(Arc::new(graph), 0, 1).unwrap();
    let types = [Int64, Int64, Int64, TIMESTAMP].map(|data_type| arrow::datatypes::Field::new("c", data_type, true));
    let rows = batch_of(
        &Arc::new(arrow::datatypes::Schema::new(types.to_vec())),
        &at(&[(0, 9), (0, 5), (0, 1), (0, 5), (0, 7)]),
    );
    shard.push(shard.prepare(source, rows).unwrap(), None).unwrap();
    shard.advance(source, Progress::END);
    shard.flush(Duration::ZERO).unwrap();
    let (_, output) = shard.take_effects().outputs.remove(0);
    let ratios = |column| output.rows.column(column).as_any().downcast_ref::<arrow::array::Float64Array>().unwrap();
    assert_eq!(ratios(4).values().as_ref(), [0.0, 0.25, 0.25, 0.75, 1.0]);
    assert_eq!(ratios(5).values().as_ref(), [0.2, 0.6, 0.6, 0.8, 1.0]);
}

#[test]
fn a_row_that_a_time_to_live_takes_leaves_the_totals() {
    let (graph, source, _) = graph_for(&in_event_time(vec![sum(false, Some(-2))]), false);
    let (graph, store) = (Arc::new(graph), Arc::new(MemoryStore::default()));
    let step = |rows: &[(i64, i64)]| step_with_expiry(&graph, source, &store, &at(rows));
    let ((_, old), (output, recent)) = (step(&[(1, 1)]), step(&[(2, 2)]));
    assert_eq!(results(output), [3]);
    for key in old.difference(&recent) {
        store.0.lock().unwrap().remove(key);
    }
    assert_eq!(results(step(&[(3, 4), (4, 8), (5, 16)]).0), [6, 14, 28]);
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let following = OverCall::Aggregate(call(Count, None), Frame { is_range: false, start: None, end: Some(1) });
    let lead = OverCall::Shift { argument: VALUE, distance: 1, default: None };
    let cases = [
        (in_event_time(vec![following]), false, "FOLLOWING"),
        (in_event_time(vec![lead]), false, "LEAD"),
        (in_event_time(vec![OverCall::Place(Place::CumeDist)]), false, "CUME_DIST"),
        (in_event_time(vec![OverCall::Place(Place::RowNumber)]), true, "appended to"),
        (Over { time: None, ..in_event_time(vec![OverCall::Place(Place::Ntile(0))]) }, false, "NTILE"),
        (Over { time: None, ..in_event_time(vec![sum(true, Some(-1))]) }, false, "one sort key"),
    ];
    for (over, updating, name) in cases {
        let (mut graph, source) = input(updating);
        let error = graph.over("over", source, over).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
}
