use rand::prelude::*;

use super::*;

#[test]
fn joins_equal_a_model_and_the_bounded_one_frees_its_state() {
    for seed in 0..15 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let ([before, after], is_bounded) = ([0, 1].map(|_| rng.random_range(0..12)), seed % 3 > 0);
        let job = Job::new("job");
        let [left, right] = ["0", "1"].map(|topic| events(&job, topic, 10));
        if is_bounded { left.join_within(right, ms(before), ms(after)) } else { left.join(right) }.view("pairs");
        let (mut driver, mut sent) = (TestDriver::new(&job).unwrap(), [Vec::<Event>::new(), Vec::new()]);
        for number in 0..50 {
            let event = (rng.random_range(0..2), number, Timestamp(number + rng.random_range(0..10)));
            let side = rng.random_range(0..2);
            sent[side].push(event);
            driver.send(&side.to_string(), [event]).unwrap();
            if number == 25 {
                driver.restart(&job).unwrap();
            }
        }
        let all = sent[0].iter().flat_map(|left| sent[1].iter().map(move |right| (left, right)));
        let met = all.filter(|(left, right)| {
            left.0 == right.0 && (!is_bounded || (-before..=after).contains(&(right.2.0 - left.2.0)))
        });
        assert_eq!(driver.view("pairs"), Ok(Vec::from_iter(met.map(|(left, right)| (left.1, right.1)))), "seed {seed}");
        driver.advance_watermark(Timestamp(100)).unwrap();
        assert_eq!((driver.stored_entries(), driver.dead_letters()), (if is_bounded { 0 } else { 50 }, vec![]));
    }
}

#[test]
fn a_hot_key_s_pairs_are_spread_over_steps_and_none_is_lost() {
    let job = Job::new("job");
    events(&job, "0", 0).join(events(&job, "1", 0)).key_by(|_| true).count().stream().sink(Connector::topic("counts"));
    let mut driver = TestDriver::new(&job).unwrap();
    ["0", "1"].into_iter().for_each(|topic| driver.send(topic, [(0_u8, 0_i64, Timestamp(0)); 200]).unwrap());
    let counts = driver.output::<(bool, u64)>("counts").unwrap();
    assert!(counts.len() > 1 && counts.last() == Some(&(true, 40_000)), "{counts:?}");
}
