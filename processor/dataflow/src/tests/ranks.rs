use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType::Int64;
use proptest::prelude::*;

use super::rig::*;
use super::seeded;
use crate::*;

pub(super) type Weighted = Vec<(Row, i64)>;
/// A step's shard, how many rows it reads, how many steps it receives, and whether the shard is restored first.
pub(super) type Schedule = Vec<(usize, usize, usize, bool)>;

pub(super) const TIME: usize = 3;
const DELAY: i64 = 2;

pub(super) fn any_schedule() -> impl Strategy<Value = Schedule> {
    prop::collection::vec((0..3_usize, 1..9_usize, 0..3_usize, prop::bool::weighted(0.2)), 1..8)
}

/// A partition, two values and a time that mostly rises.
pub(super) fn any_rows() -> impl Strategy<Value = Vec<Row>> {
    let value = || prop::option::weighted(0.85, 0..4_i64);
    let lag = prop_oneof![6 => 0..3_i64, 1 => 0..14_i64];
    let rows = prop::collection::vec((0..3_i64, value(), value(), 0..3_i64, lag), 0..40);
    rows.prop_map(|rows| {
        let mut now = 0;
        let row = |(key, one, other, gain, lag)| {
            now += gain;
            vec![Some(key), one, other, Some(now - lag)]
        };
        rows.into_iter().map(row).collect()
    })
}

/// Some rows are retracted, before or after their insertion.
pub(super) fn any_changes() -> impl Strategy<Value = Weighted> {
    any_rows().prop_flat_map(|rows| {
        let rows = rows.into_iter().map(|row| [&row[..TIME], &[Some(0)]].concat());
        let changes = rows.enumerate().flat_map(|(at, row)| [(row.clone(), 1), (row, -1)].into_iter().take(1 + at % 2));
        Just(changes.collect::<Vec<_>>()).prop_shuffle()
    })
}

pub(super) fn insertions(rows: &[Row]) -> Weighted {
    rows.iter().map(|row| (row.clone(), 1)).collect()
}

/// For each row, the watermark before it.
pub(super) fn watermarks(rows: &[Row]) -> Vec<i64> {
    let advance =
        |reached: &mut i64, row: &Row| Some(std::mem::replace(reached, (row[TIME].unwrap() - DELAY).max(*reached)));
    rows.iter().scan(i64::MIN, advance).collect()
}

pub(super) fn input(updating: bool) -> (Graph, NodeId) {
    let mut graph = Graph::default();
    let watermark = computed(TIMESTAMP, |row| Ok(row[TIME].map(|time| time - DELAY))).1;
    let input = source(&mut graph, &[Int64, Int64, Int64, TIMESTAMP], Some(EventTime { column: TIME, watermark }));
    graph.nodes[input.0].shape.updating = updating;
    (graph, input)
}

/// With `is_one_partition` only the first shard reads, so that the rows keep their order.
pub(super) fn feed(
    rig: &mut Rig,
    setup: Setup,
    mut changes: &[(Row, i64)],
    schedule: &Schedule,
    is_one_partition: bool,
) {
    if is_one_partition {
        (1..setup.shards).for_each(|shard| rig.set_activity(shard, Activity::Absent));
    }
    for &(shard, rows, received, restores) in schedule.iter().cycle() {
        let Some(read) = changes.split_off(..rows.min(changes.len())).filter(|read| !read.is_empty()) else { break };
        let shard = shard % setup.shards;
        if restores {
            rig.disturb(shard);
        }
        rig.step(if is_one_partition { 0 } else { shard }, read, received);
        if is_one_partition && shard > 0 {
            rig.step(shard, &[], received);
        }
    }
    rig.settle();
}

