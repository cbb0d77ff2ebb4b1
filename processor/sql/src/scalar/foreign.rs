//! Calls of functions in Rust. None is folded, as a plan is made without their code.

use std::sync::Arc;

use datafusion_common::DataFusionError;
use trift_dataflow::code::{self, Code};

use super::kernel::{self, Mark};
use super::{Outcome, Value, cast};
use crate::code::Function;
use crate::types::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Whole,
    /// An aggregate's way from a row to a state, and from the merged states to its result.
    Lift,
    Finish,
}

impl Stage {
    fn of(self, code: &Code) -> Option<&dyn code::Function> {
        match (self, code) {
            (Self::Whole, Code::Function(function)) => Some(&**function),
            (Self::Lift, Code::Aggregate(aggregate)) => Some(aggregate.lift()),
            (Self::Finish, Code::Aggregate(aggregate)) => Some(aggregate.finish()),
            _ => None,
        }
    }
}

pub(super) fn call(function: &Arc<Function>, stage: Stage, arguments: Vec<Value>) -> Outcome<Value> {
    let names = function.built_in.as_ref().map(|_| SqlType::Array(Box::new(SqlType::String)));
    let (signature, state) = (&function.signature, Vec::from_iter([SqlType::Bytes].into_iter().chain(names)));
    let parameters = if stage == Stage::Finish { &state } else { &signature.parameters };
    let fits = |(given, wanted): (&Value, &SqlType)| given.ty.assigns_to(wanted);
    if arguments.len() != parameters.len() || !arguments.iter().zip(parameters).all(fits) {
        let listed = |types: Vec<&SqlType>| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let (wanted, given) =
            (listed(parameters.iter().collect()), listed(arguments.iter().map(|it| &it.ty).collect()));
        return Err(format!("{} takes ({wanted}), not ({given})", signature.name));
    }
    let arguments = arguments.into_iter().zip(parameters).map(|(given, wanted)| cast(given, wanted));
    let (ty, function) =
        (if stage == Stage::Lift { SqlType::Bytes } else { signature.result.clone() }, function.clone());
    let value = kernel::lazy(ty, arguments.collect::<Outcome<_>>()?, move |arguments, batch| {
        let columns = arguments.iter().map(|argument| kernel::column_of(argument.evaluate(batch)?, batch.num_rows()));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let code = function.slot.code(|code| stage.of(code)).map_err(|error| error.to_string());
        let called = code.and_then(|code| code.call(&columns, batch.num_rows()));
        called.map_err(|problem| DataFusionError::Execution(format!("{}: {problem}", function.signature.name)))
    });
    Ok(kernel::marked(Mark::Foreign, value))
}
