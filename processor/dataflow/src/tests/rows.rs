//! Operators that work row by row, and rows that they leave out.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::DataType::Int64;
use arrow::datatypes::Int64Type;
use proptest::prelude::*;
use trift_config::job::MAX_KEY_BYTES;

use super::rig::*;
use crate::*;

/// Pushes one batch through a graph that `build` puts behind a source of these columns.
fn run(columns: Vec<ArrayRef>, build: impl FnOnce(&mut Graph, NodeId) -> Result<NodeId, Error>) -> Effects {
    let mut graph = Graph::default();
    let input = source(&mut graph, &columns.iter().map(|column| column.data_type().clone()).collect::<Vec<_>>(), None);
    let last = build(&mut graph, input).unwrap();
    graph.sink("sink", last).unwrap();
    let rows = RecordBatch::try_new(graph.schema(input).clone(), columns).unwrap();
    let mut shard = Shard::in_memory(Arc::new(graph), 0, 1).unwrap();
    shard.push(shard.prepare(input, Batch::insertions(rows)).unwrap(), None).unwrap();
    shard.advance(input, Progress::END);
    shard.flush(Default::default()).unwrap();
    shard.take_effects()
}

fn output(effects: &Effects) -> Vec<Row> {
    effects.outputs.iter().flat_map(|(_, batch)| rows_of(&batch.rows)).collect()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_failing_expression_costs_only_its_rows(divisors in prop::collection::vec(0..5_i64, 0..40)) {
        let divide = computed(Int64, |row| 60_i64.checked_div(row[0].unwrap()).map(Some).ok_or("division by zero".into()));
        let effects = run(vec![Arc::new(Int64Array::from(divisors.clone()))], |graph, input| graph.project("divide", input, vec![divide]));
        let quotients: Vec<_> = divisors.iter().filter(|&&divisor| divisor != 0).map(|divisor| vec![Some(60 / divisor)]).collect();
        let zeros: Vec<_> = (0..divisors.len() as u32).filter(|&at| divisors[at as usize] == 0).map(|at| (Some(at), "division by zero")).collect();
        prop_assert_eq!(output(&effects), quotients);
        prop_assert_eq!(effects.rejects.iter().map(|reject| (reject.origin, reject.reason.as_str())).collect::<Vec<_>>(), zeros);
    }

    #[test]
    fn unnest_gives_a_row_for_each_element(
        lists in prop::collection::vec(prop::option::of(prop::collection::vec(prop::option::of(0..9_i64), 0..4)), 1..12),
        outer in any::<bool>(),
    ) {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(1..lists.len() as i64)),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists.clone()).slice(1, lists.len() - 1)),
        ];
        let effects = run(columns, |graph, input| graph.unnest("unnest", input, Unnest { keep: vec![0], collection: 1, outer }));
        let expected = lists.into_iter().zip(0..).skip(1).flat_map(|(list, id)| {
            let elements = list.filter(|list| !list.is_empty()).unwrap_or(vec![None; usize::from(outer)]);
            elements.into_iter().map(move |element| vec![Some(id), element])
        });
        prop_assert_eq!(output(&effects), expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_key_too_large_to_store_costs_only_its_row() {
    let keys = StringArray::from(vec!["7".into(), "x".repeat(MAX_KEY_BYTES), "7".into()]);
    let counts = group_by(&[0], &[call(AggregateFunction::Count, None)]);
    let effects = run(vec![Arc::new(keys)], |graph, input| graph.aggregate("counts", input, counts));
    assert_eq!(output(&effects), [[Some(7), Some(2)]]);
    let [reject] = &effects.rejects[..] else { panic!("{:?}", effects.rejects) };
    assert!(reject.origin == Some(1) && reject.reason.contains("limit"));
}

#[test]
fn a_row_that_unnest_would_blow_up_costs_only_itself() {
    let texts = StringArray::from(vec!["1".into(), "x".repeat(100_000), "3".into()]);
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>([1, 1000, 1].map(|len| Some(vec![Some(7); len])));
    let unnest = Unnest { keep: vec![0], collection: 1, outer: false };
    let effects = run(vec![Arc::new(texts), Arc::new(lists)], |graph, input| graph.unnest("unnest", input, unnest));
    assert_eq!(output(&effects), [[Some(1), Some(7)], [Some(3), Some(7)]]);
    assert_eq!(effects.rejects.iter().map(|reject| reject.origin).collect::<Vec<_>>(), [Some(1)]);
}
