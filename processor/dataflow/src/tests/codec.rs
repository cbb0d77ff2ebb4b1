use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Field, Int16Type};
use proptest::prelude::*;

use crate::*;

type Row = (Option<bool>, Option<i64>, Option<String>, Option<Vec<Option<i16>>>, Option<(Option<i128>,)>);

fn any_row() -> impl Strategy<Value = Row> {
    use prop::option::of;
    let integer = prop::sample::select(vec![i64::MIN, -256, -1, 0, 1, 255, i64::MAX]);
    (
        of(any::<bool>()),
        of(integer),
        of("[\\x00\\x01aé]{0,3}"),
        of(prop::collection::vec(of(-2..2_i16), 0..3)),
        of((of(-9..9_i128),)),
    )
}

fn columns(rows: &[Row]) -> Vec<ArrayRef> {
    let decimals: Decimal128Array = rows.iter().map(|row| row.4.and_then(|(field,)| field)).collect();
    let fields = vec![Field::new("d", decimals.data_type().clone(), true)];
    vec![
        Arc::new(rows.iter().map(|row| row.0).collect::<BooleanArray>()),
        Arc::new(rows.iter().map(|row| row.1).collect::<TimestampMillisecondArray>().with_timezone("UTC")),
        Arc::new(rows.iter().map(|row| row.2.as_deref()).collect::<StringArray>()),
        Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>(rows.iter().map(|row| row.3.clone()))),
        Arc::new(StructArray::new(
            fields.into(),
            vec![Arc::new(decimals)],
            Some(rows.iter().map(|row| row.4.is_some()).collect()),
        )),
    ]
}

fn decoder(columns: &[ArrayRef]) -> RowDecoder {
    RowDecoder::new(columns.iter().map(|column| column.data_type())).unwrap()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn rows_come_back_and_their_bytes_sort_as_they_do(rows in prop::collection::vec(any_row(), 1..30)) {
        let sliced: Vec<_> = columns(&rows).iter().map(|column| column.slice(1, rows.len() - 1)).collect();
        let encoded = encode_rows(&sliced, rows.len() - 1).unwrap();
        prop_assert_eq!(decoder(&sliced).decode(encoded.iter().flatten()).unwrap(), columns(&rows[1..]));
        for (a, a_bytes) in rows[1..].iter().zip(&encoded) {
            for (b, b_bytes) in rows[1..].iter().zip(&encoded) {
                prop_assert_eq!(a.cmp(b), a_bytes.cmp(&b_bytes));
            }
        }
    }

    #[test]
    fn floats_come_back_and_sort(a in any::<u64>().prop_map(f64::from_bits), b in any::<f64>()) {
        let floats: [ArrayRef; 2] = [Arc::new(Float64Array::from(vec![a, b])), Arc::new(Float32Array::from(vec![a as f32, b as f32]))];
        let encoded = encode_rows(&floats, 2).unwrap();
        prop_assert_eq!(encoded.value(0).cmp(encoded.value(1)), a.total_cmp(&b));
        prop_assert_eq!(decoder(&floats).decode(encoded.iter().flatten()).unwrap(), floats);
    }

    #[test]
    fn a_row_that_is_cut_short_or_runs_on_is_refused(row in any_row(), cut in any::<prop::sample::Index>()) {
        let columns = columns(&[row]);
        let encoded = encode_rows(&columns, 1).unwrap();
        let bytes = encoded.value(0);
        prop_assert!(decoder(&columns).decode([&bytes[..cut.index(bytes.len())]]).is_err());
        prop_assert!(decoder(&columns).decode([[bytes, &[0]].concat().as_slice()]).is_err());
    }
}

/// Stored state depends on every value here.
#[test]
fn bytes_hashes_and_ids_are_fixed() {
    let row: [ArrayRef; 3] = [
        Arc::new(StringArray::from(vec!["a\0"])),
        Arc::new(Int32Array::from(vec![-2])),
        new_null_array(&arrow::datatypes::DataType::Utf8, 1),
    ];
    assert_eq!(encode_rows(&row, 1).unwrap().value(0), [1, b'a', 0, 0xff, 0, 0, 1, 0x7f, 0xff, 0xff, 0xfe, 0]);
    // XXH3-64 of no bytes is 0x2d06800538d394c2.
    assert_eq!(shard_of(b"", 256), 0x2d);
    assert_eq!(OperatorId::of(""), OperatorId(0x38d3_94c2));
}
