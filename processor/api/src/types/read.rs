//! A value from the row codec. It goes by the columns' own types, which SQL may have chosen.

use std::borrow::Cow;

use arrow::datatypes::{DataType, Decimal128Type, DecimalType, FieldRef, TimeUnit};
use arrow::temporal_conversions::{date32_to_datetime, time32ms_to_time, timestamp_ms_to_datetime};
use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use super::{Misfit, NULL, SIGN};

#[inline]
pub(super) fn value<T: DeserializeOwned>(ty: &DataType, row: &mut &[u8]) -> Result<T, Misfit> {
    T::deserialize(Value { ty, row })
}

pub(super) fn fields<T: DeserializeOwned>(fields: &[FieldRef], row: &mut &[u8]) -> Result<T, Misfit> {
    T::deserialize(Row { fields, row, wanted: None })
}

fn take<'a>(row: &mut &'a [u8], len: usize) -> Result<&'a [u8], Misfit> {
    row.split_off(..len).ok_or_else(|| Misfit::Other("the row is cut short".into()))
}

fn flag(row: &mut &[u8]) -> Result<bool, Misfit> {
    Ok(take(row, 1)?[0] != NULL)
}

fn signed(row: &mut &[u8], width: usize) -> Result<i128, Misfit> {
    let bytes = take(row, width)?;
    Ok(bytes[1..].iter().fold(i128::from((bytes[0] ^ SIGN) as i8), |high, &byte| high << 8 | i128::from(byte)))
}

#[inline]
fn bytes<'a>(row: &mut &'a [u8]) -> Result<Cow<'a, [u8]>, Misfit> {
    let mut unescaped = Vec::new();
    loop {
        let piece = take(row, memchr::memchr(0, row).unwrap_or(row.len()))?;
        match take(row, 2)? {
            [0, 0] if unescaped.is_empty() => return Ok(piece.into()),
            [0, 0] => return Ok([&unescaped, piece].concat().into()),
            _ => unescaped.extend(piece.iter().chain(&[0])),
        }
    }
}

fn text<'a>(row: &mut &'a [u8]) -> Result<Cow<'a, str>, Misfit> {
    match bytes(row)? {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::from).map_err(de::Error::custom),
        Cow::Owned(bytes) => String::from_utf8(bytes).map(Cow::from).map_err(de::Error::custom),
    }
}

struct Value<'a, 'r> {
    ty: &'a DataType,
    row: &'a mut &'r [u8],
}

