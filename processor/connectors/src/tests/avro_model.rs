//! Avro against the `apache-avro` crate, with random schemas and values.

use apache_avro::Schema as Model;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use rand::RngExt;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use super::avro::{avro, framed, read, write};
use super::*;

/// A type in Avro's terms and a column's that holds it, which may be wider or lack some fields.
fn random_type(random: &mut Random, depth: usize, names: &mut usize) -> (Value, DataType) {
    *names += 1;
    let name = format!("T{names}");
    let (ty, data_type) = match random.random_range(0..if depth < 3 { 15 } else { 11 }) {
        0 => (json!("boolean"), DataType::Boolean),
        1 => (json!("int"), if random.random() { DataType::Int32 } else { DataType::Int64 }),
        2 => (json!("long"), DataType::Int64),
        3 => (json!("float"), if random.random() { DataType::Float32 } else { DataType::Float64 }),
        4 => (json!("double"), DataType::Float64),
        5 => (json!("string"), DataType::Utf8),
        6 => (json!("bytes"), DataType::Binary),
        7 => (json!({"type": "enum", "name": name, "symbols": ["A", "B", "C"]}), DataType::Utf8),
        8 => (json!({"type": "fixed", "name": name, "size": 3}), DataType::Binary),
        9 => (json!({"type": "long", "logicalType": "timestamp-micros"}), DataType::Int64),
        10 => (json!({"type": "bytes", "logicalType": "decimal", "precision": 19}), DataType::Decimal128(19, 0)),
        11 => {
            let (items, data_type) = random_type(random, depth + 1, names);
            (json!({"type": "array", "items": items}), array_of(data_type))
        }
        12 => {
            let (values, data_type) = random_type(random, depth + 1, names);
            (json!({"type": "map", "values": values}), map_of(DataType::Utf8, data_type))
        }
        _ => random_record(random, depth + 1, names),
    };
    match random.random_range(0..4) {
        0 => (json!(["null", ty]), data_type),
        1 => (json!([ty, "null"]), data_type),
        _ => (ty, data_type),
    }
}

fn random_record(random: &mut Random, depth: usize, names: &mut usize) -> (Value, DataType) {
    let (name, mut fields, mut columns) = (format!("R{names}"), Vec::new(), Vec::new());
    for index in 0..random.random_range(1..6) {
        let (ty, data_type) = random_type(random, depth, names);
        fields.push(json!({"name": format!("f{index}"), "type": ty}));
        if index == 0 || random.random_bool(0.7) {
            columns.push(Field::new(format!("f{index}"), data_type, true));
        }
    }
    columns.extend(random.random_bool(0.3).then(|| Field::new("absent", DataType::Utf8, true)));
    columns.shuffle(random);
    (json!({"type": "record", "name": name, "fields": fields}), DataType::Struct(columns.into()))
}

fn random_datum(random: &mut Random, schema: &Model) -> Datum {
    let (long, count) = (random.random::<i64>() >> random.random_range(0..64), random.random_range(0..4));
    match schema {
        Model::Null => Datum::Null,
        Model::Boolean => Datum::Boolean(random.random()),
        Model::Int => Datum::Int(long as i32),
        Model::Long => Datum::Long(long),
        Model::Float => Datum::Float(f32::from(long as i8) / 4.0),
        Model::Double => Datum::Double(f64::from(long as i16) / 8.0),
        Model::String => Datum::String("é\"x".repeat(count * count * count)),
        Model::Bytes => Datum::Bytes((0..count).map(|_| random.random()).collect()),
        Model::Enum(symbols) => Datum::Enum(count as u32 % 3, symbols.symbols[count % 3].clone()),
        Model::Fixed(_) => Datum::Fixed(3, random.random::<[u8; 3]>().into()),
        Model::TimestampMicros => Datum::TimestampMicros(long),
        Model::Decimal(_) => Datum::Decimal(apache_avro::Decimal::new(long.to_be_bytes()).unwrap()),
        Model::Array(array) => Datum::Array((0..count).map(|_| random_datum(random, &array.items)).collect()),
        Model::Map(map) => {
            Datum::Map((0..count).map(|n| (format!("k{n}"), random_datum(random, &map.types))).collect())
        }
        Model::Union(union) => {
            Datum::Union(count as u32 % 2, Box::new(random_datum(random, &union.variants()[count % 2])))
        }
        Model::Record(record) => {
            Datum::Record(record.fields.iter().map(|it| (it.name.clone(), random_datum(random, &it.schema))).collect())
        }
        other => panic!("{other:?}"),
    }
}

