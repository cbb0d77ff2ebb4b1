//! Where a job is in its sources: pausing, replaying, added partitions and lost records.

use serde_json::json;

use super::{deploy_site, dev_with_site, site_on};
use crate::support::clicks::{
    Click, PARTITIONS, assert_exactly_once, click, ids, ids_in, send, sharded, totals, traffic, view_totals,
};
use crate::support::eventually_equal;
use crate::support::process::Server;

#[track_caller]
fn pause(server: &Server) {
    server.http.order("site", "pause");
    server.http.await_job("site", "status", "paused");
}

#[track_caller]
fn await_group_offsets(server: &Server, sum: i64) {
    eventually_equal("lag tools see the job's offsets", &Ok(sum), || server.kafka.committed("trift.site", "clicks"));
}

#[test]
fn a_paused_job_reads_nothing_even_after_a_restart_and_shows_its_lag() {
    let (broker, [mut node]) = site_on(2);
    let clicks = traffic(4_000, 50);
    let (before, after) = clicks.split_at(1_000);
    send(&broker, before);
    view_totals(&node, "fresh=true");
    pause(&node);
    send(&broker, after);
    node.http.await_job("site", "lag", after.len());
    await_group_offsets(&broker, 1_000);

    node.process.kill();
    node.start_again(&[]);
    node.http.await_job("site", "status", "paused");
    node.http.await_job("site", "lag", after.len());
    assert_eq!(view_totals(&node, ""), totals(before));
    assert_eq!(ids_in(&node, "copies"), ids(before));

    node.http.order("site", "resume");
    await_group_offsets(&broker, 4_000);
    assert_exactly_once(&node, &clicks);
    node.http.await_job("site", "lag", 0);
}

#[test]
fn a_replay_starts_at_a_time_or_at_offsets_with_or_without_the_state() {
    const NEW_YEAR_MS: i64 = 1_767_225_600_000;
    let dev = Server::dev(&[]);
    dev.kafka.create_topic_with("clicks", PARTITIONS, &[("retention.ms", "-1")]);
    dev.http.deploy("site", &sharded(2));
    let (clicks, mut writer) = (traffic(300, 20), dev.kafka.writer("clicks"));
    for click in &clicks {
        writer.timestamp_ms = Some(NEW_YEAR_MS + 1_000 * click.id as i64);
        click.queue_on(&mut writer);
    }
    writer.finish();
    assert_eq!(view_totals(&dev, "fresh=true"), totals(&clicks));

    let by_partition = clicks.iter().filter(|click| click.id / 3 >= [42, 0, 100][click.id as usize % 3]);
    let (mut counted, mut copied) = (Vec::new(), clicks.clone());
    for (query, read) in [
        ("from_time=2026-01-01T00:02:00Z", clicks[120..].to_vec()),
        ("from_offset=0:42,2:100", by_partition.cloned().collect()),
        ("from_offset=90&keep_state=true", clicks[270..].to_vec()),
        ("from_offset=latest", Vec::new()),
        ("from_offset=earliest", clicks.clone()),
    ] {
        dev.http.order("site", &format!("replay?{query}"));
        dev.http.await_settled("site");
        if !query.contains("keep_state") {
            counted.clear();
        }
        counted.extend_from_slice(&read);
        copied.extend_from_slice(&read);
        assert_eq!(view_totals(&dev, "fresh=true"), totals(&counted), "{query}");
        eventually_equal(query, &ids(&copied), || ids_in(&dev, "copies"));
    }
}

#[test]
fn added_partitions_are_read_from_their_start() {
    let broker = Server::broker(&[]);
    let node = Server::processor(&broker);
    broker.kafka.create_topic("clicks", PARTITIONS);
    // Even by a job that began at the end of the others.
    let from_latest = "'topic' = 'clicks', 'scan.startup.mode' = 'latest-offset'";
    node.http.deploy("site", &sharded(2).replace("'topic' = 'clicks'", from_latest));
    let clicks = traffic(600, 20);
    send(&broker, &clicks[..300]);
    assert_eq!(view_totals(&node, "fresh=true"), totals(&clicks[..300]));

    broker.kafka.grow_topic("clicks", 5);
    let mut writer = broker.kafka.writer("clicks");
    for click in &clicks[300..] {
        writer.queue((click.id % 5) as i32, None, Some(click.json().as_bytes()));
    }
    writer.finish();
    assert_eq!(view_totals(&node, "fresh=true"), totals(&clicks));
    eventually_equal("each click is copied once", &ids(&clicks), || ids_in(&node, "copies"));
    await_group_offsets(&broker, 600);
}

