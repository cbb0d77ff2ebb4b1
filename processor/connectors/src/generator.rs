//! The rows of the `datagen` connector. Pacing them is the runner's job.

use std::ops::RangeInclusive;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::column::{Column, Mismatch, Values, finish_batch, type_name};
use crate::number::{Rounding, parse_decimal};
use crate::spec::{FieldGenerator, GeneratorSpec, RandomField};

/// Flink's defaults.
const DEFAULT_TEXT_LENGTH: usize = 100;
const DEFAULT_COLLECTION_LENGTH: usize = 3;
const MAX_TEXT_LENGTH: usize = 65_536;
const MAX_COLLECTION_LENGTH: usize = 1_000;
/// It bounds a batch, and so a row. Nested collections multiply.
const MAX_BYTES: usize = 8 << 20;
/// The widest number, or an offset.
const VALUE_BYTES: usize = 16;

/// A row depends only on the seed, its number and the clock, so any split into batches gives the same rows.
pub struct Generator {
    schema: SchemaRef,
    recipes: Vec<Recipe>,
    row_bytes: usize,
    seed: u64,
}

struct Recipe {
    null_rate: f64,
    draw: Draw,
}

enum Draw {
    Sequence {
        start: i64,
    },
    Boolean,
    /// Integers, and decimals without their point.
    Exact(RangeInclusive<i128>),
    Float {
        min: f64,
        max: f64,
    },
    Recent {
        max_past_ms: i64,
    },
    Bytes {
        length: RangeInclusive<usize>,
    },
    Collection {
        length: usize,
        item: Box<Recipe>,
    },
    Row(Vec<Recipe>),
}

impl Generator {
    pub fn new(spec: &GeneratorSpec, seed: u64) -> Result<Self, String> {
        let recipes = spec.schema.fields().iter().zip(&spec.fields).map(|(field, generator)| {
            let recipe = match generator {
                FieldGenerator::Sequence { start } => Recipe::sequence(field.data_type(), *start),
                FieldGenerator::Random(random) => Recipe::random(field.data_type(), random),
            };
            recipe.map_err(|reason| format!("cannot generate `{}`: {reason}", field.name()))
        });
        let recipes = recipes.collect::<Result<Vec<_>, _>>()?;
        let row_bytes = most_bytes(&recipes);
        if row_bytes > MAX_BYTES {
            return Err(format!("a generated row can take {} MiB at most", MAX_BYTES >> 20));
        }
        Ok(Self { schema: spec.schema.clone(), recipes, row_bytes, seed })
    }

    /// How many rows to ask for at once, at most.
    pub fn batch_rows(&self) -> usize {
        MAX_BYTES / self.row_bytes.max(1)
    }

    /// The rows numbered from `first_row`. Dates and times are `now_ms`, less a random part of `max-past`.
    pub fn rows(&self, first_row: u64, count: usize, now_ms: i64) -> RecordBatch {
        let mut columns: Vec<_> = self.schema.fields().iter().map(|field| Column::new(field.data_type())).collect();
        for index in 0..count {
            let row = first_row.wrapping_add(index as u64);
            // The odd multiplier keeps the streams of neighbouring seeds apart.
            let mut random = Xoshiro256PlusPlus::seed_from_u64(self.seed.wrapping_mul(0xD6E8_FEB8_6659_FD93) ^ row);
            for (recipe, column) in self.recipes.iter().zip(&mut columns) {
                if recipe.append(column, row, now_ms, &mut random).is_err() {
                    column.truncate(index);
                    column.push_null();
                }
            }
        }
        finish_batch(&self.schema, &mut columns, count)
    }
}

fn most_bytes(recipes: &[Recipe]) -> usize {
    let content = |recipe: &Recipe| match &recipe.draw {
        Draw::Bytes { length } => *length.end(),
        Draw::Collection { length, item } => length.saturating_mul(most_bytes(std::slice::from_ref(item))),
        Draw::Row(fields) => most_bytes(fields),
        _ => 0,
    };
    recipes.iter().map(content).fold(VALUE_BYTES * recipes.len(), usize::saturating_add)
}

impl Recipe {
    fn sequence(data_type: &DataType, start: i64) -> Result<Self, String> {
        if !data_type.is_numeric() && *data_type != DataType::Utf8 {
            return Err(format!("a sequence needs a number or a STRING, not {}", type_name(data_type)));
        }
        Ok(Self { null_rate: 0.0, draw: Draw::Sequence { start } })
    }

