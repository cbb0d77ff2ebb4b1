//! The broker's settings and limits.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::credentials::{HttpSecurity, Secret, TlsFiles};
use crate::listener::{ListenerSettings, Security};

/// The user, and the listener, of a processor that runs in the broker's process.
pub const OWN_PROCESSOR: &str = "trift-own-processor";

/// What one broker node is started with.
#[derive(Clone, Debug)]
pub struct BrokerSettings {
    /// The folder that holds everything the node stores. One process at a time may use it.
    pub data_dir: PathBuf,
    /// Where to listen for Kafka clients, as `HOST:PORT`. Port 0 takes any free port.
    pub kafka_addr: String,
    /// The `HOST:PORT` that clients are told to use. `None` tells each the address that it reached.
    pub advertise: Option<String>,
    /// Where to serve `/healthz`, `/readyz` and `/metrics`. `None` when the host process serves them.
    pub http_addr: Option<String>,
    /// The broker id that clients see. A data folder keeps the id it was created with.
    pub node_id: i32,
    /// Whether a client may create a topic by asking for its metadata, as producers do.
    pub auto_create_topics: bool,
    /// The partitions of a topic whose creator names no count.
    pub default_partitions: i32,
    /// Where to listen for other brokers, as `HOST:PORT`. `None` for a node that stands alone.
    pub raft_addr: Option<String>,
    /// The `HOST:PORT` at which other brokers reach this one. `None` takes its entry in `peers`, or else `raft_addr`.
    pub advertise_raft: Option<String>,
    /// The Raft address of each node that founds the cluster, this one included.
    pub peers: BTreeMap<i32, String>,
    /// Any member's Raft address, for a node that is added later.
    pub join: Option<String>,
    /// A partition's replicas are spread over racks.
    pub rack: Option<String>,
    /// How fast this node sends old data to replicas that are catching up, in MiB a second.
    pub catch_up_mib_per_second: u32,
    /// How the listener on `kafka_addr` is secured.
    pub kafka_security: Security,
    /// Further listeners for Kafka clients.
    pub listeners: Vec<ListenerSettings>,
    /// Client connections over all listeners. A further one displaces another, or is closed at once.
    pub max_connections: usize,
    /// The size of each pool of memory in flight. No flag sets it: it follows [`Self::fit_into`].
    pub pool_bytes: usize,
    /// Batches that are decompressed at once.
    pub decompressions: usize,
    /// For the listeners and the Raft port.
    pub tls: TlsFiles,
    pub http_security: HttpSecurity,
    /// The password of the super user [`OWN_PROCESSOR`], where a processor runs in the same process.
    pub own_processor_password: Option<Secret>,
    /// A file with the password of the super user `admin`.
    pub admin_password_file: Option<PathBuf>,
    /// Users whom no ACL binds.
    pub super_users: Vec<String>,
    /// A file with the secret that nodes prove to one another.
    pub cluster_secret_file: Option<PathBuf>,
    /// Whether nodes speak TLS to one another.
    pub raft_tls: bool,
}

impl BrokerSettings {
    /// Shrinks what clients can make the broker hold: the three pools to an eighth of `bytes` each, and batches that
    /// are being decompressed to a quarter. One such batch is always allowed.
    pub fn fit_into(&mut self, bytes: usize) {
        self.pool_bytes = self.pool_bytes.min(bytes / 8);
        self.decompressions = self.decompressions.min(bytes / 4 / limits::MAX_DECOMPRESSED_BYTES).max(1);
    }