/// All that a shard without a store emits.
pub(super) fn in_memory(graph: Arc<Graph>, source: NodeId, changes: &[(Row, i64)]) -> Weighted {
    let mut shard = Shard::in_memory(graph.clone(), 0, 1).unwrap();
    let prepared = shard.prepare(source, batch_of(graph.schema(source), changes)).unwrap();
    shard.push(prepared, Some(i64::MIN)).unwrap();
    shard.flush(Duration::ZERO).unwrap();
    shard.advance(source, Progress::END);
    while !shard.is_finished() {
        shard.flush(Duration::ZERO).unwrap();
    }
    weighted(shard.take_effects().outputs)
}

fn weighted(outputs: Vec<(NodeId, Batch)>) -> Weighted {
    let of_batch = |(_, batch): (NodeId, Batch)| {
        rows_of(&batch.rows).into_iter().enumerate().map(move |(at, row)| (row, batch.weight(at)))
    };
    outputs.into_iter().flat_map(of_batch).collect()
}

pub(super) fn net_rows(changes: &[(Row, i64)]) -> Vec<Row> {
    counted(changes.to_vec()).into_iter().flat_map(|(row, count)| vec![row; count as usize]).collect()
}

pub(super) fn any_sort_key(column: usize) -> impl Strategy<Value = SortKey> {
    any::<(bool, bool)>().prop_map(move |(descending, nulls_first)| SortKey { column, descending, nulls_first })
}

pub(super) fn sort_key(row: &Row, order: &[SortKey]) -> Vec<i64> {
    let of_key = |key: &SortKey| match row[key.column] {
        Some(value) if key.descending => -value,
        Some(value) => value,
        None if key.nulls_first => i64::MIN,
        None => i64::MAX,
    };
    order.iter().map(of_key).collect()
}

pub(super) fn partitions(rows: impl IntoIterator<Item = Row>, partition: &[usize]) -> Vec<Vec<Row>> {
    let mut partitions = BTreeMap::<Row, Vec<Row>>::new();
    for row in rows {
        partitions.entry(partition.iter().map(|&column| row[column]).collect()).or_default().push(row);
    }
    partitions.into_values().collect()
}

fn any_rank(timing: RankTiming) -> impl Strategy<Value = Rank> {
    let places =
        prop::sample::select(vec![(1, 1), (1, 1), (1, 3), (2, 2), (2, 5), (1, u64::MAX), (3, u64::MAX), (1, 0)]);
    (any::<(bool, bool, bool)>(), prop::option::weighted(0.8, any_sort_key(1)), places).prop_map(
        move |((is_partitioned, newest_first, numbered), order, (first, last))| Rank {
            partition: if is_partitioned { vec![0] } else { vec![] },
            order: order.into_iter().collect(),
            newest_first,
            places: first..=last,
            numbered,
            timing,
        },
    )
}

/// Ties go by the order of `rows`.
fn ranked(rank: &Rank, mut rows: Vec<Row>) -> Weighted {
    if rank.newest_first {
        rows.reverse();
    }
    rows.sort_by_key(|row| sort_key(row, &rank.order));
    let places = partitions(rows, &rank.partition).into_iter().flat_map(|rows| rows.into_iter().zip(1_u64..));
    let numbered = |(mut row, place): (Row, u64)| {
        row.extend(rank.numbered.then_some(Some(place as i64)));
        (row, 1)
    };
    places.filter(|(_, place)| rank.places.contains(place)).map(numbered).collect()
}

fn rig_for(rank: &Rank, updating: bool, setup: Setup) -> (Rig, NodeId, NodeId) {
    let (mut graph, source) = input(updating);
    let ranked = graph.rank("rank", source, rank.clone()).unwrap();
    graph.view("view", ranked, "view").unwrap();
    let sink = graph.sink("sink", ranked).unwrap();
    (Rig::new(graph, source, setup), source, sink)
}

fn assert_only_retracts_what_it_emitted(output: &Weighted) {
    let mut counts = BTreeMap::<&Row, i64>::new();
    for (row, weight) in output {
        *counts.entry(row).or_default() += weight;
        assert!(counts[row] >= 0, "{row:?} in {output:?}");
    }
}

