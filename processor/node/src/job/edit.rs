//! What becomes of a job's statements under another script.
//!
//! A statement that computes what it did goes on in its part, with its state. The others make a new part, which reads
//! the sources from their start.

use serde::Serialize;
use trift_connectors::{SinkSpec, SourceSpec};
use trift_sql::{Plan, PlannedOutput};
use utoipa::ToSchema;

use super::part;
use super::upgrade::upgrade;
use crate::admission;
use crate::catalog::{JobRecord, PartRecord};

/// What an edit starts from.
pub(crate) struct Base {
    pub(crate) record: JobRecord,
    /// It is a savepoint, after which its job may have written more.
    pub(crate) is_past: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub(crate) struct Statement {
    /// `view NAME`, `sink TABLE`, or `operator NAME` for a step in Rust.
    pub(crate) name: String,
    pub(crate) fate: Fate,
    /// Why it takes `replace=true`, or null if it does not.
    pub(crate) harm: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Kept,
    New,
    Rebuilt,
    WrittenAgain,
    Dropped,
}

/// A statement that runs now.
struct Running {
    part: usize,
    label: String,
    /// `None` if its script no longer plans.
    facts: Option<Facts>,
    is_kept: bool,
}

struct Facts {
    fingerprint: u64,
    /// `None` for a view.
    table: Option<String>,
    topic: Option<String>,
    has_state: bool,
}

/// The topic or the folder that keeps what a sink has written.
pub(super) fn destination(sink: &SinkSpec) -> Option<String> {
    match sink {
        SinkSpec::Topic { topic, .. } => Some(topic.clone()),
        SinkSpec::Files { path, .. } => Some(format!("{}/", path.display())),
        _ => None,
    }
}

impl Facts {
    fn of(plan: &Plan, output: &PlannedOutput) -> Self {
        let sink = plan.sinks.iter().find(|sink| sink.node == output.node);
        Self {
            fingerprint: output.fingerprint,
            table: sink.map(|sink| sink.table.clone()),
            topic: sink.and_then(|sink| destination(&sink.spec)),
            has_state: sink.is_some_and(|sink| matches!(sink.spec, SinkSpec::Files { .. }))
                || plan.graph.lineage(output.node).any(|node| plan.graph.retention(node).is_some()),
        }
    }
}

/// `is_whole` tells whether reading a source again would give all that it gave before.
pub(crate) fn edit(
    mut base: Base,
    (sql, plan): (&str, &Plan),
    is_whole: impl Fn(&SourceSpec) -> anyhow::Result<bool>,
) -> anyhow::Result<(JobRecord, Vec<Statement>)> {
    let former = admission::plan(&base.record.sql).ok();
    if plan.settings.shards != former.as_ref().and_then(|former| former.settings.shards) {
        base.record.shards = plan.settings.shards.unwrap_or(base.record.shards);
    }
    if let Some(former) = former.as_ref().filter(|former| !former.operators.is_empty()) {
        return Ok(upgrade(base, former, (sql, plan)));
    }
    let mut job = base.record;
    let mut running = running_statements(&job, former.as_ref());
    let wanted: Vec<_> = plan.outputs.iter().map(|output| Facts::of(plan, output)).collect();
    let claim = |facts: &Facts| {
        let is_same =
            |it: &Running| !it.is_kept && it.facts.as_ref().is_some_and(|it| it.fingerprint == facts.fingerprint);
        running.iter().position(is_same).inspect(|&place| running[place].is_kept = true)
    };
    let twins: Vec<_> = wanted.iter().map(claim).collect();
    let topic_of = |place: usize| running[place].facts.as_ref()?.topic.clone();
    for place in 0..running.len() {
        let goes_on =
            twins.iter().zip(&wanted).any(|(twin, facts)| *twin == Some(place) && facts.topic == topic_of(place));
        job.former_topics.extend(topic_of(place).filter(|_| !goes_on));
    }

    let mut statements = Vec::new();
    let is_rewritten = |it: &Running, table: &Option<String>| {
        !it.is_kept && table.is_some() && it.facts.as_ref().is_some_and(|facts| facts.table == *table)
    };
    for ((output, facts), twin) in plan.outputs.iter().zip(&wanted).zip(&twins) {
        let has_all_its_input = || {
            let is_read = |node| plan.graph.lineage(output.node).any(|passed| passed == node);
            let mut sources = plan.sources.iter().filter(|source| is_read(source.node));
            sources.try_fold(true, |all, source| is_whole(&source.spec).map(|it| all && it))
        };
        let (fate, harm) = match twin {
            Some(twin) if base.is_past && facts.topic.is_some() && facts.topic == topic_of(*twin) => {
                (Fate::WrittenAgain, Some("what was written to its topic since the savepoint would be written again"))
            }
            Some(_) => (Fate::Kept, None),
            None if facts.table.is_none() && running.iter().any(|it| it.label == output.label) => {
                let harm = "it would be rebuilt from only a part of its former input";
                (Fate::Rebuilt, (!has_all_its_input()?).then_some(harm))
            }
            None if facts.topic.as_ref().is_some_and(|topic| job.former_topics.contains(topic))
                || running.iter().any(|it| is_rewritten(it, &facts.table)) =>
            {
                let harm = match has_all_its_input()? {
                    true => "its output would be written again",
                    false => "it would start over from only a part of its input, and so repeat or miss output",
                };
                (Fate::WrittenAgain, Some(harm))
            }
            None => (Fate::New, None),
        };
        statements.push(Statement { name: output.label.clone(), fate, harm });
    }

    job.parts.iter_mut().for_each(|part| (part.outputs, part.superseded) = Default::default());
    for (place, statement) in running.iter().enumerate() {
        let is_first = running[..place].iter().all(|earlier| earlier.label != statement.label);
        let is_wanted_view =
            plan.outputs.iter().zip(&wanted).any(|(it, facts)| facts.table.is_none() && it.label == statement.label);
        let (part, label) = (&mut job.parts[statement.part], statement.label.clone());
        if statement.is_kept {
            part.outputs.push(label);
        } else if is_wanted_view && is_first && statement.facts.is_some() {
            part.outputs.push(label.clone());
            part.superseded.push(label);
        } else if !is_wanted_view
            && !twins.iter().zip(&wanted).any(|(twin, it)| twin.is_none() && is_rewritten(statement, &it.table))
        {
            let has_state = statement.facts.as_ref().is_none_or(|facts| facts.has_state);
            statements.push(Statement {
                name: label,
                fate: Fate::Dropped,
                harm: has_state.then_some("its state would be lost"),
            });
        }
    }
    job.parts.retain(|part| !part.outputs.is_empty());
    job.parts.iter_mut().for_each(|part| part.revision += 1);
    let added = plan.outputs.iter().zip(&twins).filter(|(_, twin)| twin.is_none()).map(|(it, _)| it.label.clone());
    let added: Vec<_> = added.collect();
    job.parts.extend((!added.is_empty()).then(|| PartRecord::new(sql, added, job.shards)));
    Ok((JobRecord { sql: sql.into(), standbys: plan.settings.standbys, cut: None, ..job }, statements))
}

fn running_statements(job: &JobRecord, script: Option<&Plan>) -> Vec<Running> {
    let mut running = Vec::new();
    for (part, record) in job.parts.iter().enumerate() {
        let plan = script.and_then(|script| part::plan(script, record).ok());
        running.extend(record.outputs.iter().map(|label| {
            let facts = plan
                .as_ref()
                .and_then(|plan| Some(Facts::of(plan, plan.outputs.iter().find(|it| it.label == *label)?)));
            Running { part, label: label.clone(), facts, is_kept: false }
        }));
    }
    running
}

/// The job once the part at `successor` has rebuilt its views, and answers for them.
pub(super) fn take_over(job: &JobRecord, successor: usize) -> JobRecord {
    let mut next = job.clone();
    for part in &mut next.parts[..successor] {
        let rebuilt: Vec<_> =
            part.superseded.extract_if(.., |label| job.parts[successor].outputs.contains(label)).collect();
        part.outputs.retain(|label| !rebuilt.contains(label));
        part.revision += u64::from(!rebuilt.is_empty());
    }
    next.parts.retain(|part| !part.outputs.is_empty());
    next
}
