//! A log on a disk that fills up or fails a sync.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::{sleep, timeout};

use super::client::plain;
use super::*;
use crate::log::{Budget, Entry, Log, Payload};
use crate::raft::Space;
use crate::types::{LogIndex, Offset, Term};

const A_WHILE: Duration = Duration::from_secs(5);

fn open(disk: &MemoryDisk) -> Arc<Log> {
    Log::open(Arc::new(disk.clone()), "log".into(), 3000, Arc::default()).unwrap()
}

fn append(log: &Arc<Log>) {
    let (index, mut batch) = (log.next_index(), plain(&[&"x".repeat(1000)]));
    batch.assign(Offset(index.0 as i64), Term(1));
    log.append([Entry { index, term: Term(1), payload: Payload::Batch(batch) }], Box::new(drop));
}

async fn filled(disk: &MemoryDisk, count: u64) -> Arc<Log> {
    let log = open(disk);
    for _ in 0..count {
        append(&log);
        log.drain().await.unwrap();
    }
    log
}

fn readable(log: &Log) -> u64 {
    let (mut next, budget) = (Offset(0), Budget { bytes: 0, at_least_one: true });
    while let Some(batch) = log.batches(next..Offset(i64::MAX), budget).unwrap().pop() {
        assert_eq!(batch.base_offset(), std::mem::replace(&mut next, batch.end_offset()));
    }
    next.0 as u64
}

#[tokio::test(start_paused = true)]
async fn a_write_or_a_roll_that_finds_no_room_waits_for_it_while_reads_go_on() {
    for (count, free_bytes) in (0..5).flat_map(|count| [0, 5, 40, 700].map(|free_bytes| (count, free_bytes))) {
        let disk = MemoryDisk::new(count);
        let log = filled(&disk, count).await;
        disk.set_free_bytes(free_bytes);
        (0..4).for_each(|_| append(&log));
        assert!(timeout(A_WHILE, log.drain()).await.is_err());
        append(&log);
        assert_eq!(readable(&log), count);
        disk.set_free_bytes(u64::MAX);
        log.drain().await.unwrap();
        assert_eq!(readable(&open(&disk.reboot())), count + 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_for_room() {
    let disk = MemoryDisk::new(0);
    let log = filled(&disk, 1).await;
    disk.set_free_bytes(0);
    (0..4).for_each(|_| append(&log));
    sleep(A_WHILE).await;
    log.stop_waiting();
    log.drain().await.unwrap_err();
    log.close().await.unwrap();
    assert!(log.may_reopen());
    assert_eq!(readable(&open(&disk)), 1);
}

#[tokio::test(start_paused = true)]
async fn a_broker_on_a_full_disk_serves_reads_and_stops() {
    let (lab, mut client) = Lab::start().await;
    client.produce("t", 0, plain(&["kept"])).await.unwrap();
    lab.disk.set_free_bytes(0);
    client.produce("t", 0, plain(&[&"x".repeat(9000)])).await.unwrap_err();
    assert_eq!(client.read("t", 0).await.unwrap(), ["kept"]);
    lab.broker.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_is_never_taken_for_a_good_one() {
    let (mut reopened, mut doubtful) = (0, 0);
    for syncs in 0..24 {
        let disk = MemoryDisk::new(syncs as u64);
        let log = open(&disk);
        disk.fail_sync_after(Some(syncs));
        let mut acknowledged = 0;
        while {
            append(&log);
            log.drain().await.is_ok()
        } {
            acknowledged += 1;
            assert!(acknowledged <= syncs as u64);
        }
        append(&log);
        log.drain().await.unwrap_err();
        log.close().await.unwrap();
        if log.may_reopen() {
            filled(&disk, 2).await;
            (acknowledged, reopened) = (acknowledged + 2, reopened + 1);
        } else {
            doubtful += 1;
        }
        assert_eq!(readable(&open(&disk.reboot())), acknowledged, "after {syncs} syncs");
    }
    assert!(reopened > 0 && doubtful > 0);
}

#[tokio::test(start_paused = true)]
async fn a_start_writes_again_what_a_failed_sync_left_in_the_page_cache() {
    for seed in 0..8 {
        let disk = MemoryDisk::new(seed);
        let log = filled(&disk, 1).await;
        // The write and its sync, and then the process dies before it can undo them.
        disk.fail_sync_after(Some(0));
        disk.lose_power_after(2);
        append(&log);
        log.drain().await.unwrap_err();
        assert!(!log.may_reopen());
        disk.restore_power();
        assert_eq!(readable(&open(&disk)), 2);
        assert_eq!(readable(&open(&disk.reboot())), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_tail_is_reported_until_the_next_append_unless_it_was_only_padding() {
    let disk = MemoryDisk::new(0);
    filled(&disk, 2).await;
    assert!(!open(&disk).cut_torn_tail());
    disk.tamper(&disk.paths()[0], |bytes| *bytes.last_mut().unwrap() ^= 1);
    for _ in 0..2 {
        let log = open(&disk);
        assert_eq!((log.cut_torn_tail(), log.next_index()), (true, LogIndex(1)));
    }
    filled(&disk, 1).await;
    assert!(!open(&disk).cut_torn_tail());
}

#[tokio::test(start_paused = true)]
async fn a_small_disk_keeps_a_small_reserve() {
    let (disk, space) = (MemoryDisk::new(0), Space::new());
    let mut watching = space.watch(Arc::new(disk.clone()), "".into()).boxed();
    let steps = [(60, false, false), (9, false, false), (7, true, false), (1, true, true), (20, false, false)];
    for (free_mib, is_low, is_exhausted) in steps {
        disk.set_free_bytes(free_mib << 20);
        timeout(A_WHILE, &mut watching).await.unwrap_err();
        assert_eq!((space.is_low(), space.is_exhausted()), (is_low, is_exhausted), "{free_mib} MiB");
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_something_else_has_filled_gets_the_ballast_back() {
    let (lab, _client) = Lab::start().await;
    let has_ballast = || lab.disk.paths().iter().any(|path| path.ends_with("ballast"));
    for (free, expected) in [(1 << 30, true), (0, false), (1 << 30, true)] {
        lab.disk.set_free_bytes(free);
        tokio::time::sleep(std::time::Duration::from_secs(11)).await;
        assert_eq!(has_ballast(), expected, "with {free} bytes free");
    }
}
