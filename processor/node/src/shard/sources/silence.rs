//! `trift.idle-advance`: in a silence, a watermark goes on from where the records left it, at the wall clock's pace.
//!
//! Nothing here is stored. Operators keep their own watermarks and refuse what reaches a closed window, so a restart
//! only starts the silence again. A watermark is moved only when that closes something, so an idle job writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use trift_client::{Admin, Mark};
use trift_dataflow::{Activity, Clock, NodeId, Progress, Shard};

use super::Source;
use crate::job::{Lull, Quiet};
use crate::shard::ShardContext;

/// How often the broker is asked whether a silent source still has nothing unread.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// No more of the time between two checks counts as silence: the shard may have hung, or waited for a broker.
const MAX_GAP: Duration = Duration::from_secs(1);

pub(in crate::shard) struct IdleAdvance {
    after: Duration,
    /// Whether a silent source stops holding the others back by itself.
    sources_idle: bool,
    operators: Vec<Timed>,
    /// By source.
    watches: BTreeMap<u32, Watch>,
    raised: BTreeMap<u32, i64>,
    own: Lull,
}

/// An operator that goes by watermarks.
struct Timed {
    node: NodeId,
    id: u32,
    sources: Vec<u32>,
    /// Those that also feed an operator with other sources, which must not see them take on another table's time.
    shared: Vec<u32>,
    lag_ms: i64,
}

/// Times are those for which the shard has been reading its sources, so a pause is no silence.
#[derive(Default)]
struct Watch {
    positions: Vec<i64>,
    silence: Duration,
    last_check: Duration,
    /// As of the last check, and no later: a shard that hangs vouches for no further time.
    confirmed: Option<Quiet>,
}

impl IdleAdvance {
    pub(in crate::shard) fn open(context: &ShardContext) -> Option<Self> {
        let (graph, settings) = (&context.plan.graph, &context.plan.settings);
        let (after, id) = (settings.idle_advance?, |node| graph.operator_id(node).0);
        let timed = graph.clocks().filter_map(|(node, clock)| match clock {
            Clock::Watermark { sources, lag_ms } => Some(Timed {
                node,
                id: id(node),
                sources: sources.into_iter().map(id).collect(),
                shared: Vec::new(),
                lag_ms,
            }),
            Clock::Wall => None,
        });
        let mut operators: Vec<_> = timed.collect();
        let groups: BTreeSet<_> = operators.iter().map(|it| it.sources.clone()).collect();
        for Timed { sources, shared, .. } in &mut operators {
            let is_shared = |source: &&u32| groups.iter().any(|group| group != sources && group.contains(source));
            *shared = sources.iter().filter(is_shared).copied().collect();
        }
        let watches = operators.iter().flat_map(|it| &it.sources).map(|&source| (source, Watch::default())).collect();
        let (sources_idle, raised, own) = (settings.idle_timeout.is_some(), BTreeMap::new(), Lull::default());
        Some(Self { after, sources_idle, operators, watches, raised, own })
    }

    /// Takes each source's own progress, and moves it on where that is due. It must not while sources go unread.
    pub(in crate::shard) fn advance(
        &mut self,
        context: &ShardContext,
        (shard, sources): (&Shard, &[Source]),
        progress: &mut [Progress],
        reading_time: Option<Duration>,
    ) {
        self.own = Lull::default().heard_now();
        for (source, progress) in sources.iter().zip(&*progress) {
            let Some(watch) = self.watches.get_mut(&source.id) else { continue };
            let quiet = match reading_time {
                None => {
                    watch.confirmed = None;
                    None
                }
                Some(_) if progress.activity == Activity::Absent || *progress == Progress::END => Some(Quiet::FOR_EVER),
                Some(now) => watch.check(source, &context.node.control.admin, self.after, now),
            };
            self.own.quiet.extend(quiet.map(|quiet| (source.id, quiet)));
        }
        if !self.own.is_empty() {
            self.own.dues = self.operators.iter().filter_map(|it| Some((it.id, shard.gauge(it.node).due?))).collect();
            let mut lulls: Vec<_> = context.part.lulls.lock().iter().cloned().map(Lull::unless_stale).collect();
            lulls.resize(context.count(), Lull::default());
            lulls[context.index] = self.own.clone();
            for (source, reach) in self.operators.iter().flat_map(|it| it.reaches(&lulls, self.sources_idle)) {
                self.raised.entry(source).and_modify(|raised| *raised = reach.max(*raised)).or_insert(reach);
            }
        }
        for (source, progress) in sources.iter().zip(progress) {
            progress.watermark = progress.watermark.max(self.raised.get(&source.id).copied().unwrap_or(i64::MIN));
        }
    }

    /// For the other shards.
    pub(in crate::shard) fn lull(&self) -> Lull {
        self.own.clone()
    }
}

impl Watch {
    fn check(&mut self, source: &Source, admin: &Admin, after: Duration, now: Duration) -> Option<Quiet> {
        let figures = source.input.partitions(now);
        let positions: Vec<_> = figures.iter().map(|it| it.position).collect();
        // A file or a generator is never silent. A position also moves at the end of a transaction that was aborted.
        if figures.is_empty() || positions != self.positions {
            *self = Self { positions, last_check: now, ..Self::default() };
        }
        let (gap, asked) = (now.saturating_sub(self.last_check), Instant::now());
        if gap >= CHECK_INTERVAL {
            let partitions: Vec<_> = figures.iter().map(|it| it.partition()).collect();
            let ends = admin.offsets(&partitions, Mark::HighWatermark);
            let is_read =
                ends.is_ok_and(|ends| ends.iter().zip(&self.positions).all(|(end, position)| end <= position));
            let watermark = figures.iter().map(|it| it.watermark.ms).max().unwrap_or(i64::MIN);
            // A slow answer may have waited out an outage, from which producers are yet to come back.
            let is_silent = is_read && asked.elapsed() < MAX_GAP;
            self.silence = if is_silent { self.silence + gap.min(MAX_GAP) } else { Duration::ZERO };
            self.last_check = now + asked.elapsed();
            self.confirmed =
                (self.silence >= after).then_some(Quiet { watermark, for_ms: self.silence.as_millis() as i64 });
        }
        self.confirmed
    }
}