fn running_or_end() -> impl Strategy<Value = Rank> {
    prop_oneof![2 => any_rank(RankTiming::Running), 1 => any_rank(RankTiming::End)]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn appended_rows_rank_as_a_stable_sort(
        rank in running_or_end(), rows in any_rows(), setup in any_setup(), schedule in any_schedule(),
    ) {
        let (mut rig, source, sink) = rig_for(&rank, false, setup);
        let (changes, expected) = (insertions(&rows), ranked(&rank, rows.clone()));
        feed(&mut rig, setup, &changes, &schedule, true);
        if rank.timing == RankTiming::End {
            prop_assert_eq!(rig.output(sink), []);
            rig.finish();
        }
        let kept = rig.keyed_state(OperatorId::of("rank")).len() as u64;
        let room = if rank.timing == RankTiming::End { 0 } else { rank.places.end().saturating_mul(3) };
        prop_assert!(kept <= room);
        let output = rig.output(sink);
        assert_only_retracts_what_it_emitted(&output);
        prop_assert!(rig.graph.is_updating(sink) || output.iter().all(|(_, weight)| *weight == 1));
        prop_assert!(!rig.graph.is_sorted(sink) || output == expected);
        prop_assert_eq!(counted(output), counted(expected.clone()));
        prop_assert_eq!(rig.view("view"), counted(expected.clone()));
        let (graph, _) = input(false);
        prop_assert_eq!(final_rows(graph, source, &rank, &changes), net_rows(&expected));
    }

    #[test]
    fn updated_rows_rank_as_what_remains(
        rank in running_or_end(), changes in any_changes(), setup in any_setup(), schedule in any_schedule(),
    ) {
        prop_assume!(!rank.order.is_empty());
        let (mut rig, source, sink) = rig_for(&rank, true, setup);
        let expected = ranked(&Rank { newest_first: false, ..rank.clone() }, net_rows(&changes));
        feed(&mut rig, setup, &changes, &schedule, false);
        rig.finish();
        assert_only_retracts_what_it_emitted(&rig.output(sink));
        prop_assert!(!rig.graph.is_sorted(sink) || rig.output(sink) == expected);
        prop_assert_eq!(counted(rig.output(sink)), counted(expected.clone()));
        prop_assert_eq!(rig.view("view"), counted(expected.clone()));
        prop_assert_eq!(final_rows(input(true).0, source, &rank, &changes), net_rows(&expected));
    }

    #[test]
    fn updated_rows_without_an_order_rank_by_arrival(
        rank in running_or_end(), rows in any_rows(), setup in any_setup(), schedule in any_schedule(),
    ) {
        let rank = Rank { order: vec![], ..rank };
        let rows: Vec<Row> = rows.iter().zip(0..).map(|(row, id)| vec![row[0], row[1], Some(id), row[TIME]]).collect();
        let (gone, kept): (Vec<_>, Vec<_>) = rows.iter().cloned().partition(|row| row[1] < Some(2));
        let changes = [insertions(&rows), gone.into_iter().map(|row| (row, -1)).collect()].concat();
        let (mut rig, _, sink) = rig_for(&rank, true, setup);
        feed(&mut rig, setup, &changes, &schedule, true);
        rig.finish();
        prop_assert_eq!(counted(rig.output(sink)), counted(ranked(&rank, kept)));
        prop_assert!(rank.timing == RankTiming::Running || rig.keyed_state(OperatorId::of("rank")).is_empty());
    }

    #[test]
    fn a_window_is_ranked_once_and_freed(
        rank in any_rank(RankTiming::Window(2)), rows in any_rows(), setup in any_setup(), schedule in any_schedule(),
    ) {
        let last_millisecond = |row: &Row| row[TIME].map(|time| time - time.rem_euclid(8) + 7);
        let rank = Rank { partition: [&rank.partition[..], &[2]].concat(), ..rank };
        let (mut graph, source) = input(false);
        let window = computed(TIMESTAMP, move |row| Ok(last_millisecond(row)));
        let columns = vec![column(0, &Int64), column(1, &Int64), window, column(TIME, &TIMESTAMP)];
        let windowed = graph.project("windowed", source, columns).unwrap();
        let ranks = graph.rank("rank", windowed, rank.clone()).unwrap();
        let sink = graph.sink("sink", ranks).unwrap();
        let mut rig = Rig::new(graph, source, setup);
        feed(&mut rig, setup, &insertions(&rows), &schedule, true);

        let windowed = rows.iter().map(|row| vec![row[0], row[1], last_millisecond(row), row[TIME]]);
        let in_time = windowed.zip(watermarks(&rows)).filter(|(row, watermark)| row[2] > Some(*watermark));
        let in_time: Vec<_> = in_time.map(|(row, _)| row).collect();
        let reached = rows.iter().map(|row| row[TIME].unwrap() - DELAY).max();
        let closed = in_time.iter().filter(|row| row[2] <= reached).cloned().collect();
        prop_assert_eq!(counted(rig.output(sink)), counted(ranked(&rank, closed)));
        rig.finish();
        prop_assert_eq!(rig.rejects.len(), rows.len() - in_time.len());
        prop_assert_eq!(rig.output(sink).len(), ranked(&rank, in_time.clone()).len());
        prop_assert_eq!(counted(rig.output(sink)), counted(ranked(&rank, in_time)));
        prop_assert_eq!(rig.keyed_state(OperatorId::of("rank")), []);
    }

    #[test]
    fn the_first_row_in_time_is_emitted_once(
        numbered: bool, rows in any_rows(), setup in any_setup(), schedule in any_schedule(),
    ) {
        let order = vec![SortKey { column: TIME, descending: false, nulls_first: true }];
        let timing = RankTiming::First(TIME);
        let rank = Rank { partition: vec![0, 1], order, newest_first: false, places: 1..=1, numbered, timing };
        let (mut rig, _, sink) = rig_for(&rank, false, setup);
        feed(&mut rig, setup, &insertions(&rows), &schedule, true);
        let (operator, emitted) = (OperatorId::of("rank"), rig.output(sink).len());
        let may_expire = |(_, (key, value)): &(_, Entry)| rig.graph.expirable(operator)(&key[Keyspace::LEN..], value);
        prop_assert_eq!(rig.keyed_state(operator).into_iter().filter(may_expire).count(), emitted, "only markers expire");
        rig.finish();
        let in_time = rows.iter().zip(watermarks(&rows)).filter(|(row, watermark)| row[TIME] >= Some(*watermark));
        let in_time: Vec<_> = in_time.map(|(row, _)| row.clone()).collect();
        prop_assert_eq!(rig.rejects.len(), rows.len() - in_time.len());
        let (expected, markers) = (ranked(&rank, in_time), rig.keyed_state(OperatorId::of("rank")));
        prop_assert_eq!((rig.output(sink).len(), markers.len()), (expected.len(), expected.len()));
        prop_assert!(markers.iter().all(|(_, (_, value))| value.is_empty()));
        prop_assert_eq!(counted(rig.output(sink)), counted(expected));
    }

    #[test]
    fn each_new_leader_is_a_version(rows in any_rows(), setup in any_setup(), schedule in any_schedule()) {
        let order = vec![SortKey { column: TIME, descending: true, nulls_first: false }];
        let timing = RankTiming::Versions;
        let rank = Rank { partition: vec![0], order, newest_first: true, places: 1..=1, numbered: false, timing };
        let (mut rig, _, sink) = rig_for(&rank, false, setup);
        feed(&mut rig, setup, &insertions(&rows), &schedule, true);
        let leads = |at: usize| rows[..at].iter().all(|row| row[0] != rows[at][0] || row[TIME] <= rows[at][TIME]);
        let versions = (0..rows.len()).filter(|&at| leads(at)).map(|at| (rows[at].clone(), 1));
        prop_assert_eq!(counted(rig.output(sink)), counted(versions));
    }
}

