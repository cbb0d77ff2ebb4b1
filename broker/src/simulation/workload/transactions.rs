//! A transactional producer. Each transaction writes to a few partitions and commits its own number as an offset, so
//! that a successor can tell how the last one ended. Some of its requests arrive long after it has given them up.

use std::time::Duration;

use rand::{random, random_range, random_ratio};
use tokio::time::sleep;
use tracing::debug;

use super::offsets::{commit, committed};
use super::session::Session;
use super::{PLACES, Shift, any_place};
use crate::api::{end_txn, produce};
use crate::groups::Claim;
use crate::simulation::OFFSETS_OUTSIDE;
use crate::simulation::client::{Client, Delayed, pause};
use crate::types::Outcome;
use crate::wire::ErrorCode;

struct Writer {
    /// Its transactional id also names its group.
    session: Session,
    /// The offset that the group must have, unless the newest transaction has committed unheard.
    offset: i64,
    /// These arrive in the middle of a later transaction.
    late_end: Option<Delayed<end_txn::Response>>,
    late_write: Option<Delayed<produce::Response>>,
}

pub(super) async fn run(client: Client, shift: Shift) {
    shift.has_topics.cancelled().await;
    let session = Session::open(client, shift.number).await;
    let mut writer = Writer { session, offset: -1, late_end: None, late_write: None };
    loop {
        let is_last = shift.is_over.is_cancelled();
        let outcome = match random_range(0..12) {
            _ if is_last => Some(Outcome::Commit),
            _ if writer.session.transaction == 1 => Some(Outcome::Abort),
            0 => None,
            1 | 2 => Some(Outcome::Abort),
            _ => Some(Outcome::Commit),
        };
        let result = writer.transact(outcome).await;
        debug!("{}: transaction {} with {outcome:?} gives {result:?}", writer.session.id, writer.session.transaction);
        match result {
            Ok(()) if is_last => break,
            Ok(()) if outcome.is_none() => {
                if random_ratio(1, 3) {
                    sleep(Duration::from_secs(3)).await;
                }
                writer.session.start_epoch().await;
            }
            Ok(()) if writer.session.is_haunted => writer.session.start_epoch().await,
            Ok(()) => {}
            Err(code) => writer.session.recover(code).await,
        }
        if result.is_err() || outcome != Some(Outcome::Commit) || random_ratio(1, 3) {
            writer.check_offset().await;
        }
        pause(shift.rest_ms).await;
    }
    writer.check_offset().await;
    // Only its timeout can end this one. Whether it got as far as a write does not matter.
    if random_ratio(1, 8) {
        writer.transact(None).await.ok();
    }
}

impl Writer {
    /// No transaction may be open.
    async fn check_offset(&mut self) {
        let Session { client, id, writer, transaction, .. } = &mut self.session;
        let found = committed(client, id, PLACES[0]).await;
        let outcome = if found == i64::from(*transaction) { Outcome::Commit } else { Outcome::Abort };
        if outcome == Outcome::Abort {
            assert!(found == self.offset, "{id} lost its offset {}, and has {found}", self.offset);
        }
        client.history.lock().ended(*writer, *transaction, outcome, "its offset");
        self.offset = found;
    }

    /// Without an outcome, the transaction is left open.
    async fn transact(&mut self, outcome: Option<Outcome>) -> Result<(), ErrorCode> {
        self.session.transaction += 1;
        for _ in 0..random_range(1..4) {
            self.session.write(any_place()).await?;
            self.let_late_end_arrive().await;
            self.let_late_write_arrive(false).await;
        }
        self.send_offset().await?;
        let Some(outcome) = outcome else { return Ok(()) };
        let gives_up_write = outcome == Outcome::Abort && random();
        let late_write = if gives_up_write { self.session.delay_write(any_place()).await? } else { None };
        let late_end = if random_ratio(1, 4) { self.session.delay_end(outcome).await } else { None };
        self.session.end(outcome).await?;
        (self.late_end, self.late_write) = (late_end, late_write);
        if outcome == Outcome::Commit {
            self.offset = self.session.transaction.into();
        }
        let Client { ends_epochs, lost_an_answer, .. } = self.session.client;
        if gives_up_write && random() {
            // A late AddPartitionsToTxn may have opened a transaction, which the new epoch then aborts.
            self.let_late_write_arrive(lost_an_answer && !ends_epochs).await;
        }
        if gives_up_write && !ends_epochs {
            self.session.start_epoch().await;
        }
        Ok(())
    }

    async fn let_late_end_arrive(&mut self) {
        let Some(late) = self.late_end.take() else { return };
        let answer = late.arrive().await;
        assert!(answer != Some(ErrorCode::NONE), "a late EndTxn has ended the next transaction of {}", self.session.id);
        rare!(LateEndTxnRefused);
    }

    async fn let_late_write_arrive(&mut self, may_land: bool) {
        let Some(late) = self.late_write.take() else { return };
        let answer = late.arrive().await;
        assert!(may_land || answer != Some(ErrorCode::NONE), "{} has written behind its abort marker", self.session.id);
        rare!(LateProduceRefused, answer.is_some_and(|code| code != ErrorCode::NONE));
    }

    async fn send_offset(&mut self) -> Result<(), ErrorCode> {
        let (group, offset) = (self.session.id.clone(), self.session.transaction.into());
        if std::env::var_os(OFFSETS_OUTSIDE).is_some() {
            commit(&mut self.session.client, &group, offset).await;
            return Ok(());
        }
        let outsider = Claim { generation: -1, member_id: "", instance_id: None };
        self.session.send_offset(&group, outsider, PLACES[0], offset).await
    }
}
