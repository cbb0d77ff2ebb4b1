//! `trift topic`: its arguments, and the commands that they stand for.

use std::io;

use anyhow::Result;
use clap::{ArgGroup, Subcommand, value_parser};
use trift_client::{OutputFormat, Position, TopicCommand};

use super::{Brokers, Target};

/// What Kafka's protocol can carry.
const MAX_SETTING_BYTES: usize = i16::MAX as usize;

#[derive(Debug, Subcommand)]
pub(crate) enum TopicAction {
    /// List the topics, with their numbers of partitions and records
    #[command(after_help = "Example:\n  trift topic list --output jsonl")]
    List {
        /// Internal topics too
        #[arg(long, hide_env = true)]
        all: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Create a topic
    #[command(after_help = "Example:\n  trift topic create clicks --partitions 6 --set retention.ms=86400000")]
    Create {
        /// The topic's name
        name: String,
        /// How many partitions it has [default: the brokers']
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..), hide_env = true)]
        partitions: Option<i32>,
        /// How many brokers hold each partition [default: the brokers']
        #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..), hide_env = true)]
        replicas: Option<i16>,
        /// A setting. Repeat it for several
        #[arg(long, value_name = "KEY=VALUE", value_parser = setting, hide_env = true)]
        set: Vec<(String, String)>,
        #[command(flatten)]
        brokers: Brokers,
    },
    /// Show a topic's partitions and settings
    #[command(after_help = "Example:\n  trift topic describe clicks")]
    Describe {
        /// The topic's name
        name: String,
        #[command(flatten)]
        target: Target,
    },
    /// Change a topic's settings, or give it more partitions
    #[command(after_help = "Example:\n  trift topic alter clicks --partitions 12 --unset retention.ms")]
    #[command(group(ArgGroup::new("change").args(["partitions", "set", "unset"]).required(true).multiple(true)))]
    Alter {
        /// The topic's name
        name: String,
        /// How many partitions it should have. Keys then go to other partitions than before
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..), hide_env = true)]
        partitions: Option<i32>,
        /// A setting. Repeat it for several
        #[arg(long, value_name = "KEY=VALUE", value_parser = setting, hide_env = true)]
        set: Vec<(String, String)>,
        /// A setting that goes back to its default. Repeat it for several
        #[arg(long, value_name = "KEY", value_parser = short_text, hide_env = true)]
        unset: Vec<String>,
        #[command(flatten)]
        brokers: Brokers,
    },
    /// Delete a topic and its records
    #[command(after_help = "Example:\n  trift topic delete clicks")]
    Delete {
        /// The topic's name
        name: String,
        #[command(flatten)]
        brokers: Brokers,
    },
    /// Delete a topic's oldest records
    #[command(after_help = "Examples:\n  trift topic trim clicks --before 7d\n  \
                            trift topic trim clicks --partition 0 --before 1500")]
    Trim {
        /// The topic's name
        name: String,
        /// The first record to keep: an offset, a time, an age such as 7d, or latest to keep none
        #[arg(long, value_name = "POSITION", hide_env = true)]
        before: Position,
        /// Only this partition
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..), hide_env = true)]
        partition: Option<i32>,
        #[command(flatten)]
        target: Target,
    },
}

pub(crate) fn run(action: TopicAction) -> Result<()> {
    let printing = |command, target: Target| (command, target.brokers, target.output.into());
    let silent = |command, brokers| (command, brokers, OutputFormat::Table);
    let (command, brokers, format) = match action {
        TopicAction::List { all, target } => printing(TopicCommand::List { with_internal: all }, target),
        TopicAction::Create { name, partitions, replicas, set, brokers } => {
            silent(TopicCommand::Create { name, partitions, replicas, settings: set }, brokers)
        }
        TopicAction::Describe { name, target } => printing(TopicCommand::Describe { name }, target),
        TopicAction::Alter { name, partitions, set, unset, brokers } => {
            let set = set.into_iter().map(|(key, value)| (key, Some(value)));
            let settings = set.chain(unset.into_iter().map(|key| (key, None))).collect();
            silent(TopicCommand::Alter { name, partitions, settings }, brokers)
        }
        TopicAction::Delete { name, brokers } => silent(TopicCommand::Delete { name }, brokers),
        TopicAction::Trim { name, before, partition, target } => {
            printing(TopicCommand::Trim { name, before, partition }, target)
        }
    };
    Ok(command.run(&brokers.connect()?, format, &mut io::stdout())?)
}

fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("a setting is KEY=VALUE, such as retention.ms=86400000")?;
    Ok((short_text(key)?, short_text(value)?))
}

fn short_text(text: &str) -> Result<String, String> {
    (text.len() <= MAX_SETTING_BYTES).then(|| text.into()).ok_or(format!("it has over {MAX_SETTING_BYTES} bytes"))
}
