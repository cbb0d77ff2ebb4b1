//! The commands that containers use: `gateway`, `health` and `generate`. tests/compose has them with TLS and faults.

use crate::support::http::Http;
use crate::support::process::{Process, Server, trift};
use crate::support::{assert_mentions, eventually};

#[test]
fn a_gateway_exposes_no_processor_that_admits_everyone() {
    let mut dev = Server::dev(&[]);
    let url = format!("http://{}", dev.http.address);
    let mut local = Process::spawn(&mut trift(&["gateway", &url, "--http-addr=127.0.0.1:0"]));
    let address = local.logged_after("listening on ");
    eventually("the gateway passes a request on", || Http::new(&address).try_get("/v1/jobs")?.ok());
    let health = || Process::spawn(&mut trift(&["health", "--http-addr", &address]));
    assert_mentions(&health().expect_success(), &["is ready"]);

    let mut exposed = Process::spawn(&mut trift(&["gateway", &url, "--http-addr=0.0.0.0:0"]));
    let port = exposed.logged_after("listening on 0.0.0.0:");
    exposed.logged_after("it asks for no token,");
    assert!(Http::new(&format!("127.0.0.1:{port}")).try_get("/v1/jobs").is_err());

    dev.process.stop_with("TERM");
    health().expect_failure(&["is not ready"]);
    local.stop_with("TERM");
}

#[test]
fn a_seed_fixes_the_generated_orders() {
    let broker = Server::broker(&[]);
    let orders = |topic: &str, seed: &str| {
        let flags = ["--count=50", "--rate=5000", "--seed", seed, "--brokers", &broker.kafka.address];
        Process::spawn(trift(&["generate", topic]).args(flags)).expect_success();
        let mut orders = broker.kafka.read_json(topic);
        orders.iter_mut().for_each(|order| assert!(order["ts"].take().is_string()));
        orders
    };
    let first = orders("first", "7");
    assert_eq!(first.len(), 50);
    assert_eq!(first, orders("second", "7"));
    assert_ne!(first, orders("third", "8"));
}
