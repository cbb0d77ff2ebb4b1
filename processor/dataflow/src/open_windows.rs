//! The running totals of windows that have not closed, as rows of a view.
//!
//! A throw-away shard opens on a snapshot of a real one's state, and is told that its input has ended. So the operators
//! themselves give the rows that they would emit if no other record came.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::error::Result;
use crate::graph::{Aggregate, Graph, NodeId, Operator, OperatorId, View};
use crate::progress::{Progress, WatermarkMerger};
use crate::shard::{Durability, Shard};
use crate::state::{Changes, Entry, Keyspace, Store};

const ROWS_PER_STEP: usize = 8192;
/// What a map takes for an entry, besides its bytes.
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// A view of window aggregates.
pub struct OpenWindows {
    graph: Arc<Graph>,
    view: OperatorId,
    aggregates: BTreeSet<OperatorId>,
}

impl OpenWindows {
    /// `None` unless all the view's rows come from window aggregates, through steps that keep no state, and none
    /// of those aggregates reads another.
    pub fn of(graph: &Arc<Graph>, view: &View) -> Option<Self> {
        let mut pending = BTreeSet::from_iter(graph.nodes.iter().find(|node| node.id == view.operator)?.inputs.clone());
        let mut aggregates = BTreeSet::new();
        while let Some(NodeId(place)) = pending.pop_last() {
            let node = &graph.nodes[place];
            match &node.operator {
                Operator::Project(_) | Operator::Filter(_) | Operator::Unnest(_) | Operator::Union => {
                    pending.extend(&node.inputs);
                }
                Operator::Keyed(keyed) => {
                    (&**keyed as &dyn Any).downcast_ref::<Aggregate>()?.window?;
                    aggregates.insert(NodeId(place));
                }
                _ => return None,
            }
        }
        // Each shard would feed the outer one its own open windows alone.
        let is_nested = aggregates.iter().any(|&outer| graph.lineage(outer).skip(1).any(|it| aggregates.contains(&it)));
        let aggregates = aggregates.into_iter().map(|aggregate| graph.operator_id(aggregate)).collect();
        (!is_nested).then(|| Self { graph: graph.clone(), view: view.operator, aggregates })
    }

    /// The view's entries for the open windows in one shard's state, in key order. `None` if they, and the work on
    /// them, take more than `max_bytes`.
    pub fn entries(&self, state: Arc<dyn Store>, max_bytes: usize) -> Result<Option<Vec<Entry>>> {
        let hidden = self.graph.nodes.iter().map(|node| node.id).filter(|id| !self.aggregates.contains(id));
        let scratch = Arc::new(Scratch { state, hidden: hidden.collect(), written: Mutex::default() });
        for &aggregate in &self.aggregates {
            // The watermark tells which windows have been emitted, where one stored slice serves several.
            let key = Keyspace::of_shard(aggregate).store_key(&[]);
            let watermark = scratch.get(&key)?.map(|stored| WatermarkMerger::watermark_in(&stored)).transpose()?;
            scratch.written().insert(key, watermark.map(|watermark| WatermarkMerger::all_at(watermark, 1)));
        }
        let durability = Durability {
            store: scratch.clone(),
            fired_per_step: ROWS_PER_STEP,
            max_bytes: usize::MAX,
            idle_timeout: Duration::ZERO,
            keys_expire: false,
        };
        let mut shard = Shard::durable(self.graph.clone(), 0, 1, &durability, Duration::ZERO)?;
        for source in self.graph.nodes().filter(|&node| self.graph.inputs(node).is_empty()) {
            shard.advance(source, Progress::END);
        }
        let mut bytes = 0;
        loop {
            shard.flush(Duration::ZERO)?;
            bytes += scratch.apply(&shard.take_effects().changes);
            if bytes > max_bytes {
                return Ok(None);
            }
            if !shard.has_more_to_fire() {
                break;
            }
            shard.limit_caches(max_bytes / 2);
        }
        let (keyspace, written) = (Keyspace::keyed(self.view), std::mem::take(&mut *scratch.written()));
        let of_view = written.into_iter().filter(|(key, _)| key.starts_with(keyspace.prefix()));
        Ok(Some(of_view.filter_map(|(key, value)| Some((key, value?))).collect()))
    }
}

/// The throw-away shard's own changes, over the aggregates' state. Every other operator starts empty.
struct Scratch {
    state: Arc<dyn Store>,
    hidden: BTreeSet<OperatorId>,
    written: Mutex<BTreeMap<Vec<u8>, Option<Vec<u8>>>>,
}

impl Scratch {
    fn written(&self) -> MutexGuard<'_, BTreeMap<Vec<u8>, Option<Vec<u8>>>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hides(&self, key: &[u8]) -> bool {
        key.first_chunk().is_some_and(|id| self.hidden.contains(&OperatorId(u32::from_be_bytes(*id))))
    }

    /// Gives the memory that this adds, at most.
    fn apply(&self, changes: &Changes) -> usize {
        let entries = changes.iter().map(|(key, value)| (key[1..].to_vec(), value.map(<[u8]>::to_vec)));
        self.written().extend(entries);
        changes.bytes() + changes.len() * ENTRY_OVERHEAD_BYTES
    }
}

impl Store for Scratch {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.written().get(key) {
            Some(value) => Ok(value.clone()),
            None if self.hides(key) => Ok(None),
            None => self.state.get(key),
        }
    }

    fn scan(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let (written, mut from, mut entries) = (self.written(), from.max(prefix).to_vec(), Vec::new());
        let own = written.range(from.clone()..).take_while(|(key, _)| key.starts_with(prefix));
        let own = own.filter_map(|(key, value)| Some((key.clone(), value.clone()?))).take(limit);
        let mut page_len = limit;
        while !self.hides(prefix) && entries.len() < limit {
            let page = self.state.scan(prefix, &from, page_len)?;
            let next = page.last().filter(|_| page.len() == page_len).map(|(last, _)| [last, &[0][..]].concat());
            entries.extend(page.into_iter().filter(|(key, _)| !written.contains_key(key)));
            let Some(next) = next else { break };
            // Longer pages get past a run of deleted keys in few scans.
            (from, page_len) = (next, page_len.saturating_mul(2).min(ROWS_PER_STEP));
        }
        entries.extend(own);
        entries.sort_unstable();
        entries.truncate(limit);
        Ok(entries)
    }
}
