//! Claims the data folder for this process, and keeps what it says about the node and its cluster.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::env::{Env, FolderLock, NodeStore};
use crate::peers::Charter;
use crate::raft::{Host, trim_ballast};
use crate::stored::{self, damage};
use crate::types::ReplicaId;

const IDENTITY_KEY: &str = "identity";
const AFFILIATION_KEY: &str = "affiliation";

/// The cluster that a node belongs to, for good.
#[derive(Serialize, Deserialize)]
pub(crate) struct Affiliation {
    pub(crate) charter: Charter,
    /// The other nodes' last known addresses.
    pub(crate) directory: BTreeMap<i32, String>,
}

pub(crate) struct DataFolder {
    pub(crate) id: ReplicaId,
    pub(crate) affiliation: Option<Affiliation>,
    pub(crate) store: Arc<dyn NodeStore>,
    /// Holds a folder for each partition.
    pub(crate) partitions: PathBuf,
    pub(crate) partition_names: Vec<String>,
    pub(crate) lock: FolderLock,
}

/// `node` is the id for a new folder. One that exists keeps its own. Blocks.
pub(crate) fn claim(env: &Env, root: &Path, node: i32) -> io::Result<DataFolder> {
    let disk = &*env.disk;
    disk.create_dir(root)?;
    // The version comes before all else, so that another build's folder is left as it was found.
    let format = root.join("format");
    let is_stamped = stored::load::<()>(disk, &format)?.is_some();
    let lock = disk.lock(&root.join("lock"))?;
    // On a disk that is full, the rest needs its room.
    drop(trim_ballast(disk, root, false));
    if !is_stamped {
        stored::save(disk, &format, &())?;
    }
    let partitions = root.join("partitions");
    disk.create_dir(&partitions)?;
    let (store, partition_names) = (disk.open_node_store(&root.join("node"))?, disk.list(&partitions)?);
    let affiliation =
        store.get(AFFILIATION_KEY)?.map(|bytes| stored::decode("the node's cluster", &bytes)).transpose()?;
    if affiliation.is_none() && !partition_names.is_empty() {
        return Err(damage(root.display(), "it has partitions, but its node store is empty"));
    }
    let id = match store.get(IDENTITY_KEY)? {
        Some(bytes) => stored::decode("the node's identity", &bytes)?,
        None => {
            let id = ReplicaId { node, incarnation: env.random.next_u64() };
            store.put(IDENTITY_KEY, Some(&stored::encode(&id)))?;
            id
        }
    };
    Ok(DataFolder { id, affiliation, store, partitions, partition_names, lock })
}

impl Affiliation {
    pub(crate) async fn save(&self, host: &Host) -> io::Result<()> {
        let (store, bytes) = (Arc::clone(&host.store), stored::encode(self));
        host.disk.run(move || store.put(AFFILIATION_KEY, Some(&bytes))).await
    }
}
