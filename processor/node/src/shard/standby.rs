//! A standby: the replay that restores a shard, never finished.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::Post;
use crate::worker::Stop;

/// A takeover replays this many records in a fraction of a second.
const WARM_BACKLOG: i64 = 100_000;
/// How often it makes sure of being current. A reader that is cut off cannot tell that by itself.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) fn follow(post: &Post, stop: &Stop) -> Result<()> {
    let (store, changelog) = (post.store(), post.changelog());
    // The owner creates it.
    if post.node.control.admin.describe([&changelog.topic])?.is_empty() {
        stop.sleep(Duration::from_millis(200));
        return Ok(());
    }
    // A fetch after each of the owner's commits would compete with its next step.
    let mut replay = post.resume(&post.node.control.cluster.unhurried(), post.end_of(&changelog)?, stop)?;
    let (mut has_caught_up, mut was_warm) = (false, false);
    loop {
        let (asked, due) = (SystemTime::now(), Instant::now() + CHECK_INTERVAL);
        let mut end = Some(post.end_of(&changelog)?);
        while end.is_some() || Instant::now() < due {
            // After a long stall the changelog may have dropped deletions that have yet to be read.
            if stop.is_asked() || store.is_outdated(SystemTime::now()) {
                return Ok(());
            }
            let changes = replay.next()?;
            store.apply(&changes, replay.last(), post.node.memory.share().unsaved)?;
            store.save_if_due()?;
            if end.take_if(|end| replay.position() >= *end).is_some() {
                store.mark_current(asked, None);
                has_caught_up = true;
            }
            let is_warm = has_caught_up && replay.backlog() < WARM_BACKLOG;
            if std::mem::replace(&mut was_warm, is_warm) != is_warm {
                post.publish(|status| (status.is_warm, status.error) = (is_warm, None));
            }
        }
    }
}
