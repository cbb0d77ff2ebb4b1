//! The options that declare the unit of a date or a time which is written as a number.

use arrow::datatypes::DataType;
use trift_connectors::{EpochUnit, TimestampUnits, single_values};

use super::Column;
use super::options::Options;
use crate::error::Result;

/// Takes `{prefix}timestamp-unit`, and `{prefix}timestamp-unit.PATH` for each date and time in `fields`.
pub(super) fn timestamp_units(
    options: &mut Options,
    prefix: &str,
    columns: &[Column],
    fields: &[(usize, String)],
) -> Result<TimestampUnits> {
    let option = format!("{prefix}timestamp-unit");
    let (all, below_days) = (&EpochUnit::NAMED[..], &EpochUnit::NAMED[..4]);
    let mut by_path = Vec::new();
    for (column, name) in fields {
        for (path, data_type) in single_values(name, &columns[*column].ty.arrow()) {
            let units = match data_type {
                DataType::Date32 => all,
                DataType::Time32(_) | DataType::Timestamp(..) => below_days,
                _ => continue,
            };
            by_path.extend(unit(options, &format!("{option}.{path}"), units)?.map(|unit| (path, unit)));
        }
    }
    Ok(TimestampUnits { timestamps: unit(options, &option, below_days)?, option, by_path })
}

fn unit(options: &mut Options, key: &str, units: &[(&'static str, EpochUnit)]) -> Result<Option<EpochUnit>> {
    let chosen = options.choice(key, &units.iter().map(|(name, _)| *name).collect::<Vec<_>>())?;
    Ok(units.iter().find(|(name, _)| Some(*name) == chosen).map(|(_, unit)| *unit))
}