    /// The one on `kafka_addr` comes first, and has an empty name.
    pub fn all_listeners(&self) -> Vec<ListenerSettings> {
        let (address, advertise) = (self.kafka_addr.clone(), self.advertise.clone());
        let main = ListenerSettings { name: String::new(), address, advertise, security: self.kafka_security };
        [main].into_iter().chain(self.listeners.iter().cloned()).collect()
    }
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self {
            data_dir: PathBuf::from("./trift-data"),
            kafka_addr: "127.0.0.1:9092".to_owned(),
            advertise: None,
            http_addr: Some("127.0.0.1:9644".to_owned()),
            node_id: 1,
            auto_create_topics: true,
            default_partitions: 1,
            raft_addr: None,
            advertise_raft: None,
            peers: BTreeMap::new(),
            join: None,
            rack: None,
            catch_up_mib_per_second: 100,
            kafka_security: Security::Plaintext,
            listeners: Vec::new(),
            max_connections: 10_000,
            pool_bytes: limits::POOL_BYTES,
            decompressions: limits::CONCURRENT_DECOMPRESSIONS,
            tls: TlsFiles::default(),
            http_security: HttpSecurity::default(),
            own_processor_password: None,
            admin_password_file: None,
            super_users: Vec::new(),
            cluster_secret_file: None,
            raft_tls: false,
        }
    }
}

/// The bounds on what clients can make a broker hold or do.
pub mod limits {
    use std::time::Duration;

    /// One request frame, as in Kafka. A larger one closes its connection.
    pub const MAX_REQUEST_BYTES: usize = 100 << 20;

    /// The elements of all arrays, and the tagged fields, in one request. An element of one byte can decode to a hundred.
    pub const MAX_REQUEST_ELEMENTS: usize = 200_000;

    /// Unanswered requests on one connection. At the bound the broker stops reading from it.
    pub const MAX_REQUESTS_IN_FLIGHT: usize = 64;

    /// The bytes of one connection's unanswered requests. At the bound the broker stops reading from it.
    pub const MAX_BYTES_IN_FLIGHT: usize = MAX_REQUEST_BYTES;

    /// The memory of all connections: once for usual requests, once for larger ones, and once for responses.
    pub const POOL_BYTES: usize = 256 << 20;

    /// A usual request, which has room for a batch of the default size.
    pub const USUAL_REQUEST_BYTES: usize = 2 << 20;

    /// What each connection has outside the pools, once for requests and once for responses.
    pub const OWN_BYTES: usize = 64 << 10;

    /// The pace at which a client must send and read, while it holds memory that others wait for.
    pub const MIN_BYTES_PER_SECOND: u64 = 256 << 10;

    /// How far it may fall behind that pace. Enough for a lost packet, and well within clients' timeouts.
    pub const MAX_LAG: Duration = Duration::from_secs(2);

    /// Fetches that read at once. Each takes a thread, and the logs' writers must find one too.
    pub const CONCURRENT_READS: usize = 64;

    /// Batches that are decompressed at once. Each may hold `MAX_DECOMPRESSED_BYTES`.
    pub const CONCURRENT_DECOMPRESSIONS: usize = 5;

    /// What a connection works through before it lets other tasks have its async worker.
    pub const STINT_BYTES: usize = 2 << 20;

    /// A connection that sends nothing for this long is closed, as in Kafka.
    pub const MAX_IDLE_TIME: Duration = Duration::from_secs(600);

    /// A connection that stops in the middle of a request, or takes none of its response, is closed after this long.
    /// One that is silent for this long gives its place up when all are taken.
    pub const MAX_STALL: Duration = Duration::from_secs(60);

