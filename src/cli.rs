//! The commands and their flags. Each long flag is also a `TRIFT_*` variable and a key of the TOML file.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, RangedU64ValueParser};
use clap::{ArgAction, Args, CommandFactory, Parser, Subcommand, ValueEnum, value_parser};
use tracing::level_filters::LevelFilter;
use trift_config::address::{self, AddressError};
use trift_config::broker::{BrokerSettings, limits};
use trift_config::processor::{BROKER_TIMEOUT_SECONDS, ProcessorSettings};
use trift_config::registry::RegistrySettings;

use crate::admin::access::{AclAction, UserAction};
use crate::admin::cluster::ClusterAction;
use crate::admin::consume::ConsumeArgs;
use crate::admin::generate::GenerateArgs;
use crate::admin::group::GroupAction;
use crate::admin::job::JobAction;
use crate::admin::produce::ProduceArgs;
use crate::admin::savepoint::SavepointAction;
use crate::admin::state::StateArgs;
use crate::admin::topic::TopicAction;
use crate::gateway::GatewayArgs;
use crate::health::HealthArgs;
use crate::security_flags::{LoginFlags, SecurityFlags, ServerSecurity, TlsFlags};
use crate::shell::SqlArgs;

/// Up to a tebibyte, which is small enough to count in bytes.
const MEMORY_MIB: RangeInclusive<u64> = 16..=1 << 20;

#[derive(Debug, Parser)]
#[command(name = "trift", version, about, max_term_width = 120)]
#[command(after_help = "A setting comes from its flag, else from the environment (--data-dir is TRIFT_DATA_DIR), \
                        else from the --config file (data_dir).")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE", help_heading = "Every command")]
    config: Option<PathBuf>,

    /// What to log to standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", help_heading = "Every command")]
    pub(crate) log_level: LevelFilter,

    /// How log lines are written
    #[arg(long, global = true, value_name = "FORMAT", value_enum, default_value_t, help_heading = "Every command")]
    pub(crate) log_format: crate::logging::Format,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run `dev` with generated events and a sample job
    #[command(after_help = "Example:\n  trift demo")]
    Demo(DemoArgs),
    /// Run a broker and a processor in one process
    #[command(after_help = "Examples:\n  trift dev\n  trift dev site.sql --data-dir /var/lib/trift")]
    Dev(DevArgs),
    /// Run a broker: the log that Kafka clients write and read
    #[command(after_help = "Examples:\n  trift broker\n  \
                            trift broker --node-id 4 --raft-addr 127.0.0.1:7004 --join 127.0.0.1:7001")]
    Broker(BrokerArgs),
    /// Run a processor: SQL jobs over a broker's topics, and the REST API
    #[command(after_help = "Example:\n  trift processor jobs/ --brokers 127.0.0.1:9092 --http-addr 127.0.0.1:8081")]
    Processor(ProcessorArgs),
    /// Give processors whose addresses change one fixed REST address
    Gateway(GatewayArgs),
    /// Succeed if a broker or a processor is ready, as a container's health check
    Health(HealthArgs),
    /// Write made-up orders to a topic, at a steady rate
    Generate(GenerateArgs),
    /// Run a script over bounded input with no broker, and print each bare SELECT
    #[command(after_help = "Examples:\n  trift run report.sql\n  trift run report.sql --mode streaming --output csv")]
    Run(RunArgs),
    /// Run SQL on a processor, and watch each SELECT as a live table
    Sql(SqlArgs),
    /// Write lines to a topic, from standard input or a file
    Produce(ProduceArgs),
    /// Print a topic's committed records, and wait for more
    Consume(ConsumeArgs),
    /// List, create, change and delete topics
    #[command(subcommand)]
    Topic(TopicAction),
    /// Look at consumer groups, and move their offsets
    #[command(subcommand)]
    Group(GroupAction),
    /// Deploy, check, steer and look into jobs
    #[command(subcommand)]
    Job(JobAction),
    /// Show a job's views, or their rows
    State(StateArgs),
    /// Look at a cluster of brokers, and take nodes out of it
    #[command(subcommand)]
    Cluster(ClusterAction),
    /// Take and delete savepoints, and copy them to and from folders
    #[command(subcommand)]
    Savepoint(SavepointAction),
    /// Manage the users who log in with a password
    #[command(subcommand)]
    User(UserAction),
    /// Say who may do what
    #[command(subcommand)]
    Acl(AclAction),
    /// Print the script with which a shell completes these commands
    #[command(
        after_help = "Examples:\n  trift completions bash > ~/.local/share/bash-completion/completions/trift\n  \
                            trift completions fish > ~/.config/fish/completions/trift.fish"
    )]
    Completions { shell: clap_complete::Shell },
}

