//! What the controller decides about topics that exist: settings, more partitions, and moves. It does no I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::MAX_PARTITIONS;

use super::catalog::{Key, Value};
use super::placement::{self, Load, Racks};
use super::{Catalog, Placement, TopicRecord};
use crate::coordinator::Record;
use crate::topics::{Edits, Owner};
use crate::types::{PartitionId, Uuid};
use crate::wire::{ErrorCode, Refusal};

/// Every node holds them all, and the catalog never deletes a record.
const MAX_TUNED_GROUPS: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub(crate) enum Configurable {
    Topic(String),
    Other(Owner),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Configure {
    pub(crate) target: Configurable,
    pub(crate) edits: Edits,
    pub(crate) validate_only: bool,
}

/// The reply is the topic's id.
#[derive(Serialize, Deserialize)]
pub(crate) struct AddPartitions {
    /// The caller chooses it, so that a repeat is known for one. `None` only validates.
    pub(crate) id: Option<Uuid>,
    pub(crate) topic: String,
    pub(crate) total: i32,
    /// The nodes of each new partition.
    pub(crate) assignments: Option<Vec<Vec<i32>>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reassign {
    pub(crate) topic: String,
    /// Partitions with their new nodes. `None` cancels a move.
    pub(crate) targets: Vec<(i32, Option<Vec<i32>>)>,
}

type Records = Vec<Record<Catalog>>;

pub(super) fn configure(catalog: &Catalog, call: &Configure) -> Result<Records, Refusal> {
    let defaults = catalog.defaults.clone().unwrap_or_default();
    let records = match &call.target {
        Configurable::Topic(name) => {
            let topic = catalog.client_topic(name)?;
            vec![TopicRecord { config: topic.config.edited(&call.edits, &defaults)?, ..topic.clone() }.into_record()]
        }
        Configurable::Other(owner @ Owner::AllBrokers) => {
            let (own, rest) =
                call.edits.by_name.clone().into_iter().partition(|(name, _)| owner.kind_of(name).is_some());
            let [own, rest] = [own, rest].map(|by_name| Edits { by_name, ..call.edits });
            let mut records = tune(catalog, owner, &own)?;
            records.push((Key::Defaults, Some(Value::Defaults(defaults.edited(&rest)?))));
            records
        }
        Configurable::Other(owner) => tune(catalog, owner, &call.edits)?,
    };
    Ok(if call.validate_only { Vec::new() } else { records })
}

fn tune(catalog: &Catalog, owner: &Owner, edits: &Edits) -> Result<Records, Refusal> {
    let before = catalog.tunings.get(owner).cloned().unwrap_or_default();
    let after = before.edited(owner, edits)?;
    let groups = || catalog.tunings.keys().filter(|owner| matches!(owner, Owner::Group(_))).count();
    match owner {
        // Kafka's reassignment tool ends by deleting each broker's throttles, whether or not it set any.
        _ if after == before => Ok(Vec::new()),
        Owner::Broker(id) if !catalog.nodes.contains_key(id) => {
            Err(ErrorCode::INVALID_REQUEST.because(format!("there is no broker {id}")))
        }
        Owner::Group(_) if !catalog.tunings.contains_key(owner) && groups() >= MAX_TUNED_GROUPS => {
            Err(ErrorCode::INVALID_REQUEST.because(format!("up to {MAX_TUNED_GROUPS} groups can have had settings")))
        }
        _ => Ok(vec![(Key::Tuning(owner.clone()), Some(Value::Tuning(owner.clone(), after)))]),
    }
}

pub(super) fn too_many() -> Refusal {
    ErrorCode::INVALID_PARTITIONS.because(format!("a node holds up to {MAX_PARTITIONS} partitions"))
}

/// Whether `topic`, new or changed, overloads a node. One that a drain has overloaded may still be relieved.
pub(super) fn check_room(catalog: &Catalog, topic: &TopicRecord) -> Result<(), Refusal> {
    let before = Load::of(catalog.client_topics());
    let after = Load::of(catalog.client_topics().filter(|other| other.id != topic.id).chain([topic]));
    let is_overloaded = |node: &i32| after.replicas(*node) > before.replicas(*node).max(MAX_PARTITIONS as i64);
    if topic.partitions.len() > MAX_PARTITIONS || catalog.nodes.keys().any(is_overloaded) {
        Err(too_many())
    } else {
        Ok(())
    }
}

pub(super) fn check_assignments(racks: &Racks, placed: &[Vec<i32>], copies: usize) -> Result<(), Refusal> {
    let is_valid = |replicas: &Vec<i32>| {
        let known: BTreeSet<_> = replicas.iter().filter(|node| racks.contains_key(node)).collect();
        !known.is_empty() && known.len() == replicas.len() && replicas.len() == copies
    };
    if placed.iter().all(is_valid) {
        return Ok(());
    }
    let (nodes, copies): (Vec<_>, _) = (racks.keys().collect(), copies.max(1));
    let rule = format!("give each partition {copies} different brokers, out of {nodes:?}");
    Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(rule))
}

pub(super) fn grown(
    catalog: &Catalog,
    call: &AddPartitions,
    is_down: impl Fn(i32) -> bool,
) -> Result<TopicRecord, Refusal> {
    let (mut topic, racks) = (catalog.client_topic(&call.topic)?.clone(), catalog.active());
    if call.id.is_some() && topic.grown_by == call.id {
        return Ok(topic);
    }
    let (present, copies) = (topic.partitions.len(), topic.partitions.first().map_or(1, |it| it.replicas.len()));
    let added = match usize::try_from(call.total) {
        Ok(total) if total > MAX_PARTITIONS => return Err(too_many()),
        Ok(total) if total > present => total - present,
        _ => {
            let problem = format!("topic {} has {present} partitions, and can only get more", topic.name);
            return Err(ErrorCode::INVALID_PARTITIONS.because(problem));
        }
    };
    let placed = match &call.assignments {
        Some(placed) if placed.len() != added => {
            let problem = format!("{added} partitions are added, and {} are assigned", placed.len());
            return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(problem));
        }
        Some(placed) => check_assignments(&racks, placed, copies).map(|()| placed.clone())?,
        None => {
            let total = &mut Load::of(catalog.client_topics());
            placement::place_more(&racks, Load::of([&topic]), total, (added, copies), is_down)
        }
    };
    topic.partitions.extend(placed.into_iter().map(|replicas| catalog.found(replicas)));
    topic.is_pinned |= call.assignments.is_some();
    topic.grown_by = call.id;
    check_room(catalog, &topic).map(|()| topic)
}

