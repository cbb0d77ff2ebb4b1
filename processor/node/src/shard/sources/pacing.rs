//! Which of a shard's sources to read now: lookup tables first, and the others in step by event time.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use trift_dataflow::{NodeId, Shard};

use super::lead::{GRACE, Lead};
use super::{Feed, Flow, Input};
use crate::job::{Intake, SourceFigures, Standing};
use crate::shard::ShardContext;
use crate::shard::outbox::Outbox;

pub(in crate::shard) struct Source {
    pub(in crate::shard) node: NodeId,
    pub(in crate::shard) input: Box<dyn Input>,
    /// Sources are named by their operators' ids, which are the same in each revision of a part.
    pub(in crate::shard) id: u32,
    /// Whether it had to wait when it was last its turn.
    pub(in crate::shard) is_held: bool,
    /// It goes on from what earlier attempts have committed.
    intake: Intake,
    is_looked_up: bool,
    waits_for: BTreeSet<u32>,
    in_step_with: BTreeSet<u32>,
    records: u64,
    lead_here: Lead,
    lead_elsewhere: Lead,
}

pub(in crate::shard) fn open_sources(context: &ShardContext) -> Result<Vec<Source>> {
    let graph = &context.plan.graph;
    let ids = |nodes: &BTreeSet<NodeId>| nodes.iter().map(|&node| graph.operator_id(node).0).collect();
    let sources = context.plan.sources.iter().map(|source| {
        let (pace, id) = (graph.pace(source.node), graph.operator_id(source.node).0);
        let intake = context.local.figures.lock().sources.get(&id).map(|it| it.intake.clone()).unwrap_or_default();
        Ok(Source {
            node: source.node,
            input: super::open(context, source, &pace)?,
            id,
            is_held: false,
            intake,
            is_looked_up: pace.is_looked_up,
            waits_for: ids(&pace.waits_for),
            in_step_with: ids(&pace.in_step_with),
            records: 0,
            lead_here: Lead::default(),
            lead_elsewhere: Lead::default(),
        })
    });
    sources.collect()
}

pub(in crate::shard) fn standing(sources: &mut [Source], now: Duration) -> Standing {
    let mut standing = Standing::default();
    for source in sources {
        if source.is_looked_up && source.input.is_loading() {
            standing.loading.insert(source.id);
        }
        if !source.in_step_with.is_empty() {
            standing.backlogs.extend(source.input.backlog_watermark(now).map(|watermark| (source.id, watermark)));
        }
    }
    standing
}

impl Source {
    /// A source without a backlog waits only for tables. A table that is loading never waits, so no two sources wait
    /// for each other.
    pub(in crate::shard) fn must_wait(&mut self, here: &Standing, elsewhere: &Standing, now: Duration) -> bool {
        if here.loading.contains(&self.id) {
            return false;
        }
        if [here, elsewhere].iter().any(|standing| !standing.loading.is_disjoint(&self.waits_for)) {
            return true;
        }
        let Some(&watermark) = here.backlogs.get(&self.id) else {
            (self.lead_here, self.lead_elsewhere) = Default::default();
            return false;
        };
        let slowest = |of: &Standing| self.in_step_with.iter().filter_map(|id| of.backlogs.get(id)).min().copied();
        let own = (watermark, self.records);
        self.lead_here.is_too_long(own, slowest(here), now, Duration::ZERO)
            | self.lead_elsewhere.is_too_long(own, slowest(elsewhere), now, GRACE)
    }

    pub(in crate::shard) fn figures(&self, now: Duration) -> SourceFigures {
        let (intake, partitions) = (self.intake.clone(), self.input.partitions(now));
        SourceFigures { intake, partitions, is_held: self.is_held, is_loading: self.input.is_loading() }
    }

    /// Feeds about one batch, and gives the number of its records too.
    pub(in crate::shard) fn read(
        &mut self,
        shard: &mut Shard,
        outbox: &mut Outbox,
        now: Duration,
    ) -> Result<(Flow, u64)> {
        let before = self.records;
        let (records, intake) = (&mut self.records, &mut self.intake);
        let flow = self.input.read(&mut Feed { source: self.node, shard, outbox, records, intake }, now)?;
        Ok((flow, self.records - before))
    }
}
