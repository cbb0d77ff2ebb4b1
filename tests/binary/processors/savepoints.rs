//! Taking savepoints, starting from them, and carrying them in folders.

use std::fs;
use std::ops::Range;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use super::{dev_with_site, site_on, take_savepoint};
use crate::support::clicks::{
    Click, PARTITIONS, Window, assert_exactly_once, closing, ids, ids_in, send, sharded, sorted, totals, totals_of,
    traffic, view_totals, windows, windows_in, with_topics_of,
};
use crate::support::process::{Process, Server, trift};
use crate::support::visitors::Visitors;
use crate::support::{eventually, eventually_equal};

/// Checks a job that started from a savepoint, which was taken somewhere `between` two of the clicks. The closing
/// clicks must have been sent. Gives what the job wrote.
#[track_caller]
pub(super) fn assert_goes_on_from(
    node: &Server,
    job: &str,
    clicks: &[Click],
    between: Range<usize>,
) -> (Vec<u64>, Vec<Window>) {
    let all = [clicks, &closing(clicks)].concat();
    assert_eq!(totals_of(node, job, "fresh=true"), totals(&all));

    let partition = |id: u64| id % PARTITIONS as u64;
    let copied = eventually("each partition is copied once, from the savepoint on", || {
        let copied = ids_in(node, &format!("{job}-copies"));
        let is_due = |&id: &u64| {
            let first = copied.iter().find(|&&first| partition(first) == partition(id));
            id >= between.end as u64 || (id >= between.start as u64 && first.is_some_and(|&first| id >= first))
        };
        let due: Vec<_> = ids(&all).into_iter().filter(is_due).collect();
        if copied == due { Ok(copied) } else { Err(format!("{copied:?}")) }
    });

    let (whole, still_open) = (windows(clicks), windows(&clicks[between.end..]));
    let written = eventually("the windows that were open are written", || {
        let written = windows_in(node, &format!("{job}-per-minute"));
        let is_written = |open: &Window| written.iter().any(|window| (&window.0, &window.1) == (&open.0, &open.1));
        if still_open.iter().all(is_written) { Ok(written) } else { Err(format!("{written:?}")) }
    });
    let due: Vec<_> = whole.into_iter().filter(|window| written.contains(window)).collect();
    assert_eq!(written, due, "a window is repeated, or has a wrong count");
    (copied, written)
}

#[test]
fn a_savepoint_under_traffic_starts_an_exact_copy_and_puts_the_job_back() {
    let (broker, [first, second]) = site_on(3);
    let visitors = Visitors::start(&broker.kafka);
    let before = visitors.await_a_window().len();
    view_totals(&first, "fresh=true");
    take_savepoint(&second, "monday");
    let between = before..visitors.await_a_window().len();
    first.http.request("PUT", "/v1/savepoints/monday?job=site").expect(409);

    // Its own script would write to the job's topics a second time.
    first.http.put_job("trial?savepoint=monday", "").expect(409);
    first.http.get("/v1/jobs/trial").expect(404);
    first.http.put_job("trial?savepoint=monday", &with_topics_of("trial", &sharded(2))).expect(201);
    let clicks = visitors.finish();
    assert_exactly_once(&first, &clicks);
    let (copied, written) = assert_goes_on_from(&second, "trial", &clicks, between);
    assert_eq!(second.http.job("trial")["shards"], 2);

    first.http.put_job("site?savepoint=monday", "").expect(409);
    first.http.put_job("site?savepoint=monday&replace=true", "").expect(200);
    let all = [clicks.as_slice(), &closing(&clicks)].concat();
    assert_eq!(view_totals(&second, "fresh=true"), totals(&all));
    let (copies, per_minute) = (sorted([ids(&all), copied].concat()), sorted([windows(&clicks), written].concat()));
    eventually_equal("only the later clicks are copied again", &copies, || ids_in(&first, "copies"));
    eventually_equal("only the later windows are written again", &per_minute, || windows_in(&first, "per-minute"));

    first.http.request("DELETE", "/v1/savepoints/monday").expect(204);
    assert_eq!(second.http.get("/v1/savepoints").expect(200).json(), json!({"savepoints": []}));
    eventually_equal("only the two jobs have changelogs", &2, || {
        broker.kafka.topics().iter().filter(|topic| topic.ends_with(".changelog")).count()
    });
}