/// Also checks that a shard in memory retracts nothing.
fn final_rows(mut graph: Graph, source: NodeId, rank: &Rank, changes: &Weighted) -> Vec<Row> {
    let ranks = graph.rank("rank", source, rank.clone()).unwrap();
    graph.sink("sink", ranks).unwrap();
    let output = in_memory(Arc::new(graph), source, changes);
    assert!(output.iter().all(|(_, weight)| *weight == 1));
    net_rows(&output)
}

#[test]
fn without_numbers_only_rows_that_enter_or_leave_are_emitted() {
    let order = vec![SortKey { column: 1, descending: false, nulls_first: true }];
    let timing = RankTiming::Running;
    let rank = Rank { partition: vec![], order, newest_first: false, places: 1..=3, numbered: false, timing };
    let row = |value| vec![Some(0), Some(value), None, Some(0)];
    for updating in [false, true] {
        let (mut rig, _, sink) = rig_for(&rank, updating, Setup { shards: 1, cache_bytes: 0, fired_per_step: 1 });
        rig.step(0, &insertions(&[row(5), row(6), row(7)]), 0);
        rig.step(0, &insertions(&[row(9), row(1)]), 0);
        assert_eq!(rig.output(sink)[3..], [(row(7), -1), (row(1), 1)]);
    }
}

