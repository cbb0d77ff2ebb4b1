//! Rust functions that SQL calls.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use trift_dataflow::code::{Accumulation, Accumulator, Code, Function};
use trift_dataflow::{RowDecoder, encode_rows};

use crate::aggregate::Aggregator;
use crate::chain::MAX_VALUES_OF_A_RECORD;
use crate::guard::guarded;
use crate::job::Job;
use crate::types::{
    Data, Layout, Misfit, check_size, pack, pack_failure, quoted, unpack, write_list, write_null, write_text,
};

const MAX_STATE_BYTES: usize = 1 << 20;

impl Job {
    /// Lets SQL call `function`: that of this program's jobs, and what is deployed to its nodes.
    ///
    /// A tuple is several arguments. If one is NULL and no `Option`, the result is NULL without a call. A panic makes
    /// a dead letter of the row.
    ///
    /// ```
    /// # use trift_api::*;
    /// let job = Job::new("masks");
    /// job.scalar_function("mask", |(text, kept): (String, i32)| text.chars().take(kept as usize).collect::<String>() + "*");
    /// job.source::<String>(Connector::topic("names")).to_table("names");
    /// job.sql("CREATE MATERIALIZED VIEW masked AS SELECT mask(`value`, 2) AS name FROM names");
    ///
    /// let mut driver = TestDriver::new(&job)?;
    /// driver.send("names", ["secret".to_owned()])?;
    /// assert_eq!(driver.view::<String>("masked")?, ["se*"]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scalar_function<A: Data, R: Data>(
        &self,
        name: &str,
        function: impl Fn(A) -> R + Send + Sync + 'static,
    ) -> &Self {
        self.declare::<A>("", name, &Layout::<R>::new().whole().0, scalar(function))
    }

    /// The same for a function that gives rows, for `LATERAL TABLE(name(...))`. A struct or a tuple is several columns.
    pub fn table_function<A: Data, I>(&self, name: &str, function: impl Fn(A) -> I + Send + Sync + 'static) -> &Self
    where
        I: IntoIterator<Item: Data>,
    {
        let results = Layout::<I::Item>::new();
        let (declared, ty) = results.whole();
        let code = RowByRow::new(DataType::List(Arc::new(Field::new("item", ty, true))), move |arguments, row| {
            write_list(function(arguments).into_iter().enumerate(), row, |(place, value), row| {
                if place == MAX_VALUES_OF_A_RECORD {
                    return Err(format!("it gives more than {MAX_VALUES_OF_A_RECORD} rows"));
                }
                results.write_whole(&value, row)?;
                check_size("its result", row)
            })
        });
        self.declare::<A>("", name, &format!("TABLE OF {declared}"), Code::Function(Arc::new(code)))
    }

    /// The same for `GROUP BY`, with or without a window. It gives NULL for no rows.
    pub fn aggregate_function<A: Aggregator<Input: Data>>(&self, name: &str) -> &Self {
        let code = Accumulating::new(A::of, A::merge, |(state,): (Vec<u8>,)| Ok(unpack::<A>(&state)?.result()));
        let declared = Layout::<A::Output>::new().whole().0;
        self.declare::<A::Input>("AGGREGATE ", name, &declared, Code::Aggregate(Box::leak(Box::new(code))))
    }

    fn declare<A: Data>(&self, kind: &str, name: &str, result: &str, code: Code) -> &Self {
        let parameters = Layout::<A>::new().columns("").into_iter().map(|(_, ty)| ty).collect::<Vec<_>>().join(", ");
        self.add_function(
            format!("CREATE {kind}FUNCTION {}({parameters}) RETURNS {result} LANGUAGE RUST", quoted(name)),
            code,
        );
        self
    }
}

pub(crate) fn scalar<A: Data, R: Data>(function: impl Fn(A) -> R + Send + Sync + 'static) -> Code {
    Code::Function(Arc::new(RowByRow::giving(move |arguments| Ok(function(arguments)))))
}

