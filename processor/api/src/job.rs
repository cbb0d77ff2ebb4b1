//! A job while it is being put together, and the script that comes of it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use trift_dataflow::code::Code;
use trift_sql::{Library, SqlError};

use crate::chain::{self, Feed};
use crate::connector::Connector;
use crate::stream::{Change, Stream};
use crate::types::{Column, Data, Layout, declared, quoted};
use crate::{built_in, guard};

/// Why a job cannot run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("job `{job}`: {problem}")]
pub struct Error {
    job: String,
    problem: String,
}

impl Error {
    pub(crate) fn new(job: &str, problem: impl ToString) -> Self {
        Self { job: job.into(), problem: problem.to_string() }
    }

    /// Nobody has the script before them, so it shows the line.
    pub(crate) fn in_script(job: &str, script: &str, error: &SqlError) -> Self {
        let line = script.lines().nth(error.position.line.saturating_sub(1) as usize).unwrap_or_default();
        // A table's options may hold a secret.
        let line = line.split(" WITH (").next().unwrap_or_default();
        Self::new(job, format_args!("{}, in: {}", error.message, line.trim()))
    }
}

/// Sources, steps and outputs that are deployed together, and commit together.
///
/// ```
/// # use trift_api::*;
/// let job = Job::new("word_count");
/// job.source(Connector::topic("lines"))
///     .flat_map(|line: String| line.split_whitespace().map(String::from).collect::<Vec<_>>())
///     .key_by(|word| word.clone())
///     .count()
///     .view("counts");
///
/// let mut driver = TestDriver::new(&job)?;
/// driver.send("lines", ["to be or not to be".to_owned()])?;
/// assert_eq!(driver.view::<(String, u64)>("counts")?[0], ("be".to_owned(), 2));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Job(Rc<RefCell<Draft>>);

#[derive(Default)]
struct Draft {
    name: String,
    statements: Vec<String>,
    names: BTreeSet<String>,
    /// The name of each source's definition.
    sources: BTreeMap<String, String>,
    operators: BTreeMap<String, Code>,
    functions: Vec<(String, Code)>,
    /// The first mistake. It is kept for the end, so that calls can be chained.
    problem: Option<String>,
}

/// What a `CREATE OPERATOR` says besides its input.
pub(crate) struct Definition {
    pub(crate) columns: Vec<Column>,
    pub(crate) options: Vec<(&'static str, String)>,
    pub(crate) code: Code,
}

pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(crate) fn with_clause<K: AsRef<str>>(options: &[(K, String)]) -> String {
    let options = options.iter().map(|(key, value)| format!("{} = {}", literal(key.as_ref()), literal(value)));
    format!("WITH ({})", options.collect::<Vec<_>>().join(", "))
}

impl Job {
    /// The name is that of its REST routes and its topics.
    pub fn new(name: &str) -> Self {
        guard::silence_guarded_panics();
        Self(Rc::new(RefCell::new(Draft { name: name.into(), ..Draft::default() })))
    }

    /// As SQL's `SET`, for such keys as `trift.shards`.
    pub fn set(&self, key: &str, value: &str) -> &Self {
        self.sql(&format!("SET {} = {}", literal(key), literal(value)))
    }

    /// Adds SQL statements. They see the tables that streams have become so far, and the job's functions.
    pub fn sql(&self, statements: &str) -> &Self {
        self.0.borrow_mut().statements.push(statements.trim().into());
        self
    }

    /// The records of a topic or of files. One that does not fit `T` is a dead letter.
    pub fn source<T: Data>(&self, connector: Connector) -> Stream<T> {
        let layout = Layout::<T>::new();
        let (table, time) = connector.source_table(&layout).unwrap_or_else(|problem| {
            self.fail(problem);
            Default::default()
        });
        // A source's positions go by its name, which a second use of it must not take away.
        let known = self.0.borrow().sources.get(&table).cloned();
        let name = known.unwrap_or_else(|| {
            let name = self.fresh_name(&format!("source {}", connector.name()));
            self.sql(&format!("CREATE TABLE {} {table}", quoted(&name)));
            self.0.borrow_mut().sources.insert(table, name.clone());
            name
        });
        Stream::new(self, Feed::of(&name, time), chain::typed(layout))
    }

