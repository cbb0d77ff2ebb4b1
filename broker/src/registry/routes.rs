//! Confluent's REST API. Each route only names an action, since the leader may be another node.

use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Query, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, any, get, on};

use super::limits::{MAX_BODY_BYTES, MAX_SCHEMA_BYTES};
use super::request::{Action, Answer, Attempt, Parameters, Request, code, refuse};
use crate::node::Node;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// Set once the data folder is claimed.
type LateNode = Arc<OnceLock<Weak<Node>>>;

pub(crate) fn routes(node: LateNode) -> Router {
    use Action::*;
    let [read, post, put, delete] = [MethodFilter::GET, MethodFilter::POST, MethodFilter::PUT, MethodFilter::DELETE]
        .map(|method| move |action| handler(method, action));
    let config = || read(GetConfig).merge(put(SetConfig)).merge(delete(DeleteConfig));
    let mode = || read(GetMode).merge(put(SetMode)).merge(delete(DeleteMode));
    let lacking = |what: &'static str| any(move || async move { Answer::error(404, format!("{what} not supported")) });
    Router::new()
        .route("/subjects", read(ListSubjects))
        .route("/subjects/", read(ListSubjects))
        .route("/subjects/{subject}", post(LookUp).merge(delete(DeleteSubject)))
        .route("/subjects/{subject}/versions", read(ListVersions).merge(post(Register)))
        .route("/subjects/{subject}/versions/{version}", read(GetVersion).merge(delete(DeleteVersion)))
        .route("/subjects/{subject}/versions/{version}/schema", read(GetVersionText))
        .route("/subjects/{subject}/versions/{version}/referencedby", read(ListReferrers))
        .route("/schemas", read(ListSchemas))
        .route("/schemas/types", get(async || Answer::ok(vec!["AVRO"])))
        .route("/schemas/ids/{id}", read(GetSchema))
        .route("/schemas/ids/{id}/schema", read(GetSchemaText))
        .route("/schemas/ids/{id}/subjects", read(ListSubjectsOfSchema))
        .route("/schemas/ids/{id}/versions", read(ListVersionsOfSchema))
        .route("/compatibility/subjects/{subject}/versions", post(Check))
        .route("/compatibility/subjects/{subject}/versions/{version}", post(Check))
        .route("/config", config())
        .route("/config/", config())
        .route("/config/{subject}", config())
        .route("/mode", mode())
        .route("/mode/{subject}", mode())
        .route("/contexts", get(async || Answer::ok(vec!["."])))
        // Serialisers ask for associations, and name the subject after the topic if the answer is 404.
        .route("/associations/{*rest}", lacking("associations are"))
        .route("/schemas/guids/{*rest}", lacking("schema GUIDs are"))
        .route("/subjects/{subject}/metadata", lacking("schema metadata is"))
        .method_not_allowed_fallback(async || Answer::error(405, "this route does not take that method"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(node)
}

fn handler(method: MethodFilter, action: Action) -> MethodRouter<LateNode> {
    on(method, move |State(node): State<LateNode>, http: axum::extract::Request| serve(node, action, http))
}

async fn serve(node: LateNode, action: Action, http: axum::extract::Request) -> Attempt<Answer> {
    let rejected = |status: StatusCode, reason: String| match status {
        StatusCode::PAYLOAD_TOO_LARGE => Answer::error(413, format!("a schema has at most {MAX_SCHEMA_BYTES} bytes")),
        _ => Answer::error(status.as_u16().into(), reason),
    };
    let (mut head, body) = http.into_parts();
    let path = Path::<Parameters>::from_request_parts(&mut head, &()).await;
    let Path(path) = path.map_err(|it| rejected(it.status(), it.body_text()))?;
    let Query(query) =
        Query::<Parameters>::try_from_uri(&head.uri).map_err(|it| rejected(it.status(), it.body_text()))?;
    let body = String::from_request(axum::extract::Request::from_parts(head, body), &()).await;
    let body = body.map_err(|it| rejected(it.status(), it.body_text()))?;
    let Some(node) = node.get().and_then(Weak::upgrade) else {
        return refuse(code::UNAVAILABLE, "the broker is not running yet, or no longer");
    };
    super::ask(&node, Request { id: node.env.random.uuid(), action, path, query, body }).await
}

/// A refusal by the port itself, in the form that the registry's clients read.
pub(crate) fn refusal(status: StatusCode, message: String) -> Response {
    Answer::error(status.as_u16().into(), message).into_response()
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], self.json).into_response();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}
