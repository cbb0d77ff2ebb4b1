//! The checker of who owns the group's partitions. A member that was dropped may not know it yet, so two can believe
//! in the same partition. Only one of them may be able to act on that.

use std::collections::BTreeMap;

use super::clock::now_ms;

struct Commit {
    member: u32,
    partition: i32,
    sent_ms: u64,
    accepted_ms: u64,
}

#[derive(Default)]
pub(super) struct Ownership {
    /// By generation or member epoch, and partition.
    owners: BTreeMap<(i32, i32), u32>,
    commits: Vec<Commit>,
}

impl Ownership {
    pub(super) fn assigned(&mut self, member: u32, generation: i32, partition: i32) {
        let first = *self.owners.entry((generation, partition)).or_insert(member);
        assert!(first == member, "both member {first} and {member} own partition {partition} in epoch {generation}");
    }

    /// A commit was accepted from a member that has held the partition without a break since `owned_ms`.
    pub(super) fn committed(&mut self, member: u32, partition: i32, owned_ms: u64, sent_ms: u64) {
        let rivals = self.commits.iter().filter(|other| other.partition == partition && other.member != member);
        let rival = rivals.filter(|other| owned_ms < other.sent_ms).find(|other| other.accepted_ms < sent_ms);
        let rival = rival.map(|other| other.member);
        assert!(rival.is_none(), "member {member} can commit for partition {partition}, which {rival:?} took over");
        self.commits.push(Commit { member, partition, sent_ms, accepted_ms: now_ms() });
    }
}
