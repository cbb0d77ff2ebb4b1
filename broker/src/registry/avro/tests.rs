use apache_avro::types::Value as Datum;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;

fn parse(json: &Value) -> Result<(Schema, Value), String> {
    let mut parser = Parser::new(false);
    let stored = parser.add(&json.to_string(), &mut Effort::default())?;
    Ok((parser.finish(), stored))
}

fn check(reader: &Value, writer: &Value) -> Result<String, String> {
    Ok(obstacles(&parse(reader)?.0, &parse(writer)?.0, &mut Effort::default())?.join("; "))
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn holding(of: Value) -> Value {
    record("R", json!([{"name": "f", "type": of}]))
}

#[test]
fn resolution_follows_the_specification() {
    let suit = |symbols: Value| json!({"type": "enum", "name": "E", "symbols": symbols});
    let fixed = |name, size| json!({"type": "fixed", "name": name, "size": size});
    let decimal = |scale| json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale});
    let list = |of| record("L", json!([{"name": "next", "type": ["null", "L"]}, {"name": "n", "type": of}]));
    let defaulted = |of, default| record("R", json!([{"name": "g", "type": of, "default": default}]));
    let (old, point) = (holding(json!("int")), |name| record(name, json!([{"name": "x", "type": "int"}])));
    let twice = |first, second| record("R", json!([{"name": "a", "type": first}, {"name": "b", "type": second}]));
    for (reader, writer, expected) in [
        (json!("double"), json!("int"), ""),
        (json!("int"), json!("long"), "the value is written as long, which cannot be read as int"),
        (json!("bytes"), json!("string"), ""),
        (json!(["null", "long"]), json!("int"), ""),
        (json!("long"), json!(["int", "long"]), ""),
        (json!("long"), json!(["null", "long"]), "written as null"),
        (json!(["null", "int"]), json!(["string", "null"]), "string, which the reader's union lacks"),
        (json!({"type": "long", "logicalType": "timestamp-millis"}), json!("int"), ""),
        (decimal(2), decimal(3), "bytes as decimal(9, 3), which cannot be read as bytes as decimal(9, 2)"),
        (decimal(2), json!("bytes"), ""),
        (fixed("F", 2), fixed("F", 3), "fixed(3) F, which cannot"),
        (fixed("F", 2), fixed("G", 2), "fixed(2) G, which cannot"),
        (fixed("a.F", 2), fixed("b.F", 2), ""),
        (json!({"type": "fixed", "name": "a.F", "size": 2, "aliases": ["G"]}), fixed("a.G", 2), ""),
        (json!({"type": "fixed", "name": "a.F", "size": 2, "aliases": ["G"]}), fixed("b.G", 2), "cannot"),
        (suit(json!(["A", "B"])), suit(json!(["B"])), ""),
        (suit(json!(["A"])), suit(json!(["A", "B"])), "may be B"),
        (json!({"type": "enum", "name": "E", "symbols": ["A"], "default": "A"}), suit(json!(["B"])), ""),
        (record("R", json!([{"name": "g", "type": "int"}])), old.clone(), "`g` is not written"),
        (record("R", json!([{"name": "g", "type": "long", "aliases": ["f"]}])), old.clone(), ""),
        (defaulted(json!(["null", "string"]), json!("a")), old.clone(), ""),
        (defaulted(json!("string"), json!(null)), old.clone(), "default is no value of its type"),
        (defaulted(point("P"), json!({"x": 1})), old.clone(), ""),
        (defaulted(point("P"), json!({})), old, "default is no value of its type"),
        (list("long"), list("int"), ""),
        (list("int"), list("long"), "`n` is written as long"),
        // A type that is defined in one place and only mentioned in the other.
        (record("R", json!([{"name": "b", "type": point("P")}])), twice(point("P"), json!("P")), ""),
        (json!([record("a.P", json!([{"name": "y", "type": "int"}])), point("b.P")]), point("b.P"), ""),
        (
            holding(json!({"type": "array", "items": record("P", json!([{"name": "x", "type": "string"}]))})),
            holding(json!({"type": "array", "items": point("P")})),
            "`f[].x` is written as int",
        ),
    ] {
        let found = check(&reader, &writer).unwrap();
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{reader} of {writer}: {found}");
    }
}

