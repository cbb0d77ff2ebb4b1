//! Arbitrary bytes as records and files of each format. An input's first part chooses the table's options.

use std::fs;

use serde_json::json;

use super::avro::{avro, framed, read, write};
use super::connect::wrapped;
use super::csv::csv;
use super::debezium::{changes, debezium};
use super::mutations::{flat_types, read_together_and_alone};
use super::*;

/// Each bit switches an option.
#[derive(Clone, Copy)]
struct Switches(u8);

impl Switches {
    const SAMPLED: [Self; 6] = [Self(0), Self(0x02), Self(0x15), Self(0x2c), Self(0x49), Self(0x70)];

    fn bits(self) -> [bool; 7] {
        std::array::from_fn(|bit| self.0 >> bit & 1 == 1)
    }

    fn with(self, parts: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
        fuzz::join([vec![self.0]].into_iter().chain(parts))
    }

    fn of(input: &[u8]) -> (Self, Vec<&[u8]>) {
        let mut parts = fuzz::split(input);
        (Self(parts.remove(0).first().copied().unwrap_or(0)), parts)
    }
}

fn two_changes(layout: &RecordLayout, seed: u8) -> Batch {
    let weights = layout.value.format.is_debezium().then(|| vec![1, -1].into_iter().collect());
    Batch { rows: random_rows(&layout.schema, seed.into(), 2), weights, origins: None }
}

fn values_of(layout: &RecordLayout, batch: &Batch) -> impl Iterator<Item = Vec<u8>> {
    encode(layout, batch).into_iter().filter_map(|(_, value)| value)
}

fn fuzz_records(layout_of: fn(Switches) -> RecordLayout, mut samples: Vec<Vec<u8>>) {
    for switches in Switches::SAMPLED {
        let layout = layout_of(switches);
        samples.push(switches.with(values_of(&layout, &two_changes(&layout, switches.0))));
    }
    let layouts: Vec<_> = (0..128).map(|bits| layout_of(Switches(bits))).collect();
    fuzz::check(&samples, 300, |input| {
        let (switches, values) = Switches::of(input);
        let records: Vec<_> = values.iter().take(4).map(|value| (None, Some(value.to_vec()))).collect();
        read_together_and_alone(&layouts[usize::from(switches.0) % layouts.len()], &records);
    });
}

fn json_options(switches: Switches) -> JsonOptions {
    let [ignore_parse_errors, fails, iso_timestamps, decimal_as_plain_number, ..] = switches.bits();
    let fail_on_missing_field = fails && !ignore_parse_errors;
    JsonOptions {
        ignore_parse_errors,
        fail_on_missing_field,
        iso_timestamps,
        decimal_as_plain_number,
        ..Default::default()
    }
}

#[test]
fn fuzz_json() {
    let numbers =
        br#"{"date":20454,"time":1.5e3,"millis":1767225600000,"nanos":"1767225600.5","instant":-1,"text":[1]}"#;
    let layout_of = |switches: Switches| {
        let mut layout = layout(every_type(), Format::Json(json_options(switches)));
        if let Some((_, unit)) = EpochUnit::NAMED.get(usize::from(switches.0 >> 4).wrapping_sub(4)) {
            layout.value.units.timestamps = Some(*unit);
            layout.value.units.by_path = vec![("date".into(), *unit), ("time".into(), *unit)];
        }
        layout
    };
    fuzz_records(layout_of, vec![Switches(0x50).with([numbers.to_vec()])]);
}

