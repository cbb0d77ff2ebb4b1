//! Our operations as they stand in DataFusion's logical plans: typed already, and opaque to its rewrites.
//!
//! DataFusion never runs these. Lowering replaces each with a physical expression or with an operator's call.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::{Result, internal_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TypeSignature, Volatility, create_udf, expr,
};
use trift_dataflow::AggregateFunction;

use crate::plan::Position;
use crate::scalar::Operation;
use crate::types::SqlType;

static ANY_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| {
    Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable)
});

/// Where a call was written. It takes no part in equality, so that a SELECT's expression matches its GROUP BY's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WrittenAt(pub(crate) Position);

impl PartialEq for WrittenAt {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for WrittenAt {}

impl Hash for WrittenAt {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The function through which DataFusion asks for one of the script's expressions.
pub(super) fn reference(name: &str) -> Arc<ScalarUDF> {
    let unbound = Arc::new(|_: &[ColumnarValue]| internal_err!("an expression is bound before it runs"));
    Arc::new(create_udf(name, Vec::new(), DataType::Null, Volatility::Immutable, unbound))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub(crate) operation: Operation,
    pub(crate) ty: SqlType,
    pub(crate) written_at: WrittenAt,
    /// A digest of the whole expression. DataFusion names a column by its expression's text, and makes that text again
    /// at every level, which would take quadratic time. The name never leaves the planner.
    name: String,
}

impl Call {
    pub(super) fn expr(operation: Operation, arguments: Vec<Expr>, ty: SqlType, position: Position) -> Expr {
        let mut digest = DefaultHasher::new();
        operation.hash(&mut digest);
        for argument in &arguments {
            match Self::of(argument) {
                Some((call, _)) => call.name.hash(&mut digest),
                None => argument.hash(&mut digest),
            }
        }
        let call = Self { operation, ty, written_at: WrittenAt(position), name: format!("call {:x}", digest.finish()) };
        Expr::ScalarFunction(expr::ScalarFunction::new_udf(Arc::new(ScalarUDF::new_from_impl(call)), arguments))
    }

    pub(crate) fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(function) = expr else { return None };
        Some((function.func.inner().downcast_ref()?, &function.args))
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.ty.planning_field("").data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(self.ty.planning_field(&self.name)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a call is lowered before it runs")
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct AggregateCall {
    pub(crate) function: AggregateFunction,
    pub(crate) ty: SqlType,
    pub(crate) written_at: WrittenAt,
    name: String,
}

impl AggregateCall {
    pub(super) fn expr(
        function: AggregateFunction,
        argument: Option<Expr>,
        filter: Option<Expr>,
        ty: SqlType,
        position: Position,
    ) -> Expr {
        let call = Self { function, ty, written_at: WrittenAt(position), name: format!("{function:?}").to_uppercase() };
        let (udf, arguments) = (Arc::new(AggregateUDF::new_from_impl(call)), argument.into_iter().collect());
        Expr::AggregateFunction(expr::AggregateFunction::new_udf(
            udf,
            arguments,
            false,
            filter.map(Box::new),
            Vec::new(),
            None,
        ))
    }

    /// The call, its argument and its filter.
    pub(crate) fn of(expr: &Expr) -> Option<(&Self, Option<&Expr>, Option<&Expr>)> {
        let Expr::AggregateFunction(expr::AggregateFunction { func, params }) = expr else { return None };
        Some((func.inner().downcast_ref()?, params.args.first(), params.filter.as_deref()))
    }
}

impl AggregateUDFImpl for AggregateCall {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.ty.arrow())
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(Arc::new(self.ty.planning_field(&self.name)))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("an aggregate is lowered before it runs")
    }
}
