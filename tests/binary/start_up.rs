//! Settings, the ways in which a start can fail, and stopping.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::support::http::Http;
use crate::support::kafka::Kafka;
use crate::support::process::{Port, Process, Server, trift, write_file};
use crate::support::{assert_mentions, eventually};

/// A server on any free ports, in `home`. Both come from the environment, so that a flag can override them.
fn server(home: &TempDir, arguments: &[&str]) -> Command {
    let mut command = trift(arguments);
    command.current_dir(home).env("TRIFT_KAFKA_ADDR", "127.0.0.1:0").env("TRIFT_HTTP_ADDR", "127.0.0.1:0");
    command
}

#[test]
fn settings_come_from_flags_variables_and_a_file() {
    let home = TempDir::new().unwrap();
    let settings = "data_dir = 'from-file'\ndefault_partitions = 2\nkafka_addr = '0.0.0.0:0'";
    let file = write_file(&home, "trift.toml", settings);
    let mut command = server(&home, &["dev", "--config", &file, "--data-dir", "from-flag"]);
    let mut dev = Process::spawn(command.env("TRIFT_DATA_DIR", "from-variable"));

    let kafka = Kafka::new(&dev.logged_after("serving Kafka on "));
    Http::new(&dev.logged_after("serving REST on http://")).get("/readyz").expect(200);
    let mut writer = kafka.writer("two-partitions");
    writer.queue(1, None, Some(b"in the second"));
    writer.finish();
    for (folder, exists) in
        [("from-flag/broker", true), ("from-flag/processor", true), ("from-variable", false), ("from-file", false)]
    {
        assert_eq!(home.path().join(folder).exists(), exists, "{folder}");
    }
    dev.stop_with("TERM");
    assert_eq!(dev.stdout(), "", "logs belong on standard error");
    assert!(dev.stderr().lines().all(|line| line.contains(" INFO ")), "an uneventful run raises no alarm");
}

#[test]
fn an_unknown_setting_is_refused_with_a_suggestion() {
    let home = TempDir::new().unwrap();
    let file = write_file(&home, "trift.toml", "# A typo\ndatadir = 'data'");
    Process::spawn(&mut server(&home, &["dev", "--config", &file])).expect_failure(&["trift.toml:2", "data_dir?"]);
    Process::spawn(server(&home, &["dev"]).env("TRIFT_DATADIR", "data")).expect_failure(&["TRIFT_DATA_DIR?"]);
    Process::spawn(&mut server(&home, &["dev", "--datadir", "data"])).expect_failure(&["--data-dir"]);
    Process::spawn(server(&home, &["dev"]).env("TRIFT_HTTP_ADDR", "80"))
        .expect_failure(&["TRIFT_HTTP_ADDR", "expected HOST:PORT"]);
    assert!(!home.path().join("trift-data").exists());
}

#[test]
fn an_address_beyond_loopback_needs_insecure() {
    let home = TempDir::new().unwrap();
    let no_broker = Port::reserve();
    for (subcommand, flag) in [
        ("dev", "--kafka-addr"),
        ("demo", "--http-addr"),
        ("broker", "--http-addr"),
        ("broker", "--raft-addr"),
        ("processor", "--http-addr"),
    ] {
        let mut command = server(&home, &[subcommand, flag, "0.0.0.0:0"]);
        Process::spawn(command.env("TRIFT_BROKERS", no_broker.address())).expect_failure(&[flag, "--insecure"]);
    }
    let mut dev = Process::spawn(&mut server(&home, &["dev", "--insecure", "--kafka-addr", "0.0.0.0:0"]));
    Http::new(&dev.logged_after("serving REST on http://")).get("/readyz").expect(200);
}

#[test]
fn a_taken_port_is_named_with_its_flag() {
    let home = TempDir::new().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = listener.local_addr().unwrap().to_string();
    for (subcommand, flag) in [("dev", "--kafka-addr"), ("dev", "--http-addr"), ("broker", "--http-addr")] {
        Process::spawn(&mut server(&home, &[subcommand, flag, &taken])).expect_failure(&[&taken, flag]);
    }
}

#[test]
fn an_unwritable_folder_is_named_with_its_flag() {
    let home = TempDir::new().unwrap();
    let broker = Server::broker(&[]);
    // Permissions would not stop root, but nobody can create a folder inside a file.
    let folder = format!("{}/data", write_file(&home, "file", ""));
    for subcommand in ["dev", "broker", "processor"] {
        let mut command = server(&home, &[subcommand, "--data-dir", &folder]);
        Process::spawn(command.env("TRIFT_BROKERS", &broker.kafka.address)).expect_failure(&[&folder, "--data-dir"]);
    }
}

#[test]
fn a_second_process_on_a_folder_is_refused() {
    let home = TempDir::new().unwrap();
    let dev = Server::dev(&[]);
    let folder = dev.data_dir().to_str().unwrap().to_owned();
    for subcommand in ["dev", "broker", "processor"] {
        let mut command = server(&home, &[subcommand, "--data-dir", &folder]);
        Process::spawn(command.env("TRIFT_BROKERS", &dev.kafka.address)).expect_failure(&["trift-data", "--data-dir"]);
    }
    dev.kafka.send("unharmed", ["yes"]);
    assert_eq!(dev.kafka.read("unharmed").len(), 1);
}

#[test]
fn a_bad_job_file_fails_the_start_with_its_place() {
    let home = TempDir::new().unwrap();
    write_file(&home, "job.sql", "\n  CREATE TABEL t (x INT);");
    Process::spawn(&mut server(&home, &["dev", "job.sql"])).expect_failure(&["job.sql, line 2, column ", "TABEL", "^"]);
    Process::spawn(&mut server(&home, &["dev", "absent.sql"])).expect_failure(&["cannot read absent.sql"]);
}

#[test]
fn a_processor_that_waits_for_its_broker_stops_on_a_signal() {
    let home = TempDir::new().unwrap();
    let port = Port::reserve();
    let silent_broker = TcpListener::bind(port.address()).unwrap();
    silent_broker.set_nonblocking(true).unwrap();
    let mut processor = Process::spawn(&mut server(&home, &["processor", "--brokers", &port.address()]));
    let _connection =
        eventually("the processor connects", || silent_broker.accept().map_err(|error| error.to_string()));
    processor.stop_with("TERM");
}

#[test]
fn a_broker_serves_its_own_health_and_metrics_and_keeps_records_across_a_stop() {
    let mut broker = Server::broker(&[]);
    broker.http.get("/healthz").expect(200);
    broker.kafka.send("kept", ["1", "2"]);
    assert_mentions(&broker.http.get("/metrics").expect(200).body, &["trift_broker_"]);
    broker.process.stop_with("INT");
    broker.start_again(&[]);
    assert_eq!(broker.kafka.read_json("kept"), [1, 2]);
}

#[test]
fn a_further_listener_that_authenticates_nobody_stays_on_loopback() {
    let home = TempDir::new().unwrap();
    let mut command = server(&home, &["broker"]);
    command.env("TRIFT_LISTENER", "a=127.0.0.1:0;b=0.0.0.0:0,security=tls");
    Process::spawn(&mut command).expect_failure(&["--listener 0.0.0.0:0", "--insecure"]);
}
