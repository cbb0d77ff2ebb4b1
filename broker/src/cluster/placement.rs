//! Chooses nodes for replicas and leaders. It has no clock, no randomness and does no I/O.
//!
//! Racks come first, then an even spread of each topic, and then an even spread of all topics together.

use std::collections::BTreeMap;

use super::TopicRecord;
use crate::types::Uuid;

/// Nodes with their racks. A node that names none is a rack of its own.
pub(super) type Racks = BTreeMap<i32, Option<String>>;

/// Also the default for clients' topics.
pub(crate) const USUAL_COPIES: usize = 3;
/// The catalog is small, so a large cluster can afford to lose two of its voters.
const METADATA_COPIES: usize = 5;

pub(super) fn internal_copies(topic: Uuid, nodes: usize) -> usize {
    if topic == Uuid::METADATA && nodes >= METADATA_COPIES { METADATA_COPIES } else { nodes.min(USUAL_COPIES) }
}

/// Replicas and preferred leaders by node.
#[derive(Default)]
pub(super) struct Load(BTreeMap<i32, (i64, i64)>);

impl Load {
    pub(super) fn of<'a>(topics: impl IntoIterator<Item = &'a TopicRecord>) -> Self {
        let mut load = Self::default();
        topics.into_iter().flat_map(|topic| &topic.partitions).for_each(|placement| load.add(&placement.replicas, 1));
        load
    }

    fn add(&mut self, replicas: &[i32], sign: i64) {
        for (slot, node) in replicas.iter().enumerate() {
            let (replicas, leaders) = self.0.entry(*node).or_default();
            *replicas += sign;
            *leaders += if slot == 0 { sign } else { 0 };
        }
    }

    pub(super) fn replicas(&self, node: i32) -> i64 {
        self.0.get(&node).map_or(0, |load| load.0)
    }

    pub(super) fn leaders(&self, node: i32) -> i64 {
        self.0.get(&node).map_or(0, |load| load.1)
    }
}

/// The loads of one topic and of all, without the partition that is being placed.
struct Scales<'a> {
    racks: &'a Racks,
    topic: Load,
    total: &'a mut Load,
}

impl Scales<'_> {
    fn add(&mut self, replicas: &[i32], sign: i64) {
        self.topic.add(replicas, sign);
        self.total.add(replicas, sign);
    }

    /// What speaks against `node` as a further replica beside `others`.
    fn replica_cost(&self, node: i32, others: &[i32]) -> (usize, i64, i64) {
        let rack = |node: &i32| self.racks.get(node).and_then(Option::as_ref);
        let in_same_rack = others.iter().filter(|other| rack(&node).is_some() && rack(other) == rack(&node)).count();
        (in_same_rack, self.topic.replicas(node), self.total.replicas(node))
    }

    fn best_addition(&self, others: &[i32], shunned: impl Fn(i32) -> bool) -> Option<i32> {
        let candidates = self.racks.keys().copied().filter(|node| !others.contains(node));
        candidates.min_by_key(|node| (shunned(*node), self.replica_cost(*node, others), self.leader_cost(*node)))
    }

    fn leader_cost(&self, node: i32) -> (i64, i64) {
        (self.topic.leaders(node), self.total.leaders(node))
    }

    /// The present leader stays on a tie.
    fn choose_leader(&self, replicas: &mut [i32]) {
        if let Some(best) = (0..replicas.len()).min_by_key(|slot| self.leader_cost(replicas[*slot])) {
            replicas.swap(0, best);
        }
    }

    fn improve_replicas(&self, replicas: &mut Vec<i32>) {
        for slot in (0..replicas.len()).rev() {
            let present = replicas.remove(slot);
            let best = self.best_addition(replicas, |_| false);
            let better = best.filter(|best| self.replica_cost(*best, replicas) < self.replica_cost(present, replicas));
            replicas.insert(slot, better.unwrap_or(present));
        }
    }
}

/// The replicas of a new topic's partitions. A node that `is_down` gets one only where there is no other.
pub(super) fn place(
    racks: &Racks,
    total: &mut Load,
    counts: (usize, usize),
    is_down: impl Fn(i32) -> bool,
) -> Vec<Vec<i32>> {
    place_more(racks, Load::default(), total, counts, is_down)
}

/// Like `place`, for a topic that already has the load `topic`.
pub(super) fn place_more(
    racks: &Racks,
    topic: Load,
    total: &mut Load,
    (partitions, copies): (usize, usize),
    is_down: impl Fn(i32) -> bool,
) -> Vec<Vec<i32>> {
    let mut scales = Scales { racks, topic, total };
    let place_one = |_| {
        let by_need = |node: &i32| (is_down(*node), scales.leader_cost(*node), scales.replica_cost(*node, &[]));
        let mut replicas: Vec<_> = racks.keys().copied().min_by_key(by_need).into_iter().collect();
        while let Some(next) = scales.best_addition(&replicas, &is_down).filter(|_| replicas.len() < copies) {
            replicas.push(next);
        }
        scales.add(&replicas, 1);
        replicas
    };
    (0..partitions).map(place_one).collect()
}

