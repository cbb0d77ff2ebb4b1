//! Where a stream comes from or goes to, as the options of a SQL table.

use std::path::Path;
use std::time::Duration;

use crate::job::with_clause;
use crate::time::millis;
use crate::types::{Column, Data, Layout, declared, quoted};

/// The column that carries a stream's event time between its operators.
pub(crate) const TIME: &str = "trift_time";

/// A topic, files or the terminal.
///
/// A struct is a JSON object. A `String` or a `Vec<u8>` is a whole record or line. An enum, or a type that SQL has no
/// columns for, is a record's JSON as `serde_json` has it.
///
/// ```
/// # use std::time::Duration;
/// # use trift_api::Connector;
/// let orders = Connector::topic("orders").event_time("placed_at", Duration::from_secs(5));
/// let prices = Connector::files("prices.csv").format("csv").option("csv.ignore-parse-errors", "true");
/// ```
#[derive(Clone, Debug)]
pub struct Connector {
    name: String,
    options: Vec<(String, String)>,
    format: Option<String>,
    time: Option<Time>,
}

#[derive(Clone, Debug)]
enum Time {
    Field(String, Duration),
    Ingestion,
}

impl Connector {
    fn new(name: &str, connector: &str) -> Self {
        Self { name: name.into(), options: Vec::new(), format: None, time: None }.option("connector", connector)
    }

    /// A source reads it from its start.
    pub fn topic(name: &str) -> Self {
        Self::new(name, "kafka").option("topic", name)
    }

    /// A file or a folder.
    pub fn files(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_string_lossy();
        Self::new(&path, "filesystem").option("path", &path)
    }

    /// Standard output, as a sink.
    pub fn print() -> Self {
        Self::new("print", "print")
    }

    /// Any format of a SQL table, such as `csv` or `avro-confluent`.
    pub fn format(self, format: &str) -> Self {
        Self { format: Some(format.into()), ..self }
    }

    /// Any option of a SQL table's `WITH`.
    pub fn option(mut self, key: &str, value: &str) -> Self {
        self.options.retain(|(known, _)| known != key);
        self.options.push((key.into(), value.into()));
        self
    }

    /// Takes the event time from a field: a [`Timestamp`](crate::Timestamp), milliseconds since 1970, or text. Records
    /// may be out of order by `delay`.
    pub fn event_time(self, field: &str, delay: Duration) -> Self {
        Self { time: Some(Time::Field(field.into(), delay)), ..self }
    }

    /// Takes each Kafka record's own timestamp as its event time.
    pub fn ingestion_time(self) -> Self {
        Self { time: Some(Time::Ingestion), ..self }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    fn is(&self, connector: &str) -> bool {
        self.options.iter().any(|(key, value)| key == "connector" && value == connector)
    }

    fn format_of(&self, is_raw: bool) -> String {
        self.format.clone().unwrap_or_else(|| if is_raw { "raw" } else { "json" }.into())
    }

    fn plain_options(&self, is_raw: bool) -> String {
        let format = (!self.is("print") && !self.is("blackhole")).then(|| ("format".into(), self.format_of(is_raw)));
        with_clause(&self.options.iter().cloned().chain(format).collect::<Vec<_>>())
    }

    /// What follows the name in its `CREATE TABLE`, and the column with the event time.
    pub(crate) fn source_table<T: Data>(&self, layout: &Layout<T>) -> Result<(String, Option<String>), String> {
        let columns = layout.columns("value");
        let time = match &self.time {
            None => String::new(),
            Some(Time::Ingestion) => timed("TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL", 1),
            Some(Time::Field(field, delay)) => {
                let lacking = || format!("the values of `{}` have no field `{field}` for their event time", self.name);
                let time = match columns.iter().find(|(name, _)| name == field).ok_or_else(lacking)?.1.as_str() {
                    "BIGINT" => format!("AS TO_TIMESTAMP_LTZ({}, 3)", quoted(field)),
                    _ => format!("AS CAST({} AS TIMESTAMP(3))", quoted(field)),
                };
                timed(&time, millis(*delay))
            }
        };
        let table = format!("({}{time}) {}", declared(&columns), self.plain_options(layout.is_raw()));
        Ok((table, self.time.as_ref().map(|_| TIME.into())))
    }

    /// The same for a sink. With a `key`, which is some of the first columns, a topic keeps each key's latest row.
    pub(crate) fn sink_table(&self, columns: &[Column], is_raw: bool, key: Option<usize>) -> String {
        let Some(key) = key.filter(|_| self.is("kafka")) else {
            return format!("({}) {}", declared(columns), self.plain_options(is_raw));
        };
        let defaults = [("key.format", "json".into()), ("value.format", self.format_of(false))];
        let mut upserts = self.clone().option("connector", "upsert-kafka");
        let missing = defaults.into_iter().filter(|(key, _)| self.options.iter().all(|(given, _)| given != key));
        upserts.options.extend(missing.map(|(key, value)| (key.into(), value)));
        let key = columns[..key].iter().map(|(name, _)| quoted(name)).collect::<Vec<_>>().join(", ");
        format!("({}, PRIMARY KEY ({key}) NOT ENFORCED) {}", declared(columns), with_clause(&upserts.options))
    }
}

fn timed(definition: &str, delay_ms: i64) -> String {
    let (days, rest) = (delay_ms / 86_400_000, delay_ms % 86_400_000);
    let clock = format!("{}:{}:{}.{:03}", rest / 3_600_000, rest / 60_000 % 60, rest / 1000 % 60, rest % 1000);
    format!(", {TIME} {definition}, WATERMARK FOR {TIME} AS {TIME} - INTERVAL '{days} {clock}' DAY(9) TO SECOND(3)")
}
