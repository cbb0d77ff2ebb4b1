//! The Raft port: hears other nodes' pulses, and answers their calls.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::Poll;

use tokio::io::BufReader;
use tokio::sync::{mpsc, oneshot};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use super::greeting::GREETING_TIMEOUT;
use super::{Lane, MAX_FRAME_BYTES, PULSE_INTERVAL, PULSE_NUMBER, Peers, frame};
use crate::connection::accept;
use crate::env::{Connection, Listener};

/// A node is dead after this many checks, two pulses apart, that heard nothing. Checks are counted, and not time, so
/// that a node that was paused or starved itself does not blame the others.
const SILENT_CHECKS: u32 = 6;

/// Callers that have proved nothing yet must not use up the node's file handles. The oldest makes room, so that
/// silent ones cannot keep a node out.
const MAX_UNGREETED: usize = 256;

impl Peers {
    pub(crate) fn listen(self: &Arc<Self>, mut listener: Box<dyn Listener>) {
        let peers = Arc::clone(self);
        self.spawn(async move {
            let mut ungreeted = VecDeque::<oneshot::Sender<()>>::new();
            for number in 1.. {
                let (connection, served) = (accept(&mut *listener).await, Arc::clone(&peers));
                let (place, evicted) = oneshot::channel();
                ungreeted.retain(|place| !place.is_closed());
                if ungreeted.len() == MAX_UNGREETED {
                    ungreeted.pop_front();
                }
                ungreeted.push_back(place);
                peers.spawn(async move {
                    let caller = connection.peer;
                    if let Err(error) = served.serve(connection, number, evicted).await
                        && error.kind() == io::ErrorKind::InvalidData
                    {
                        tracing::warn!("closed the connection from {caller} to the Raft port: {error}");
                    }
                });
            }
        });
    }

    async fn serve(&self, connection: Connection, number: u64, evicted: oneshot::Receiver<()>) -> io::Result<()> {
        let greeting = async {
            let mut connection = timeout(GREETING_TIMEOUT, self.guard.accepted(connection)).await??;
            let greeted = timeout(GREETING_TIMEOUT, self.welcome(&mut connection)).await??;
            io::Result::Ok(greeted.map(|(hello, lane)| (connection, hello, lane)))
        };
        let greeted = tokio::select! {
            biased;
            _ = evicted => None,
            greeted = greeting => greeted?,
        };
        let Some((connection, hello, lane)) = greeted else { return Ok(()) };
        let node = hello.from.id.node;
        if lane == Lane::Control {
            self.relocate(node, hello.from.raft_addr.clone());
            self.liveness.connected(hello.from, hello.boot, number);
        }
        let ((replies, queue), silent_checks) = (mpsc::unbounded_channel(), AtomicU32::new(0));
        let mut reader = BufReader::new(connection.reader);
        let calls = async {
            loop {
                let (call_number, body) = frame::read(&mut reader, MAX_FRAME_BYTES).await?;
                silent_checks.store(0, Ordering::Relaxed);
                if call_number != PULSE_NUMBER {
                    self.start_answer(call_number, &body, &replies).await;
                } else if !self.liveness.hear(node, number, frame::decode(&body)?) {
                    return Ok(());
                }
            }
        };
        // The other lanes may idle. They end with the control lane, which is made before them.
        let silence = async {
            while silent_checks.fetch_add(1, Ordering::Relaxed) < SILENT_CHECKS
                || (lane != Lane::Control && self.liveness.boot_of(node) == Some(hello.boot))
            {
                sleep(2 * PULSE_INTERVAL).await;
            }
        };
        let ended = tokio::select! {
            ended = calls => ended,
            ended = frame::write_all(connection.writer, queue) => ended,
            () = silence => Ok(()),
        };
        self.liveness.disconnected(node, number);
        ended
    }

    /// Takes the call's first step before the next is read, so that a partition's appends reach Raft in order.
    async fn start_answer(&self, number: u64, call: &[u8], replies: &mpsc::UnboundedSender<Vec<u8>>) {
        let mut answer = self.answer(call);
        match futures::poll!(unconstrained(&mut answer)) {
            Poll::Ready(reply) => drop(replies.send(reply.numbered(number))),
            Poll::Pending => {
                let replies = replies.clone();
                self.spawn(async move { drop(replies.send(answer.await.numbered(number))) });
            }
        }
    }
}
