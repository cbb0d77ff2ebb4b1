//! What windows and timers wait for.

use std::collections::BTreeSet;

use trift_dataflow::{Clock, JoinTiming, NodeId, Outline, WindowShape};
use trift_sql::PlannedSource;

use super::Level::{Info, Problem, Warning};
use super::words::{self, capitalized, instant, span, verb};
use super::{Evidence, Finding, PartEvidence, holder};
use crate::job::{PartitionFigures, Time};

/// A shorter silence is the ordinary gap between records.
const SILENCE_MS: i64 = 3_000;
const IDLE_ADVANCE: &str = "SET 'trift.idle-advance' = '30 s' to go on by the wall clock when all input is silent.";

/// One of the things whose watermarks make an operator's.
#[derive(Clone, Copy)]
struct Input<'a> {
    source: &'a PlannedSource,
    /// `None` for a table of files or of generated rows.
    partition: Option<&'a PartitionFigures>,
    time: Time,
}

pub(super) fn findings(evidence: &Evidence, part: &PartEvidence) -> Vec<(NodeId, Finding)> {
    let (mut found, mut timed_sources) = (Vec::new(), BTreeSet::new());
    for (node, clock) in part.plan.graph.clocks() {
        let (Some(outline), due) = (part.plan.graph.outline(node), part.due(node)) else { continue };
        // A session's timer can be early, as the session may have grown since.
        let is_window = match outline {
            Outline::Aggregate(Some(window)) => !matches!(window.shape, WindowShape::Session { .. }),
            _ => matches!(outline, Outline::Join(_, JoinTiming::Window { .. })),
        };
        let (noun, verb) = if is_window { ("window", "closes") } else { ("timer", "fires") };
        let next = format!("The next {noun} of {} {verb}", part.name(super::graph::noun(&outline), node));
        let finding = match clock {
            Clock::Wall => due.map(|due| {
                Finding::new(
                    Info,
                    "next-window",
                    format!("{next} by the wall clock, in {}.", span(due - evidence.now_ms)),
                )
            }),
            Clock::Watermark { sources, lag_ms } => {
                let inputs = inputs(part, &sources);
                timed_sources.extend(sources);
                let own = part.watermark(node).map(|own| own.saturating_add(lag_ms));
                due.and_then(|due| {
                    Wait { evidence, part, inputs, next, due: due.saturating_add(lag_ms), own }.finding()
                })
            }
        };
        found.extend(finding.map(|finding| (node, finding)));
    }
    for source in timed_sources {
        found.extend(idleness(evidence, part, &part.partitions(source)).into_iter().map(|finding| (source, finding)));
    }
    found
}

fn inputs<'a>(part: &'a PartEvidence, sources: &BTreeSet<NodeId>) -> Vec<Input<'a>> {
    let mut inputs = Vec::new();
    for source in part.plan.sources.iter().filter(|source| sources.contains(&source.node)) {
        let partitions = part.partitions(source.node);
        if partitions.is_empty() {
            let times = part.operator(source.node).filter_map(|figures| figures.watermark);
            inputs.extend(times.map(|time| Input { source, partition: None, time }));
        }
        inputs.extend(partitions.into_iter().map(|it| Input { source, partition: Some(it), time: it.watermark }));
    }
    inputs
}

struct Wait<'a> {
    evidence: &'a Evidence,
    part: &'a PartEvidence,
    inputs: Vec<Input<'a>>,
    /// The start of a sentence.
    next: String,
    /// What the sources' watermarks must reach.
    due: i64,
    /// What they have reached as far as the operator is concerned, which idleness may have put ahead of them.
    own: Option<i64>,
}