/// Changes a partition's replicas, given its topic's id and whether that is pinned.
type Step = fn(&Scales<'_>, (Uuid, bool), &mut Vec<i32>);

/// Takes the replicas off all nodes but those in `racks`, and evens out the rest. Only what helps is moved.
pub(super) fn rebalance(topics: &mut [TopicRecord], racks: &Racks) {
    let mut total = Load::of(&*topics);
    // Each change lowers the unevenness, so the passes come to an end.
    let mut until_stable = |step: Step| loop {
        let mut has_changed = false;
        for topic in &mut *topics {
            let mut scales = Scales { racks, topic: Load::of([&*topic]), total: &mut total };
            for placement in &mut topic.partitions {
                let before = placement.replicas.clone();
                scales.add(&before, -1);
                step(&scales, (topic.id, topic.is_pinned), &mut placement.replicas);
                scales.add(&placement.replicas, 1);
                has_changed |= placement.replicas != before;
            }
        }
        if !has_changed {
            break;
        }
    };
    until_stable(|scales, (topic, _), replicas| {
        let copies = if topic.is_internal() { internal_copies(topic, scales.racks.len()) } else { replicas.len() };
        replicas.retain(|node| scales.racks.contains_key(node));
        replicas.truncate(copies);
        while let Some(next) = scales.best_addition(replicas, |_| false).filter(|_| replicas.len() < copies) {
            replicas.push(next);
        }
    });
    until_stable(|scales, (_, is_pinned), replicas| {
        if !is_pinned {
            scales.improve_replicas(replicas);
        }
    });
    until_stable(|scales, (_, is_pinned), replicas| {
        if !is_pinned {
            scales.choose_leader(replicas);
        }
    });
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::cluster::Placement;

    fn topics(random: &mut StdRng, racks: &Racks) -> Vec<TopicRecord> {
        let mut total = Load::default();
        let topic = |number: u128| {
            let placed = place(racks, &mut total, (random.random_range(1..30), random.random_range(1..=3)), |_| false);
            let partitions = placed.into_iter().map(|replicas| Placement::new(replicas, Vec::new()));
            TopicRecord::internal(Uuid(100 + number), "t", partitions.collect())
        };
        (0..8).map(topic).collect()
    }

    fn spread(racks: &Racks, count: impl Fn(i32) -> i64) -> i64 {
        let counts = || racks.keys().map(|node| count(*node));
        counts().max().unwrap() - counts().min().unwrap()
    }

    fn replicas(topics: &[TopicRecord]) -> Vec<BTreeSet<i32>> {
        topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.replicas.iter().copied().collect()).collect()
    }

    fn assert_even(topics: &[TopicRecord], racks: &Racks, seed: u64) {
        for load in topics.iter().map(|topic| Load::of([topic])).chain([Load::of(topics)]) {
            assert!(spread(racks, |node| load.replicas(node)) <= 2, "seed {seed}: {:?}", load.0);
            assert!(spread(racks, |node| load.leaders(node)) <= 3, "seed {seed}: {:?}", load.0);
        }
    }

    #[test]
    fn load_stays_even_as_nodes_come_and_go_and_a_newcomer_moves_little_more_than_its_share() {
        for seed in 0..200 {
            let random = &mut StdRng::seed_from_u64(seed);
            let mut racks: Racks = (1..=random.random_range(3..8)).map(|node| (node, None)).collect();
            let mut topics = topics(random, &racks);
            assert_even(&topics, &racks, seed);
            let before = replicas(&topics);

            racks.insert(9, None);
            rebalance(&mut topics, &racks);
            assert_even(&topics, &racks, seed);
            let moved: usize = replicas(&topics).iter().zip(&before).map(|(now, then)| (now - then).len()).sum();
            assert!(moved as i64 <= Load::of(&topics).replicas(9) * 3 / 2, "seed {seed}: {moved}");

            racks.remove(&1);
            rebalance(&mut topics, &racks);
            assert_even(&topics, &racks, seed);
            let mut pairs = replicas(&topics).into_iter().zip(&before);
            assert!(pairs.all(|(now, then)| now.len() == then.len() && !now.contains(&1)), "seed {seed}");
        }
    }

    #[test]
    fn replicas_take_as_many_racks_as_there_are() {
        for seed in 0..200 {
            let random = &mut StdRng::seed_from_u64(seed);
            let mut racks: Racks = (1..=6).map(|node| (node, Some(random.random_range(0..3).to_string()))).collect();
            let mut topics = topics(random, &racks);
            for newcomer in 7..9 {
                let rack_count = racks.values().collect::<BTreeSet<_>>().len();
                for nodes in replicas(&topics) {
                    let taken: BTreeSet<_> = nodes.iter().map(|node| &racks[node]).collect();
                    assert_eq!(taken.len(), nodes.len().min(rack_count), "seed {seed}");
                }
                racks.insert(newcomer, Some("new".to_owned()));
                rebalance(&mut topics, &racks);
            }
        }
    }

    #[test]
    fn a_node_that_is_down_gets_only_what_no_other_can_take() {
        let racks: Racks = (1..=3).map(|node| (node, None)).collect();
        let placed = |copies| place(&racks, &mut Load::default(), (6, copies), |node| node == 1);
        assert!(placed(2).iter().all(|replicas| !replicas.contains(&1)));
        assert!(placed(3).iter().all(|replicas| replicas[2] == 1));
    }
}
