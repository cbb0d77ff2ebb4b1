//! `METADATA` columns, and which tables have which.

use trift_connectors::{EnvelopeField, FileProperty, Format, RecordMetadata};

use super::connector::Connector;
use super::{Column, Origin};
use crate::error::{Result, suggestion};
use crate::scalar::{Value, cast};
use crate::syntax::Name;
use crate::types::SqlType;

fn known() -> [(&'static str, RecordMetadata, SqlType); 18] {
    use RecordMetadata::{Envelope, File};
    let map_of = |value| SqlType::Map(Box::new(SqlType::String), Box::new(value));
    [
        ("topic", RecordMetadata::Topic, SqlType::String),
        ("partition", RecordMetadata::Partition, SqlType::Int),
        ("offset", RecordMetadata::Offset, SqlType::BigInt),
        ("timestamp", RecordMetadata::Timestamp, SqlType::TIMESTAMP_LTZ),
        ("timestamp-type", RecordMetadata::TimestampType, SqlType::String),
        ("leader-epoch", RecordMetadata::LeaderEpoch, SqlType::Int),
        ("headers", RecordMetadata::Headers, map_of(SqlType::Bytes)),
        ("file.path", File(FileProperty::Path), SqlType::String),
        ("file.name", File(FileProperty::Name), SqlType::String),
        ("file.size", File(FileProperty::Size), SqlType::BigInt),
        ("file.modification-time", File(FileProperty::ModificationTime), SqlType::TIMESTAMP_LTZ),
        ("value.schema", Envelope(EnvelopeField::Schema), SqlType::String),
        ("value.ingestion-timestamp", Envelope(EnvelopeField::IngestionTimestamp), SqlType::TIMESTAMP_LTZ),
        ("value.source.timestamp", Envelope(EnvelopeField::SourceTimestamp), SqlType::TIMESTAMP_LTZ),
        ("value.source.database", Envelope(EnvelopeField::SourceDatabase), SqlType::String),
        ("value.source.schema", Envelope(EnvelopeField::SourceSchema), SqlType::String),
        ("value.source.table", Envelope(EnvelopeField::SourceTable), SqlType::String),
        ("value.source.properties", Envelope(EnvelopeField::SourceProperties), map_of(SqlType::String)),
    ]
}

pub(super) fn metadata(key: &Name, declared: &SqlType, is_virtual: bool) -> Result<Origin> {
    let Some((_, known, delivered)) = known().into_iter().find(|(name, ..)| *name == key.text) else {
        let hint = suggestion(&key.text, known().map(|(name, ..)| name));
        return Err(key.position.error(format!("the metadata `{}` is not supported{hint}", key.text)));
    };
    cast(Value::column(0, delivered.clone()), declared).map_err(|message| key.position.error(message))?;
    Ok(Origin::Metadata { key: known, delivered, is_virtual })
}

pub(super) fn check_offered(connector: &Connector, columns: &[Column]) -> Result<()> {
    for Column { name, origin, position, .. } in columns {
        let Origin::Metadata { key, .. } = origin else { continue };
        let (is_offered, owner) = match key {
            RecordMetadata::File(_) => (matches!(connector, Connector::Files { .. }), "a filesystem table"),
            RecordMetadata::Envelope(_) => (
                connector.value_format().is_some_and(Format::is_debezium),
                "the debezium-json or debezium-avro-confluent format",
            ),
            _ => (matches!(connector, Connector::Kafka(_)), "a Kafka table"),
        };
        if !is_offered {
            return Err(position.error(format!("the METADATA of `{name}` is not supported here: only {owner} has it")));
        }
    }
    Ok(())
}