pub(crate) fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics on a failed write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "trift", &mut script);
    crate::results::unless_the_reader_left(io::stdout().write_all(&script).map_err(Into::into))
}

#[derive(Debug, Args)]
pub(crate) struct DemoArgs {
    /// The folder for topics and job state [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) broker: BrokerFlags,
    #[command(flatten)]
    pub(crate) processor: ProcessorFlags,
    #[command(flatten)]
    pub(crate) exposure: Exposure,
    #[command(flatten)]
    pub(crate) security: ServerSecurity,
}

#[derive(Debug, Args)]
pub(crate) struct DevArgs {
    #[command(flatten)]
    pub(crate) jobs: JobFlags,
    #[command(flatten)]
    pub(crate) storage: Storage,
    #[command(flatten)]
    pub(crate) broker: BrokerFlags,
    #[command(flatten)]
    pub(crate) processor: ProcessorFlags,
    #[command(flatten)]
    pub(crate) exposure: Exposure,
    #[command(flatten)]
    pub(crate) security: ServerSecurity,
}

#[derive(Debug, Args)]
pub(crate) struct BrokerArgs {
    #[command(flatten)]
    pub(crate) storage: Storage,
    #[command(flatten)]
    pub(crate) broker: BrokerFlags,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "HOST:PORT", value_parser = address::listening)]
    #[arg(default_value_t = BrokerSettings::default().http_addr.unwrap_or_default())]
    pub(crate) http_addr: String,
    #[command(flatten)]
    pub(crate) exposure: Exposure,
    #[command(flatten)]
    pub(crate) security: ServerSecurity,
    #[command(flatten)]
    pub(crate) membership: Membership,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "In a cluster")]
pub(crate) struct Membership {
    /// Where to listen for other brokers [default: nowhere, for a node that stands alone]
    #[arg(long, value_name = "HOST:PORT", value_parser = address::listening)]
    raft_addr: Option<String>,
    /// Where other brokers reach this one [default: its entry in --peers, or else --raft-addr]
    #[arg(long, value_name = "HOST:PORT", value_parser = address::advertised)]
    advertise_raft: Option<String>,
    /// The Raft address of each node that founds the cluster, this one included
    #[arg(long, value_name = "ID=HOST:PORT,...", value_parser = address::peers)]
    peers: Option<BTreeMap<i32, String>>,
    /// Any member's Raft address, for a node that is added later
    #[arg(long, value_name = "HOST:PORT", value_parser = address::advertised)]
    join: Option<String>,
    /// This node's rack or zone. A partition's replicas are spread over racks
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    rack: Option<String>,
    /// How fast this node sends old data to replicas that are catching up
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    #[arg(default_value_t = BrokerSettings::default().catch_up_mib_per_second)]
    catch_up_mib_per_second: u32,
    /// A file with the secret that brokers prove to one another
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// Encrypt the connections between brokers, with --tls-cert, --tls-key and --tls-ca
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    raft_tls: bool,
}

impl Membership {
    pub(crate) fn added_to(self, settings: BrokerSettings) -> BrokerSettings {
        BrokerSettings {
            raft_addr: self.raft_addr,
            advertise_raft: self.advertise_raft,
            peers: self.peers.unwrap_or_default(),
            join: self.join,
            rack: self.rack,
            cluster_secret_file: self.cluster_secret_file,
            raft_tls: self.raft_tls,
            catch_up_mib_per_second: self.catch_up_mib_per_second,
            ..settings
        }
    }
}

#[derive(Debug, Args)]
pub(crate) struct ProcessorArgs {
    #[command(flatten)]
    pub(crate) jobs: JobFlags,
    #[command(flatten)]
    pub(crate) storage: Storage,
    /// The Kafka brokers to start from
    #[arg(long, value_name = "HOST:PORT,...", value_parser = address::servers)]
    #[arg(default_value_t = ProcessorSettings::default().brokers)]
    pub(crate) brokers: String,
    #[command(flatten)]
    pub(crate) processor: ProcessorFlags,
    /// Where other processors reach this one [default: its own address]
    #[arg(long, value_name = "HOST:PORT", value_parser = address::advertised)]
    pub(crate) advertise_http: Option<String>,
    /// The name that other processors' certificates must have [default: the host that each advertises]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) peer_name: Option<String>,
    #[command(flatten)]
    pub(crate) exposure: Exposure,
    #[command(flatten)]
    pub(crate) security: ServerSecurity,
    #[command(flatten)]
    pub(crate) login: LoginFlags,
}

