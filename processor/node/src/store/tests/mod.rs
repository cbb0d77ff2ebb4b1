mod damage;

use std::collections::BTreeMap;
use std::time::SystemTime;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trift_dataflow::{Changes, Keyspace, OperatorId, Store};

use super::*;
use crate::catalog::Grant;

fn keyspace(operator: u8) -> Keyspace {
    Keyspace::keyed(OperatorId(operator.into()))
}

fn put(key: &[u8], value: &[u8]) -> Changes {
    let mut changes = Changes::default();
    changes.write(9, keyspace(0), key, Some(value));
    stamped(&changes, SystemTime::now())
}

/// Enough for a table of its own, and of another operator.
fn large() -> Changes {
    let mut changes = Changes::default();
    changes.write(9, keyspace(1), b"large", Some(&[7; 500]));
    stamped(&changes, SystemTime::now())
}

fn at(offset: i64) -> Option<Anchor> {
    Some(Anchor::new(offset, 0, b"key", None))
}

fn serving(state: &LocalState, name: &str) -> Arc<ShardStore> {
    let store = state.store(name).unwrap();
    store.begin_restore(SystemTime::now()).unwrap();
    store.mark_current(SystemTime::now(), None);
    store
}

#[test]
fn scratch_stores_come_empty_and_leave_no_files_behind() {
    let folder = tempfile::tempdir().unwrap();
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let held = state.scratch_store().unwrap();
    for _ in 0..5 {
        let store = state.scratch_store().unwrap();
        assert_eq!(store.begin_restore(SystemTime::now()).unwrap(), None);
        store.apply(&put(b"key", b"value"), at(7), 0).unwrap();
        store.save().unwrap();
    }
    assert_eq!((state.store_names().len(), held.offset()), (2, 0));
    drop((held, state));
    assert!(LocalState::open(folder.path(), 1 << 20).unwrap().store_names().is_empty());
}

#[test]
fn reads_equal_a_map_wherever_the_entries_are() {
    let folder = tempfile::tempdir().unwrap();
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let store = serving(&state, "shard");
    let model = std::cell::RefCell::new(BTreeMap::new());
    let key = || prop::collection::vec(prop::sample::select(vec![0_u8, 1, 255]), 0..3);
    let writes = prop::collection::vec((0..3_u8, key(), prop::option::of(key())), 0..6);
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(writes in writes, memory in 0..2000_usize, from in key(), scans in prop::bool::weighted(0.2))| {
        let (mut changes, mut model) = (Changes::default(), model.borrow_mut());
        for (operator, key, value) in writes {
            changes.write(9, keyspace(operator), &key, value.as_deref());
            model.insert(keyspace(operator).store_key(&key), value);
        }
        store.apply(&stamped(&changes, SystemTime::now()), None, memory).unwrap();
        for (key, value) in model.iter() {
            prop_assert_eq!(&store.read(key, Access::Stale).unwrap(), value);
        }
        if scans {
            let (section, from) = (keyspace(1), keyspace(1).store_key(&from));
            let live = model.range(from.clone()..).filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
            let expected: Vec<_> = live.filter(|(key, _)| key.starts_with(section.prefix())).take(4).collect();
            prop_assert_eq!(store.scan(section.prefix(), &from, 4).unwrap(), expected);
        }
    });
}

#[test]
fn a_restart_replays_from_the_position_saved_with_the_entries() {
    let folder = tempfile::tempdir().unwrap();
    {
        let state = LocalState::open(folder.path(), 1 << 20).unwrap();
        let store = serving(&state, "shard");
        store.apply(&put(b"k", b"saved"), at(5), 0).unwrap();
        store.apply(&put(b"k", b"in memory"), at(8), usize::MAX).unwrap();
    }
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let (store, key) = (state.store("shard").unwrap(), keyspace(0).store_key(b"k"));
    assert_eq!(store.begin_restore(SystemTime::now()).unwrap(), at(5));
    assert_eq!(store.get(&key).unwrap().unwrap(), b"saved");
    assert!(store.read(&key, Access::Stale).is_err());
}

