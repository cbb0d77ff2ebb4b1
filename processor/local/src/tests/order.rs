//! The order in which input is read, and what waits for the end.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use trift_dataflow::{Batch, Progress};

use super::*;
use crate::input::Content;
use crate::sinks::HeldRows;

const WINDOWS: &str = "SELECT window_end, COUNT(*) AS n
    FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end;";

fn streaming_plan(script: &str) -> Plan {
    trift_sql::plan(script, &PlanOptions { target: Target::LocalStreaming }).unwrap()
}

/// Each line as it is read, with its table's watermark before it. A line is a piece, and its own watermark.
fn reading_order(queries: &str) -> Vec<(i64, i64)> {
    let numbers = |numbers: [i64; 3]| lines(numbers, |n| format!("{n:09}"));
    let folder = Folder::with(&[("t/a", &numbers([1, 5, 6])), ("t/b", &numbers([2, 3, 7])), ("u", &numbers([0; 3]))]);
    let plan = streaming_plan(&format!(
        "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ({}); CREATE TABLE u (n INT) WITH ({}); {queries}",
        folder.json("t"),
        folder.json("u")
    ));
    let input = Input::open(
        &plan,
        &options(Mode::Streaming, OutputFormat::Jsonl, 1),
        PieceSize { file_bytes: 10, generated_rows: 1 },
    )
    .unwrap();
    let mut read = Vec::new();
    while let Some(piece) = input.next_piece() {
        let Ok(Content::Lines(chunk)) = piece.content else { panic!("a file gives lines") };
        let numbers: Vec<i64> =
            chunk.records().map(|(_, line)| str::from_utf8(line).unwrap().parse().unwrap()).collect();
        read.extend(numbers.iter().map(|&number| (number, input.progress()[piece.source].1.watermark)));
        piece.relay.unwrap().pass(*numbers.last().unwrap());
    }
    assert!(input.progress().iter().all(|(_, progress)| *progress == Progress::END));
    read
}

#[test]
fn a_table_without_event_time_goes_first_and_then_the_file_that_is_furthest_behind() {
    let read = reading_order(&format!("{WINDOWS} SELECT n FROM u;"));
    let numbers: Vec<_> = read.iter().map(|(number, _)| *number).collect();
    assert_eq!(numbers, [0, 0, 0, 1, 2, 5, 3, 7, 6]);
    assert_eq!(read.last(), Some(&(6, 5)));
}

#[test]
fn files_keep_their_order_where_a_result_shows_it() {
    let read = reading_order(&format!("{WINDOWS} SELECT ts FROM t;"));
    assert_eq!(read, [(1, i64::MIN), (5, i64::MIN), (6, i64::MIN), (2, i64::MIN), (3, 2), (7, 3)]);
}

#[test]
fn retractions_are_folded_in_whenever_they_come() {
    let mut held = HeldRows::new(true, false, None);
    for (numbers, weight) in [(2..70_000, -1), (0..70_001, 1), (0..1, 2)] {
        let column = Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef;
        let weights = Some(vec![weight; column.len()].into());
        let batch = Batch { rows: RecordBatch::try_from_iter([("n", column)]).unwrap(), weights, origins: None };
        assert!(held.add(batch).unwrap().is_empty());
    }
    let rows = held.into_final_rows().next().unwrap().unwrap();
    assert_eq!(rows.len(), 1);
    assert_eq!(rows[0].rows.column(0).as_primitive::<Int64Type>().values(), &[0, 0, 0, 1, 70_000]);
}
