//! `?follow=true`: a view's rows, and then each committed change, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::future::{ready, try_join_all};
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::spawn_blocking;
use trift_dataflow::CountedRow;

use super::reading::Reading;
use super::{Api, MAX_FOLLOWERS};
use crate::query::{Cursor, ViewQuery};
use crate::store::{Snapshot, Subscription, Update, subscription};

const ROWS_PER_CHUNK: usize = 1000;
/// A comment this often keeps proxies from closing a quiet stream, and finds clients that have gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
pub(super) const READY: &[u8] = b"event: ready\ndata: {}\n\n";
const END: &[u8] = b"event: end\n";

/// Each item is some whole events. `READY` is an item by itself, and so is the event that ends them all.
pub(super) type Events = BoxStream<'static, Vec<u8>>;

struct Follow {
    api: Api,
    query: Arc<ViewQuery>,
    /// The rows still to send before the changes, from the cursor on.
    initial: Option<(Vec<Snapshot>, Option<Cursor>)>,
    subscription: Subscription,
    _slot: OwnedSemaphorePermit,
}

pub(super) fn respond(events: Events) -> Response {
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    (headers, Body::from_stream(events.map(Ok::<_, Infallible>))).into_response()
}

/// Every node's rows in turn, and then their changes as they come.
pub(super) async fn events(reading: Arc<Reading>, api: Api) -> Result<Events> {
    let open = async |(holder, shards): (_, Vec<usize>)| match holder == api.node.peers.own_id {
        true => local_events(&api, reading.clone(), shards).await,
        false => Ok(remote_events(reading.forward(&api.node, holder, &shards).await?, slot(&api)?)),
    };
    let nodes = try_join_all(reading.routes(&api.node)?.into_iter().map(open)).await?;
    let merged = stream::unfold((nodes, stream::SelectAll::new()), async |(mut listing, mut changing)| {
        while let Some(node) = listing.last_mut() {
            match node.next().await? {
                chunk if chunk == READY => changing.extend(listing.pop()),
                chunk => return Some((chunk, (listing, changing))),
            }
            if listing.is_empty() {
                return Some((READY.to_vec(), (listing, changing)));
            }
        }
        Some((changing.next().await?, (listing, changing)))
    });
    let overtaken = stream::once(async move {
        reading.overtaken(&api.node).await;
        end(&anyhow!("a shard of the job moved"))
    });
    Ok(until_the_end(stream::select(merged, overtaken).boxed()))
}

pub(super) fn until_the_end(events: Events) -> Events {
    let chunks = stream::unfold(Some(events), async |events| {
        let mut events = events?;
        let chunk = events.next().await?;
        let rest = (!chunk.starts_with(END)).then_some(events);
        Some((chunk, rest))
    });
    chunks.boxed()
}

pub(super) fn end(reason: &anyhow::Error) -> Vec<u8> {
    let mut chunk = Vec::new();
    event("end", serde_json::json!({ "reason": format!("{reason:#}") }).to_string().as_bytes(), &mut chunk);
    chunk
}

fn slot(api: &Api) -> Result<OwnedSemaphorePermit> {
    api.follower_slots
        .clone()
        .try_acquire_owned()
        .ok()
        .with_context(|| format!("a node has its limit of {MAX_FOLLOWERS} followers"))
}

/// The network cuts events anywhere, and two nodes' must not be mixed within one.
fn remote_events(body: Body, slot: OwnedSemaphorePermit) -> Events {
    let chunks = body.into_data_stream().take_while(|chunk| ready(chunk.is_ok())).scan(
        (Vec::new(), slot),
        |(buffer, _), chunk| {
            let searched = buffer.len().saturating_sub(1);
            buffer.extend(chunk.unwrap_or_default());
            let (mut items, mut run, mut start) = (Vec::new(), 0, 0);
            for end in (searched + 2..=buffer.len()).filter(|&end| buffer[..end].ends_with(b"\n\n")) {
                if buffer[start..end] == *READY || buffer[start..].starts_with(END) {
                    items.extend([buffer[run..start].to_vec(), buffer[start..end].to_vec()]);
                    run = end;
                }
                start = end;
            }
            items.push(buffer[run..start].to_vec());
            buffer.drain(..start);
            ready(Some(stream::iter(items)))
        },
    );
    chunks.flatten().chain(stream::once(ready(end(&anyhow!("a processor stopped answering"))))).boxed()
}

pub(super) async fn local_events(api: &Api, reading: Arc<Reading>, shards: Vec<usize>) -> Result<Events> {
    let (slot, node, query) = (slot(api)?, api.node.clone(), reading.query.clone());
    let (subscription, followers) = subscription(query.keyspace(), shards.len());
    let snapshots = spawn_blocking(move || {
        let snapshot = |(shard, follower)| {
            reading.store(&node, shard).and_then(|(it, access)| it.snapshot(access, Some(follower)))
        };
        shards.into_iter().zip(followers).map(snapshot).collect::<Result<_>>()
    });
    let follow = Follow {
        api: api.clone(),
        query,
        initial: Some((snapshots.await??, Some(Cursor::default()))),
        subscription,
        _slot: slot,
    };
    let chunks = stream::unfold(follow, async |mut follow| {
        Some((follow.next_chunk().await.unwrap_or_else(|reason| end(&reason)), follow))
    });
    Ok(until_the_end(chunks.boxed()))
}

impl Follow {
    async fn next_chunk(&mut self) -> Result<Vec<u8>> {
        let query = self.query.clone();
        if let Some((snapshots, cursor)) = self.initial.take() {
            let Some(cursor) = cursor else { return Ok(READY.to_vec()) };
            let (page, snapshots) =
                self.api.pages.run(move || (query.page_of(&snapshots, &cursor, ROWS_PER_CHUNK), snapshots)).await?;
            let (page, mut chunk) = (page?, Vec::new());
            page.rows.iter().for_each(|(_, row)| event("row", row, &mut chunk));
            self.initial = Some((snapshots, page.next));
            return Ok(chunk);
        }
        match tokio::time::timeout(KEEP_ALIVE, self.subscription.next()).await {
            Ok(updates) => {
                let updates = updates.map_err(anyhow::Error::msg)?;
                self.api.lookups.run(move || changes(&query, &updates)).await?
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
pub(super) fn event(name: &str, json: &[u8], out: &mut Vec<u8>) {
    for part in [b"event: ", name.as_bytes(), b"\ndata: ", json, b"\n\n"] {
        out.extend_from_slice(part);
    }
}
