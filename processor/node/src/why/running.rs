//! Whether the job runs at all, and what it has done.

use trift_dataflow::Outline;

use super::Level::{Info, Problem, Warning};
use super::words::{capitalized, count, instant, list, span, verb};
use super::{Evidence, Finding, PartEvidence, ShardEvidence};
use crate::job::Phase;

pub(super) fn findings(evidence: &Evidence) -> Vec<Finding> {
    let (job, mut found) = (&evidence.job, Vec::new());
    if evidence.is_paused {
        let message = "The job is paused, so it reads nothing.".into();
        found.push(Finding::new(Problem, "paused", message).fix(format!("POST /v1/jobs/{job}/resume")));
    }
    let errors =
        evidence.parts.iter().flat_map(|part| &part.shards).filter_map(|it| it.status.as_ref()?.error.as_ref());
    if let Some(error) = errors.chain(&evidence.refusals).next() {
        let message = format!("The job fails, and is being tried again: {error}.");
        found.push(Finding::new(Problem, "failing", message).fix("Remove the cause: the job then goes on by itself."));
    }
    if let Some(error) = &evidence.log.error {
        let message = format!("The brokers do not answer, so nothing is known of unread records: {error}.");
        found.push(Finding::new(Problem, "brokers-unreachable", message).fix("Check the brokers, and --brokers."));
    }
    if evidence.is_being_cut {
        let message = "A savepoint, a rescale or a replay is under way, which stops the sources for a moment.";
        found.push(Finding::new(Info, "being-changed", message.into()));
    }
    for (place, part) in evidence.parts.iter().enumerate() {
        shards(part, if evidence.parts.len() > 1 { format!(" of part {place}") } else { String::new() }, &mut found);
    }
    found.push(Finding::new(Info, "summary", summary(evidence)));
    found
}

fn shards(part: &PartEvidence, of_part: String, found: &mut Vec<Finding>) {
    // Such as "Shards 0 and 2 are".
    let those = |forms, test: &dyn Fn(&ShardEvidence) -> bool| {
        let places: Vec<_> = (0..part.shards.len()).filter(|&place| test(&part.shards[place])).collect();
        let (noun, listed) = (verb(places.len(), ["shard", "shards"]), list(places.iter().map(usize::to_string)));
        (!places.is_empty()).then(|| capitalized(format!("{noun} {listed}{of_part} {}", verb(places.len(), forms))))
    };
    let phase = |shard: &ShardEvidence| shard.status.as_ref().filter(|it| it.error.is_none()).map(|it| it.phase);
    if let Some(shards) = those(["has", "have"], &|shard| shard.node.is_none()) {
        let message = format!("{shards} no node. That takes a few seconds after a start or the loss of a processor.");
        let fix =
            "If it lasts, see GET /v1/nodes: some processor must be reachable, with a sound disk and the job's files.";
        found.push(Finding::new(Problem, "no-node", message).fix(fix));
    }
    let is_starting =
        |it: &ShardEvidence| it.node.is_some() && (it.status.is_none() || phase(it) == Some(Phase::Starting));
    if let Some(shards) = those(["is", "are"], &is_starting) {
        let message = format!("{shards} starting, or on a node that has stopped answering.");
        found.push(Finding::new(Warning, "starting", message));
    }
    if let Some(shards) = those(["is", "are"], &|shard| phase(shard) == Some(Phase::Restoring)) {
        let statuses = part.shards.iter().filter_map(|shard| shard.status.as_ref());
        let restoring = statuses.filter(|status| status.phase == Phase::Restoring);
        let (read, total) = restoring.fold((0, 0), |sums, it| (sums.0 + it.restored.0, sums.1 + it.restored.1));
        let percent = (100 * read / total.max(1)).min(100);
        let message =
            format!("{shards} restoring state, which is {percent}% done. No source is read there until then.");
        let fix = "A second processor keeps warm copies, which take over at once: see 'trift.standbys'.";
        found.push(Finding::new(Warning, "restoring", message).fix(fix));
    }
    if let Some(shards) = those(["is", "are"], &|shard| phase(shard) == Some(Phase::Running) && shard.figures.is_none())
    {
        let message = format!("{shards} missing from these figures, for want of an answer from the node in time.");
        found.push(Finding::new(Warning, "incomplete", message));
    }
    if let Some(shards) = those(["reads", "read"], &|shard| shard.live().is_some_and(|it| it.is_back_pressured)) {
        let message = format!("{shards} no source for now, as a join or a shuffle has more work than it can take.");
        let fix = "Add processors and rescale the job, or look for a join key that very many rows share.";
        found.push(Finding::new(Warning, "back-pressure", message).fix(fix));
    }
}

fn summary(evidence: &Evidence) -> String {
    let Some(since) = evidence.counted_since_ms() else { return "No shard has counted anything yet.".into() };
    let (mut read, mut outputs) = (0, Vec::new());
    for part in &evidence.parts {
        read += part.plan.sources.iter().map(|source| part.intake(source.node).records()).sum::<u64>();
        for output in &part.plan.outputs {
            let is_view = matches!(part.plan.graph.outline(output.node), Some(Outline::View(_)));
            let rows = count(part.written(output.node), if is_view { "change" } else { "row" });
            outputs.push(format!("{rows} to `{}`", output.label));
        }
    }
    let (read, written, ago) = (count(read, "record"), list(outputs), span(evidence.now_ms - since));
    let since = instant(since - since % 1000);
    format!(
        "The job has read {read}, and written {written}. Counts begin when a shard starts on a node, which last \
         happened {ago} ago, at {since} UTC."
    )
}
