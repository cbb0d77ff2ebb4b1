//! Deployed jobs that write files, and that watch a folder.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use trift_connectors::list_files;

use crate::support::clicks::{PARTITIONS, ids, send, sorted, traffic};
use crate::support::process::Server;
use crate::support::{assert_mentions, eventually_equal};

fn copying(folder: &Path, interval: &str) -> String {
    format!(
        "SET 'trift.shards' = '2';
         CREATE TABLE clicks (id BIGINT, page STRING) WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');
         CREATE TABLE files (id BIGINT, kind BIGINT) PARTITIONED BY (kind) WITH ('connector' = 'filesystem', 'path' = '{}',
           'format' = 'json', 'sink.rolling-policy.rollover-interval' = '{interval}');
         INSERT INTO files SELECT id, MOD(id, 3) FROM clicks;",
        folder.display()
    )
}

/// Also checks that each is in its partition.
fn written_ids(folder: &Path) -> Vec<u64> {
    sorted(list_files(folder).unwrap().into_iter().flat_map(|file| {
        let id_of = |line| serde_json::from_str::<Value>(line).unwrap()["id"].as_u64().unwrap();
        let ids: Vec<_> = fs::read_to_string(&file).unwrap().lines().map(id_of).collect();
        assert!(ids.iter().all(|id| file.parent().unwrap().ends_with(format!("kind={}", id % 3))));
        ids
    }))
}

#[test]
fn files_get_each_row_once_wherever_a_node_crashes_and_loses_its_disk() {
    let (broker, folder) = (Server::broker(&[]), TempDir::new().unwrap());
    let root = ["--output-root", folder.path().to_str().unwrap()];
    broker.kafka.create_topic("clicks", PARTITIONS);
    let (mut processor, clicks) = (Server::processor_with(&broker, &root), traffic(4_000, 10));
    processor.http.deploy("copy", &copying(folder.path(), "0 s"));
    for (burst, point) in clicks.chunks(1_000).zip(["computed", "committed", "applied", "published"]) {
        processor.process.kill();
        processor.wipe();
        send(&broker, burst);
        processor.spawn_to_crash(point, 1, &root);
        processor.process.expect_crash(point);
        processor.wipe();
        processor.start_again(&root);
    }
    eventually_equal("each click is in a file", &ids(&clicks), || written_ids(folder.path()));
    processor.http.order("copy", "pause");
    processor.http.await_job("copy", "status", "paused");
    assert_eq!(written_ids(folder.path()), ids(&clicks));
}

#[test]
fn rows_that_wait_for_a_file_outlive_a_disk_and_a_rescale() {
    let (broker, folder) = (Server::broker(&[]), TempDir::new().unwrap());
    let root = ["--output-root", folder.path().to_str().unwrap()];
    broker.kafka.create_topic("clicks", PARTITIONS);
    let (mut processor, clicks, script) =
        (Server::processor_with(&broker, &root), traffic(900, 10), copying(folder.path(), "1 h"));
    assert_mentions(
        &processor.http.put_job("copy", &copying(Path::new("/elsewhere"), "1 h")).expect(400).body,
        &["--output-root"],
    );
    processor
        .http
        .deploy("copy", &(script.clone() + "CREATE MATERIALIZED VIEW seen AS SELECT COUNT(*) AS n FROM clicks"));
    send(&broker, &clicks);
    assert_eq!(processor.http.rows("copy", "seen", "fresh=true"), [json!({"n": 900})]);
    processor.process.kill();
    processor.wipe();
    processor.start_again(&root);
    assert_eq!(written_ids(folder.path()), [0; 0]);

    let rescaled = script.replace("'2'", "'3'") + "CREATE MATERIALIZED VIEW seen AS SELECT COUNT(*) AS n FROM clicks";
    processor.http.put_job("copy", &rescaled).ok().unwrap();
    processor.http.await_settled("copy");
    eventually_equal("each click is in a file", &ids(&clicks), || written_ids(folder.path()));
}

#[test]
fn a_replay_never_drops_rows_that_wait_for_a_file() {
    let folder = TempDir::new().unwrap();
    let dev = Server::dev(&["--output-root", folder.path().to_str().unwrap()]);
    dev.kafka.create_topic("clicks", PARTITIONS);
    let (clicks, counting) = (traffic(90, 10), "CREATE MATERIALIZED VIEW seen AS SELECT COUNT(*) AS n FROM clicks");
    dev.http.deploy("copy", &(copying(folder.path(), "1 h") + counting));
    send(&dev, &clicks);
    assert_eq!(dev.http.rows("copy", "seen", "fresh=true"), [json!({"n": 90})]);
    let refusal = dev.http.request("POST", "/v1/jobs/copy/replay?from_offset=latest").expect(409);
    assert_mentions(&refusal.body, &["wait for files", "pause"]);
    dev.http.order("copy", "pause");
    dev.http.await_job("copy", "status", "paused");
    dev.http.order("copy", "replay?from_offset=latest");
    assert_eq!(written_ids(folder.path()), ids(&clicks));
}

#[test]
fn a_watched_folder_s_files_are_read_once_each_and_move_the_watermark() {
    let folder = TempDir::new().unwrap();
    let root = ["--file-root", folder.path().to_str().unwrap()];
    let add = |name: &str, seconds: &[u32]| {
        let lines: String =
            seconds.iter().map(|second| format!("{{\"ts\":\"2026-01-01 00:00:{second:02}\"}}\n")).collect();
        fs::write(folder.path().join(".draft"), lines).unwrap();
        fs::rename(folder.path().join(".draft"), folder.path().join(name)).unwrap();
    };
    let mut dev = Server::dev(&root);
    let script = format!(
        "SET 'trift.shards' = '1';
         CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = '{}/*.json', 'format' = 'json', 'source.monitor-interval' = '100 ms');
         CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n FROM t;
         CREATE MATERIALIZED VIEW windows AS SELECT window_start, COUNT(*) AS n
         FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end;",
        folder.path().display()
    );
    dev.http.deploy("watch", &script);
    let counts = |dev: &Server, view| {
        Vec::from_iter(dev.http.rows("watch", view, "").iter().map(|row| row["n"].as_u64().unwrap()))
    };
    add("b.json", &[1, 2]);
    add("other.txt", &[3]);
    eventually_equal("the first file is read", &vec![2], || counts(&dev, "total"));
    dev.process.kill();
    fs::remove_dir_all(dev.data_dir().join("processor")).unwrap();
    dev.start_again(&root);
    add("a.json", &[4, 11]);
    eventually_equal("the second file is read", &vec![4], || counts(&dev, "total"));
    eventually_equal("the first window is closed", &vec![3], || counts(&dev, "windows"));
}