    /// The rows of a `SELECT` that only appends. A struct takes its fields by name, and a tuple by position.
    pub fn query<T: Data>(&self, select: &str) -> Stream<T> {
        Stream::new(self, Feed::query(select, None), chain::typed(Layout::new()))
    }

    /// As [`query`](Self::query), with the column `time`, which has a watermark, as the event time.
    pub fn timed_query<T: Data>(&self, select: &str, time: &str) -> Stream<T> {
        Stream::new(self, Feed::query(select, Some(time.into())), chain::typed(Layout::new()))
    }

    /// The insertions and retractions of any `SELECT`.
    pub fn changes<T: Data>(&self, select: &str) -> Stream<Change<T>> {
        Stream::new(self, Feed { has_changes: true, ..Feed::query(select, None) }, chain::changes(Layout::new()))
    }

    pub(crate) fn name(&self) -> String {
        self.0.borrow().name.clone()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn fail(&self, problem: impl Into<String>) {
        self.0.borrow_mut().problem.get_or_insert(problem.into());
    }

    /// `stem`, or if that is taken, the same with a number.
    pub(crate) fn fresh_name(&self, stem: &str) -> String {
        let mut variants = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem} #{number}")));
        variants.find(|name| self.0.borrow_mut().names.insert(name.clone())).unwrap_or_default()
    }

    pub(crate) fn add_function(&self, declaration: String, code: Code) {
        self.0.borrow_mut().functions.push((declaration, code));
    }

    pub(crate) fn add_operator(&self, name: &str, input: &Feed, Definition { columns, mut options, code }: Definition) {
        if columns.is_empty() {
            self.fail(format!("the values of `{name}` have no fields"));
        }
        options.extend(input.time.clone().map(|time| ("input-time", time)));
        options.extend(input.has_changes.then(|| ("input", "changes".into())));
        options.push(("job", self.name()));
        let (columns, options) = (declared(&columns), with_clause(&options));
        self.sql(&format!("CREATE OPERATOR {} ({columns}) {options} AS {}", quoted(name), input.select));
        self.0.borrow_mut().operators.insert(name.into(), code);
    }
}

/// Jobs as a node takes them: their scripts, and their code.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Program {
    /// Names and scripts. A job that only has functions is not among them.
    pub jobs: Vec<(String, String)>,
    pub library: Library,
}

impl Program {
    pub fn new(jobs: &[Job]) -> Result<Self, Error> {
        let mut program = Self { jobs: Vec::new(), library: Library::with_built_ins(built_in::code_of) };
        let drafts = Vec::from_iter(jobs.iter().map(|job| job.0.borrow()));
        for draft in &drafts {
            draft.problem.as_ref().map_or(Ok(()), |problem| Err(Error::new(&draft.name, problem)))?;
            for (declaration, code) in &draft.functions {
                let added = program.library.add_function(declaration, code.clone());
                added.map_err(|error| Error::in_script(&draft.name, declaration, &error))?;
            }
        }
        for draft in drafts.iter().filter(|draft| !draft.statements.is_empty()) {
            // A statement may end in a comment.
            let script = program.library.complete(&draft.statements.join("\n;"));
            let added = program.library.add_operators(&script, draft.operators.clone());
            added.map_err(|error| Error::in_script(&draft.name, &script, &error))?;
            program.jobs.push((draft.name.clone(), script));
        }
        Ok(program)
    }

    /// An error of planning, if it is in one of these jobs.
    pub fn explain(&self, job: &str, error: &SqlError) -> Option<Error> {
        self.jobs.iter().find(|(name, _)| name == job).map(|(_, script)| Error::in_script(job, script, error))
    }
}