/// Answers each target in order.
pub(super) fn reassign(catalog: &Catalog, call: Reassign) -> Result<(Vec<Result<(), Refusal>>, Records), Refusal> {
    let (before, racks) = (catalog.client_topic(&call.topic)?, catalog.active());
    let mut topic = before.clone();
    let results = call.targets.into_iter().map(|(index, target)| {
        let placement = usize::try_from(index).ok().and_then(|index| topic.partitions.get_mut(index));
        redirect(placement.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?, target, &racks)
    });
    let results = results.collect();
    if topic == *before {
        return Ok((results, Vec::new()));
    }
    // The next node to join would otherwise undo the operator's choice.
    topic.is_pinned = true;
    check_room(catalog, &topic)?;
    Ok((results, vec![topic.into_record()]))
}

fn same_nodes(one: &[i32], other: &[i32]) -> bool {
    one.iter().collect::<BTreeSet<_>>() == other.iter().collect()
}

/// A move that replaces another keeps the first one's origin, which is where cancelling leads.
fn redirect(placement: &mut Placement, target: Option<Vec<i32>>, racks: &Racks) -> Result<(), Refusal> {
    let is_moving = !placement.moved_from.is_empty();
    let origin = if is_moving { &placement.moved_from } else { &placement.replicas }.clone();
    rare!(MoveCancelled, is_moving && target.is_none());
    let target = target.or_else(|| is_moving.then(|| origin.clone())).ok_or(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS)?;
    check_assignments(racks, std::slice::from_ref(&target), target.len())?;
    placement.moved_from = if same_nodes(&origin, &target) { Vec::new() } else { origin };
    placement.replicas = target;
    Ok(())
}

/// The topic without the moves that are complete, if it has any.
pub(super) fn settled(topic: &TopicRecord, voters: impl Fn(PartitionId) -> Option<Vec<i32>>) -> Option<TopicRecord> {
    let mut settled = None;
    for (id, placement) in topic.placements().filter(|(_, placement)| !placement.moved_from.is_empty()) {
        if voters(id).is_some_and(|voters| same_nodes(&voters, &placement.replicas)) {
            rare!(MoveCompleted);
            settled.get_or_insert_with(|| topic.clone()).partitions[id.index as usize].moved_from.clear();
        }
    }
    settled
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::ReplicaId;

    #[test]
    fn a_move_can_be_replaced_cancelled_and_completed_and_keeps_its_founders() {
        let racks: Racks = (1..=4).map(|node| (node, None)).collect();
        let first = Placement::new(vec![1, 2], [1, 2].map(|node| ReplicaId { node, incarnation: 7 }).into());
        let mut placement = first.clone();
        for bad in [vec![], vec![1, 1], vec![1, 9]] {
            assert_eq!(
                redirect(&mut placement, Some(bad), &racks).unwrap_err().code,
                ErrorCode::INVALID_REPLICA_ASSIGNMENT
            );
        }
        for target in [vec![3], vec![4, 3, 2]] {
            redirect(&mut placement, Some(target.clone()), &racks).unwrap();
            assert_eq!(placement, Placement { replicas: target, moved_from: vec![1, 2], ..first.clone() });
        }
        let topic = TopicRecord::internal(Uuid(100), "t", vec![placement.clone()]);
        assert_eq!(settled(&topic, |_| None), None);
        assert_eq!(settled(&topic, |_| Some(vec![1, 2, 3, 4])), None);
        assert!(settled(&topic, |_| Some(vec![2, 3, 4])).unwrap().partitions[0].moved_from.is_empty());

        redirect(&mut placement, None, &racks).unwrap();
        assert_eq!(placement, first);
        assert_eq!(redirect(&mut placement, None, &racks), Err(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS.into()));
    }

    #[test]
    fn added_partitions_go_where_the_topic_has_none() {
        let racks: Racks = (1..=3).map(|node| (node, None)).collect();
        let topic = TopicRecord::internal(Uuid(100), "t", vec![Placement::new(vec![1], Vec::new())]);
        assert_eq!(
            placement::place_more(&racks, Load::of([&topic]), &mut Load::default(), (2, 1), |_| false),
            [[2], [3]]
        );
    }
}
