use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::request::Action::*;
use super::*;
use crate::coordinator::{Machine, Origin};
use crate::stored;
use crate::types::Offset;

#[derive(Default)]
struct Bench {
    ledger: Ledger,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    requests: u128,
}

fn replay(ledger: &mut Ledger, (key, value): &(Vec<u8>, Option<Vec<u8>>)) {
    let value = value.as_ref().map(|value| stored::decode("value", value).unwrap());
    ledger.apply(Origin { offset: Offset(0), transaction: None }, stored::decode("key", key).unwrap(), value);
}

impl Bench {
    /// `target` is `SUBJECT/VERSION?FLAG`, or the start of that. An error gives its code.
    fn ask(&mut self, action: Action, target: &str, body: Value) -> Result<Value, u64> {
        self.requests += 1;
        let (path, flags) = target.split_once('?').unwrap_or((target, ""));
        let keys = if matches!(action, GetSchema) { ["id", ""] } else { ["subject", "version"] };
        let path = keys.into_iter().zip(path.split_terminator('/')).map(|(key, value)| (key.into(), value.into()));
        let query = flags.split_terminator('&').map(|flag| (flag.into(), "true".into())).collect();
        let request = Request { id: Uuid(self.requests), action, path: path.collect(), query, body: body.to_string() };
        let (answer, records) = decide(&self.ledger.0, &request);
        for (key, value) in records {
            self.log.push((stored::encode(&key), value.as_ref().map(stored::encode)));
            replay(&mut self.ledger, self.log.last().unwrap());
        }
        let (again, records) = decide(&self.ledger.0, &request);
        assert!(again == answer && records.is_empty(), "a repeat of {request:?} is not known for one");
        let json: Value = serde_json::from_str(&answer.json).unwrap();
        if answer.status == 200 { Ok(json) } else { Err(json["error_code"].as_u64().unwrap()) }
    }

    fn run(&mut self, action: Action, target: &str) -> Result<Value, u64> {
        self.ask(action, target, Value::Null)
    }

    fn register(&mut self, subject: &str, body: Value) -> Result<i64, u64> {
        self.ask(Register, subject, body).map(|json| json["id"].as_i64().unwrap())
    }

    fn set_level(&mut self, subject: &str, level: &str) {
        self.ask(SetConfig, subject, json!({"compatibility": level})).unwrap();
    }
}

fn body(schema: Value) -> Value {
    json!({"schema": schema.to_string()})
}

fn with(mut body: Value, key: &str, value: Value) -> Value {
    body[key] = value;
    body
}

fn fixed(size: usize) -> Value {
    body(json!({"type": "fixed", "name": "F", "size": size}))
}

#[test]
fn each_level_compares_what_it_should() {
    let record = |field: Option<&str>| {
        let fields = Vec::from_iter(field.map(|of| json!({"name": "f", "type": of, "default": 0})));
        body(json!({"type": "record", "name": "R", "fields": fields}))
    };
    let levels =
        ["NONE", "BACKWARD", "FORWARD", "FULL", "BACKWARD_TRANSITIVE", "FORWARD_TRANSITIVE", "FULL_TRANSITIVE"];
    for (history, next, accepted) in [
        (vec![Some("long")], "double", "yy--y--"),
        (vec![Some("long")], "int", "y-y--y-"),
        (vec![Some("long"), None], "double", "yyyyy--"),
        (vec![Some("long"), None], "int", "yyyy-y-"),
    ] {
        for (level, accepted) in levels.into_iter().zip(accepted.chars().map(|it| it == 'y')) {
            let mut bench = Bench::default();
            bench.set_level("", level);
            history.iter().for_each(|field| _ = bench.register("s", record(*field)).unwrap());
            assert_eq!(bench.ask(Check, "s", record(Some(next))).unwrap()["is_compatible"], accepted);
            assert_eq!(bench.register("s", record(Some(next))).err(), (!accepted).then_some(409), "{level} {next}");
        }
    }
}

