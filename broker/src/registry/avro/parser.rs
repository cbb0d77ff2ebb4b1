//! Reads a schema, and writes it again in one spelling, which is nearly that of Avro's Java library.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::{Effort, Field, Name, Schema, Shape, Type, TypeId, split};

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
/// A namespace is repeated in the name of each type within it.
const MAX_NAME_BYTES: usize = 1024;

/// The attributes that are written first, in this order.
const TYPE_KEYS: [&str; 10] =
    ["type", "name", "namespace", "doc", "fields", "symbols", "items", "values", "size", "default"];
const FIELD_KEYS: [&str; 6] = ["name", "type", "doc", "default", "order", "aliases"];

type Object = Map<String, Value>;

/// A schema may use the named types of those that were added before it.
#[derive(Default)]
pub(in crate::registry) struct Parser {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    root: TypeId,
    /// Whether custom attributes and aliases are put in order too.
    normalizes: bool,
}

impl Parser {
    pub(in crate::registry) fn new(normalizes: bool) -> Self {
        Self { normalizes, ..Self::default() }
    }

    /// Returns the schema as it is stored.
    pub(in crate::registry) fn add(&mut self, text: &str, effort: &mut Effort) -> Result<Value, String> {
        effort.spend(text.len())?;
        let unreadable = |error: serde_json::Error| {
            format!("cannot read its JSON: {error}").replace("recursion limit", "the limit of 127 levels is")
        };
        let mut json = serde_json::from_str(text).map_err(unreadable)?;
        self.root = self.read(&mut json, "")?;
        Ok(json)
    }

    /// The schema that was added last.
    pub(in crate::registry) fn finish(self) -> Schema {
        Schema { types: self.types, root: self.root }
    }

    fn push(&mut self, shape: Shape) -> TypeId {
        self.types.push(Type { shape, name: None, decimal: None });
        self.types.len() - 1
    }

    fn read(&mut self, json: &mut Value, namespace: &str) -> Result<TypeId, String> {
        match json {
            Value::String(name) => self.mention(name, namespace),
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => {
                let id = self.complex(object, namespace)?;
                if object.len() == 1 {
                    *json = object["type"].take();
                }
                Ok(id)
            }
            other => Err(format!("{other} is no type: expected a name, an object or a union")),
        }
    }

    fn mention(&mut self, name: &mut String, namespace: &str) -> Result<TypeId, String> {
        if let Some(primitive) = PRIMITIVES.iter().find(|primitive| *primitive == name) {
            return Ok(self.push(Shape::Primitive(primitive)));
        }
        let found = self.named.get(&qualified(name, namespace)).or_else(|| self.named.get(name)).copied();
        let id = found.ok_or_else(|| format!("the type {name:?} is not defined: define it, or add a reference"))?;
        let (space, short) = split(name);
        if space == namespace && !is_reserved(short) {
            *name = short.to_owned();
        }
        Ok(id)
    }

    fn union(&mut self, branches: &mut [Value], namespace: &str) -> Result<TypeId, String> {
        let (mut ids, mut seen) = (Vec::new(), BTreeSet::new());
        for branch in branches {
            let id = self.read(branch, namespace)?;
            let branch = &self.types[id];
            if matches!(branch.shape, Shape::Union(_)) {
                return Err("a union cannot hold another union".into());
            }
            if !seen.insert((branch.kind(), branch.name.as_ref().map(|_| id))) {
                return Err(format!("a union has {branch} twice"));
            }
            ids.push(id);
        }
        Ok(self.push(Shape::Union(ids)))
    }

    fn complex(&mut self, object: &mut Object, namespace: &str) -> Result<TypeId, String> {
        let mut kind = text(object, "type")?.to_owned();
        let id = match kind.as_str() {
            "array" => {
                let items = self.read(required(object, "items")?, namespace)?;
                self.push(Shape::Array(items))
            }
            "map" => {
                let values = self.read(required(object, "values")?, namespace)?;
                self.push(Shape::Map(values))
            }
            "record" | "error" | "enum" | "fixed" => self.definition(&kind, object, namespace)?,
            _ => self.mention(&mut kind, namespace)?,
        };
        if matches!(kind.as_str(), "bytes" | "fixed") {
            self.types[id].decimal = decimal(object);
        }
        object["type"] = kind.into();
        self.arrange(object, &TYPE_KEYS);
        Ok(id)
    }

    fn definition(&mut self, kind: &str, object: &mut Object, enclosing: &str) -> Result<TypeId, String> {
        let given = object.get("namespace").filter(|namespace| !namespace.is_null());
        let given = given.map(|_| text(object, "namespace")).transpose()?;
        let full = qualified(text(object, "name")?, given.unwrap_or(enclosing));
        let (namespace, short) = split(&full);
        if full.len() > MAX_NAME_BYTES {
            return Err(format!("a type's full name has at most {MAX_NAME_BYTES} bytes"));
        }
        // As in Java, a namespace may be any text: Debezium makes them from topic names.
        check_name(short)?;
        if PRIMITIVES.contains(&full.as_str()) || self.named.contains_key(&full) {
            return Err(format!("the type {full} is defined already"));
        }
        object["name"] = short.into();
        match namespace == enclosing {
            true => object.shift_remove("namespace"),
            false => object.insert("namespace".into(), namespace.into()),
        };
        // Its fields may mention it.
        let id = self.push(Shape::Record(BTreeMap::new()));
        self.types[id].name = Some(Name { full: full.clone(), aliases: self.aliases(object)?.into_iter().collect() });
        self.named.insert(full.clone(), id);
        let shape = match kind {
            "enum" => enumeration(object),
            "fixed" => required(object, "size")
                .and_then(|size| size.as_u64().map(Shape::Fixed).ok_or_else(|| "\"size\" must be a count".into())),
            _ => self.record(object, namespace),
        };
        self.types[id].shape = shape.map_err(|problem| format!("in {short}, {problem}"))?;
        Ok(id)
    }

