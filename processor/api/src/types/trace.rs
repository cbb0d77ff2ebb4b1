//! Finds a type's shape from what its `Deserialize` asks for.
//!
//! Each probe goes down one path and stops there, so no value need be valid but a tuple's earlier fields and a map's key.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::Shape;
use crate::time::TIMESTAMP_NAME;

/// Within what SQL allows a type. Anything deeper is JSON.
const MAX_DEPTH: usize = 12;
/// Options and newtypes around one value, which can be endless.
const MAX_WRAPPERS: usize = 16;

/// What a probe found at the end of its path, and whether it is optional.
#[derive(Debug, thiserror::Error)]
#[error("the probe has ended")]
struct Found(Kind, bool);

#[derive(Debug)]
enum Kind {
    Leaf(Shape),
    Byte,
    List,
    Map,
    Struct(&'static str, &'static [&'static str]),
    Tuple(usize),
    Unit,
    /// The type has refused the probe.
    Lost,
}

impl de::Error for Found {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(Kind::Lost, false)
    }
}

pub(super) fn tuple_field(place: usize) -> String {
    format!("f{place}")
}

/// Also says whether it is an `Option`.
pub(super) fn shape_of<T: DeserializeOwned>() -> (Shape, bool) {
    let probe = |path: &[usize]| match T::deserialize(Probe { path, wrappers: 0, is_optional: false }) {
        Ok(_) => Found(Kind::Lost, false),
        Err(found) => found,
    };
    match probe(&[]) {
        Found(Kind::Unit, false) => (Shape::Row(Vec::new()), false),
        Found(_, is_optional) => (shape_at(&probe, &[], &[]).unwrap_or(Shape::Json), is_optional),
    }
}

/// `within` has the structs on the way. `None` if the path cannot be probed.
fn shape_at(probe: &dyn Fn(&[usize]) -> Found, path: &[usize], within: &[(&str, &[&str])]) -> Option<Shape> {
    let longer = |step: usize| [path, &[step]].concat();
    let child = |step: usize| shape_at(probe, &longer(step), within);
    let shape = match probe(path).0 {
        Kind::Lost => return None,
        Kind::Leaf(shape) => Some(shape),
        Kind::Byte => Some(Shape::Integer(2)),
        Kind::Unit | Kind::Tuple(0) | Kind::Struct(_, []) => None,
        _ if path.len() == MAX_DEPTH => None,
        Kind::List if matches!(probe(&longer(0)), Found(Kind::Byte, false)) => Some(Shape::Bytes),
        Kind::List => child(0).map(|element| Shape::List(element.into())),
        Kind::Map => child(0).zip(child(1)).map(|(key, value)| Shape::Map(key.into(), value.into())),
        Kind::Tuple(len) => {
            (0..len).map(|at| Some((tuple_field(at), child(at)?))).collect::<Option<_>>().map(Shape::Row)
        }
        Kind::Struct(name, fields) if within.contains(&(name, fields)) => None,
        Kind::Struct(name, fields) => {
            let within = [within, &[(name, fields)]].concat();
            let field = |(at, name): (usize, &&str)| Some((name.to_string(), shape_at(probe, &longer(at), &within)?));
            fields.iter().enumerate().map(field).collect::<Option<_>>().map(Shape::Row)
        }
    };
    Some(shape.unwrap_or(Shape::Json))
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [usize],
    wrappers: usize,
    is_optional: bool,
}

impl Probe<'_> {
    fn end<T>(self, kind: Kind) -> Result<T, Found> {
        Err(Found(kind, self.is_optional))
    }

    /// The next step, or else the end of the probe with this kind.
    fn descend(self, kind: Kind) -> Result<Descent<Self>, Found> {
        let Some((&step, path)) = self.path.split_first() else { return self.end(kind) };
        Ok(Descent { skipped: step, name: None, inner: Self { path, wrappers: 0, is_optional: false } })
    }

    fn unwrapped(self) -> Result<Self, Found> {
        if self.wrappers == MAX_WRAPPERS {
            self.end(Kind::Lost)
        } else {
            Ok(Self { wrappers: self.wrappers + 1, ..self })
        }
    }
}

