//! serde types as SQL columns, and as stored values.
//!
//! Rows and keys are in the dataflow's row codec, which SQL and REST read. Stored and shuffled values are MessagePack
//! with the names of fields, so that a later build can add one.

mod read;
mod trace;
mod write;

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use trift_config::job::MAX_ROW_BYTES;

/// What a stream carries or state holds: any type with serde's two traits.
pub trait Data: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Data for T {}

/// What a stream is keyed by. Equal keys must serialize alike, so a `HashMap` or a `HashSet` is no part of one.
pub trait Key: Data + Hash + Eq {}

impl<T: Data + Hash + Eq> Key for T {}

const NULL: u8 = 0;
const PRESENT: u8 = 1;
const SIGN: u8 = 0x80;
/// No MessagePack value begins with it.
const FAILURE: u8 = 0xC1;

#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Boolean,
    /// Of this many bytes.
    Integer(usize),
    Float,
    Double,
    Text,
    Bytes,
    Timestamp,
    /// A string: the name of a plain variant, or else JSON.
    Enum,
    /// A string of JSON, for what SQL has no type for.
    Json,
    List(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
    Row(Vec<(String, Shape)>),
}

impl Shape {
    fn arrow(&self) -> DataType {
        let field = |name: &str, shape: &Self| Field::new(name, shape.arrow(), true);
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer(1) => DataType::Int8,
            Self::Integer(2) => DataType::Int16,
            Self::Integer(4) => DataType::Int32,
            Self::Integer(_) => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Text | Self::Enum | Self::Json => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, None),
            Self::List(element) => DataType::List(Arc::new(field("item", element))),
            Self::Map(key, value) => {
                let entry =
                    DataType::Struct(vec![field("key", key).with_nullable(false), field("value", value)].into());
                DataType::Map(Arc::new(Field::new("entries", entry, false)), false)
            }
            Self::Row(fields) => DataType::Struct(fields.iter().map(|(name, shape)| field(name, shape)).collect()),
        }
    }

    fn sql(&self) -> String {
        match self {
            Self::Boolean => "BOOLEAN".into(),
            Self::Integer(1) => "TINYINT".into(),
            Self::Integer(2) => "SMALLINT".into(),
            Self::Integer(4) => "INT".into(),
            Self::Integer(_) => "BIGINT".into(),
            Self::Float => "FLOAT".into(),
            Self::Double => "DOUBLE".into(),
            Self::Text | Self::Enum | Self::Json => "STRING".into(),
            Self::Bytes => "BYTES".into(),
            Self::Timestamp => "TIMESTAMP(3)".into(),
            Self::List(element) => format!("ARRAY<{}>", element.sql()),
            Self::Map(key, value) => format!("MAP<{}, {}>", key.sql(), value.sql()),
            Self::Row(fields) => format!("ROW<{}>", declared(&columns_of(fields))),
        }
    }
}

/// A name and a SQL type.
pub(crate) type Column = (String, String);

fn columns_of(fields: &[(String, Shape)]) -> Vec<Column> {
    fields.iter().map(|(name, shape)| (name.clone(), shape.sql())).collect()
}

pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn declared(columns: &[Column]) -> String {
    columns.iter().map(|(name, ty)| format!("{} {ty}", quoted(name))).collect::<Vec<_>>().join(", ")
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("a value is NULL, and its Rust type is no Option")]
    Null,
    #[error("{0}")]
    Other(String),
}

impl serde::de::Error for Misfit {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::Other(problem.to_string())
    }
}

impl serde::ser::Error for Misfit {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::Other(problem.to_string())
    }
}

impl From<Misfit> for String {
    fn from(misfit: Misfit) -> Self {
        format!("it does not fit its Rust type: {misfit}")
    }
}

/// How a type lies in a row. A struct or a tuple has a column for each field, and any other type has one.
pub(crate) struct Layout<T> {
    shape: Shape,
    is_spread: bool,
    fields: Fields,
    of: PhantomData<fn() -> T>,
}

impl<T: Data> Layout<T> {
    pub(crate) fn new() -> Self {
        let (shape, is_optional) = trace::shape_of::<T>();
        let (is_spread, fields) = match shape.arrow() {
            DataType::Struct(fields) if !is_optional => (true, fields),
            other => (false, vec![Field::new("", other, true)].into()),
        };
        Self { shape, is_spread, fields, of: PhantomData }
    }

    /// Columns that have no name of their own are `stem`, or for a tuple `stem0` and so on.
    pub(crate) fn columns(&self, stem: &str) -> Vec<Column> {
        match &self.shape {
            Shape::Row(fields) if self.is_spread => {
                let is_tuple = fields.iter().enumerate().all(|(place, (name, _))| *name == trace::tuple_field(place));
                let named = |(place, (name, ty))| (if is_tuple { format!("{stem}{place}") } else { name }, ty);
                columns_of(fields).into_iter().enumerate().map(named).collect()
            }
            shape => vec![(stem.into(), shape.sql())],
        }
    }

