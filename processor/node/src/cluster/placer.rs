//! The leader's loop that keeps the placement in step with the jobs and the nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Member, seating};
use crate::catalog::Change;
use crate::node::Node;
use crate::worker::Stop;

const TICK: Duration = Duration::from_millis(100);
/// How long a newcomer has to say what its disk holds before shards are given out without it.
const REPORT_WAIT: Duration = Duration::from_secs(1);
/// A shard that has been moved by choice stays at least this long.
const SETTLING_TIME: Duration = Duration::from_secs(30);

struct Placer<'a> {
    node: &'a Node,
    /// With the time at which they became the members.
    members: (Arc<[Member]>, Instant),
    moved: BTreeMap<(u64, usize), Instant>,
    seen: i64,
}

pub(crate) fn place_shards(node: &Arc<Node>, stop: &Stop) {
    let mut placer = Placer { node, members: (Arc::default(), Instant::now()), moved: BTreeMap::new(), seen: -1 };
    stop.retry(|| placer.tick(), |error| tracing::warn!("shards are not being placed: {error}"));
}

impl Placer<'_> {
    fn tick(&mut self) -> Result<()> {
        let control = &self.node.control;
        // A leader that is alone has no failure to watch for.
        let is_alone = self.members.0.len() == 1 && self.node.peers.is_leader();
        control.wait_for(if is_alone { 5 * TICK } else { TICK }, |catalog| catalog.position != self.seen);
        self.seen = control.latest().position;
        if !self.node.peers.is_leader() {
            return Ok(());
        }
        let survey = self.node.survey();
        let is_new = |member: &Member| !self.members.0.contains(member);
        if survey.members.iter().any(is_new) {
            self.members = (survey.members.clone(), Instant::now());
        }
        let is_silent = |member: &Member| !survey.reports.contains_key(&member.id);
        if survey.catalog.newer_format.is_some()
            || (survey.members.iter().any(is_silent) && self.members.1.elapsed() < REPORT_WAIT)
        {
            return Ok(());
        }
        self.moved.retain(|_, when| when.elapsed() < SETTLING_TIME);
        let (placement, moved) = seating::arrange(&survey, |shard| !self.moved.contains_key(&shard));
        if placement != *survey.catalog.placement && control.swap(&survey.catalog, &Change::Placement(&placement))? {
            self.moved.extend(moved.into_iter().map(|shard| (shard, Instant::now())));
        }
        Ok(())
    }
}