impl<'r> Value<'_, 'r> {
    fn present(&mut self) -> Result<(), Misfit> {
        if flag(self.row)? { Ok(()) } else { Err(Misfit::Null) }
    }

    fn is_null(&self) -> bool {
        self.row.first() == Some(&NULL)
    }

    /// A time in milliseconds, a date in days, or a decimal's digits.
    fn number(&mut self) -> Result<i128, Misfit> {
        let unknown = || Misfit::Other(format!("a column is of the type {}", self.ty));
        let number = signed(self.row, self.ty.primitive_width().filter(|width| *width <= 16).ok_or_else(unknown)?)?;
        Ok(match self.ty {
            DataType::Timestamp(TimeUnit::Microsecond, _) => number.div_euclid(1_000),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => number.div_euclid(1_000_000),
            _ => number,
        })
    }

    /// Times and decimals in the spelling that other crates' types read.
    fn spelled(&mut self) -> Result<Cow<'r, str>, Misfit> {
        self.present()?;
        if matches!(self.ty, DataType::Utf8 | DataType::Binary) {
            return text(self.row);
        }
        let number = self.number()?;
        let spelled = match self.ty {
            DataType::Decimal128(precision, scale) => Some(Decimal128Type::format_decimal(number, *precision, *scale)),
            DataType::Date32 => date32_to_datetime(number as i32).map(|date| date.date().to_string()),
            DataType::Time32(_) => time32ms_to_time(number as i32).map(|time| time.to_string()),
            DataType::Timestamp(_, zone) => timestamp_ms_to_datetime(number as i64)
                .map(|time| format!("{time:?}{}", if zone.is_some() { "Z" } else { "" })),
            _ => None,
        };
        spelled.map(Cow::from).ok_or_else(|| Misfit::Other(format!("expected a string, found {}", self.ty)))
    }

    /// What a string stands for where no string is wanted.
    fn json(&mut self) -> Result<serde_json::Value, Misfit> {
        let text = self.spelled()?;
        Ok(serde_json::from_str(&text).unwrap_or_else(|_| text.into()))
    }

    fn visit<'de, V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Misfit> {
        self.present()?;
        match self.ty {
            DataType::Boolean => visitor.visit_bool(flag(self.row)?),
            DataType::Utf8 => visitor.visit_str(&text(self.row)?),
            DataType::Binary => visitor.visit_bytes(&bytes(self.row)?),
            DataType::Float32 => {
                let bits = self.number()? as i32;
                visitor.visit_f32(f32::from_bits((bits ^ ((bits >> 31) & i32::MAX)) as u32))
            }
            DataType::Float64 => {
                let bits = self.number()? as i64;
                visitor.visit_f64(f64::from_bits((bits ^ ((bits >> 63) & i64::MAX)) as u64))
            }
            DataType::Decimal128(_, 0) => {
                let number = self.number()?;
                i64::try_from(number)
                    .map_or(Err(de::Error::custom("a decimal is too large")), |it| visitor.visit_i64(it))
            }
            &DataType::Decimal128(_, scale) => visitor.visit_f64(self.number()? as f64 / 10_f64.powi(scale.into())),
            DataType::List(element) => visitor.visit_seq(Elements { ty: element.data_type(), row: self.row }),
            DataType::Map(entry, _) => visitor.visit_map(Elements { ty: entry.data_type(), row: self.row }),
            DataType::Struct(fields) => Row { fields, row: self.row, wanted: None }.deserialize_any(visitor),
            _ => visitor.visit_i64(self.number()? as i64),
        }
    }
}

/// A string stands for these as JSON.
macro_rules! unless_json {
    ($($method:ident($($parameter:ident: $type:ty),*) => |$this:ident, $visitor:ident| $otherwise:expr,)*) => {$(
        fn $method<V: Visitor<'de>>(mut self, $($parameter: $type,)* $visitor: V) -> Result<V::Value, Misfit> {
            if *self.ty == DataType::Utf8 {
                return self.json()?.$method($($parameter,)* $visitor).map_err(de::Error::custom);
            }
            let $this = self;
            $otherwise
        }
    )*};
}

impl<'a, 'r> Value<'a, 'r> {
    fn row(mut self) -> Result<Row<'a, 'r>, Misfit> {
        self.present()?;
        let DataType::Struct(fields) = self.ty else {
            return Err(Misfit::Other(format!("expected a row, found {}", self.ty)));
        };
        Ok(Row { fields, row: self.row, wanted: None })
    }
}

impl<'de> Deserializer<'de> for Value<'_, '_> {
    type Error = Misfit;