impl Wait<'_> {
    fn finding(&self) -> Option<Finding> {
        let (Self { next, due, .. }, settings) = (self, &self.part.plan.settings);
        let slowest = holder(self.inputs.iter().copied(), |input| input.time)?;
        let name =
            slowest.partition.map_or(format!("table `{}`", slowest.source.table), |it| it.partition().to_string());
        let watermark = slowest.time.ms.max(self.own.unwrap_or(i64::MIN));
        let at = format!("{next} when the watermark reaches {}", instant(*due));
        if watermark >= *due {
            let message = format!("{at}, and it has. After a start or a silence, that can take one more idle timeout.");
            return Some(Finding::new(Info, "next-window", message));
        }
        let delay = self.part.plan.graph.watermark_delay_ms(slowest.source.node, *due);
        let closer = delay.map_or(String::new(), |delay| {
            let place = if self.inputs.len() > 1 { " in every partition that is not idle" } else { "" };
            format!(", and it takes an event time of {} or later{place}", instant(due.saturating_add(delay)))
        });
        let message = match watermark {
            i64::MIN => format!("{at}. There is no watermark yet, as {name} has given no event time{closer}."),
            _ => format!(
                "{at}, which is {} away. {} holds the watermark at {}{closer}.",
                span(due.saturating_sub(watermark)),
                capitalized(name),
                instant(watermark)
            ),
        };
        let greatest = self.inputs.iter().map(|input| input.time.ms).max()?;
        let is_overtaken = greatest >= *due && self.silence_ms(&slowest).is_some_and(|silence| silence >= SILENCE_MS);
        let silence = self.inputs.iter().map(|input| self.silence_ms(input)).min()?;
        Some(match (silence, settings.idle_advance) {
            (Some(silence), Some(after)) => {
                let left = due.saturating_sub(greatest).max(after.as_millis() as i64) - silence;
                let fix =
                    format!("If no record comes, 'trift.idle-advance' closes it in about {}.", span(left.max(1000)));
                Finding::new(Info, "next-window", message).fix(fix)
            }
            _ if is_overtaken && settings.idle_timeout.is_none() => {
                let fix =
                    "Other partitions are far enough. SET 'trift.idle-timeout' = '10 s' lets them go on without it.";
                Finding::new(Problem, "partition-holds-watermark", message).fix(fix)
            }
            (Some(silence), None) if greatest < *due && silence >= SILENCE_MS => {
                let fix = format!("Nothing has come for {}. Produce a later record, or {IDLE_ADVANCE}", span(silence));
                Finding::new(Warning, "window-waits-for-input", message).fix(fix)
            }
            (Some(_), None) if greatest < *due => Finding::new(Info, "next-window", message).fix(IDLE_ADVANCE),
            _ => Finding::new(Info, "next-window", message),
        })
    }

    /// `None` unless the broker says that nothing is unread.
    fn silence_ms(&self, input: &Input<'_>) -> Option<i64> {
        input.partition.filter(|it| self.evidence.log.unread(it) == Some(0)).map(|it| it.silent_ms)
    }
}

fn idleness(evidence: &Evidence, part: &PartEvidence, partitions: &[&PartitionFigures]) -> Vec<Finding> {
    let Some(timeout_ms) = part.plan.settings.idle_timeout.map(|it| it.as_millis() as i64) else { return Vec::new() };
    let (idle, mut silent): (Vec<_>, Vec<_>) = partitions.iter().copied().partition(|it| it.watermark.is_idle);
    silent
        .retain(|it| evidence.log.unread(it) == Some(0) && (it.silent_ms >= SILENCE_MS || it.watermark.ms == i64::MIN));
    let mut found = Vec::new();
    if !idle.is_empty() {
        let (which, is) =
            (capitalized(words::partitions(&idle)), verb(idle.len(), ["is idle, and holds", "are idle, and hold"]));
        found.push(Finding::new(Info, "idle-partitions", format!("{which} {is} no window open for the others.")));
    }
    if let Some(shortest) = silent.iter().map(|it| it.silent_ms).min() {
        let (which, is) = (capitalized(words::partitions(&silent)), verb(silent.len(), ["is", "are"]));
        let message =
            format!("{which} {is} silent, and will stop holding the watermark in {}.", span(timeout_ms - shortest));
        let fix = format!("'trift.idle-timeout' sets the wait, which is {}.", span(timeout_ms));
        found.push(Finding::new(Info, "soon-idle", message).fix(fix));
    }
    found
}
