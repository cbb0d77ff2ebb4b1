//! `CREATE OPERATOR`: how a job in Rust states one of its steps. It is read like a materialized view.

use trift_dataflow::Keying;
use trift_dataflow::code::Slot;

use crate::error::Result;
use crate::syntax::{ColumnKind, CreateTable, Property};
use crate::types::SqlType;

#[derive(Debug)]
pub(crate) struct Operator {
    pub(crate) name: String,
    pub(crate) slot: Slot,
    pub(crate) columns: Vec<(String, SqlType)>,
    /// The places of the event time among the input's columns, and among its own.
    pub(crate) input_time: Option<usize>,
    pub(crate) output_time: Option<usize>,
    /// It may be given retractions.
    pub(crate) reads_changes: bool,
    pub(crate) iterates: bool,
    /// With a text that differs between two operators that cannot share their state.
    pub(crate) keying: Option<(Keying, String)>,
}

impl Operator {
    pub(crate) fn new(definition: &CreateTable, input: &[(String, SqlType)]) -> Result<Self> {
        let name = definition.name.text.clone();
        let columns = definition.columns.iter().map(|column| match &column.kind {
            ColumnKind::Physical { ty, .. } => Ok((column.name.text.clone(), ty.clone())),
            _ => Err(column.name.position.unsupported("a computed or metadata column of an operator")),
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        if columns.is_empty()
            || definition.watermark.is_some()
            || !definition.primary_key.is_empty()
            || !definition.partitioned_by.is_empty()
        {
            return Err(definition
                .position
                .error("an operator has columns, and no WATERMARK, PRIMARY KEY or PARTITIONED BY"));
        }
        let (mut input_time, mut output_time, mut reads_changes, mut state) = (None, None, false, None);
        let mut iterates = false;
        let mut keying = Keying { key_columns: None, takes_any_order: false };
        for Property { key, value } in &definition.options {
            let time_among = |columns: &[(String, SqlType)]| {
                let is_time = |ty: &SqlType| matches!(ty, SqlType::Timestamp { precision: ..=3, .. });
                let place = columns.iter().position(|(name, ty)| *name == value.text && is_time(ty));
                place.ok_or_else(|| value.position.error(format!("there is no TIMESTAMP(3) column `{}`", value.text)))
            };
            match (key.text.as_str(), value.text.as_str()) {
                // It only tells the scripts of two jobs apart.
                ("job", _) => {}
                ("input", "changes") => reads_changes = true,
                ("input", "bounded") => iterates = true,
                ("input-time", _) => input_time = Some(time_among(input)?),
                ("output-time", _) => output_time = Some(time_among(&columns)?),
                ("state", layout) => state = Some(layout.to_owned()),
                ("order", "any") => keying.takes_any_order = true,
                ("key-columns", count) if count.parse().is_ok_and(|count: usize| count <= columns.len()) => {
                    keying.key_columns = count.parse().ok();
                }
                (other, _) => return Err(key.position.unsupported(format!("this value of an operator's `{other}`"))),
            }
        }
        let (slot, keying) = (Slot::new(&name), state.map(|layout| (keying, layout)));
        Ok(Self { name, slot, columns, input_time, output_time, reads_changes, iterates, keying })
    }
}
