//! Starting and stopping, on real files and loopback ports wherever that is what can go wrong.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::client::plain;
use super::*;
use crate::api::metadata;
use crate::env::{Disk, NodeStore};
use crate::stored::FORMAT_VERSION;

fn on_disk(folder: &Path) -> BrokerSettings {
    BrokerSettings { data_dir: folder.to_owned(), kafka_addr: "127.0.0.1:0".to_owned(), ..settings() }
}

async fn refusal(settings: BrokerSettings) -> StartError {
    Broker::start(settings).await.err().expect("it started")
}

/// A client, bridged to a real port.
async fn connect(broker: &Broker) -> Client {
    let mut socket = TcpStream::connect(broker.kafka_addr()).await.unwrap();
    let (client, mut bridge) = tokio::io::duplex(64 << 10);
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut bridge).await });
    Client::new(client)
}

#[tokio::test]
async fn a_folder_serves_one_broker_at_a_time_and_keeps_its_node_and_records() {
    let folder = tempfile::tempdir().unwrap();
    let settings = on_disk(&folder.path().join("not/there/yet"));
    let broker = Broker::start(settings.clone()).await.unwrap();
    let (mut client, longest_name) = (connect(&broker).await, "n".repeat(249));
    client.create(&longest_name, 1, &[]).await.unwrap();
    client.produce(&longest_name, 0, plain(&["kept"])).await.unwrap();
    assert!(matches!(refusal(settings.clone()).await, StartError::FolderInUse { .. }));
    broker.shutdown().await;
    assert!(client.is_closed().await);

    let other_node = refusal(BrokerSettings { node_id: 2, ..settings.clone() }).await;
    assert!(matches!(other_node, StartError::OtherNode { owner: 1, .. }), "{other_node}");
    let broker = Broker::start(settings).await.unwrap();
    assert_eq!(connect(&broker).await.read(&longest_name, 0).await.unwrap(), ["kept"]);
    broker.shutdown().await;
}

#[tokio::test]
async fn a_taken_port_or_an_unwritable_folder_names_its_flag() {
    let (folder, holder) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (taken, settings) = (holder.local_addr().unwrap().to_string(), on_disk(folder.path()));
    fs::write(folder.path().join("file"), "").unwrap();
    let cases = [
        (BrokerSettings { kafka_addr: taken.clone(), ..settings.clone() }, "already in use", "--kafka-addr"),
        (BrokerSettings { http_addr: Some(taken), ..settings.clone() }, "already in use", "--http-addr"),
        (BrokerSettings { advertise: Some("nowhere".to_owned()), ..settings }, "HOST:PORT", "--advertise"),
        (on_disk(&folder.path().join("file/data")), "cannot write", "--data-dir"),
    ];
    for (settings, problem, flag) in cases {
        let message = refusal(settings).await.to_string();
        assert!(message.contains(problem) && message.contains(flag), "{message}");
    }
}

#[tokio::test]
async fn an_older_or_newer_format_is_refused_untouched() {
    for version in [FORMAT_VERSION - 1, FORMAT_VERSION + 1] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(
            folder.path().join("format"),
            [b"TRIFTBK".as_slice(), &[version], b"and whatever comes next"].concat(),
        )
        .unwrap();
        let refusal = refusal(on_disk(folder.path())).await;
        assert!(matches!(refusal, StartError::OtherFormat { found, .. } if found == version));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn the_http_port_serves_health_readiness_and_metrics() {
    let folder = tempfile::tempdir().unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let broker =
        Broker::start(BrokerSettings { http_addr: Some(address.clone()), ..on_disk(folder.path()) }).await.unwrap();
    // Other processes change the disk's free space between two looks.
    let steady = |text: &str| -> String {
        let is_free_space = |line: &str| !line.starts_with('#') && line.contains("disk_free_bytes ");
        text.split_inclusive('\n').map(|line| if is_free_space(line) { "free space\n" } else { line }).collect()
    };
    for (path, body) in [
        ("healthz", "ok\n".to_owned()),
        ("readyz", "ready\n".to_owned()),
        ("metrics", broker.metrics_text() + "# EOF\n"),
    ] {
        let (mut socket, mut response) = (TcpStream::connect(&address).await.unwrap(), String::new());
        socket.write_all(format!("GET /{path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.0 200"), "{response}");
        assert!(steady(&response).ends_with(&steady(&body)), "{response}");
    }
    broker.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn clients_are_told_the_advertised_address() {
    let settings = BrokerSettings { advertise: Some("[::1]:19092".to_owned()), ..settings() };
    let lab = Lab::boot(MemoryHost::new(0), MemoryDisk::new(0), settings).await.unwrap();
    let response: metadata::Response = lab.client().call(&metadata::API, &metadata::Request::default()).await;
    assert_eq!((response.brokers[0].host.as_str(), response.brokers[0].port), ("::1", 19092));
}

/// Stops a broker that holds one record, harms the partition of the file with this ending, and starts it again.
async fn restart_after(ending: &str, harm: impl FnOnce(&MemoryDisk, &Path)) -> Result<Lab, StartError> {
    let (Lab { host, disk, broker }, mut client) = Lab::start().await;
    client.produce("t", 0, plain(&["kept"])).await.unwrap();
    broker.shutdown().await;
    let is_wanted = |path: &str| path.contains("/t-0") && path.ends_with(ending);
    harm(&disk, disk.paths().iter().find(|path| is_wanted(&path.to_string_lossy())).unwrap());
    Lab::boot(host, disk, settings()).await
}

#[tokio::test(start_paused = true)]
async fn lost_records_or_votes_stop_the_start_and_are_named() {
    let harms: [fn(&MemoryDisk, &Path); 3] = [
        |disk, log| disk.tamper(log, |bytes| *bytes.iter_mut().rfind(|byte| **byte != 0).unwrap() ^= 1),
        |disk, log| disk.remove_dir(log.parent().unwrap()).unwrap(),
        |disk, log| disk.put(&format!("group/{}", log.parent().unwrap().file_name().unwrap().display()), None).unwrap(),
    ];
    for harm in harms {
        let error = restart_after(".log", harm).await.err().expect("it started");
        assert!(matches!(error, StartError::Damaged { .. }) && error.to_string().contains("/t-0"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_checkpoint_is_rebuilt_from_the_log() {
    let lab = restart_after("checkpoint", |disk, path| disk.tamper(path, |bytes| bytes[13] ^= 1)).await.unwrap();
    assert_eq!(lab.client().read("t", 0).await.unwrap(), ["kept"]);
}

#[tokio::test]
async fn a_snapshot_that_the_node_store_never_finished_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    Broker::start(on_disk(folder.path())).await.unwrap().shutdown().await;
    fs::write(folder.path().join("node/snap.FFFFFFFFFFFFFFF0.generating"), "").unwrap();
    Broker::start(on_disk(folder.path())).await.unwrap().shutdown().await;
}