    fn random(data_type: &DataType, field: &RandomField) -> Result<Self, String> {
        if !(0.0..=1.0).contains(&field.null_rate) {
            return Err(format!("null-rate is {}, but must be from 0 to 1", field.null_rate));
        }
        let length = |default: usize, limit: usize| match field.length.unwrap_or(default) {
            length if length > limit => Err(format!("length is {length}, but can be {limit} at most")),
            length => Ok(length),
        };
        let inner = |column: &Column| Self::random(column.data_type(), &RandomField::default());
        let draw = match Column::new(data_type).values {
            Values::Null => return Err(format!("{} has no random values", type_name(data_type))),
            Values::Boolean(_) => Draw::Boolean,
            Values::Integer(_, all) => exact_range(field, 0, (*all.start()).into()..=(*all.end()).into())?,
            Values::Decimal { limit, scale, .. } => exact_range(field, scale, 1 - limit as i128..=limit as i128 - 1)?,
            Values::Float(_) => float_range(field, f32::MAX.into())?,
            Values::Double(_) => float_range(field, f64::MAX)?,
            Values::Date(_) | Values::Time(_) | Values::Timestamp(..) => {
                Draw::Recent { max_past_ms: field.max_past_ms.max(0) }
            }
            Values::Text(..) | Values::Binary(..) => {
                let longest = length(DEFAULT_TEXT_LENGTH, MAX_TEXT_LENGTH)?;
                Draw::Bytes { length: if field.variable_length { longest.min(1) } else { longest }..=longest }
            }
            Values::Collection(_, item) => Draw::Collection {
                length: length(DEFAULT_COLLECTION_LENGTH, MAX_COLLECTION_LENGTH)?,
                item: Box::new(inner(&item)?),
            },
            Values::Row(fields) => Draw::Row(fields.iter().map(inner).collect::<Result<_, _>>()?),
        };
        Ok(Self { null_rate: field.null_rate, draw })
    }

    fn append(&self, column: &mut Column, row: u64, now_ms: i64, random: &mut impl RngExt) -> Result<(), Mismatch> {
        if self.null_rate > 0.0 && random.random_bool(self.null_rate) {
            column.push_null();
            return Ok(());
        }
        match (&self.draw, &mut column.values) {
            (Draw::Sequence { start }, Values::Integer(..)) => {
                return column.push_integer(start.wrapping_add_unsigned(row));
            }
            (Draw::Sequence { start }, _) => {
                return column.push_text(itoa::Buffer::new().format(start.wrapping_add_unsigned(row)).as_bytes());
            }
            (Draw::Recent { max_past_ms }, _) => {
                return column.push_millis(now_ms.saturating_sub(random.random_range(0..=*max_past_ms)));
            }
            (Draw::Boolean, Values::Boolean(values)) => values.push(random.random()),
            (Draw::Exact(range), Values::Integer(values, _)) => values.push(random.random_range(range.clone()) as i64),
            (Draw::Exact(range), Values::Decimal { unscaled, .. }) => unscaled.push(random.random_range(range.clone())),
            (Draw::Float { min, max }, Values::Float(values)) => values.push(between(*min, *max, random) as f32),
            (Draw::Float { min, max }, Values::Double(values)) => values.push(between(*min, *max, random)),
            (Draw::Bytes { length }, Values::Binary(_, bytes)) => _ = append_bytes(bytes, length, random),
            (Draw::Bytes { length }, Values::Text(_, bytes)) => {
                for byte in append_bytes(bytes, length, random) {
                    *byte = b"0123456789abcdef"[usize::from(*byte % 16)];
                }
            }
            (Draw::Collection { length, item }, Values::Collection(_, items)) => {
                (0..*length).try_for_each(|_| item.append(items, row, now_ms, random))?;
            }
            (Draw::Row(recipes), Values::Row(fields)) => {
                recipes.iter().zip(fields).try_for_each(|(recipe, field)| recipe.append(field, row, now_ms, random))?;
            }
            _ => return Err(Mismatch::Type),
        }
        column.close_value()
    }
}

fn exact_range(field: &RandomField, scale: i8, all: RangeInclusive<i128>) -> Result<Draw, String> {
    let parse = |text: &str| parse_decimal(text.as_bytes(), scale, Rounding::TowardZero);
    let (min, max) = bounds(field, *all.start(), *all.end(), |text| parse(text).filter(|value| all.contains(value)))?;
    Ok(Draw::Exact(min..=max))
}

fn float_range(field: &RandomField, greatest: f64) -> Result<Draw, String> {
    // Flink's default minimum is the least positive number, not the most negative.
    let (min, max) =
        bounds(field, 0.0, greatest, |text| text.parse().ok().filter(|value: &f64| value.abs() <= greatest))?;
    Ok(Draw::Float { min, max })
}

fn bounds<T: PartialOrd>(
    field: &RandomField,
    min: T,
    max: T,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<(T, T), String> {
    let bound = |name: &str, text: &Option<String>, default: T| match text {
        Some(text) => parse(text.trim()).ok_or_else(|| format!("{name} '{text}' is not a value of the column's type")),
        None => Ok(default),
    };
    let (min, max) = (bound("min", &field.min, min)?, bound("max", &field.max, max)?);
    if min <= max { Ok((min, max)) } else { Err("min is greater than max".into()) }
}

/// Weighs the ends, as their difference can overflow.
fn between(min: f64, max: f64, random: &mut impl RngExt) -> f64 {
    let share: f64 = random.random();
    (min * (1.0 - share) + max * share).clamp(min, max)
}

fn append_bytes<'a>(bytes: &'a mut Vec<u8>, length: &RangeInclusive<usize>, random: &mut impl RngExt) -> &'a mut [u8] {
    let start = bytes.len();
    bytes.resize(start + random.random_range(length.clone()), 0);
    random.fill(&mut bytes[start..]);
    &mut bytes[start..]
}