#[test]
fn large_saves_outlast_restarts_also_after_a_discard() {
    let folder = tempfile::tempdir().unwrap();
    let reopened = || {
        let state = LocalState::open(folder.path(), 1 << 20).unwrap();
        (serving(&state, "shard"), state)
    };
    for start in 0..7 {
        if start == 4 {
            reopened().0.discard(SystemTime::now()).unwrap();
        }
        let (store, state) = reopened();
        assert_eq!(store.offset(), if start == 4 { 0 } else { 2 * start });
        if start == 2 {
            store.discard(SystemTime::now()).unwrap();
        }
        store.apply(&large(), at(2 * start), 0).unwrap();
        assert!(start > 0 || state.disk().keyspace("shard").unwrap().table_count() == 1);
        store.apply(&put(b"small", b"v"), at(2 * start + 1), usize::MAX).unwrap();
        store.save().unwrap();
    }
}

#[test]
fn state_that_may_have_missed_deletions_is_discarded() {
    let folder = tempfile::tempdir().unwrap();
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let store = serving(&state, "shard");
    store.apply(&put(b"on disk", b"v"), at(4), 0).unwrap();
    store.apply(&put(b"in memory", b"v"), at(5), usize::MAX).unwrap();
    assert_eq!(store.begin_restore(SystemTime::now() + TOMBSTONE_RETENTION / 3).unwrap(), at(5));
    assert_eq!(store.begin_restore(SystemTime::now() + TOMBSTONE_RETENTION).unwrap(), None);
    assert_eq!(store.scan(keyspace(0).prefix(), &[], 9).unwrap(), []);
}

#[test]
fn state_whose_last_record_is_unknown_is_discarded() {
    let folder = tempfile::tempdir().unwrap();
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let store = serving(&state, "shard");
    store.apply(&put(b"k", b"1"), at(4), 0).unwrap();
    store.apply(&Changes::default(), None, 0).unwrap();
    assert_eq!(store.begin_restore(SystemTime::now()).unwrap(), at(4));
    store.apply(&put(b"k", b"2"), None, 0).unwrap();
    assert_eq!(store.begin_restore(SystemTime::now()).unwrap(), None);
    assert_eq!(store.scan(keyspace(0).prefix(), &[], 9).unwrap(), []);
}

#[test]
fn a_folder_in_use_or_from_a_later_release_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let first = LocalState::open(folder.path(), 1 << 20).unwrap();
    assert!(matches!(LocalState::open(folder.path(), 1 << 20), Err(StartError::FolderInUse(_))));
    drop(first);
    fs::write(folder.path().join("format"), "trift processor format 2\n").unwrap();
    fs::remove_file(folder.path().join("lock")).unwrap();
    let before = damage::files(folder.path());
    assert!(matches!(LocalState::open(folder.path(), 1 << 20), Err(StartError::NewerFormat(_))));
    assert!(damage::files(folder.path()) == before);
}

#[test]
fn a_follower_gets_exactly_the_commits_after_its_snapshot() {
    let folder = tempfile::tempdir().unwrap();
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let store = serving(&state, "shard");
    store.apply(&put(b"k", b"1"), None, usize::MAX).unwrap();
    let (mut subscription, mut followers) = subscription(keyspace(0), 1);
    let snapshot = store.snapshot(Access::Stale, followers.pop()).unwrap();
    store.apply(&put(b"k", b"2"), None, 0).unwrap();
    store.stop_serving();

    let values: Vec<_> = snapshot.entries(keyspace(0).prefix(), &[]).map(|entry| entry.unwrap().1).collect();
    assert_eq!(values, [b"1"]);
    let updates = futures::executor::block_on(subscription.next()).unwrap();
    let pairs: Vec<_> = updates.iter().map(|update| (update.before.as_deref(), update.after.as_deref())).collect();
    assert_eq!(pairs, [(Some(&b"1"[..]), Some(&b"2"[..]))]);
    assert!(futures::executor::block_on(subscription.next()).is_err());
}

#[test]
fn a_store_answers_only_under_the_grant_that_it_was_restored_for() {
    let folder = tempfile::tempdir().unwrap();
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let (store, former, next) = (serving(&state, "shard"), Grant::to(1), Grant::to(1));
    let offered = || [Access::Current(former), Access::Current(next), Access::Stale].map(|access| store.offers(access));
    store.mark_current(SystemTime::now(), Some(former));
    assert_eq!(offered(), [true, false, true]);
    store.stop_serving();
    assert_eq!(offered(), [false, false, true]);
    store.retire().unwrap();
    assert_eq!(offered(), [false; 3]);
}
