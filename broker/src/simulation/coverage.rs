//! Counts how often a run takes each of the broker's rare paths, over all the processes that it starts, and steers it
//! there: by crashes at delicate steps, and by small thresholds.

use std::cell::{Cell, RefCell};

use rand::{random, random_range, random_ratio};
use tracing::info;

use super::clock::now_ms;
use crate::env::memory::MemoryDisk;

macro_rules! paths {
    ($($path:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Path { $($path),* }

        const PATHS: &[Path] = &[$(Path::$path),*];
    };
}

paths! {
    // The log
    TornTailCut DamageFoundAtStart DamageFoundByRead LitterRemovedAtStart FailedAppendUndone WriteWaitedForRoom
    DivergentTailTruncated DivergentSegmentsDropped IndexRebuilt SegmentsDeleted CheckpointForSize HoleServed
    // Compaction
    CompactionBegun CompactionInterrupted CompactionOutOfKeys SegmentsMerged AbortedBatchRemoved MarkerExpired
    TombstoneExpired CompressedBatchThinned CompactedCoordinatorLoaded
    // Catching up
    PieceArrived TransferInterrupted TransferBegunAgain TransferInstalled CatchUpThrottled FollowerPassedOver
    LaggardDropped AppendRefusedForRoom
    // Leaders
    ElectionCalled VoteNotSaved VoteInDoubt LeaderLostMajority LeadNotConfirmed HandoverBegun HandoverFailed
    DemotedVoterStood NodeFoundByAsking
    // Members and topics
    VotersChanging OpenedInJointMembership HalfChangeFinished LostReplicaReplaced DamagedVoterReleased ReplicaRetiring
    ReplicaRebuilt ReplicaReopened NodeRemoved MoveCompleted MoveCancelled CreationRepeated TopicDestroying
    DeletedTopicClearedAtStart CrashBeforeFirstEntry
    // Producers and transactions
    DuplicateBatchAnswered SequenceGapRefused MarkersDue TransactionTimedOut MarkersResentByNewCoordinator
    MarkerAfterLeaderChange LateMarkerIgnored MarkerForDeletedTopic WriteWaitedForMarkers LateEndTxnRefused
    LateProduceRefused
    // Groups
    GenerationResumed JoinRepeated ClassicMemberExpired StaticMemberReplaced ConsumerExpired MissedEpochForgiven
    GroupUpgraded GroupDowngraded StaleCommitFenced
}

/// Where an ambush may lie.
const DELICATE: &[Path] = {
    use Path::*;
    &[
        TornTailCut,
        DivergentTailTruncated,
        SegmentsDeleted,
        CompactionBegun,
        PieceArrived,
        TransferInstalled,
        ElectionCalled,
        HandoverBegun,
        VotersChanging,
        ReplicaRetiring,
        TopicDestroying,
        MarkersDue,
    ]
};

thread_local! {
    static COUNTS: RefCell<[u64; PATHS.len()]> = const { RefCell::new([0; PATHS.len()]) };
    static AMBUSHES: RefCell<Vec<Path>> = const { RefCell::new(Vec::new()) };
    /// That of the node whose turn it is.
    static DISK: RefCell<Option<MemoryDisk>> = const { RefCell::new(None) };
    static FALSE_ALARM: Cell<Option<u64>> = const { Cell::new(None) };
    /// Whether the report of damage that comes next is one that a sound disk can cause.
    static IS_EXCUSED: Cell<bool> = const { Cell::new(false) };
    static SHRUNK: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn on_disk(disk: &MemoryDisk, work: impl FnOnce()) {
    DISK.set(Some(disk.clone()));
    work();
    DISK.set(None);
}

pub(crate) fn reach(path: Path) {
    let disk = DISK.with_borrow(Clone::clone);
    // A process runs to the end of the tick in which it crashes, and meets errors then that no real one would.
    if disk.as_ref().is_some_and(|disk| !disk.has_power()) && path != Path::CompactionInterrupted {
        return;
    }
    if matches!(path, Path::DamageFoundAtStart | Path::DamageFoundByRead)
        && !IS_EXCUSED.take()
        && disk.as_ref().is_some_and(|disk| !disk.was_harmed())
    {
        FALSE_ALARM.set(FALSE_ALARM.get().or(Some(now_ms())));
    }
    IS_EXCUSED.set(path == Path::CrashBeforeFirstEntry);
    COUNTS.with_borrow_mut(|counts| counts[path as usize] += 1);
    if let Some(disk) = disk
        && let Some(place) = AMBUSHES.with_borrow(|ambushes| ambushes.iter().position(|it| *it == path))
    {
        AMBUSHES.with_borrow_mut(|ambushes| ambushes.remove(place));
        let changes = random_range(0..12);
        info!("== is ambushed at {path:?}, and ends after {changes} more changes to its disk");
        disk.lose_power_after(changes);
    }
}

/// When a node first took sound files for damaged. The run goes on, so that its log shows the node's reason.
pub(super) fn false_alarm_ms() -> Option<u64> {
    FALSE_ALARM.get()
}

/// The next node to take one of the delicate steps crashes in the middle of it.
pub(super) fn lay_ambush() {
    AMBUSHES.with_borrow_mut(|ambushes| ambushes.push(DELICATE[random_range(0..DELICATE.len())]));
}

pub(super) fn lift_ambushes() {
    AMBUSHES.take();
}

/// Each with a chance of a quarter. But coordinators' partitions that no client uses would take much of a run's time.
pub(super) fn shrink_some_thresholds() {
    let usual = if random_ratio(5, 6) { Threshold::COORDINATOR_PARTITIONS.bit() } else { 0 };
    SHRUNK.set(random::<u64>() & random::<u64>() | usual);
}

/// The constants that `shrinkable!` marks.
#[derive(Clone, Copy)]
#[allow(non_camel_case_types, clippy::upper_case_acronyms)]
pub(crate) enum Threshold {
    CATCHING_UP_BYTES,
    CHECKPOINT_AFTER_BYTES,
    COORDINATOR_PARTITIONS,
    INDEX_INTERVAL_BYTES,
    INTERNAL_SEGMENT_BYTES,
    MAX_COMPACTION_KEYS,
    MAX_PURGE_DELAY,
    MESSAGE_BYTES,
    PIECE_BYTES,
    SCANNED_AT_START_BYTES,
}

impl Threshold {
    fn bit(self) -> u64 {
        1 << self as u32
    }

    pub(crate) fn is_shrunk(self) -> bool {
        SHRUNK.get() & self.bit() != 0
    }
}

/// In the form `name=count`, which `broker/simulate` adds up.
pub(super) fn summary() -> String {
    let counts = PATHS.iter().zip(COUNTS.with_borrow(|counts| *counts));
    counts.map(|(path, count)| format!("{path:?}={count}")).collect::<Vec<_>>().join(" ")
}
