//! `trift produce`: its arguments and its input.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use trift_client::{Header, InputFormat, Produce};
use trift_connectors::LineReader;

use super::Brokers;
use super::job::RecordFormat;

#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  echo '{\"page\": \"home\"}' | trift produce clicks\n  \
                        trift produce clicks clicks.jsonl.gz\n  \
                        echo 'ann={\"city\": \"Oslo\"}' | trift produce people --key-separator =")]
pub(crate) struct ProduceArgs {
    topic: String,
    /// A record a line. Blank lines are skipped [default: standard input]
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
        None => produce.run(&cluster, "standard input", io::stdin().lock())?,
        Some(path) => {
            let reader =
                LineReader::of_lines(&path).map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
            produce.run(
                &cluster,
                &path.display().to_string(),
                BufReader::new(PlainLines { reader, text: VecDeque::new() }),
            )?
        }
    };
    eprintln!("Records written to `{}`: {written}", produce.topic);
    Ok(())
}

/// A file's lines in UTF-8 and with LF, however it was saved.
struct PlainLines {
    reader: LineReader,
    text: VecDeque<u8>,
}

impl Read for PlainLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.is_empty()
            && let Some(chunk) = self.reader.next_chunk(1 << 20)?
        {
            for (_, line) in chunk.records() {
                self.text.extend(line);
                self.text.push_back(b'\n');
            }
        }
        self.text.read(buffer)
    }
}

fn header(text: &str) -> Result<Header, &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), Some(value.into()))).ok_or("a header is NAME=VALUE")
}
