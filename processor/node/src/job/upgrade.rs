//! What becomes of a job with operators in Rust under another script.
//!
//! Its former code is gone with the former build, so no statement can go on beside the new ones. Either the new script
//! takes over the state as it lies, or the job starts anew.

use std::collections::BTreeSet;

use trift_connectors::{SinkSpec, SourceSpec};
use trift_dataflow::{NodeId, Outline, Retention};
use trift_sql::{Plan, PlannedOutput, PlannedSource};

use super::edit::{Base, Fate, Statement, destination};
use crate::catalog::{JobRecord, PartRecord};

const LOST: &str = "its state would be lost";

pub(super) fn upgrade(base: Base, former: &Plan, (sql, plan): (&str, &Plan)) -> (JobRecord, Vec<Statement>) {
    let mut job = base.record;
    let obstacle = obstacle(&job, former, plan);
    let mut statements = Vec::new();
    for now in holders(plan) {
        let is_written =
            |topic: &String| topics(former).any(|(_, it)| it == *topic) || job.former_topics.contains(topic);
        let repeats = topics(plan).any(|(node, topic)| node == now.node && is_written(&topic));
        let (fate, harm) = match (&obstacle, named(holders(former), now).is_some()) {
            (Some((label, harm)), _) if *label == now.label => (Fate::Rebuilt, Some(*harm)),
            (Some(_), _) if repeats => (Fate::WrittenAgain, Some("its output would be written again")),
            (Some(_), true) => (Fate::Rebuilt, Some(LOST)),
            (None, _) if repeats && base.is_past => {
                (Fate::WrittenAgain, Some("what was written to its topic since the savepoint would be written again"))
            }
            (None, true) => (Fate::Kept, None),
            (_, false) => (Fate::New, None),
        };
        statements.push(Statement { name: now.label.clone(), fate, harm });
    }
    for gone in holders(former).filter(|it| named(holders(plan), it).is_none()) {
        let harm = (is_stateful_code(former, gone.node)
            || writes_files(former, gone.node)
            || !sql_state(former, gone.node).is_empty())
        .then_some(LOST);
        statements.push(Statement { name: gone.label.clone(), fate: Fate::Dropped, harm });
    }
    let goes_on = |topic: &String| obstacle.is_none() && topics(plan).any(|(_, it)| it == *topic);
    job.former_topics.extend(topics(former).map(|(_, topic)| topic).filter(|topic| !goes_on(topic)));

    let outputs = plan.outputs.iter().map(|output| output.label.clone()).collect();
    match job.parts.as_mut_slice() {
        [part] if obstacle.is_none() => {
            part.retired.extend(&stateful(former) - &stateful(plan));
            let gone =
                former.outputs.iter().filter(|it| writes_files(former, it.node) && named(holders(plan), it).is_none());
            part.retired.extend(gone.map(|it| former.graph.operator_id(it.node).0));
            (part.sql, part.outputs, part.revision) = (sql.into(), outputs, part.revision + 1);
        }
        _ => job.parts = vec![PartRecord::new(sql, outputs, job.shards)],
    }
    (JobRecord { sql: sql.into(), standbys: plan.settings.standbys, cut: None, ..job }, statements)
}

/// The first operator or output that cannot go on from the state that there is, and why.
fn obstacle(job: &JobRecord, former: &Plan, plan: &Plan) -> Option<(String, &'static str)> {
    let (part, before) =
        (job.parts.first().filter(|part| job.parts.len() == 1 && part.sql == job.sql), stateful(former));
    let is_same = former.canonical_text == plan.canonical_text;
    let why_not = |now: &PlannedOutput| {
        let mut ids = plan.graph.lineage(now.node).map(|node| plan.graph.operator_id(node).0);
        let Some(part) = part else { return Some("the job runs in several parts, and would start anew") };
        if ids.any(|id| part.retired.contains(&id)) {
            return Some("an earlier build had it and the last one did not, so the job would start anew");
        }
        let own = sql_state(plan, now.node);
        match named(holders(former), now) {
            Some(was) if has_moved(&sources(former, was.node), &sources(plan, now.node)) => {
                Some("it would read its input through another source, so the job would start anew")
            }
            Some(_) if !is_same && now.label.contains('#') && is_stateful_code(plan, now.node) => {
                Some("it has no name by which to find its state, so the job would start anew")
            }
            Some(was)
                if own.is_empty()
                    && sql_state(former, was.node).is_empty()
                    && !writes_files(former, was.node)
                    && !is_stateful_code(plan, now.node) =>
            {
                None
            }
            Some(was) if was.fingerprint == now.fingerprint && own == sql_state(former, was.node) => None,
            Some(_) => Some("its state has another layout, so the job would start anew"),
            None => {
                let is_kept_table = |node| {
                    is_stateful_code(plan, node)
                        && plan.graph.is_updating(node)
                        && before.contains(&plan.graph.operator_id(node).0)
                };
                let is_kept_view = own.iter().any(|(id, _)| before.contains(id));
                (is_kept_view || !own.is_empty() && plan.graph.lineage(now.node).any(is_kept_table)).then_some(
                    "it would see only the updates of a table that has rows already, so the job would start anew",
                )
            }
        }
    };
    holders(plan).find_map(|now| Some((now.label.clone(), why_not(now)?)))
}

