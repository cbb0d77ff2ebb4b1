//! Any node answers for every shard.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{await_shared, deploy_site, site_on};
use crate::support::clicks::{Totals, send, totals, totals_in, traffic, view_totals};
use crate::support::http::percent_encoded;
use crate::support::process::{Server, write_file};

fn only(totals: &Totals, keep: impl Fn(&str, u64) -> bool) -> Vec<Value> {
    let kept = totals.iter().filter(|(page, clicks)| keep(page, **clicks));
    let rows: Vec<_> = kept.map(|(page, clicks)| json!({"page": page, "clicks": clicks})).collect();
    assert!(!rows.is_empty(), "an empty answer would prove little");
    rows
}

#[test]
fn each_of_three_nodes_answers_keys_pages_and_ranges_in_order() {
    let (broker, nodes) = site_on::<3>(4);
    await_shared(&nodes[0]);
    let clicks = traffic(2_000, 120);
    let expected = totals(&clicks);
    send(&broker, &clicks);

    for node in &nodes {
        let rows = |query| node.http.rows("site", "totals", query);
        assert_eq!(rows("fresh=true"), only(&expected, |_, _| true));
        assert_eq!(rows("limit=17"), only(&expected, |_, _| true));
        assert_eq!(rows("from.page=p3&to.page=p55&limit=9"), only(&expected, |page, _| ("p3".."p55").contains(&page)));
        assert_eq!(rows("from.page=p95"), only(&expected, |page, _| page >= "p95"));
        assert_eq!(rows("to.page=p100"), only(&expected, |page, _| page < "p100"));
        assert_eq!(rows("prefix.page=p11&limit=4"), only(&expected, |page, _| page.starts_with("p11")));
        assert_eq!(
            rows("prefix.page=p1&from.clicks=17&limit=5"),
            only(&expected, |page, n| page.starts_with("p1") && n >= 17)
        );
        assert!(rows("from.page=p5&to.page=p4").is_empty() && rows("prefix.page=q").is_empty());
        for row in only(&expected, |page, _| page.ends_with('7')) {
            let path = format!("/v1/jobs/site/views/totals/{}", row["page"].as_str().unwrap());
            assert_eq!(node.http.get(&path).expect(200).json(), row);
        }
        node.http.get("/v1/jobs/site/views/totals/unseen").expect(404);
    }

    // A load balancer may send each page's request to another node.
    let (mut rows, mut query) = (Vec::new(), String::new());
    for node in nodes.iter().cycle() {
        let page = node.http.get(&format!("/v1/jobs/site/views/totals?limit=25{query}")).expect(200).json();
        rows.extend(page["rows"].as_array().unwrap().iter().cloned());
        let Some(cursor) = page["next"].as_str() else { break };
        query = format!("&cursor={}", percent_encoded(cursor));
    }
    assert_eq!(rows, only(&expected, |_, _| true));

    let listed = nodes[2].http.get("/v1/nodes").expect(200).json();
    let listed = listed["nodes"].as_array().unwrap();
    assert_eq!((listed.len(), listed.iter().filter(|node| node["is_leader"] == true).count()), (3, 1));
}

/// Keeps a copy of the view from its events until that is `expected`. Gives false if the events end first.
fn follow_until(events: &mut impl Iterator<Item = (String, String)>, copy: &mut Totals, expected: &Totals) -> bool {
    while copy != expected {
        let (name, data) = events.next().expect("the last event is `end`");
        if name == "end" {
            return false;
        }
        if name != "ready" {
            let (page, clicks) = totals_in(&[serde_json::from_str(&data).unwrap()]).pop_first().unwrap();
            match (name.as_str(), copy.insert(page, clicks)) {
                ("row" | "insert", None) => {}
                ("update", Some(former)) if former < clicks => {}
                (_, former) => panic!("{name} {data} after {former:?}"),
            }
        }
    }
    true
}

#[test]
fn a_follower_hears_of_every_shard_and_is_told_when_one_is_lost() {
    let (broker, [node, mut other]) = site_on(4);
    await_shared(&node);
    let clicks = traffic(3_000, 200);
    let mut bursts = clicks.chunks(100);
    let mut sent = bursts.next().unwrap().to_vec();
    send(&broker, &sent);

    // A shard may move at any time, and the client then starts afresh.
    let mut events = loop {
        assert_eq!(view_totals(&node, "fresh=true"), totals(&sent));
        let (mut events, mut copy) = (node.http.events("/v1/jobs/site/views/totals?follow=true"), Totals::new());
        if follow_until(&mut events, &mut copy, &totals(&sent)) && events.next().unwrap().0 == "ready" {
            let burst = bursts.next().expect("the shards keep moving");
            send(&broker, burst);
            sent.extend_from_slice(burst);
            if follow_until(&mut events, &mut copy, &totals(&sent)) {
                break events;
            }
        }
    };
    other.process.kill();
    assert_eq!(events.next().unwrap().0, "end");
    assert_eq!(events.next(), None);
}

#[test]
fn a_token_is_needed_on_every_node_and_is_forwarded() {
    const ADMIN: &str = "admin-0123456789abcdef";
    const READER: &str = "reader-0123456789abcdef";
    let folder = TempDir::new().unwrap();
    let (admins, readers) = (write_file(&folder, "admin", ADMIN), write_file(&folder, "read", READER));
    let flags = ["--http-admin-token-file", &admins, "--http-read-token-file", &readers];
    let broker = Server::broker(&[]);
    let mut nodes = [(); 2].map(|()| Server::processor_with(&broker, &flags));
    nodes[0].http.token = Some(ADMIN);
    deploy_site(&nodes[0], 4);
    await_shared(&nodes[0]);
    let clicks = traffic(500, 50);
    send(&broker, &clicks);

    for node in &mut nodes {
        for token in [ADMIN, READER] {
            node.http.token = Some(token);
            assert_eq!(view_totals(node, "fresh=true"), totals(&clicks));
        }
        node.http.request("POST", "/v1/jobs/site/pause").expect(403);
        node.http.request("PUT", "/v1/savepoints/monday?job=site").expect(403);
        node.http.try_request("POST", "/v1/check", "SELECT 1").unwrap().expect(200);
        node.http.try_request("POST", "/v1/queries", "SELECT 1").unwrap().expect(403);
        for path in ["/v1/jobs/_query-0/views/(query)", "/v1/jobs/_query-0/why", "/internal/view?job=_query-0"] {
            node.http.get(path).expect(403);
        }
        for token in [None, Some("unknown-0123456789abcdef")] {
            node.http.token = token;
            for path in [
                "/v1/jobs/site/views/totals",
                "/v1/jobs/site/views/totals/p1?stale=true",
                "/v1/nodes",
                "/internal/report",
            ] {
                node.http.get(path).expect(401);
            }
        }
    }
}
