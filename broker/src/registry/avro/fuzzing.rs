//! Arbitrary text as schemas for the registry.

use super::*;
use crate::fuzz;

const SAMPLES: [&str; 3] = [
    r#"{"type":"record","name":"R","namespace":"a.b","aliases":["Q","c.P"],"doc":"é","fields":[
        {"name":"next","type":["null","R"],"default":null,"order":"ignore","aliases":["z","y"]},
        {"name":"e","type":{"type":"enum","name":"c.E","symbols":["A","B"],"default":"A"},"default":"B"},
        {"name":"m","type":{"type":"map","values":{"type":"array","items":"c.E"}},"default":{"k":["A"]}}]}"#,
    r#"{"type":"error","name":"a.b.Q","fields":[{"name":"z","type":{"type":"a.b.Q"},"order":"ascending"},
        {"name":"f","type":{"type":"fixed","name":"F","namespace":"","size":2,"logicalType":"decimal","precision":4}},
        {"name":"g","type":"F","default":"\u00ff\u0000"},{"name":"n","type":"long","default":1}]}"#,
    r#"["int","float",{"type":"double"},"boolean","string",{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}]"#,
];

/// The schema, and the text that the registry stores for it.
fn parse(text: &str, normalizes: bool) -> Result<(Schema, String), String> {
    let mut parser = Parser::new(normalizes);
    let stored = parser.add(text, &mut Effort::default())?;
    Ok((parser.finish(), stored.to_string()))
}

/// What is stored is read again as it is, and means what was sent.
fn check(text: &[u8], normalizes: bool) -> Option<Schema> {
    let (schema, stored) = parse(str::from_utf8(text).ok()?, normalizes).ok()?;
    let (again, stored_again) = parse(&stored, normalizes).unwrap();
    assert_eq!(stored_again, stored);
    let names = |schema: &Schema| schema.types.iter().map(Type::to_string).collect::<BTreeSet<_>>();
    assert_eq!(names(&again), names(&schema));
    for (reader, writer) in [(&schema, &again), (&again, &schema)] {
        assert_eq!(obstacles(reader, writer, &mut Effort::default()), Ok(Vec::new()));
    }
    Some(schema)
}

#[test]
fn fuzz_registry_schemas() {
    assert!(SAMPLES.iter().all(|sample| parse(sample, false).is_ok()));
    let samples = [[0, 0], [0, 1], [1, 1], [2, 2]].map(|pair| fuzz::join(pair.map(|at| SAMPLES[at])));
    fuzz::check(&samples, 1_000, |input| {
        let texts = fuzz::split(input).into_iter().zip([false, true]);
        if let [one, other] = &texts.filter_map(|(text, normalizes)| check(text, normalizes)).collect::<Vec<_>>()[..] {
            obstacles(one, other, &mut Effort::default()).unwrap();
            obstacles(other, one, &mut Effort::default()).unwrap();
        }
    });
}
