//! Scripts that are not deployed: checking one, and running its `SELECT` as a job that lives as long as its client.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use trift_connectors::SourceSpec;
use trift_sql::{Draft, Library, Plan, Position, SqlError, suggestion};

use crate::catalog::{Catalog, Change, JobRecord, PartRecord};
use crate::commands::{Refusal, check_size};
use crate::names::{Generation, INTERNAL_PREFIX, QUERY_PREFIX, is_query};
use crate::node::Node;

/// In the whole cluster. Their names are used again, as the catalog remembers every name that it has had.
const MAX_QUERIES: usize = 16;

/// The generations of the queries whose clients are connected to this node.
pub(crate) type Attended = Arc<Mutex<BTreeSet<u64>>>;

/// Once this is dropped, the janitor deletes the job.
pub(crate) struct RunningQuery {
    pub(crate) generation: Generation,
    attended: Attended,
}

impl Drop for RunningQuery {
    fn drop(&mut self) {
        self.attended.lock().remove(&self.generation.id);
    }
}

/// A client's script, after that of the job whose definitions it uses.
pub(crate) struct Composed {
    text: String,
    job: String,
    job_lines: u64,
}

impl Composed {
    pub(crate) fn new(catalog: &Catalog, library: &Library, job: Option<String>, own: &str) -> Result<Self, Refusal> {
        let Some(job) = job else { return Ok(Self { text: library.complete(own), job: String::new(), job_lines: 0 }) };
        let record = catalog.jobs.get(&job).filter(|_| !is_query(&job)).ok_or_else(|| Refusal::NoJob(job.clone()))?;
        let before = format!("{}\n;\n", record.sql);
        Ok(Self {
            job_lines: before.matches('\n').count() as u64,
            text: library.complete(&(before + own.trim_start_matches('\u{feff}'))),
            job,
        })
    }

    /// With a position in the client's own script.
    fn localized(&self, refusal: Refusal) -> Refusal {
        let Refusal::Sql(error) = refusal else { return refusal };
        Refusal::Sql(match error.position.line.checked_sub(self.job_lines).filter(|&line| line > 0) {
            Some(line) => SqlError { position: Position { line, ..error.position }, ..error },
            None => SqlError {
                position: Position { line: 1, column: 1 },
                message: format!("in job `{}`, {error}", self.job),
            },
        })
    }

    /// The notices of the client's own lines. The text of an `EXPLAIN` starts with no position.
    fn own_notices(&self, plan: &Plan) -> Vec<String> {
        let own = |notice: &String| {
            let placed = notice.strip_prefix("line ").and_then(|rest| rest.split_once(','));
            match placed.and_then(|(line, rest)| Some((line.parse::<u64>().ok()?, rest))) {
                Some((line, rest)) => (line > self.job_lines).then(|| format!("line {},{rest}", line - self.job_lines)),
                None => Some(notice.clone()),
            }
        };
        plan.notices.iter().filter_map(own).collect()
    }
}

impl Node {
    /// Gives the script's notices.
    pub(crate) fn check_script(&self, script: &Composed) -> Result<Vec<String>, Refusal> {
        let check = || {
            let mut plan = match trift_sql::plan_draft(&script.text)?.plan {
                // A deployment says what it lacks.
                plan if plan.outputs.is_empty() => crate::admission::plan(&script.text)?,
                plan => plan,
            };
            self.admit_plan(&mut plan).map(|()| script.own_notices(&plan))
        };
        check().map_err(|refusal| script.localized(refusal))
    }

    pub(crate) fn start_query(&self, script: &Composed) -> Result<(RunningQuery, Draft), Refusal> {
        let draft = self.admit_query(script).map_err(|refusal| script.localized(refusal))?;
        let part = PartRecord::new(&script.text, draft.plan.outputs.iter().map(|it| it.label.clone()).collect(), 1);
        let mut query = RunningQuery { generation: part.of(""), attended: self.queries.clone() };
        self.queries.lock().insert(part.generation);
        let (sql, asked_at) = (script.text.clone(), Some(self.peers.own_id));
        let job = JobRecord { sql, shards: 1, parts: vec![part], asked_at, ..JobRecord::default() };
        loop {
            let catalog = self.control.current()?;
            let mut names = (0..MAX_QUERIES).map(|slot| format!("{QUERY_PREFIX}{slot}"));
            let busy = || Refusal::Busy(format!("{MAX_QUERIES} queries run already: end one, or deploy a job"));
            query.generation.job = names.find(|name| !catalog.jobs.contains_key(name)).ok_or_else(busy)?;
            check_size(&catalog, &query.generation.job, &job)?;
            if self.control.swap(&catalog, &Change::Job(&query.generation.job, Some(&job)))? {
                return Ok((query, draft));
            }
        }
    }

    fn admit_plan(&self, plan: &mut Plan) -> Result<(), Refusal> {
        self.admission.check(plan, plan)?;
        self.admission.add_notices(plan);
        Ok(self.check_registries(plan)??)
    }

    fn admit_query(&self, script: &Composed) -> Result<Draft, Refusal> {
        let mut draft = trift_sql::plan_query(&script.text)?;
        if let Some(&position) = draft.left_out.iter().find(|position| position.line > script.job_lines) {
            let message = "a query writes to no table: deploy this statement as a job".into();
            return Err(SqlError { position, message }.into());
        }
        self.admit_plan(&mut draft.plan)?;
        draft.plan.notices = script.own_notices(&draft.plan);
        let existing = self.control.admin.topics().map_err(anyhow::Error::from)?;
        for source in &draft.plan.sources {
            if let SourceSpec::Topics { topics, .. } = &source.spec
                && let Some(topic) = topics.iter().find(|topic| !existing.contains_key(*topic))
            {
                let hint = suggestion(topic, existing.keys().filter(|known| !known.starts_with(INTERNAL_PREFIX)));
                let message = format!("there is no topic `{topic}`, and a query creates none{hint}");
                return Err(SqlError { position: source.position, message }.into());
            }
        }
        Ok(draft)
    }

    /// Each node deletes those whose clients have left it, and the leader those of nodes that are gone.
    pub(crate) fn end_abandoned_queries(&self, catalog: &Catalog) -> anyhow::Result<()> {
        for (name, job) in &catalog.jobs {
            let is_abandoned = job.asked_at.is_some_and(|node| match node == self.peers.own_id {
                true => job.parts.iter().all(|part| !self.queries.lock().contains(&part.generation)),
                false => self.peers.is_leader() && self.peers.members().iter().all(|member| member.id != node),
            });
            if is_abandoned {
                self.control.swap(catalog, &Change::Job(name, None))?;
            }
        }
        Ok(())
    }
}