    unless_json! {
        deserialize_i128() => |this, visitor| this.visit(visitor),
        deserialize_u128() => |this, visitor| this.visit(visitor),
        deserialize_map() => |this, visitor| this.visit(visitor),
        deserialize_tuple(len: usize) => |this, visitor| this.row()?.deserialize_tuple(len, visitor),
        deserialize_tuple_struct(name: &'static str, len: usize) =>
            |this, visitor| this.row()?.deserialize_tuple_struct(name, len, visitor),
        deserialize_struct(name: &'static str, fields: &'static [&'static str]) =>
            |this, visitor| this.row()?.deserialize_struct(name, fields, visitor),
        deserialize_seq() => |this, visitor| match this.ty {
            DataType::Binary if flag(this.row)? => visitor.visit_seq(SeqDeserializer::new(bytes(this.row)?.iter().copied())),
            DataType::Binary => Err(Misfit::Null),
            _ => this.visit(visitor),
        },
    }

    forward_to_deserialize_any! { bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 unit unit_struct identifier }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Misfit> {
        match self.ty {
            _ if self.is_null() => flag(self.row).and_then(|_| visitor.visit_unit().map_err(|_: Misfit| Misfit::Null)),
            DataType::Utf8 => self.json()?.deserialize_any(visitor).map_err(de::Error::custom),
            _ => self.visit(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.is_null() { flag(self.row).and_then(|_| visitor.visit_unit()) } else { self.visit(visitor) }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_str(&self.spelled()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.visit(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.visit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.is_null() { flag(self.row).and_then(|_| visitor.visit_none()) } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        let text = self.spelled()?;
        if variants.contains(&&*text) || !text.trim_start().starts_with(['{', '"']) {
            return visitor.visit_enum(StrDeserializer::new(&text));
        }
        let json: serde_json::Value = serde_json::from_str(&text).map_err(de::Error::custom)?;
        json.deserialize_enum(name, variants, visitor).map_err(de::Error::custom)
    }
}

/// An array's elements, or a map's entries.
struct Elements<'a, 'r> {
    ty: &'a DataType,
    row: &'a mut &'r [u8],
}

impl Elements<'_, '_> {
    fn part<'de, S: DeserializeSeed<'de>>(&mut self, place: usize, seed: S) -> Result<S::Value, Misfit> {
        let DataType::Struct(parts) = self.ty else { unreachable!("an entry is a row") };
        seed.deserialize(Value { ty: parts[place].data_type(), row: self.row })
    }
}

impl<'de> SeqAccess<'de> for Elements<'_, '_> {
    type Error = Misfit;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misfit> {
        flag(self.row)?.then(|| seed.deserialize(Value { ty: self.ty, row: self.row })).transpose()
    }
}

impl<'de> MapAccess<'de> for Elements<'_, '_> {
    type Error = Misfit;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misfit> {
        (flag(self.row)? && flag(self.row)?).then(|| self.part(0, seed)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Misfit> {
        self.part(1, seed)
    }
}

/// The fields that are yet to be read.
struct Row<'a, 'r> {
    fields: &'a [FieldRef],
    row: &'a mut &'r [u8],
    /// A struct is shown only these, and none that is NULL, so that serde's defaults apply.
    wanted: Option<&'static [&'static str]>,
}

impl Row<'_, '_> {
    fn next<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misfit> {
        let Some(field) = self.fields.split_off_first() else { return Ok(None) };
        seed.deserialize(Value { ty: field.data_type(), row: self.row }).map(Some)
    }

    fn skip(&mut self) -> Result<(), Misfit> {
        let Some(field) = self.fields.split_off_first() else { return Ok(()) };
        IgnoredAny::deserialize(Value { ty: field.data_type(), row: self.row }).map(drop)
    }

    fn finish<T>(mut self, value: T) -> Result<T, Misfit> {
        (0..self.fields.len()).try_for_each(|_| self.skip()).map(|()| value)
    }
}

impl<'de> Deserializer<'de> for Row<'_, '_> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Misfit> {
        let value = visitor.visit_map(&mut self)?;
        self.finish(value)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        Self { wanted: Some(wanted), ..self }.deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(mut self, _: usize, visitor: V) -> Result<V::Value, Misfit> {
        let value = visitor.visit_seq(&mut self)?;
        self.finish(value)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.finish(visitor.visit_unit::<Misfit>()?)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_unit(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option seq map enum identifier ignored_any
    }
}

impl<'de> SeqAccess<'de> for Row<'_, '_> {
    type Error = Misfit;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misfit> {
        self.next(seed)
    }
}

impl<'de> MapAccess<'de> for Row<'_, '_> {
    type Error = Misfit;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misfit> {
        while let Some(name) = self.fields.first().map(|field| field.name().as_str()) {
            if self.wanted.is_none_or(|wanted| self.row.first() != Some(&NULL) && wanted.contains(&name)) {
                return seed.deserialize(StrDeserializer::new(name)).map(Some);
            }
            self.skip()?;
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Misfit> {
        let name = self.fields[0].name();
        let value = self.next(seed).map_err(|problem| Misfit::Other(format!("in `{name}`, {problem}")))?;
        value.ok_or(Misfit::Null)
    }
}
