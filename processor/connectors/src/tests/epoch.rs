//! Dates and times as numbers.

use DataType::Date32;
use EpochUnit::{Days, Micros, Millis, Nanos, Seconds};
use arrow::array::{Array, TimestampMicrosecondArray};
use rand::RngExt;

use super::*;

const NANOS: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

fn read(data_type: DataType, unit: EpochUnit, value: &str) -> Result<String, String> {
    let mut layout = layout(schema(&[("v", data_type)]), json());
    layout.value.units.by_path.push(("v".into(), unit));
    only_value(&decode(&layout, [format!(r#"{{"v":{value}}}"#)])).map(|value| value.trim_matches('"').into())
}

#[test]
fn numbers_are_read_exactly_and_rounded_towards_the_past() {
    for (data_type, unit, value, wanted) in [
        (TIMESTAMP, Seconds, "1767225600", "2026-01-01 00:00:00"),
        (NANOS, Seconds, "1767225600.123", "2026-01-01 00:00:00.123"),
        (NANOS, Seconds, "1.767225600123456789e9", "2026-01-01 00:00:00.123456789"),
        (timestamp_ltz(), Millis, r#"" 1767225600001 ""#, "2026-01-01 00:00:00.001Z"),
        (TIMESTAMP, Micros, "-1", "1969-12-31 23:59:59.999"),
        (TIMESTAMP, Seconds, "-1e-30", "1969-12-31 23:59:59.999"),
        (TIMESTAMP, Nanos, "253402300799000000000", "9999-12-31 23:59:59"),
        (TIMESTAMP, Seconds, r#""2026-01-01T00:00:00Z""#, "2026-01-01 00:00:00"),
        (Date32, Days, "20454", "2026-01-01"),
        (Date32, Millis, "-1", "1969-12-31"),
        (TIME, Micros, "86399999999", "23:59:59.999"),
        (TIME, Seconds, "1.5", "00:00:01.5"),
    ] {
        assert_eq!(read(data_type, unit, value).as_deref(), Ok(wanted), "{value}");
    }
    for (data_type, unit, value) in [
        (NANOS, Seconds, "9999999999"),
        (TIMESTAMP, Nanos, "1e400"),
        (Date32, Days, "3000000000"),
        (TIME, Millis, "86400000"),
        (TIME, Millis, "-1"),
    ] {
        assert!(read(data_type, unit, value).unwrap_err().contains("out of range"), "{value}");
    }
}

#[test]
fn the_unit_of_the_timestamps_is_not_that_of_a_date() {
    let columns = schema(&[("at", TIMESTAMP), ("who", row_of(&[("born", array_of(Date32))]))]);
    let mut layout = layout(columns, json());
    let record = [r#"{"at":1,"who":{"born":[20454]}}"#];
    assert!(only_value(&decode(&layout, record)).unwrap_err().contains("set 'json.timestamp-unit' to"));
    layout.value.units.timestamps = Some(Millis);
    assert!(only_value(&decode(&layout, record)).unwrap_err().contains("set 'json.timestamp-unit.who.born' to 'd'"));
}

#[test]
fn a_key_and_a_value_have_their_own_units() {
    let columns = schema(&[("at", TIMESTAMP)]);
    let mut layout = RecordLayout { key: Some(part(&columns, json(), [0])), upsert: true, ..layout(columns, json()) };
    layout.key.as_mut().unwrap().units.timestamps = Some(Seconds);
    layout.value.units.timestamps = Some(Millis);
    let mut decoder = Decoder::new(&layout);
    let value = Some(br#"{"at":2000}"#.as_slice());
    for value in [value, None, value] {
        decoder.push(&Record { key: Some(br#"{"at":2}"#), value, ..Record::default() });
    }
    let batch = decoder.finish().batch;
    assert_eq!(shown(&batch.rows), [r#"{"at":"1970-01-01 00:00:02"}"#; 3]);
    assert_eq!(encode(&layout, &batch)[0], (Some(br#"{"at":2}"#.into()), value.map(Vec::from)));
}

#[test]
fn every_unit_reads_back_what_it_wrote() {
    for (seed, unit) in (0..).zip([Seconds, Millis, Micros, Nanos]) {
        let mut layout = layout(every_type(), json());
        layout.value.units.timestamps = Some(unit);
        layout.value.units.by_path = vec![("date".into(), Days), ("time".into(), unit), ("row.b".into(), unit)];
        let rows = random_rows(&layout.schema, seed, 100).slice(3, 90);
        let records: Vec<_> =
            encode(&layout, &Batch::insertions(rows.clone())).into_iter().flat_map(|it| it.1).collect();
        for record in &records {
            let record: serde_json::Value = serde_json::from_slice(record).unwrap();
            let times = ["date", "time", "millis", "micros", "nanos", "instant"].map(|name| &record[name]);
            assert!(!times.iter().any(|time| time.is_string()) && !record["row"]["b"][0].is_string(), "{record}");
        }
        assert_eq!(decode(&layout, records).batch.rows, rows, "{unit:?}");
    }
}

#[test]
fn any_fraction_of_a_second_is_floored() {
    let random = &mut seeded(1);
    let mut layout = layout(schema(&[("v", DataType::Timestamp(TimeUnit::Microsecond, None))]), json());
    layout.value.units.timestamps = Some(Seconds);
    let nanos: Vec<_> = (0..2_000).map(|_| random.random::<i64>() >> random.random_range(1..63)).collect();
    let records = nanos.iter().map(|nanos| {
        let (sign, size) = (if *nanos < 0 { "-" } else { "" }, nanos.abs());
        format!(r#"{{"v":{sign}{}.{:09}}}"#, size / 1_000_000_000, size % 1_000_000_000)
    });
    let wanted: TimestampMicrosecondArray = nanos.iter().map(|nanos| Some(nanos.div_euclid(1_000))).collect();
    assert_eq!(decode(&layout, records).batch.rows.column(0).to_data(), wanted.to_data());
}
