//! Nodes that die, stop and lose their disks.

use futures::executor::block_on;
use rdkafka::Message;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::brokers::Brokers;
use crate::support::eventually;
use crate::support::load::Load;

#[test]
fn killing_a_leader_or_the_controller_under_load_loses_nothing() {
    let mut brokers = Brokers::three();
    let load = Load::start(&brokers.kafka);
    for kill_controller in [false, true] {
        let victim = if kill_controller { brokers.controller() } else { brokers.kafka.leaders(Load::TOPIC)[0] };
        brokers.node(victim).process.kill();
        load.await_progress();
        brokers.await_status("the node is missed, and all its partitions have new leaders", |status| {
            status.node(victim)["live"] == false && status.0["leaderless"] == 0 && status.0["under_replicated"] != 0
        });
        brokers.node(victim).start_again(&[]);
        load.await_progress();
    }
    load.assert_intact(&brokers.kafka);
}

#[test]
fn a_node_that_is_told_to_stop_hands_its_partitions_over_first() {
    // One of two is no majority, so the other can stand for election only while the first is still there.
    let mut brokers = Brokers::found(&[None; 2]);
    brokers.await_even_shares(&[1, 2]);
    let elections = |brokers: &mut Brokers| brokers.node(2).http.metric("trift_broker_elections_total");
    let before = elections(&mut brokers);
    brokers.node(1).process.stop_with("TERM");
    assert!(elections(&mut brokers) > before);
}

#[test]
fn every_node_can_be_restarted_in_turn_under_load() {
    let mut brokers = Brokers::three();
    let load = Load::start(&brokers.kafka);
    for id in 1..=3 {
        brokers.node(id).process.stop_with("TERM");
        load.await_progress();
        brokers.node(id).start_again(&[]);
    }
    load.assert_intact(&brokers.kafka);
}

#[test]
fn every_disk_can_be_wiped_in_turn_under_load() {
    let mut brokers = Brokers::three();
    let load = Load::start(&brokers.kafka);
    for id in 1..=3 {
        let node = brokers.node(id);
        node.process.kill();
        std::fs::remove_dir_all(node.data_dir()).unwrap();
        // Being ready is all the licence that the next round has.
        node.start_again(&[]);
    }
    load.assert_intact(&brokers.kafka);
}

#[test]
fn a_leader_without_a_majority_acknowledges_nothing() {
    let mut brokers = Brokers::three();
    brokers.kafka.create_topic("quorum", 1);
    let mut config = brokers.kafka.config();
    // Even a client that asks for the leader's word alone gets the majority's or none.
    let producer: FutureProducer = config.set("acks", "1").set("message.timeout.ms", "4000").create().unwrap();
    let send = |value: &str| {
        let delivery = producer.send_result(FutureRecord::<(), _>::to("quorum").payload(value)).unwrap();
        block_on(delivery).unwrap().map_err(|(error, _)| error.to_string())
    };
    eventually("a first write is acknowledged", || send("before"));
    let survivor = brokers.kafka.leaders("quorum")[0];
    let others = [survivor % 3 + 1, (survivor + 1) % 3 + 1];
    others.iter().for_each(|&id| brokers.node(id).process.kill());

    send("alone").unwrap_err();
    eventually("the survivor says that it is not ready", || match brokers.node(survivor).http.try_get("/readyz")? {
        reply if reply.status == 503 => Ok(()),
        reply => Err(reply.body),
    });

    // The others go on without the survivor, so what it alone had written must give way when it returns.
    brokers.node(survivor).process.kill();
    others.iter().for_each(|&id| brokers.node(id).spawn_again(&[]));
    brokers.kafka.send("quorum", ["after"]);
    brokers.node(survivor).start_again(&[]);
    let mut values: Vec<_> = brokers.kafka.read("quorum").iter().map(|read| read.payload().unwrap().to_vec()).collect();
    // A first write that timed out on a slow machine may have been stored too.
    values.dedup();
    assert_eq!(values, [&b"before"[..], b"after"]);
}
