//! The assignors on random groups, and members that come, go and lose answers.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::*;

const REBALANCE_TIMEOUT: Duration = Duration::from_secs(10);

fn everything(sizes: &BTreeMap<Uuid, i32>) -> Vec<PartitionId> {
    sizes.iter().flat_map(|(&topic, &size)| (0..size).map(move |index| PartitionId { topic, index })).collect()
}

fn sorted<'a>(shares: impl IntoIterator<Item = &'a Partitions>) -> Vec<PartitionId> {
    let mut all: Vec<_> = shares.into_iter().flatten().copied().collect();
    all.sort();
    all
}

fn random_sizes(random: &mut StdRng) -> BTreeMap<Uuid, i32> {
    (0..3).map(|topic| (Uuid(topic), random.random_range(1..12))).collect()
}

#[test]
fn uniform_leaves_no_move_that_would_even_things_out() {
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (sizes, mut shares) = (random_sizes(random), vec![Partitions::new(); 5]);
        for _ in 0..3 {
            let mut topics: Vec<BTreeSet<_>> =
                (0..4).map(|_| sizes.keys().copied().filter(|_| random.random()).collect()).collect();
            topics.push(sizes.keys().copied().collect());
            shares = Assignor::Uniform.assign(&sizes, &topics.iter().zip(&shares).collect::<Vec<_>>());
            assert_eq!(sorted(&shares), everything(&sizes), "seed {seed}");
            for (own, share) in topics.iter().zip(&shares) {
                assert!(share.iter().all(|it| own.contains(&it.topic)), "seed {seed}");
                let mut heavier = shares.iter().filter(|other| other.len() > share.len() + 1).flatten();
                assert!(heavier.all(|it| !own.contains(&it.topic)), "seed {seed}");
            }
        }
    }
}

#[test]
fn uniform_moves_only_what_a_newcomer_gets_or_a_leaver_had() {
    for seed in 0..100 {
        let random = &mut StdRng::seed_from_u64(seed);
        let sizes = random_sizes(random);
        let topics = sizes.keys().copied().collect();
        let assign = |shares: &[Partitions]| {
            Assignor::Uniform.assign(&sizes, &shares.iter().map(|share| (&topics, share)).collect::<Vec<_>>())
        };
        let mut before = assign(&vec![Partitions::new(); random.random_range(1..6)]);
        before.push(Partitions::new());
        let joined = assign(&before);
        assert!(joined.iter().zip(&before).rev().skip(1).all(|(now, was)| now.is_subset(was)), "seed {seed}");
        assert!(assign(&joined[1..]).iter().zip(&joined[1..]).all(|(now, was)| now.is_superset(was)), "seed {seed}");
    }
}

#[test]
fn range_aligns_topics_of_one_size() {
    let (sizes, none) = (BTreeMap::from([(Uuid(0), 3), (Uuid(1), 3)]), Partitions::new());
    let topics = sizes.keys().copied().collect();
    let shares = Assignor::Range.assign(&sizes, &[(&topics, &none); 2]);
    let indexes: Vec<Vec<_>> = shares.iter().map(|share| share.iter().map(|it| it.index).collect()).collect();
    assert_eq!(indexes, [vec![0, 1, 0, 1], vec![2, 2]]);
}

/// A client, which takes its time to give partitions up.
#[derive(Default)]
struct Reader {
    epoch: i32,
    told: Partitions,
    owned: Partitions,
}

impl Reader {
    fn beat(&self, group: &mut ConsumerGroup, id: usize, sizes: &BTreeMap<Uuid, i32>, assignor: Assignor) -> Answer {
        let beat = Beat {
            member_id: id.to_string(),
            epoch: self.epoch,
            rebalance_timeout: Some(REBALANCE_TIMEOUT),
            assignor: Some(assignor),
            owned: Some(self.owned.clone()),
            deleted: group.header.sizes.keys().copied().filter(|topic| !sizes.contains_key(topic)).collect(),
            ..Beat::default()
        };
        let found = |(&id, &size): (&Uuid, &i32)| Match { id, name: id.to_string(), size, is_by_pattern: true };
        let matches: Vec<_> = sizes.iter().map(found).collect();
        let (next, answer) = group.heartbeat(&beat, Subscription::default(), &matches).unwrap();
        *group = next.into_owned();
        answer
    }

    fn take(&mut self, answer: Answer) {
        (self.epoch, self.told) = (answer.epoch, answer.assignment.unwrap());
        self.owned.extend(&self.told);
    }
}

