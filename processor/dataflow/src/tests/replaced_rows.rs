//! Windows over rows that later ones replace: upserts, and a deduplication that keeps the last.

use std::collections::BTreeMap;

use arrow::datatypes::DataType::Int64;
use proptest::prelude::*;

use super::aggregates::script;
use super::rig::*;
use super::seeded;
use crate::*;

const SIZE: i64 = 10;

/// Sums the values of (key, time, value) in windows, after only each key's last row is kept.
fn summing(is_upsert: bool, setup: Setup) -> (Rig, NodeId) {
    let mut graph = Graph::default();
    let event_time = EventTime { column: 1, watermark: column(1, &TIMESTAMP).1 };
    let input = source(&mut graph, &[Int64, TIMESTAMP, Int64], Some(event_time));
    let (partition, timing) = (vec![0], RankTiming::Running);
    let last = Rank { partition, order: Vec::new(), newest_first: true, places: 1..=1, numbered: false, timing };
    let latest = if is_upsert { graph.normalize("latest", input, vec![0]) } else { graph.rank("latest", input, last) };
    let sums =
        Aggregate { window: Some(tumble(1, SIZE, 0)), ..group_by(&[], &[call(AggregateFunction::Sum, Some(2))]) };
    let sums = graph.aggregate("sums", latest.unwrap(), sums).unwrap();
    let sink = graph.sink("sink", sums).unwrap();
    (Rig::new(graph, input, setup), sink)
}

fn inserted(rows: &[(i64, i64, i64)]) -> Vec<(Row, i64)> {
    rows.iter().map(|&(key, time, value)| (vec![Some(key), Some(time), Some(value)], 1)).collect()
}

/// By each window's start.
fn sums(mut rig: Rig, sink: NodeId) -> BTreeMap<i64, i64> {
    rig.finish();
    rig.output(sink).iter().map(|(row, _)| (row[1].unwrap(), row[0].unwrap())).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_row_counts_if_its_window_closes_before_it_is_replaced(
        is_upsert: bool,
        setup in any_setup(),
        script in script((0..3_i64, -12..9_i64)),
    ) {
        let (mut rig, sink) = summing(is_upsert, setup);
        let (mut watermarks, mut latest, mut expected) = ([0; 3], BTreeMap::new(), BTreeMap::<i64, i64>::new());
        let mut value = 0;
        for (shard, records, received, restarts) in script {
            let (shard, mut rows) = (shard % setup.shards, Vec::new());
            for (key, ahead) in records {
                let (key, watermark) = (key * 3 + shard as i64, watermarks[shard]);
                let time = (watermark + ahead).max(0);
                value += 1;
                let former = latest.insert(key, (time, value)).map(|(time, value): (i64, i64)| (time, -value));
                for (time, change) in former.into_iter().chain([(time, value)]) {
                    let start = time - time % SIZE;
                    if watermark < start + SIZE - 1 {
                        *expected.entry(start).or_default() += change;
                    }
                }
                watermarks[shard] = watermark.max(time);
                rows.push((key, time, value));
            }
            rig.step(shard, &inserted(&rows), received);
            if restarts {
                rig.disturb(shard);
            }
        }
        expected.retain(|_, sum| *sum != 0);
        prop_assert_eq!(sums(rig, sink), expected);
    }
}

#[test]
fn a_late_row_is_not_taken_out_of_its_window_when_a_slower_partition_replaces_it() {
    for is_upsert in [false, true] {
        let (mut rig, sink) = summing(is_upsert, Setup { shards: 2, cache_bytes: 0, fired_per_step: 100 });
        rig.step(1, &inserted(&[(2, 3, 10)]), 0);
        rig.step(0, &inserted(&[(9, 100, 1), (1, 5, 100)]), 0);
        rig.settle();
        (0..2).for_each(|shard| rig.restore(shard));
        rig.step(1, &inserted(&[(1, 6, 7)]), 0);
        assert_eq!(sums(rig, sink), BTreeMap::from([(0, 17), (100, 1)]));
    }
}
