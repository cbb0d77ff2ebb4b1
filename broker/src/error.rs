//! Why a broker could not start or cannot go on, in words that say what to do.

use std::io;
use std::path::{Path, PathBuf};

use crate::stored::{self, FORMAT_VERSION, OtherFormat};

/// Each message is complete: it includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error("{address} is already in use: stop what listens there, or choose another port with {flag}")]
    PortTaken { address: String, flag: &'static str },
    #[error("cannot listen on {address} ({cause}): give {flag} a HOST:PORT that this machine may bind")]
    CannotListen { address: String, flag: &'static str, cause: io::Error },
    #[error(
        "cannot write to the data folder {folder} ({cause}): check its permissions and free space, \
         or choose another with --data-dir"
    )]
    FolderUnwritable { folder: PathBuf, cause: io::Error },
    #[error("the data folder {folder} is in use by another process: stop that one, or choose another with --data-dir")]
    FolderInUse { folder: PathBuf },
    #[error(
        "{what} has format version {found}, and this build reads only {FORMAT_VERSION}: \
         run the Trift that wrote it, or start empty with another --data-dir"
    )]
    OtherFormat { what: String, found: u8 },
    #[error("{cause}: restore {folder} from a backup, or start empty with another --data-dir")]
    Damaged { folder: PathBuf, cause: io::Error },
    #[error("the data folder {folder} belongs to node {owner}: pass --node-id {owner}, or choose another --data-dir")]
    OtherNode { folder: PathBuf, owner: i32 },
    #[error(
        "the data folder {folder} belongs to another cluster than the node at {address}: correct --peers or --join, \
         or start with an empty --data-dir"
    )]
    OtherCluster { folder: PathBuf, address: String },
    #[error("node {node} is already running at {address}: choose another --node-id")]
    NodeIdTaken { node: i32, address: String },
    #[error("node {node} was removed from its cluster: to add it again, start it with an empty --data-dir")]
    Removed { node: i32 },
    #[error("{0}")]
    Setting(String),
}

impl StartError {
    pub(crate) fn listening(address: &str, flag: &'static str, cause: io::Error) -> Self {
        let address = address.to_owned();
        match cause.kind() {
            io::ErrorKind::AddrInUse => Self::PortTaken { address, flag },
            _ => Self::CannotListen { address, flag, cause },
        }
    }

    pub(crate) fn storage(folder: &Path, cause: io::Error) -> Self {
        let folder = folder.to_owned();
        match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(OtherFormat { what, found }) => Self::OtherFormat { what: what.clone(), found: *found },
            None if cause.kind() == io::ErrorKind::WouldBlock => Self::FolderInUse { folder },
            None if stored::is_damage(&cause) => Self::Damaged { folder, cause },
            None => Self::FolderUnwritable { folder, cause },
        }
    }
}

impl From<trift_trust::SettingError> for StartError {
    fn from(error: trift_trust::SettingError) -> Self {
        Self::Setting(error.to_string())
    }
}