/// One step of a freshly opened shard whose keys may expire. Gives its output and the keys that it wrote.
pub(super) fn step_with_expiry(
    graph: &Arc<Graph>,
    source: NodeId,
    store: &Arc<MemoryStore>,
    changes: &Weighted,
) -> (Weighted, BTreeSet<Vec<u8>>) {
    let with = Durability {
        store: store.clone(),
        fired_per_step: 100,
        max_bytes: usize::MAX,
        idle_timeout: IDLE_TIMEOUT,
        keys_expire: true,
    };
    let mut shard = Shard::durable(graph.clone(), 0, 1, &with, Duration::ZERO).unwrap();
    shard.push(shard.prepare(source, batch_of(graph.schema(source), changes)).unwrap(), None).unwrap();
    shard.advance(source, Progress::active(changes.iter().filter_map(|(row, _)| row[TIME]).max().unwrap()));
    shard.flush(Duration::ZERO).unwrap();
    let effects = shard.take_effects();
    store.apply(&effects.changes);
    (weighted(effects.outputs), effects.changes.iter().map(|(key, _)| key[1..].to_vec()).collect())
}

#[test]
fn where_keys_expire_a_rewritten_row_is_sent_again_and_an_unknown_retraction_is_ignored() {
    let order = vec![SortKey { column: 1, descending: false, nulls_first: true }];
    let timing = RankTiming::Running;
    let rank = Rank { partition: vec![], order, newest_first: false, places: 1..=3, numbered: true, timing };
    let (mut graph, source) = input(true);
    let ranks = graph.rank("rank", source, rank).unwrap();
    graph.sink("sink", ranks).unwrap();
    let (graph, store) = (Arc::new(graph), Arc::default());
    let step = |changes: Weighted| step_with_expiry(&graph, source, &store, &changes).0;
    let row = |value| vec![Some(0), Some(value), None, Some(0)];
    let placed = |value, place| [row(value), vec![Some(place)]].concat();
    assert_eq!(step(vec![(row(5), 1), (row(6), 1), (row(7), -1)]), [(placed(5, 1), 1), (placed(6, 2), 1)]);
    assert_eq!(step(vec![(row(6), -1), (row(6), 1)]), [(placed(6, 2), -1), (placed(6, 2), 1)]);
    assert_eq!(step(vec![(row(7), 1)]), [(placed(7, 3), 1)]);
}
