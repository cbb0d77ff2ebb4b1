//! Writing Avro's binary encoding.

use serde_json::Value;

use super::schema::{Type, TypeId, Types};

#[inline]
pub(super) fn write_long(value: i64, out: &mut Vec<u8>) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(super) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Starts the only block of an array or a map. A zero must follow its items.
pub(super) fn open_block(items: usize, out: &mut Vec<u8>) {
    if items > 0 {
        write_long(items as i64, out);
    }
}

/// Encodes a value that is spelled as a field's default is. `None` if it is not of the type.
pub(super) fn write_constant(types: &Types, ty: TypeId, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    match (&types[ty], value) {
        (Type::Null, Value::Null) => {}
        (Type::Boolean, Value::Bool(value)) => out.push((*value).into()),
        (Type::Integer { .. }, _) => write_long(value.as_i64()?, out),
        (Type::Float, _) => out.extend((value.as_f64()? as f32).to_le_bytes()),
        (Type::Double, _) => out.extend(value.as_f64()?.to_le_bytes()),
        (Type::String { .. }, Value::String(text)) => write_bytes(text.as_bytes(), out),
        (Type::Bytes { size, .. }, Value::String(text)) => {
            let bytes: Vec<u8> = text.chars().map(|byte| byte.try_into().ok()).collect::<Option<_>>()?;
            match size {
                None => write_bytes(&bytes, out),
                Some(size) => out.extend((*size == bytes.len()).then_some(bytes)?),
            }
        }
        (Type::Enum(symbols), Value::String(text)) => write_long(symbols.iter().position(|it| it == text)? as i64, out),
        (Type::Array(item), Value::Array(values)) => {
            open_block(values.len(), out);
            values.iter().try_for_each(|value| write_constant(types, *item, value, out))?;
            out.push(0);
        }
        (Type::Map(item), Value::Object(entries)) => {
            open_block(entries.len(), out);
            for (key, value) in entries {
                write_bytes(key.as_bytes(), out);
                write_constant(types, *item, value, out)?;
            }
            out.push(0);
        }
        (Type::Record(record), Value::Object(members)) => {
            for field in &record.fields {
                write_constant(types, field.ty, members.get(&field.name)?, out)?;
            }
        }
        (Type::Union(branches), _) => {
            // Trying every branch in full would take exponential time.
            let index = branches.iter().position(|&branch| is_spelled_as(&types[branch], value))?;
            write_long(index as i64, out);
            write_constant(types, branches[index], value, out)?;
        }
        _ => return None,
    }
    Some(())
}

fn is_spelled_as(ty: &Type, value: &Value) -> bool {
    match ty {
        Type::Null => value.is_null(),
        Type::Boolean => value.is_boolean(),
        Type::Integer { .. } => value.is_i64(),
        Type::Float | Type::Double => value.is_number(),
        Type::Bytes { .. } | Type::String { .. } | Type::Enum(_) => value.is_string(),
        Type::Array(_) => value.is_array(),
        Type::Map(_) | Type::Record(_) => value.is_object(),
        Type::Union(_) => false,
    }
}