    /// The time for a TLS handshake and a login together.
    pub const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);

    /// A request from a connection that has not logged in.
    pub const MAX_LOGIN_BYTES: usize = 64 << 10;

    /// ACLs in a cluster. Every node holds them all in memory.
    pub const MAX_ACLS: usize = 100_000;

    /// SCRAM credentials in a cluster, of which a user has up to two.
    pub const MAX_CREDENTIALS: usize = 100_000;

    /// What a partition holds in memory while it waits for its disks. Beyond it writes are refused, and may be retried.
    pub const MAX_UNCOMMITTED_BYTES: usize = 256 << 20;

    /// A record batch, where its topic sets no `max.message.bytes`. Kafka's default, which clients assume.
    pub const DEFAULT_MAX_BATCH_BYTES: usize = (1 << 20) + 12;

    /// The greatest `max.message.bytes` that takes effect: a batch must fit a request.
    pub const MAX_BATCH_BYTES: usize = 64 << 20;

    /// A batch's records once decompressed. A batch that inflates beyond this is refused.
    pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

    /// The records of one fetch response, whatever the client asks for. Kafka's default.
    pub const MAX_FETCH_BYTES: usize = 55 << 20;

    /// How long a fetch may be parked or a write awaited, whatever the client asks for.
    pub const MAX_REQUEST_WAIT: Duration = Duration::from_secs(300);

    /// A segment file, where its topic sets no `segment.bytes`. Retention and compaction work on whole ones.
    pub const DEFAULT_SEGMENT_BYTES: u64 = 128 << 20;

    /// A segment of an internal partition. Its last one is not compacted, and is read whole at each load.
    pub const INTERNAL_SEGMENT_BYTES: u64 = 4 << 20;

    /// The keys that one pass of compaction gathers, in 25 MiB. A log with more takes several passes.
    pub const MAX_COMPACTION_KEYS: usize = 900_000;

    /// How long a live follower that is behind may keep its leader from cleaning. After that it is sent segments.
    pub const MAX_PURGE_DELAY: Duration = Duration::from_secs(60);

    /// The least room on a disk that producers may not use, so that offsets, votes and deletions can still be written.
    pub const MIN_DISK_RESERVE_BYTES: u64 = 8 << 20;

    /// The most such room. Between the two bounds it is a sixteenth of the most that was ever free.
    pub const MAX_DISK_RESERVE_BYTES: u64 = 256 << 20;

    /// Partitions on one node. Each costs a Raft group and a folder.
    pub const MAX_PARTITIONS: usize = 10_000;

    /// A topic's name, as in Kafka.
    pub const MAX_TOPIC_NAME_BYTES: usize = 249;

    /// A group, transactional or instance id. Each is held in memory, and repeated in every record about it.
    pub const MAX_ID_BYTES: usize = 4 << 10;

    /// The shortest group session. Kafka's is 6 s; processors use 2 s to notice a dead peer sooner.
    pub const MIN_SESSION_TIMEOUT: Duration = Duration::from_secs(2);

    /// The longest group session, as in Kafka. A dead member holds its partitions for this long.
    pub const MAX_SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

    /// Members of one group. The leader receives all their subscriptions in one response.
    pub const MAX_GROUP_MEMBERS: usize = 10_000;

    /// The assignors that one member offers. Clients offer two or three, and the coordinator compares them pairwise.
    pub const MAX_GROUP_PROTOCOLS: usize = 32;

    /// The text stored with a committed offset, as in Kafka.
    pub const MAX_OFFSET_METADATA_BYTES: usize = 4096;

    /// The longest transaction. An abandoned one holds back readers of its partitions for this long.
    /// Kafka's is 15 minutes, which refuses the hour that Flink's sink asks for by default.
    pub const MAX_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60 * 60);

    /// Batches remembered per producer and partition, to recognise retries. Clients keep at most five in flight.
    pub const REMEMBERED_BATCHES: usize = 5;

    /// Producers remembered per partition. At the bound, those silent for longest are forgotten.
    pub const MAX_PRODUCERS_PER_PARTITION: usize = 10_000;

    const _: () = assert!(DEFAULT_MAX_BATCH_BYTES <= MAX_BATCH_BYTES && MAX_BATCH_BYTES < MAX_REQUEST_BYTES);
    const _: () = assert!(MAX_BATCH_BYTES <= MAX_DECOMPRESSED_BYTES && MAX_REQUEST_BYTES <= MAX_BYTES_IN_FLIGHT);
    const _: () = assert!(crate::job::MAX_INTERNAL_RECORD_BYTES < MAX_BATCH_BYTES);
}
