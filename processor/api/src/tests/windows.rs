use std::collections::BTreeMap;

use rand::prelude::*;

use super::*;

const LATE: SideOutput<i64> = SideOutput::new("late");
const END: Timestamp = Timestamp(i64::MAX);

/// A key, the bounds, and the values in their order.
type Window = (u8, i64, i64, Vec<i64>);

fn job_of(windows: Windows, delay_ms: i64) -> (Job, TestDriver) {
    let job = Job::new("job");
    let results = events(&job, "in", delay_ms).window(windows).late_to(&LATE).apply(|all| all);
    results.side_output(&LATE).sink(Connector::topic("late"));
    results.map(|it| (it.key, it.start.0, it.end.0, it.value)).sink(Connector::topic("out"));
    let driver = TestDriver::new(&job).unwrap();
    (job, driver)
}

/// Each value is its own time.
fn send(driver: &mut TestDriver, times: &[i64]) -> Vec<Vec<i64>> {
    driver.send("in", times.iter().map(|&time| (0_u8, time, Timestamp(time)))).unwrap();
    values(driver)
}

fn values(driver: &mut TestDriver) -> Vec<Vec<i64>> {
    driver.output::<Window>("out").unwrap().into_iter().map(|window| window.3).collect()
}

fn run(job: &Job, driver: &mut TestDriver, input: &[Event], rng: &mut StdRng) -> Vec<Window> {
    for batch in input.chunks(rng.random_range(1..12)) {
        driver.send("in", batch.to_vec()).unwrap();
        if rng.random_bool(0.1) {
            driver.restart(job).unwrap();
        }
    }
    driver.advance_watermark(END).unwrap();
    assert_eq!((driver.stored_entries(), driver.dead_letters()), (0, vec![]));
    sorted(driver.output("out").unwrap())
}

fn disorderly(rng: &mut StdRng, step: i64) -> Vec<Event> {
    (0..60).map(|at| (rng.random_range(0..3), at, Timestamp(at * step - 50 + rng.random_range(0..30)))).collect()
}

#[test]
fn sliding_windows_and_their_late_values_equal_a_model() {
    for seed in 0..25 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let [size, slide, offset, delay] = [1..25, 1..25, 0..40, 0..15].map(|range| rng.random_range(range));
        let (job, mut driver) = job_of(Windows::sliding(ms(size), ms(slide)).offset(ms(offset)), delay);
        let (input, mut watermark) = (disorderly(rng, 2), i64::MIN);
        let (mut model, mut late) = (BTreeMap::<_, Vec<i64>>::new(), Vec::new());
        for &(key, number, Timestamp(time)) in &input {
            let starts: Vec<_> = (time - size + 1..=time).filter(|start| (start - offset) % slide == 0).collect();
            let open: Vec<_> = starts.iter().filter(|&start| start + size - 1 > watermark).collect();
            late.extend((open.is_empty() && !starts.is_empty()).then_some(number));
            open.into_iter().for_each(|start| model.entry((key, *start)).or_default().push(number));
            watermark = watermark.max(time - delay);
        }
        let expected: Vec<_> = model.into_iter().map(|((key, start), all)| (key, start, start + size, all)).collect();
        assert_eq!(run(&job, &mut driver, &input, rng), expected, "seed {seed}");
        assert_eq!(driver.output("late"), Ok(late), "seed {seed}");
    }
}

#[test]
fn sessions_equal_a_model() {
    for seed in 0..25 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (gap, input) = (rng.random_range(1..20), disorderly(rng, 3));
        let (job, mut driver) = job_of(Windows::session(ms(gap)), 40);
        let mut expected: Vec<Window> = Vec::new();
        for (key, time, number) in sorted(input.iter().map(|&(key, number, time)| (key, time.0, number)).collect()) {
            match expected.last_mut().filter(|last| last.0 == key && time <= last.2) {
                Some(last) => (last.2, last.3) = (time + gap, sorted([&last.3[..], &[number]].concat())),
                None => expected.push((key, time, time + gap, vec![number])),
            }
        }
        assert_eq!(run(&job, &mut driver, &input, rng), expected, "seed {seed}");
    }
}

#[test]
fn a_window_is_emitted_again_within_its_allowed_lateness() {
    let (_, driver) = &mut job_of(Windows::tumbling(ms(10)).allowed_lateness(ms(5)), 0);
    assert_eq!(send(driver, &[1, 12]), [[1]]);
    assert_eq!(send(driver, &[2, 3]), [[1, 2, 3]]);
    assert_eq!(send(driver, &[13, 4, 14, 5]), [[1, 2, 3, 4]]);
    assert_eq!(driver.output("late"), Ok(vec![5]));
}

