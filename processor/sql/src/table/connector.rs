//! A table's connector, and where each can be read or written.

use std::path::PathBuf;

use trift_connectors::{FileOptions, Format, Generator, GeneratorSpec, RecordMetadata, Rolling, SinkSpec, SourceSpec};

use super::avro::check_writable;
use super::datagen::Datagen;
use super::files::{file_options, only_for_reading, partitions, rolling};
use super::kafka::Kafka;
use super::layout::{Layout, named, take_part};
use super::metadata::check_offered;
use super::options::Options;
use super::{Column, Origin, Table, physical_columns};
use crate::error::{Notices, Result};
use crate::plan::Target;
use crate::syntax::Name;

const CONNECTORS: [&str; 6] = ["kafka", "upsert-kafka", "filesystem", "datagen", "print", "blackhole"];

#[derive(Debug)]
pub(super) enum Connector {
    Kafka(Kafka),
    Files { path: PathBuf, layout: Layout, options: FileOptions, rolling: Rolling },
    Datagen(Datagen),
    Print { prefix: Option<String>, standard_error: bool },
    Blackhole,
}

impl Connector {
    pub(super) fn new(
        options: &mut Options,
        columns: &[Column],
        (primary_key, partitioned_by): (&[usize], &[Name]),
        notices: &mut Notices,
    ) -> Result<Self> {
        let name = options.choice("connector", &CONNECTORS)?.ok_or_else(|| options.missing("connector"))?;
        if let Some(first) = partitioned_by.first().filter(|_| name != "filesystem") {
            return Err(first.position.error("PARTITIONED BY is not supported, other than on a filesystem table"));
        }
        let connector = match (name, primary_key) {
            ("kafka", _) => Self::Kafka(Kafka::new(options, columns, None, notices)?),
            ("upsert-kafka", []) => {
                return Err(options.table.error("an upsert-kafka table needs a PRIMARY KEY (...) NOT ENFORCED"));
            }
            ("upsert-kafka", key) => Self::Kafka(Kafka::new(options, columns, Some(key), notices)?),
            ("filesystem", _) => {
                let path = path(options)?;
                let (partitions, mut stored) = (partitions(columns, partitioned_by)?, physical_columns(columns));
                stored.retain(|column| !partitions.contains(column));
                let value = take_part(options, "", columns, named(columns, &stored), notices)?;
                let value = value.ok_or_else(|| options.missing("format"))?;
                if let Format::Avro(_) = value.format {
                    let format = value.format.name();
                    return Err(options.table.error(format!("{format} is not supported in files, only in topics")));
                }
                let (rolling, options) = (rolling(options)?, file_options(options, columns, &value)?);
                Self::Files { path, layout: Layout { key: None, value, upsert: false, partitions }, options, rolling }
            }
            ("datagen", _) => Self::Datagen(Datagen::new(options, columns)?),
            ("print", _) => Self::Print {
                prefix: options.take("print-identifier").map(|prefix| prefix.text),
                standard_error: options.flag("standard-error")?,
            },
            _ => Self::Blackhole,
        };
        if name == "kafka" && !primary_key.is_empty() && !connector.is_changelog() {
            let rule = "a kafka table has no PRIMARY KEY unless its format is debezium-json or debezium-avro-confluent";
            return Err(options.table.error(format!("{rule}: remove it, or use upsert-kafka")));
        }
        check_offered(&connector, columns)?;
        Ok(connector)
    }

    pub(super) fn value_format(&self) -> Option<&Format> {
        match self {
            Self::Kafka(Kafka { layout, .. }) | Self::Files { layout, .. } => Some(&layout.value.format),
            _ => None,
        }
    }

    fn is_changelog(&self) -> bool {
        self.value_format().is_some_and(Format::is_debezium)
    }
}

fn path(options: &mut Options) -> Result<PathBuf> {
    let given = options.require("path")?;
    let path = match given.text.split_once("://") {
        None => given.text.strip_prefix("file:").unwrap_or(&given.text),
        Some(("file", path)) => path,
        Some(("s3" | "s3a", rest)) => return Ok(format!("s3://{rest}").into()),
        Some((scheme, _)) => return Err(given.position.unsupported(format!("the file system `{scheme:.16}`"))),
    };
    if path.is_empty() { Err(given.position.error("`path` is empty")) } else { Ok(path.into()) }
}

impl Table {
    pub(crate) fn is_upsert(&self) -> bool {
        matches!(&self.connector, Connector::Kafka(kafka) if kafka.layout.upsert)
    }

    /// Whether its records retract whole rows, as well as inserting them.
    pub(crate) fn is_changelog(&self) -> bool {
        self.connector.is_changelog()
    }

    pub(crate) fn takes_updates(&self) -> bool {
        self.is_upsert()
            || self.is_changelog()
            || matches!(self.connector, Connector::Print { .. } | Connector::Blackhole)
    }

