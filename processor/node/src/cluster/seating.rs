//! Decides which node owns each shard and which follow it, from a survey alone.
//!
//! A part's shards are spread in proportion to the nodes' speeds, as it goes only as fast as its slowest shard.

use std::collections::BTreeMap;

use super::Survey;
use crate::catalog::{Grant, JobRecord, NodeId, PartRecord, PlacedPart, Placement, Seat};

/// A node this many times slower than the fastest owns nothing: its share would gain less than its stalls cost.
const WEAKNESS: f64 = 4.0;
/// A move must be this much better than staying, so that noise in the speeds cannot move a shard back and forth.
const MARGIN: f64 = 1.2;
/// Disks that are within this many changelog records of each other are equally warm.
const WARMTH_SLACK: i64 = 10_000;

/// A generation and a shard.
type ShardId = (u64, usize);

/// Also gives the shards that change owner by choice.
pub(super) fn arrange(survey: &Survey, may_move: impl Fn(ShardId) -> bool) -> (Placement, Vec<ShardId>) {
    let catalog = &survey.catalog;
    let (mut placement, mut moved) = (Placement::clone(&catalog.placement), Vec::new());
    let mut owned = Counts::new();
    placement.parts.values().flat_map(|placed| &placed.seats).for_each(|seat| count(&mut owned, bearer(seat), 1.0));
    for (name, job) in &catalog.jobs {
        // What a change removed must be fenced before what it added writes anything.
        let may_start = catalog.outdated_parts().all(|(_, placed)| placed.job != *name);
        for part in job.parts.iter().filter(|_| may_start) {
            let new = || PlacedPart { job: name.clone(), revision: part.revision, seats: Vec::new() };
            let seats = &mut placement.parts.entry(part.generation).or_insert_with(new).seats;
            seats.resize(part.shards, Seat::default());
            let Some(mut table) = Table::new(survey, part, seats, &mut owned) else { continue };
            for (shard, seat) in seats.iter_mut().enumerate() {
                table.fill(shard, seat, job.asked_at);
            }
            for (shard, seat) in seats.iter_mut().enumerate() {
                let id = (part.generation, shard);
                // A move would end a query.
                if job.cut.is_none() && job.asked_at.is_none() && may_move(id) && table.improve(shard, seat) {
                    moved.push(id);
                }
                table.choose_standbys(job, shard, seat);
            }
        }
    }
    (placement, moved)
}

type Counts = BTreeMap<NodeId, f64>;

fn count(counts: &mut Counts, node: Option<NodeId>, change: f64) {
    node.into_iter().for_each(|node| *counts.entry(node).or_default() += change);
}

/// The node whose load a shard counts towards.
fn bearer(seat: &Seat) -> Option<NodeId> {
    seat.heir.or(seat.owner.map(|grant| grant.node))
}

/// The nodes, as one part sees them.
struct Table<'a> {
    survey: &'a Survey,
    generation: u64,
    /// Those that answer, and may run the part. If none may, all that answer, so that the job shows why.
    able: Vec<NodeId>,
    /// Those of them that are not weak. It is never empty.
    strong: Vec<NodeId>,
    fastest: f64,
    of_part: Counts,
    of_all_parts: &'a mut Counts,
    standbys: Counts,
}

impl<'a> Table<'a> {
    fn new(survey: &'a Survey, part: &PartRecord, seats: &[Seat], of_all_parts: &'a mut Counts) -> Option<Self> {
        let answering: Vec<_> = survey.members.iter().filter_map(|member| survey.reports.get(&member.id)).collect();
        let all_refuse = answering.iter().all(|report| report.refused.contains(&part.generation));
        let able: Vec<_> = answering.iter().filter(|it| all_refuse || !it.refused.contains(&part.generation)).collect();
        let fastest = able.iter().filter_map(|report| report.speed).reduce(f64::max).unwrap_or(1.0);
        let strong = able.iter().filter(|report| report.speed.is_none_or(|speed| speed * WEAKNESS >= fastest));
        let (mut of_part, mut standbys) = (Counts::new(), Counts::new());
        for seat in seats {
            count(&mut of_part, bearer(seat), 1.0);
            seat.standbys.iter().for_each(|&node| count(&mut standbys, Some(node), 1.0));
        }
        let strong: Vec<_> = strong.map(|report| report.node).collect();
        let able = able.iter().map(|report| report.node).collect();
        let generation = part.generation;
        (!strong.is_empty()).then_some(Self {
            survey,
            generation,
            able,
            strong,
            fastest,
            of_part,
            of_all_parts,
            standbys,
        })
    }

    fn speed(&self, node: NodeId) -> Option<f64> {
        self.survey.reports.get(&node)?.speed
    }

