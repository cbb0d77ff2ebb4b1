//! The clients. Each has a host of its own, works until it is told to finish, and reports what it hears to the checker.

mod admin;
mod churn;
mod member;
mod offsets;
mod pipeline;
mod producer;
mod reader;
mod records;
mod session;
mod transactions;

use std::sync::Arc;

use parking_lot::Mutex;
use rand::{random, random_range, random_ratio};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::member::Protocol;
use super::client::Client;
use super::history::{History, Place, Topic};
use super::machine::{Crash, Machine};
use super::network::Host;
use super::world::World;

const FIRST_HOST: Host = 100;

const PLACES: [Place; 5] = [
    Place { topic: Topic::Kept, index: 0 },
    Place { topic: Topic::Kept, index: 1 },
    Place { topic: Topic::Compacted, index: 0 },
    Place { topic: Topic::Trimmed, index: 0 },
    Place { topic: Topic::Expiring, index: 0 },
];

fn any_place() -> Place {
    PLACES[random_range(0..PLACES.len())]
}

/// What each client is started with.
#[derive(Clone)]
struct Shift {
    /// Tells a writer's records, transactional id and group from the others'.
    number: u32,
    /// The longest rest between two steps.
    rest_ms: u64,
    has_topics: CancellationToken,
    is_over: CancellationToken,
}

pub(super) struct Workload {
    history: Arc<Mutex<History>>,
    shift: Shift,
    tasks: Vec<(String, JoinHandle<()>)>,
    removal: Option<(Host, JoinHandle<()>)>,
}

impl Workload {
    pub(super) fn start(world: &World) -> Self {
        let (has_topics, is_over) = (CancellationToken::new(), CancellationToken::new());
        let shift = Shift { number: 0, rest_ms: 0, has_topics, is_over };
        let mut workload = Self { history: Arc::default(), shift, tasks: Vec::new(), removal: None };
        workload.spawn(world, "the administrator", admin::create_and_trim);
        for place in PLACES {
            workload.spawn(world, &format!("the producer of {place:?}"), |client, shift| {
                producer::run(client, shift, place)
            });
        }
        for ends_epochs in [false, true] {
            workload.spawn(world, "a transactional producer", |mut client, shift| {
                client.ends_epochs = ends_epochs;
                transactions::run(client, shift)
            });
            workload.spawn(world, "a reader", reader::follow);
        }
        workload.spawn(world, "the committer of offsets", offsets::run);
        workload
    }

    /// Adds some of the clients that not every seed has, or all of them.
    pub(super) fn add_variety(&mut self, world: &World, has_all: bool) {
        if has_all || random_ratio(1, 3) {
            let protocol = [Protocol::Classic, Protocol::Consumer, Protocol::Either][random_range(0..3)];
            info!("== the group's protocol is {protocol:?}");
            for stays_longest in [true, false, false] {
                self.spawn(world, "a member of the group", |mut client, shift| {
                    client.ends_epochs = random();
                    pipeline::run(client, shift, protocol, stays_longest)
                });
            }
        }
        if has_all || random_ratio(1, 6) {
            self.spawn(world, "the creator and deleter of topics", churn::run);
        }
        if has_all || random_ratio(1, 4) {
            let least_copies = world.machines.iter().filter(|it| it.settings.join.is_none()).count().min(3);
            self.spawn(world, "the mover of partitions", |client, shift| admin::reassign(client, shift, least_copies));
        }
    }

    fn client(&mut self, world: &World) -> Client {
        self.shift.number += 1;
        let host = FIRST_HOST + self.shift.number as Host;
        let brokers = world.machines.iter().map(|it| (it.id(), it.settings.kafka_addr.clone())).collect();
        Client::new(host, world.wires.interface(host), brokers, Arc::clone(&self.history))
    }

    fn spawn<F>(&mut self, world: &World, name: &str, work: impl FnOnce(Client, Shift) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let client = self.client(world);
        let shift = Shift { rest_ms: [200, 500, 1500][random_range(0..3)], ..self.shift.clone() };
        let name = format!("{name} (client {})", FIRST_HOST + shift.number as Host);
        self.tasks.push((name, world.clients.runtime.spawn(work(client, shift))));
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = Host> + use<> {
        FIRST_HOST + 1..=FIRST_HOST + self.shift.number as Host
    }

    /// Each writer ends after one more step has succeeded.
    pub(super) fn finish(&self) {
        self.shift.is_over.cancel();
    }

    /// Reads every partition from its start to its end.
    pub(super) fn audit(&mut self, world: &World) {
        for place in PLACES {
            self.spawn(world, &format!("the audit of {place:?}"), |mut client, _| async move {
                reader::audit(&mut client, place).await;
                if place.topic == Topic::Kept {
                    pipeline::audit(&mut client, place).await;
                }
            });
        }
    }

    pub(super) fn unfinished(&self) -> Vec<String> {
        self.tasks.iter().filter(|(_, task)| !task.is_finished()).map(|(name, _)| name.clone()).collect()
    }

    /// The partitions in which no record has been acknowledged or read yet.
    pub(super) fn unwritten(&self) -> Vec<String> {
        let unwritten = PLACES.into_iter().filter(|place| self.history.lock().end(*place) == 0);
        unwritten.map(|place| format!("a record in {place:?}")).collect()
    }

    pub(super) fn summary(&self) -> String {
        self.history.lock().summary()
    }

    /// Drains a node and removes it, or with `is_dead` removes one that will never be back.
    pub(super) fn remove_node(&mut self, world: &mut World, node: Host, is_dead: bool) {
        info!("== removing node {node}, dead: {is_dead}");
        let machine = world.machines.iter_mut().find(|machine| machine.id() == node).expect("it is a member");
        machine.is_leaving = true;
        if is_dead {
            machine.crash(Crash::PowerLoss);
            world.machines.retain(|machine| machine.id() != node);
        }
        let removal = admin::remove_node(self.client(world), node, is_dead);
        self.removal = Some((node, world.clients.runtime.spawn(removal)));
    }

    pub(super) fn is_removing(&self) -> bool {
        self.removal.is_some()
    }

    pub(super) fn unfinished_removal(&self) -> Vec<String> {
        let unfinished = self.removal.iter().filter(|(_, task)| !task.is_finished());
        unfinished.map(|(node, _)| format!("the removal of node {node}")).collect()
    }

    /// Switches off a node whose removal is done.
    pub(super) fn retire_removed_node(&mut self, world: &mut World) {
        let Some((node, _)) = self.removal.take_if(|(_, task)| task.is_finished()) else { return };
        let retired = world.machines.extract_if(.., |machine| machine.id() == node);
        retired.for_each(|mut machine: Machine| machine.crash(Crash::PowerLoss));
    }
}
