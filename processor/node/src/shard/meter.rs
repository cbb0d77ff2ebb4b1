//! Keeps a shard's figures up to date.

use std::time::{Duration, Instant};

use trift_dataflow::{Activity, Progress, Shard};

use super::ShardContext;
use super::sources::Source;
use crate::job::Time;

/// The least time over which the busy share is taken.
const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Meter {
    period_start: Instant,
    rested: Duration,
}

impl Meter {
    pub(super) fn new() -> Self {
        Self { period_start: Instant::now(), rested: Duration::ZERO }
    }

    /// Waits for input, for `time` at most.
    pub(super) fn rest(&mut self, time: Duration) {
        let started = Instant::now();
        std::thread::park_timeout(time);
        self.rested += started.elapsed();
    }

    /// Call it only once the step has committed, so that work that is done again is counted once.
    pub(super) fn publish(
        &mut self,
        context: &ShardContext,
        (shard, sources): (&mut Shard, &[Source]),
        source_time: Duration,
        is_back_pressured: bool,
    ) {
        let (graph, mut figures) = (&context.plan.graph, context.local.figures.lock());
        for node in graph.nodes() {
            let (operator, gauge) =
                (figures.operators.entry(graph.operator_id(node).0).or_default(), shard.gauge(node));
            let Progress { watermark, activity, .. } = gauge.progress;
            let has_a_say = activity != Activity::Absent && watermark != Progress::END.watermark;
            operator.watermark = has_a_say.then_some(Time { ms: watermark, is_idle: activity == Activity::Idle });
            operator.due = gauge.due;
            operator.counts.add(&shard.take_counts(node));
        }
        figures.sources.extend(sources.iter().map(|source| (source.id, source.figures(source_time))));
        figures.is_back_pressured = is_back_pressured;
        let period = self.period_start.elapsed();
        if period >= PERIOD {
            figures.busy = period.saturating_sub(self.rested).div_duration_f64(period);
            *self = Self::new();
        }
    }
}
