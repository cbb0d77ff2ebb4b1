//! A processor node's settings.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::credentials::{ClientSecurity, HttpSecurity};
use crate::registry::RegistrySettings;

/// From more than a fetch waits for records to less than a step's transaction may last.
pub const BROKER_TIMEOUT_SECONDS: RangeInclusive<u64> = 2..=25;

/// What one processor node is started with.
#[derive(Clone, Debug)]
pub struct ProcessorSettings {
    /// The folder that caches the state of jobs. One process at a time may use it, and wiping it changes no answer.
    pub data_dir: PathBuf,
    /// The Kafka brokers to start from, as `HOST:PORT` separated by commas.
    pub brokers: String,
    pub kafka_security: ClientSecurity,
    /// How long a broker may take to answer. Jobs wait about this long for one that has fallen silent.
    pub broker_timeout_seconds: u64,
    /// Where to serve the REST API, as `HOST:PORT`. Port 0 takes any free port.
    pub http_addr: String,
    pub http_security: HttpSecurity,
    /// The `HOST:PORT` at which other processors reach this one. `None` means its own address.
    pub advertise_http: Option<String>,
    /// The name that other processors' certificates must have. `None` asks for the host that each advertises.
    pub peer_name: Option<String>,
    /// The folders under which deployed jobs may read files. With none, they may read no file.
    pub file_roots: Vec<PathBuf>,
    /// The same for writing.
    pub output_roots: Vec<PathBuf>,
    pub schema_registries: RegistrySettings,
    /// The memory for all jobs, in MiB. State that does not fit is read from the data folder. `None` takes half of what
    /// the process may use.
    pub memory_mib: Option<usize>,
    /// Whether a job file may change the stored job of its name in a way that drops state or repeats output.
    pub replace: bool,
}

impl Default for ProcessorSettings {
    fn default() -> Self {
        Self {
            data_dir: PathBuf::from("./trift-data"),
            brokers: "127.0.0.1:9092".to_owned(),
            http_addr: "127.0.0.1:8080".to_owned(),
            kafka_security: ClientSecurity::default(),
            broker_timeout_seconds: 5,
            http_security: HttpSecurity::default(),
            advertise_http: None,
            peer_name: None,
            file_roots: Vec::new(),
            output_roots: Vec::new(),
            schema_registries: RegistrySettings::default(),
            memory_mib: None,
            replace: false,
        }
    }
}
