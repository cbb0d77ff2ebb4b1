//! `--watch`: deploys job files whenever they change. It compares their text, as neither inotify nor times of change
//! cross every kind of mount.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use trift_local::escape;
use trift_node::{FileOutcome, JobFile, WatchedJobs};

use crate::script::{Script, scripts_in};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a file must stay as it is to be deployed.
const SETTLE: Duration = Duration::from_secs(1);
/// The same for one that may be half-written, and how long one must be gone to count as removed.
const LONG_SETTLE: Duration = Duration::from_secs(5);
/// A refusal can end with no edit, as when the job is deleted or replaced over REST.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Watcher {
    paths: Vec<PathBuf>,
    replace: bool,
    /// By job.
    files: BTreeMap<String, Tracked>,
    unreadable: BTreeSet<PathBuf>,
}

#[derive(PartialEq)]
enum Sight {
    Script(Script),
    Unusable(String),
    Gone,
}

struct Tracked {
    sight: Sight,
    since: Instant,
    /// `None` once it is deployed. Only another edit deploys it again, so nodes whose files differ do not take turns.
    due: Option<Instant>,
}

impl Watcher {
    pub(crate) fn new(paths: Vec<PathBuf>, replace: bool) -> Result<Self> {
        ensure!(!paths.is_empty(), "--watch has nothing to watch: name a folder of *.sql files");
        Ok(Self { paths, replace, files: BTreeMap::new(), unreadable: BTreeSet::new() })
    }

    pub(crate) async fn run(self, jobs: WatchedJobs) {
        let mut state = (self, jobs);
        loop {
            let poll = tokio::task::spawn_blocking(move || {
                state.0.poll(&state.1);
                state
            });
            match poll.await {
                Ok(returned) => state = returned,
                Err(cause) => return tracing::error!("job files are no longer watched: {cause}"),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn poll(&mut self, jobs: &WatchedJobs) {
        let mut sights = self.look();
        for job in self.files.keys() {
            sights.entry(job.clone()).or_insert(Sight::Gone);
        }
        let now = Instant::now();
        for (job, sight) in sights {
            if self.files.get(&job).is_none_or(|known| known.sight != sight) {
                let due = Some(now + if sight.looks_whole() { SETTLE } else { LONG_SETTLE });
                self.files.insert(job, Tracked { sight, since: now, due });
            }
        }
        self.files.retain(|job, file| {
            if file.due.is_none_or(|due| now < due) {
                return true;
            }
            let outcome = match &file.sight {
                Sight::Script(script) => deploy(jobs, script, self.replace, now - file.since),
                Sight::Unusable(reason) => Err(reason.clone()),
                Sight::Gone => {
                    jobs.show_refusal(job, None);
                    tracing::info!("the file of job {job:?} is gone. A job runs on until DELETE /v1/jobs/JOB");
                    return false;
                }
            };
            match outcome {
                Ok(false) => {}
                Ok(true) => {
                    jobs.show_refusal(job, None);
                    file.due = None;
                }
                Err(reason) => {
                    if jobs.show_refusal(job, Some(&reason)) {
                        tracing::warn!("not deploying {reason}");
                    }
                    file.due = Some(Instant::now() + RETRY_INTERVAL);
                }
            }
            true
        });
    }

    fn look(&mut self) -> BTreeMap<String, Sight> {
        let mut files = BTreeSet::new();
        for path in &self.paths {
            match if path.is_file() { Ok(vec![path.clone()]) } else { scripts_in(path) } {
                Ok(found) => {
                    self.unreadable.remove(path);
                    files.extend(found);
                }
                Err(cause) if self.unreadable.insert(path.clone()) => {
                    tracing::warn!("waiting for {}, which cannot be read: {cause}", path.display());
                }
                Err(_) => {}
            }
        }
        let mut sights = BTreeMap::new();
        // Opening a named pipe would block.
        for file in files.iter().filter(|file| file.is_file()) {
            let job = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let sight = if sights.contains_key(&job) {
                Sight::Unusable(format!("{}: another watched file has that name. Rename one", file.display()))
            } else {
                Script::read(file).map_or_else(|error| Sight::Unusable(format!("a file: {error}")), Sight::Script)
            };
            sights.insert(job, sight);
        }
        sights
    }
}

impl Sight {
    fn looks_whole(&self) -> bool {
        matches!(self, Self::Script(script) if script.sql.trim_end().ends_with(';'))
    }
}

/// Gives whether the job now is what the script says, or else why it cannot be.
fn deploy(jobs: &WatchedJobs, script: &Script, replace: bool, age: Duration) -> Result<bool, String> {
    let (file, path) = (JobFile { name: script.job_name(), sql: script.sql.clone() }, script.path.display());
    // A file that is cut off between statements is a good script. And another node may have deployed a later edit.
    let is_due = |ends_a_statement: bool| {
        (!ends_a_statement || age >= LONG_SETTLE) && Script::read(&script.path).is_ok_and(|now| now == *script)
    };
    match jobs.deploy(&file, replace, is_due) {
        FileOutcome::Deployed => {
            tracing::info!("deployed {path} as job `{}`", file.name);
            Ok(true)
        }
        FileOutcome::Unchanged => Ok(true),
        FileOutcome::Postponed => Ok(false),
        // Without its line of the script, which may hold the very password that was refused.
        FileOutcome::BadSql(error) => Err(format!("{path}, {}", escape(&error.to_string()))),
        FileOutcome::Refused(reason) => Err(format!("{path}: {reason}")),
    }
}
