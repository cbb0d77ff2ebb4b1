//! Functions and operators in Rust. A script declares them, so it plans the same with or without their code.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use trift_dataflow::code::{Code, Slot};

use crate::built_in::BuiltIn;
use crate::error::{Notices, Result};
use crate::plan::{Plan, Position};
use crate::syntax;
use crate::types::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FunctionKind {
    Scalar,
    /// It gives an array, which is unnested.
    Table,
    Aggregate,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Signature {
    /// In upper case.
    pub(crate) name: String,
    pub(crate) kind: FunctionKind,
    pub(crate) parameters: Vec<SqlType>,
    pub(crate) result: SqlType,
}

/// A `CREATE FUNCTION`. Two with the same signature count as equal.
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) signature: Signature,
    pub(crate) position: Position,
    pub(crate) slot: Slot,
    pub(crate) built_in: Option<BuiltIn>,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.signature == other.signature
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.signature.hash(state);
    }
}

/// The code that a plan cannot run without.
#[derive(Debug, Default)]
pub struct Needs {
    pub(crate) functions: Vec<Arc<Function>>,
    /// Each with its name.
    pub(crate) operators: Vec<(String, Position, Slot)>,
    pub(crate) has_iterating_operator: bool,
    pub(crate) algorithms: Vec<(BuiltIn, Slot)>,
}

/// The Rust code that a program has.
#[derive(Clone, Default)]
pub struct Library {
    /// By name, each with its declaration.
    functions: BTreeMap<String, (Signature, String, Code)>,
    /// By the canonical text of their script. An operator's name alone could mean something else in another build.
    operators: BTreeMap<String, BTreeMap<String, Code>>,
    built_ins: Option<fn(&BuiltIn) -> Code>,
}

impl std::fmt::Debug for Library {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.functions.keys()).finish()
    }
}

impl Library {
    pub fn with_built_ins(code_of: fn(&BuiltIn) -> Code) -> Self {
        Self { built_ins: Some(code_of), ..Self::default() }
    }

    /// `declaration` is a `CREATE FUNCTION`.
    pub fn add_function(&mut self, declaration: &str, code: Code) -> Result<()> {
        for function in syntax::parse(declaration, &mut Notices::default())?.functions {
            let signature = function.signature.clone();
            if self.functions.get(&signature.name).is_some_and(|(known, ..)| *known != signature) {
                return Err(function.position.error(format!("two functions are named {}", signature.name)));
            }
            self.functions.insert(signature.name.clone(), (signature, declaration.into(), code.clone()));
        }
        Ok(())
    }

    /// The operators of a script that is complete.
    pub fn add_operators(&mut self, script: &str, operators: BTreeMap<String, Code>) -> Result<()> {
        self.operators.insert(syntax::parse(script, &mut Notices::default())?.canonical_text, operators);
        Ok(())
    }

    /// The script with a declaration of each function that it calls. They come last, so that no line moves.
    pub fn complete(&self, script: &str) -> String {
        let called = if self.functions.is_empty() { Default::default() } else { syntax::undeclared_calls(script) };
        let declarations = called.iter().filter_map(|name| self.functions.get(name));
        declarations.fold(script.into(), |script, (_, declaration, _)| format!("{script}\n;{declaration}"))
    }

    /// Gives the plan its code, or names what is missing.
    pub fn bind(&self, plan: &Plan) -> Result<()> {
        let called = plan.needs.functions.iter().filter_map(|it| Some((it.built_in.as_ref()?, &it.slot)));
        for (built_in, slot) in called.chain(plan.needs.algorithms.iter().map(|(built_in, slot)| (built_in, slot))) {
            self.built_ins.inspect(|code_of| slot.fill(code_of(built_in)));
        }
        for function in plan.needs.functions.iter().filter(|function| function.built_in.is_none()) {
            let (name, refuse) = (&function.signature.name, |problem| Err(function.position.error(problem)));
            match self.functions.get(name) {
                Some((signature, _, code)) if *signature == function.signature => function.slot.fill(code.clone()),
                Some((_, declaration, _)) => return refuse(format!("this program has another {name}: {declaration}")),
                None => return refuse(format!("this program has no Rust function {name}")),
            }
        }
        // A query adds statements to its job's script.
        let is_within = |script: &str| {
            plan.canonical_text.strip_prefix(script).is_some_and(|rest| rest.is_empty() || rest.starts_with(" ;"))
        };
        let operators =
            self.operators.iter().rev().find(|(script, _)| is_within(script)).map(|(_, operators)| operators);
        for (name, position, slot) in &plan.needs.operators {
            let lacking = "only the build that made this script has the Rust code of its operators";
            slot.fill(operators.and_then(|all| all.get(name)).ok_or_else(|| position.error(lacking))?.clone());
        }
        Ok(())
    }
}
