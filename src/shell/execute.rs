//! What each statement does.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use trift_client::{Deployment, JobCommand, Rest};
use trift_local::escape;
use trift_sql::{Draft, suggestion};

use super::session::{Composed, Session, leading_position};
use super::statements::{Statement, Token, split};
use crate::admin::Output;
use crate::results::{self, Printer, Shape, Terminal};
use crate::script::Script;

const HELP: &str = "\
CREATE TABLE …;  CREATE VIEW …;  Define one for this session. DROP TABLE and DROP VIEW undo that.
SET 'key' = 'value';  RESET;     Change the settings of later statements.
SELECT …;                        Show the result as it changes, until q or Ctrl-C.
INSERT INTO …;                   Deploy a job named after the table, or by SET 'pipeline.name'.
CREATE MATERIALIZED VIEW …;      Deploy a job named after the view.
USE JOB name;  USE NO JOB;       Use a deployed job's tables and views. New outputs are then added to it.
SHOW TABLES;  SHOW VIEWS;        List what is defined.
SHOW JOBS;  DROP JOB name;       List the deployed jobs, or delete one with its state.
DESCRIBE name;                   List the columns of a table or a view.
EXPLAIN SELECT …;                Show the operators that would run.
HELP  QUIT                       These two need no `;`.
";

/// A processor sends a query's columns at once.
const COLUMNS_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Shell {
    rest: Rest,
    output: Output,
    session: Session,
    /// From `pipeline.name`, for the next job.
    next_name: Option<String>,
}

impl Shell {
    pub(super) fn new(rest: Rest, output: Output) -> Self {
        Self { rest, output, session: Session::default(), next_name: None }
    }

    pub(super) fn job(&self) -> Option<&str> {
        self.session.job()
    }

