//! Adding, draining and removing nodes, racks, and nodes that do not belong.

use std::collections::BTreeSet;
use std::fs;

use crate::support::brokers::{Brokers, Status};
use crate::support::load::Load;
use crate::support::process::{Port, Process, Server, trift};
use crate::support::{assert_mentions, eventually};

#[test]
fn a_node_is_added_and_another_removed_under_load() {
    let mut brokers = Brokers::three();
    let load = Load::start(&brokers.kafka);
    let controller = brokers.controller();
    brokers.join(4, controller % 3 + 1);
    brokers.await_even_shares(&[1, 2, 3, 4]);
    load.await_progress();

    // The hardest case: the node is the controller, and the only broker that the command is given.
    let (leaving, address) = (controller.to_string(), brokers.node(controller).kafka.address.clone());
    let mut remove = trift(&["cluster", "remove", &leaving, "--brokers", &address, "--output", "jsonl"]);
    let status = Status::parse(&Process::spawn(&mut remove).expect_success());
    assert_eq!(status.node(controller)["state"], "removed");
    brokers.node(controller).process.expect_failure(&["was removed from its cluster"]);

    let staying: Vec<i32> = (1..=4).filter(|&id| id != controller).collect();
    brokers.await_even_shares(&staying);
    brokers.kafka.await_replicas(Load::TOPIC, "the others have every replica", |replicas| replicas.iter().eq(&staying));
    // With one more gone, the new node is part of every majority.
    brokers.node(staying[0]).process.kill();
    load.assert_intact(&brokers.kafka);
}

#[test]
fn a_drain_can_be_cancelled_and_a_dead_node_removed() {
    let mut brokers = Brokers::found(&[None; 4]);
    let load = Load::start(&brokers.kafka);
    let status = Status::parse(&brokers.command(&["drain", "2", "--output", "jsonl"]).expect_success());
    assert_eq!((&status.node(2)["state"], &status.node(2)["replicas"]), (&"draining".into(), &0.into()));
    brokers.kafka.await_replicas(Load::TOPIC, "node 2 has no replica", |replicas| replicas.iter().eq(&[1, 3, 4]));

    brokers.command(&["drain", "2", "--cancel"]).expect_success();
    brokers.await_even_shares(&[1, 2, 3, 4]);

    brokers.node(1).process.kill();
    brokers.command(&["remove", "1", "--no-wait"]).expect_success();
    brokers.await_status("node 1 is removed", |status| status.node(1)["state"] == "removed" && status.is_healthy());
    brokers.kafka.await_replicas(Load::TOPIC, "node 1 has no replica", |replicas| replicas.iter().eq(&[2, 3, 4]));
    brokers.node(1).spawn_again(&[]);
    brokers.node(1).process.expect_failure(&["node 1 was removed", "--data-dir"]);
    load.assert_intact(&brokers.kafka);
}

#[test]
fn replicas_are_spread_over_racks_so_that_one_may_fail_whole() {
    let mut brokers = Brokers::found(&[Some("a"), Some("a"), Some("b"), Some("c")]);
    let load = Load::start(&brokers.kafka);
    brokers.kafka.await_replicas(Load::TOPIC, "each rack has one replica", |replicas| {
        [BTreeSet::from([1, 3, 4]), BTreeSet::from([2, 3, 4])].contains(replicas)
    });
    let status = brokers.await_status("all is replicated", Status::is_healthy);
    assert_eq!([1, 2, 3, 4].map(|id| status.node(id)["rack"].clone()), ["a", "a", "b", "c"]);
    [1, 2].into_iter().for_each(|id| brokers.node(id).process.kill());
    load.assert_intact(&brokers.kafka);
}

#[test]
fn a_node_with_the_disk_of_another_cluster_is_refused() {
    let mut strangers = Brokers::three();
    strangers.kafka.send("foreign", ["1"]);
    (1..=3).for_each(|id| strangers.node(id).process.kill());

    let mut brokers = Brokers::three();
    brokers.kafka.send("own", ["1"]);
    let node = brokers.node(3);
    node.process.kill();
    fs::remove_dir_all(node.data_dir()).unwrap();
    fs::rename(strangers.node(3).data_dir(), node.data_dir()).unwrap();
    node.spawn_again(&[]);
    node.process.expect_failure(&["another cluster", "--data-dir"]);

    brokers.kafka.send("own", ["2"]);
    assert_eq!(brokers.kafka.read_json("own"), [1, 2]);
    assert!(!brokers.kafka.topics().contains("foreign"));
}

#[test]
fn a_second_node_with_the_id_of_a_live_one_is_refused() {
    let mut brokers = Brokers::three();
    let load = Load::start(&brokers.kafka);
    let (mut twin, _port) = brokers.applicant(2, 1);
    twin.process.expect_failure(&["node 2 is already running", "--node-id"]);

    let status = brokers.await_status("all is replicated", Status::is_healthy);
    assert_eq!(status.node(2)["kafka_addr"], brokers.node(2).kafka.address);
    // From here on the first node 2 is part of every majority.
    brokers.node(3).process.kill();
    load.assert_intact(&brokers.kafka);
}

#[test]
fn the_command_shows_a_lone_broker_and_explains_what_it_cannot_do() {
    let broker = Server::broker(&[]);
    let nobody = Port::reserve();
    let cluster = |arguments: &[&str], brokers: &str| {
        Process::spawn(trift(&["cluster"]).args(arguments).env("TRIFT_BROKERS", brokers))
    };
    let both = format!("{},{}", nobody.address(), broker.kafka.address);
    let table = eventually("the broker is its own controller", || {
        let table = cluster(&["status"], &both).expect_success();
        if table.contains("controller 1") { Ok(table) } else { Err(table) }
    });
    assert_mentions(&table, &["without a leader: 0", "replicas", &broker.kafka.address, "active"]);

    cluster(&["status"], &nobody.address()).expect_failure(&[&nobody.address(), "--brokers"]);
    cluster(&["status"], &broker.http.address).expect_failure(&[&broker.http.address, "--brokers"]);
    cluster(&["drain", "7"], &both).expect_failure(&["cannot drain node 7"]);
    cluster(&["remove", "1"], &both).expect_failure(&["cannot remove node 1"]);
}
