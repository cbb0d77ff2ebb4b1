//! `trift produce`: lines in, records out.

use std::io::{BufRead, Read};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use serde_json::Value;
use trift_config::job::MAX_INTERNAL_RECORD_BYTES;
use trift_records::Header;

use crate::admin::Admin;
use crate::cluster::{Cluster, Context, Error, Result};
use crate::persist::look_up;
use crate::record::Content;

/// The largest record, spelled with JSON's longest escapes.
const MAX_LINE_BYTES: usize = 6 * MAX_INTERNAL_RECORD_BYTES;
/// Long enough to sit out an election or a restart.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);
/// All that a record's object may have. The first three say where it was, and are not used.
const MEMBERS: [&str; 9] =
    ["topic", "partition", "offset", "timestamp", "key", "key_base64", "value", "value_base64", "headers"];

#[derive(Debug)]
pub struct Produce {
    pub topic: String,
    pub format: InputFormat,
    /// `None` places each record as Java's client would.
    pub partition: Option<i32>,
    /// Added to each record's own.
    pub headers: Vec<Header>,
}

#[derive(Debug)]
pub enum InputFormat {
    /// A line is a value, after a key if there is a separator.
    Lines { key_separator: Option<String> },
    /// A line is a record's object.
    Records,
}

#[derive(Default)]
struct Tally {
    written: AtomicU64,
    first_failure: OnceLock<(usize, String)>,
}

impl Tally {
    fn fail(&self, line: usize, cause: impl ToString) {
        self.first_failure.get_or_init(|| (line, cause.to_string()));
    }
}

impl ClientContext for Tally {}

impl ProducerContext for Tally {
    /// The record's line.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, line: usize) {
        match result {
            Ok(_) => _ = self.written.fetch_add(1, Ordering::Relaxed),
            Err((error, _)) => self.fail(line, explain(error)),
        }
    }
}

/// Takes the input of one run.
pub struct Feed<'a> {
    produce: &'a Produce,
    producer: &'a ThreadedProducer<Tally>,
}

impl Feed<'_> {
    /// `text` starts on line `number`. Gives whether all is well so far.
    pub fn send(&mut self, number: usize, text: &[u8]) -> bool {
        let Self { produce, producer } = self;
        let sent = produce.parse(text).and_then(|it| it.map_or(Ok(()), |it| produce.send(producer, &it, number)));
        sent.unwrap_or_else(|cause| producer.context().fail(number, cause));
        producer.context().first_failure.get().is_none()
    }

    pub fn fail(&mut self, number: usize, cause: impl ToString) {
        self.producer.context().fail(number, cause);
    }

    /// Every line of a stream, but for the first `skipped`.
    pub fn lines(&mut self, mut input: impl BufRead, skipped: usize) {
        let style = ProgressStyle::with_template("{spinner} {human_pos} records, {per_sec}");
        let progress =
            ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            match (&mut input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line) {
                Ok(0) => return,
                Ok(MAX_LINE_BYTES) => {
                    return self.fail(number, format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20));
                }
                Ok(_) if number == 1 && matches!(line[..], [0x1F, 0x8B, ..] | [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) => {
                    return self.fail(number, "it is gzip or UTF-16, which only a file that is named may be");
                }
                Ok(_) => {}
                Err(error) => return self.fail(number, error),
            }
            if number > skipped && !self.send(number, &line) {
                return;
            }
            // Nobody types this many, so the bar never disturbs a person at the keyboard.
            if number % 4096 == 0 {
                progress.set_position(self.producer.context().written.load(Ordering::Relaxed));
            }
        }
    }
}