    /// How long a node would take over its shards, with `more` of this part's. The part's own count double.
    fn load(&self, node: NodeId, more: f64) -> f64 {
        let shards = [&self.of_part, &*self.of_all_parts].map(|counts| counts.get(&node).unwrap_or(&0.0) + more);
        (shards[0] + shards[1]) / self.speed(node).unwrap_or(self.fastest)
    }

    fn lightest(&self, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        nodes.min_by(|&a, &b| self.load(a, 1.0).total_cmp(&self.load(b, 1.0)))
    }

    /// Those of `nodes` whose disks have most of the shard.
    fn warmest(&self, shard: usize, nodes: &[NodeId]) -> Vec<NodeId> {
        let offset =
            |node| self.survey.status_at(node, self.generation, shard).map_or(0, |status| status.stored_offset);
        let best = nodes.iter().map(|&node| offset(node)).max().unwrap_or(0);
        nodes.iter().copied().filter(|&node| offset(node) >= best - WARMTH_SLACK).collect()
    }

    /// A member that is silent for a moment keeps what it has.
    fn may_keep(&self, node: NodeId, among: &[NodeId]) -> bool {
        among.contains(&node) || (self.survey.address(node).is_some() && !self.survey.reports.contains_key(&node))
    }

    fn change(&mut self, seat: &mut Seat, change: impl FnOnce(&mut Seat)) {
        let before = bearer(seat);
        change(seat);
        for counts in [&mut self.of_part, &mut *self.of_all_parts] {
            count(counts, before, -1.0);
            count(counts, bearer(seat), 1.0);
        }
    }

    /// Gives a shard that has no owner to the node that can run it soonest. If that one is weak, it moves on later.
    /// A query goes to the node that it was `asked_at`, so that the loss of no other can end it.
    fn fill(&mut self, shard: usize, seat: &mut Seat, asked_at: Option<NodeId>) {
        if seat.heir.is_some_and(|heir| !self.may_keep(heir, &self.strong)) {
            self.change(seat, |seat| seat.heir = None);
        }
        if seat.owner.is_none_or(|grant| !self.may_keep(grant.node, &self.able)) {
            self.change(seat, |seat| (seat.owner, seat.heir) = (None, None));
            let warm = self.warmest(shard, &self.able);
            let strong = self.lightest(warm.iter().copied().filter(|node| self.strong.contains(node)));
            let asked_at = asked_at.filter(|&node| self.may_keep(node, &self.able));
            let owner = asked_at.or(strong).or_else(|| self.lightest(warm.into_iter()));
            self.change(seat, |seat| seat.owner = owner.map(Grant::to));
        }
    }

    /// Names an heir where another node would do better, and hands over to one that is warm. Gives true for the latter.
    fn improve(&mut self, shard: usize, seat: &mut Seat) -> bool {
        let Some(Grant { node: owner, .. }) = seat.owner else { return false };
        if let Some(heir) = seat.heir {
            let is_warm = self.survey.status_at(heir, self.generation, shard).is_some_and(|status| status.is_warm);
            if is_warm {
                (seat.owner, seat.heir) = (Some(Grant::to(heir)), None);
                seat.standbys.push(owner);
            }
            return is_warm;
        }
        let measured = self.strong.iter().copied().filter(|&node| node != owner && self.speed(node).is_some());
        if let Some(best) = self.lightest(measured).filter(|_| self.speed(owner).is_some())
            && (!self.strong.contains(&owner) || self.load(best, 1.0) * MARGIN < self.load(owner, 0.0))
        {
            self.change(seat, |seat| seat.heir = Some(best));
        }
        false
    }

    /// A weak node stands by only where no other can.
    fn choose_standbys(&mut self, job: &JobRecord, shard: usize, seat: &mut Seat) {
        let others = |nodes: &[NodeId]| -> Vec<_> {
            nodes.iter().copied().filter(|&node| seat.owner.is_none_or(|grant| grant.node != node)).collect()
        };
        let (strong, able) = (others(&self.strong), others(&self.able));
        let mut choice = if strong.len() >= job.standbys { strong } else { able };
        let mut chosen = Vec::new();
        for node in std::mem::take(&mut seat.standbys) {
            let is_owner = seat.owner.is_some_and(|grant| grant.node == node);
            if chosen.len() < job.standbys && !is_owner && !chosen.contains(&node) && self.may_keep(node, &choice) {
                chosen.push(node);
            }
        }
        while chosen.len() < job.standbys {
            choice.retain(|node| !chosen.contains(node));
            let followed = |node: &NodeId| self.standbys.get(node).copied().unwrap_or(0.0) as u64;
            let Some(node) = self.warmest(shard, &choice).into_iter().min_by_key(followed) else { break };
            count(&mut self.standbys, Some(node), 1.0);
            chosen.push(node);
        }
        seat.standbys = chosen;
    }
}

#[cfg(test)]
#[path = "seating_tests.rs"]
mod tests;