#[test]
fn no_partition_is_ever_owned_twice_and_the_group_settles() {
    for seed in 0..100 {
        let random = &mut StdRng::seed_from_u64(seed);
        let assignor = if seed % 4 == 0 { Assignor::Range } else { Assignor::Uniform };
        let (mut group, mut sizes) = (ConsumerGroup::default(), random_sizes(random));
        let mut readers: Vec<Reader> = (0..4).map(|_| Reader::default()).collect();
        for step in 0..200 {
            let id = random.random_range(0..readers.len());
            let reader = &mut readers[id];
            match random.random_range(0..20) {
                0 => (group, *reader) = (group.without(&[id.to_string()]), Reader::default()),
                1 => *reader = Reader::default(),
                2 => *sizes.entry(Uuid(step)).or_default() += 2,
                3 if sizes.len() > 1 => drop(sizes.pop_first()),
                4 => sizes.values_mut().take(1).for_each(|size| *size += 1),
                5..8 => drop(reader.beat(&mut group, id, &sizes, assignor)),
                8..12 => reader.owned = reader.told.clone(),
                _ => reader.take(reader.beat(&mut group, id, &sizes, assignor)),
            }
            let owned = sorted(readers.iter().map(|reader| &reader.owned));
            assert!(owned.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}");
        }
        for id in (0..readers.len()).cycle().take(5 * readers.len()) {
            let reader = &mut readers[id];
            reader.take(reader.beat(&mut group, id, &sizes, assignor));
            reader.owned = reader.told.clone();
        }
        assert_eq!(group.state_name(), "Stable", "seed {seed}");
        assert_eq!(sorted(readers.iter().map(|reader| &reader.owned)), everything(&sizes), "seed {seed}");
        let loads = || readers.iter().map(|reader| reader.owned.len());
        let allowed = if assignor == Assignor::Range { sizes.len() } else { 1 };
        assert!(loads().max().unwrap() - loads().min().unwrap() <= allowed, "seed {seed}");
    }
}

#[test]
fn a_member_is_overdue_once_it_is_silent_or_slow_to_revoke() {
    let (mut group, sizes) = (ConsumerGroup::default(), BTreeMap::from([(Uuid(0), 2)]));
    let mut readers = [Reader::default(), Reader::default()];
    for id in [0, 1, 0] {
        let answer = readers[id].beat(&mut group, id, &sizes, Assignor::Uniform);
        readers[id].take(answer);
    }
    let (mut sessions, start, session) = (Sessions::default(), Instant::now(), Duration::from_secs(45));
    assert!(sessions.overdue(start, &group, session).is_empty());
    sessions.hear(start + REBALANCE_TIMEOUT / 2, &group, "0");
    assert_eq!(sessions.overdue(start + REBALANCE_TIMEOUT, &group, session), ["0"]);
    assert_eq!(sessions.overdue(start + session, &group, session), ["0", "1"]);
}

#[test]
fn uniform_drops_a_partition_that_never_existed() {
    let sizes = BTreeMap::from([(Uuid(0), 1), (Uuid(1), 1)]);
    let only = |topic, index| Partitions::from([PartitionId { topic: Uuid(topic), index }]);
    let (topics, earlier) = ([0, 1].map(|topic| BTreeSet::from([Uuid(topic)])), [only(0, -1), Partitions::new()]);
    let shares = Assignor::Uniform.assign(&sizes, &topics.iter().zip(&earlier).collect::<Vec<_>>());
    assert_eq!(shares, [only(0, 0), only(1, 0)]);
}

#[test]
fn a_deleted_topic_moves_no_partition_of_another() {
    let (mut group, mut sizes) = (ConsumerGroup::default(), BTreeMap::from([(Uuid(0), 2), (Uuid(1), 2)]));
    let mut readers = [Reader::default(), Reader::default()];
    let mut round = |sizes: &BTreeMap<Uuid, i32>| {
        for (id, reader) in readers.iter_mut().enumerate() {
            reader.take(reader.beat(&mut group, id, sizes, Assignor::Uniform));
            reader.owned = reader.told.clone();
        }
        readers.each_ref().map(|reader| reader.owned.clone())
    };
    round(&BTreeMap::new());
    let mut settled = (0..4).map(|_| round(&sizes)).last().unwrap();
    sizes.remove(&Uuid(0));
    settled.iter_mut().for_each(|share| share.retain(|partition| partition.topic == Uuid(1)));
    assert_eq!(settled.each_ref().map(Partitions::len), [1, 1]);
    (0..3).for_each(|_| assert_eq!(round(&sizes), settled));
}
