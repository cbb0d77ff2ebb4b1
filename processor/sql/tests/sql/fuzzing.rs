//! Arbitrary text as a script, and as an expression that then runs.

use std::collections::BTreeSet;
use std::fs;

use trift_sql::{SqlError, Target};

use crate::connectors::JOB;
use crate::fuzz;
use crate::harness::{FILE, run, try_plan};
use crate::random::{COLUMNS, FORMS, OPERANDS, QUERIES, RECORDS};

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/sql-cases");

const ARGUMENTS: &str = "s, s;s, i;s;d;xs, i;xs;kv;t9;s, s, s;s, i, s;s, i, i";

/// The small languages within strings.
const PATTERNS: &str = r#"JSON_QUERY('{"a":[1,{"b":"é"},2.5e3]}', 'lax $..a[0:2,-1].*' WITH CONDITIONAL ARRAY WRAPPER)
JSON_VALUE('{"a b":[{"c":1}]}', 'strict $["a b"][?(@.c >= 1 && @.d != ''x'')].c' RETURNING INT DEFAULT 0 ON ERROR)
JSON_OBJECT('k' VALUE r, 'l' VALUE JSON_ARRAY(xs, kv, y, t9, n NULL ON NULL)), JSON_UNQUOTE('"\u00e9\ud83d"')
DATE_FORMAT(t9, 'EEE, d MMM yyyy ''at'' hh:mm:ss.SSSSSS a [Z] Q w D'), TO_DATE('31 Jan 26', 'dd MMM yy')
TO_TIMESTAMP('2024-02-29 1:02:03.4 PM', 'yyyy-MM-dd h:mm:ss.S a'), UNIX_TIMESTAMP('2024 +01:00', 'yyyy XXX')
CONVERT_TZ('2024-03-31 02:30:00', 'Europe/Berlin', 'GMT-08:30'), TIMESTAMP '2024-02-29 01:02:03.456'
PRINTF('%2$-8.3s %1$,010d %3$+.2e %4$x %b %%', l, s, d, i, b), INTERVAL '1 02:03:04.5' DAY TO SECOND + t0
PARSE_URL('http://u:p@h:80/a%20b?k=v&l=é#r', 'QUERY', 'k'), URL_DECODE('a%C3%A9+'), STR_TO_MAP('a=1,b', ',', '=')
REGEXP_REPLACE(s, '(?i)(\Qé\E|\p{Alpha})\d{1,2}', '$1\$'), s LIKE '_1!%%' ESCAPE '!', s SIMILAR TO '[[:ALPHA:]a-c]+(x|y)%'
CAST('1.5e2' AS DECIMAL(9, 2)), CAST(' 12:30:01.5' AS TIME), CONV('-ff', 16, 2), UNHEX('c3a'), U&'\00e9', x'ff'"#;

fn check_refusal(script: &str, error: &SqlError) {
    assert!((1..=script.split('\n').count() as u64).contains(&error.position.line), "{error}");
    assert!(!error.message.contains("DataFusion") || script.contains("DataFusion"), "{error}");
}

fn documented_functions() -> BTreeSet<&'static str> {
    let words = include_str!("../../../../docs/functions.md").split('`').skip(1).step_by(2);
    let names = words.filter_map(|code| code.split('(').next());
    names.filter(|name| name.chars().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_')).collect()
}

fn scripts_of_cases() -> Vec<String> {
    let mut paths: Vec<_> = fs::read_dir(CASES).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let script = |case: String| Some(case.split_once("--- sql\n")?.1.split("\n--- ").next()?.to_owned());
    paths.iter().filter_map(|path| script(fs::read_to_string(path).unwrap())).collect()
}

/// The first part says where the script runs.
#[test]
fn fuzz_sql_scripts() {
    let mut samples: Vec<_> = scripts_of_cases().iter().map(|script| fuzz::join(["local", script])).collect();
    assert!(samples.len() > 100);
    samples.extend([["cluster", JOB], ["batch", QUERIES], ["draft", QUERIES]].map(fuzz::join));
    fuzz::check(&samples, 200, |input| {
        let [place, script] = fuzz::split(input)[..] else { return };
        let script = String::from_utf8_lossy(script);
        let refusal = match place.len() % 4 {
            0 => trift_sql::plan_draft(&script).err(),
            1 => try_plan(&script, Target::LocalStreaming).err(),
            2 => try_plan(&script, Target::LocalBatch).err(),
            _ => try_plan(&script, Target::Cluster).err(),
        };
        refusal.inspect(|error| check_refusal(&script, error));
    });
}

#[test]
fn fuzz_sql_expressions() {
    let script_of = |expression: &str| format!("CREATE TABLE t ({COLUMNS}) {FILE}; SELECT {expression} FROM t");
    let forms = FORMS.split(';').map(|form| form.replacen('#', "s", 1).replace('#', "i"));
    let mut samples: Vec<_> = forms.chain(OPERANDS.split(';').chain(PATTERNS.lines()).map(String::from)).collect();
    for name in documented_functions() {
        let mut calls = ARGUMENTS.split(';').map(|arguments| format!("{name}({arguments})"));
        samples.extend(calls.find(|call| try_plan(&script_of(call), Target::LocalStreaming).is_ok()));
    }
    let samples: Vec<_> = samples.into_iter().map(String::into_bytes).collect();
    fuzz::check(&samples, 200, |input| {
        // Further statements could read tables that never end.
        let script = script_of(&String::from_utf8_lossy(input).replace(';', ""));
        match try_plan(&script, Target::LocalStreaming) {
            Ok(plan) => drop(run(&plan, &RECORDS)),
            Err(error) => check_refusal(&script, &error),
        }
    });
}
