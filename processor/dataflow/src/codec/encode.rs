//! Columns to rows of bytes.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, i256};
use arrow::error::ArrowError;

use super::{ESCAPED_ZERO, NULL, PRESENT, SIGN, unsupported};
use crate::error::Result;

/// Encodes each of the `rows` rows of `columns`.
pub fn encode_rows(columns: &[ArrayRef], rows: usize) -> Result<BinaryArray> {
    let columns = columns.iter().map(|column| Column::new(column)).collect::<Result<Vec<_>>>()?;
    let mut bytes = Vec::with_capacity(rows * columns.len() * 12);
    let mut ends = Vec::with_capacity(rows + 1);
    ends.push(0);
    for row in 0..rows {
        for column in &columns {
            column.write(row, &mut bytes);
        }
        ends.push(bytes.len() as i32);
    }
    if i32::try_from(bytes.len()).is_err() {
        return Err(ArrowError::OffsetOverflowError(bytes.len()).into());
    }
    Ok(BinaryArray::new(OffsetBuffer::new(ends.into()), Buffer::from_vec(bytes), None))
}

struct Column {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Boolean(BooleanBuffer),
    I8(ScalarBuffer<i8>),
    I16(ScalarBuffer<i16>),
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    I128(ScalarBuffer<i128>),
    I256(ScalarBuffer<i256>),
    F32(ScalarBuffer<i32>),
    F64(ScalarBuffer<i64>),
    Bytes { offsets: OffsetBuffer<i32>, bytes: Buffer, has_zero: bool },
    List { offsets: OffsetBuffer<i32>, elements: Box<Column> },
    Struct(Vec<Column>),
}

impl Column {
    fn new(array: &dyn Array) -> Result<Self> {
        let list = |offsets: &OffsetBuffer<i32>, elements: &dyn Array| -> Result<Values> {
            Ok(Values::List { offsets: offsets.clone(), elements: Box::new(Self::new(elements)?) })
        };
        let values = match array.data_type() {
            DataType::Null => Values::Struct(Vec::new()),
            DataType::Boolean => Values::Boolean(array.as_boolean().values().clone()),
            DataType::Int8 => Values::I8(native(array)),
            DataType::Int16 => Values::I16(native(array)),
            DataType::Int32 | DataType::Date32 | DataType::Time32(_) => Values::I32(native(array)),
            DataType::Int64 | DataType::Timestamp(..) | DataType::Duration(_) => Values::I64(native(array)),
            DataType::Decimal128(..) => Values::I128(native(array)),
            DataType::Decimal256(..) => Values::I256(native(array)),
            DataType::Float32 => Values::F32(native(array)),
            DataType::Float64 => Values::F64(native(array)),
            DataType::Utf8 => bytes(array.as_string::<i32>().offsets(), array.as_string::<i32>().values()),
            DataType::Binary => bytes(array.as_binary::<i32>().offsets(), array.as_binary::<i32>().values()),
            DataType::List(_) => list(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?,
            DataType::Map(..) => list(array.as_map().offsets(), array.as_map().entries())?,
            DataType::Struct(_) => {
                Values::Struct(array.as_struct().columns().iter().map(|field| Self::new(field)).collect::<Result<_>>()?)
            }
            other => return Err(unsupported(other)),
        };
        Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), values })
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(NULL);
        }
        out.push(PRESENT);
        match &self.values {
            Values::Boolean(values) => out.push(values.value(row).into()),
            Values::I8(values) => signed(values[row].to_be_bytes(), out),
            Values::I16(values) => signed(values[row].to_be_bytes(), out),
            Values::I32(values) => signed(values[row].to_be_bytes(), out),
            Values::I64(values) => signed(values[row].to_be_bytes(), out),
            Values::I128(values) => signed(values[row].to_be_bytes(), out),
            Values::I256(values) => signed(values[row].to_be_bytes(), out),
            Values::F32(bits) => signed((bits[row] ^ ((bits[row] >> 31) & i32::MAX)).to_be_bytes(), out),
            Values::F64(bits) => signed((bits[row] ^ ((bits[row] >> 63) & i64::MAX)).to_be_bytes(), out),
            Values::Bytes { offsets, bytes, has_zero } => {
                let value = &bytes[offsets[row] as usize..offsets[row + 1] as usize];
                if *has_zero {
                    escape(value, out)
                } else {
                    out.extend_from_slice(value)
                }
                out.extend_from_slice(&[0, 0]);
            }
            Values::List { .. } | Values::Struct(_) => self.write_nested(row, out),
        }
    }

    #[inline(never)]
    fn write_nested(&self, row: usize, out: &mut Vec<u8>) {
        if let Values::List { offsets, elements } = &self.values {
            for element in offsets[row]..offsets[row + 1] {
                out.push(PRESENT);
                elements.write(element as usize, out);
            }
            out.push(NULL);
        } else if let Values::Struct(fields) = &self.values {
            fields.iter().for_each(|field| field.write(row, out));
        }
    }
}

fn native<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// One search of the whole column spares a search of each value.
fn bytes(offsets: &OffsetBuffer<i32>, bytes: &Buffer) -> Values {
    let used = &bytes[offsets[0] as usize..offsets[offsets.len() - 1] as usize];
    Values::Bytes { offsets: offsets.clone(), bytes: bytes.clone(), has_zero: used.contains(&0) }
}

fn signed<const N: usize>(mut big_endian: [u8; N], out: &mut Vec<u8>) {
    big_endian[0] ^= SIGN;
    out.extend_from_slice(&big_endian);
}

fn escape(value: &[u8], out: &mut Vec<u8>) {
    for &byte in value {
        out.push(byte);
        if byte == 0 {
            out.push(ESCAPED_ZERO);
        }
    }
}