impl Timed {
    /// The sources to move on for this operator's sake, and to where. `lulls` has one for each shard.
    fn reaches(&self, lulls: &[Lull], sources_idle: bool) -> Vec<(u32, i64)> {
        let Some(due) = lulls.iter().filter_map(|lull| lull.dues.get(&self.id)).min() else { return Vec::new() };
        let on_all_shards = |source: &u32| Quiet::of_all(lulls.iter().map(|lull| lull.quiet.get(source).copied()));
        let together = Quiet::of_all(self.sources.iter().map(on_all_shards));
        let reach = |source: &u32| {
            // Where sources idle, the live ones set the pace, and one that ran ahead would take over at their first rest.
            let alone = on_all_shards(source).filter(|_| !sources_idle).and_then(|quiet| match quiet.watermark {
                // It has never had a row, so it has no time of its own to go on from.
                i64::MIN => Some(due.saturating_add(self.lag_ms)),
                _ => quiet.reach(),
            });
            let mut reach = alone.max(together.and_then(Quiet::reach))?;
            if self.shared.contains(source) {
                reach = reach.min(on_all_shards(source)?.reach()?);
            }
            (reach >= due.saturating_add(self.lag_ms)).then_some((*source, reach.min(i64::MAX - 1)))
        };
        self.sources.iter().filter_map(reach).collect()
    }
}

impl Quiet {
    /// Of a source that has ended, or of which the shard has no part.
    const FOR_EVER: Self = Self { watermark: i64::MIN, for_ms: i64::MAX };

    fn of_all(mut each: impl Iterator<Item = Option<Self>>) -> Option<Self> {
        each.try_fold(Self::FOR_EVER, |all, one| {
            Some(Self { watermark: all.watermark.max(one?.watermark), for_ms: all.for_ms.min(one?.for_ms) })
        })
    }

    fn reach(self) -> Option<i64> {
        (self.watermark > i64::MIN).then(|| self.watermark.saturating_add(self.for_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each source's watermark and silence, and when the operator is due on this shard.
    fn lull(quiet: &[(u32, i64, i64)], due: Option<i64>) -> Lull {
        let quiet = quiet.iter().map(|&(source, watermark, for_ms)| (source, Quiet { watermark, for_ms }));
        Lull { quiet: quiet.collect(), dues: due.map(|due| (0, due)).into_iter().collect(), heard: None }
    }

    fn operator(sources: &[u32], lag_ms: i64) -> Timed {
        let node = crate::admission::plan("CREATE MATERIALIZED VIEW v AS SELECT 1").unwrap().outputs[0].node;
        Timed { node, id: 0, sources: sources.to_vec(), shared: Vec::new(), lag_ms }
    }

    #[test]
    fn a_watermark_goes_on_by_the_silence_that_all_shards_vouch_for_and_only_to_close_something() {
        let lulls = |due| [lull(&[(1, 1_000, 9_000)], None), lull(&[(1, 500, 2_000)], due)];
        assert_eq!(operator(&[1], 0).reaches(&lulls(Some(3_000)), true), [(1, 3_000)]);
        assert_eq!(operator(&[1], 0).reaches(&lulls(Some(3_001)), true), []);
        assert_eq!(operator(&[1], 1).reaches(&lulls(Some(3_000)), true), [], "an earlier join holds it back");
        assert_eq!(operator(&[1], 0).reaches(&lulls(None), true), []);
        let one_is_restoring = [lull(&[(1, 1_000, 9_000)], Some(0)), Lull::default()];
        assert_eq!(operator(&[1], 0).reaches(&one_is_restoring, false), []);
    }

    #[test]
    fn several_sources_go_on_together_and_one_alone_only_if_it_would_hold_the_others_back() {
        let join = operator(&[1, 2], 0);
        let both = [lull(&[(1, 10, 5_000), (2, 90_000, 2_000)], Some(91_000))];
        assert_eq!(join.reaches(&both, true), [(1, 92_000), (2, 92_000)]);
        let one = [lull(&[(1, 10, 5_000)], Some(4_000))];
        assert_eq!((join.reaches(&one, true), join.reaches(&one, false)), (vec![], vec![(1, 5_010)]));
        let empty = [lull(&[(1, i64::MIN, 5_000)], Some(4_000))];
        assert_eq!(join.reaches(&empty, false), [(1, 4_000)]);

        let beside_a_window = Timed { shared: vec![1], ..join };
        assert_eq!(beside_a_window.reaches(&both, true), [(2, 92_000)]);
        assert_eq!(beside_a_window.reaches(&one, false), [(1, 5_010)]);
        assert_eq!(beside_a_window.reaches(&empty, false), []);
    }

    #[test]
    fn an_old_word_of_silence_vouches_for_nothing() {
        let quiet = || lull(&[(1, 0, 3_600_000)], None);
        assert!(
            Lull { heard: Instant::now().checked_sub(Duration::from_secs(5)), ..quiet() }.unless_stale().is_empty()
        );
        let recent = Some(Instant::now() + Duration::from_secs(600));
        assert!(!Lull { heard: recent, ..quiet() }.unless_stale().is_empty());
    }
}