#[test]
fn triggers_emit_early_and_purge() {
    let (_, driver) = &mut job_of(Windows::count(2), 0);
    assert_eq!(send(driver, &[5, 1, 2, 3, 4]), [[5, 1], [2, 3]]);
    driver.advance_watermark(END).unwrap();
    assert!(values(driver).is_empty());

    let early = Trigger::on_close().or(Trigger::count(3)).or(Trigger::after(ms(100)));
    let (_, driver) = &mut job_of(Windows::tumbling(ms(10)).trigger(early), 0);
    assert_eq!(send(driver, &[1, 2, 3, 4]), [[1, 2, 3]]);
    driver.advance_clock(ms(99)).unwrap();
    assert!(values(driver).is_empty());
    driver.advance_clock(ms(1)).unwrap();
    assert_eq!(values(driver), [[1, 2, 3, 4]]);
    assert_eq!(send(driver, &[5, 10]), [[1, 2, 3, 4, 5]]);

    let (_, driver) = &mut job_of(Windows::global().trigger(Trigger::count(1).or(Trigger::on_close()).purging()), 0);
    assert_eq!((send(driver, &[1]), driver.stored_entries()), (vec![vec![1]], 0));

    let (_, driver) = &mut job_of(Windows::global(), 0);
    assert!(send(driver, &[9, 1]).is_empty());
    driver.advance_watermark(END).unwrap();
    assert_eq!(driver.output("out"), Ok(vec![(0, 1, 10, vec![9, 1])]));
}

#[test]
fn windows_go_by_the_clock_or_by_when_a_record_was_written() {
    let (_, driver) = &mut job_of(Windows::tumbling(ms(100)).in_processing_time(), 0);
    send(driver, &[7000, 1]);
    driver.advance_clock(ms(99)).unwrap();
    send(driver, &[2]);
    driver.advance_clock(ms(1)).unwrap();
    assert_eq!(driver.output("out"), Ok(vec![(0, 0, 100, vec![7000, 1, 2])]));
    assert_eq!(driver.stored_entries(), 0);

    let job = Job::new("job");
    let keyed = job.source::<i64>(Connector::topic("in").ingestion_time()).key_by(|_| true);
    keyed
        .window(Windows::tumbling(ms(100)))
        .reduce(|sum, it| sum + it)
        .map(|it| it.value)
        .sink(Connector::topic("out"));
    let mut driver = TestDriver::new(&job).unwrap();
    for number in [1_i64, 2, 4] {
        driver.send("in", [number]).unwrap();
        driver.advance_clock(ms(60)).unwrap();
    }
    assert_eq!(driver.output("out"), Ok(vec![3]));
}

#[test]
fn a_failed_value_or_result_spoils_no_other() {
    let job = Job::new("job");
    events(&job, "in", 0).window(Windows::tumbling(ms(20))).aggregate::<Sum>().map(|it| it.value).view("sums");
    events(&job, "in", 0).window(Windows::count(1)).apply(|all| 60 / all[0]).map(|it| it.value).view("shares");
    let mut driver = TestDriver::new(&job).unwrap();
    driver.send("in", [0_i64, 13, 15, 30, 2].map(|time| (0_u8, time, Timestamp(time)))).unwrap();
    assert_eq!(driver.view("sums"), Ok(vec![15]));
    assert_eq!(driver.view("shares"), Ok(vec![2, 4, 4, 30]));
    assert_eq!(sorted(driver.dead_letters().iter().map(|letter| letter.is_late).collect()), [false, false, true]);
}

#[test]
fn windows_that_make_no_sense_are_refused() {
    for (windows, part) in [
        (Windows::tumbling(Duration::from_micros(9)), "a millisecond or more"),
        (Windows::sliding(ms(86_400_000), ms(1)), "more than 10000"),
        (Windows::count(0), "1 or more"),
        (Windows::session(ms(1)).offset(ms(1)), "an offset"),
        (Windows::global().allowed_lateness(ms(1)), "allowed lateness"),
        (Windows::session(ms(1)), "needs an event time"),
    ] {
        assert_refused(
            |job| job.source(Connector::topic("in")).key_by(String::clone).window(windows).count().view("v"),
            part,
        );
    }
}