/// From encoded arguments to an encoded result.
type Call = dyn Fn(&[u8], &mut Vec<u8>) -> Result<(), String> + Send + Sync;

struct RowByRow {
    result: DataType,
    call: Box<Call>,
}

impl RowByRow {
    fn giving<A: Data, R: Data>(call: impl Fn(A) -> Result<R, String> + Send + Sync + 'static) -> Self {
        let results = Layout::<R>::new();
        Self::new(results.whole().1, move |arguments, row| Ok(results.write_whole(&call(arguments)?, row)?))
    }

    fn new<A: Data>(
        result: DataType,
        call: impl Fn(A, &mut Vec<u8>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        let parameters = Layout::<A>::new();
        let call = move |arguments: &[u8], row: &mut Vec<u8>| match parameters.read(arguments) {
            Err(Misfit::Null) => {
                write_null(row);
                Ok(())
            }
            read => call(read?, row).and_then(|()| check_size("its result", row)),
        };
        Self { result, call: Box::new(call) }
    }
}

impl Function for RowByRow {
    fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef, String> {
        let call_all = || {
            let (encoded, mut results, mut row) =
                (encode_rows(arguments, rows)?, RowDecoder::new([&self.result])?, Vec::new());
            for arguments in encoded.iter().flatten() {
                row.clear();
                if let Err(reason) = guarded(|| (self.call)(arguments, &mut row))? {
                    return Ok(Err(reason));
                }
                results.push(&row)?;
            }
            Ok(Ok(results.finish()?.remove(0)))
        };
        call_all().map_err(|error: trift_dataflow::Error| error.to_string())?
    }
}

pub(crate) struct Accumulating<A> {
    lift: RowByRow,
    merge: fn(&mut A, A),
    finish: RowByRow,
}

impl<A: Data> Accumulating<A> {
    /// The first of what `finish` takes is a packed state.
    pub(crate) fn new<I: Data, F: Data, R: Data>(
        of: fn(I) -> A,
        merge: fn(&mut A, A),
        finish: fn(F) -> Result<R, String>,
    ) -> Self {
        let lift = RowByRow::new(DataType::Binary, move |arguments, row| {
            let mut state = Vec::new();
            pack(&of(arguments), &mut state).map(|()| write_text(&state, row))
        });
        Self { lift, merge, finish: RowByRow::giving(finish) }
    }
}

impl<A> fmt::Debug for Accumulating<A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an aggregate in Rust")
    }
}

impl<A: Data> Accumulation for Accumulating<A> {
    fn lift(&self) -> &dyn Function {
        &self.lift
    }

    fn open(&self, state: &[u8]) -> Box<dyn Accumulator> {
        Box::new(Summary(contained(|| unpack::<A>(state)).map_err(|_| state.into()), self.merge))
    }

    fn finish(&self) -> &dyn Function {
        &self.finish
    }
}

/// Or bytes that are no `A`, with which the group's result fails from then on.
struct Summary<A>(Result<A, Vec<u8>>, fn(&mut A, A));

/// It shares a stored row with the statement's other aggregates.
fn check_state_size(state: &[u8]) -> Result<(), String> {
    match state.len() {
        ..=MAX_STATE_BYTES => Ok(()),
        len => Err(format!("its state has {len} bytes, over the limit of {MAX_STATE_BYTES}")),
    }
}

fn contained<T>(call: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    guarded(call).map_err(|error| error.to_string())?
}

impl<A: Data> Accumulator for Summary<A> {
    fn merge(&mut self, state: &[u8]) {
        if let Ok(own) = &mut self.0
            && let Err(reason) = contained(|| unpack(state).map(|other| self.1(own, other)))
        {
            self.0 = Err(pack_failure(&reason));
        }
    }

    fn state(&self) -> Vec<u8> {
        let mut state = Vec::new();
        match &self.0 {
            Ok(own) => contained(|| pack(own, &mut state).and_then(|()| check_state_size(&state)))
                .map_or_else(|reason| pack_failure(&reason), |()| state),
            Err(failure) => failure.clone(),
        }
    }
}
