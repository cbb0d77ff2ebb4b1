//! The cluster as a whole: how it forms, what its catalog says, and the controller that decides it.

mod amendments;
mod catalog;
mod controller;
mod founding;
mod placement;
mod status;

pub(crate) use amendments::{AddPartitions, Configurable, Configure, Reassign};
pub(crate) use catalog::{Catalog, NodeRecord, NodeState, Placement, TopicRecord, check_name};
pub(crate) use controller::{
    Administer, CatalogEnd, ChangeRegister, Controller, CreateRegistry, CreateTopic, Created, DeleteTopic, Layout,
    NodeAction, ReserveProducerIds,
};
pub(crate) use founding::{find_charter, vet};
pub(crate) use placement::USUAL_COPIES;
pub(crate) use status::{AskReadiness, ClusterStatus};

/// Enough to spread each kind of coordinator over a small cluster, and few enough to start quickly. Ids are hashed to
/// them, so the count is part of the stored format.
pub(crate) fn coordinator_partitions() -> usize {
    const COORDINATOR_PARTITIONS: usize = 6;
    shrinkable!(COORDINATOR_PARTITIONS, 1)
}
