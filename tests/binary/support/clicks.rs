//! The job that most tests deploy, its input, and the answers that a plain recount gives.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::eventually_equal;
use super::kafka::Writer;
use super::process::Server;

pub(crate) const PARTITIONS: i32 = 3;

/// No partition ever counts as idle, so a stall of the machine cannot make a click late.
pub(crate) const JOB: &str = "\
SET 'trift.idle-timeout' = '0 s';

CREATE TABLE clicks (
  id BIGINT, page STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');

CREATE MATERIALIZED VIEW totals AS SELECT page, COUNT(*) AS clicks FROM clicks GROUP BY page;

CREATE TABLE copies (id BIGINT) WITH ('connector' = 'kafka', 'topic' = 'copies', 'format' = 'json');
INSERT INTO copies SELECT id FROM clicks;

CREATE TABLE per_minute (page STRING, window_start TIMESTAMP(3), clicks BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'per-minute', 'format' = 'json');
INSERT INTO per_minute
SELECT page, window_start, COUNT(*)
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY page, window_start, window_end;
";

#[derive(Clone, Debug)]
pub(crate) struct Click {
    pub(crate) id: u64,
    pub(crate) page: String,
    /// Since the start of one hour.
    second: u64,
}

pub(crate) fn click(id: u64, page: &str, second: u64) -> Click {
    assert!(second < 3600);
    Click { id, page: page.to_owned(), second }
}

impl Click {
    pub(crate) fn json(&self) -> String {
        let ts = format!("2026-01-01 00:{:02}:{:02}", self.second / 60, self.second % 60);
        json!({"id": self.id, "page": self.page, "ts": ts}).to_string()
    }

    /// Consecutive ids go to different partitions.
    pub(crate) fn queue_on(&self, writer: &mut Writer) {
        writer.queue((self.id % PARTITIONS as u64) as i32, None, Some(self.json().as_bytes()));
    }
}

/// Fifty clicks a second, out of order by less than the watermark allows.
pub(crate) fn traffic(count: u64, pages: u64) -> Vec<Click> {
    traffic_at(50, count, pages)
}

pub(crate) fn traffic_at(per_second: u64, count: u64, pages: u64) -> Vec<Click> {
    let scrambled = |id: u64| id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 33;
    (0..count)
        .map(|id| click(id, &format!("p{}", scrambled(id) % pages), id / per_second + scrambled(id) / pages % 5))
        .collect()
}

/// Clicks that follow `traffic`, one for each partition, and close every window but their own.
pub(crate) fn closing(traffic: &[Click]) -> Vec<Click> {
    (0..PARTITIONS as u64).map(|index| click(traffic.len() as u64 + index, "closing", 3599)).collect()
}

/// Creates the input topic and deploys [`JOB`] as `site`.
pub(crate) fn deploy(server: &Server) {
    server.kafka.create_topic("clicks", PARTITIONS);
    server.http.deploy("site", JOB);
}

/// [`JOB`] with this many shards, whatever the machine's cores.
pub(crate) fn sharded(shards: usize) -> String {
    format!("SET 'trift.shards' = '{shards}';\n{JOB}")
}

/// The script, writing to `JOB-copies` and `JOB-per-minute`.
pub(crate) fn with_topics_of(job: &str, sql: &str) -> String {
    sql.replace("'copies'", &format!("'{job}-copies'")).replace("'per-minute'", &format!("'{job}-per-minute'"))
}

pub(crate) fn dev_with_job() -> Server {
    let dev = Server::dev(&[]);
    deploy(&dev);
    dev
}

pub(crate) fn send(server: &Server, clicks: &[Click]) {
    let mut writer = server.kafka.writer("clicks");
    for click in clicks {
        click.queue_on(&mut writer);
    }
    writer.finish();
}

pub(crate) type Totals = BTreeMap<String, u64>;

pub(crate) fn totals(clicks: &[Click]) -> Totals {
    let mut totals = Totals::new();
    for click in clicks {
        *totals.entry(click.page.clone()).or_default() += 1;
    }
    totals
}

#[track_caller]
pub(crate) fn view_totals(server: &Server, query: &str) -> Totals {
    totals_of(server, "site", query)
}

#[track_caller]
pub(crate) fn totals_of(server: &Server, job: &str, query: &str) -> Totals {
    totals_in(&server.http.rows(job, "totals", query))
}

#[track_caller]
pub(crate) fn totals_in(rows: &[Value]) -> Totals {
    let totals: Totals = rows.iter().map(|row| (text(&row["page"]), row["clicks"].as_u64().unwrap())).collect();
    assert_eq!(totals.len(), rows.len(), "a page has two rows");
    totals
}

#[track_caller]
pub(crate) fn assert_nothing_taken_back(before: &Totals, after: &Totals) {
    for (page, count) in before {
        assert!(after.get(page) >= Some(count), "{page} fell from {count} to {:?}", after.get(page));
    }
}

/// Sorted, with any repeats.
pub(crate) fn ids(clicks: &[Click]) -> Vec<u64> {
    sorted(clicks.iter().map(|click| click.id))
}

pub(crate) fn ids_in(server: &Server, topic: &str) -> Vec<u64> {
    sorted(server.kafka.read_json(topic).iter().map(|row| row["id"].as_u64().unwrap()))
}

pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

/// A window's start, page and count.
pub(crate) type Window = (String, String, u64);

pub(crate) fn windows(clicks: &[Click]) -> Vec<Window> {
    let mut counts = BTreeMap::new();
    for click in clicks {
        *counts.entry((format!("2026-01-01 00:{:02}:00", click.second / 60), click.page.clone())).or_default() += 1;
    }
    counts.into_iter().map(|((start, page), count)| (start, page, count)).collect()
}

pub(crate) fn written_windows(server: &Server) -> Vec<Window> {
    windows_in(server, "per-minute")
}

pub(crate) fn windows_in(server: &Server, topic: &str) -> Vec<Window> {
    let whole_seconds = |time: &Value| text(time).trim_end_matches(".000").to_owned();
    let as_window =
        |row: &Value| (whole_seconds(&row["window_start"]), text(&row["page"]), row["clicks"].as_u64().unwrap());
    sorted(server.kafka.read_json(topic).iter().map(as_window))
}

/// Closes the windows of `traffic`, then checks that the view and both topics count each click once.
#[track_caller]
pub(crate) fn assert_exactly_once(server: &Server, traffic: &[Click]) {
    let closing = closing(traffic);
    send(server, &closing);
    let all = [traffic, &closing].concat();
    assert_eq!(view_totals(server, "fresh=true"), totals(&all));
    eventually_equal("each id is copied once, as (records, distinct ids)", &(all.len(), all.len()), || {
        let mut ids = ids_in(server, "copies");
        let records = ids.len();
        ids.dedup();
        assert!(ids.iter().all(|&id| id < all.len() as u64), "an id that nobody sent");
        (records, ids.len())
    });
    eventually_equal("each window is written once", &windows(traffic), || written_windows(server));
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