/// As a column of the type shows it.
fn expected(datum: &Datum, data_type: &DataType) -> Value {
    match (datum, data_type) {
        (Datum::Null, _) => Value::Null,
        (Datum::Union(_, inner), _) => expected(inner, data_type),
        (Datum::Boolean(value), _) => json!(value),
        (Datum::Int(value), _) => json!(value),
        (Datum::Long(value) | Datum::TimestampMicros(value), _) => json!(value),
        (Datum::Float(value), _) => json!(value),
        (Datum::Double(value), _) => json!(value),
        (Datum::String(text) | Datum::Enum(_, text), _) => json!(text),
        (Datum::Bytes(bytes) | Datum::Fixed(_, bytes), _) => json!(BASE64_STANDARD.encode(bytes)),
        (Datum::Decimal(decimal), _) => {
            let bytes = Vec::try_from(decimal).unwrap();
            json!(bytes[1..].iter().fold(i64::from(bytes[0] as i8), |value, &byte| value << 8 | i64::from(byte)))
        }
        (Datum::Array(items), DataType::List(item)) => items.iter().map(|it| expected(it, item.data_type())).collect(),
        (Datum::Map(entries), DataType::Map(entry, _)) => {
            let DataType::Struct(parts) = entry.data_type() else { panic!("{entry}") };
            entries.iter().map(|(key, value)| (key.clone(), expected(value, parts[1].data_type()))).collect()
        }
        (Datum::Record(members), DataType::Struct(fields)) => {
            let member = |field: &Field| members.iter().find(|(name, _)| name == field.name()).map(|(_, it)| it);
            let value = |field: &Field| member(field).map_or(Value::Null, |it| expected(it, field.data_type()));
            fields.iter().map(|field| (field.name().clone(), value(field))).collect()
        }
        other => panic!("{other:?}"),
    }
}

fn parsed(rows: &RecordBatch) -> Vec<Value> {
    shown(rows).iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}

#[test]
fn the_model_reads_what_is_written_and_writes_what_is_read() {
    for seed in 0..300 {
        let random = &mut seeded(seed);
        let (text, row) = random_record(random, 0, &mut 0);
        let (DataType::Struct(columns), text) = (&row, text.to_string()) else { panic!("{row}") };
        let (layout, model) = (avro(Arc::new(Schema::new(columns.clone())), None), Model::parse_str(&text).unwrap());
        let data: Vec<_> = (0..20).map(|_| random_datum(random, &model)).collect();
        let writer = GenericDatumWriter::builder(&model).build().unwrap();
        let mut records: Vec<_> =
            data.iter().map(|it| framed(0, &writer.write_value_to_vec(it.clone()).unwrap())).collect();
        let wanted: Vec<_> = data.iter().map(|datum| expected(datum, &row)).collect();
        let decoded = read(&layout, &[&text], &records);
        assert_eq!((parsed(&decoded.batch.rows), &decoded.failures[..]), (wanted.clone(), &[][..]), "{text}");

        let (schema, written, _) = write(&layout, &decoded.batch);
        let own = Model::parse_str(&schema).unwrap();
        let reader = GenericDatumReader::builder(&own).build().unwrap();
        let reread = written.iter().map(|record| {
            let mut body = &record[5..];
            let datum = reader.read_value(&mut body).unwrap();
            assert!(body.is_empty());
            expected(&datum, &row)
        });
        assert_eq!(reread.collect::<Vec<_>>(), wanted, "{schema}");

        for (index, record) in records.iter_mut().enumerate().step_by(2) {
            let place = random.random_range(5..record.len());
            if index % 4 == 0 { record.truncate(place) } else { record[place] = random.random() }
        }
        let damaged = read(&layout, &[&text], &records);
        assert!(origins(&damaged).iter().all(|origin| origin % 4 != 0), "a cut record was read");
        let whole = origins(&damaged).iter().zip(shown(&damaged.batch.rows)).filter(|(origin, _)| *origin % 2 == 1);
        let before = shown(&decoded.batch.rows).into_iter().skip(1).step_by(2);
        assert!(whole.map(|(_, row)| row).eq(before), "{text}");
    }
}

#[test]
fn every_type_survives_a_round_trip_that_the_model_can_repeat() {
    let all = every_type();
    let all = all.fields().iter().filter(|field| field.name() != "map").cloned().collect::<Fields>();
    let layout = avro(Arc::new(Schema::new(all)), None);
    let batch = Batch { rows: random_rows(&layout.schema, 3, 300), weights: None, origins: None };
    let (schema, records, _) = write(&layout, &batch);
    let model = Model::parse_str(&schema).unwrap();
    let reader = GenericDatumReader::builder(&model).build().unwrap();
    let writer = GenericDatumWriter::builder(&model).build().unwrap();
    for record in &records {
        assert_eq!(writer.write_value_to_vec(reader.read_value(&mut &record[5..]).unwrap()).unwrap(), record[5..]);
    }
    assert_eq!(shown(&read(&layout, &[&schema], &records).batch.rows), shown(&batch.rows));
}