    fn record(&mut self, object: &mut Object, namespace: &str) -> Result<Shape, String> {
        let mut fields = BTreeMap::new();
        for field in required(object, "fields")?.as_array_mut().ok_or("\"fields\" must be an array")? {
            let field = field.as_object_mut().ok_or("each field must be an object")?;
            let name = text(field, "name")?.to_owned();
            check_name(&name)?;
            let read = self.field(field, namespace).map_err(|problem| format!("field {name}: {problem}"))?;
            if fields.insert(name.clone(), read).is_some() {
                return Err(format!("there are two fields named {name}"));
            }
        }
        Ok(Shape::Record(fields))
    }

    fn field(&mut self, field: &mut Object, namespace: &str) -> Result<Field, String> {
        let of = self.read(required(field, "type")?, namespace)?;
        match field.get("order").map(|_| text(field, "order")).transpose()? {
            Some("ascending") => drop(field.shift_remove("order")),
            None | Some("descending" | "ignore") => {}
            Some(_) => return Err("\"order\" must be ascending, descending or ignore".into()),
        }
        let aliases = self.aliases(field)?;
        self.arrange(field, &FIELD_KEYS);
        Ok(Field { of, aliases, default: field.get("default").cloned() })
    }

    fn aliases(&self, object: &mut Object) -> Result<Vec<String>, String> {
        let Some(listed) = object.get_mut("aliases") else { return Ok(Vec::new()) };
        let mut aliases = texts(listed).ok_or("\"aliases\" must be an array of strings")?;
        if self.normalizes {
            aliases.sort();
            *listed = aliases.clone().into();
        }
        Ok(aliases)
    }

    fn arrange(&self, object: &mut Object, first: &[&str]) {
        if self.normalizes {
            object.sort_keys();
        }
        let mut entries: Vec<_> = std::mem::take(object).into_iter().collect();
        let rank = |key: &str| first.iter().position(|it| *it == key).unwrap_or(first.len());
        entries.sort_by_key(|(key, _)| (rank(key), key == "aliases"));
        *object = entries.into_iter().collect();
    }
}

fn enumeration(object: &mut Object) -> Result<Shape, String> {
    let mut symbols = BTreeSet::new();
    for symbol in texts(required(object, "symbols")?).ok_or("\"symbols\" must be an array of strings")? {
        check_name(&symbol)?;
        if let Some(twin) = symbols.replace(symbol) {
            return Err(format!("the symbol {twin} is listed twice"));
        }
    }
    match object.get("default").filter(|default| !default.is_null()) {
        Some(default) if !default.as_str().is_some_and(|symbol| symbols.contains(symbol)) => {
            Err(format!("the default {default} is not among the symbols"))
        }
        default => Ok(Shape::Enum { symbols, has_default: default.is_some() }),
    }
}

/// The specification says to ignore a logical type that is invalid.
fn decimal(object: &Object) -> Option<(u64, u64)> {
    let precision = object.get("precision")?.as_u64()?;
    let scale = object.get("scale").map_or(Some(0), Value::as_u64)?;
    (object.get("logicalType")? == "decimal" && precision > 0 && scale <= precision).then_some((precision, scale))
}

fn qualified(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.strip_prefix('.').unwrap_or(name).to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

/// Whether the name would mean something else without its namespace.
fn is_reserved(name: &str) -> bool {
    PRIMITIVES.contains(&name) || matches!(name, "array" | "map" | "record" | "error" | "enum" | "fixed")
}

/// Java's rule, which allows more letters than the specification does.
fn check_name(name: &str) -> Result<(), String> {
    let starts_well = name.starts_with(|first: char| first.is_alphabetic() || first == '_');
    if starts_well && name.len() <= MAX_NAME_BYTES && name.chars().all(|it| it.is_alphanumeric() || it == '_') {
        return Ok(());
    }
    Err(format!("{name:?} is no name: use up to {MAX_NAME_BYTES} letters, digits and '_', and no digit first"))
}

fn required<'a>(object: &'a mut Object, key: &str) -> Result<&'a mut Value, String> {
    object.get_mut(key).ok_or_else(|| format!("{key:?} is missing"))
}

fn text<'a>(object: &'a Object, key: &str) -> Result<&'a str, String> {
    object.get(key).and_then(Value::as_str).ok_or_else(|| format!("{key:?} must be given, as a string"))
}

fn texts(json: &Value) -> Option<Vec<String>> {
    json.as_array()?.iter().map(|item| item.as_str().map(str::to_owned)).collect()
}