#[test]
fn a_version_stays_while_a_schema_refers_to_it() {
    let mut bench = Bench::default();
    let referring = |schema, subjects: &[&str]| {
        let references = subjects.iter().map(|subject| json!({"name": subject, "subject": subject, "version": -1}));
        with(body(schema), "references", references.collect())
    };
    let left = json!({"type": "record", "name": "L", "fields": [{"name": "f", "type": "F"}]});
    assert_eq!(bench.register("left", referring(left.clone(), &["base"])), Err(42201));
    bench.register("base", fixed(1)).unwrap();
    assert_eq!(bench.register("left", body(left.clone())), Err(42201));
    assert_eq!(bench.register("left", referring(left, &["base"])), Ok(2));
    assert_eq!(bench.register("top", referring(json!(["L", "F"]), &["left", "base"])), Ok(3));
    assert_eq!(bench.run(ListReferrers, "base/1"), Ok(json!([2, 3])));
    assert_eq!(bench.run(GetSchema, "2").unwrap()["references"][0]["version"], 1);

    assert_eq!(bench.run(DeleteSubject, "left"), Err(42206));
    bench.run(DeleteSubject, "top").unwrap();
    bench.run(DeleteSubject, "left").unwrap();
    assert_eq!(bench.register("other", referring(json!("L"), &["left"])), Err(42201));
    assert_eq!(bench.run(DeleteSubject, "left?permanent"), Err(42206));
    bench.run(DeleteSubject, "top?permanent").unwrap();
    assert_eq!(bench.run(DeleteSubject, "left?permanent"), Ok(json!([1])));
}

#[test]
fn an_import_keeps_ids_and_versions_and_later_ids_are_higher() {
    let mut bench = Bench::default();
    let imported = |size, id, version| with(with(fixed(size), "id", json!(id)), "version", json!(version));
    bench.register("old", fixed(9)).unwrap();
    assert_eq!(bench.register("s", imported(1, 40, 3)), Err(42205));
    assert_eq!(bench.ask(SetMode, "", json!({"mode": "IMPORT"})), Err(42205));
    bench.ask(SetMode, "s", json!({"mode": "IMPORT"})).unwrap();
    for (body, expected) in [
        (imported(1, 40, 3), Ok(40)),
        (imported(1, 40, 3), Ok(40)),
        (imported(2, 7, 1), Ok(7)),
        (imported(3, 40, 4), Err(42205)),
        (imported(3, 41, 3), Err(42205)),
        (fixed(3), Err(42205)),
    ] {
        assert_eq!(bench.register("s", body), expected);
    }
    assert_eq!(bench.run(ListVersions, "s"), Ok(json!([1, 3])));
    assert_eq!(bench.register("new", fixed(3)), Ok(41));

    bench.ask(SetMode, "", json!({"mode": "READONLY_OVERRIDE"})).unwrap();
    assert_eq!((bench.register("new", fixed(3)), bench.register("s", imported(4, 50, 5))), (Ok(41), Err(42205)));
    assert_eq!(bench.run(DeleteSubject, "new"), Err(42205));
}

#[test]
fn what_is_unsupported_or_too_large_is_refused() {
    let mut bench = Bench::default();
    for (subject, body, code) in [
        ("s", with(fixed(1), "schemaType", json!("PROTOBUF")), 42201),
        ("s", with(fixed(1), "ruleSet", json!({"domainRules": [{"name": "r"}]})), 42201),
        ("s", body(json!({"type": "int", "doc": "a".repeat(limits::MAX_SCHEMA_BYTES)})), 42209),
        ("s", json!([]), 400),
        (":.staging:s", fixed(1), 42208),
        ("s\n", fixed(1), 42208),
    ] {
        assert_eq!(bench.register(subject, body), Err(code));
    }
    assert_eq!(bench.ask(SetConfig, "s", json!({"compatibility": "SIDEWAYS"})), Err(42203));
    assert_eq!(bench.ask(SetConfig, "s", json!({"compatibility": "FULL", "alias": "t"})), Err(42203));
    assert!(bench.log.is_empty());
}