#[test]
fn an_invalid_schema_is_refused_with_its_cause() {
    let deep = (0..200).fold(json!("int"), |items, _| json!({"type": "array", "items": items}));
    for (schema, cause) in [
        (json!(7), "7 is no type"),
        (json!({}), "\"type\" must be given"),
        (holding(json!("Nope")), "in R, field f: the type \"Nope\" is not defined"),
        (holding(holding(json!("int"))), "R is defined already"),
        (json!(["int", {"type": "int", "logicalType": "date"}]), "int twice"),
        (json!([["int"]]), "another union"),
        (record("a-b", json!([])), "\"a-b\" is no name"),
        (record("R", json!([{"name": "a", "type": "int"}, {"name": "a", "type": "int"}])), "two fields named a"),
        (json!({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}), "not among the symbols"),
        (json!({"type": "fixed", "name": "F", "size": -1}), "\"size\""),
        (deep, "127 levels"),
    ] {
        let problem = parse(&schema).err().unwrap();
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn spellings_of_one_schema_are_stored_alike() {
    let loose = json!({"fields": [
        {"order": "ascending", "type": {"type": "int"}, "name": "a"},
        {"name": "b", "type": {"name": "E", "namespace": "x", "symbols": ["S"], "type": "enum"}},
        {"name": "c", "type": "x.E"},
    ], "name": "x.R", "type": "record"});
    let expected = json!({"type": "record", "name": "R", "namespace": "x", "fields": [
        {"name": "a", "type": "int"},
        {"name": "b", "type": {"type": "enum", "name": "E", "symbols": ["S"]}},
        {"name": "c", "type": "E"},
    ]});
    assert_eq!(parse(&loose).unwrap().1.to_string(), expected.to_string());
}

#[test]
fn long_chains_and_branching_defaults_end() {
    let link = |at: usize| {
        let of = if at == 0 { "int".to_owned() } else { format!("T{}", at - 1) };
        record(&format!("T{at}"), json!([{"name": "a", "type": of}, {"name": "b", "type": of}]))
    };
    let chain: Value = (0..3000).map(link).collect();
    let ends = record("R", json!([{"name": "all", "type": chain}, {"name": "last", "type": "T2999"}]));
    let last = record("R", json!([{"name": "other", "type": chain, "default": {"a": 1, "b": 1}}, ends["fields"][1]]));
    assert_eq!(check(&last, &ends).unwrap(), "");

    let twin = record("B", json!([{"name": "f", "type": ["A", "B"]}]));
    let default = (0..60).fold(json!(1), |inner, _| json!({"f": inner}));
    let reader = record("A", json!([{"name": "f", "type": ["A", twin], "default": default}]));
    let (reader, writer) = (parse(&reader).unwrap().0, parse(&record("A", json!([]))).unwrap().0);
    assert!(obstacles(&reader, &writer, &mut Effort(100_000)).unwrap_err().contains("too much work"));
}

/// A small type, and enough values of it to show each branch and symbol. Names follow from the place.
fn sample(random: &mut StdRng, name: &str, may_branch: bool) -> (Value, Vec<Datum>) {
    match random.random_range(0..if name.len() > 2 { 4 } else { 9 }) {
        0 => (json!("null"), vec![Datum::Null]),
        1 => (json!("int"), vec![Datum::Int(1)]),
        2 => (json!("long"), vec![Datum::Long(i64::MAX)]),
        3 => {
            let symbols = &["A", "B"][..random.random_range(1..=2)];
            let values = symbols.iter().zip(0..).map(|(symbol, at)| Datum::Enum(at, symbol.to_string()));
            (json!({"type": "enum", "name": name, "symbols": symbols}), values.collect())
        }
        4 => {
            let (items, values) = sample(random, &format!("{name}i"), true);
            (json!({"type": "array", "items": items}), vec![Datum::Array(values)])
        }
        5 if may_branch => match sample(random, name, false) {
            (other, values) if other == "null" => (other, values),
            (other, values) => {
                let values = values.into_iter().map(|value| Datum::Union(1, value.into()));
                (json!(["null", other]), values.chain([Datum::Union(0, Datum::Null.into())]).collect())
            }
        },
        _ => {
            let (mut fields, mut rows) = (Vec::new(), vec![Vec::new()]);
            for field in &["a", "b"][..random.random_range(1..=2)] {
                let (of, values) = sample(random, &format!("{name}{field}"), true);
                let mut described = json!({"name": field, "type": of});
                if of.is_array() && random.random() {
                    described["default"] = Value::Null;
                }
                fields.push(described);
                let longer =
                    |row: &Vec<_>, value: &Datum| [row.clone(), vec![(field.to_string(), value.clone())]].concat();
                rows = rows.iter().flat_map(|row| values.iter().map(move |value| longer(row, value))).collect();
            }
            (record(name, fields.into()), rows.into_iter().map(Datum::Record).collect())
        }
    }
}

#[test]
fn a_reader_is_compatible_exactly_if_another_library_resolves_every_value() {
    let (mut random, mut compatible) = (StdRng::seed_from_u64(7), 0);
    for _ in 0..3000 {
        let ((reader, _), (writer, values)) = (sample(&mut random, "T", true), sample(&mut random, "T", true));
        let theirs = apache_avro::Schema::parse_str(&reader.to_string()).unwrap();
        let resolves = values.into_iter().all(|value| value.resolve(&theirs).is_ok());
        let found = check(&reader, &writer).unwrap();
        assert_eq!(found.is_empty(), resolves, "{reader} of {writer}: {found}");
        compatible += usize::from(resolves);
        let stored = parse(&reader).unwrap().1;
        assert_eq!(parse(&stored).unwrap().1.to_string(), stored.to_string());
    }
    assert!(compatible > 100, "{compatible}");
}

#[test]
fn a_damaged_schema_never_panics() {
    fn damage(json: &mut Value, random: &mut StdRng) {
        let children: Vec<_> = match json {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(entries) => entries.values_mut().collect(),
            _ => Vec::new(),
        };
        let choice = random.random_range(0..=children.len());
        if let Some(child) = children.into_iter().nth(choice) {
            return damage(child, random);
        }
        let junk = json!([null, -1, "", ".", "T", ".T", "a.", "record", [], {}, {"type": "T"}, {"type": "fixed"}]);
        *json = junk[random.random_range(0..12)].clone();
    }
    let mut random = StdRng::seed_from_u64(8);
    for _ in 0..3000 {
        let mut schema = sample(&mut random, "T", true).0;
        damage(&mut schema, &mut random);
        if let Ok((_, stored)) = parse(&schema) {
            assert_eq!(check(&stored, &schema).unwrap(), "", "{schema}");
        }
    }
}
