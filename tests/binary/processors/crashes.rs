//! A crash at each step of a commit, a restore, a savepoint and a rescale changes no result.

use super::savepoints::assert_goes_on_from;
use super::{await_savepoint, shards, site_on};
use crate::support::clicks::{
    Click, assert_exactly_once, ids_in, send, sharded, totals, totals_of, traffic, view_totals, windows_in,
    with_topics_of,
};
use crate::support::eventually_equal;
use crate::support::process::Server;
use crate::support::visitors::Visitors;

#[track_caller]
fn assert_like_a_clean_run(node: &Server, clicks: &[Click]) {
    assert_exactly_once(node, clicks);
    node.http.deploy("clean", &with_topics_of("clean", &sharded(2)));
    assert_eq!(totals_of(node, "clean", "fresh=true"), view_totals(node, ""));
    eventually_equal("the copies are alike", &ids_in(node, "copies"), || ids_in(node, "clean-copies"));
    eventually_equal("the windows are alike", &windows_in(node, "per-minute"), || windows_in(node, "clean-per-minute"));
    node.http.await_job("site", "dead_letters", 0);
}

#[test]
fn a_crash_at_each_step_of_a_commit() {
    let (broker, [mut node]) = site_on(2);
    let visitors = Visitors::start(&broker.kafka);
    node.process.kill();
    for point in ["computed", "output-sent", "changelog-sent", "committed", "applied"] {
        // A first commit holds a backlog of input, and later ones the shuffle's rows and the windows that they close.
        for times in [1, 4] {
            visitors.await_a_window();
            node.spawn_to_crash(point, times, &[]);
            node.process.expect_crash(point);
        }
    }
    node.start_again(&[]);
    assert_like_a_clean_run(&node, &visitors.finish());
}

#[test]
fn a_crash_at_each_step_of_a_restore() {
    // So little that half a restore reaches the disk.
    const MEMORY: &[&str] = &["--memory-mib", "16"];
    let (broker, [mut node]) = site_on(2);
    // Each shard's changelog then takes several reads of 4,096 records.
    let clicks = traffic(11_400, 100_000);
    let (first, rest) = clicks.split_at(10_000);
    send(&broker, first);
    assert_eq!(view_totals(&node, "fresh=true"), totals(first));
    node.process.kill();

    let crashes = [
        ("fenced", 1, false),
        ("fenced", 2, true),
        ("restoring", 1, true),
        ("restoring", 4, true),
        ("restoring", 1, false),
        ("restored", 1, true),
        ("restored", 2, false),
    ];
    for ((point, times, is_wiped), burst) in crashes.into_iter().zip(rest.chunks(200)) {
        send(&broker, burst);
        if is_wiped {
            node.wipe();
        }
        node.spawn_to_crash(point, times, MEMORY);
        node.process.expect_crash(point);
    }
    node.start_again(MEMORY);
    assert_like_a_clean_run(&node, &clicks);
}

/// Restarts the node, and has it crash while it carries out the request.
#[track_caller]
pub(super) fn crash_during(node: &mut Server, (method, path): (&str, &str), point: &str, times: u32) {
    node.process.stop_with("TERM");
    node.spawn_to_crash(point, times, &[]);
    node.wait_until_ready();
    // The crash usually takes the answer with it.
    if let Ok(reply) = node.http.try_request(method, path, "") {
        assert!(reply.status < 300, "{reply:?}");
    }
    node.process.expect_crash(point);
}

#[test]
fn a_crash_at_each_step_of_a_savepoint() {
    let (broker, [mut node]) = site_on(2);
    let visitors = Visitors::start(&broker.kafka);
    let taken = ["frozen", "copied"].map(|point| {
        let before = visitors.await_a_window().len();
        view_totals(&node, "fresh=true");
        crash_during(&mut node, ("PUT", &format!("/v1/savepoints/{point}?job=site")), point, 1);
        node.start_again(&[]);
        await_savepoint(&node, point);
        (point, before..visitors.await_a_window().len())
    });
    let clicks = visitors.finish();
    assert_exactly_once(&node, &clicks);
    for (name, between) in taken {
        node.http.put_job(&format!("{name}?savepoint={name}"), &with_topics_of(name, &sharded(2))).expect(201);
        assert_goes_on_from(&node, name, &clicks, between);
    }
}

#[test]
fn a_crash_at_each_step_of_a_rescale() {
    let (broker, [mut node]) = site_on(2);
    let visitors = Visitors::start(&broker.kafka);
    // A new shard commits its keys, and then its positions. With one shard it is certain which of them is struck.
    for (count, times) in [(1, 1), (3, 2), (1, 2)] {
        visitors.await_a_window();
        crash_during(&mut node, ("POST", &format!("/v1/jobs/site/rescale?shards={count}")), "seeding", times);
        node.start_again(&[]);
        assert_eq!(shards(&node.http.await_settled("site")).len(), count);
    }
    assert_like_a_clean_run(&node, &visitors.finish());
}
