//! Processors that crash, share jobs and fail over, and what can be done to a running job.

// A release build has no points to crash at.
#[cfg(debug_assertions)]
mod crashes;
mod edits;
mod failover;
mod input;
mod isolation;
mod local_state;
mod queries;
mod rescaling;
mod savepoints;
mod state;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::clicks::{PARTITIONS, sharded};
use crate::support::eventually;
use crate::support::process::Server;

/// A broker, and `N` processors that run the sample job as `site`.
fn site_on<const N: usize>(shards: usize) -> (Server, [Server; N]) {
    let broker = Server::broker(&[]);
    let nodes = std::array::from_fn(|_| Server::processor(&broker));
    deploy_site(&nodes[0], shards);
    (broker, nodes)
}

fn deploy_site(server: &Server, shards: usize) {
    server.kafka.create_topic("clicks", PARTITIONS);
    server.http.deploy("site", &sharded(shards));
}

fn dev_with_site(shards: usize) -> Server {
    let dev = Server::dev(&[]);
    deploy_site(&dev, shards);
    dev
}

/// The shards of a job's first part.
fn shards(job: &Value) -> &[Value] {
    job["parts"][0]["shards"].as_array().unwrap()
}

fn owners(job: &Value) -> BTreeSet<&str> {
    shards(job).iter().filter_map(|shard| shard["node"].as_str()).collect()
}

/// Waits until `site` runs on several nodes and each shard has a warm standby, and gives its description.
#[track_caller]
fn await_shared(server: &Server) -> Value {
    eventually("the job is shared, with warm standbys", || {
        let job = server.http.job("site");
        let is_warm = shards(&job).iter().all(|shard| shard["standbys"][0].is_string());
        if job["status"] == "running" && is_warm && owners(&job).len() > 1 { Ok(job) } else { Err(job.to_string()) }
    })
}

#[track_caller]
fn take_savepoint(server: &Server, name: &str) {
    let reply = server.http.request("PUT", &format!("/v1/savepoints/{name}?job=site"));
    assert!(matches!(reply.status, 201 | 202), "{reply:?}");
    await_savepoint(server, name);
}

#[track_caller]
pub(crate) fn await_savepoint(server: &Server, name: &str) {
    eventually("the savepoint is ready", || {
        let savepoint = server.http.get(&format!("/v1/savepoints/{name}")).expect(200).json();
        if savepoint["status"] == "ready" { Ok(()) } else { Err(savepoint.to_string()) }
    });
}
