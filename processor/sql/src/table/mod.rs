//! A table as its DDL declares it, checked when it is created whether or not a statement uses it.

mod avro;
mod connector;
mod csv;
mod datagen;
mod files;
mod kafka;
mod layout;
mod metadata;
mod options;
mod units;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use trift_connectors::RecordMetadata;

use self::connector::Connector;
use self::metadata::metadata;
use self::options::Options;
pub(crate) use self::options::{is_tuning_option, matches_any, parse_duration};
use crate::error::{Notices, Result, suggestion};
use crate::limits::MAX_COLUMNS;
use crate::plan::Position;
use crate::query::bind_scalar;
use crate::relation::{ColumnId, Expr};
use crate::scalar::TextLength;
use crate::syntax::{ColumnDefinition, ColumnKind, CreateTable, Name, Syntax};
use crate::types::SqlType;

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) name: String,
    pub(crate) position: Position,
    pub(crate) columns: Vec<Column>,
    pub(crate) watermark: Option<Watermark>,
    pub(crate) primary_key: Vec<usize>,
    connector: Connector,
}

#[derive(Debug)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) ty: SqlType,
    pub(crate) origin: Origin,
    /// Checked on writing only, as in Flink.
    pub(crate) not_null: bool,
    position: Position,
}

#[derive(Debug)]
pub(crate) enum Origin {
    Physical {
        length: Option<TextLength>,
    },
    Metadata {
        key: RecordMetadata,
        delivered: SqlType,
        is_virtual: bool,
    },
    /// Of the columns that are not computed.
    Computed(Box<Expr>),
}

#[derive(Debug)]
pub(crate) struct Watermark {
    pub(crate) column: usize,
    /// Of the table's columns.
    pub(crate) expr: Expr,
}

impl Column {
    pub(crate) fn is_physical(&self) -> bool {
        matches!(self.origin, Origin::Physical { .. })
    }

    /// The type that the connector gives it, before any cast to the declared one.
    pub(crate) fn delivered_type(&self) -> &SqlType {
        match &self.origin {
            Origin::Metadata { delivered, .. } => delivered,
            _ => &self.ty,
        }
    }
}

impl Table {
    pub(crate) fn new(definition: CreateTable, notices: &mut Notices) -> Result<Self> {
        let CreateTable { name: Name { text: name, .. }, position, .. } = definition;
        let mut columns = columns(&name, &definition.columns, position)?;
        let watermark =
            definition.watermark.map(|(time, expr)| watermark(&name, &columns, &time, &expr)).transpose()?;
        let mut primary_key = Vec::new();
        for part in &definition.primary_key {
            let index = find_column(&columns, &part.text, part.position)?;
            if !columns[index].is_physical() || primary_key.contains(&index) {
                return Err(part.position.error("a PRIMARY KEY lists physical columns, each once"));
            }
            columns[index].not_null = true;
            primary_key.push(index);
        }
        let mut options = Options::new(definition.options, position)?;
        let connector = Connector::new(&mut options, &columns, (&primary_key, &definition.partitioned_by), notices)?;
        options.finish(notices)?;
        Ok(Self { name, position, columns, watermark, primary_key, connector })
    }

    /// What an `INSERT` fills: the physical columns, and the metadata that is not VIRTUAL.
    pub(crate) fn written_columns(&self) -> Vec<usize> {
        let is_written =
            |origin: &Origin| matches!(origin, Origin::Physical { .. } | Origin::Metadata { is_virtual: false, .. });
        (0..self.columns.len()).filter(|&column| is_written(&self.columns[column].origin)).collect()
    }

    /// These columns as the connector reads or writes them.
    pub(crate) fn delivered_schema(&self, columns: &[usize]) -> SchemaRef {
        let columns = columns.iter().map(|&column| &self.columns[column]);
        let fields = columns.map(|column| Field::new(&column.name, column.delivered_type().arrow(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

fn physical_columns(columns: &[Column]) -> Vec<usize> {
    (0..columns.len()).filter(|&column| columns[column].is_physical()).collect()
}

fn find_column(columns: &[Column], name: &str, position: Position) -> Result<usize> {
    columns.iter().position(|column| column.name == name).ok_or_else(|| {
        position
            .error(format!("unknown column `{name}`{}", suggestion(name, columns.iter().map(|column| &column.name))))
    })
}

/// Binds an expression of the columns that are listed, each with its place in the table.
fn bind<'a>(syntax: &Syntax, table: &str, columns: impl Iterator<Item = (usize, &'a Column)>) -> Result<Expr> {
    let value = |(place, column): (usize, &'a Column)| {
        (column.name.as_str(), Expr::column(ColumnId(place), column.ty.clone(), column.position))
    };
    bind_scalar(syntax, table, columns.map(value))
}

fn columns(table: &str, definitions: &[ColumnDefinition], position: Position) -> Result<Vec<Column>> {
    if !(1..=MAX_COLUMNS).contains(&definitions.len()) {
        return Err(position.error(format!("a table needs from 1 to {MAX_COLUMNS} columns")));
    }
    let (mut columns, mut names) = (Vec::new(), std::collections::HashSet::new());
    for ColumnDefinition { name, kind } in definitions {
        if !names.insert(&name.text) {
            return Err(name.position.error(format!("the column `{}` is declared twice", name.text)));
        }
        let (ty, origin, not_null) = match kind {
            ColumnKind::Physical { ty, length, not_null } => (ty, Origin::Physical { length: *length }, *not_null),
            ColumnKind::Metadata { ty, key, is_virtual } => (ty, metadata(key, ty, *is_virtual)?, false),
            ColumnKind::Computed(_) => continue,
        };
        columns.push(Column { name: name.text.clone(), ty: ty.clone(), origin, not_null, position: name.position });
    }
    let is_stored = |place: &usize| !matches!(definitions[*place].kind, ColumnKind::Computed(_));
    let (places, mut computed): (Vec<_>, Vec<_>) = ((0..definitions.len()).filter(is_stored).collect(), Vec::new());
    for (place, ColumnDefinition { name, kind }) in definitions.iter().enumerate() {
        if let ColumnKind::Computed(syntax) = kind {
            let expr = bind(syntax, table, places.iter().copied().zip(&columns))?;
            let (ty, origin) = (expr.ty.clone(), Origin::Computed(Box::new(expr)));
            computed.push((
                place,
                Column { name: name.text.clone(), ty, origin, not_null: false, position: name.position },
            ));
        }
    }
    computed.into_iter().for_each(|(place, column)| columns.insert(place, column));
    Ok(columns)
}

fn watermark(table: &str, columns: &[Column], time: &Name, syntax: &Syntax) -> Result<Watermark> {
    let column = find_column(columns, &time.text, time.position)?;
    let expr = bind(syntax, table, columns.iter().enumerate())?;
    for (what, ty, position) in
        [("an event time", &columns[column].ty, time.position), ("a watermark", &expr.ty, syntax.position)]
    {
        if !matches!(ty, SqlType::Timestamp { precision: 0..=3, .. }) {
            return Err(position.error(format!("{what} must be TIMESTAMP(3) or TIMESTAMP_LTZ(3), not {ty}")));
        }
    }
    Ok(Watermark { column, expr })
}
