//! `?open=true`: the running totals of windows that have not closed.

use serde_json::{Value, json};

use crate::support::process::Server;
use crate::support::{assert_mentions, eventually};

const TABLE: &str = "SET 'trift.shards' = '4'; SET 'trift.idle-timeout' = '0 s';
    CREATE TABLE clicks (page STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');";

fn time(second: u32) -> String {
    format!("2026-01-01 00:{:02}:{:02}", second / 60, second % 60)
}

fn click(page: &str, second: u32) -> String {
    json!({"page": page, "ts": time(second)}).to_string()
}

fn total(page: &str, start: u32, clicks: u32) -> Value {
    json!({"page": page, "window_start": time(start), "clicks": clicks})
}

#[test]
fn open_windows_are_merged_with_closed_ones_on_any_node() {
    let broker = Server::broker(&[]);
    let nodes = [Server::processor(&broker), Server::processor(&broker)];
    broker.kafka.create_topic("clicks", 1);
    let minutes = "FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE))";
    let script = format!(
        "{TABLE}
         CREATE MATERIALIZED VIEW pages AS SELECT page, window_start, COUNT(*) AS clicks {minutes}
         GROUP BY page, window_start, window_end HAVING page <> 'hidden';
         CREATE MATERIALIZED VIEW sizes AS SELECT COUNT(*) AS clicks {minutes} GROUP BY page, window_start, window_end;
         CREATE MATERIALIZED VIEW minutes AS SELECT window_start, COUNT(*) AS clicks {minutes}
         GROUP BY window_start, window_end;
         CREATE MATERIALIZED VIEW totals AS SELECT page, COUNT(*) AS clicks FROM clicks GROUP BY page;"
    );
    nodes[0].http.deploy("site", &script);
    eventually("both nodes have shards", || {
        let job = nodes[0].http.job("site");
        let shards = job["parts"][0]["shards"].as_array().unwrap();
        if shards.iter().any(|shard| shard["node"] != shards[0]["node"]) { Ok(()) } else { Err(job.to_string()) }
    });
    let pages: Vec<_> = (10..30).map(|number| format!("p{number}")).collect();
    let sent = [1, 61, 62].into_iter().flat_map(|second| pages.iter().map(move |page| click(page, second)));
    broker.kafka.send("clicks", sent.chain([click("hidden", 63)]));

    let closed: Vec<_> = pages.iter().map(|page| total(page, 0, 1)).collect();
    let all: Vec<_> = pages.iter().flat_map(|page| [total(page, 0, 1), total(page, 60, 2)]).collect();
    for node in &nodes {
        let rows = |view, query| node.http.rows("site", view, query);
        assert_eq!(rows("pages", "fresh=true&open=true"), all);
        assert_eq!(rows("pages", ""), closed);
        assert_eq!(rows("pages", "open=true&limit=3"), all);
        assert_eq!(rows("pages", "open=true&prefix.page=p2&limit=7"), all[20..]);
        assert_eq!(rows("pages", "open=true&where.page=p11&from.clicks=2"), [total("p11", 60, 2)]);
        let sizes = rows("sizes", "open=true&limit=4");
        let count = |clicks: u32| sizes.iter().filter(|row| row["clicks"] == clicks).count();
        assert_eq!((count(1), count(2), sizes.len()), (21, 20, 41));

        let minute = "/v1/jobs/site/views/minutes/2026-01-01T00:01:00";
        node.http.get(minute).expect(404);
        assert_eq!(node.http.get(&format!("{minute}?open=true")).expect(200).json()["clicks"], 41);
    }

    broker.kafka.send("clicks", [click("p10", 64), click("p10", 120)]);
    let rows = |query| nodes[1].http.rows("site", "pages", query);
    let expected = [total("p10", 0, 1), total("p10", 60, 3), total("p10", 120, 1)];
    assert_eq!(rows("fresh=true&open=true&where.page=p10"), expected);
    assert_eq!(rows("where.page=p10"), expected[..2]);

    let refusal = |path: &str| nodes[0].http.get(&format!("/v1/jobs/site/views/{path}")).expect(400).body;
    assert_mentions(&refusal("totals?open=true"), &["`totals`", "`open=true`"]);
    assert_mentions(&refusal("pages?open=true&follow=true"), &["`follow`", "`open`"]);
}

#[test]
fn sliding_windows_and_sessions_show_each_open_window_once() {
    let dev = Server::dev(&[]);
    dev.kafka.create_topic("clicks", 1);
    let view = |name, window| {
        format!(
            "CREATE MATERIALIZED VIEW {name} AS SELECT page, window_start, COUNT(*) AS clicks
             FROM TABLE({window}) GROUP BY page, window_start, window_end;"
        )
    };
    let hops = view("hops", "HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '20' SECOND)");
    let visits = view("visits", "SESSION(TABLE clicks PARTITION BY page, DESCRIPTOR(ts), INTERVAL '7' SECOND)");
    let both = "CREATE MATERIALIZED VIEW tens AS SELECT window_time AS ts, COUNT(*) AS clicks
        FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, window_time;
        CREATE MATERIALIZED VIEW nested AS SELECT clicks FROM tens UNION ALL SELECT SUM(clicks)
        FROM TABLE(TUMBLE(TABLE tens, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end;";
    dev.http.deploy("site", &format!("{TABLE} {hops} {visits} {both}"));
    dev.kafka.send("clicks", [15, 25, 31, 32].map(|second| click("a", second)));

    let hops = [total("a", 0, 1), total("a", 10, 2), total("a", 20, 3), total("a", 30, 2)];
    assert_eq!(dev.http.rows("site", "hops", "fresh=true"), hops[..2]);
    assert_eq!(dev.http.rows("site", "hops", "open=true"), hops);
    assert_eq!(dev.http.rows("site", "visits", ""), [total("a", 15, 1)]);
    assert_eq!(dev.http.rows("site", "visits", "open=true"), [total("a", 15, 1), total("a", 25, 3)]);
    assert_mentions(
        &dev.http.get("/v1/jobs/site/views/nested?open=true").expect(400).body,
        &["neither reads nor feeds"],
    );
}
