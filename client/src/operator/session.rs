//! Gets an answer from whichever broker can give one.

use std::time::{Duration, Instant};

use super::wire::{self, Action, NO_CONTROLLER, Response, State, Status};
use crate::cluster::{Cluster, Error, Result};
use crate::wire::Connection;

/// How long a cluster may be without a controller, or out of reach, before a command gives up.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Session {
    cluster: Cluster,
    /// The one that answered last comes first. Members that an answer names are added, as the user's may be leaving.
    brokers: Vec<String>,
    has_been_answered: bool,
}

impl Session {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            brokers: cluster.servers().split(',').map(str::to_owned).collect(),
            has_been_answered: false,
        }
    }

    /// Every action is safe to repeat.
    pub(super) fn ask(&mut self, action: Action) -> Result<Status> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (mut failures, mut lacks_controller) = (Vec::new(), false);
            for index in 0..self.brokers.len() {
                let connection = Connection::open(&self.cluster, &self.brokers[index]);
                let response = match connection.and_then(|mut it| it.call(&wire::request(action), wire::response)) {
                    Ok(response) => response,
                    Err(cause) => {
                        failures.push(format!("{}: {cause}", self.brokers[index]));
                        continue;
                    }
                };
                self.learn(&response.status);
                match response {
                    Response { error: 0, status, .. } => {
                        self.brokers.swap(0, index);
                        return Ok(status);
                    }
                    Response { error: NO_CONTROLLER, .. } => lacks_controller = true,
                    Response { error, message, .. } => {
                        return Err(Error::new(action, message.unwrap_or(format!("the broker gave error {error}"))));
                    }
                }
            }
            // A mistyped address should not cost a wait.
            if !self.has_been_answered || Instant::now() > deadline {
                let cause = if lacks_controller {
                    "the cluster has no controller. Start enough of its nodes to make a majority".to_owned()
                } else {
                    format!(
                        "no broker answers ({}). Give --brokers a Trift broker's Kafka address",
                        failures.join("; ")
                    )
                };
                return Err(Error::new(action, cause));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn learn(&mut self, status: &Status) {
        self.has_been_answered = true;
        for node in status.nodes.iter().filter(|node| node.state != State::Removed && !node.kafka_addr.is_empty()) {
            if !self.brokers.contains(&node.kafka_addr) {
                self.brokers.push(node.kafka_addr.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::wire::tests::answer;
    use super::*;

    /// The address of a server that gives each of `replies` to one request.
    fn server(replies: Vec<Vec<u8>>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for reply in replies {
                let (mut stream, _) = listener.accept().unwrap();
                stream.read_exact(&mut wire::request(Action::Status).frame().to_vec()).unwrap();
                stream.write_all(&reply).unwrap();
            }
        });
        address
    }

    fn framed(error: u8) -> Vec<u8> {
        [(answer(error).len() as u32).to_be_bytes().to_vec(), answer(error)].concat()
    }

    #[test]
    fn a_request_outlasts_an_election_and_passes_over_a_broker_that_hangs_up() {
        let brokers = [server(vec![Vec::new(); 3]), server(vec![framed(41), framed(41), framed(0)])];
        let status = Session::new(&Cluster::new(&brokers.join(","))).ask(Action::Drain(7)).unwrap();
        assert_eq!(status.nodes[0].state, State::Draining);
    }

    #[test]
    fn a_refusal_or_a_stranger_is_reported_at_once() {
        for (reply, cause) in [
            (framed(42), "the broker gave error 42"),
            (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "its answer cannot be read"),
            (Vec::new(), "closed the connection"),
        ] {
            let error = Session::new(&Cluster::new(&server(vec![reply]))).ask(Action::Remove(7)).unwrap_err();
            let message = error.to_string();
            assert!(message.starts_with("cannot remove node 7: ") && message.contains(cause), "{message}");
        }
    }
}