impl Produce {
    /// Gives the number of records, once all are acknowledged. `source` names the input in messages.
    pub fn run(&self, cluster: &Cluster, source: &str, input: impl FnOnce(&mut Feed<'_>)) -> Result<u64> {
        let producer = self.producer(cluster)?;
        input(&mut Feed { produce: self, producer: &producer });
        let (flushed, tally) = (producer.flush(2 * DELIVERY_TIMEOUT), producer.context());
        let written = tally.written.load(Ordering::Relaxed);
        if let Some((line, cause)) = tally.first_failure.get() {
            let action = format!("write line {line} of {source} to topic `{}`", self.topic);
            return Err(Error::new(action, format_args!("{cause}. Records written: {written}")));
        }
        flushed.to(format_args!("write to topic `{}`", self.topic)).map(|()| written)
    }

    fn producer(&self, cluster: &Cluster) -> Result<ThreadedProducer<Tally>> {
        cluster.check_reachable()?;
        // A topic that is yet to be made, or whose settings are closed to this user, is taken to have the usual limit.
        let admin = Admin::new(cluster)?;
        let exists = admin.describe([&self.topic]).is_ok_and(|found| !found.is_empty());
        let batch_limit = exists.then(|| admin.batch_limit(&self.topic).ok()).flatten().unwrap_or(usize::MAX);
        let mut config = cluster.config();
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("allow.auto.create.topics", "true")
            .set("topic.metadata.propagation.max.ms", "5000")
            .set("message.timeout.ms", DELIVERY_TIMEOUT.as_millis().to_string())
            .set("message.max.bytes", MAX_INTERNAL_RECORD_BYTES.to_string())
            .set("batch.size", batch_limit.clamp(1, 1_000_000).to_string())
            .set("queue.buffering.max.kbytes", (64 << 10).to_string());
        let producer: ThreadedProducer<_> = config.create_with_context(Tally::default()).to("create a Kafka client")?;
        look_up(producer.client(), &self.topic)?;
        Ok(producer)
    }

    /// `None` for a blank line.
    fn parse(&self, line: &[u8]) -> Result<Option<Content>, String> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let mut content = match &self.format {
            _ if line.trim_ascii().is_empty() => return Ok(None),
            InputFormat::Lines { key_separator: None } => Content { value: Some(line.into()), ..Content::default() },
            InputFormat::Lines { key_separator: Some(separator) } => {
                let place = line.windows(separator.len()).position(|bytes| bytes == separator.as_bytes());
                let place = place.ok_or_else(|| format!("it has no {separator:?} to end its key"))?;
                let value = Some(line[place + separator.len()..].to_vec()).filter(|value| !value.is_empty());
                Content { key: Some(line[..place].into()), value, ..Content::default() }
            }
            InputFormat::Records => record(line)?,
        };
        content.headers.extend(self.headers.iter().cloned());
        Ok(Some(content))
    }

    fn send(&self, producer: &ThreadedProducer<Tally>, content: &Content, line: usize) -> Result<(), String> {
        let add = |list: OwnedHeaders, (name, value): &Header| {
            list.insert(rdkafka::message::Header { key: name, value: value.as_ref() })
        };
        let record = || BaseRecord {
            topic: &self.topic,
            partition: self.partition,
            key: content.key.as_deref(),
            payload: content.value.as_deref(),
            timestamp: content.timestamp_ms,
            headers: (!content.headers.is_empty()).then(|| content.headers.iter().fold(OwnedHeaders::new(), add)),
            delivery_opaque: line,
        };
        loop {
            match producer.send(record()) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                outcome => return outcome.map_err(|(error, _)| explain(&error)),
            }
        }
    }
}

fn record(line: &[u8]) -> Result<Content, String> {
    let Ok(Value::Object(object)) = serde_json::from_slice(line) else {
        return Err("with --format records, a line is a JSON object such as {\"key\": \"k\", \"value\": \"v\"}".into());
    };
    // Plain events would otherwise all become deletions.
    match object.keys().find(|name| !MEMBERS.contains(&name.as_str())) {
        Some(name) => {
            Err(format!("a record has no member {name:.80?}. To send each line as it is, leave out --format"))
        }
        None => Content::from_json(&object),
    }
}

fn explain(error: &KafkaError) -> String {
    match error.rdkafka_error_code() {
        Some(RDKafkaErrorCode::MessageSizeTooLarge) => "it is larger than the topic's max.message.bytes".into(),
        Some(RDKafkaErrorCode::UnknownPartition) => "the topic has no such partition".into(),
        Some(RDKafkaErrorCode::UnknownTopic | RDKafkaErrorCode::UnknownTopicOrPartition) => {
            "there is no such topic, and the brokers do not create it".into()
        }
        Some(code) => code.to_string(),
        None => error.to_string(),
    }
}
