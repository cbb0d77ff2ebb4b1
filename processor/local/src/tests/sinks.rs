//! What each kind of sink writes.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch};
use arrow::datatypes::Int32Type;
use trift_dataflow::Batch;

use super::*;
use crate::sinks::HeldRows;

fn people(rows: &str) -> (Folder, String) {
    let folder = Folder::with(&[("in", rows)]);
    let table = format!("CREATE TABLE t (name STRING, n INT) WITH ({});", folder.json("in"));
    (folder, table)
}

fn sequence(rows: u64) -> String {
    format!(
        "CREATE TABLE g (n BIGINT) WITH ('connector' = 'datagen',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{rows}');"
    )
}

#[test]
fn a_table_is_aligned_and_cannot_command_the_terminal() {
    let (_folder, table) = people(r#"[{"name":"東京","n":5},{"name":"a\u001b[2J\n","n":-100},{}]"#);
    let wanted = "\
name             n
------------  ----
東京             5
a\\u{1b}[2J\\n  -100
NULL          NULL
(3 rows)

n
-
(0 rows)
";
    let script = format!("{table} SELECT * FROM t; SELECT n FROM t WHERE n = 1;");
    assert_eq!(run_as(OutputFormat::Table, &script).printed(), wanted);
}

#[test]
fn a_long_table_has_one_header_and_every_row() {
    for rows in [999, 1_000, 1_001] {
        let out = run_as(OutputFormat::Table, &format!("{} SELECT n FROM g", sequence(rows))).printed();
        let shown: Vec<_> = out.lines().skip(2).map(str::trim).collect();
        assert_eq!(shown.join("\n"), lines(1..=rows, |n| n.to_string()) + &format!("({rows} rows)"));
    }
}

#[test]
fn csv_keeps_text_from_becoming_a_formula() {
    let (_folder, table) = people(r#"[{"name":"=1+1","n":-1},{"name":"a,\"b\""},{"name":""},{"name":"007"},{"n":2}]"#);
    let wanted = "name,n\n\"'=1+1\",-1\n\"a,\"\"b\"\"\",\n\"\",\n\"007\",\n,2\n";
    assert_eq!(run_as(OutputFormat::Csv, &format!("{table} SELECT * FROM t")).printed(), wanted);
}

#[test]
fn print_shows_final_rows_and_blackhole_nothing() {
    let (_folder, table) = people(r#"[{"name":"b","n":1},{"name":"a","n":2},{"name":"b","n":3}]"#);
    let script = format!(
        "{table} CREATE TABLE p (name STRING, n INT) WITH ('connector' = 'print', 'print-identifier' = 'sums');
         CREATE TABLE b (name STRING, n INT) WITH ('connector' = 'blackhole');
         INSERT INTO b SELECT * FROM t; INSERT INTO p SELECT name, SUM(n) FROM t GROUP BY name;"
    );
    assert_eq!(run_every_way(&script, Mode::Streaming).printed(), "sums> +I[a, 2]\nsums> +I[b, 4]\n");
}

/// The text of every file in the folder `out`, hidden ones too.
fn written(folder: &Folder) -> Vec<String> {
    let mut paths: Vec<_> = fs::read_dir(folder.path("out")).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

#[test]
fn files_appear_only_when_the_run_succeeds() {
    let (folder, table) = people("");
    let insert = |how: &str, rows: &str| {
        fs::write(folder.path("in"), rows).unwrap();
        let script =
            format!("{table} CREATE TABLE o (n INT) WITH ({}); INSERT {how} o SELECT n FROM t", folder.json("out"));
        run_as(OutputFormat::Table, &script).outcome.is_ok()
    };
    assert!(insert("INTO", "{\"n\":1}") && insert("INTO", "{\"n\":2}"));
    assert!(!insert("OVERWRITE", "{\"n\":3}\nbroken"));
    assert_eq!(written(&folder), ["{\"n\":1}\n", "{\"n\":2}\n"]);
    assert!(insert("OVERWRITE", "{\"n\":4}"));
    assert_eq!(written(&folder), ["{\"n\":4}\n"]);
}

struct Failing(io::ErrorKind);

impl Write for Failing {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(self.0.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly_and_a_full_disk_does_not() {
    let script = format!("{} SELECT n FROM g", sequence(1 << 60));
    let options = options(Mode::Batch, OutputFormat::Jsonl, 3);
    assert_eq!(run(&script, &options, &mut Failing(io::ErrorKind::BrokenPipe)).unwrap().late_rows, 0);
    let error = run(&script, &options, &mut Failing(io::ErrorKind::StorageFull)).unwrap_err();
    assert!(error.to_string().starts_with("cannot write the results"));
}

#[test]
fn a_closed_pipe_does_not_cut_a_file_short() {
    let folder = Folder::with(&[]);
    let script = format!(
        "{} CREATE TABLE o (n BIGINT) WITH ({}); SELECT n FROM g; INSERT INTO o SELECT n FROM g;",
        sequence(20_000),
        folder.json("out")
    );
    run(&script, &options(Mode::Batch, OutputFormat::Csv, 2), &mut Failing(io::ErrorKind::BrokenPipe)).unwrap();
    assert_eq!(written(&folder)[0].lines().count(), 20_000);
}

fn weighted(values: Vec<i32>, weights: Option<Vec<i64>>) -> Batch {
    let rows = RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(values)) as ArrayRef)]).unwrap();
    Batch { weights: weights.map(Into::into), ..Batch::insertions(rows) }
}

#[test]
fn a_retraction_cancels_its_row_in_either_order() {
    let mut held = HeldRows::new(true, false, None);
    held.add(weighted(vec![3, 2, 1], Some(vec![2, -1, 1]))).unwrap();
    held.add(weighted(vec![2, 1, 0], Some(vec![1, -1, 1]))).unwrap();
    let rows = held.into_final_rows().next().unwrap().unwrap().remove(0).rows;
    assert_eq!(rows.column(0).as_primitive::<Int32Type>().values(), &[0, 3, 3]);
}

#[test]
fn appended_rows_are_held_only_while_they_are_few() {
    let mut held = HeldRows::new(false, false, None);
    let given_back = [60_000, 60_000, 1].map(|rows| held.add(weighted(vec![0; rows], None)).unwrap().len());
    assert_eq!((given_back, held.into_final_rows().next().unwrap().unwrap().len()), ([0, 2, 1], 0));
}
