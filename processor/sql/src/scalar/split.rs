//! SPLIT and SPLIT_INDEX. Empty parts are kept, but an empty string has no parts at all.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};

use super::kernel::{self, Rows};
use super::signature::Parameter::{Integer, Text};
use super::signature::check;
use super::{Function, Outcome, Value};
use crate::types::SqlType;

pub(super) const FUNCTIONS: &[Function] = &[
    ("SPLIT", |arguments| {
        Ok(kernel::rows(SqlType::Array(Box::new(SqlType::String)), check(arguments, &[Text, Text], 2)?, split))
    }),
    ("SPLIT_INDEX", split_index),
];

fn split(rows: &Rows) -> Outcome<ArrayRef> {
    let offsets = rows.array(0).as_string::<i32>().value_offsets();
    let bytes = (offsets[offsets.len() - 1] - offsets[0]) as usize;
    // Sized for words of a few letters. All three buffers are allocated once a batch.
    let (mut text, mut part_ends) = (Vec::with_capacity(bytes), Vec::with_capacity(bytes / 4 + rows.len + 1));
    let mut row_ends = Vec::with_capacity(rows.len + 1);
    part_ends.push(0_i32);
    row_ends.push(0_i32);
    for row in rows.iter() {
        if let Some(row) = row.filter(|row| !row.text(0).is_empty()) {
            for_each_part(row.text(0), row.text(1), |part| {
                text.extend_from_slice(part);
                part_ends.push(text.len() as i32);
            });
        }
        if text.len().max(part_ends.len()) > i32::MAX as usize {
            return Err("a batch of strings is too long".into());
        }
        row_ends.push(part_ends.len() as i32 - 1);
    }
    let parts = StringArray::new(OffsetBuffer::new(part_ends.into()), text.into(), None);
    let element = Arc::new(Field::new_list_field(DataType::Utf8, true));
    Ok(Arc::new(ListArray::new(element, OffsetBuffer::new(row_ends.into()), Arc::new(parts), rows.nulls.clone())))
}

#[inline]
fn for_each_part(text: &str, delimiter: &str, mut emit: impl FnMut(&[u8])) {
    let bytes = text.as_bytes();
    match delimiter.as_bytes() {
        [] => text.split_inclusive(|_| true).for_each(|character| emit(character.as_bytes())),
        [byte] => {
            let mut start = 0;
            for end in memchr::memchr_iter(*byte, bytes) {
                emit(&bytes[start..end]);
                start = end + 1;
            }
            emit(&bytes[start..]);
        }
        _ => text.split(delimiter).for_each(|part| emit(part.as_bytes())),
    }
}

/// Counts from 0. An integer delimiter is a character's code, and an empty one is any white space.
fn split_index(arguments: Vec<Value>) -> Outcome<Value> {
    let by_code = arguments.get(1).is_some_and(|delimiter| delimiter.ty.is_integer());
    let arguments = check(arguments, &[Text, if by_code { Integer } else { Text }, Integer], 3)?;
    Ok(kernel::slices(arguments, move |row| {
        let (text, index) = (Some(row.text(0)).filter(|text| !text.is_empty())?, usize::try_from(row.int(2)).ok()?);
        if by_code {
            return text.split(char::from(u8::try_from(row.int(1)).ok().filter(|code| *code > 0)?)).nth(index);
        }
        match row.text(1) {
            "" => text.split(char::is_whitespace).nth(index),
            delimiter => text.split(delimiter).nth(index),
        }
    }))
}
