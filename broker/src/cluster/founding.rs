//! How a node comes by its cluster's charter, and finds out that it has come to the wrong cluster.
//!
//! A node with an empty disk cannot tell a new cluster from one that it has forgotten. So it takes any charter that
//! exists, and one is drawn up only when every founder says that it has none, by the founder with the lowest id.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use trift_config::broker::BrokerSettings;

use crate::env::Random;
use crate::error::StartError;
use crate::peers::{Charter, Peers, Welcome};

const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
/// A node that was moved to another address may count as running at the old one for this long.
const ID_PATIENCE: Duration = Duration::from_secs(4);
const REMINDER: Duration = Duration::from_secs(10);

/// Asks the nodes that the settings name, round after round.
struct Inquiry<'a> {
    settings: &'a BrokerSettings,
    peers: &'a Peers,
    pause: Duration,
    id_taken_since: Option<Instant>,
}

struct Round<'a> {
    answers: Vec<(&'a str, Welcome)>,
    /// The addresses that gave no answer, each with the reason.
    silent: Vec<String>,
}

impl<'a> Inquiry<'a> {
    fn new(settings: &'a BrokerSettings, peers: &'a Peers) -> Self {
        Self { settings, peers, pause: Duration::ZERO, id_taken_since: None }
    }

    async fn next_round(&mut self) -> Result<Round<'a>, StartError> {
        let (settings, peers) = (self.settings, self.peers);
        let founders = settings.peers.iter().filter(|(node, _)| **node != peers.id());
        let contacts: Vec<_> = founders
            .map(|(node, address)| (Some(*node), address))
            .chain(settings.join.iter().map(|it| (None, it)))
            .collect();
        loop {
            if !self.pause.is_zero() {
                sleep(self.pause).await;
            }
            self.pause = (2 * self.pause).clamp(PAUSES.0, PAUSES.1);
            let mut round = Round { answers: Vec::new(), silent: Vec::new() };
            let answers = join_all(contacts.iter().map(|(_, address)| peers.inquire(address))).await;
            for ((expected, address), answer) in contacts.iter().zip(answers) {
                match (answer, expected) {
                    (Ok(welcome), Some(node)) if welcome.from.id.node != *node => {
                        round.silent.push(format!("{address} (it is node {}, not {node})", welcome.from.id.node));
                    }
                    (Ok(welcome), _) => round.answers.push((address, welcome)),
                    (Err(error), _) => round.silent.push(format!("{address} ({error})")),
                }
            }
            let is_ours =
                |welcome: &&Welcome| peers.charter.get().is_none_or(|it| welcome.charter.as_ref() == Some(it));
            let mut ours = round.answers.iter().map(|(_, welcome)| welcome).filter(is_ours);
            match ours.find_map(|welcome| welcome.id_taken_at.clone()) {
                None => return Ok(round),
                Some(address) if self.id_taken_since.get_or_insert_with(Instant::now).elapsed() > ID_PATIENCE => {
                    return Err(StartError::NodeIdTaken { node: peers.id(), address });
                }
                Some(_) => {}
            }
        }
    }
}

/// Waits until a node with an empty disk has a cluster to belong to. Also returns the addresses that it has learnt.
pub(crate) async fn find_charter(
    settings: &BrokerSettings,
    peers: &Peers,
    random: &dyn Random,
) -> Result<(Charter, Vec<(i32, String)>), StartError> {
    let (mut inquiry, mut reminded) = (Inquiry::new(settings, peers), Instant::now());
    let may_found = settings.join.is_none() && settings.peers.keys().all(|node| *node >= peers.id());
    loop {
        let Round { answers, silent } = inquiry.next_round().await?;
        let charters: Vec<_> = answers.iter().filter_map(|(_, welcome)| welcome.charter.as_ref()).collect();
        let is_most_common = |it: &&&Charter| 2 * charters.iter().filter(|other| other == it).count() > charters.len();
        if let Some(&charter) = charters.iter().find(is_most_common) {
            let members = answers.iter().filter(|(_, welcome)| welcome.charter.as_ref() == Some(charter));
            return Ok((charter.clone(), members.flat_map(|(_, welcome)| welcome.directory.clone()).collect()));
        }
        if may_found && charters.is_empty() && silent.is_empty() {
            let others = answers.into_iter().map(|(_, welcome)| welcome.from);
            let founders = [peers.me.clone()].into_iter().chain(others).collect();
            return Ok((Charter { cluster: random.uuid(), founders }, Vec::new()));
        }
        if reminded.elapsed() > REMINDER {
            reminded = Instant::now();
            match (charters.is_empty(), silent.is_empty()) {
                (false, _) => tracing::warn!("waiting, as the nodes in --peers belong to different clusters"),
                (true, true) => tracing::warn!("waiting, as no node that --peers or --join names has a cluster yet"),
                (true, false) => tracing::warn!("waiting for {}", silent.join(", ")),
            }
        }
    }
}

/// Checks a charter that was stored against the nodes that the settings name. Returns once one of them shares it.
pub(crate) async fn vet(settings: &BrokerSettings, peers: &Peers) -> Result<(), StartError> {
    let mut inquiry = Inquiry::new(settings, peers);
    loop {
        let Round { answers, silent } = inquiry.next_round().await?;
        let chartered = answers.iter().filter(|(_, welcome)| welcome.charter.is_some());
        let (ours, foreign): (Vec<_>, Vec<_>) =
            chartered.partition(|(_, it)| it.charter.as_ref() == peers.charter.get());
        // One stranger among the founders is its own problem, and must not stop this node.
        if 2 * foreign.len() > settings.peers.len().max(1) {
            return Err(StartError::OtherCluster {
                folder: settings.data_dir.clone(),
                address: foreign[0].0.to_owned(),
            });
        }
        if !ours.is_empty() || (answers.is_empty() && silent.is_empty()) {
            return Ok(());
        }
    }
}
