//! The schema registry, through several nodes and across their deaths.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::brokers::Brokers;
use crate::support::eventually;
use crate::support::http::Http;
use crate::support::process::Server;

fn schema(number: usize) -> String {
    json!({"type": "fixed", "name": "F", "size": number}).to_string()
}

fn register(http: &Http, subject: &str, number: usize) -> Result<i64, String> {
    let body = json!({"schema": schema(number)}).to_string();
    let reply = http.try_request("POST", &format!("/subjects/{subject}/versions"), &body)?;
    assert!(matches!(reply.status, 200 | 503), "{reply:?}");
    Ok(reply.ok()?.json()["id"].as_i64().unwrap())
}

fn has_partition(node: &Server) -> bool {
    let mut folders = std::fs::read_dir(node.data_dir().join("broker/partitions")).unwrap();
    folders.any(|folder| folder.unwrap().file_name().to_string_lossy().starts_with("schemas-0."))
}

/// Ends the writers even if the test fails.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn registrations_through_every_node_survive_kills_and_a_restart_of_all() {
    let mut brokers = Brokers::three();
    let ports: Vec<_> = (1..=3).map(|id| Http::new(&brokers.node(id).http.address)).collect();
    assert_eq!(ports[0].get("/subjects").expect(200).json(), json!([]));
    assert!((1..=3).all(|id| !has_partition(brokers.node(id))));

    let (ids, is_done) = (Mutex::new(BTreeMap::new()), AtomicBool::new(false));
    let await_progress = || {
        let wanted = ids.lock().unwrap().len() + 10;
        eventually("more is registered", || (ids.lock().unwrap().len() >= wanted).then_some(()).ok_or(String::new()));
    };
    std::thread::scope(|scope| {
        let _finish = Finish(&is_done);
        for writer in 0..3 {
            let (ports, ids, is_done) = (&ports, &ids, &is_done);
            // All writers register the same schemas, each under subjects of its own.
            scope.spawn(move || {
                for number in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    let (subject, mut ring) = (format!("w{writer}-{number}"), ports.iter().cycle().skip(writer));
                    let id = eventually("it is registered", || register(ring.next().unwrap(), &subject, number));
                    assert_eq!(*ids.lock().unwrap().entry(number).or_insert(id), id);
                    let path = format!("/subjects/{subject}/versions");
                    let reply = eventually("another node answers", || {
                        let reply = ring.next().unwrap().try_get(&path)?;
                        if reply.status == 503 { Err(reply.body) } else { Ok(reply) }
                    });
                    assert_eq!(reply.json(), json!([1]));
                }
            });
        }
        // The preferred leader leads until its turn comes.
        for victim in 1..=3 {
            await_progress();
            brokers.node(victim).process.kill();
            await_progress();
            brokers.node(victim).start_again(&[]);
        }
    });
    (1..=3).for_each(|id| brokers.node(id).process.kill());
    (1..=3).for_each(|id| brokers.node(id).spawn_again(&[]));
    (1..=3).for_each(|id| brokers.node(id).wait_until_ready());
    assert!((1..=3).all(|id| has_partition(brokers.node(id))));

    let ids = ids.into_inner().unwrap();
    for (number, id) in &ids {
        assert_eq!(ports[number % 3].get(&format!("/schemas/ids/{id}")).json()["schema"], schema(*number));
    }
    let next = eventually("it is registered", || register(&ports[0], "last", usize::MAX));
    assert_eq!(ids.into_values().chain([next]).collect::<BTreeSet<_>>(), (1..=next).collect());
}

#[test]
fn dev_and_a_broker_serve_the_registry_behind_their_guard() {
    for mut server in [Server::dev(&[]), Server::broker(&[])] {
        assert_eq!(register(&server.http, "a%2Fb%20c", 1), Ok(1));
        server.process.kill();
        server.start_again(&[]);
        let (http, large) = (&server.http, "x".repeat(1 << 20));
        let reply = http.get("/subjects").expect(200);
        assert_eq!(reply.content_type, "application/vnd.schemaregistry.v1+json");
        assert_eq!(reply.json(), json!(["a/b c"]));
        for (name, value) in [("Origin", "http://localhost:1"), ("Host", "site.example")] {
            assert_eq!(http.get_with_header("/subjects", name, value).status, 403);
        }
        let code = |method, path, body: Value| {
            http.try_request(method, path, &body.to_string()).unwrap().json()["error_code"].clone()
        };
        assert_eq!(code("POST", "/subjects/s/versions", json!({"schema": large + "x"})), 42209);
        assert_eq!(code("PUT", "/subjects", Value::Null), 405);
        assert_eq!(code("GET", "/subjects/a%2Fb%20c/versions/0", Value::Null), 42202);
        assert_eq!(code("GET", "/subjects/%FF/versions", Value::Null), 400);
    }
}
