//! `trift cluster`: looking at a cluster of Trift's brokers, and taking nodes out of it.

mod render;
mod session;
mod wire;

use std::io::Write;
use std::time::{Duration, Instant};

use self::session::{PATIENCE, Session};
use self::wire::{Action, Node, State, Status};
use crate::cluster::{Cluster, Error, Result};
use crate::listing::{OutputFormat, print};
use crate::progress::count_bar;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub enum ClusterCommand {
    Status,
    /// Moves every replica off a node, which stays a member.
    Drain {
        node: i32,
        wait: bool,
    },
    CancelDrain {
        node: i32,
    },
    /// Moves every replica off a node, dead or alive, and ends its membership.
    Remove {
        node: i32,
        wait: bool,
    },
}

impl ClusterCommand {
    /// Writes the cluster's status after the command to `out`, and a line to `progress` for each step of a wait.
    /// A terminal gets a bar instead.
    pub fn run(
        self,
        cluster: &Cluster,
        format: OutputFormat,
        out: &mut impl Write,
        progress: &mut impl Write,
    ) -> Result<()> {
        let mut session = Session::new(cluster);
        let (action, wait) = match self {
            Self::Status => (Action::Status, None),
            Self::Drain { node, wait } => (Action::Drain(node), wait.then_some((node, Goal::Drained))),
            Self::CancelDrain { node } => (Action::CancelDrain(node), None),
            Self::Remove { node, wait } => (Action::Remove(node), wait.then_some((node, Goal::Removed))),
        };
        let mut status = session.ask(action)?;
        if let Some((node, goal)) = wait {
            status = wait_for(node, goal, &mut session, progress)?;
        }
        let text = match format {
            OutputFormat::Table => render::table(&status),
            OutputFormat::Jsonl => render::json_line(&status),
        };
        print(&text, out)
    }
}

#[derive(Clone, Copy)]
enum Goal {
    Drained,
    Removed,
}

impl Goal {
    fn is_reached(self, node: &Node) -> bool {
        match self {
            Self::Drained => node.state != State::Active && node.replicas == 0,
            Self::Removed => node.state == State::Removed,
        }
    }
}

/// Moving data takes as long as it takes, so only a cluster that has stopped answering ends the wait early.
fn wait_for(id: i32, goal: Goal, session: &mut Session, progress: &mut impl Write) -> Result<Status> {
    let (mut shown, mut last_under_way) = (String::new(), Instant::now());
    let bar = count_bar("Moving", 0, "replicas");
    let action = || format!("follow node {id} any further");
    loop {
        let status = session.ask(Action::Status).map_err(|error| {
            Error::new(
                action(),
                format_args!("{error}. The change is stored: `trift cluster status` shows its progress"),
            )
        })?;
        let Some(node) = status.nodes.iter().find(|node| node.id == id).filter(|node| !goal.is_reached(node)) else {
            return Ok(status);
        };
        // The broker that answers may not have heard of the change yet.
        if node.state != State::Active {
            last_under_way = Instant::now();
        } else if last_under_way.elapsed() > PATIENCE {
            return Err(Error::new(action(), "it is active again, so its drain has been cancelled"));
        }
        let line = format!("node {id} is {}: {} replicas left, {} leading", node.state, node.replicas, node.leaders);
        if !bar.is_hidden() {
            let total = bar.length().unwrap_or(0).max(node.replicas as u64);
            bar.set_length(total);
            bar.set_position(total - node.replicas as u64);
        } else if line != shown && node.state != State::Active {
            // Nobody may be watching, and the change goes on regardless.
            let _ = writeln!(progress, "{line}");
            shown = line;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
