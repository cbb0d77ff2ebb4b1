//! How processors work together. A consumer group tells who is alive and picks a leader. Every node asks the others over
//! HTTP how their shards are, and the leader writes the placement.
//!
//! No result depends on any of this. A second leader or a false report can only move shards needlessly.

mod janitor;
mod membership;
mod peers;
mod placer;
mod seating;
mod speed;
mod survey;

pub(crate) use self::janitor::tidy_up;
pub(crate) use self::membership::{Member, Membership};
pub(crate) use self::peers::{Peers, REPORT_PATH, poll_peers};
pub(crate) use self::placer::place_shards;
pub(crate) use self::speed::measure_speed;
pub(crate) use self::survey::{NodeReport, Survey};
