//! Training and scoring, from Rust and from SQL.

use super::stored::assert_goes_on;
use super::*;

/// A number, a category and a label.
type Example = (Option<f64>, Option<String>, Option<f64>);

const TRAINED: [&str; 3] = [
    "TRAIN_LINEAR_REGRESSION(label, amount, kind)",
    "TRAIN_LOGISTIC_REGRESSION(label > 30, amount, kind)",
    "TRAIN_K_MEANS(3, amount, kind)",
];

fn features() -> Features<Example> {
    Features::new().number("amount", |it: &Example| it.0).category("kind", |it| it.1.clone())
}

fn examples(numbers: std::ops::Range<u32>) -> Vec<Example> {
    let example = |number: u32| {
        let (amount, kind) = (f64::from(number * 37 % 101) / 4.0, number % 3);
        (Some(amount), Some(format!("k{kind}")), Some(2.0 * amount + f64::from(5 * kind + number % 7)))
    };
    numbers.map(example).collect()
}

/// It has the views `sql0` to `sql2` and `rust0` to `rust2`.
fn training() -> Job {
    let job = Job::new("job");
    let source = job.source::<Example>(Connector::topic("in"));
    source.clone().to_table("given");
    job.sql("CREATE VIEW t (amount, kind, label) AS SELECT * FROM given");
    for (place, call) in TRAINED.iter().enumerate() {
        job.sql(&format!("CREATE MATERIALIZED VIEW sql{place} AS SELECT {call} AS model FROM t"));
    }
    let all = |name| source.clone().key_by(|_| 0).named(name);
    all("linear").linear_regression(&features(), |it| it.2).view("rust0");
    all("logistic").logistic_regression(&features(), |it| it.2.map(|label| label > 30.0)).view("rust1");
    all("clusters").k_means(&features(), 3).view("rust2");
    job
}

fn models(driver: &TestDriver) -> [Vec<Model>; 2] {
    let in_sql = (0..3).flat_map(|place| driver.view::<(Model,)>(&format!("sql{place}")).unwrap()).map(|it| it.0);
    [in_sql.collect(), (0..3).flat_map(|place| driver.view(&format!("rust{place}")).unwrap()).collect()]
}

#[test]
fn sql_and_rust_learn_the_same_and_a_bad_example_is_only_a_dead_letter() {
    let (job, good) = (training(), examples(0..60));
    let [mut clean, mut dirty] = [(); 2].map(|()| TestDriver::new(&job).unwrap());
    let bad = [(None, Some("k1")), (Some(f64::NAN), Some("k1")), (Some(f64::INFINITY), Some("new")), (Some(1.0), None)];
    for (run, (amount, kind)) in good.chunks(15).zip(bad) {
        clean.send("in", run.to_vec()).unwrap();
        dirty.send("in", [run, &[(amount, kind.map(String::from), Some(1.0))]].concat()).unwrap();
        dirty.restart(&job).unwrap();
    }
    let [in_sql, in_rust] = models(&dirty);
    assert_eq!([&in_sql, &in_rust], [&models(&clean)[0]; 2]);
    assert!(in_sql.len() == 3 && in_sql.iter().all(|model| model.examples == 60 && model.terms[0].name == "amount"));
    let letters = reasons(&mut dirty);
    for fault in ["feature 1 is missing", "feature 1 is NaN", "feature 1 is infinite", "feature 2 is missing"] {
        assert_eq!(letters.iter().filter(|reason| reason.contains(fault)).count(), 6, "{letters:?}");
    }
    dirty.send("in", [(Some(1.0), Some("k1".to_owned()), None::<f64>)]).unwrap();
    assert_eq!(reasons(&mut dirty).iter().filter(|reason| reason.contains("the label is missing")).count(), 4);
}

#[test]
fn sql_scores_as_rust_does() {
    let job = training();
    for place in 0..3 {
        job.sql(&format!(
            "CREATE MATERIALIZED VIEW scores{place} AS
             SELECT amount, kind, PREDICT(model, amount, kind) AS score FROM t, sql{place}"
        ));
    }
    let mut driver = TestDriver::new(&job).unwrap();
    examples(0..30).chunks(10).for_each(|run| driver.send("in", run.to_vec()).unwrap());
    for (place, model) in models(&driver)[0].iter().enumerate() {
        let scores: Vec<Example> = driver.view(&format!("scores{place}")).unwrap();
        assert!(scores.len() == 30 && scores.iter().all(|row| features().predict(model, row).ok() == row.2));
    }
}

#[test]
fn stored_models_go_on_and_are_fitted_to_the_same_bits() {
    let go_on = |driver: &mut TestDriver| {
        // SQL takes a stored model back by fitting it again, so this build must fit the very same.
        let stored = models(driver);
        driver.send("in", examples(12..20)).unwrap();
        (stored, models(driver))
    };
    assert_goes_on("models-1.txt", &training(), |driver| driver.send("in", examples(0..12)).unwrap(), go_on);
}

#[test]
fn a_call_that_cannot_learn_is_refused_by_name() {
    for (select, part) in [
        ("TRAIN_LINEAR_REGRESSION(label)", "a number as the label, and then from 1 to 128 features"),
        ("TRAIN_LINEAR_REGRESSION()", "a number as the label"),
        ("TRAIN_LOGISTIC_REGRESSION(label, amount)", "a BOOLEAN as the label"),
        ("TRAIN_K_MEANS(65, amount)", "a constant count of clusters up to 64"),
        ("TRAIN_K_MEANS(CAST(amount AS INT), amount)", "a constant count"),
        ("TRAIN_K_MEANS(2, ARRAY[amount])", "a feature is a number, a BOOLEAN or a STRING"),
        ("PREDICT(label, amount)", "takes a model"),
        ("PREDIKT(label, amount)", "PREDICT"),
    ] {
        let job = training();
        job.sql(&format!("CREATE MATERIALIZED VIEW v AS SELECT {select} AS it FROM t"));
        let error = TestDriver::new(&job).err().expect(select).to_string();
        assert!(error.contains(part), "{error}");
    }
    let without_features =
        |job: &Job| job.source::<u8>(Connector::topic("in")).key_by(|_| 0).k_means(&Features::new(), 2);
    assert_refused(|job| without_features(job).view("v"), "from 1 to 128 features");
}

#[test]
fn a_program_s_own_function_hides_a_built_in_one() {
    let job = Job::new("job");
    job.scalar_function("predict", |number: i64| number + 1);
    job.source::<i64>(Connector::topic("in")).to_table("t");
    job.sql("CREATE MATERIALIZED VIEW v AS SELECT PREDICT(`value`) AS it FROM t");
    let mut driver = TestDriver::new(&job).unwrap();
    driver.send("in", [1_i64]).unwrap();
    assert_eq!(driver.view("v"), Ok(vec![2]));
}
