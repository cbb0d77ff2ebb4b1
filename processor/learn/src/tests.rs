//! Summaries, however their examples are shared out, against the rule that made the examples.

use rand::prelude::*;

use crate::*;

type Example = (f64, Vec<Value>);

/// Folds runs of random lengths apart, as shards and steps do.
fn learn(task: Task, examples: &[Example], rng: &mut StdRng) -> Model {
    let merged = |mut own: Summary, other| {
        own.merge(other);
        own
    };
    let runs = examples.chunks(*[1, 7, 300, 2000, usize::MAX].choose(rng).unwrap()).map(|run| {
        let each = run.iter().map(|(label, features)| Summary::of(task, Some(*label), features.clone()).unwrap());
        each.reduce(merged).unwrap()
    });
    runs.reduce(merged).unwrap().model(&[])
}

/// Features of very different sizes, a constant and a category, with a weighted sum of them.
fn draw(rng: &mut StdRng) -> Example {
    let (small, large, kind) = (rng.random_range(-1.0..1.0), rng.random_range(-1.0..1.0), rng.random_range(0..4));
    let numbers = [small * 1e-6, 1.7e12 + large * 1e6, 0.1].map(Value::Number);
    let features = numbers.into_iter().chain([Value::Category(format!("kind {kind}"))]).collect();
    (3.0 * small - 2.0 * large + [0.0, 1.5, -1.0, 0.5][kind], features)
}

fn mean(examples: &[Example], of: impl Fn(&Example) -> f64) -> f64 {
    examples.iter().map(of).sum::<f64>() / examples.len() as f64
}

#[test]
fn a_linear_regression_finds_the_rule_and_reports_its_true_error() {
    for seed in 0..10 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let exact: Vec<_> = (0..3000).map(|_| draw(rng)).collect();
        let model = learn(Task::Linear, &exact, rng);
        assert!(exact.iter().all(|(sum, features)| (model.predict(features).unwrap() - sum).abs() < 1e-5), "{model:?}");
        let noisy: Vec<_> = exact.into_iter().map(|(sum, it)| (sum + rng.random_range(-1.0..1.0), it)).collect();
        let model = learn(Task::Linear, &noisy, rng);
        let error = mean(&noisy, |(label, features)| (model.predict(features).unwrap() - label).powi(2)).sqrt();
        assert!((model.error - error).abs() < 1e-6 && model.examples == 3000, "{error}: {model:?}");
    }
}

#[test]
fn a_logistic_regression_is_as_good_as_the_rule_even_if_a_label_is_rare_or_comes_last() {
    for seed in 0..24 {
        let (rng, rarity) = (&mut StdRng::seed_from_u64(seed), [0.0, 7.0, 9.0, 0.0][seed as usize % 4]);
        let chances: Vec<_> =
            (0..20_000).map(|_| draw(rng)).map(|(sum, it)| (1.0 / (1.0 + (rarity - sum).exp()), it)).collect();
        let mut examples: Vec<Example> =
            chances.iter().map(|(p, it)| (rng.random_bool(*p).into(), it.clone())).collect();
        if seed % 3 == 0 {
            examples.sort_by_key(|(label, _)| *label > 0.0);
        }
        let model = learn(Task::Logistic, &examples, rng);
        let loss = |truth: f64, guess: f64| -truth * guess.ln() - (1.0 - truth) * (1.0 - guess).ln();
        let of_model = |(truth, features): &Example| loss(*truth, model.predict(features).unwrap());
        let (own, best) = (mean(&chances, of_model), mean(&chances, |(p, _)| loss(*p, *p)));
        assert!(own < 1.06 * best, "seed {seed}: {own} against {best}");
        assert!((model.error / mean(&examples, of_model) - 1.0).abs() < 0.15, "seed {seed}: {model:?}");
    }
}

#[test]
fn a_linear_regression_learns_the_gap_between_two_timestamps_and_bears_a_repeated_one() {
    let rng = &mut StdRng::seed_from_u64(0);
    let example = |_| {
        let (start, gap) = (rng.random_range(1.7e9..1.8e9), rng.random_range(60.0..300.0));
        (0.1 * gap, [start, start + gap, start].map(Value::Number).to_vec())
    };
    let examples: Vec<_> = (0..1000).map(example).collect();
    let model = learn(Task::Linear, &examples, rng);
    assert!(examples.iter().all(|(label, it)| (model.predict(it).unwrap() - label).abs() < 0.1), "{model:?}");
}