/// The operators that run and have state, and the outputs.
fn holders(plan: &Plan) -> impl Iterator<Item = &PlannedOutput> {
    plan.operators.iter().filter(|it| is_stateful_code(plan, it.node)).chain(&plan.outputs)
}

fn named<'a>(mut among: impl Iterator<Item = &'a PlannedOutput>, like: &PlannedOutput) -> Option<&'a PlannedOutput> {
    among.find(|it| it.label == like.label)
}

fn is_stateful_code(plan: &Plan, node: NodeId) -> bool {
    matches!(plan.graph.outline(node), Some(Outline::Code(true)))
}

fn stateful(plan: &Plan) -> BTreeSet<u32> {
    plan.graph.keyed_state().filter(|(_, retention)| *retention != Retention::Retired).map(|(id, _)| id.0).collect()
}

/// The ids of the sources that a node reads, by which their positions are stored, each with its topics or its path.
fn sources(plan: &Plan, end: NodeId) -> BTreeSet<(u32, String)> {
    let lineage: BTreeSet<_> = plan.graph.lineage(end).collect();
    let places = |source: &PlannedSource| match &source.spec {
        SourceSpec::Topics { topics, .. } => topics.clone(),
        SourceSpec::Files { path, .. } => vec![path.display().to_string()],
        SourceSpec::Generated(_) => vec![String::new()],
    };
    let read = plan.sources.iter().filter(|source| lineage.contains(&source.node));
    read.flat_map(|it| places(it).into_iter().map(|place| (plan.graph.operator_id(it.node).0, place))).collect()
}

fn has_moved(was: &BTreeSet<(u32, String)>, now: &BTreeSet<(u32, String)>) -> bool {
    now.difference(was).any(|(id, place)| was.iter().any(|former| former.0 == *id || former.1 == *place))
}

/// The nodes on the way to `end` from the last steps in Rust that have state.
fn approach(plan: &Plan, end: NodeId) -> BTreeSet<NodeId> {
    let (mut seen, mut waiting) = (BTreeSet::new(), vec![end]);
    while let Some(node) = waiting.pop() {
        if (node == end || !is_stateful_code(plan, node)) && seen.insert(node) {
            waiting.extend(plan.graph.inputs(node));
        }
    }
    seen
}

/// The state that SQL keeps on the approach to a node, each with what its layout depends on: the types of the rows
/// that it takes and gives, and the queries that a step without state hides from the node's own fingerprint.
fn sql_state(plan: &Plan, end: NodeId) -> BTreeSet<(u32, String)> {
    let (graph, nodes) = (&plan.graph, approach(plan, end));
    let is_state = |node: &NodeId| !is_stateful_code(plan, *node) && graph.retention(*node).is_some();
    let hiding =
        plan.operators.iter().filter(|it| nodes.contains(&it.node) && approach(plan, it.node).iter().any(is_state));
    let hidden: BTreeSet<_> = hiding.map(|operator| operator.fingerprint).collect();
    let described = |node: NodeId| {
        let schemas = graph.inputs(node).iter().chain([&node]).map(|&it| graph.schema(it).fields());
        let types: Vec<Vec<_>> = schemas.map(|fields| fields.iter().map(|it| it.data_type()).collect()).collect();
        (graph.operator_id(node).0, format!("{types:?} {hidden:?}"))
    };
    nodes.iter().copied().filter(is_state).map(described).collect()
}

fn topics(plan: &Plan) -> impl Iterator<Item = (NodeId, String)> {
    plan.sinks.iter().filter_map(|sink| Some((sink.node, destination(&sink.spec)?)))
}

/// Rows wait for their files in state, by their columns.
fn writes_files(plan: &Plan, node: NodeId) -> bool {
    plan.sinks.iter().any(|sink| sink.node == node && matches!(sink.spec, SinkSpec::Files { .. }))
}
