//! A job's dead letters, from their topic.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Api;
use super::parameters::Parameters;
use super::problem::Problem;
use super::records::Paging;
use crate::commands::Refusal;
use crate::names::{check_name, dead_letter_topic};

#[derive(Default, Serialize, ToSchema)]
pub(super) struct DeadLetterPage {
    /// Oldest first.
    #[schema(value_type = Vec<Object>)]
    dead_letters: Vec<Box<RawValue>>,
    /// The `cursor` of the next page. Null on the last.
    next: Option<String>,
}

/// List the records and rows that a job left out, with their reasons.
#[utoipa::path(get, path = "/v1/jobs/{job}/dead-letters",
    params(
        ("job" = String, Path),
        ("limit" = Option<usize>, Query, description = "100 by default, and at most 10,000"),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
        ("latest" = Option<bool>, Query, description = "Give the last `limit` letters"),
    ),
    responses(
        (status = 200, description = "A page of letters", body = DeadLetterPage),
        (status = 404, description = "There is no such job", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn list(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    mut parameters: Parameters,
) -> Result<Json<DeadLetterPage>, Problem> {
    let (Path(name), paging) = (name?, Paging::take(&mut parameters)?);
    parameters.refuse_the_rest("`limit`, `cursor` and `latest`")?;
    check_name("job", &name).map_err(Problem::bad_request)?;
    let (exists, topic) = (api.catalog().await?.jobs.contains_key(&name), dead_letter_topic(&name));
    match api.read_topic(topic, paging).await? {
        // The letters outlive their job.
        Some(page) => {
            // Anybody can write to the topic.
            let values = page.records.into_iter().filter_map(|record| record.content.value);
            let letters =
                values.filter(|value| value.starts_with(b"{")).filter_map(|it| serde_json::from_slice(&it).ok());
            Ok(Json(DeadLetterPage { dead_letters: letters.collect(), next: page.next }))
        }
        None if exists => Ok(Json(DeadLetterPage::default())),
        None => Err(Refusal::NoJob(name).into()),
    }
}
