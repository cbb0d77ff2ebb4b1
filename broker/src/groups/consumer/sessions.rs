//! The deadlines of one group's members. They are not stored: a new coordinator starts them afresh.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::ConsumerGroup;

struct Session {
    last_heard: Instant,
    /// The epoch in which it was told to give partitions up or to join again, and when.
    revoking_since: Option<(i32, Instant)>,
}

#[derive(Default)]
pub(crate) struct Sessions(BTreeMap<String, Session>);

impl Sessions {
    pub(crate) fn hear(&mut self, now: Instant, group: &ConsumerGroup, id: &str) {
        let Some(member) = group.members.get(id) else { return };
        let earlier = self.0.get(id).and_then(|session| session.revoking_since);
        let since = earlier.filter(|(epoch, _)| *epoch == member.epoch).unwrap_or((member.epoch, now));
        let revoking_since = group.waits_for(member).then_some(since);
        self.0.insert(id.to_owned(), Session { last_heard: now, revoking_since });
    }

    /// The members that fell silent, or have held on to revoked partitions for too long.
    pub(crate) fn overdue(&mut self, now: Instant, group: &ConsumerGroup, session: Duration) -> Vec<String> {
        self.0.retain(|id, _| group.members.contains_key(id));
        let mut overdue = Vec::new();
        for (id, member) in &group.members {
            let Some(Session { last_heard, revoking_since }) = self.0.get(id) else {
                self.hear(now, group, id);
                continue;
            };
            let is_stuck = revoking_since.is_some_and(|(_, since)| since + member.rebalance_timeout <= now);
            let session = member.classic.as_ref().map_or(session, |profile| profile.session_timeout);
            if is_stuck || *last_heard + session <= now {
                overdue.push(id.clone());
            }
        }
        overdue
    }
}
