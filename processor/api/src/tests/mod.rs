//! Jobs as users write them, run by the test driver.

mod functions;
mod graphs;
mod joins;
mod learning;
mod process;
mod stored;
mod streams;
mod types;
mod windows;

use std::time::Duration;

use crate::*;

/// A key, a number and an event time.
type Event = (u8, i64, Timestamp);

fn ms(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

fn events(job: &Job, topic: &str, delay_ms: i64) -> Keyed<u8, i64> {
    let source = job.source::<Event>(Connector::topic(topic).event_time("value2", ms(delay_ms)));
    Keyed::new(source.map(|(key, number, _)| (key, number)))
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

fn reasons(driver: &mut TestDriver) -> Vec<String> {
    driver.dead_letters().into_iter().map(|letter| letter.reason).collect()
}

#[track_caller]
fn assert_refused(build: impl FnOnce(&Job), part: &str) {
    let job = Job::new("job");
    build(&job);
    let error = TestDriver::new(&job).err().expect("the job is refused").to_string();
    assert!(error.contains(part), "{error}");
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Sum(i64);

impl Aggregator for Sum {
    type Input = i64;
    type Output = i64;

    fn of(number: i64) -> Self {
        assert_ne!(number, 13, "unlucky");
        Self(number)
    }

    fn merge(&mut self, other: Self) {
        self.0 = self.0.checked_add(other.0).expect("too much");
    }

    fn result(&self) -> i64 {
        self.0
    }
}