#[derive(Debug, Args)]
pub(crate) struct RunArgs {
    /// A Flink SQL script. Paths in it start from the working directory
    #[arg(value_name = "JOB.sql")]
    pub(crate) script: PathBuf,
    /// How event time is treated
    #[arg(long, value_enum, default_value_t = Mode::Batch)]
    pub(crate) mode: Mode,
    /// How rows are printed
    #[arg(long, value_enum, default_value_t = Output::Table)]
    pub(crate) output: Output,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,
    /// Keep partial results in this folder, so that the next run redoes only what has changed in the input
    #[arg(long, value_name = "DIR")]
    pub(crate) cache: Option<PathBuf>,
    /// The most that the cache keeps
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    pub(crate) cache_mib: u32,
    /// The memory for state. A batch that may need more spills to disk [default: half of what the process may use]
    #[arg(long, value_name = "MIB", value_parser = RangedU64ValueParser::<usize>::new().range(MEMORY_MIB))]
    pub(crate) memory_mib: Option<usize>,
    /// The brokers of the script's topics [default: each table's properties.bootstrap.servers]
    #[arg(long, value_name = "HOST:PORT,...", value_parser = address::servers)]
    pub(crate) brokers: Option<String>,
    #[command(flatten)]
    pub(crate) login: LoginFlags,
    #[command(flatten)]
    pub(crate) tls: TlsFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Mode {
    /// No row is late
    Batch,
    /// Watermarks apply as in a deployed job, and every window closes at the end of input
    Streaming,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Output {
    Table,
    Jsonl,
    Csv,
}

#[derive(Debug, Args)]
pub(crate) struct JobFlags {
    /// Scripts to deploy at start, each under its file stem, or folders of *.sql files
    #[arg(value_name = "JOB.sql")]
    pub(crate) paths: Vec<PathBuf>,
    /// Let a script change the stored job of its name even if that drops state or repeats output
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    pub(crate) replace: bool,
    /// Deploy these files and folders whenever they change. A bad file is reported, and stops nothing
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    pub(crate) watch: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Storage {
    /// The folder for topics and job state
    #[arg(long, value_name = "DIR", default_value_os_t = BrokerSettings::default().data_dir)]
    pub(crate) data_dir: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct BrokerFlags {
    /// Where to listen for Kafka clients
    #[arg(long, value_name = "HOST:PORT", value_parser = address::listening)]
    #[arg(default_value_t = BrokerSettings::default().kafka_addr)]
    kafka_addr: String,
    /// The address that Kafka clients are told to use [default: the address that each reached]
    #[arg(long, value_name = "HOST:PORT", value_parser = address::advertised)]
    advertise: Option<String>,
    /// The broker id that clients see
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    #[arg(default_value_t = BrokerSettings::default().node_id)]
    node_id: i32,
    /// Whether producing to an unknown topic creates it
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(default_value_t = BrokerSettings::default().auto_create_topics, hide_possible_values = true)]
    auto_create_topics: bool,
    /// The partitions of a topic whose creator names no count
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=limits::MAX_PARTITIONS as i64))]
    #[arg(default_value_t = BrokerSettings::default().default_partitions)]
    default_partitions: i32,
    #[command(flatten)]
    security: SecurityFlags,
}

