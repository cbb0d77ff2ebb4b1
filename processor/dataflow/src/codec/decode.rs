//! Rows of bytes back to columns. The bytes may come from a disk, so nothing in them is trusted.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanBufferBuilder, NullArray, NullBufferBuilder, make_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{DataType, Schema};

use super::{ESCAPED_ZERO, NULL, PRESENT, SIGN, unsupported};
use crate::error::{Error, Result};

const MALFORMED: Error = Error::Damaged("a row does not match its columns");

/// Collects encoded rows into columns.
pub struct RowDecoder {
    columns: Vec<Column>,
}

impl RowDecoder {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        Ok(Self { columns: types.into_iter().map(Column::new).collect::<Result<_>>()? })
    }

    pub fn for_schema(schema: &Schema) -> Result<Self> {
        Self::new(schema.fields().iter().map(|field| field.data_type()))
    }

    pub fn push(&mut self, mut row: &[u8]) -> Result<()> {
        for column in &mut self.columns {
            column.read(&mut row).ok_or(MALFORMED)?;
        }
        if row.is_empty() { Ok(()) } else { Err(MALFORMED) }
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.columns.into_iter().map(Column::finish).collect()
    }

    pub fn decode<'a>(mut self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let mut rows = rows.into_iter();
        for column in &mut self.columns {
            if let Values::Long(values) = &mut column.values {
                values.reserve(rows.size_hint().0);
            }
        }
        rows.try_for_each(|row| self.push(row))?;
        self.finish()
    }
}

struct Column {
    data_type: DataType,
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    Boolean(BooleanBufferBuilder),
    /// The commonest of the fixed widths.
    Long(Vec<i64>),
    Fixed {
        width: usize,
        float: bool,
        bytes: MutableBuffer,
    },
    Bytes {
        ends: Vec<i32>,
        bytes: Vec<u8>,
    },
    List {
        ends: Vec<i32>,
        elements: Box<Column>,
    },
    Struct(Vec<Column>),
}

impl Column {
    fn new(data_type: &DataType) -> Result<Self> {
        let values = match data_type {
            DataType::Null => Values::Struct(Vec::new()),
            DataType::Boolean => Values::Boolean(BooleanBufferBuilder::new(0)),
            DataType::Int64 | DataType::Timestamp(..) => Values::Long(Vec::new()),
            DataType::Utf8 | DataType::Binary => Values::Bytes { ends: vec![0], bytes: Vec::new() },
            DataType::List(element) | DataType::Map(element, _) => {
                Values::List { ends: vec![0], elements: Box::new(Self::new(element.data_type())?) }
            }
            DataType::Struct(fields) => {
                Values::Struct(fields.iter().map(|field| Self::new(field.data_type())).collect::<Result<_>>()?)
            }
            other => {
                let width = other.primitive_width().ok_or_else(|| unsupported(other))?;
                Values::Fixed { width, float: other.is_floating(), bytes: MutableBuffer::new(0) }
            }
        };
        Ok(Self { data_type: data_type.clone(), nulls: NullBufferBuilder::new(0), values })
    }

    #[inline(always)]
    fn read(&mut self, row: &mut &[u8]) -> Option<()> {
        let (Values::Long(values), Some(([PRESENT, bytes @ ..], rest))) =
            (&mut self.values, row.split_first_chunk::<9>())
        else {
            return self.read_any(row);
        };
        values.push(i64::from_be_bytes(*bytes) ^ i64::MIN);
        self.nulls.append_non_null();
        *row = rest;
        Some(())
    }

    fn read_any(&mut self, row: &mut &[u8]) -> Option<()> {
        if !flag(row)? {
            self.push_null();
            return Some(());
        }
        self.nulls.append_non_null();
        match &mut self.values {
            Values::Boolean(values) => values.append(flag(row)?),
            // It is cut short.
            Values::Long(_) => return None,
            Values::Fixed { width, float, bytes } => {
                let start = bytes.len();
                bytes.extend_from_slice(row.split_off(..*width)?);
                let value = &mut bytes.as_slice_mut()[start..];
                if *float && value[0] & SIGN == 0 {
                    value.iter_mut().for_each(|byte| *byte = !*byte);
                } else {
                    value[0] ^= SIGN;
                }
                if cfg!(target_endian = "little") {
                    value.reverse();
                }
            }
            Values::Bytes { ends, bytes } => {
                loop {
                    let run = row.iter().position(|&byte| byte == 0)?;
                    bytes.extend_from_slice(row.split_off(..run)?);
                    match row.split_off(..2)?[1] {
                        0 => break,
                        ESCAPED_ZERO => bytes.push(0),
                        _ => return None,
                    }
                }
                ends.push(bytes.len().try_into().ok()?);
            }
            Values::List { ends, elements } => {
                while flag(row)? {
                    elements.read(row)?;
                }
                ends.push(elements.nulls.len().try_into().ok()?);
            }
            Values::Struct(fields) => fields.iter_mut().try_for_each(|field| field.read(row))?,
        }
        Some(())
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Boolean(values) => values.append(false),
            Values::Long(values) => values.push(0),
            Values::Fixed { width, bytes, .. } => bytes.extend_zeros(*width),
            Values::Bytes { ends, .. } | Values::List { ends, .. } => ends.push(ends[ends.len() - 1]),
            Values::Struct(fields) => fields.iter_mut().for_each(Self::push_null),
        }
    }

    fn finish(mut self) -> Result<ArrayRef> {
        let len = self.nulls.len();
        if self.data_type == DataType::Null {
            return Ok(Arc::new(NullArray::new(len)));
        }
        let (buffers, children) = match self.values {
            Values::Boolean(mut values) => (vec![values.finish().into_inner()], Vec::new()),
            Values::Long(values) => (vec![Buffer::from_vec(values)], Vec::new()),
            Values::Fixed { bytes, .. } => (vec![bytes.into()], Vec::new()),
            Values::Bytes { ends, bytes } => (vec![Buffer::from_vec(ends), Buffer::from_vec(bytes)], Vec::new()),
            Values::List { ends, elements } => (vec![Buffer::from_vec(ends)], vec![*elements]),
            Values::Struct(fields) => (Vec::new(), fields),
        };
        let children = children.into_iter().map(|child| Ok(child.finish()?.to_data())).collect::<Result<_>>()?;
        let data = ArrayData::builder(self.data_type).len(len).nulls(self.nulls.finish());
        Ok(make_array(data.buffers(buffers).child_data(children).align_buffers(true).build()?))
    }
}

fn flag(row: &mut &[u8]) -> Option<bool> {
    match *row.split_off_first()? {
        NULL => Some(false),
        PRESENT => Some(true),
        _ => None,
    }
}
