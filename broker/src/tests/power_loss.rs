//! The power goes at a random write, again and again, during start-up too. `kill -9` keeps the page cache, so only
//! this can show a missing sync.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::client::{TRANSACTIONAL_ID, plain};
use super::*;
use crate::wire::ErrorCode;

/// For each step that may show in the log, whether it must.
type Promises = BTreeMap<i64, bool>;

#[derive(Default)]
struct History {
    steps: i64,
    has_topics: bool,
    transactions: Promises,
    records: Promises,
    producer_ids: Vec<i64>,
}

/// Checks a partition, and from then on holds the broker to what it has shown.
fn check(promises: &mut Promises, found: &[String], seed: u64) {
    let found: Vec<i64> = found.iter().map(|value| value.parse().unwrap()).collect();
    promises.retain(|step, must_show| *must_show || found.contains(step));
    assert_eq!(found, promises.keys().copied().collect::<Vec<_>>(), "seed {seed}");
    promises.values_mut().for_each(|must_show| *must_show = true);
}

impl History {
    /// Checks what survived, and then works until the broker fails or `steps` are done.
    async fn resume(
        &mut self,
        client: &mut Client,
        steps: i32,
        seed: u64,
        random: &mut StdRng,
    ) -> Result<(), ErrorCode> {
        for name in ["t", "plain"].into_iter().filter(|_| !self.has_topics) {
            match client.create(name, 2, &[("segment.bytes", "4096")]).await {
                Err(ErrorCode::TOPIC_ALREADY_EXISTS) => {}
                created => created?,
            }
        }
        self.has_topics = true;
        let id = client.init(None).await?.id;
        assert!(self.producer_ids.iter().all(|earlier| *earlier < id), "seed {seed}");
        self.producer_ids.push(id);

        let producer = client.init(Some(TRANSACTIONAL_ID)).await?;
        for index in 0..2 {
            check(&mut self.transactions, &client.read("t", index).await?, seed);
        }
        assert_eq!(client.committed().await?, self.transactions.keys().last().copied().unwrap_or(-1), "seed {seed}");
        check(&mut self.records, &client.read("plain", 0).await?, seed);

        for sequence in 0..steps {
            self.steps += 1;
            let (step, commit) = (self.steps, random.random_ratio(3, 4));
            self.transactions.extend(commit.then_some((step, false)));
            client.transact(producer, sequence, step, commit).await?;
            self.transactions.extend(commit.then_some((step, true)));

            self.records.insert(step, false);
            client.produce("plain", 0, plain(&[&format!("{step:0>900}")])).await?;
            self.records.insert(step, true);
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_acknowledged_is_lost_and_transactions_stay_whole() {
    let seeds = std::env::var("SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let random = &mut StdRng::seed_from_u64(seed);
        let (host, mut disk, mut history) = (MemoryHost::new(seed), MemoryDisk::new(seed), History::default());
        for _ in 0..6 {
            disk.lose_power_after(if random.random_ratio(1, 4) { random.random_range(0..200) } else { usize::MAX });
            match Lab::boot(Arc::clone(&host), disk.clone(), settings()).await {
                Err(error) => assert!(matches!(error, StartError::FolderUnwritable { .. }), "seed {seed}: {error}"),
                Ok(lab) => {
                    disk.lose_power_after(random.random_range(0..200));
                    history.resume(&mut lab.client(), i32::MAX, seed, random).await.unwrap_err();
                    lab.broker.shutdown().await;
                }
            }
            disk = disk.reboot();
        }
        let lab = Lab::boot(host, disk, settings()).await.unwrap();
        assert_eq!(history.resume(&mut lab.client(), 1, seed, random).await, Ok(()), "seed {seed}");
        lab.broker.shutdown().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_not_acknowledged_and_stops_only_its_partition() {
    let (lab, mut client) = Lab::start().await;
    lab.disk.lose_power_after(1);
    assert_eq!(client.produce("t", 0, plain(&["unsynced"])).await, Err(ErrorCode::REQUEST_TIMED_OUT));
    lab.disk.restore_power();
    assert_eq!(client.produce("t", 0, plain(&["refused"])).await, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    assert_eq!(client.describe("t", false).await.partitions[0].leader, -1);
    assert_eq!(client.produce("t", 1, plain(&["fine"])).await, Ok(0));
}
