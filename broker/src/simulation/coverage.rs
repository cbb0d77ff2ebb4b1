//! Counts how often a run took the broker's rare paths, over all the processes that it started.

use std::cell::RefCell;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;

use crate::metrics::Metrics;

type Path = (&'static str, fn(&Metrics) -> &Counter);

pub(super) const PATHS: [Path; 5] = [
    ("elections", |metrics| &metrics.elections),
    ("handovers", |metrics| &metrics.handovers),
    ("member_changes", |metrics| &metrics.member_changes),
    ("transfers", |metrics| &metrics.transfers),
    ("rebuilds", |metrics| &metrics.rebuilt_replicas),
];

thread_local!(static WATCHED: RefCell<Vec<Arc<Metrics>>> = const { RefCell::new(Vec::new()) });

pub(super) fn watch(metrics: &Arc<Metrics>) {
    WATCHED.with_borrow_mut(|watched| watched.push(Arc::clone(metrics)));
}

/// In the form `name=count`, which `broker/simulate` adds up.
pub(super) fn summary() -> String {
    let total = |counter: fn(&Metrics) -> &Counter| -> u64 {
        WATCHED.with_borrow(|watched| watched.iter().map(|metrics| counter(metrics).get()).sum())
    };
    PATHS.map(|(name, counter)| format!("{name}={}", total(counter))).join(" ")
}
