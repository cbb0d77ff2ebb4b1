//! The assignors that run in the coordinator.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Partitions;
use crate::types::{PartitionId, Uuid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Assignor {
    /// Evens out the members' totals, and moves as little as it can.
    #[default]
    Uniform,
    /// Splits each topic into runs, so that topics of one size stay aligned for a join.
    Range,
}

/// A member's topics, and the partitions that it was given last time.
pub(super) type Candidate<'a> = (&'a BTreeSet<Uuid>, &'a Partitions);

impl Assignor {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Gives each partition to one of its topic's subscribers. The shares are in the members' order.
    pub(super) fn assign(self, sizes: &BTreeMap<Uuid, i32>, members: &[Candidate<'_>]) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(sizes, members),
            Self::Range => range(sizes, members),
        }
    }
}

fn range(sizes: &BTreeMap<Uuid, i32>, members: &[Candidate<'_>]) -> Vec<Partitions> {
    let mut subscribers = BTreeMap::<Uuid, Vec<usize>>::new();
    for (member, (topics, _)) in members.iter().enumerate() {
        topics.iter().for_each(|topic| subscribers.entry(*topic).or_default().push(member));
    }
    let mut shares = vec![Partitions::new(); members.len()];
    for (topic, subscribers) in subscribers {
        let (size, count) = (sizes.get(&topic).copied().unwrap_or(0), subscribers.len() as i32);
        let mut partitions = (0..size).map(|index| PartitionId { topic, index });
        for (member, rank) in subscribers.into_iter().zip(0..) {
            shares[member].extend(partitions.by_ref().take((size / count + i32::from(rank < size % count)) as usize));
        }
    }
    shares
}

fn uniform(sizes: &BTreeMap<Uuid, i32>, members: &[Candidate<'_>]) -> Vec<Partitions> {
    let mut table = Table::new(members);
    let mut kept = Partitions::new();
    for (member, (topics, earlier)) in members.iter().enumerate() {
        for partition in earlier.iter().filter(|partition| topics.contains(&partition.topic)) {
            if sizes.get(&partition.topic).is_some_and(|size| (0..*size).contains(&partition.index))
                && kept.insert(*partition)
            {
                table.change(member, |share| share.insert(*partition));
            }
        }
    }
    // Topics that few can take go first, so that the others fill the gaps around them.
    let mut topics: Vec<_> = sizes.iter().collect();
    topics.sort_by_cached_key(|(topic, _)| table.classes_of(**topic).map(BTreeSet::len).sum::<usize>());
    for (&topic, &size) in topics {
        for partition in (0..size).map(|index| PartitionId { topic, index }).filter(|it| !kept.contains(it)) {
            if let Some((_, member)) = table.lightest(topic) {
                table.change(member, |share| share.insert(partition));
            }
        }
    }
    while table.level() {}
    table.shares
}

/// How many partitions a member has, and the member.
type Load = (usize, usize);

/// Shares in the making. Members with the same topics form a class, and most groups have only one.
struct Table {
    shares: Vec<Partitions>,
    class_of: Vec<usize>,
    classes: Vec<BTreeSet<Load>>,
    classes_by_topic: BTreeMap<Uuid, Vec<usize>>,
}

impl Table {
    fn new(members: &[Candidate<'_>]) -> Self {
        let (mut numbers, mut class_of) = (BTreeMap::new(), Vec::new());
        let (mut classes, mut classes_by_topic) = (Vec::new(), BTreeMap::<Uuid, Vec<usize>>::new());
        for (member, (topics, _)) in members.iter().enumerate() {
            let class = *numbers.entry(*topics).or_insert_with(|| {
                topics.iter().for_each(|topic| classes_by_topic.entry(*topic).or_default().push(classes.len()));
                classes.push(BTreeSet::new());
                classes.len() - 1
            });
            classes[class].insert((0, member));
            class_of.push(class);
        }
        Self { shares: vec![Partitions::new(); members.len()], class_of, classes, classes_by_topic }
    }

    fn classes_of(&self, topic: Uuid) -> impl Iterator<Item = &BTreeSet<Load>> {
        self.classes_by_topic.get(&topic).into_iter().flatten().map(|class| &self.classes[*class])
    }

    fn lightest(&self, topic: Uuid) -> Option<Load> {
        self.classes_of(topic).filter_map(BTreeSet::first).min().copied()
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Partitions) -> bool) {
        let (class, share) = (&mut self.classes[self.class_of[member]], &mut self.shares[member]);
        class.remove(&(share.len(), member));
        change(share);
        class.insert((share.len(), member));
    }

    /// The lightest member that could take one of the giver's partitions, and that partition.
    fn best_move(&self, giver: usize) -> Option<(Load, PartitionId)> {
        let share = &self.shares[giver];
        let of_earlier_topic = |last: &&PartitionId| share.range(..PartitionId { index: 0, ..**last }).next_back();
        let one_of_each_topic = std::iter::successors(share.last(), of_earlier_topic);
        // With one class, every topic has the same answer.
        let offers = one_of_each_topic.take(if self.classes.len() == 1 { 1 } else { usize::MAX });
        offers.filter_map(|partition| Some((self.lightest(partition.topic)?, *partition))).min()
    }

    /// Moves partitions off the heaviest members, and says whether any moved. Each move narrows a gap, so it ends.
    fn level(&mut self) -> bool {
        let mut givers: BTreeSet<Load> = self.classes.iter().flatten().copied().collect();
        let mut has_moved = false;
        while let Some((load, giver)) = givers.pop_last() {
            if let Some(((lighter, taker), partition)) = self.best_move(giver)
                && lighter + 1 < load
            {
                self.change(giver, |share| share.remove(&partition));
                self.change(taker, |share| share.insert(partition));
                givers.remove(&(lighter, taker));
                givers.extend([(load - 1, giver), (lighter + 1, taker)]);
                has_moved = true;
            }
        }
        has_moved
    }
}
