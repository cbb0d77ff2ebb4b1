//! Claims the data folder for this process, and finds out which node it belongs to.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::env::{Env, FolderLock};
use crate::metrics::Metrics;
use crate::raft::Host;
use crate::stored::{self, damage};
use crate::types::ReplicaId;

const IDENTITY_KEY: &str = "identity";

/// `node` is the id for a new folder. One that exists keeps its own. Blocks.
pub(crate) fn claim(env: &Env, root: &Path, node: i32, metrics: Arc<Metrics>) -> io::Result<(Host, FolderLock)> {
    let disk = &*env.disk;
    disk.create_dir(root)?;
    // The version comes before all else, so that a newer build's folder is left as it was found.
    let format = root.join("format");
    let is_stamped = stored::load::<()>(disk, &format)?.is_some();
    let lock = disk.lock(&root.join("lock"))?;
    if !is_stamped {
        stored::save(disk, &format, &())?;
    }
    let folder = root.join("partitions");
    disk.create_dir(&folder)?;
    let store = disk.open_node_store(&root.join("node"))?;
    let id = match store.get(IDENTITY_KEY)? {
        Some(bytes) => stored::decode("the node's identity", &bytes)?,
        None if disk.list(&folder)?.is_empty() => {
            let id = ReplicaId { node, incarnation: env.random.next_u64() };
            store.put(IDENTITY_KEY, Some(&stored::encode(&id)))?;
            id
        }
        None => return Err(damage(root.display(), "it has partitions, but its node store is empty")),
    };
    Ok((Host { id, disk: Arc::clone(&env.disk), store, metrics, folder }, lock))
}