    /// The types of its columns.
    pub(crate) fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Its type as one value.
    pub(crate) fn whole(&self) -> (String, DataType) {
        (self.shape.sql(), self.shape.arrow())
    }

    /// Whether a record's bytes are the value itself, and no object with fields.
    pub(crate) fn is_raw(&self) -> bool {
        matches!(self.shape, Shape::Text | Shape::Bytes | Shape::Enum | Shape::Json)
    }

    /// Appends its columns.
    #[inline]
    pub(crate) fn write(&self, value: &T, row: &mut Vec<u8>) -> Result<(), Misfit> {
        let start = row.len();
        self.write_whole(value, row)?;
        if self.is_spread {
            row.remove(start);
        }
        Ok(())
    }

    /// Appends it as one value.
    #[inline]
    pub(crate) fn write_whole(&self, value: &T, row: &mut Vec<u8>) -> Result<(), Misfit> {
        write::write(&self.shape, value, row)
    }

    /// From a row with these columns: a struct's fields by name, and anything else by position.
    #[inline]
    pub(crate) fn read_from(&self, columns: &Fields, row: &mut &[u8]) -> Result<T, Misfit> {
        match columns.first() {
            _ if self.is_spread => read::fields(columns, row),
            Some(first) => read::value(first.data_type(), row),
            None => Err(Misfit::Other("the row has no column".into())),
        }
    }

    /// From what `write` has appended.
    pub(crate) fn read(&self, mut row: &[u8]) -> Result<T, Misfit> {
        self.read_from(&self.fields, &mut row)
    }

    /// From consecutive columns of which there may be more, whatever their names.
    pub(crate) fn read_next(&self, row: &mut &[u8]) -> Result<T, Misfit> {
        self.read_from(&self.fields, row)
    }
}

#[inline]
pub(crate) fn write_text(mut text: &[u8], row: &mut Vec<u8>) {
    row.push(PRESENT);
    // Most keys are too short to repay the call of a faster search.
    let find_zero =
        |text: &[u8]| if text.len() < 16 { text.iter().position(|&it| it == 0) } else { memchr::memchr(0, text) };
    while let Some(through_zero) = find_zero(text).and_then(|zero| text.split_off(..=zero)) {
        row.extend_from_slice(through_zero);
        row.push(u8::MAX);
    }
    row.extend_from_slice(text);
    row.extend_from_slice(&[0, 0]);
}

/// `i64::MIN` stands for none.
pub(crate) fn write_time(time: i64, row: &mut Vec<u8>) {
    if time == i64::MIN {
        return row.push(NULL);
    }
    row.push(PRESENT);
    row.extend_from_slice(&(time ^ i64::MIN).to_be_bytes());
}

pub(crate) fn write_null(row: &mut Vec<u8>) {
    row.push(NULL);
}

pub(crate) fn write_list<T>(
    elements: impl IntoIterator<Item = T>,
    row: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    row.push(PRESENT);
    for element in elements {
        row.push(PRESENT);
        write(element, row)?;
    }
    row.push(NULL);
    Ok(())
}

pub(crate) fn check_size(what: &str, bytes: &[u8]) -> Result<(), String> {
    match bytes.len() {
        ..=MAX_ROW_BYTES => Ok(()),
        len => Err(format!("{what} has {len} bytes, over the limit of {MAX_ROW_BYTES}")),
    }
}

/// Stands for a value that could not be made. To unpack it fails with this reason.
pub(crate) fn pack_failure(reason: &str) -> Vec<u8> {
    [&[FAILURE], &reason.as_bytes()[..reason.floor_char_boundary(1024)]].concat()
}

/// Appends a stored or shuffled value.
pub(crate) fn pack<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) -> Result<(), String> {
    rmp_serde::encode::write_named(bytes, value).map_err(|error| format!("it cannot be serialized: {error}"))
}

pub(crate) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    if let [FAILURE, reason @ ..] = bytes {
        return Err(String::from_utf8_lossy(reason).into());
    }
    rmp_serde::from_slice(bytes).map_err(|error| format!("it is no {}: {error}", std::any::type_name::<T>()))
}

/// State that the code cannot read stops the job. Every record of its key would be a dead letter otherwise.
pub(crate) fn unpack_state<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, trift_dataflow::Error> {
    let advice = "give new fields #[serde(default)], or go back to the former build";
    unpack(bytes).map_err(|problem| {
        trift_dataflow::Error::Unsupported(format!("cannot read stored state, as {problem}: {advice}"))
    })
}
