//! Metrics, the example alert rules, and logs.

use std::collections::BTreeSet;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

use crate::support::brokers::Brokers;
use crate::support::clicks::{self, click};
use crate::support::process::{Process, Server, trift};
use crate::support::{PATIENCE, eventually};

const RULES: &str = include_str!("../../config/alerts.yaml");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

fn scrape(server: &Server) -> String {
    server.http.get("/metrics").expect(200).body
}

/// A series is a name with its labels, as they are served.
fn value(server: &Server, series: &str) -> Option<f64> {
    scrape(server).lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
fn await_value(server: &Server, series: &str, wanted: impl Fn(f64) -> bool) {
    eventually(series, || match value(server, series) {
        Some(value) if wanted(value) => Ok(()),
        seen => Err(format!("{seen:?}")),
    });
}

fn of_site(metric: &str) -> String {
    format!("trift_job_{metric}{{job_name=\"site\"}}")
}

/// A histogram's series count under its one name.
fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("trift_") || word.starts_with("process_"));
    names
        .map(|name| ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name))
        .collect()
}

#[test]
fn the_manual_lists_what_is_served_and_the_rules_use_nothing_else() {
    let dev = clicks::dev_with_job();
    clicks::send(&dev, &[click(0, "home", 60)]);
    dev.kafka.send("clicks", ["not JSON"]);
    // 2026-01-01 00:01:00, less the watermark's 5 s. It takes a record in every partition.
    clicks::send(&dev, &[click(1, "home", 60), click(2, "home", 60)]);
    await_value(&dev, &of_site("watermark_seconds"), |seconds| seconds == 1_767_225_655.0);
    await_value(&dev, &of_site("dead_letters_total"), |letters| letters == 1.0);
    await_value(&dev, &of_site("records_read_total"), |records| records == 4.0);
    await_value(&dev, &of_site("lag"), |lag| lag == 0.0);
    await_value(&dev, &of_site("commit_seconds_count"), |commits| commits >= 1.0);
    await_value(&dev, "trift_broker_request_seconds_count{api=\"Produce\"}", |requests| requests >= 3.0);
    // The processor has asked for its topics before it created them.
    await_value(&dev, "trift_broker_request_errors_total{api=\"Metadata\",code=\"3\"}", |errors| errors >= 1.0);
    for positive in ["trift_broker_log_bytes", "trift_broker_disk_free_bytes", "process_cpu_seconds_total"] {
        await_value(&dev, positive, |value| value > 0.0);
    }

    let documented = metrics_in(MANUAL.split_once("## Logs").unwrap().0);
    eventually("all that the manual lists is served, and no more", || {
        let samples: Vec<_> = scrape(&dev).lines().filter(|line| !line.starts_with('#')).map(String::from).collect();
        let samples = samples.join("\n");
        let odd: Vec<_> = metrics_in(&samples).symmetric_difference(&documented).copied().collect();
        if odd.is_empty() { Ok(()) } else { Err(odd.join(", ")) }
    });
    let alerted = metrics_in(RULES);
    assert!(!alerted.is_empty() && alerted.is_subset(&documented), "{:?}", alerted.difference(&documented));

    dev.http.order("site", "pause");
    await_value(&dev, "trift_job_status{job_name=\"site\",status=\"paused\"}", |is| is == 1.0);
    assert_eq!(value(&dev, "trift_job_status{job_name=\"site\",status=\"running\"}"), Some(0.0));
    dev.http.order("site", "resume");
    dev.kafka.delete_topic("clicks");
    await_value(&dev, &of_site("restarts_total"), |restarts| restarts >= 1.0);
    dev.http.delete_job("site").expect(204);
    assert!(!scrape(&dev).contains("job_name"), "a deleted job leaves no series");
}

#[test]
fn brokers_show_an_open_transaction_and_lost_nodes() {
    let mut brokers = Brokers::three();
    brokers.kafka.create_topic("t", 3);
    let oldest = |brokers: &mut Brokers| {
        let ages = [1, 2, 3].map(|id| value(brokers.node(id), "trift_broker_oldest_transaction_seconds").unwrap());
        ages.into_iter().sum::<f64>()
    };
    let producer: BaseProducer = brokers.kafka.config().set("transactional.id", "slow").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), str>::to("t").payload("x")).unwrap();
    producer.flush(PATIENCE).unwrap();
    eventually("it ages", || Some(oldest(&mut brokers)).filter(|age| *age > 0.3).map(drop).ok_or_else(String::new));
    producer.commit_transaction(PATIENCE).unwrap();
    eventually("it ends", || Some(oldest(&mut brokers)).filter(|age| *age == 0.0).map(drop).ok_or_else(String::new));
    drop(producer);

    let await_health = |node: &Server, expected: [f64; 3]| {
        for (metric, count) in
            ["live_nodes", "under_replicated_partitions", "leaderless_partitions"].iter().zip(expected)
        {
            await_value(node, &format!("trift_broker_{metric}"), |value| value == count);
        }
    };
    await_health(brokers.node(1), [3.0, 0.0, 0.0]);
    await_value(brokers.node(1), "process_resident_memory_bytes", |bytes| bytes > 1e6);
    // The topic's 3 partitions and the brokers' own 13.
    brokers.node(3).process.kill();
    await_health(brokers.node(1), [2.0, 16.0, 0.0]);
    brokers.node(2).process.kill();
    await_health(brokers.node(1), [1.0, 16.0, 16.0]);
    assert_eq!(value(brokers.node(1), "trift_broker_nodes"), Some(3.0));
}

#[test]
fn a_healthy_cluster_logs_little_and_warns_of_nothing() {
    let mut brokers = Brokers::three();
    let mut processors = [(); 2].map(|()| Server::processor_of(&brokers.kafka));
    clicks::deploy(&processors[0]);
    let traffic = clicks::traffic(500, 5);
    clicks::send(&processors[0], &traffic);
    clicks::assert_exactly_once(&processors[1], &traffic);
    // Idling is what is tested: the slowest of a job's chores comes round within this time.
    std::thread::sleep(std::time::Duration::from_secs(6));

    let assert_quiet = |server: &mut Server| {
        server.process.stop_with("TERM");
        let log = server.process.stderr();
        assert!(log.lines().all(|line| line.contains(" INFO ")) && log.lines().count() < 20, "{log}");
    };
    processors.iter_mut().for_each(assert_quiet);
    (1..=3).for_each(|id| assert_quiet(brokers.node(id)));
}

#[test]
fn json_logs_have_fields_and_hold_the_last_error_too() {
    let parse = |process: &Process| -> Vec<Value> {
        process.stderr().lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    };
    let mut dev = clicks::dev_with_job();
    clicks::send(&dev, &[click(0, "home", 0)]);
    clicks::view_totals(&dev, "fresh=true");
    dev.process.stop_with("TERM");
    std::fs::remove_dir_all(dev.data_dir().join("processor")).unwrap();
    dev.start_again(&["--log-format", "json"]);
    dev.http.await_settled("site");
    dev.process.stop_with("TERM");
    let lines = parse(&dev.process);
    let replay = lines.iter().find(|line| line["message"].as_str().unwrap().starts_with("replaying")).unwrap();
    assert!(replay["level"] == "INFO" && replay["job"] == "site" && replay["shard"].is_u64(), "{replay}");

    let failed = trift(&["run", "missing.sql", "--log-format", "json"]).output().unwrap();
    let last: Value = serde_json::from_slice(&failed.stderr).unwrap();
    assert_eq!(failed.status.code(), Some(1));
    assert!(last["level"] == "ERROR" && last["message"].as_str().unwrap().contains("missing.sql"), "{last}");
}
