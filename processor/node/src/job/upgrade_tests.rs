use trift_api::{Connector, Job, Keyed, Program};

use super::edit::{Base, Fate, edit};
use crate::admission;
use crate::catalog::JobRecord;

type Build<'a> = &'a dyn Fn(&Job);

fn words(job: &Job) -> Keyed<String, String> {
    job.source(Connector::topic("words")).key_by(String::clone)
}

/// The job after a deployment, and the statements that are not simply kept, each with whether it takes `--replace`.
fn deploy(record: &JobRecord, build: impl Fn(&Job)) -> (JobRecord, Vec<(String, Fate, bool)>) {
    let job = Job::new("job");
    build(&job);
    let sql = Program::new(&[job]).unwrap().jobs.remove(0).1;
    let (base, plan) = (Base { record: record.clone(), is_past: false }, admission::plan(&sql).unwrap());
    let (job, statements) = edit(base, (&sql, &plan), |_| Ok(true)).unwrap();
    (
        job,
        statements
            .into_iter()
            .filter(|it| it.fate != Fate::Kept)
            .map(|it| (it.name, it.fate, it.harm.is_some()))
            .collect(),
    )
}

fn first(build: impl Fn(&Job)) -> JobRecord {
    deploy(&JobRecord { shards: 1, ..Default::default() }, build).0
}

fn counts(job: &Job) {
    words(job).named("counts").count().view("counts");
}

fn with_more(job: &Job) {
    words(job).named("more").count().view("more");
    counts(job);
}

fn has_same_state(one: &JobRecord, other: &JobRecord) -> bool {
    one.parts[0].generation == other.parts[0].generation
}

#[test]
fn steps_come_and_go_around_a_named_one_but_a_dropped_one_does_not_find_its_remains() {
    let start = first(counts);
    let (grown, changes) = deploy(&start, with_more);
    assert_eq!(changes, ["operator step more", "view more"].map(|name| (name.to_owned(), Fate::New, false)));
    let (shrunk, changes) = deploy(&grown, counts);
    assert_eq!(changes, ["operator step more", "view more"].map(|name| (name.to_owned(), Fate::Dropped, true)));
    assert!(has_same_state(&start, &shrunk) && shrunk.parts[0].retired.len() == 2);
    assert!(!has_same_state(&shrunk, &deploy(&shrunk, with_more).0));
}

#[test]
fn state_that_might_be_misread_is_never_taken_over() {
    let unnamed = |job: &Job| words(job).count().view("all");
    let second_view = |job: &Job| {
        let table = words(job).named("counts").count();
        ["counts", "again"].into_iter().for_each(|view| table.view(view));
    };
    let other_reading = |job: &Job| {
        job.source::<Vec<u8>>(Connector::topic("words")).view("bytes");
        counts(job);
    };
    let through_sql = |job: &Job, function: &str| {
        job.source::<i64>(Connector::topic("numbers")).to_table("t");
        job.changes::<i64>(&format!("SELECT {function}(`value`) FROM t")).sink(Connector::topic("out"));
    };
    let cases: [[Build<'_>; 2]; 5] = [
        [&counts, &other_reading],
        [&|job| through_sql(job, "MIN"), &|job| through_sql(job, "MAX")],
        [&unnamed, &|job| _ = (unnamed(job), counts(job))],
        [&counts, &|job| words(job).named("counts").update(|_: &mut u64, _| {}).view("counts")],
        [&counts, &second_view],
    ];
    for [before, after] in cases {
        let start = first(before);
        let (next, changes) = deploy(&start, after);
        assert!(!has_same_state(&start, &next) && changes.iter().any(|(_, _, is_harmful)| *is_harmful), "{changes:?}");
    }
}
