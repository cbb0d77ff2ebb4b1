//! A value as the row codec has it.

use serde::Serialize;
use serde::ser::{self, Impossible, Serializer};

use super::{Misfit, NULL, PRESENT, SIGN, Shape, write_text};

#[inline]
pub(super) fn write<T: Serialize + ?Sized>(shape: &Shape, value: &T, row: &mut Vec<u8>) -> Result<(), Misfit> {
    if !matches!(shape, Shape::Enum | Shape::Json) {
        return value.serialize(Writer { shape, row });
    }
    let json = serde_json::to_string(value).map_err(ser::Error::custom)?;
    match json.as_str() {
        "null" => row.push(NULL),
        name if *shape == Shape::Enum && name.starts_with('"') => {
            write_text(serde_json::from_str::<String>(name).map_err(ser::Error::custom)?.as_bytes(), row);
        }
        json => write_text(json.as_bytes(), row),
    }
    Ok(())
}

struct Writer<'a> {
    shape: &'a Shape,
    row: &'a mut Vec<u8>,
}

impl<'a> Writer<'a> {
    fn mismatch<T>(&self, what: &str) -> Result<T, Misfit> {
        Err(Misfit::Other(format!("it serializes as {what}, and deserializes as {}", self.shape.sql())))
    }

    fn integer(self, value: i128) -> Result<(), Misfit> {
        let width = match *self.shape {
            Shape::Integer(width) => width,
            Shape::Timestamp => size_of::<i64>(),
            _ => return self.mismatch("an integer"),
        };
        if !(-1..=0).contains(&(value >> (8 * width - 1))) {
            return Err(Misfit::Other(format!("{value} is beyond {}", self.shape.sql())));
        }
        self.signed(&value.to_be_bytes()[size_of::<i128>() - width..])
    }

    fn signed(self, big_endian: &[u8]) -> Result<(), Misfit> {
        self.row.extend_from_slice(&[PRESENT, big_endian[0] ^ SIGN]);
        self.row.extend_from_slice(&big_endian[1..]);
        Ok(())
    }

    fn open(self, fits: bool, what: &str) -> Result<Parts<'a>, Misfit> {
        if !fits {
            return self.mismatch(what);
        }
        self.row.push(PRESENT);
        Ok(Parts { shape: self.shape, row: self.row, written: 0 })
    }

    fn open_row(self) -> Result<Parts<'a>, Misfit> {
        let is_row = matches!(self.shape, Shape::Row(_));
        self.open(is_row, "a struct or a tuple")
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<(), Misfit> {
            self.integer(value.into())
        }
    )*};
}