#[test]
fn one_wild_value_does_not_ruin_a_logistic_regression() {
    for (seed, place) in (0..6).zip([0, 1500, 2999].into_iter().cycle()) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let example = |_| {
            let number: f64 = rng.random_range(-2.0..2.0);
            (rng.random_bool(1.0 / (1.0 + (-3.0 * number).exp())).into(), vec![Value::Number(number)])
        };
        let mut examples: Vec<Example> = (0..3000).map(example).collect();
        examples[place] = (1.0, vec![Value::Number(1e6)]);
        let model = learn(Task::Logistic, &examples, rng);
        assert!((2.3..3.5).contains(&model.terms[0].weight), "seed {seed}: {model:?}");
    }
}

#[test]
fn k_means_finds_clusters_of_any_size_in_any_order() {
    for seed in 0..10 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let clusters = [(1.0, [0.0, 0.0], 3000), (2.0, [10.0, 9000.0], 500), (3.0, [20.0, 0.0], 100)];
        let mut labelled = Vec::new();
        for (number, [x, y], size) in clusters {
            let near = |_| [x + rng.random_range(-1.0..1.0), y + rng.random_range(-500.0..500.0)].map(Value::Number);
            labelled.extend((0..size).map(near).map(|features| (number, features.to_vec())));
        }
        if seed % 2 == 0 {
            labelled.shuffle(rng);
        }
        let examples: Vec<_> = labelled.iter().map(|(_, features)| (0.0, features.clone())).collect();
        let model = learn(Task::Clusters(3), &examples, rng);
        assert!(labelled.iter().all(|(number, features)| model.predict(features) == Ok(*number)), "{model:?}");
        let squared = |(number, features): &Example| {
            let gap = |(term, value): (&Term, &Value)| {
                let Value::Number(value) = value else { panic!("it has only numbers") };
                ((value - term.centers[*number as usize - 1]) / term.scale).powi(2)
            };
            model.terms.iter().zip(features).map(gap).sum()
        };
        assert!((model.error - mean(&labelled, squared).sqrt()).abs() < 1e-9, "{model:?}");
    }
}

#[test]
fn no_example_that_is_taken_spoils_a_model() {
    let extremes = [0.0, 1.0, 1e100, -1e100, 1e-160, 5e-324];
    for (seed, task) in (0..18).zip([Task::Linear, Task::Logistic, Task::Clusters(4)].into_iter().cycle()) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (numbers, kinds) = (&extremes[rng.random_range(0..6)..], *[1, 1, 400].choose(rng).unwrap());
        let count = *[1, 2, 600].choose(rng).unwrap();
        let example = |_| {
            let label = match task {
                Task::Linear => *numbers.choose(rng).unwrap(),
                Task::Logistic => rng.random_bool(seed as f64 % 2.0 / 2.0).into(),
                Task::Clusters(_) => 0.0,
            };
            (
                label,
                vec![
                    Value::Number(*numbers.choose(rng).unwrap()),
                    Value::Category(rng.random_range(0..kinds).to_string()),
                ],
            )
        };
        let examples: Vec<_> = (0..count).map(example).collect();
        let model = learn(task, &examples, rng);
        assert!(model.error.is_finite() && model.terms.len() <= 256, "{model:?}");
        assert!(examples.iter().all(|(_, features)| model.predict(features).unwrap().is_finite()), "{model:?}");
    }
}

#[test]
fn a_bad_example_is_refused_with_its_fault() {
    let good = || Value::Number(1.0);
    let model = Summary::of(Task::Linear, Some(1.0), vec![good(), good()]).unwrap().model(&[]);
    for (value, fault) in [
        (Value::Missing, "feature 2 is missing"),
        (Value::Number(f64::NAN), "feature 2 is NaN"),
        (Value::Number(f64::NEG_INFINITY), "feature 2 is infinite"),
        (Value::Number(-1e101), "feature 2 is beyond 1e100"),
        (Value::Category("x".repeat(257)), "feature 2 has over 256 bytes"),
    ] {
        assert_eq!(model.predict(&[good(), value.clone()]).unwrap_err().to_string(), fault);
        assert_eq!(Summary::of(Task::Linear, Some(1.0), vec![good(), value]).unwrap_err().to_string(), fault);
    }
    for (label, fault) in [(None, "the label is missing"), (Some(f64::NAN), "the label is NaN")] {
        assert_eq!(Summary::of(Task::Linear, label, vec![good()]).unwrap_err().to_string(), fault);
    }
    assert_eq!(model.predict(&[good()]).unwrap_err().to_string(), "the model has 2 features, not 1");
    let mistyped = model.predict(&[good(), Value::Category("1".into())]);
    assert_eq!(mistyped.unwrap_err().to_string(), "the model has learned feature 2 as a number");
}
