//! Deploys the files that a node watches. They change while it runs, so they are trusted no more than SQL from REST.

use std::sync::Arc;

use trift_sql::SqlError;

use crate::commands::{Deployment, Refusal};
use crate::job::Fate;
use crate::names::check_name;
use crate::node::Node;
use crate::processor::JobFile;

pub struct WatchedJobs(pub(crate) Arc<Node>);

#[derive(Debug)]
pub enum FileOutcome {
    Deployed,
    /// The job already is what the file says.
    Unchanged,
    /// The caller has held it back, or the brokers do not answer.
    Postponed,
    BadSql(SqlError),
    Refused(String),
}

impl WatchedJobs {
    /// Just before a change is stored, `is_due` is told whether it ends a statement, and may hold it back. Blocks.
    pub fn deploy(&self, file: &JobFile, replace: bool, is_due: impl Fn(bool) -> bool) -> FileOutcome {
        if let Err(rule) = check_name("job", &file.name) {
            return FileOutcome::Refused(format!("{rule}. Rename the file"));
        }
        let (deployment, mut was_due) =
            (Deployment { sql: &file.sql, replace, dry_run: false, savepoint: None }, false);
        let outcome = self.0.deploy_if(&file.name, &deployment, |outcome| {
            let ends_a_statement = outcome.statements.iter().any(|it| it.fate == Fate::Dropped || it.harm.is_some());
            was_due = is_due(ends_a_statement);
            was_due
        });
        match outcome {
            Ok(outcome) if outcome.is_same => FileOutcome::Unchanged,
            Ok(_) if was_due => FileOutcome::Deployed,
            Ok(_) | Err(Refusal::Unavailable(_)) => FileOutcome::Postponed,
            Err(Refusal::Sql(error)) => FileOutcome::BadSql(error),
            Err(refusal @ Refusal::NeedsReplace(_)) => {
                let name = &file.name;
                FileOutcome::Refused(format!("{refusal}. To do that, PUT the file to /v1/jobs/{name}?replace=true"))
            }
            Err(refusal) => FileOutcome::Refused(refusal.to_string()),
        }
    }

    /// Shows over REST why the job's file is not deployed, or stops doing so. Gives whether that is news.
    pub fn show_refusal(&self, job: &str, reason: Option<&str>) -> bool {
        let mut refused = self.0.refused_files.lock();
        let former = match reason {
            Some(reason) => refused.insert(job.into(), reason.into()),
            None => refused.remove(job),
        };
        former.as_deref() != reason
    }
}
