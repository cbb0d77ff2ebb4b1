//! Gives a file's column the type that its table declares, where that keeps its meaning.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;

use crate::files::folded;

/// By its name, or else as the only one that differs from it just in letter case and punctuation.
pub(super) fn find_field(fields: &Fields, name: &str) -> Result<usize, String> {
    let alike: Vec<_> = (0..fields.len()).filter(|&place| folded(fields[place].name()) == folded(name)).collect();
    match (fields.find(name), alike.as_slice()) {
        (Some((place, _)), _) | (None, &[place]) => Ok(place),
        (None, []) => {
            let names: Vec<_> = fields.iter().take(20).map(|field| field.name().as_str()).collect();
            Err(format!("it has no column `{name}`, only {names:?}"))
        }
        _ => Err(format!("several of its columns could be `{name}`: spell it as the file does")),
    }
}

pub(super) fn conform(values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, String> {
    use DataType::*;
    let (stored, nulls, reason) = (values.data_type(), values.nulls().cloned(), |error: ArrowError| error.to_string());
    let cast = |values: &dyn Array, to: &DataType| {
        cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(reason)
    };
    match (stored, wanted) {
        _ if stored == wanted => Ok(values.clone()),
        (List(_), List(item)) => {
            let list = values.as_list::<i32>();
            let items = conform(list.values(), item.data_type())?;
            Ok(Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, nulls).map_err(reason)?))
        }
        (Map(..), Map(entry, _)) => {
            let (map, Struct(parts)) = (values.as_map(), entry.data_type()) else {
                return Err("a MAP has no entries".into());
            };
            let columns =
                map.entries().columns().iter().zip(parts).map(|(column, part)| conform(column, part.data_type()));
            let entries =
                StructArray::try_new(parts.clone(), columns.collect::<Result<_, _>>()?, None).map_err(reason)?;
            Ok(Arc::new(
                MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, false).map_err(reason)?,
            ))
        }
        (Struct(present), Struct(fields)) => {
            let columns = fields
                .iter()
                .map(|it| conform(values.as_struct().column(find_field(present, it.name())?), it.data_type()));
            Ok(Arc::new(
                StructArray::try_new(fields.clone(), columns.collect::<Result<_, String>>()?, nulls).map_err(reason)?,
            ))
        }
        // Both count from 1970, so only the unit and the label change.
        (Timestamp(_, zone), Timestamp(unit, _)) => {
            let data =
                cast(values, &Timestamp(*unit, zone.clone()))?.into_data().into_builder().data_type(wanted.clone());
            Ok(make_array(data.build().map_err(reason)?))
        }
        (Decimal128(_, scale) | Decimal256(_, scale), Decimal128(_, places)) if scale <= places => cast(values, wanted),
        (Null, _)
        | (Utf8 | Binary | FixedSizeBinary(_), Binary)
        | (Binary, Utf8)
        | (Time32(_) | Time64(_), Time32(_))
        | (Float16 | Float32, Float32 | Float64) => cast(values, wanted),
        _ if stored.is_integer() && (wanted.is_integer() || matches!(wanted, Decimal128(..) | Float64)) => {
            cast(values, wanted)
        }
        _ => Err(format!("it holds {stored}, which cannot be read as {wanted}: declare its own type, and CAST it")),
    }
}