#[test]
fn random_changes_match_a_model_and_survive_compaction() {
    /// A version's number, its schema's size and id, and whether it is deleted.
    type Row = (i64, usize, i64, bool);
    for seed in 0..20 {
        let (mut random, mut bench) = (StdRng::seed_from_u64(seed), Bench::default());
        let (mut model, mut last_id) = (BTreeMap::<&str, Vec<Row>>::new(), 0);
        bench.set_level("", "NONE");
        for _ in 0..200 {
            let (subject, size) = (["a", "b", "c"][random.random_range(0..3)], random.random_range(0..6));
            let known = model.values().flatten().find(|row| row.1 == size).map(|row| row.2);
            let (rows, is_permanent) = (model.entry(subject).or_default(), random.random::<bool>());
            let flag = if is_permanent { "?permanent" } else { "" };
            let (doomed, outcome): (Vec<_>, _) = match random.random_range(0..8) {
                0..4 => {
                    last_id += i64::from(known.is_none());
                    let id = known.unwrap_or(last_id);
                    assert_eq!(bench.register(subject, fixed(size)), Ok(id));
                    if !rows.iter().any(|row| row.1 == size && !row.3) {
                        rows.push((rows.last().map_or(1, |row| row.0 + 1), size, id, false));
                    }
                    continue;
                }
                4 => {
                    let is_allowed = !is_permanent || rows.iter().all(|row| row.3);
                    let doomed = rows.iter().filter(|row| is_allowed && row.3 == is_permanent).map(|row| row.0);
                    (doomed.collect(), bench.run(DeleteSubject, &format!("{subject}{flag}")))
                }
                _ => {
                    let number = random.random_range(1..=rows.last().map_or(1, |row| row.0));
                    let doomed = rows.iter().filter(|row| row.0 == number && row.3 == is_permanent).map(|row| row.0);
                    (
                        doomed.collect(),
                        bench.run(DeleteVersion, &format!("{subject}/{number}{flag}")).map(|it| json!([it])),
                    )
                }
            };
            assert_eq!(outcome.ok(), (!doomed.is_empty()).then(|| json!(doomed)));
            rows.retain(|row| !(is_permanent && doomed.contains(&row.0)));
            rows.iter_mut().for_each(|row| row.3 |= doomed.contains(&row.0));

            let listed = bench.run(ListSchemas, "?deleted").unwrap();
            let seen =
                listed.as_array().unwrap().iter().map(|it| json!([it["version"], it["id"], it["deleted"] == true]));
            assert!(seen.eq(model.values().flatten().map(|row| json!([row.0, row.2, row.3]))), "seed {seed}");
            let id = random.random_range(0..=last_id);
            assert_eq!(bench.run(GetSchema, &id.to_string()).is_ok(), model.values().flatten().any(|row| row.2 == id));
        }
        let (latest, mut compacted): (BTreeMap<_, _>, _) = (bench.log.iter().cloned().collect(), Ledger::default());
        latest.into_iter().filter(|(_, value)| value.is_some()).for_each(|record| replay(&mut compacted, &record));
        assert_eq!(compacted.0, bench.ledger.0);
    }
}

#[test]
fn a_stored_default_is_the_number_that_was_sent() {
    let bench = &mut Bench::default();
    let text = r#"{"type":"record","name":"R","fields":[{"name":"f","type":"double","default":1e-30}]}"#;
    let id = bench.register("s", json!({"schema": text})).unwrap();
    assert_eq!(bench.run(GetSchema, &id.to_string()).unwrap()["schema"], text);
}

#[test]
fn a_subject_keeps_its_level_until_it_is_deleted_for_good() {
    let bench = &mut Bench::default();
    bench.register("s", fixed(1)).unwrap();
    bench.set_level("s", "FULL");
    bench.run(DeleteSubject, "s").unwrap();
    assert_eq!(bench.run(GetConfig, "s").unwrap()["compatibilityLevel"], "FULL");
    bench.run(DeleteSubject, "s?permanent").unwrap();
    assert_eq!(bench.run(GetConfig, "s"), Err(40408));
}
