//! The options of `avro-confluent` and `debezium-avro-confluent`.

use arrow::datatypes::Field;
use trift_config::registry::RegistryUrl;
use trift_connectors::{AvroOptions, Format, RecordLayout, check_avro_schema, check_avro_writing};

use super::Column;
use super::options::Options;
use crate::error::Result;
use crate::syntax::Name;
use crate::types::SqlType;

/// Confluent's own limit.
const MAX_SUBJECT_BYTES: usize = 255;

/// How the keys start that set up Flink's registry client, and what does that here.
const CLIENT_OPTIONS: [(&str, &str); 4] = [
    ("basic-auth.", "--schema-registry-auth-file"),
    ("bearer-auth.", "--schema-registry-auth-file"),
    ("ssl.", "--tls-ca"),
    ("properties", "--schema-registry and its related flags"),
];

pub(super) fn avro(
    options: &mut Options,
    (format, prefix): (&str, &str),
    columns: &[Column],
    fields: &[(usize, String)],
) -> Result<AvroOptions> {
    for (start, flag) in CLIENT_OPTIONS {
        if let Some(Name { text, position }) = options.starting_with(&format!("{prefix}{start}")) {
            let rule = format!("a job reaches a registry as its processor does, by {flag}");
            return Err(position.error(format!("the option `{text}` is not supported: {rule}")));
        }
    }
    let has_other_keys = |ty: &SqlType| matches!(ty, SqlType::Map(key, _) if **key != SqlType::String);
    if let Some(column) = fields.iter().map(|(column, _)| &columns[*column]).find(|it| it.ty.contains(has_other_keys)) {
        return Err(column.position.error(format!("the {format} format needs a MAP's keys to be STRING")));
    }
    let url = either_name(options, prefix, "url");
    if let Some(Name { text, position }) = &url {
        RegistryUrl::list(text).map_err(|rule| position.error(format!("`{prefix}url` is not usable: {rule}")))?;
    }
    let subject = either_name(options, prefix, "subject");
    if let Some(Name { text, position }) = &subject
        && (text.len() > MAX_SUBJECT_BYTES || matches!(&**text, "" | "." | "..") || text.contains(char::is_control))
    {
        let rule = format!("a subject has 1 to {MAX_SUBJECT_BYTES} bytes and no control character, and is not . or ..");
        return Err(position.error(rule));
    }
    let schema = either_name(options, prefix, "schema");
    let field =
        |(column, name): &(usize, String)| Field::new(name, columns[*column].ty.arrow(), !columns[*column].not_null);
    let avro = AvroOptions {
        is_debezium: format.starts_with("debezium"),
        url: url.map(|url| url.text),
        subject: subject.map(|subject| subject.text),
        schema: schema.as_ref().map(|schema| schema.text.clone()),
        columns: fields.iter().map(field).collect(),
        ..AvroOptions::default()
    };
    let position = schema.map_or(options.table, |schema| schema.position);
    check_avro_schema(&avro)
        .map_err(|why| position.error(format!("`{prefix}schema` does not fit the table: {why}")))?;
    Ok(avro)
}

/// As in Flink, the present name of an option wins over its former one.
fn either_name(options: &mut Options, prefix: &str, key: &str) -> Option<Name> {
    let former = options.take(&format!("{prefix}schema-registry.{key}"));
    options.take(&format!("{prefix}{key}")).or(former)
}

pub(super) fn check_writable(table: &str, layout: RecordLayout) -> Result<RecordLayout, String> {
    for part in layout.key.iter().chain([&layout.value]) {
        if let Format::Avro(options) = &part.format {
            let how = if options.schema.is_some() { "with its `schema`" } else { "as Avro" };
            check_avro_writing(options, &part.units).map_err(|why| format!("cannot write `{table}` {how}: {why}"))?;
        }
    }
    Ok(layout)
}