impl<'a> Serializer for Writer<'a> {
    type Ok = ();
    type Error = Misfit;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeTupleVariant = Impossible<(), Misfit>;
    type SerializeStructVariant = Impossible<(), Misfit>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);

    fn serialize_bool(self, value: bool) -> Result<(), Misfit> {
        let fits = *self.shape == Shape::Boolean;
        self.open(fits, "a boolean").map(|parts| parts.row.push(value.into()))
    }

    fn serialize_f32(self, value: f32) -> Result<(), Misfit> {
        let (Shape::Float, bits) = (self.shape, value.to_bits() as i32) else {
            return self.serialize_f64(value.into());
        };
        self.signed(&(bits ^ ((bits >> 31) & i32::MAX)).to_be_bytes())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Misfit> {
        let (Shape::Double, bits) = (self.shape, value.to_bits() as i64) else { return self.mismatch("a double") };
        self.signed(&(bits ^ ((bits >> 63) & i64::MAX)).to_be_bytes())
    }

    fn serialize_char(self, value: char) -> Result<(), Misfit> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Misfit> {
        let Shape::Text = self.shape else { return self.mismatch("a string") };
        write_text(value.as_bytes(), self.row);
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Misfit> {
        let Shape::Bytes = self.shape else { return self.mismatch("bytes") };
        write_text(value, self.row);
        Ok(())
    }

    fn serialize_none(self) -> Result<(), Misfit> {
        self.row.push(NULL);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Misfit> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Misfit> {
        self.open_row()?.close()
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Misfit> {
        self.serialize_unit()
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<(), Misfit> {
        value.serialize(self)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>, Misfit> {
        let fits = matches!(self.shape, Shape::List(_) | Shape::Bytes);
        self.open(fits, "a sequence")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>, Misfit> {
        let fits = matches!(self.shape, Shape::Map(..));
        self.open(fits, "a map")
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>, Misfit> {
        self.open_row()
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Parts<'a>, Misfit> {
        self.open_row()
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts<'a>, Misfit> {
        self.open_row()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Result<(), Misfit> {
        self.serialize_str(name)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, _: &str, _: &T) -> Result<(), Misfit> {
        self.mismatch("an enum")
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, _: &str, _: usize) -> Result<Impossible<(), Misfit>, Misfit> {
        self.mismatch("an enum")
    }

    fn serialize_struct_variant(self, _: &str, _: u32, _: &str, _: usize) -> Result<Impossible<(), Misfit>, Misfit> {
        self.mismatch("an enum")
    }
}

/// An array, a map or a row that has been begun.
struct Parts<'a> {
    shape: &'a Shape,
    row: &'a mut Vec<u8>,
    written: usize,
}

impl Parts<'_> {
    fn next<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Misfit> {
        let (place, start) = (self.written, self.row.len());
        self.written += 1;
        match self.shape {
            Shape::Row(fields) if place < fields.len() => write(&fields[place].1, value, self.row),
            Shape::Map(_, shape) if place % 2 == 1 => write(shape, value, self.row),
            Shape::List(shape) | Shape::Map(shape, _) => {
                self.row.push(PRESENT);
                write(shape, value, self.row)?;
                let lacks_key = matches!(self.shape, Shape::Map(..)) && self.row[start + 1] == NULL;
                match self.shape {
                    _ if lacks_key => return Err(Misfit::Other("a map's key is NULL".into())),
                    // An entry is a row.
                    Shape::Map(..) => self.row.insert(start, PRESENT),
                    _ => {}
                }
                Ok(())
            }
            Shape::Bytes => {
                write(&Shape::Integer(2), value, self.row)?;
                let byte = self.row[self.row.len() - 1];
                self.row.truncate(start);
                self.row.extend_from_slice(&[byte, u8::MAX][..if byte == 0 { 2 } else { 1 }]);
                Ok(())
            }
            _ => Err(Misfit::Other("it serializes more fields than it deserializes".into())),
        }
    }

    fn close(self) -> Result<(), Misfit> {
        let zeros = match self.shape {
            Shape::Row(fields) => fields.len() - self.written,
            Shape::Bytes => 2,
            _ => 1,
        };
        self.row.extend(std::iter::repeat_n(NULL, zeros));
        Ok(())
    }
}

macro_rules! in_order {
    ($($trait:ident: $($method:ident)*;)*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = ();
            type Error = Misfit;

            $(fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Misfit> {
                self.next(value)
            })*

            fn end(self) -> Result<(), Misfit> {
                self.close()
            }
        }
    )*};
}

in_order! {
    SerializeSeq: serialize_element;
    SerializeTuple: serialize_element;
    SerializeTupleStruct: serialize_field;
    SerializeMap: serialize_key serialize_value;
}

impl ser::SerializeStruct for Parts<'_> {
    type Ok = ();
    type Error = Misfit;

    /// A field that is left out is NULL, and one that is never deserialized has no column.
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Misfit> {
        let Shape::Row(fields) = self.shape else { return self.next(value) };
        let Some(skipped) = fields[self.written..].iter().position(|(own, _)| own == name) else {
            let is_passed = fields.iter().any(|(own, _)| own == name);
            return if is_passed { Err(Misfit::Other(format!("it serializes `{name}` out of order"))) } else { Ok(()) };
        };
        self.row.extend(std::iter::repeat_n(NULL, skipped));
        self.written += skipped;
        self.next(value)
    }

    fn end(self) -> Result<(), Misfit> {
        self.close()
    }
}
