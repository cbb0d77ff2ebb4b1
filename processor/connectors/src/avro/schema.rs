//! Avro schemas as a graph of types.
//!
//! The `apache-avro` crate drops the attributes of a primitive type, which is where Debezium says what a number counts.

use std::collections::HashMap;
use std::ops::Index;

use serde_json::Value;

use crate::column::excerpt;
use crate::epoch::{EpochUnit, Semantic};

/// Every name in a namespace holds a copy of it.
const MAX_NAME_BYTES: usize = 1_000;

pub(super) type TypeId = usize;

#[derive(Default)]
pub(super) struct Types(Vec<Type>);

pub(super) enum Type {
    Null,
    Boolean,
    Integer {
        is_long: bool,
        meaning: Option<Semantic>,
    },
    Float,
    Double,
    /// With a size, a `fixed`.
    Bytes {
        size: Option<usize>,
        content: Content,
    },
    String {
        ends_in_z: bool,
    },
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    /// No branch is a union.
    Union(Vec<TypeId>),
    Record(Record),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Plain,
    Decimal { precision: Option<u64>, scale: i32 },
    BigDecimal,
    Uuid,
}

pub(super) struct Record {
    pub(super) fields: Vec<Field>,
    pub(super) places: HashMap<String, usize>,
    /// Debezium's `VariableScaleDecimal`: an int, and then bytes.
    pub(super) is_decimal: bool,
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) ty: TypeId,
    pub(super) default: Option<Value>,
}

impl Record {
    pub(super) fn field(&self, name: &str) -> Option<&Field> {
        self.places.get(name).map(|&place| &self.fields[place])
    }
}

impl Index<TypeId> for Types {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.0[id]
    }
}

impl Types {
    /// Adds schemas that may use the names of those before them, and gives the type of the last.
    pub(super) fn add(&mut self, texts: &[impl AsRef<str>]) -> Result<TypeId, String> {
        let (mut parser, mut last) = (Parser { types: self, names: HashMap::new() }, None);
        for text in texts {
            // This refuses deep nesting, which bounds the parser's recursion too.
            let json = serde_json::from_str(text.as_ref()).map_err(|error| format!("its JSON is bad: {error}"))?;
            last = Some(parser.parse(&json, "")?);
        }
        last.ok_or_else(|| "it is empty".into())
    }

    /// A union's branches, or else the type itself.
    pub(super) fn branches<'a>(&'a self, id: &'a TypeId) -> &'a [TypeId] {
        if let Type::Union(branches) = &self[*id] { branches } else { std::slice::from_ref(id) }
    }

    /// The type, or a union's first branch that is not null.
    pub(super) fn without_null(&self, id: TypeId) -> Option<&Type> {
        self.branches(&id).iter().map(|&branch| &self[branch]).find(|ty| !matches!(ty, Type::Null))
    }

    pub(super) fn record(&self, id: TypeId) -> Option<&Record> {
        if let Type::Record(record) = self.without_null(id)? { Some(record) } else { None }
    }
}

impl Type {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Integer { meaning: Some(Semantic::SinceEpoch(EpochUnit::Days)), .. } => "date",
            Self::Integer { meaning: Some(Semantic::SinceEpoch(_)), .. } => "timestamp",
            Self::Integer { meaning: Some(Semantic::SinceMidnight(_)), .. } => "time",
            Self::Integer { is_long: false, .. } => "int",
            Self::Integer { .. } => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes { content: Content::Decimal { .. } | Content::BigDecimal, .. } => "decimal",
            Self::Bytes { content: Content::Uuid, .. } => "uuid",
            Self::Bytes { size: Some(_), .. } => "fixed",
            Self::Bytes { .. } => "bytes",
            Self::String { .. } => "string",
            Self::Enum(_) => "enum",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Record(_) => "record",
        }
    }
}

struct Parser<'a> {
    types: &'a mut Types,
    names: HashMap<String, TypeId>,
}

