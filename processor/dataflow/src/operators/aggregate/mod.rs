//! GROUP BY, with or without a window, in two phases.
//!
//! Every call is made of *lanes*: columns of totals that merge by adding, or by keeping an extreme. A row's
//! contribution, a shard's partial result and a stored group all have the same lanes, so one merge serves them all.

mod cache;
mod combine;
mod groups;
mod lanes;
mod layout;
mod running;
mod windows;

pub(super) use combine::Combine;
pub(super) use layout::Layout;
pub(super) use running::RunningTotals;
pub(super) use windows::WindowTotals;
