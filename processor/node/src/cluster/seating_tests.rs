use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::cluster::{Member, NodeReport};
use crate::job::ShardStatus;

/// One job, and nodes numbered from 0.
struct Lab {
    survey: Survey,
    generation: u64,
    moves: usize,
}

impl Lab {
    fn new(shards: usize, speeds: &[f64]) -> Self {
        Self::of(JobRecord { shards, standbys: 1, ..Default::default() }, speeds)
    }

    fn of(job: JobRecord, speeds: &[f64]) -> Self {
        let (part, mut survey) = (PartRecord::new("", Vec::new(), job.shards), Survey::default());
        let (generation, job) = (part.generation, JobRecord { parts: vec![part], ..job });
        Arc::make_mut(&mut survey.catalog).jobs.insert("job".into(), Arc::new(job));
        let mut lab = Self { survey, generation, moves: 0 };
        lab.set_speeds(speeds);
        lab.settle();
        lab
    }

    /// A speed of 0 is a node that is down.
    fn set_speeds(&mut self, speeds: &[f64]) {
        let alive = || (0..).zip(speeds).filter(|(_, speed)| **speed > 0.0);
        self.survey.members = alive().map(|(id, _)| Member { id, address: id.to_string(), cores: 1 }).collect();
        let former = std::mem::take(&mut self.survey.reports);
        for (node, &speed) in alive() {
            let shards = former.get(&node).map(|report| report.shards.clone()).unwrap_or_default();
            let report = NodeReport { node, speed: Some(speed), shards, ..Default::default() };
            self.survey.reports.insert(node, Arc::new(report));
        }
    }

    fn seats(&self) -> Vec<Seat> {
        self.survey.catalog.placement.parts[&self.generation].seats.clone()
    }

    fn arrange(&mut self) -> bool {
        let (placement, moved) = arrange(&self.survey, |_| true);
        self.moves += moved.len();
        let slot = &mut Arc::make_mut(&mut self.survey.catalog).placement;
        *std::mem::replace(slot, Arc::new(placement.clone())) != placement
    }

    /// Followers become warm between rounds.
    fn settle(&mut self) {
        for _ in 0..50 {
            if !self.arrange() && self.seats().iter().all(|seat| seat.heir.is_none()) {
                return;
            }
            for (shard, seat) in self.seats().iter().enumerate() {
                for (node, report) in &mut self.survey.reports {
                    let is_warm = seat.holders().any(|holder| holder == *node);
                    let status = ShardStatus { is_warm, stored_offset: i64::from(is_warm) << 20, ..Default::default() };
                    Arc::make_mut(report).shards.entry(self.generation).or_default().insert(shard, status);
                }
            }
        }
        panic!("the placement never settles");
    }

    fn owned(&self, nodes: u64) -> Vec<usize> {
        let owns = |node| self.seats().iter().filter(|seat| seat.owner.unwrap().node == node).count();
        (0..nodes).map(owns).collect()
    }
}

#[test]
fn shards_follow_speed_and_a_weak_node_gets_none() {
    assert_eq!(Lab::new(4, &[1.0, 1.0]).owned(2), [2, 2]);
    assert_eq!(Lab::new(6, &[2.0, 1.0]).owned(2), [4, 2]);
    assert_eq!(Lab::new(16, &[5.0, 5.0, 1.0]).owned(3), [8, 8, 0]);
}

#[test]
fn a_shard_moves_to_a_newcomer_only_once_that_is_warm() {
    let mut lab = Lab::new(2, &[1.0]);
    lab.set_speeds(&[1.0, 1.0]);
    lab.arrange();
    assert!(!lab.arrange());
    assert_eq!(lab.owned(2), [2, 0]);
    lab.settle();
    assert_eq!((lab.owned(2), lab.moves), (vec![1, 1], 1));
}

#[test]
fn shards_leave_a_straggler() {
    let mut lab = Lab::new(4, &[1.0, 1.0]);
    lab.set_speeds(&[1.0, 0.2]);
    lab.settle();
    assert_eq!(lab.owned(2), [4, 0]);
}

#[test]
fn a_query_stays_on_the_node_that_was_asked_however_slow_that_is() {
    let mut lab = Lab::of(JobRecord { shards: 1, asked_at: Some(1), ..Default::default() }, &[2.0, 1.0]);
    lab.set_speeds(&[2.0, 0.2]);
    lab.settle();
    assert_eq!((lab.owned(2), lab.moves), (vec![0, 1], 0));
}

#[test]
fn a_dead_nodes_shards_go_to_their_standbys() {
    let mut lab = Lab::new(8, &[1.0; 4]);
    let before = lab.seats();
    lab.set_speeds(&[0.0, 1.0, 1.0, 1.0]);
    lab.arrange();
    for (before, after) in before.iter().zip(lab.seats()) {
        match before.owner.unwrap().node {
            0 => assert_eq!(after.owner.unwrap().node, before.standbys[0]),
            _ => assert_eq!(after.owner, before.owner),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Noise of 5% may tip a close call once, and never back.
    #[test]
    fn noisy_speeds_do_not_move_shards_back_and_forth(
        shards in 1..20_usize,
        speeds in prop::collection::vec(1.0..3.0_f64, 2..5),
        noise in prop::collection::vec(prop::collection::vec(0.95..1.05_f64, 4), 40),
    ) {
        let mut lab = Lab::new(shards, &speeds);
        let mut visited = vec![lab.owned(4)];
        for noise in noise {
            lab.set_speeds(&speeds.iter().zip(noise).map(|(speed, noise)| speed * noise).collect::<Vec<_>>());
            lab.settle();
            if visited.last() != Some(&lab.owned(4)) {
                prop_assert!(!visited.contains(&lab.owned(4)));
                visited.push(lab.owned(4));
            }
            for seat in lab.seats() {
                prop_assert!(seat.standbys.len() == 1 && seat.standbys[0] != seat.owner.unwrap().node);
            }
        }
    }
}