macro_rules! leaves {
    ($($method:ident => $kind:expr,)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Found> {
            self.end($kind)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Found;

    leaves! {
        deserialize_any => Kind::Leaf(Shape::Json),
        deserialize_bool => Kind::Leaf(Shape::Boolean),
        deserialize_i8 => Kind::Leaf(Shape::Integer(1)),
        deserialize_i16 => Kind::Leaf(Shape::Integer(2)),
        deserialize_i32 => Kind::Leaf(Shape::Integer(4)),
        deserialize_i64 => Kind::Leaf(Shape::Integer(8)),
        deserialize_u8 => Kind::Byte,
        deserialize_u16 => Kind::Leaf(Shape::Integer(4)),
        deserialize_u32 => Kind::Leaf(Shape::Integer(8)),
        deserialize_u64 => Kind::Leaf(Shape::Integer(8)),
        deserialize_f32 => Kind::Leaf(Shape::Float),
        deserialize_f64 => Kind::Leaf(Shape::Double),
        deserialize_char => Kind::Leaf(Shape::Text),
        deserialize_str => Kind::Leaf(Shape::Text),
        deserialize_string => Kind::Leaf(Shape::Text),
        deserialize_bytes => Kind::Leaf(Shape::Bytes),
        deserialize_byte_buf => Kind::Leaf(Shape::Bytes),
        deserialize_unit => Kind::Unit,
        // A struct with a flattened field asks for a map of these.
        deserialize_identifier => Kind::Lost,
    }

    forward_to_deserialize_any! { i128 u128 ignored_any }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_some(Self { is_optional: true, ..self.unwrapped()? })
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Found> {
        match name {
            TIMESTAMP_NAME => self.end(Kind::Leaf(Shape::Timestamp)),
            _ => visitor.visit_newtype_struct(self.unwrapped()?),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, _: V) -> Result<V::Value, Found> {
        self.end(Kind::Unit)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], _: V) -> Result<V::Value, Found> {
        self.end(Kind::Leaf(Shape::Enum))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_seq(self.descend(Kind::List)?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_seq(self.descend(Kind::Tuple(len))?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Result<V::Value, Found> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_map(self.descend(Kind::Map)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Found> {
        let descent = self.descend(Kind::Struct(name, fields))?;
        visitor.visit_map(Descent { name: Some(fields[descent.skipped]), skipped: 0, ..descent })
    }
}

/// Gives made-up values, and then `inner`.
struct Descent<D> {
    skipped: usize,
    /// The only field that a struct is given.
    name: Option<&'static str>,
    inner: D,
}

impl<'de, D: Deserializer<'de, Error = Found> + Copy> SeqAccess<'de> for Descent<D> {
    type Error = Found;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Found> {
        let Some(left) = self.skipped.checked_sub(1) else { return seed.deserialize(self.inner).map(Some) };
        self.skipped = left;
        seed.deserialize(MadeUp(0)).map(Some)
    }
}

impl<'de, D: Deserializer<'de, Error = Found> + Copy> MapAccess<'de> for Descent<D> {
    type Error = Found;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Found> {
        match self.name {
            Some(name) => seed.deserialize(StrDeserializer::new(name)).map(Some),
            None => self.next_element_seed(seed),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Found> {
        seed.deserialize(self.inner)
    }
}

/// The simplest value of a type, at this depth.
#[derive(Clone, Copy)]
struct MadeUp(usize);

impl MadeUp {
    fn parts(self) -> Result<Descent<Self>, Found> {
        if self.0 == MAX_DEPTH {
            Err(Found(Kind::Lost, false))
        } else {
            Ok(Descent { skipped: 0, name: None, inner: Self(self.0 + 1) })
        }
    }
}

macro_rules! made_up {
    ($($method:ident($($parameter:ty),*) => |$this:ident, $visitor:ident| $value:expr,)*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $parameter,)* $visitor: V) -> Result<V::Value, Found> {
            let $this = self;
            $value
        }
    )*};
}

impl<'de> Deserializer<'de> for MadeUp {
    type Error = Found;

    made_up! {
        deserialize_any() => |_this, visitor| visitor.visit_u8(1),
        deserialize_bool() => |_this, visitor| visitor.visit_bool(false),
        deserialize_char() => |_this, visitor| visitor.visit_char('1'),
        deserialize_str() => |_this, visitor| visitor.visit_str(""),
        deserialize_string() => |_this, visitor| visitor.visit_str(""),
        deserialize_bytes() => |_this, visitor| visitor.visit_bytes(&[]),
        deserialize_byte_buf() => |_this, visitor| visitor.visit_bytes(&[]),
        deserialize_option() => |_this, visitor| visitor.visit_none(),
        deserialize_unit() => |_this, visitor| visitor.visit_unit(),
        deserialize_unit_struct(&str) => |_this, visitor| visitor.visit_unit(),
        deserialize_seq() => |_this, visitor| visitor.visit_seq(de::value::SeqDeserializer::new([0_u8; 0].into_iter())),
        deserialize_map() => |_this, visitor| visitor.visit_map(de::value::MapDeserializer::new([(0_u8, 0_u8); 0].into_iter())),
        deserialize_newtype_struct(&str) => |this, visitor| visitor.visit_newtype_struct(this.parts()?.inner),
        deserialize_tuple(usize) => |this, visitor| visitor.visit_seq(this.parts()?),
        deserialize_tuple_struct(&str, usize) => |this, visitor| visitor.visit_seq(this.parts()?),
        deserialize_struct(&str, &[&str]) => |this, visitor| visitor.visit_seq(this.parts()?),
        deserialize_enum(&str, &[&str]) => |_this, visitor| visitor.visit_enum(de::value::U32Deserializer::new(0)),
    }

    forward_to_deserialize_any! { i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 identifier ignored_any }
}
