//! The JSON reader against serde_json, on random and on mangled documents.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Map, Value, json};

use super::*;

const LONG_NAME: &str = "a name of more than sixteen bytes";

fn text(random: &mut Random) -> String {
    let alphabet = ['a', 'b', 'c', ' ', '"', '\\', '\n', '\u{1}', '#', ']', 'é', '☃', '😀', ':', ','];
    (0..random.random_range(0..24)).map(|_| alphabet.choose(random).unwrap()).collect()
}

fn anything(random: &mut Random, depth: u32) -> Value {
    match random.random_range(0..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => json!(random.random::<bool>()),
        2 => json!(random.random::<i64>() >> random.random_range(0..64)),
        3 => json!(random.random::<f64>() * 1e20),
        4 => json!(text(random)),
        5 => (0..random.random_range(0..4)).map(|_| anything(random, depth - 1)).collect(),
        _ => {
            Value::Object((0..random.random_range(0..4)).map(|_| (text(random), anything(random, depth - 1))).collect())
        }
    }
}

fn model_layout() -> RecordLayout {
    let who = row_of(&[("name", DataType::Utf8), ("ok", DataType::Boolean)]);
    let columns = [("id", DataType::Int64), ("idé\"", who), (LONG_NAME, array_of(DataType::Utf8))];
    layout(schema(&columns), super::json())
}

/// A document, and the row that it should give. Most have their keys in one order, as in a real stream.
fn document(random: &mut Random) -> (String, Value) {
    let mut members = vec![
        ("id", json!(random.random::<i64>() >> random.random_range(0..64))),
        ("i", anything(random, 2)),
        ("idé\"", json!({"name": text(random), "ok": random.random::<bool>()})),
        (LONG_NAME, json!([text(random), null, text(random)])),
        ("unread", anything(random, 3)),
    ];
    if random.random_bool(0.3) {
        members.shuffle(random);
        members.truncate(random.random_range(0..=5));
    }
    let object: Map<_, _> = members.into_iter().map(|(key, value)| (key.to_string(), value)).collect();
    let row = ["id", "idé\"", LONG_NAME].map(|key| (key.to_string(), object.get(key).cloned().unwrap_or_default()));
    let object = Value::Object(object);
    let text = if random.random_bool(0.2) { format!(" {object:#}\r") } else { object.to_string() };
    (text, Value::Object(row.into_iter().collect()))
}

fn values(rows: &RecordBatch) -> Vec<Value> {
    shown(rows).iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}

#[test]
fn random_documents_read_as_serde_wrote_them() {
    for seed in 0..20 {
        let random = &mut seeded(seed);
        let (documents, wanted): (Vec<_>, Vec<_>) = (0..100).map(|_| document(random)).unzip();
        let decoded = decode(&model_layout(), &documents);
        assert_eq!(decoded.failures, [], "seed {seed}");
        assert_eq!(values(&decoded.batch.rows), wanted, "seed {seed}");
    }
}

fn mangle(mut bytes: Vec<u8>, random: &mut Random) -> Vec<u8> {
    let at = random.random_range(0..bytes.len());
    let other = *b"{}[]\",:\\ue-+.019tn \xFF\xC3\0".choose(random).unwrap();
    match random.random_range(0..4) {
        0 => bytes[at] = other,
        1 => bytes.insert(at, other),
        2 => _ = bytes.remove(at),
        _ => bytes.truncate(at + 1),
    }
    bytes
}

#[test]
fn fuzz_json_syntax() {
    let random = &mut seeded(1);
    let samples: Vec<_> = (0..50).map(|_| document(random).0.into_bytes()).collect();
    let mangled = samples.iter().cycle().take(200).map(|sample| mangle(sample.clone(), random));
    let (unread, typed) = (layout(schema(&[]), super::json()), model_layout());
    fuzz::check(&mangled.chain(samples.clone()).collect::<Vec<_>>(), 10_000, |input| {
        let read = |layout| {
            let mut decoder = Decoder::new(layout);
            decoder.push(&Record { value: Some(input), ..Record::default() });
            values(&decoder.finish().batch.rows).pop()
        };
        // Flink allows these, and so do we.
        let allowed = ["control", "surrogate", "hex escape", "out of range", "recursion"];
        let object = match serde_json::from_slice::<Value>(input) {
            Err(error) if allowed.iter().any(|it| error.to_string().contains(it)) => return drop(read(&typed)),
            parsed => parsed.ok().filter(Value::is_object),
        };
        assert_eq!(read(&unread).is_some(), object.is_some());
        let Some((row, object)) = read(&typed).map(|row| (row, object.unwrap())) else { return };
        // Values of other types are converted.
        assert!(!object["id"].is_i64() || row["id"] == object["id"]);
        assert!(!object["idé\""]["name"].is_string() || row["idé\""]["name"] == object["idé\""]["name"]);
        assert!(!object[LONG_NAME][0].is_string() || row[LONG_NAME][0] == object[LONG_NAME][0]);
    });
}

#[test]
fn a_mangled_record_never_changes_its_neighbours() {
    for seed in 0..20 {
        let random = &mut seeded(seed);
        let options = JsonOptions { ignore_parse_errors: seed % 2 == 1, ..Default::default() };
        let layout = layout(every_type(), Format::Json(options));
        let lines = shown(&random_rows(&layout.schema, seed, 60)).into_iter().map(String::into_bytes);
        let lines: Vec<_> = lines.map(|line| if random.random() { mangle(line, random) } else { line }).collect();
        let one_by_one: Vec<_> = lines.iter().flat_map(|line| shown(&decode(&layout, [line]).batch.rows)).collect();
        assert!((20..60).contains(&one_by_one.len()), "seed {seed}");
        assert_eq!(shown(&decode(&layout, &lines).batch.rows), one_by_one, "seed {seed}");
    }
}

#[test]
fn every_type_survives_a_round_trip() {
    for seed in 0..8 {
        let options = JsonOptions {
            iso_timestamps: seed & 1 != 0,
            decimal_as_plain_number: seed & 2 != 0,
            omit_null_fields: seed & 4 != 0,
            ..Default::default()
        };
        let layout = layout(every_type(), Format::Json(options));
        let rows = random_rows(&layout.schema, seed, 100).slice(3, 90);
        let records = encode(&layout, &Batch::insertions(rows.clone()));
        let decoded = decode(&layout, records.into_iter().filter_map(|(_, value)| value));
        assert_eq!(decoded.batch.rows, rows, "seed {seed}");
    }
}
