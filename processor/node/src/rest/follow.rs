//! `?follow=true`: a view's rows, and then each committed change, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::spawn_blocking;
use trift_dataflow::CountedRow;

use super::problem::Problem;
use super::views::read_failure;
use super::{Api, MAX_FOLLOWERS};
use crate::job::Job;
use crate::query::{Cursor, ViewQuery};
use crate::store::{Snapshot, Subscription, Update, subscription};

const ROWS_PER_CHUNK: usize = 1000;
/// A comment this often keeps proxies from closing a quiet stream, and finds clients that have gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

struct Follow {
    query: Arc<ViewQuery>,
    /// The rows still to send before the changes.
    initial: Option<(Vec<Snapshot>, Cursor)>,
    subscription: Subscription,
    _slot: OwnedSemaphorePermit,
}

pub(super) async fn events(api: &Api, job: Arc<Job>, query: ViewQuery) -> Result<Response, Problem> {
    let slot = api.follower_slots.clone().try_acquire_owned();
    let slot =
        slot.map_err(|_| Problem::unavailable(format!("this node has its limit of {MAX_FOLLOWERS} followers")))?;
    let (subscription, followers) = subscription(query.keyspace(), job.stores.len());
    let snapshots = api.blocking(move |_| {
        let snapshots = job.stores.iter().zip(followers).map(|(store, follower)| store.snapshot(Some(follower)));
        snapshots.collect::<Result<_>>().map_err(|error| read_failure(&job, error))
    });
    let initial = Some((snapshots.await??, Cursor::default()));
    let follow = Follow { query: Arc::new(query), initial, subscription, _slot: slot };
    let stream = futures::stream::unfold(Some(follow), async |follow| {
        let mut follow = follow?;
        Some(match follow.next_chunk().await {
            Ok(chunk) => (Ok::<_, Infallible>(chunk), Some(follow)),
            Err(reason) => {
                let mut chunk = Vec::new();
                event("end", serde_json::json!({ "reason": format!("{reason:#}") }).to_string().as_bytes(), &mut chunk);
                (Ok(chunk), None)
            }
        })
    });
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, Body::from_stream(stream)).into_response())
}

impl Follow {
    async fn next_chunk(&mut self) -> Result<Vec<u8>> {
        let query = self.query.clone();
        if let Some((snapshots, cursor)) = self.initial.take() {
            let (page, snapshots) =
                spawn_blocking(move || (query.page_of(&snapshots, &cursor, ROWS_PER_CHUNK), snapshots)).await?;
            let (page, mut chunk) = (page?, Vec::new());
            page.rows.iter().for_each(|row| event("row", row, &mut chunk));
            self.initial = page.next.map(|next| (snapshots, next));
            if self.initial.is_none() {
                event("ready", b"{}", &mut chunk);
            }
            return Ok(chunk);
        }
        match tokio::time::timeout(KEEP_ALIVE, self.subscription.next()).await {
            Ok(updates) => {
                let updates = updates.map_err(anyhow::Error::msg)?;
                spawn_blocking(move || changes(&query, &updates)).await?
            }
            Err(_) => Ok(b":\n\n".to_vec()),
        }
    }
}

/// As the client sees them through its filters: a row that stops matching is deleted, and one that starts is inserted.
fn changes(query: &ViewQuery, updates: &[Update]) -> Result<Vec<u8>> {
    let values = updates.iter().flat_map(|update| [&update.before, &update.after]).flatten();
    let counted = values.map(|value| CountedRow::decode(value)).collect::<Result<Vec<_>, _>>()?;
    let rendered = query.render(counted.iter().map(|counted| counted.row))?;
    let mut visible = rendered.into_iter().zip(&counted).map(|(json, counted)| Some((json?, counted.count)));
    let mut chunk = Vec::new();
    for update in updates {
        match [&update.before, &update.after].map(|value| value.as_ref().and_then(|_| visible.next().flatten())) {
            [before, after] if before == after => {}
            [Some(_), Some((row, _))] if query.is_keyed() => event("update", &row, &mut chunk),
            [before, after] => {
                let copies = |side: &Option<(Vec<u8>, i64)>| side.as_ref().map_or(0, |(_, count)| (*count).max(0));
                let added = copies(&after) - copies(&before);
                let (name, row) = (if added > 0 { "insert" } else { "delete" }, after.or(before).unwrap_or_default().0);
                (0..added.abs()).for_each(|_| event(name, &row, &mut chunk));
            }
        }
    }
    Ok(chunk)
}

/// JSON has no raw line break, so a user's text cannot end the event.
fn event(name: &str, json: &[u8], out: &mut Vec<u8>) {
    for part in [b"event: ", name.as_bytes(), b"\ndata: ", json, b"\n\n"] {
        out.extend_from_slice(part);
    }
}
