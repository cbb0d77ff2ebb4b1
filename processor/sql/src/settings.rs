//! `SET` keys. They hold for the whole script, wherever they stand.

use std::time::Duration;

use trift_config::job::{MAX_SHARDS, MAX_STANDBYS};

use crate::error::{Notices, Result, suggestion};
use crate::limits::MAX_WINDOW_MS;
use crate::plan::{JobSettings, Target};
use crate::scalar::{parse_zone, session_zone, set_session_zone};
use crate::syntax::Property;
use crate::table::{matches_any, parse_duration};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_EVENT_TIME_LEAD: Duration = Duration::from_secs(24 * 3600);
/// Shards need about this long to hear of one another's records.
const MIN_IDLE_ADVANCE: Duration = Duration::from_secs(1);

const HONOURED: &str = "execution.runtime-mode table.exec.emit.allow-lateness table.exec.emit.late-fire.enabled \
    table.exec.source.cdc-events-duplicate table.exec.source.idle-timeout table.exec.state.ttl \
    table.local-time-zone trift.allowed-lateness trift.idle-advance trift.idle-timeout trift.max-event-time-lead \
    trift.shards trift.standbys";

/// Flink's keys that cannot change an answer.
const TUNING: &str = "execution.buffer-timeout* execution.checkpointing.* jobmanager.* metrics.* parallelism.default \
    pipeline.auto-watermark-interval pipeline.max-parallelism pipeline.name pipeline.object-reuse \
    pipeline.operator-chaining* restart-strategy* sql-client.* state.* table.display.* table.dml-sync \
    table.dynamic-table-options.enabled table.exec.emit.late-fire.delay \
    table.exec.mini-batch.* table.exec.resource.* \
    table.exec.sink.keyed-shuffle table.exec.sink.upsert-materialize table.optimizer.* taskmanager.*";

/// The settings that change what a query gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Meaning {
    /// As it was written.
    pub(crate) zone: Option<String>,
    /// `trift.allowed-lateness`.
    lateness: Duration,
    /// Flink's own, which counts only if late rows are to fire.
    flinks_lateness: Duration,
    fires_late: bool,
    /// A changelog with a primary key may have a change twice.
    pub(crate) changelogs_repeat: bool,
}

impl Meaning {
    pub(crate) fn allowed_lateness_ms(&self) -> i64 {
        let lateness = self.lateness.max(if self.fires_late { self.flinks_lateness } else { Duration::ZERO });
        lateness.as_millis().min(MAX_WINDOW_MS as u128) as i64
    }
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            idle_timeout: Some(DEFAULT_IDLE_TIMEOUT),
            max_event_time_lead: Some(DEFAULT_EVENT_TIME_LEAD),
            idle_advance: None,
            shards: None,
            standbys: 1,
            state_ttl: None,
            meaning: Meaning::default(),
        }
    }
}

impl JobSettings {
    pub(crate) fn set(
        &mut self,
        Property { key, value }: &Property,
        target: Target,
        notices: &mut Notices,
    ) -> Result<()> {
        let require = |met: bool, rule: &str| {
            if met { Ok(()) } else { Err(value.position.error(format!("`{}` {rule}", key.text))) }
        };
        let truth = || {
            let truth = value.text.to_ascii_lowercase().parse::<bool>();
            require(truth.is_ok(), "takes 'true' or 'false'").map(|()| truth == Ok(true))
        };
        match key.text.as_str() {
            "trift.idle-timeout" | "table.exec.source.idle-timeout" => {
                self.idle_timeout = Some(parse_duration(&key.text, value)?).filter(|timeout| !timeout.is_zero());
            }
            "trift.max-event-time-lead" => {
                self.max_event_time_lead = Some(parse_duration(&key.text, value)?).filter(|lead| !lead.is_zero());
            }
            "trift.idle-advance" => {
                self.idle_advance = Some(parse_duration(&key.text, value)?).filter(|silence| !silence.is_zero());
                require(self.idle_advance.is_none_or(|it| it >= MIN_IDLE_ADVANCE), "takes '0', or '1 s' or more")?;
                if self.idle_advance.is_some() && target != Target::Cluster {
                    notices.ignored(key.position, "in `trift run`, `trift.idle-advance`");
                }
            }
            "trift.shards" => {
                self.shards = value.text.parse().ok().filter(|shards| (1..=MAX_SHARDS).contains(shards));
                require(self.shards.is_some(), &format!("takes a number from 1 to {MAX_SHARDS}"))?;
            }
            "trift.standbys" => {
                self.standbys = value.text.parse().unwrap_or(usize::MAX);
                require(self.standbys <= MAX_STANDBYS, &format!("takes a number from 0 to {MAX_STANDBYS}"))?;
            }
            "table.local-time-zone" => {
                let zone = parse_zone(&value.text);
                require(zone.is_some(), "takes a zone such as 'Asia/Tokyo', 'GMT+09:00' or 'UTC'")?;
                zone.into_iter().for_each(set_session_zone);
                self.meaning.zone = session_zone().map(|_| value.text.clone());
            }
            "trift.allowed-lateness" => self.meaning.lateness = parse_duration(&key.text, value)?,
            "table.exec.emit.allow-lateness" => self.meaning.flinks_lateness = parse_duration(&key.text, value)?,
            "table.exec.emit.late-fire.enabled" => self.meaning.fires_late = truth()?,
            "table.exec.source.cdc-events-duplicate" => self.meaning.changelogs_repeat = truth()?,
            "table.exec.state.ttl" => {
                self.state_ttl = Some(parse_duration(&key.text, value)?).filter(|ttl| !ttl.is_zero());
                if self.state_ttl.is_some() && target != Target::Cluster {
                    notices.ignored(key.position, "in `trift run`, `table.exec.state.ttl`");
                }
            }
            "execution.runtime-mode" => {
                let (mode, rule) = match target {
                    Target::Cluster => ("streaming", "must be 'streaming' in a deployed job"),
                    Target::LocalStreaming => ("streaming", "must agree with --mode, which is streaming"),
                    Target::LocalBatch => ("batch", "must agree with --mode, which is batch"),
                };
                require(value.text.eq_ignore_ascii_case(mode) || value.text.eq_ignore_ascii_case("automatic"), rule)?;
            }
            tuning if matches_any(TUNING, tuning) => notices.ignored(key.position, format!("the setting `{tuning}`")),
            unknown => {
                let known =
                    HONOURED.split_whitespace().chain(TUNING.split_whitespace().filter(|key| !key.ends_with('*')));
                return Err(key
                    .position
                    .error(format!("the setting `{unknown}` is not supported{}", suggestion(unknown, known))));
            }
        }
        Ok(())
    }
}
