//! `SET` keys. They hold for the whole script, wherever they stand.

use std::time::Duration;

use trift_config::job::{MAX_SHARDS, MAX_STANDBYS};

use crate::error::{Notices, Result, suggestion};
use crate::plan::{JobSettings, Target};
use crate::syntax::Property;
use crate::table::{matches_any, parse_duration};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

const HONOURED: &str = "execution.runtime-mode table.exec.source.idle-timeout table.exec.state.ttl \
    table.local-time-zone trift.idle-timeout trift.shards trift.standbys";

/// Flink's keys that cannot change an answer.
const TUNING: &str = "execution.buffer-timeout* execution.checkpointing.* jobmanager.* metrics.* parallelism.default \
    pipeline.auto-watermark-interval pipeline.max-parallelism pipeline.name pipeline.object-reuse \
    pipeline.operator-chaining* restart-strategy* sql-client.* state.* table.display.* table.dml-sync \
    table.dynamic-table-options.enabled table.exec.mini-batch.* table.exec.resource.* \
    table.exec.sink.keyed-shuffle table.exec.sink.upsert-materialize table.optimizer.* taskmanager.*";

const UTC: [&str; 7] = ["UTC", "Etc/UTC", "GMT", "Z", "+00:00", "GMT+00:00", "UTC+00:00"];

impl Default for JobSettings {
    fn default() -> Self {
        Self { idle_timeout: Some(DEFAULT_IDLE_TIMEOUT), shards: None, standbys: 1, state_ttl: None }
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
        match key.text.as_str() {
            "trift.idle-timeout" | "table.exec.source.idle-timeout" => {
                self.idle_timeout = Some(parse_duration(&key.text, value)?).filter(|timeout| !timeout.is_zero());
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
                require(UTC.contains(&value.text.as_str()), "is not supported with a zone other than UTC")?
            }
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
