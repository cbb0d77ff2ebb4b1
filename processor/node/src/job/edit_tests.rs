use super::edit::{Base, Fate, edit, take_over};
use crate::admission;
use crate::catalog::JobRecord;

const TABLES: &str = "
CREATE TABLE clicks (page STRING, tags ARRAY<STRING>, ms INT) WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');
CREATE TABLE copies (page STRING) WITH ('connector' = 'kafka', 'topic' = 'copies', 'format' = 'json');";
const TOTALS: &str = "CREATE MATERIALIZED VIEW totals AS SELECT page, SUM(ms + 1) AS n FROM clicks GROUP BY page;";
const TAGS: &str = "CREATE MATERIALIZED VIEW tags AS SELECT page FROM clicks, UNNEST(tags);";
const BIG: &str = "CREATE MATERIALIZED VIEW big AS SELECT * FROM totals WHERE n > 9;";
const COPY: &str = "INSERT INTO copies SELECT page FROM clicks;";

type Fates = Vec<(String, Fate, bool)>;

fn apply(record: &JobRecord, sql: &str, is_past: bool, is_whole: bool) -> (JobRecord, Fates) {
    let plan = admission::plan(sql).unwrap();
    let (job, statements) = edit(Base { record: record.clone(), is_past }, (sql, &plan), |_| Ok(is_whole)).unwrap();
    (job, statements.into_iter().map(|it| (it.name, it.fate, it.harm.is_some())).collect())
}

fn script() -> String {
    [TABLES, TOTALS, TAGS, BIG, COPY].join("\n")
}

fn deployed() -> JobRecord {
    apply(&JobRecord { shards: 2, ..Default::default() }, &script(), false, true).0
}

/// The statements that are not simply kept.
fn changes(job: &JobRecord, sql: &str) -> Fates {
    apply(job, sql, false, true).1.into_iter().filter(|(_, fate, _)| *fate != Fate::Kept).collect()
}

fn fates(expected: &[(&str, Fate, bool)]) -> Fates {
    expected.iter().map(|&(name, fate, is_harmful)| (name.into(), fate, is_harmful)).collect()
}

#[test]
fn what_cannot_change_a_statements_rows_keeps_its_state() {
    for sql in [
        format!("\n\n{}", script()),
        [TABLES, COPY, TAGS, TOTALS, BIG].concat(),
        script().replace("(page STRING, tags", "(unused BIGINT, page STRING, tags"),
        script().replace(
            "page, SUM(ms + 1) AS n FROM clicks GROUP BY page",
            "c.page, SUM(c.ms + 1) n FROM clicks c GROUP BY c.page",
        ),
        script().replace("'topic' = 'copies'", "'topic' = 'elsewhere'"),
        format!("SET 'table.exec.state.ttl' = '1 h';{}", script()),
    ] {
        assert_eq!(changes(&deployed(), &sql), [], "{sql}");
    }
}

#[test]
fn any_other_change_rebuilds_a_view_and_those_that_read_it() {
    let rebuilt = fates(&[("view totals", Fate::Rebuilt, false), ("view big", Fate::Rebuilt, false)]);
    for (from, to) in [("ms + 1", "ms - 1"), ("ms + 1", "ms + 2"), ("SUM", "MAX"), ("ms INT", "ms BIGINT")] {
        assert_eq!(changes(&deployed(), &script().replace(from, to)), rebuilt, "{to}");
    }
    assert_eq!(changes(&deployed(), &script().replace("'topic' = 'clicks'", "'topic' = 'taps'")).len(), 4);
    let from_a_trimmed_log = apply(&deployed(), &script().replace("n > 9", "n > 8"), false, false).1;
    assert!(from_a_trimmed_log.contains(&("view big".into(), Fate::Rebuilt, true)));
}

#[test]
fn dropping_state_and_repeating_output_are_harmful() {
    let job = deployed();
    assert_eq!(changes(&job, &script().replace(TAGS, "")), fates(&[("view tags", Fate::Dropped, true)]));
    let again = fates(&[("sink copies", Fate::WrittenAgain, true)]);
    assert_eq!(changes(&job, &script().replace("SELECT page FROM clicks;", "SELECT UPPER(page) FROM clicks;")), again);
    assert_eq!(
        changes(&job, &(script() + "INSERT INTO copies SELECT 'x' FROM clicks")),
        fates(&[("sink copies #2", Fate::New, false)])
    );

    let without = script().replace(COPY, "");
    assert_eq!(changes(&job, &without), fates(&[("sink copies", Fate::Dropped, false)]));
    assert_eq!(changes(&apply(&job, &without, false, true).0, &script()), again);

    assert!(apply(&job, &script(), true, true).1.contains(&again[0]));
    assert!(apply(&job, &script().replace("'copies'", "'copy'"), true, true).1.iter().all(|it| it.1 == Fate::Kept));
}

#[test]
fn the_old_view_stays_until_the_new_one_takes_over_or_the_edit_is_undone() {
    let outputs = |job: &JobRecord| -> Vec<String> { job.parts.iter().map(|part| part.outputs.join(",")).collect() };
    let all = "view totals,view tags,view big,sink copies";
    let first = deployed();
    let (second, _) = apply(&first, &script().replace("n > 9", "n > 8"), false, true);
    let (third, _) = apply(&second, &script().replace("n > 9", "n > 7"), false, true);
    for job in [&second, &third] {
        assert_eq!(outputs(job), [all, "view big"]);
        assert_eq!(
            (job.parts[0].generation, &job.parts[0].superseded[..]),
            (first.parts[0].generation, &["view big".to_owned()][..])
        );
    }
    assert_eq!(outputs(&take_over(&third, 1)), ["view totals,view tags,sink copies", "view big"]);
    let (undone, _) = apply(&third, &script(), false, true);
    assert_eq!((outputs(&undone), undone.parts[0].superseded.len()), (vec![all.to_owned()], 0));
}

#[test]
fn a_part_decodes_nothing_for_the_statements_that_it_has_lost() {
    let decoded = |labels: &[&str]| {
        let plan = trift_sql::plan_outputs(&script(), &labels.iter().map(|&it| it.into()).collect::<Vec<_>>()).unwrap();
        let trift_connectors::SourceSpec::Topics { layout, .. } = &plan.sources[0].spec else { panic!("not a topic") };
        layout.schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>()
    };
    assert_eq!(decoded(&["sink copies"]), ["page"]);
    assert_eq!(decoded(&["view big"]), ["page", "ms"]);
}
