//! Errors, as RFC 9457's `application/problem+json`.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use trift_config::job::MAX_SCRIPT_BYTES;
use trift_sql::SqlError;
use utoipa::ToSchema;

use crate::commands::Refusal;

#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    title: &'static str,
    status: u16,
    /// The cause, and the fix where there is one.
    pub(super) detail: String,
    /// Where the SQL is wrong, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<u64>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { title, status: status.as_u16(), detail: format!("{detail:#}"), line: None, column: None }
    }

    pub(super) fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// The same request may succeed in a moment.
    pub(super) fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub(super) fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(self)).into_response();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

impl From<SqlError> for Problem {
    fn from(error: SqlError) -> Self {
        Self { line: Some(error.position.line), column: Some(error.position.column), ..Self::bad_request(&error) }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Sql(error) => error.into(),
            Refusal::Invalid(_) => Self::bad_request(refusal),
            Refusal::NoJob(_) | Refusal::RefusedFile(..) | Refusal::NoSavepoint(_) => {
                Self::new(StatusCode::NOT_FOUND, refusal)
            }
            Refusal::NeedsReplace(_) => {
                Self::new(StatusCode::CONFLICT, format!("{refusal}: add ?replace=true to do that"))
            }
            Refusal::Conflict(_) => Self::new(StatusCode::CONFLICT, refusal),
            Refusal::Busy(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, refusal),
            Refusal::Unavailable(_) => Self::unavailable(refusal),
        }
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Self::new(status, format!("a script has at most {MAX_SCRIPT_BYTES} bytes"))
            }
            status => Self::new(status, rejection.body_text()),
        }
    }
}
