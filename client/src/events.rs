//! Reads a processor's server-sent events.

use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use futures::StreamExt;
use tokio::runtime::Runtime;

use crate::cluster::{Error, Result};

/// A processor sends something every 15 s.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// Above the largest row, with every byte escaped.
const MAX_EVENT_BYTES: usize = 64 << 20;

pub struct Event {
    pub name: String,
    /// JSON as it was sent, so that no number is rounded.
    pub data: String,
}

/// Dropping it closes the connection.
pub struct Events<'a> {
    runtime: &'a Runtime,
    body: BodyDataStream,
    action: String,
    heard: Instant,
    buffer: Vec<u8>,
    /// Where the next line starts, and up to where it has no end.
    start: usize,
    searched: usize,
    name: String,
}

impl<'a> Events<'a> {
    pub(crate) fn new(runtime: &'a Runtime, body: Body, action: &str) -> Self {
        let (body, action, heard) = (body.into_data_stream(), action.to_owned(), Instant::now());
        Self { runtime, body, action, heard, buffer: Vec::new(), start: 0, searched: 0, name: String::new() }
    }

    /// `None` if no event has come by the deadline. An `end` is an error, with its reason.
    pub fn next_before(&mut self, deadline: Instant) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.take_event() {
                if event.name != "end" {
                    return Ok(Some(event));
                }
                let data: serde_json::Value = serde_json::from_str(&event.data).unwrap_or_default();
                return Err(self.failure(&crate::listing::harmless(data["reason"].as_str().unwrap_or("it ended"))));
            }
            if self.buffer.len() > MAX_EVENT_BYTES {
                return Err(self.failure("an event is too large"));
            }
            let body = &mut self.body;
            match self.runtime.block_on(async { tokio::time::timeout_at(deadline.into(), body.next()).await }) {
                Ok(Some(Ok(chunk))) => {
                    self.buffer.extend_from_slice(&chunk);
                    self.heard = Instant::now();
                }
                Ok(_) => return Err(self.failure("the processor closed the connection")),
                Err(_) if self.heard.elapsed() > LONGEST_SILENCE => {
                    return Err(self.failure("the processor has fallen silent"));
                }
                Err(_) => return Ok(None),
            }
        }
    }

    fn take_event(&mut self) -> Option<Event> {
        while let Some(length) = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n') {
            let line = String::from_utf8_lossy(&self.buffer[self.start..self.searched + length]);
            self.searched += length + 1;
            self.start = self.searched;
            match line.split_once(": ") {
                Some(("event", name)) => self.name = name.into(),
                Some(("data", data)) => return Some(Event { name: std::mem::take(&mut self.name), data: data.into() }),
                _ => {}
            }
        }
        self.buffer.drain(..self.start);
        (self.start, self.searched) = (0, self.buffer.len());
        None
    }

    fn failure(&self, cause: &str) -> Error {
        Error::new(&self.action, cause)
    }
}
