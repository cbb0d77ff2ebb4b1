//! Consumes, transforms and produces, as one member of a group. Each partition of the kept topic is the input for the
//! other. Members have transactional ids of their own, so only the group can fence one that has lost its partition.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::seq::IteratorRandom;
use rand::{random_ratio, rng};
use tokio::time::sleep;

use super::member::{GROUP, Member, PARTITIONS, Protocol, SESSION_MS, shorten_sessions};
use super::offsets::committed;
use super::session::Session;
use super::{Shift, reader};
use crate::simulation::client::{Client, pause};
use crate::simulation::clock::now_ms;
use crate::simulation::history::{Place, Topic};
use crate::types::Outcome;
use crate::wire::ErrorCode;

const FENCED: [ErrorCode; 3] =
    [ErrorCode::ILLEGAL_GENERATION, ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::FENCED_INSTANCE_ID];

fn counterpart(place: Place) -> Place {
    Place { index: PARTITIONS - 1 - place.index, ..place }
}

struct Worker {
    session: Session,
    member: Member,
    /// By partition and since when it is owned. It asks for the group's offset only when it is given one.
    positions: BTreeMap<(i32, u64), i64>,
}

/// The one that `stays_longest` must get all partitions once the others have left, and then succeed once more.
pub(super) async fn run(mut client: Client, shift: Shift, protocol: Protocol, stays_longest: bool) {
    shift.has_topics.cancelled().await;
    if stays_longest {
        shorten_sessions(&mut client).await;
    }
    let (session, member) = (Session::open(client, shift.number).await, Member::new(shift.number, protocol));
    let mut worker = Worker { session, member, positions: BTreeMap::new() };
    while stays_longest || !shift.is_over.is_cancelled() {
        let is_over = shift.is_over.is_cancelled();
        worker.member.keep_up(&mut worker.session.client).await;
        if worker.step(!is_over).await && is_over && worker.member.owned.len() == PARTITIONS as usize {
            break;
        }
        if !is_over && random_ratio(1, 25) {
            worker.member.restart(&mut worker.session.client).await;
        }
        pause(if is_over { 100 } else { 500 }).await;
    }
    worker.member.leave(&mut worker.session.client).await;
}

impl Worker {
    /// Says whether it has committed.
    async fn step(&mut self, may_stall: bool) -> bool {
        let Some((&index, &owned_ms)) = self.member.owned.iter().choose(&mut rng()) else { return false };
        let input = Place { topic: Topic::Kept, index };
        let start = match self.positions.remove(&(index, owned_ms)) {
            Some(position) => position,
            None => committed(&mut self.session.client, GROUP, input).await.max(0),
        };
        let end = reader::poll(&mut self.session.client, input, start).await;
        if may_stall && random_ratio(1, 15) {
            sleep(Duration::from_millis(SESSION_MS as u64)).await;
            pause(2000).await;
        }
        self.session.transaction += 1;
        self.session.client.history.lock().consumes(self.session.writer, self.session.transaction, start..end);
        let outcome = self.transact(input, owned_ms, end).await;
        match outcome {
            Ok(()) if self.session.is_haunted => self.session.start_epoch().await,
            Ok(()) => {}
            Err(code) if FENCED.contains(&code) => {
                rare!(StaleCommitFenced);
                self.session.start_epoch().await;
            }
            Err(code) => self.session.recover(code).await,
        }
        self.positions.extend(outcome.is_ok().then_some(((index, owned_ms), end)));
        outcome.is_ok()
    }

    async fn transact(&mut self, input: Place, owned_ms: u64, end: i64) -> Result<(), ErrorCode> {
        let Self { session, member, .. } = self;
        session.write(counterpart(input)).await?;
        let sent_ms = now_ms();
        session.send_offset(GROUP, member.claim(), input, end).await?;
        session.client.history.lock().ownership.committed(session.writer, input.index, owned_ms, sent_ms);
        session.end(Outcome::Commit).await
    }
}

/// `output` must have been read to its end.
pub(super) async fn audit(client: &mut Client, output: Place) {
    let offset = committed(client, GROUP, counterpart(output)).await;
    client.history.lock().processed_once(output, offset.max(0));
}
