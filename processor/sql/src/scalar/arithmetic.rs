//! `+`, `-`, `*`, `/` and `%`. Integers wrap around as Java's do, and a DECIMAL that overflows is NULL.

use arrow::datatypes::i256;
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{BinaryExpr, NegativeExpr};

use super::signature::unify;
use super::{Outcome, Value, cast, decimal, kernel, time};
use crate::types::{IntervalKind, SqlType};

const DIVISION_BY_ZERO: &str = "division by zero";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    fn operator(self) -> Operator {
        match self {
            Self::Add => Operator::Plus,
            Self::Subtract => Operator::Minus,
            Self::Multiply => Operator::Multiply,
            Self::Divide => Operator::Divide,
            Self::Remainder => Operator::Modulo,
        }
    }
}

pub(super) fn binary(arithmetic: Arithmetic, left: Value, right: Value) -> Outcome<Value> {
    use Arithmetic::*;
    use SqlType::{Interval, Null};
    match (arithmetic, &left.ty, &right.ty) {
        (_, Null, ty) | (_, ty, Null) if ty.is_numeric() => Value::null(ty),
        (_, a, b) if a.is_numeric() && b.is_numeric() => numeric(arithmetic, left, right),
        (Add, ty, Interval(_)) if ty.is_temporal() => time::shift(left, right),
        (Add, Interval(_), ty) if ty.is_temporal() => time::shift(right, left),
        (Subtract, ty, Interval(_)) if ty.is_temporal() => time::shift(left, negate(right)?),
        (Add | Subtract, a @ Interval(_), b @ Interval(_)) if a.common(b).is_some() => native(arithmetic, left, right),
        (Multiply, Interval(kind), ty) | (Multiply, ty, Interval(kind)) if ty.is_integer() => {
            Ok(multiply_interval(*kind, left, right))
        }
        (_, a, b) => Err(format!("`{}` does not apply to {a} and {b}", arithmetic.operator())),
    }
}

pub(super) fn multiply_interval(kind: IntervalKind, left: Value, right: Value) -> Value {
    let product = kernel::integers(SqlType::Interval(kind), vec![left, right], |row| {
        Ok(Some(row.int(0).checked_mul(row.int(1)).ok_or("an interval is out of range")?))
    });
    product.folded()
}

pub(super) fn negate(value: Value) -> Outcome<Value> {
    if !value.ty.is_numeric() && !matches!(value.ty, SqlType::Interval(_)) {
        return Err(format!("`-` does not apply to {}", value.ty));
    }
    if value.ty.is_integer() || matches!(value.ty, SqlType::Interval(_)) {
        return Ok(kernel::integers(value.ty.clone(), vec![value], |row| Ok(Some(row.int(0).wrapping_neg()))).folded());
    }
    Ok(Value::new(NegativeExpr::new(value.expr), value.ty))
}

fn numeric(arithmetic: Arithmetic, left: Value, right: Value) -> Outcome<Value> {
    let (Some(a), Some(b)) = (left.ty.digits(), right.ty.digits()) else { return native(arithmetic, left, right) };
    if left.ty.is_decimal() || right.ty.is_decimal() {
        let divisor = right.ty.clone();
        let result = exact(arithmetic, a, b, vec![left, right]);
        // A remainder of whole numbers has its divisor's type.
        return if arithmetic == Arithmetic::Remainder && a.1 + b.1 == 0 { cast(result, &divisor) } else { Ok(result) };
    }
    let nonzero = |divisor: i64| if divisor == 0 { Err(DIVISION_BY_ZERO) } else { Ok(divisor) };
    match arithmetic {
        Arithmetic::Divide => {
            let ty = if a > b { left.ty.clone() } else { right.ty.clone() };
            Ok(kernel::integers(ty, vec![left, right], move |row| {
                Ok(Some(row.int(0).wrapping_div(nonzero(row.int(1))?)))
            }))
        }
        Arithmetic::Remainder => Ok(kernel::integers(right.ty.clone(), vec![left, right], move |row| {
            Ok(Some(row.int(0).wrapping_rem(nonzero(row.int(1))?)))
        })),
        _ => native(arithmetic, left, right),
    }
}

fn native(arithmetic: Arithmetic, left: Value, right: Value) -> Outcome<Value> {
    let (ty, sides) = unify(vec![left, right])?;
    Ok(Value::new(BinaryExpr::new(sides[0].expr.clone(), arithmetic.operator(), sides[1].expr.clone()), ty))
}

fn exact(arithmetic: Arithmetic, (p1, s1): (u8, u8), (p2, s2): (u8, u8), sides: Vec<Value>) -> Value {
    let common_scale = s1.max(s2);
    let (whole, scale) = match arithmetic {
        Arithmetic::Add | Arithmetic::Subtract => ((p1 - s1).max(p2 - s2) + 1, common_scale),
        Arithmetic::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Arithmetic::Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
        Arithmetic::Remainder => ((p1 - s1).min(p2 - s2), common_scale),
    };
    let result @ (_, result_scale) = decimal::fit(whole + scale, scale);
    let aligned = move |a, b| Some((decimal::widen(a, common_scale - s1)?, decimal::widen(b, common_scale - s2)?));
    let compute = move |a: i128, b: i128| match arithmetic {
        Arithmetic::Multiply if result_scale == scale => a.checked_mul(b),
        Arithmetic::Multiply => decimal::rescale(i256::from_i128(a) * i256::from_i128(b), scale, result_scale),
        Arithmetic::Divide => decimal::divide(decimal::widen(a, result_scale + s2 - s1)?, i256::from_i128(b)),
        Arithmetic::Add => aligned(a, b).and_then(|(a, b)| decimal::rescale(a + b, scale, result_scale)),
        Arithmetic::Subtract => aligned(a, b).and_then(|(a, b)| decimal::rescale(a - b, scale, result_scale)),
        Arithmetic::Remainder => aligned(a, b).and_then(|(a, b)| decimal::rescale(a % b, scale, result_scale)),
    };
    kernel::decimals(result, sides, move |row| match (arithmetic, row.unscaled(1)) {
        (Arithmetic::Divide | Arithmetic::Remainder, 0) => Err(DIVISION_BY_ZERO.into()),
        (_, right) => Ok(compute(row.unscaled(0), right)),
    })
}
