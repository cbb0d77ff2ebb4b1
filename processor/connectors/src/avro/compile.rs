//! Matches a writer's schema with a table's columns, once for all the records that have it.

use arrow::datatypes::{self as arrow_types, DataType};

use super::schema::{Content, Record, Type, TypeId, Types};
use super::steps::{Fields, Member, Step};
use super::wire::write_constant;
use crate::column::{excerpt, type_name};
use crate::epoch::{EpochUnit, Semantic};

/// Unions of records that name each other could make a plan of exponential size.
pub(super) const MAX_STEPS: usize = 200_000;

/// A column that is read, under its name in the record.
pub(super) struct Target {
    pub(super) column: usize,
    pub(super) name: String,
    pub(super) data_type: DataType,
}

/// Fails only for a plan that is too large. `declared` is always the same place in the table's `schema` option.
pub(super) struct Compiler<'a> {
    pub(super) types: &'a Types,
    pub(super) steps: usize,
    /// Of a number that does not say.
    pub(super) assumed_unit: Option<EpochUnit>,
}

type Result<T> = std::result::Result<T, String>;

impl Compiler<'_> {
    pub(super) fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(format!("reading it takes a plan of over {MAX_STEPS} steps")) } else { Ok(()) }
    }

    /// The step for each branch of a union, or for the type itself.
    fn branches(&mut self, ty: TypeId, mut of: impl FnMut(&mut Self, TypeId) -> Result<Step>) -> Result<Step> {
        let types = self.types;
        let mut step = |branch| {
            self.spend(1)?;
            if matches!(types[branch], Type::Null) { Ok(Step::Null) } else { of(self, branch) }
        };
        match &types[ty] {
            Type::Union(branches) => branches.iter().copied().map(step).collect::<Result<_>>().map(Step::Union),
            _ => step(ty),
        }
    }

    /// A step for [`super::cursor::Cursor::read_row`]. `columns` are all that the table has there, read or not.
    pub(super) fn row(
        &mut self,
        ty: TypeId,
        declared: Option<TypeId>,
        targets: &[Target],
        columns: &arrow_types::Fields,
    ) -> Result<Step> {
        let types = self.types;
        let declared = declared.and_then(|declared| types.record(declared));
        self.branches(ty, |compiler, ty| {
            let Type::Record(record) = &types[ty] else {
                return Ok(Step::Misfit(format!("expected a record, found an Avro {}", types[ty].name())));
            };
            compiler.spend(columns.len())?;
            let lacks = |column: &arrow_types::Field| place_of(column.name(), record, declared).is_none();
            let is_needed = |column: &arrow_types::Field| {
                let has_default = declared.and_then(|it| it.field(column.name())?.default.as_ref()).is_some();
                !column.is_nullable() && !has_default && targets.iter().any(|target| target.name == *column.name())
            };
            if !columns.is_empty() && columns.iter().all(|column| lacks(column)) {
                let names: Vec<_> = record.fields.iter().take(20).map(|field| field.name.as_str()).collect();
                let names = excerpt(names.join(", ").as_bytes());
                return Ok(Step::Misfit(format!("no column of the table has the name of one of its fields ({names})")));
            }
            if let Some(column) = columns.iter().find(|column| lacks(column) && is_needed(column)) {
                return Ok(Step::Misfit(format!("it has no field `{}`, and that column is NOT NULL", column.name())));
            }
            compiler.fields(record, declared, targets).map(Step::Row)
        })
    }

    /// The same for a schema that is no record, as a key's often is not, and a table that has one column for it.
    pub(super) fn lone_value(&mut self, ty: TypeId, target: Option<&Target>) -> Result<Step> {
        let member = target.map_or(Ok(Member::Skip(ty)), |target| self.member(ty, None, target))?;
        Ok(Step::Row(Fields { members: vec![member], absent: Vec::new() }))
    }

    fn member(&mut self, ty: TypeId, declared: Option<TypeId>, target: &Target) -> Result<Member> {
        let step = self.value(ty, declared, &target.data_type)?;
        Ok(Member::Read { column: target.column, name: target.name.clone(), step })
    }

    fn fields(&mut self, record: &Record, declared: Option<&Record>, targets: &[Target]) -> Result<Fields> {
        self.spend(record.fields.len() + targets.len())?;
        let members = record.fields.iter().map(|field| Member::Skip(field.ty)).collect();
        let mut fields = Fields { members, absent: Vec::new() };
        for target in targets {
            let own = declared.and_then(|declared| declared.field(&target.name));
            let place = place_of(&target.name, record, declared);
            if let Some(place) = place.filter(|&place| matches!(fields.members[place], Member::Skip(_))) {
                fields.members[place] = self.member(record.fields[place].ty, own.map(|own| own.ty), target)?;
                continue;
            }
            let mut bytes = Vec::new();
            let step = match own.and_then(|own| Some((own.ty, own.default.as_ref()?))) {
                Some((ty, default)) => match write_constant(self.types, ty, default, &mut bytes) {
                    Some(()) => self.value(ty, None, &target.data_type)?,
                    None => Step::Misfit(format!("the default of `{}` is not of its type", target.name)),
                },
                None => Step::Null,
            };
            self.spend(bytes.len() / size_of::<Step>())?;
            fields.absent.push((target.column, bytes, step));
        }
        Ok(fields)
    }

    pub(super) fn value(&mut self, ty: TypeId, declared: Option<TypeId>, to: &DataType) -> Result<Step> {
        let types = self.types;
        let declared = declared.and_then(|declared| types.without_null(declared));
        self.branches(ty, |compiler, ty| {
            let inner = match declared {
                Some(Type::Array(inner) | Type::Map(inner)) => Some(*inner),
                _ => None,
            };
            Ok(match (&types[ty], to, map_values(to)) {
                (Type::Array(item), DataType::List(to), _) => {
                    Step::Array(Box::new(compiler.value(*item, inner, to.data_type())?))
                }
                (Type::Map(item), _, Some(to)) => Step::Map(Box::new(compiler.value(*item, inner, to)?)),
                (Type::Record(record), DataType::Struct(fields), _) => {
                    let targets = fields.iter().enumerate().map(|(column, field)| Target {
                        column,
                        name: field.name().clone(),
                        data_type: field.data_type().clone(),
                    });
                    let declared = if let Some(Type::Record(declared)) = declared { Some(declared) } else { None };
                    Step::Row(compiler.fields(record, declared, &targets.collect::<Vec<_>>())?)
                }
                (found, ..) => compiler.single(ty, declared, to).unwrap_or_else(|| {
                    Step::Misfit(format!("expected {}, found an Avro {}", type_name(to), found.name()))
                }),
            })
        })
    }

    /// A record as a MAP of STRING, where a field that has no plain text is NULL.
    pub(super) fn properties(&mut self, ty: TypeId, to: &DataType) -> Result<Step> {
        let types = self.types;
        self.branches(ty, |compiler, ty| {
            let Type::Record(record) = &types[ty] else { return compiler.value(ty, None, to) };
            let members = record.fields.iter().map(|field| {
                compiler.spend(field.name.len() / size_of::<Step>())?;
                let text = |it: &mut Self, ty| Ok(it.single(ty, None, &DataType::Utf8).unwrap_or(Step::Skip(ty)));
                Ok((field.name.clone(), compiler.branches(field.ty, text)?))
            });
            members.collect::<Result<_>>().map(Step::Properties)
        })
    }

    fn single(&self, ty: TypeId, declared: Option<&Type>, to: &DataType) -> Option<Step> {
        use DataType::*;
        let is_number = matches!(to, Float32 | Float64 | Decimal128(..));
        let is_temporal = matches!(to, Date32 | Time32(_) | Timestamp(..));
        Some(match (&self.types[ty], to) {
            (Type::Boolean, Boolean | Utf8) => Step::Boolean,
            (Type::Integer { .. }, Int8 | Int16 | Int32 | Int64) => Step::Integer,
            (Type::Integer { meaning: None, .. }, _) if is_number || *to == Utf8 => Step::Integer,
            (Type::Integer { meaning, .. }, _) if is_temporal => {
                let declared = if let Some(Type::Integer { meaning, .. }) = declared { *meaning } else { None };
                match meaning.or(declared) {
                    Some(meaning) => Step::Epoch(Some(unit_for(meaning, to)?)),
                    None => Step::Epoch(self.assumed_unit),
                }
            }
            (Type::Float, Float32 | Float64 | Utf8) => Step::Float,
            (Type::Double, Float64 | Utf8) => Step::Double,
            (Type::String { .. }, Utf8) => Step::Text(None),
            (Type::String { .. }, Binary) => Step::Binary(None),
            (Type::String { ends_in_z }, Decimal128(..) | Date32 | Time32(_) | Timestamp(..)) => {
                Step::Spelled { ends_in_z: *ends_in_z }
            }
            (Type::Enum(_), Utf8) => Step::Symbol(ty),
            (Type::Record(Record { is_decimal: true, .. }), _) if is_number => Step::VariableScaleDecimal,
            (&Type::Bytes { size, .. }, Binary) => Step::Binary(size),
            (&Type::Bytes { size, content }, _) => match (content, declared) {
                (Content::Decimal { scale, .. }, _)
                | (Content::Plain, Some(&Type::Bytes { content: Content::Decimal { scale, .. }, .. }))
                    if is_number =>
                {
                    Step::Decimal { size, scale }
                }
                (Content::BigDecimal, _) if is_number => Step::BigDecimal,
                (Content::Uuid, _) if *to == Utf8 => Step::Uuid,
                (Content::Plain, _) if *to == Utf8 => Step::Text(size),
                _ => return None,
            },
            _ => return None,
        })
    }
}

/// The unit of a number with this meaning, if a column of the type can hold it.
pub(super) fn unit_for(meaning: Semantic, data_type: &DataType) -> Option<EpochUnit> {
    match (meaning, data_type) {
        (Semantic::SinceEpoch(unit), DataType::Date32 | DataType::Timestamp(..))
        | (Semantic::SinceMidnight(unit), DataType::Time32(_)) => Some(unit),
        _ => None,
    }
}

/// Of a MAP whose keys are STRING, as Avro's are.
pub(super) fn map_values(data_type: &DataType) -> Option<&DataType> {
    let DataType::Map(entry, _) = data_type else { return None };
    let DataType::Struct(parts) = entry.data_type() else { return None };
    (*parts[0].data_type() == DataType::Utf8).then(|| parts[1].data_type())
}

/// The writer's field of this name, or of a former name that the `schema` option gives it.
fn place_of(name: &str, record: &Record, declared: Option<&Record>) -> Option<usize> {
    let by_alias = || {
        let declared = declared?;
        let mut aliases = declared.field(name)?.aliases.iter();
        aliases.find_map(|alias| record.places.get(alias).filter(|_| declared.field(alias).is_none()))
    };
    record.places.get(name).or_else(by_alias).copied()
}
