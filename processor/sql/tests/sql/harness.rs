//! Plans scripts and runs them over JSON lines.

use std::collections::BTreeMap;
use std::time::Duration;

use trift_connectors::{Decoder, Generator, JsonRows, Record, SourceSpec};
use trift_dataflow::{Batch, Progress, Shard};
use trift_sql::{Plan, PlanOptions, SqlError, Target};

pub(crate) const FILE: &str = "WITH ('connector' = 'filesystem', 'path' = 'in.json', 'format' = 'json')";
pub(crate) const TOPIC: &str = "WITH ('connector' = 'kafka', 'topic' = 'in', 'format' = 'json')";

pub(crate) fn try_plan(script: &str, target: Target) -> Result<Plan, SqlError> {
    trift_sql::plan(script, &PlanOptions { target })
}

#[track_caller]
pub(crate) fn plan(script: &str, target: Target) -> Plan {
    try_plan(script, target).unwrap_or_else(|error| panic!("{error}\n{script}"))
}

/// Asserts that the script is refused at its `^`, which is no part of it, with a message that holds `reason`.
#[track_caller]
pub(crate) fn assert_refused(marked: &str, target: Target, reason: &str) {
    let before = marked.split_once('^').expect("the script marks a place").0;
    let place = (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1);
    let Err(error) = try_plan(&marked.replacen('^', "", 1), target) else { panic!("accepted: {marked}") };
    assert!(error.message.contains(reason), "{error}\n{marked}");
    assert_eq!((error.position.line as usize, error.position.column as usize), place, "{error}\n{marked}");
}

pub(crate) struct Outcome {
    /// Every sink's final rows as JSON, sorted.
    pub(crate) rows: Vec<String>,
    pub(crate) failures: Vec<String>,
}

/// Gives every table the same records. One of the form `key|value` has a key, and no value if that part is empty.
pub(crate) fn run(plan: &Plan, records: &[&str]) -> Outcome {
    let mut shard = Shard::in_memory(plan.graph.clone(), 0, 1).unwrap();
    for source in &plan.sources {
        let batch = match &source.spec {
            SourceSpec::Generated(spec) => {
                Batch::insertions(Generator::new(spec, 1).unwrap().rows(0, spec.rows.unwrap() as usize, 0))
            }
            SourceSpec::Files { layout, .. } | SourceSpec::Topics { layout, .. } => {
                let mut decoder = Decoder::new(layout);
                for (text, offset) in records.iter().zip(0..) {
                    let (key, value) = text.split_once('|').map_or((None, *text), |(key, value)| (Some(key), value));
                    let (key, value) = (key.map(str::as_bytes), (!value.is_empty()).then_some(value.as_bytes()));
                    decoder.push(&Record {
                        key,
                        value,
                        topic: "in",
                        partition: 3,
                        offset,
                        timestamp_ms: Some(1_500),
                        ..Record::default()
                    });
                }
                let decoded = decoder.finish();
                assert_eq!(decoded.failures, []);
                decoded.batch
            }
        };
        shard.push(shard.prepare(source.node, batch).unwrap(), Some(i64::MIN)).unwrap();
        shard.advance(source.node, Progress::END);
    }
    while !shard.is_finished() {
        shard.flush(Duration::ZERO).unwrap();
    }
    let (effects, mut counts) = (shard.take_effects(), BTreeMap::<String, i64>::new());
    for (_, batch) in &effects.outputs {
        let json = JsonRows::new(&batch.rows);
        for row in 0..batch.len() {
            let mut text = Vec::new();
            json.write_row(row, &mut text);
            *counts.entry(String::from_utf8(text).unwrap()).or_default() += batch.weight(row);
        }
    }
    let rows = counts.into_iter().flat_map(|(row, count)| std::iter::repeat_n(row, count.max(0) as usize)).collect();
    Outcome { rows, failures: effects.rejects.into_iter().map(|reject| reject.reason).collect() }
}

/// The rows of a script that rejects none.
#[track_caller]
pub(crate) fn rows(script: &str, target: Target, records: &[&str]) -> Vec<String> {
    let outcome = run(&plan(script, target), records);
    assert_eq!(outcome.failures, [""; 0], "{script}");
    outcome.rows
}
