use std::collections::BTreeMap;

use rand::prelude::*;

use super::*;

fn numbers(job: &Job, topic: &str) -> Stream<i64> {
    job.source(Connector::topic(topic))
}

#[test]
fn tables_equal_a_model_across_restarts() {
    for seed in 0..5 {
        let (job, rng) = (Job::new("job"), &mut StdRng::seed_from_u64(seed));
        let all = numbers(&job, "left").union(numbers(&job, "right").map(|it| -it)).filter(|it| *it != 13);
        let keyed = all.key_by(|number| number.rem_euclid(5));
        keyed.clone().count().view("counts");
        keyed.clone().aggregate::<Sum>().view("sums");
        keyed.clone().reduce(|_, later| later).view("latest");
        keyed.update(Vec::push).view("lists");
        let (mut driver, mut model) = (TestDriver::new(&job).unwrap(), BTreeMap::<i64, Vec<i64>>::new());
        for _ in 0..12 {
            let (topic, sign) = *[("left", 1), ("right", -1)].choose(rng).unwrap();
            let sent: Vec<i64> = (0..rng.random_range(0..20)).map(|_| rng.random_range(-20..20)).collect();
            let kept = sent.iter().map(|it| it * sign).filter(|it| *it != 13);
            kept.for_each(|it| model.entry(it.rem_euclid(5)).or_default().push(it));
            driver.send(topic, sent).unwrap();
            if rng.random_bool(0.3) {
                driver.restart(&job).unwrap();
            }
            let each = |of: fn(&Vec<i64>) -> i64| model.iter().map(|(key, all)| (*key, of(all))).collect::<Vec<_>>();
            assert_eq!(driver.view("counts"), Ok(each(|all| all.len() as i64)));
            assert_eq!(driver.view("sums"), Ok(each(|all| all.iter().sum())));
            assert_eq!(driver.view("latest"), Ok(each(|all| all[all.len() - 1])));
            assert_eq!(driver.view("lists"), Ok(Vec::from_iter(model.clone())));
        }
        assert_eq!(driver.dead_letters(), []);
    }
}

#[test]
fn a_panic_costs_its_record_and_leaves_nothing_of_it() {
    let job = Job::new("job");
    numbers(&job, "in").flat_map(|it| [it, it + 1]).key_by(|_| true).aggregate::<Sum>().view("sums");
    let add = |sum: &mut i64, number| {
        *sum += number;
        assert_ne!(number, 2, "no twos");
    };
    numbers(&job, "in").key_by(|_| true).update(add).view("slates");
    let mut driver = TestDriver::new(&job).unwrap();
    driver.send("in", [1_i64, 12, 2]).unwrap();
    assert_eq!(driver.view("sums"), Ok(vec![(true, 1 + 2 + 2 + 3)]));
    assert_eq!(driver.view("slates"), Ok(vec![(true, 1 + 12)]));
    let reasons = reasons(&mut driver);
    assert!(
        matches!(&reasons[..], [one, two] if one.contains("unlucky") && two.contains("no twos") && two.contains("streams.rs")),
        "{reasons:?}"
    );
}

#[test]
fn what_is_too_large_or_never_ends_is_a_dead_letter() {
    let job = Job::new("job");
    numbers(&job, "keys").flat_map(|len| [1, len]).key_by(|len| "x".repeat(*len as usize)).count().view("counts");
    numbers(&job, "values").map(|len| "x".repeat(len as usize)).view("values");
    numbers(&job, "endless").flat_map(std::iter::repeat).key_by(|_| true).count().view("endless");
    let mut driver = TestDriver::new(&job).unwrap();
    driver.send("keys", [1_i64 << 20, 1]).unwrap();
    driver.send("values", [1_i64 << 25, 1]).unwrap();
    driver.send("endless", [1_i64]).unwrap();
    assert_eq!(driver.view("counts"), Ok(vec![("x".to_owned(), 2)]));
    assert_eq!(driver.view("values"), Ok(vec!["x".to_owned()]));
    let reasons = reasons(&mut driver);
    let expected = ["its key has", "over the limit", "more than 10000000 values"];
    assert!(reasons.len() == 3 && reasons.iter().zip(expected).all(|(it, part)| it.contains(part)), "{reasons:?}");
}

#[test]
fn streams_and_tables_pass_through_sql_and_back() {
    let job = Job::new("job");
    job.source::<Event>(Connector::topic("in").event_time("value2", ms(0))).to_table("events");
    let windows = "SELECT SUM(value1) AS total, window_time
        FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(rowtime), INTERVAL '1' SECOND)) GROUP BY window_start, window_end, window_time";
    let seconds = job.timed_query::<(i64, Timestamp)>(windows, "window_time").key_by(|_| true);
    seconds
        .window(Windows::tumbling(ms(2000)))
        .apply(|all| Vec::from_iter(all.iter().map(|it| it.0)))
        .map(|it| it.value)
        .view("pairs");
    let counts = events(&job, "in", 0).count();
    counts.to_table("counts");
    counts.stream().sink(Connector::topic("updates"));
    counts.sink(Connector::topic("upserts"));
    job.changes::<i64>("SELECT SUM(`count`) FROM counts HAVING COUNT(*) > 0").sink(Connector::topic("changes"));

    let mut driver = TestDriver::new(&job).unwrap();
    driver.send("in", [(1_u8, 5_i64, Timestamp(0)), (1, 6, Timestamp(999)), (2, 7, Timestamp(1000))]).unwrap();
    driver.send("in", [(1_u8, 8_i64, Timestamp(2000))]).unwrap();
    assert_eq!(driver.view("pairs"), Ok(vec![vec![11, 7]]));
    assert_eq!(driver.output("updates"), Ok(vec![(1, 2), (2, 1), (1, 3)]));
    assert_eq!(driver.output("upserts").map(sorted), Ok(vec![(1, 2), (1, 3), (2, 1)]));
    assert_eq!(driver.output("changes"), Ok(vec![Change::Insert(3), Change::Retract(3), Change::Insert(4)]));
}

#[test]
fn names_that_look_like_sql_stay_names() {
    let (job, name) = (Job::new("job"), "a`; DROP 'b' -- ");
    job.source::<i64>(Connector::files(name)).key_by(|it| *it).named(name).count().view("counts");
    let mut driver = TestDriver::new(&job).unwrap();
    driver.send(name, [7_i64]).unwrap();
    assert_eq!(driver.view("counts"), Ok(vec![(7, 1)]));
}

#[test]
fn mistakes_are_refused_by_name() {
    const ASIDE: SideOutput<i64> = SideOutput::new("aside");
    assert_refused(|job| numbers(job, "in").side_output(&ASIDE).view("v"), "must be taken from a process");
    assert_refused(|job| numbers(job, "in").union(numbers(&Job::new("other"), "in")).view("v"), "`other`");
    assert_refused(|job| job.source::<i64>(Connector::topic("in").event_time("at", ms(0))).view("v"), "no field `at`");
    assert_refused(|job| job.query::<i64>("SELECT x FROM nowhere").view("v"), "nowhere");
    assert_refused(|job| drop(numbers(job, "in")), "no output");
    let twice = |job: &Job| ["a", "b"].into_iter().for_each(|view| events(job, "in", 0).named("n").count().view(view));
    assert_refused(twice, "given to two steps");
    let updating = |job: &Job| {
        events(job, "in", 0).count().to_table("counts");
        job.query::<(u8, u64)>("SELECT * FROM counts").view("v");
    };
    assert_refused(updating, "read it as changes");
}