#[test]
fn fuzz_debezium() {
    let decimal = json!({"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let described = [
        ("money", decimal, json!("BNI=")),
        ("double", json!({"name": "io.debezium.data.VariableScaleDecimal"}), json!({"scale": 2, "value": "BNI="})),
        ("date", json!({"name": "io.debezium.time.Date"}), json!(20454)),
        ("time", json!({"name": "io.debezium.time.MicroTime"}), json!(61_000_000)),
        ("nanos", json!({"name": "io.debezium.time.NanoTimestamp"}), json!(1)),
        ("instant", json!({"name": "io.debezium.time.ZonedTimestamp"}), json!("2026-01-02T03:04:05.6+01:00")),
    ];
    let samples = described.map(|(column, field, value)| {
        let record =
            |schema_first| wrapped(field.clone(), &value, schema_first).replace("\"v\"", &format!("{column:?}"));
        let update = format!(r#"{{"before":{{"int":1}},"after":{{"int":2,"{column}":{value}}},"op":"u","ts_ms":1}}"#);
        Switches(0).with([record(true), record(false), update].map(String::into_bytes))
    });
    let layout_of = |switches: Switches| {
        debezium(every_type(), |options| {
            let [.., has_key, stores_rows, base64_decimals] = switches.bits();
            (options.json, options.base64_decimals) = (json_options(switches), base64_decimals);
            (options.primary_key, options.stores_rows) = (Vec::from_iter(has_key.then_some(3)), has_key && stores_rows);
        })
    };
    fuzz_records(layout_of, samples.into());
}

#[test]
fn fuzz_csv() {
    let layout_of = |switches: Switches| {
        csv(&flat_types(), |options| {
            let [ignores, escapes, trims, has_null, is_wide, allows_comments, ignores_extra] = switches.bits();
            (options.ignore_parse_errors, options.escape, options.trim_spaces) =
                (ignores, escapes.then_some(b'\\'), trims);
            (options.null_literal, options.empty_is_null) = (has_null.then(|| "~".into()), !has_null);
            (options.allow_comments, options.ignore_extra_fields) = (allows_comments, ignores_extra);
            options.delimiter = if is_wide { '¦' } else { ',' };
        })
    };
    fuzz_records(layout_of, Vec::new());
}

#[test]
fn fuzz_raw() {
    use DataType::*;
    let layout_of = |Switches(bits)| {
        let data_type =
            [Utf8, Binary, Boolean, Int8, Int16, Int32, Int64, Float32, Float64][usize::from(bits) % 9].clone();
        layout(schema(&[("v", data_type)]), Format::Raw(RawOptions { little_endian: bits >= 64 }))
    };
    fuzz_records(layout_of, Vec::new());
}

const AVRO_SCHEMA: &str = r#"{"type":"record","name":"R","namespace":"n","fields":[
    {"name":"text","aliases":["t"],"type":[{"type":"enum","name":"E","symbols":["A"]},"string"],"default":"A"},
    {"name":"bytes","type":{"type":"fixed","name":"F","size":2,"logicalType":"uuid"},"default":"ab"},
    {"name":"money","type":{"type":"bytes","logicalType":"big-decimal"}},
    {"name":"wide","type":{"type":"record","name":"io.debezium.data.VariableScaleDecimal",
        "fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}},
    {"name":"millis","type":{"type":"long","connect.name":"io.debezium.time.MicroTimestamp"},"default":1},
    {"name":"map","type":{"type":"map","values":["null","R"]},"default":{}}]}"#;
const AVRO_RECORD: &[u8] = b"\0\0xy\x06\x02\x0f\x02\x02\x02\x0f\x08\x02\x02k\0\0";

fn avro_layout(switches: Switches, declared: &str) -> RecordLayout {
    let [is_debezium, declares, has_few_columns, ..] = switches.bits();
    let is_kept = |name: &str| !has_few_columns || ["text", "bytes", "millis"].contains(&name);
    let map = Arc::new(Field::new("map", map_of(DataType::Utf8, DataType::Int32), true));
    let all = every_type();
    let columns = all.fields().iter().map(|it| if it.name() == "map" { &map } else { it });
    let columns: Fields = columns.filter(|it| is_kept(it.name())).cloned().collect();
    let (count, schema) = (columns.len(), Arc::new(Schema::new(columns)));
    let mut layout = if is_debezium { super::avro::debezium(schema, count) } else { avro(schema, None) };
    if let Format::Avro(options) = &mut layout.value.format {
        options.schema = declares.then(|| declared.to_owned());
    }
    layout
}

/// The parts after the first are the table's own schema, the writer's, and records.
#[test]
fn fuzz_avro() {
    let mut samples = Vec::new();
    for bits in [0, 1, 4, 5] {
        let layout = avro_layout(Switches(bits), "");
        let (schema, records, _) = write(&layout, &two_changes(&layout, bits));
        let bodies = records.iter().map(|record| record[5..].to_vec());
        let parts = |declared: &str| [declared.into(), schema.clone().into_bytes()].into_iter().chain(bodies.clone());
        samples.extend([Switches(bits).with(parts("")), Switches(bits | 2).with(parts(&schema))]);
    }
    let own = |declared: &str| [declared.into(), AVRO_SCHEMA.into(), AVRO_RECORD.into()];
    samples.extend([Switches(0).with(own("")), Switches(6).with(own(AVRO_SCHEMA))]);
    assert_eq!(read(&avro_layout(Switches(0), ""), &[AVRO_SCHEMA], &[framed(0, AVRO_RECORD)]).failures, []);
    fuzz::check(&samples, 500, |input| {
        let (switches, parts) = Switches::of(input);
        let [declared, written, bodies @ ..] = &parts[..] else { return };
        let (layout, written) =
            (avro_layout(switches, &String::from_utf8_lossy(declared)), String::from_utf8_lossy(written));
        let options = layout.avro_options().next().unwrap();
        if check_avro_schema(options).is_err() {
            return;
        }
        let records: Vec<_> = bodies.iter().take(3).map(|body| framed(0, body)).collect();
        let together = read(&layout, &[&written], &records);
        if let [_, .., last] = &records[..] {
            let of_last = changes(&together).into_iter().filter(|(origin, ..)| *origin as usize == records.len() - 1);
            let alone = changes(&read(&layout, &[&written], std::slice::from_ref(last)));
            assert!(of_last.map(|(_, weight, row)| (0, weight, row)).eq(alone));
        }
        if check_avro_writing(options, &layout.value.units).is_ok() {
            let (schema, records, refused) = write(&layout, &together.batch);
            assert_eq!(records.len() + refused.len(), together.batch.len());
            drop(read(&layout, &[&schema], &records));
        }
    });
}

const FILES: [&[u8]; 7] = [
    b"id,name,price,day,at,ok\n1,\"a,\nb\",1.50,2026-01-02,2026-01-02 03:04:05,true\n2,c,,2026-01-03,,false\n",
    b"\xef\xbb\xbfsep=;\r\nReport 2026\r\n\r\nID;Name;Price;Day\r\n1;a;1.234,50;31.01.2026\r\n2;NULL;(2,00);01.02.2026\r\nTotal;;1.232,50;\r\n",
    b"# comment\r1\ta\t$1,000.5\t1/31/2026\t1/31/2026 3:04 PM\tyes\t\r2\t\\N\t5%\t2 Feb 2026\tN/A\tN\t\r",
    b"\xff\xfei\0d\0|\0n\0a\0m\0e\0\n\x001\0|\0\xe9\0\n\0",
    b"{\"ID\":1,\"Name\":\"a\"}\n\n{\"ID\":2,\"price\":\"1.5\",\"at\":\"2026-01-02T03:04:05\"}\n",
    b"[\n  {\"id\": 1,\n   \"name\": \"]\\\"\"},\n  {\"id\": 2, \"x\": [{}]}\n]\n",
    b"{\"id\":1}{\"id\":2}\r\n{\n\"day\":\"2026-01-02\"\n}",
];

/// Where a record failed, and why.
type Failure = (u64, String);

/// The rows and failures, or `None` if the file is refused.
fn read_file(path: &Path, layout: &RecordLayout, chunk_bytes: usize) -> Option<(Vec<String>, Vec<Failure>)> {
    let options = FileOptions { columns: layout.schema.fields().clone(), ..FileOptions::default() };
    let mut reader = LineReader::open(path, 0, &layout.value, &options).ok()?;
    while reader.next_chunk(chunk_bytes).ok()?.is_some() {}
    Some(read_with_restarts(path, layout, &options, chunk_bytes))
}

#[test]
fn fuzz_files() {
    use DataType::*;
    let columns = schema(&[
        ("id", Int32),
        ("name", Utf8),
        ("price", Decimal128(9, 2)),
        ("day", Date32),
        ("at", TIMESTAMP),
        ("ok", Boolean),
    ]);
    let (layouts, file) =
        ([csv(&columns, |_| ()), layout(columns.clone(), json())], tempfile::NamedTempFile::new().unwrap());
    let mut samples = Vec::from(FILES.map(Vec::from));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    std::io::Write::write_all(&mut gzip, FILES[0]).unwrap();
    samples.push(gzip.finish().unwrap());
    fuzz::check(&samples, 300, |input| {
        fs::write(&file, input).unwrap();
        for layout in &layouts {
            assert_eq!(read_file(file.path(), layout, input.len() / 3), read_file(file.path(), layout, 1 << 20));
        }
    });
}
