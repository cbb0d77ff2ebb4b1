//! A deployed job, apart from its shards: its plans and topics, and what it takes to change it.

mod catch_up;
mod chores;
mod cut;
mod edit;
#[cfg(test)]
mod edit_tests;
mod figures;
mod part;
mod status;
mod steward;
mod topology;
mod upgrade;
#[cfg(test)]
mod upgrade_tests;

pub(crate) use self::catch_up::{CatchUp, lag};
pub(crate) use self::edit::{Base, Fate, Statement, edit};
pub(crate) use self::figures::{Intake, OperatorFigures, PartitionFigures, ShardFigures, SourceFigures, Time};
pub(crate) use self::part::{Part, source_partitions};
pub(crate) use self::status::{CutProgress, Lull, Phase, Quiet, ShardStatus, Standing};
pub(crate) use self::steward::steward;
pub(crate) use self::topology::{Topology, changelog_topic, internal_settings};
