//! `trift produce`: its arguments and its input.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use trift_client::{Header, InputFormat, Produce};

use super::Brokers;
use super::job::RecordFormat;
use super::produce_file::RecordFile;

#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  echo '{\"page\": \"home\"}' | trift produce clicks\n  \
                        trift produce clicks clicks.jsonl.gz\n  \
                        echo 'ann={\"city\": \"Oslo\"}' | trift produce people --key-separator =")]
pub(crate) struct ProduceArgs {
    /// The topic's name
    topic: String,
    /// A record a line, a JSON object or a CSV row. Blank lines are skipped [default: standard input]
    file: Option<PathBuf>,
    /// What a line is
    #[arg(long, value_enum, default_value_t = RecordFormat::Lines, hide_env = true)]
    format: RecordFormat,
    /// Take what stands before this text as the key. With nothing after it, the record deletes that key
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), hide_env = true)]
    key_separator: Option<String>,
    /// A header for every record. Repeat it for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = header, hide_env = true)]
    header: Vec<Header>,
    /// The partition of every record [default: by its key]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..), hide_env = true)]
    partition: Option<i32>,
    /// Leave out the first N lines [default: a .csv or .tsv file's header and titles, or else none]
    #[arg(long, value_name = "N", hide_env = true)]
    skip_lines: Option<usize>,
    #[command(flatten)]
    brokers: Brokers,
}

pub(crate) fn run(args: ProduceArgs) -> Result<()> {
    let format = match (args.format, args.key_separator) {
        (RecordFormat::Lines, key_separator) => InputFormat::Lines { key_separator },
        (RecordFormat::Records, None) => InputFormat::Records,
        (RecordFormat::Records, Some(_)) => {
            bail!("with --format records a line has its `key`: leave out --key-separator")
        }
    };
    let produce = Produce { topic: args.topic, format, partition: args.partition, headers: args.header };
    let cluster = args.brokers.connect()?;
    let written = match args.file.filter(|path| path.as_os_str() != "-") {
        None => {
            let skipped = args.skip_lines.unwrap_or(0);
            produce.run(&cluster, "standard input", |feed| feed.lines(io::stdin().lock(), skipped))?
        }
        Some(path) => {
            let has_keys = matches!(produce.format, InputFormat::Lines { key_separator: Some(_) });
            let file = RecordFile::open(&path, args.skip_lines, has_keys)?;
            produce.run(&cluster, &path.display().to_string(), |feed| file.feed(feed))?
        }
    };
    eprintln!("Records written to `{}`: {written}", produce.topic);
    Ok(())
}

fn header(text: &str) -> Result<Header, &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), Some(value.into()))).ok_or("a header is NAME=VALUE")
}