    /// Stops at the first error, and breaks at a `QUIT`.
    pub(super) fn run(&mut self, script: Script, mut terminal: Option<&mut Terminal>) -> Result<ControlFlow<()>> {
        for statement in split(script).0 {
            if statement.is("QUIT") || statement.is("EXIT") {
                return Ok(ControlFlow::Break(()));
            }
            self.execute(statement, terminal.as_deref_mut())?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn execute(&mut self, statement: Statement, terminal: Option<&mut Terminal>) -> Result<()> {
        if statement.is("HELP") {
            Ok(io::stdout().write_all(HELP.as_bytes())?)
        } else if statement.is("SHOW JOBS") {
            Ok(JobCommand::List { format: self.output.into() }.run(&self.rest, &mut io::stdout())?)
        } else if statement.is("SHOW TABLES") || statement.is("SHOW VIEWS") {
            self.show_definitions(statement.is("SHOW TABLES"))
        } else if statement.starts_with("SHOW") {
            bail!("SHOW takes TABLES, VIEWS or JOBS")
        } else if let Some(name) = statement.name_after("DESCRIBE").or(statement.name_after("DESC")) {
            self.describe(name)
        } else if statement.is("USE NO JOB") || statement.name_after("USE JOB").is_some() {
            self.use_job(statement.name_after("USE JOB"))
        } else if let Some(job) = statement.name_after("DROP JOB") {
            JobCommand::Delete { job: job.into() }.run(&self.rest, &mut io::stdout())?;
            if self.job() == Some(job) { self.use_job(None) } else { Ok(()) }
        } else if let Some([Token::Quoted(key), Token::Sign('='), Token::Quoted(name)]) = statement.after("SET")
            && key == "pipeline.name"
        {
            self.next_name = Some(name.clone());
            Ok(())
        } else if statement.is_query() {
            self.query(&statement, terminal)
        } else {
            self.plan_and_act(statement)
        }
    }

    pub(super) fn use_job(&mut self, name: Option<&str>) -> Result<()> {
        let job = name.map(|name| self.rest.job(name)).transpose()?;
        self.session.set_job(name.zip(job.as_ref().map(|job| job["sql"].as_str().unwrap_or_default())));
        match self.session.forget_what_no_longer_fits() {
            0 => {}
            count => eprintln!("notice: definitions of this session that no longer fit, and are forgotten: {count}"),
        }
        Ok(())
    }

    /// Someone else may have edited the job in use.
    fn refresh(&mut self) -> Result<()> {
        if let Some(name) = self.job().map(String::from) {
            let job = self.rest.job(&name)?;
            self.session.set_job(Some((&name, job["sql"].as_str().unwrap_or_default())));
        }
        Ok(())
    }

    fn show_definitions(&mut self, with_tables: bool) -> Result<()> {
        self.refresh()?;
        let defined = self.session.whole(None).plan()?.definitions.into_iter();
        let wanted = defined.filter(|it| with_tables || it.kind != "table");
        self.print(&["name", "kind"], wanted.map(|it| json!({"name": it.name, "kind": it.kind})))
    }

    fn describe(&mut self, name: &str) -> Result<()> {
        self.refresh()?;
        let all = self.session.whole(None).plan()?.definitions;
        let Some(defined) = all.iter().find(|defined| defined.name == name) else {
            bail!(escape(&format!("unknown table `{name}`{}", suggestion(name, all.iter().map(|it| &it.name)))));
        };
        let columns =
            defined.columns.iter().map(|it| json!({"name": it.name, "type": it.ty, "traits": it.traits.join(", ")}));
        self.print(&["name", "type", "traits"], columns)
    }

    fn print(&self, columns: &[&str], mut rows: impl Iterator<Item = Value>) -> Result<()> {
        let mut printer = Printer::new(self.output, Some(columns.iter().map(|&name| name.into()).collect()));
        rows.try_for_each(|row| printer.add(&row.to_string()))?;
        printer.finish()
    }

    fn query(&self, statement: &Statement, terminal: Option<&mut Terminal>) -> Result<()> {
        let (script, is_live) =
            (self.session.own(statement), terminal.is_some() && matches!(self.output, Output::Table));
        let mut events =
            self.rest.query(&script.text, self.job(), !is_live).map_err(|it| script.explain_refusal(it))?;
        let first = events.next_before(Instant::now() + COLUMNS_PATIENCE)?.context("the processor sends no result")?;
        let description: Value = serde_json::from_str(&first.data)?;
        tell(&script, description["notices"].as_array().into_iter().flatten().filter_map(Value::as_str));
        match terminal {
            Some(terminal) if is_live => results::show_live(events, &Shape::of(&description), terminal),
            terminal => results::print_result(events, &Shape::of(&description), self.output, terminal),
        }
    }

    /// Its plan tells a statement that defines from one that writes.
    fn plan_and_act(&mut self, statement: Statement) -> Result<()> {
        self.refresh()?;
        let outputs_before = self.session.whole(None).plan()?.plan.outputs.len();
        let script = self.session.whole(Some(&statement));
        let Draft { plan, .. } = script.plan()?;
        tell(&script, plan.notices.iter().map(String::as_str));
        if let Some(output) = plan.outputs.get(outputs_before) {
            return self.deploy(&statement, &output.label);
        }
        if statement.starts_with("EXPLAIN") {
            let lines = plan.explanations.last().into_iter().flat_map(|text| text.lines());
            return lines.map(without_position).try_for_each(|line| Ok(writeln!(io::stdout(), "{}", escape(&line))?));
        }
        let dropped = statement.name_after("DROP TEMPORARY? TABLE? VIEW? IF? EXISTS?");
        if statement.starts_with("SET") || statement.starts_with("RESET") {
            self.session.settings.push(statement);
        } else if !dropped.is_some_and(|name| self.session.undefine(name)) {
            self.session.definitions.push(statement);
        }
        Ok(())
    }

    /// `label` is that of the statement's first output.
    fn deploy(&mut self, statement: &Statement, label: &str) -> Result<()> {
        let script = self.session.whole(Some(statement));
        let job = self.job().map_or_else(|| self.new_job_name(label), |job| Ok(job.into()))?;
        let deployment = Deployment { job: job.clone(), sql: script.text.clone(), ..Deployment::default() };
        deployment.run(&self.rest).map_err(|refusal| script.explain_refusal(refusal))?;
        if self.job().is_some() {
            eprintln!("Added to job `{job}`, with this session's definitions and settings.");
            self.session = Session::default();
            return self.use_job(Some(&job));
        }
        eprintln!("Deployed as job `{job}`, which runs until `DROP JOB {job};`.");
        self.session.definitions.extend(statement.unmaterialized());
        self.next_name = None;
        Ok(())
    }

    fn new_job_name(&self, label: &str) -> Result<String> {
        let name = self.next_name.as_deref().unwrap_or(label.split_once(' ').map_or(label, |(_, name)| name));
        let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).filter(|it| !it.is_empty());
        let name = words.collect::<Vec<_>>().join("-").trim_start_matches(['-', '_', '.']).to_owned();
        if name.is_empty() {
            bail!("the job needs a name in ASCII: give it one with SET 'pipeline.name' = '…'");
        }
        if self.rest.jobs()?.iter().any(|job| job["name"] == *name) {
            bail!(
                "job `{name}` exists: name another with SET 'pipeline.name' = '…', or add to it after USE JOB {name}"
            );
        }
        Ok(name)
    }
}

/// Prints the notices that are about the last statement.
fn tell<'a>(script: &Composed<'_>, notices: impl Iterator<Item = &'a str>) {
    notices.filter_map(|notice| script.own_notice(notice)).for_each(|text| eprintln!("notice: {}", escape(text)));
}

/// A line of a plan names a place in a script that nobody typed whole.
fn without_position(line: &str) -> String {
    let parts = line.split_once("] ").and_then(|(operator, rest)| Some((operator, leading_position(rest)?.1)));
    parts.map_or(line.into(), |(operator, growth)| format!("{operator}] {growth}"))
}
