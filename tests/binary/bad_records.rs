//! Bad bytes, in a record or on the wire, harm nothing else.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::clicks::{JOB, click, totals, view_totals, windows, written_windows};
use crate::support::process::Server;
use crate::support::{PATIENCE, assert_mentions, eventually_equal};

#[test]
fn bad_and_late_records_become_dead_letters_once() {
    let mut dev = Server::dev(&[]);
    dev.kafka.create_topic("clicks", 1);
    dev.http.deploy("site", JOB);
    let good = [click(1, "a", 1), click(2, "b", 300), click(3, "late", 3)];
    let bad: [&[u8]; 4] = [
        b"{not json",
        b"\xff\xfe",
        br#"{"id": "seven", "page": "a", "ts": "2026-01-01 00:00:01"}"#,
        br#"{"page": "a"}"#,
    ];
    dev.kafka.send("clicks", bad);
    dev.kafka.send("clicks", good.iter().map(|click| click.json()));

    // Only a window makes a row late, so the view counts it.
    assert_eq!(view_totals(&dev, "fresh=true"), totals(&good));
    eventually_equal("the window is out", &windows(&good[..1]), || written_windows(&dev));
    dev.http.await_job("site", "dead_letters", 5);

    dev.process.kill();
    dev.start_again(&[]);
    assert_eq!(view_totals(&dev, "fresh=true"), totals(&good));
    dev.http.await_job("site", "dead_letters", 5);
    eventually_equal("five dead letters are written", &5, || dev.kafka.read("site.dead-letters").len());
    let letters = Value::from(dev.kafka.read_json("site.dead-letters")).to_string();
    assert_mentions(&letters, &["{not json", "seven", "late", "clicks", "reason", "offset"]);
}

#[test]
fn a_record_that_fails_an_expression_does_not_stop_the_job() {
    let dev = Server::dev(&[]);
    dev.http.deploy(
        "numbers",
        "CREATE TABLE texts (line STRING) WITH ('connector' = 'kafka', 'topic' = 'texts', 'format' = 'raw');
         CREATE MATERIALIZED VIEW total AS SELECT SUM(CAST(line AS INT)) AS total FROM texts;",
    );
    dev.kafka.send("texts", ["1", "two", "40"]);
    assert_eq!(dev.http.rows("numbers", "total", "fresh=true"), [serde_json::json!({"total": 41})]);
    dev.http.await_job("numbers", "dead_letters", 1);
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

fn connect(broker: &Server) -> TcpStream {
    let connection = TcpStream::connect(&broker.kafka.address).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection
}

#[test]
fn a_malformed_frame_closes_only_its_own_connection() {
    // A request starts with its API key, its version, a correlation id and a client id.
    const API_VERSIONS: &[u8] = b"\x00\x12\x00\x00\x00\x00\x00\x07\xff\xff";
    const METADATA: &[u8] = b"\x00\x03\x00\x01\x00\x00\x00\x07\xff\xff";
    let broker = Server::broker(&[]);
    let mut bystander = connect(&broker);
    for (what, bytes) in [
        ("a negative size", b"\xff\xff\xff\xff".to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a cut header", framed(&METADATA[..3])),
        ("an unknown API", framed(b"\x7f\x00\x00\x00\x00\x00\x00\x07\xff\xff")),
        ("two billion topics", framed(&[METADATA, b"\x7f\xff\xff\xff"].concat())),
    ] {
        let mut connection = connect(&broker);
        connection.write_all(&bytes).unwrap();
        let end = connection.read(&mut [0; 1]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "after {what}: {end:?}");
    }

    bystander.write_all(&framed(API_VERSIONS)).unwrap();
    let mut size_and_correlation_id = [0; 8];
    bystander.read_exact(&mut size_and_correlation_id).unwrap();
    assert_eq!(size_and_correlation_id[4..], 7_u32.to_be_bytes());
    broker.kafka.send("after", ["still here"]);
    assert_eq!(broker.kafka.read("after").len(), 1);
}