    /// Reads only `columns`, none of which is computed.
    pub(crate) fn source_spec(&self, target: Target, columns: &[usize]) -> Result<SourceSpec, String> {
        let name = &self.name;
        match &self.connector {
            Connector::Kafka(kafka) if target != Target::Cluster && kafka.has_avro() => Err(self.needs_a_registry()),
            Connector::Kafka(Kafka { end: None, .. }) if target != Target::Cluster => Err(format!(
                "`{name}` is a topic, which never ends, and `trift run` needs bounded input: set 'scan.bounded.mode' = \
                 'latest-offset', or deploy the script, as with `trift dev`"
            )),
            Connector::Kafka(Kafka { end: Some(_), .. }) if target == Target::Cluster => {
                Err(format!("'scan.bounded.mode' on `{name}` is not supported in a deployed job: use `trift run`"))
            }
            Connector::Files { options: FileOptions { watch: Some(_), .. }, .. } if target != Target::Cluster => Err(
                format!("`{name}` never ends, and `trift run` needs bounded input: remove 'source.monitor-interval'"),
            ),
            Connector::Kafka(Kafka { topics, start, end, layout, client }) => Ok(SourceSpec::Topics {
                end: end.clone(),
                topics: topics.clone(),
                start: start.clone(),
                layout: layout.of_columns(self, columns),
                client: client.clone(),
            }),
            Connector::Files { path, layout, options, .. } => Ok(SourceSpec::Files {
                path: path.clone(),
                layout: layout.of_columns(self, columns),
                options: options.clone(),
            }),
            Connector::Datagen(Datagen { rows: None, .. }) if target != Target::Cluster => {
                Err(format!("`{name}` never ends, and `trift run` needs bounded input: set 'number-of-rows'"))
            }
            Connector::Datagen(Datagen { fields, rows_per_second, rows }) => {
                let spec = GeneratorSpec {
                    schema: self.delivered_schema(columns),
                    fields: columns.iter().filter_map(|&column| fields[column].clone()).collect(),
                    rows_per_second: *rows_per_second,
                    rows: *rows,
                };
                // What the generator cannot make is better refused now than when the job starts.
                Generator::new(&spec, 0).map(|_| SourceSpec::Generated(spec))
            }
            Connector::Print { .. } | Connector::Blackhole => Err(format!("`{name}` can only be written, not read")),
        }
    }

    /// Takes the [written columns](Self::written_columns).
    pub(crate) fn sink_spec(&self, target: Target, overwrite: bool) -> Result<SinkSpec, String> {
        let (name, columns) = (&self.name, self.written_columns());
        let mut writable = vec![RecordMetadata::Timestamp, RecordMetadata::Headers];
        for column in &self.columns {
            if let Origin::Metadata { key, is_virtual: false, .. } = column.origin
                && writable.extract_if(.., |left| *left == key).next().is_none()
            {
                let rule = "the METADATA that can be written is `timestamp` and `headers`, each once";
                return Err(format!("{rule}: declare `{}` VIRTUAL", column.name));
            }
        }
        if let Some(Format::Debezium(options)) = self.connector.value_format() {
            if options.schema_include == Some(true) {
                return Err(format!("writing with '{}schema-include' is not supported", options.prefix));
            }
            if options.base64_decimals {
                return Err(format!("writing with '{}decimal-encoding' = 'base64' is not supported", options.prefix));
            }
        }
        match &self.connector {
            Connector::Files { .. } if overwrite && target == Target::Cluster => {
                Err("INSERT OVERWRITE is not supported in a deployed job, which never ends: use INSERT INTO".into())
            }
            Connector::Files { path, layout, options, rolling } => {
                if let Some(key) = only_for_reading(options) {
                    return Err(format!("writing with '{key}' is not supported: it only says how to read a file"));
                }
                Ok(SinkSpec::Files {
                    path: path.clone(),
                    layout: layout.of_columns(self, &columns),
                    overwrite,
                    rolling: *rolling,
                })
            }
            _ if overwrite => Err("INSERT OVERWRITE is not supported, other than into a filesystem table".into()),
            Connector::Kafka(kafka) if target != Target::Cluster && kafka.has_avro() => Err(self.needs_a_registry()),
            Connector::Kafka(Kafka { topics, layout, client, .. }) => match topics.as_slice() {
                [topic] => Ok(SinkSpec::Topic {
                    topic: topic.clone(),
                    layout: check_writable(name, layout.of_columns(self, &columns))?,
                    client: client.clone(),
                }),
                _ => Err(format!("`{name}` lists several topics, and INSERT needs one")),
            },
            Connector::Print { prefix, standard_error } => {
                Ok(SinkSpec::Print { prefix: prefix.clone(), standard_error: *standard_error })
            }
            Connector::Blackhole => Ok(SinkSpec::Discard),
            Connector::Datagen(_) => Err(format!("`{name}` can only be read, not written")),
        }
    }

    fn needs_a_registry(&self) -> String {
        format!(
            "`{}` is Avro, and `trift run` has no schema registry: deploy the script, as with `trift dev`",
            self.name
        )
    }
}