fn transfer(verb: &str, name: &str, folder: &Path, server: &Server) -> Process {
    Process::spawn(trift(&["savepoint", verb, name]).arg(folder).args(["--brokers", &server.kafka.address]))
}

#[test]
fn a_savepoint_outlives_its_job_and_travels_in_a_folder_unless_that_is_damaged() {
    let dev = dev_with_site(2);
    let clicks = traffic(4_000, 50);
    let (before, after) = clicks.split_at(1_500);
    send(&dev, before);
    view_totals(&dev, "fresh=true");
    take_savepoint(&dev, "monday");
    dev.http.delete_job("site").expect(204);

    let home = TempDir::new().unwrap();
    let folder = home.path().join("monday");
    transfer("export", "sunday", &folder, &dev).expect_failure(&["no savepoint `sunday`"]);
    transfer("export", "monday", &folder, &dev).expect_success();
    transfer("export", "monday", &folder, &dev).expect_failure(&["not empty"]);
    transfer("import", "monday", &folder, &dev).expect_failure(&["exists"]);
    dev.http.request("DELETE", "/v1/savepoints/monday").expect(204);

    for name in ["part-0-shard-1.state", "savepoint.json"] {
        let (file, whole) = (folder.join(name), fs::read(folder.join(name)).unwrap());
        let mut flipped = whole.clone();
        *flipped.last_mut().unwrap() ^= 1;
        for damaged in [&flipped, &whole[..whole.len() / 2]] {
            fs::write(&file, damaged).unwrap();
            transfer("import", "back", &folder, &dev).expect_failure(&[name, "damaged"]);
        }
        fs::remove_file(&file).unwrap();
        transfer("import", "back", &folder, &dev).expect_failure(&[name]);
        fs::write(&file, whole).unwrap();
    }
    let manifest = fs::read_to_string(folder.join("savepoint.json")).unwrap();
    for (from, to, complaint) in [
        (r#""dead_letters": 0"#, r#""dead_letters": 1"#, "checksum"),
        (r#""format": "#, r#""format": 9"#, "a later release"),
    ] {
        fs::write(folder.join("savepoint.json"), manifest.replace(from, to)).unwrap();
        transfer("import", "back", &folder, &dev).expect_failure(&["savepoint.json", complaint]);
    }
    fs::write(folder.join("savepoint.json"), manifest).unwrap();
    assert_eq!(dev.http.get("/v1/savepoints").expect(200).json(), json!({"savepoints": []}));

    // The job wrote nothing after the savepoint, so nothing is repeated.
    transfer("import", "back", &folder, &dev).expect_success();
    dev.http.put_job("site?savepoint=back&replace=true", "").expect(201);
    send(&dev, after);
    assert_exactly_once(&dev, &clicks);

    let elsewhere = Server::dev(&[]);
    elsewhere.kafka.create_topic("clicks", PARTITIONS);
    send(&elsewhere, after);
    transfer("import", "moved", &folder, &elsewhere).expect_success();
    elsewhere.http.put_job("site?savepoint=moved&replace=true", "").expect(201);
    elsewhere.http.await_failure("site", &["clicks", "replay"]);
    elsewhere.http.order("site", "replay?from_offset=earliest&keep_state=true");
    elsewhere.http.await_settled("site");
    send(&elsewhere, &closing(&clicks));
    assert_eq!(view_totals(&elsewhere, "fresh=true"), totals(&[clicks.as_slice(), &closing(&clicks)].concat()));
    eventually_equal("the open window has come along", &windows(&clicks), || windows_in(&elsewhere, "per-minute"));
}

#[test]
fn wrong_requests_for_savepoints_are_refused() {
    let dev = dev_with_site(2);
    for (method, path, status) in [
        ("PUT", "/v1/savepoints/monday", 400),
        ("PUT", "/v1/savepoints/monday?job=site&wait=true", 400),
        ("PUT", "/v1/savepoints/a%20b?job=site", 400),
        ("PUT", "/v1/savepoints/monday?job=absent", 404),
        ("PUT", "/v1/jobs/trial?savepoint=absent", 404),
        ("GET", "/v1/savepoints/monday", 404),
        ("DELETE", "/v1/savepoints/monday", 404),
    ] {
        dev.http.request(method, path).expect(status);
    }
}
