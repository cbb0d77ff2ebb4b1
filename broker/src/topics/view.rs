//! Follows the catalog in this node's replica of the metadata partition, and keeps the other replicas in step with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{BrokerDefaults, Owner, Topic, Topics, Tuning};
use crate::cluster::{Catalog, NodeRecord, NodeState, TopicRecord};
use crate::coordinator::replay;
use crate::partition::Duty;
use crate::peers::Charter;
use crate::replicas::{Plan, folder_name};
use crate::security::Register;
use crate::types::{Offset, PartitionId, Uuid};
use crate::wire::ErrorCode;

const PAUSE_AFTER_FAILED_READ: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct View {
    /// How far the catalog has been read.
    pub(super) end: Offset,
    /// Until then it may be years old, so no partition starts or ends on its word.
    pub(super) is_current: bool,
    pub(super) nodes: BTreeMap<i32, NodeRecord>,
    /// The broker's own topics are here too.
    pub(super) by_id: BTreeMap<Uuid, Arc<Topic>>,
    pub(super) by_name: BTreeMap<String, Arc<Topic>>,
    pub(super) deleted: BTreeSet<Uuid>,
    pub(super) defaults: BrokerDefaults,
    pub(super) tunings: BTreeMap<Owner, Tuning>,
    pub(super) register: Arc<Register>,
}

impl View {
    /// A node that has only just started must not call a topic unknown.
    pub(super) fn unknown(&self, code: ErrorCode) -> ErrorCode {
        if self.is_current { code } else { ErrorCode::NOT_LEADER_OR_FOLLOWER }
    }

    fn take(&mut self, record: TopicRecord) {
        let TopicRecord { id, name, partitions: placements, config, is_deleted, .. } = record;
        if is_deleted {
            self.by_id.remove(&id);
            self.deleted.insert(id);
            // A later topic of the same name may have been taken first.
            if self.by_name.get(&name).is_some_and(|topic| topic.id == id) {
                self.by_name.remove(&name);
            }
            return;
        }
        self.insert(Topic { id, name, min_in_sync: config.min_in_sync(), config, placements });
    }

    fn set_defaults(&mut self, defaults: BrokerDefaults) {
        self.defaults = defaults;
        for topic in self.by_name.values().cloned().collect::<Vec<_>>() {
            let (name, config, placements) = (topic.name.clone(), topic.config.clone(), topic.placements.clone());
            self.insert(Topic { name, config, placements, ..*topic });
        }
    }

    fn insert(&mut self, mut topic: Topic) {
        let id = topic.id;
        // The broker's own partitions must not expire or shrink on a default that is meant for clients' topics.
        if !id.is_internal() {
            topic.config = topic.config.under(&self.defaults);
            topic.min_in_sync = topic.config.min_in_sync();
        }
        let topic = Arc::new(topic);
        if !id.is_internal() {
            self.by_name.insert(topic.name.clone(), Arc::clone(&topic));
        }
        self.by_id.insert(id, topic);
    }
}

impl Topics {
    /// Starts the metadata partition, and follows it for ever.
    pub(crate) async fn follow_catalog(&self, charter: &Charter) {
        let mut first = Catalog::default();
        first.topics.insert(Uuid::METADATA, TopicRecord::first_metadata(charter));
        self.apply(first, Offset(0), false);
        let (liveness, mut news) = (&self.peers.liveness, self.peers.liveness.news());
        loop {
            // It is looked up each time, as a replica that is rebuilt is another.
            let metadata = liveness.until(|| self.replicas.get(PartitionId::METADATA).ok()).await;
            let (mut status, has_caught_up) = (metadata.subscribe(), metadata.has_caught_up());
            let (start, was_current) = (self.view.read().end, self.is_current());
            let end = metadata.bounds().committed.max(start);
            let is_current = was_current || (has_caught_up && end > Offset(0));
            if start < end || is_current != was_current {
                let source = Arc::clone(&metadata);
                match self.env.disk.run(move || replay(&source, start..end)).await {
                    Ok(changes) => self.apply(changes, end, is_current),
                    Err(error) => {
                        tracing::error!("cannot read the cluster's metadata: {error}");
                        tokio::time::sleep(PAUSE_AFTER_FAILED_READ).await;
                        continue;
                    }
                }
            }
            tokio::select! {
                _ = status.changed() => {}
                _ = news.changed() => {}
            }
        }
    }

    /// `changes` holds the records up to `end` that are new to this node.
    fn apply(&self, changes: Catalog, end: Offset, is_current: bool) {
        let mut view = self.view.write();
        let mut changed: BTreeSet<_> = changes.topics.keys().copied().collect();
        changes.topics.into_values().for_each(|record| view.take(record));
        if let Some(defaults) = changes.defaults {
            view.set_defaults(defaults);
        }
        view.nodes.extend(changes.nodes);
        view.tunings.extend(changes.tunings);
        changes.register.into_values().for_each(|change| Arc::make_mut(&mut view.register).apply(change));
        match (view.is_current, is_current) {
            (false, false) => changed.clear(),
            (false, true) => changed.extend(view.by_id.keys().chain(&view.deleted)),
            (true, _) => {}
        }
        (view.end, view.is_current) = (end, is_current);
        let mut gone = BTreeSet::new();
        for id in changed.into_iter().chain([Uuid::METADATA]) {
            match view.by_id.get(&id) {
                Some(topic) => self.plan(&view, topic),
                None => {
                    self.replicas.destroy(id);
                    gone.insert(id);
                }
            }
        }
        drop(view);
        if !gone.is_empty() {
            self.peers.liveness.forget(|partition| gone.contains(&partition.topic));
        }
        self.peers.liveness.announce();
    }

    fn plan(&self, view: &View, topic: &Topic) {
        let departed = || view.nodes.iter().filter(|(_, node)| node.state == NodeState::Removed).map(|(id, _)| *id);
        for (id, placement) in topic.partitions().zip(&topic.placements) {
            let duty = Duty {
                voters: placement.replicas.clone(),
                observed_except_by: (id == PartitionId::METADATA).then(|| departed().collect()),
                is_current: view.is_current,
            };
            let (name, founders) = (folder_name(&topic.name, id), placement.founders.iter().copied().collect());
            self.replicas.follow(id, Plan { name, founders, segment_bytes: topic.config.segment_bytes(), duty });
        }
    }
}
