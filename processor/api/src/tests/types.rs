use std::collections::BTreeMap;
use std::fmt::Debug;

use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Dot,
    Circle { radius: f32 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tree {
    below: Vec<Tree>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    small: i8,
    unsigned: u32,
    float: f64,
    letter: char,
    #[serde(rename = "select `it`", skip_serializing_if = "Option::is_none", default)]
    text: Option<String>,
    bytes: Vec<u8>,
    at: Timestamp,
    nested: Vec<Option<(bool, i16)>>,
    map: BTreeMap<String, Vec<i64>>,
    shape: Shape,
    tree: Tree,
}

fn any(rng: &mut StdRng) -> Everything {
    let text =
        |rng: &mut StdRng| (0..rng.random_range(0..4)).map(|_| *['\0', 'é', '"', 'a'].choose(rng).unwrap()).collect();
    Everything {
        small: rng.random(),
        unsigned: rng.random(),
        float: rng.random_range(-1e9..1e9),
        letter: rng.random(),
        text: rng.random_bool(0.5).then(|| text(rng)),
        bytes: (0..rng.random_range(0..4)).map(|_| *[0, 1, 255].choose(rng).unwrap()).collect(),
        at: Timestamp(rng.random::<i32>().into()),
        nested: (0..rng.random_range(0..3)).map(|_| rng.random_bool(0.7).then(|| rng.random())).collect(),
        map: (0..rng.random_range(0..3)).map(|len| (text(rng), vec![rng.random(); len])).collect(),
        shape: if rng.random() { Shape::Dot } else { Shape::Circle { radius: 1.5 } },
        tree: Tree { below: vec![Tree { below: vec![] }; rng.random_range(0..3)] },
    }
}

/// Through columns, SQL, a shuffle and state.
fn assert_round_trip<T: Data + Clone + Debug + PartialEq>(values: &[T]) {
    let job = Job::new("job");
    job.source::<T>(Connector::topic("in")).to_table("t");
    let windows = job.query::<T>("SELECT * FROM t").key_by(|_| true).window(Windows::count(1));
    windows.apply(|mut all| all.remove(0)).map(|it| it.value).sink(Connector::topic("out"));
    let mut driver = TestDriver::new(&job).unwrap();
    driver.send("in", values.to_vec()).unwrap();
    assert_eq!((driver.dead_letters(), driver.output("out")), (vec![], Ok(values.to_vec())));
}

#[test]
fn values_come_out_as_they_went_in() {
    let rng = &mut StdRng::seed_from_u64(0);
    assert_round_trip(&Vec::from_iter((0..200).map(|_| any(rng))));
    assert_round_trip(&[Shape::Dot, Shape::Circle { radius: 2.0 }]);
    assert_round_trip(&[Some(1.5_f32), None]);
    assert_round_trip(&[serde_json::json!({"a": [1, null]})]);
}

#[test]
fn a_row_that_does_not_fit_is_a_dead_letter() {
    let job = Job::new("job");
    job.source::<Option<i64>>(Connector::topic("in")).to_table("t");
    job.query::<u8>("SELECT * FROM t").map(|it| u64::MAX - u64::from(it) * (u64::MAX - 1)).view("v");
    let mut driver = TestDriver::new(&job).unwrap();
    driver.send("in", [None, Some(256_i64), Some(0), Some(1)]).unwrap();
    assert_eq!(driver.view("v"), Ok(vec![1]));
    let (reasons, expected) = (reasons(&mut driver), ["NULL", "256", "beyond BIGINT"]);
    assert!(reasons.len() == 3 && reasons.iter().zip(expected).all(|(it, part)| it.contains(part)), "{reasons:?}");
}