impl BrokerFlags {
    /// The settings of a broker with no HTTP port of its own.
    pub(crate) fn settings(self, data_dir: &Path, security: &ServerSecurity) -> BrokerSettings {
        self.security.added_to(BrokerSettings {
            data_dir: data_dir.join("broker"),
            kafka_addr: self.kafka_addr,
            advertise: self.advertise,
            http_addr: None,
            tls: security.tls.files(),
            http_security: security.http(),
            node_id: self.node_id,
            auto_create_topics: self.auto_create_topics,
            default_partitions: self.default_partitions,
            ..BrokerSettings::default()
        })
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The processor")]
pub(crate) struct ProcessorFlags {
    /// Where to serve the REST API
    #[arg(long, value_name = "HOST:PORT", value_parser = address::listening)]
    #[arg(default_value_t = ProcessorSettings::default().http_addr)]
    http_addr: String,
    /// A folder under which deployed jobs may read files. Repeat it for several [default: none]
    #[arg(long, value_name = "DIR")]
    file_root: Vec<PathBuf>,
    /// A folder under which deployed jobs may write files. Repeat it for several [default: none]
    #[arg(long, value_name = "DIR")]
    output_root: Vec<PathBuf>,
    /// A schema registry that tables may use. Repeat it for several: the first is the default [default: the brokers']
    #[arg(long, value_name = "URL")]
    schema_registry: Vec<String>,
    /// A file with USER:PASSWORD for the schema registries
    #[arg(long, value_name = "FILE")]
    schema_registry_auth_file: Option<PathBuf>,
    /// The memory for all jobs. State that does not fit is read from disk [default: half of what the process may use]
    #[arg(long, value_name = "MIB", value_parser = RangedU64ValueParser::<usize>::new().range(MEMORY_MIB))]
    memory_mib: Option<usize>,
    /// How long a broker may take to answer, before the request is sent again to whichever broker leads by then
    #[arg(long, value_name = "SECONDS", value_parser = RangedU64ValueParser::<u64>::new().range(BROKER_TIMEOUT_SECONDS))]
    #[arg(default_value_t = ProcessorSettings::default().broker_timeout_seconds)]
    broker_timeout_seconds: u64,
}

impl ProcessorFlags {
    /// The settings that every command with a processor has flags for, and defaults for the rest.
    pub(crate) fn settings(self, data_dir: &Path, security: &ServerSecurity) -> ProcessorSettings {
        ProcessorSettings {
            data_dir: data_dir.join("processor"),
            http_addr: self.http_addr,
            http_security: security.http(),
            file_roots: self.file_root,
            output_roots: self.output_root,
            schema_registries: RegistrySettings {
                urls: self.schema_registry,
                auth_file: self.schema_registry_auth_file,
                tls: security.tls.files(),
            },
            memory_mib: self.memory_mib,
            broker_timeout_seconds: self.broker_timeout_seconds,
            ..ProcessorSettings::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct Exposure {
    /// Allow listening on an address other than loopback, even where nothing authenticates callers
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    insecure: bool,
}

impl Exposure {
    pub(crate) fn allow(self, flag: &'static str, address: &str) -> Result<(), AddressError> {
        if self.insecure { Ok(()) } else { address::require_loopback(flag, address) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/trift.example.toml");

    fn parsed(arguments: &[&str]) -> String {
        let arguments = ["trift"].iter().chain(arguments).map(Into::into).collect();
        let cli: Cli = trift_config::layers::parse(arguments, []).unwrap();
        format!("{:?} {}", cli.command, cli.log_level)
    }

    #[test]
    fn the_example_file_holds_the_defaults() {
        for command in [&["dev"][..], &["processor"], &["run", "job.sql"], &["cluster", "drain", "1"]] {
            assert_eq!(parsed(&[command, &["--config", EXAMPLE]].concat()), parsed(command));
        }
    }

    #[test]
    fn the_example_file_and_the_manual_name_every_setting() {
        let example = std::fs::read_to_string(EXAMPLE).unwrap();
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
        let root = Cli::command();
        let commands = root.get_subcommands().flat_map(|command| command.get_subcommands().chain([command]));
        let flags = commands.flat_map(clap::Command::get_arguments).chain(root.get_arguments());
        for flag in flags.filter(|flag| !flag.is_hide_env_set()).filter_map(clap::Arg::get_long) {
            assert!(manual.contains(&format!("`--{flag}")), "docs/settings.md lacks --{flag}");
            assert!(flag == "config" || example.contains(&format!("{} = ", flag.replace('-', "_"))), "{flag}");
        }
    }

    /// The arguments of each `trift` in a line of shell.
    fn calls_in(line: &str) -> Vec<Vec<String>> {
        let (mut words, mut quote) = (vec![String::new()], None);
        for character in line.chars() {
            match (character, quote) {
                ('\'' | '"', None) => quote = Some(character),
                (_, Some(open)) if character == open => quote = None,
                (' ', None) => words.push(String::new()),
                _ => words.last_mut().unwrap().push(character),
            }
        }
        words.retain(|word| !word.is_empty());
        let commands = words.split(|word| ["|", ">", "<"].contains(&word.as_str()));
        commands.filter(|words| words.first().is_some_and(|first| first == "trift")).map(<[_]>::to_vec).collect()
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let (root, mut lacking) = (Cli::command(), Vec::new());
        let mut pending = vec![(vec!["trift"], &root)];
        while let Some((path, command)) = pending.pop() {
            pending.extend(command.get_subcommands().map(|it| ([&path[..], &[it.get_name()]].concat(), it)));
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let calls: Vec<_> = help.lines().flat_map(calls_in).collect();
            for call in &calls {
                Cli::try_parse_from(call).unwrap_or_else(|error| panic!("{call:?}: {error}"));
            }
            if !command.has_subcommands() && !calls.iter().any(|call| call.iter().take(path.len()).eq(&path)) {
                lacking.push(path.join(" "));
            }
        }
        assert_eq!(lacking, [""; 0]);
    }

    #[test]
    fn a_switch_does_not_swallow_the_script_after_it() {
        let Command::Dev(dev) = Cli::parse_from(["trift", "dev", "--replace", "a.sql", "--insecure", "b.sql"]).command
        else {
            panic!("not the dev command");
        };
        assert!(dev.jobs.replace && dev.exposure.insecure);
        assert_eq!(dev.jobs.paths, [Path::new("a.sql"), Path::new("b.sql")]);
    }
}
