//! Pausing, resuming, rescaling and replaying a job. Each answers 200 once it is done, or 202 while it goes on.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit, TimestampMillisecondType};
use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use trift_client::Mark;
use trift_config::job::MAX_SHARDS;
use trift_connectors::parse_text;

use super::Api;
use super::parameters::Parameters;
use super::problem::Problem;
use super::reports::JobReport;
use crate::commands::{Refusal, ReplayFrom};
use crate::job::Phase;
use crate::node::Node;

type Name = Result<Path<String>, PathRejection>;
type Answer = Result<(StatusCode, Json<JobReport>), Problem>;

/// Stop reading a job's sources. Its views still answer.
#[utoipa::path(post, path = "/v1/jobs/{job}/pause", params(("job" = String, Path)),
    responses((status = 200, description = "Done", body = JobReport), (status = 202, description = "Under way", body = JobReport)),
)]
pub(super) async fn pause(State(api): State<Api>, name: Name, parameters: Parameters) -> Answer {
    parameters.refuse_the_rest("none")?;
    carry_out(api, name, |node, name| node.pause(name)).await
}

/// Read a job's sources again.
#[utoipa::path(post, path = "/v1/jobs/{job}/resume",
    params(
        ("job" = String, Path),
        ("skip_lost_input" = Option<bool>, Query, description = "Go on after the records that retention has deleted"),
    ),
    responses((status = 200, description = "Done", body = JobReport), (status = 202, description = "Under way", body = JobReport)),
)]
pub(super) async fn resume(State(api): State<Api>, name: Name, mut parameters: Parameters) -> Answer {
    let skip_lost_input = parameters.take_flag("skip_lost_input")?;
    parameters.refuse_the_rest("`skip_lost_input`")?;
    carry_out(api, name, move |node, name| node.resume(name, skip_lost_input)).await
}

/// Change a job's number of shards, keeping its state.
#[utoipa::path(post, path = "/v1/jobs/{job}/rescale",
    params(("job" = String, Path), ("shards" = usize, Query, minimum = 1, maximum = 256)),
    responses((status = 200, description = "Done", body = JobReport), (status = 202, description = "Under way", body = JobReport)),
)]
pub(super) async fn rescale(State(api): State<Api>, name: Name, mut parameters: Parameters) -> Answer {
    let rule = format!("a number from 1 to {MAX_SHARDS}");
    let shards =
        parameters.take_parsed("shards", &rule, |it| it.parse().ok().filter(|it| (1..=MAX_SHARDS).contains(it)))?;
    parameters.refuse_the_rest("`shards`")?;
    let shards = shards.ok_or_else(|| Problem::bad_request(format!("give `shards`, {rule}")))?;
    carry_out(api, name, move |node, name| node.rescale(name, shards)).await
}

/// Read a job's topics again from a time or an offset. Its output from there on is written again.
#[utoipa::path(post, path = "/v1/jobs/{job}/replay",
    params(
        ("job" = String, Path),
        ("from_time" = Option<String>, Query, description = "A record timestamp, in UTC unless it has a zone"),
        ("from_offset" = Option<String>, Query, description = "`earliest`, `latest`, a number, or `PARTITION:OFFSET,…`"),
        ("keep_state" = Option<bool>, Query, description = "Add to the present state, and not start from none"),
    ),
    responses((status = 200, description = "Done", body = JobReport), (status = 202, description = "Under way", body = JobReport)),
)]
pub(super) async fn replay(State(api): State<Api>, name: Name, mut parameters: Parameters) -> Answer {
    let time = parameters.take_parsed("from_time", "a time such as 2026-01-31T12:00:00Z", parse_time)?;
    let offset = parameters.take_parsed(
        "from_offset",
        "`earliest`, `latest`, a number, or a list such as 0:42,1:7",
        parse_offsets,
    )?;
    let keep_state = parameters.take_flag("keep_state")?;
    parameters.refuse_the_rest("`from_time`, `from_offset` and `keep_state`")?;
    let from = time.xor(offset).ok_or_else(|| Problem::bad_request("give either `from_time` or `from_offset`"))?;
    carry_out(api, name, move |node, name| node.replay(name, &from, keep_state)).await
}

fn parse_time(text: &str) -> Option<ReplayFrom> {
    let time = parse_text(&DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), text).ok()?;
    Some(ReplayFrom::Mark(Mark::TimestampMs(time.as_primitive::<TimestampMillisecondType>().iter().next()??)))
}

fn parse_offsets(text: &str) -> Option<ReplayFrom> {
    let pair = |pair: &str| pair.split_once(':').and_then(|(index, at)| Some((index.parse().ok()?, at.parse().ok()?)));
    match text {
        "earliest" => Some(ReplayFrom::Mark(Mark::Start)),
        "latest" => Some(ReplayFrom::Mark(Mark::HighWatermark)),
        _ if text.contains(':') => text.split(',').map(pair).collect::<Option<_>>().map(ReplayFrom::Offsets),
        _ => text.parse().ok().map(ReplayFrom::Offset),
    }
}

async fn carry_out(
    api: Api,
    name: Name,
    command: impl FnOnce(&Node, &str) -> Result<(), Refusal> + Send + 'static,
) -> Answer {
    let Path(name) = name?;
    let job = name.clone();
    api.command(move |node| command(node, &job)).await?;
    let is_done = api.settle(&name, |survey, job| {
        let has_obeyed = survey.shards(job).flatten().all(|shard| shard.is_halted == job.paused);
        survey.phase(job) >= Phase::Running && has_obeyed && !job.needs_a_cut()
    });
    let status = if is_done.await { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(api.report(&name).await?)))
}
