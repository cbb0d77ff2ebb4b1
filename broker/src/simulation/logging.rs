//! Prints log events with the simulated time and the machine that they came from. `LOG` sets the level for the broker
//! and the simulation, `RAFT_LOG` for openraft. Neither changes what a seed does.

use std::cell::Cell;
use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::clock::now_ms;
use super::network::Host;

thread_local!(static RUNNING: Cell<Option<Host>> = const { Cell::new(None) });

/// Runs `work` in the name of a node.
pub(super) fn as_node<T>(node: Host, work: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(Some(node));
    let result = work();
    RUNNING.set(outer);
    result
}

pub(super) fn stamp() -> String {
    let who = RUNNING.get().map_or_else(|| "sim".to_owned(), |node| format!("n{node}"));
    format!("[{}.{:03} {who}]", now_ms() / 1000, now_ms() % 1000)
}

pub(super) fn install() {
    let level = |name| std::env::var(name).map_or(LevelFilter::OFF, |level| level.parse().expect("a log level"));
    tracing::subscriber::set_global_default(Printer { ours: level("LOG"), raft: level("RAFT_LOG") }).unwrap();
}

struct Printer {
    ours: LevelFilter,
    raft: LevelFilter,
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let limit = if metadata.target().starts_with("trift") { self.ours } else { self.raft };
        metadata.is_event() && *metadata.level() <= limit
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.ours.max(self.raft))
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = format!("{} {}", stamp(), event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let written = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
            written.expect("a string takes any text");
        });
        println!("{line}");
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