impl Parser<'_> {
    fn push(&mut self, ty: Type) -> TypeId {
        self.types.0.push(ty);
        self.types.0.len() - 1
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        let kind = match (json, &json["type"]) {
            (Value::String(kind), _) | (_, Value::String(kind)) => kind.as_str(),
            (Value::Array(branches), _) => return self.union(branches, namespace),
            (_, inner @ (Value::Array(_) | Value::Object(_))) => return self.parse(inner, namespace),
            _ => return Err(format!("{} is no type", excerpt(json.to_string().as_bytes()))),
        };
        let ty = match kind {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer { is_long: kind == "long", meaning: count(json, kind) },
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" => Type::Bytes { size: None, content: content(json, None) },
            "string" => Type::String { ends_in_z: semantic(json) == Some(Semantic::UtcText) },
            "array" if json.is_object() => Type::Array(self.parse(&json["items"], namespace)?),
            "map" if json.is_object() => Type::Map(self.parse(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => return self.define(json, kind, namespace),
            name => {
                let known = self.names.get(&full_name(name, namespace)).or_else(|| self.names.get(name));
                return known.copied().ok_or_else(|| format!("the type `{}` is unknown", excerpt(name.as_bytes())));
            }
        };
        Ok(self.push(ty))
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId, String> {
        let branches = branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        if branches.iter().any(|&branch| matches!(self.types[branch], Type::Union(_))) {
            return Err("a union holds a union".into());
        }
        Ok(self.push(Type::Union(branches)))
    }

    fn define(&mut self, json: &Value, kind: &str, namespace: &str) -> Result<TypeId, String> {
        let lacks = |what: &str| format!("a type of the kind `{kind}` has no {what}");
        let name = json["name"].as_str().ok_or_else(|| lacks("name"))?;
        let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace));
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("a name has more than {MAX_NAME_BYTES} bytes"));
        }
        // A record's fields may name the record.
        let id = self.push(Type::Null);
        self.names.insert(name.clone(), id);
        self.types.0[id] = match kind {
            "enum" => Type::Enum(words(&json["symbols"]).ok_or_else(|| lacks("symbols"))?),
            "fixed" => {
                let size = json["size"].as_u64().and_then(|size| size.try_into().ok()).ok_or_else(|| lacks("size"))?;
                Type::Bytes { size: Some(size), content: content(json, Some(size)) }
            }
            _ => Type::Record(self.record(json["fields"].as_array().ok_or_else(|| lacks("fields"))?, &name)?),
        };
        Ok(id)
    }

    fn record(&mut self, listed: &[Value], own_name: &str) -> Result<Record, String> {
        let namespace = own_name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let (mut fields, mut places) = (Vec::new(), HashMap::new());
        for field in listed {
            let name = field["name"].as_str().ok_or("a field has no name")?;
            if places.insert(name.to_owned(), fields.len()).is_some() {
                return Err(format!("two fields are named `{}`", excerpt(name.as_bytes())));
            }
            fields.push(Field {
                name: name.into(),
                aliases: words(&field["aliases"]).unwrap_or_default(),
                ty: self.parse(&field["type"], namespace)?,
                default: field.get("default").cloned(),
            });
        }
        let is_decimal = Semantic::named(own_name, None) == Some(Semantic::VariableScaleDecimal)
            && fields.iter().map(|field| self.types[field.ty].name()).eq(["int", "bytes"]);
        Ok(Record { fields, places, is_decimal })
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

fn words(list: &Value) -> Option<Vec<String>> {
    list.as_array()?.iter().map(|word| word.as_str().map(String::from)).collect()
}

fn semantic(json: &Value) -> Option<Semantic> {
    let scale = json["connect.parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok());
    Semantic::named(json["connect.name"].as_str()?, scale)
}

/// As Avro prescribes, a logical type on the wrong type means nothing.
fn count(json: &Value, kind: &str) -> Option<Semantic> {
    let logical = json["logicalType"].as_str().unwrap_or_default();
    Some(match (kind, logical.strip_prefix("local-").unwrap_or(logical)) {
        ("int", "date") => Semantic::SinceEpoch(EpochUnit::Days),
        ("int", "time-millis") => Semantic::SinceMidnight(EpochUnit::Millis),
        ("long", "time-micros") => Semantic::SinceMidnight(EpochUnit::Micros),
        ("long", "timestamp-millis") => Semantic::SinceEpoch(EpochUnit::Millis),
        ("long", "timestamp-micros") => Semantic::SinceEpoch(EpochUnit::Micros),
        ("long", "timestamp-nanos") => Semantic::SinceEpoch(EpochUnit::Nanos),
        _ => return semantic(json).filter(|it| matches!(it, Semantic::SinceEpoch(_) | Semantic::SinceMidnight(_))),
    })
}

fn content(json: &Value, size: Option<usize>) -> Content {
    let precision = json["precision"].as_u64();
    let scale = json.get("scale").map_or(Some(0), |scale| scale.as_i64()?.try_into().ok());
    match (json["logicalType"].as_str(), scale, semantic(json)) {
        (Some("decimal"), Some(scale), _) | (_, _, Some(Semantic::Decimal { scale })) => {
            Content::Decimal { precision, scale }
        }
        (Some("big-decimal"), ..) if size.is_none() => Content::BigDecimal,
        (Some("uuid"), ..) if size == Some(16) => Content::Uuid,
        _ => Content::Plain,
    }
}
