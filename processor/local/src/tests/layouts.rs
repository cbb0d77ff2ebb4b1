//! Parquet and partitions, written and read back.

use trift_connectors::list_files;

use super::*;

const COLUMNS: &str = "id INT, place STRING, `day` DATE, price DECIMAL(9, 2), at_time TIMESTAMP(3), tags ARRAY<STRING>";
const INPUT: &str = r#"{"id":1,"place":"a/../b=%41: é","day":"2026-01-02","price":1.50,"at_time":"2026-01-02 03:04:05.678","tags":["x","y"]}
{"id":2,"place":null,"day":"2026-01-02","price":null,"at_time":null,"tags":["z"]}
{"id":3,"place":"..","day":"2026-01-03","price":-2.25,"at_time":"1969-12-31 23:59:59","tags":["z"]}
"#;

fn tables(folder: &Folder, format: &str, partitions: &str) -> String {
    let out = folder.json("out").replace("'json'", &format!("'{format}'"));
    format!(
        "CREATE TABLE t ({COLUMNS}) WITH ({}); CREATE TABLE o ({COLUMNS}) {partitions} WITH ({out});",
        folder.json("in")
    )
}

fn rows(script: &str) -> String {
    run_as(OutputFormat::Jsonl, script).printed()
}

#[test]
fn what_is_written_reads_back_the_same() {
    for (format, partitions, files) in [
        ("parquet", "", 1),
        ("parquet", "PARTITIONED BY (`day`, place)", 3),
        ("json", "PARTITIONED BY (place)", 3),
        ("csv", "PARTITIONED BY (`day`)", 2),
    ] {
        // CSV reads an empty field of text as the empty string.
        let input = if format == "csv" { INPUT.replace(r#""place":null"#, r#""place":"""#) } else { INPUT.into() };
        let folder = Folder::with(&[("in", &input)]);
        let tables = tables(&folder, format, partitions);
        rows(&format!("{tables} INSERT INTO o SELECT * FROM t"));
        assert_eq!(list_files(&folder.path("out")).unwrap().len(), files);
        for query in
            ["SELECT * FROM $ ORDER BY id", "SELECT COUNT(*) FROM $", "SELECT `day`, COUNT(*) FROM $ GROUP BY `day`"]
        {
            let [read, expected] = ["o", "t"].map(|table| rows(&format!("{tables} {}", query.replace('$', table))));
            assert_eq!(read, expected, "{format} {partitions}");
        }
    }
}

#[test]
fn an_overwrite_replaces_only_the_partitions_that_it_writes_and_a_failed_one_nothing() {
    let folder = Folder::with(&[("in", INPUT)]);
    let tables = tables(&folder, "parquet", "PARTITIONED BY (`day`)");
    rows(&format!("{tables} INSERT INTO o SELECT * FROM t"));
    rows(&format!("{tables} INSERT OVERWRITE o SELECT * FROM t WHERE id = 2"));
    assert!(folder.path("out/day=2026-01-03").is_dir());
    let failing =
        run_as(OutputFormat::Jsonl, &format!("{tables} INSERT OVERWRITE o SELECT * FROM t WHERE 6 / (3 - id) > 0"));
    assert!(failing.error().contains("line 3"));
    assert_eq!(rows(&format!("{tables} SELECT id FROM o")), "{\"id\":2}\n{\"id\":3}\n");
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 2);
}

#[test]
fn a_parquet_file_that_does_not_fit_is_refused_by_name() {
    let folder = Folder::with(&[("in", INPUT)]);
    rows(&format!("{} INSERT INTO o SELECT * FROM t", tables(&folder, "parquet", "")));
    let read = |columns: &str, format: &str| {
        let table = folder.json("out").replace("'json'", format);
        run_as(OutputFormat::Csv, &format!("CREATE TABLE o ({columns}) WITH ({table}); SELECT * FROM o"))
    };
    assert!(read("ID BIGINT, atTime TIMESTAMP(6)", "'parquet'").printed().contains("1,2026-01-02 03:04:05.678"));
    for (columns, format, part) in [
        ("nothing INT", "'parquet'", "no column `nothing`"),
        ("price INT", "'parquet'", "column `price`"),
        ("price DECIMAL(9, 1)", "'parquet'", "cannot be read as"),
        ("id INT", "'json'", "the file is Parquet"),
    ] {
        assert!(read(columns, format).error().contains(part), "{columns}");
    }
    let file = list_files(&folder.path("out")).unwrap().remove(0);
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() - 9]).unwrap();
    assert!(read("id INT", "'parquet'").error().contains("cut short"));
}

#[test]
fn no_file_is_written_through_a_link() {
    let folder = Folder::with(&[("in", INPUT), ("out/.keep", ""), ("elsewhere/.keep", "")]);
    std::os::unix::fs::symlink(folder.path("elsewhere"), folder.path("out/day=2026-01-03")).unwrap();
    let script = format!("{} INSERT INTO o SELECT * FROM t", tables(&folder, "json", "PARTITIONED BY (`day`)"));
    assert!(run_as(OutputFormat::Jsonl, &script).error().contains("symbolic link"));
    assert!(["out", "elsewhere"].iter().all(|it| list_files(&folder.path(it)).unwrap().is_empty()));
}

#[test]
fn a_row_whose_folders_are_together_too_long_for_s3_is_refused() {
    let folder = Folder::with(&[]);
    let script = format!(
        "CREATE TABLE t (n INT, a STRING, b STRING, c STRING) PARTITIONED BY (a, b, c) WITH ({});
         INSERT INTO t SELECT 1, REPEAT('a', 250), REPEAT('b', 250), REPEAT('c', 250)",
        folder.json("new/out")
    );
    assert!(run_as(OutputFormat::Csv, &script).error().contains("together be longer than 700 bytes"));
}