/// Has the job read 10 clicks of each partition, and loses the next 20 of partition 1 between `halt` and `go_on`.
fn lose_input(halt: impl Fn(&mut Server), go_on: impl Fn(&mut Server)) {
    let (broker, [mut node]) = site_on(2);
    let clicks = traffic(300, 20);
    send(&broker, &clicks[..30]);
    view_totals(&node, "fresh=true");
    halt(&mut node);
    send(&broker, &clicks[30..]);
    broker.kafka.delete_records("clicks", 1, 30);
    go_on(&mut node);

    node.http.await_failure("site", &["`clicks` at offset 10", "skip_lost_input"]);
    node.http.order("site", "resume");
    node.http.await_failure("site", &["skip_lost_input"]);
    node.http.order("site", "resume?skip_lost_input=true");
    node.http.await_settled("site");
    let is_lost = |click: &Click| click.id % 3 == 1 && (30..90).contains(&click.id);
    let left: Vec<_> = clicks.into_iter().filter(|click| !is_lost(click)).collect();
    assert_eq!(view_totals(&node, "fresh=true"), totals(&left));
    eventually_equal("what is left is copied once", &ids(&left), || ids_in(&node, "copies"));

    // The permission was for that loss, and not for the next.
    node.process.kill();
    send(&broker, &[click(301, "home", 10)]);
    broker.kafka.delete_records("clicks", 1, 101);
    node.start_again(&[]);
    node.http.await_failure("site", &["`clicks` at offset 100"]);
}

#[test]
fn input_lost_while_down_is_reported_until_it_is_skipped() {
    lose_input(|node| node.process.kill(), |node| node.start_again(&[]));
}

#[test]
fn input_lost_while_paused_is_reported_until_it_is_skipped() {
    // The restart drops whatever the paused job has fetched ahead, which would not be lost.
    let go_on = |node: &mut Server| {
        node.process.stop_with("TERM");
        node.start_again(&[]);
        node.http.order("site", "resume");
    };
    lose_input(|node| pause(node), go_on);
}

#[test]
fn input_lost_beyond_what_a_paused_job_has_fetched_ahead_is_reported() {
    let dev = Server::dev(&["--memory-mib", "16"]);
    deploy_site(&dev, 2);
    pause(&dev);
    // They take 10 MB, several times what a shard may fetch ahead.
    let clicks = traffic(1_000, 20);
    dev.kafka.send("clicks", clicks.iter().map(|click| click.json() + &" ".repeat(10_000)));
    dev.kafka.delete_records("clicks", 0, 950);
    dev.http.order("site", "resume");
    dev.http.await_failure("site", &["`clicks`", "skip_lost_input"]);

    dev.http.order("site", "resume?skip_lost_input=true");
    dev.http.await_settled("site");
    let seen = view_totals(&dev, "fresh=true");
    let fetched_ahead = seen.values().sum::<u64>() as usize - 50;
    let read = [&clicks[..fetched_ahead], &clicks[950..]].concat();
    assert_eq!(seen, totals(&read));
    eventually_equal("what was read is copied once", &ids(&read), || ids_in(&dev, "copies"));
}

#[test]
fn wrong_orders_are_refused_and_change_nothing() {
    let dev = dev_with_site(2);
    let clicks = traffic(30, 5);
    send(&dev, &clicks);
    for order in [
        "pause?now=true",
        "resume?skip_lost_input=perhaps",
        "rescale",
        "rescale?shards=0",
        "rescale?shards=257",
        "rescale?shards=many",
        "replay",
        "replay?from_time=yesterday",
        "replay?from_time=2026-01-01T00:00:00Z&from_offset=0",
        "replay?from_offset=-1",
        "replay?from_offset=11",
        "replay?from_offset=3:0",
        "replay?from_offset=0:1,",
        "replay?from_offset=0&keep_state=perhaps",
    ] {
        let reply = dev.http.request("POST", &format!("/v1/jobs/site/{order}"));
        assert_eq!(reply.status, 400, "{order}: {reply:?}");
    }
    for order in ["pause", "resume", "rescale?shards=2", "replay?from_offset=0"] {
        dev.http.request("POST", &format!("/v1/jobs/absent/{order}")).expect(404);
    }
    for query in ["fresh=true&stale=true", "follow=true&stale=true", "prefix.clicks=1", "from.clicks=x", "to.absent=1"]
    {
        dev.http.get(&format!("/v1/jobs/site/views/totals?{query}")).expect(400);
    }
    for query in ["dry_run=perhaps", "force=true"] {
        dev.http.put_job(&format!("site?{query}"), &sharded(3)).expect(400);
    }
    let job = dev.http.job("site");
    assert_eq!((&job["shards"], &job["pending"]), (&json!(2), &json!([])));
    assert_exactly_once(&dev, &clicks);
}

#[test]
fn rows_read_again_with_the_state_kept_rank_after_those_read_before() {
    let dev = Server::dev(&[]);
    let newest = "CREATE TABLE words (word STRING, arrived AS PROCTIME())
        WITH ('connector' = 'kafka', 'topic' = 'words', 'format' = 'raw');
        CREATE MATERIALIZED VIEW newest AS SELECT word, place FROM (
          SELECT *, ROW_NUMBER() OVER (ORDER BY arrived DESC) AS place FROM words) WHERE place <= 2;";
    dev.http.deploy("words", newest);
    dev.kafka.send("words", ["a", "b", "c", "d"]);
    let places = || {
        let mut rows = dev.http.rows("words", "newest", "fresh=true");
        rows.sort_by_key(|row| row["place"].as_i64());
        rows.iter().map(|row| row["word"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(places(), ["d", "c"]);
    dev.http.order("words", "replay?from_offset=3&keep_state=true");
    dev.http.await_settled("words");
    assert_eq!(places(), ["d", "d"]);
    dev.kafka.send("words", ["e"]);
    assert_eq!(places(), ["e", "d"]);
}
