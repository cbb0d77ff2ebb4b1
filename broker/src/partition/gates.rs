//! Keeps a producer's transactional batches and its markers in order, while the coordinator is asked about either.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Partition, Reign};
use crate::types::{Offset, Producer};
use crate::wire::ErrorCode;

/// What the coordinator said about a transaction that has since written here.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Opened {
    pub(crate) producer: Producer,
    /// The offset of its record in the coordinator's log, which is after the last decision and before its own.
    pub(crate) recorded_at: Offset,
    /// The newest that has brought one of its batches.
    pub(crate) connection: u64,
}

/// By producer id. They last for one reign.
#[derive(Default)]
pub(super) struct Gates {
    gates: BTreeMap<i64, Arc<Mutex<Option<Opened>>>>,
    sweep_at: usize,
}

/// Sole access to a producer's transaction in one partition.
pub(crate) struct Pass {
    /// What the holder learns is true of this reign only, so it must append in it.
    pub(crate) reign: Reign,
    pub(crate) is_open: bool,
    /// `None` while the transaction is open means that it began in an earlier reign.
    pub(crate) opened: OwnedMutexGuard<Option<Opened>>,
}

impl Partition {
    pub(crate) async fn enter_gate(&self, producer_id: i64) -> Result<Pass, ErrorCode> {
        let (reign, gate) = self.with_leader(None, |leader| {
            let Gates { gates, sweep_at } = &mut leader.gates;
            if gates.len() >= *sweep_at {
                gates.retain(|id, gate| Arc::strong_count(gate) > 1 || leader.sequencer.is_in_transaction(*id));
                *sweep_at = 2 * gates.len() + 16;
            }
            Ok((leader.reign, Arc::clone(gates.entry(producer_id).or_default())))
        })?;
        let mut opened = gate.lock_owned().await;
        let is_open = self.with_leader(Some(reign), |leader| Ok(leader.sequencer.is_in_transaction(producer_id)))?;
        opened.take_if(|_| !is_open);
        Ok(Pass { reign, is_open, opened })
    }
}
