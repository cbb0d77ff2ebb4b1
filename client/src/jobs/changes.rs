//! Deploying and steering jobs. Each call returns once its change has been carried out.

use std::time::{Duration, Instant};

use axum::http::Method;
use indicatif::ProgressBar;
use serde_json::Value;

use super::report::items;
use crate::cluster::{Error, Result};
use crate::listing::harmless;
use crate::rest::{Rest, escaped, with_parameters};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A job shows its last error until it has got past it, and a broker's failover can give it one.
const FAILURE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Deployment {
    pub job: String,
    /// With a savepoint it may be empty.
    pub sql: String,
    pub replace: bool,
    pub dry_run: bool,
    pub savepoint: Option<String>,
}

#[derive(Debug)]
pub enum Order {
    Pause,
    Resume { skip_lost_input: bool },
    Rescale { shards: usize },
    Replay { from_time: Option<String>, from_offset: Option<String>, keep_state: bool },
}

impl Deployment {
    /// Gives the job's description with its statements' fates, or what a dry run has found.
    pub fn run(&self, rest: &Rest) -> Result<Value> {
        let action = format!("deploy job `{}`", self.job);
        let flags = [("replace", self.replace), ("dry_run", self.dry_run)].map(|(name, is_set)| (name, truth(is_set)));
        let parameters = flags.into_iter().chain(self.savepoint.as_deref().map(|name| ("savepoint", name)));
        let path = with_parameters(&format!("/v1/jobs/{}", escaped(&self.job)), parameters);
        let wait = Wait::new(rest, &self.job, "deploying");
        let mut answer = rest.json(&action, Method::PUT, &path, &self.sql)?;
        if self.dry_run {
            return Ok(answer);
        }
        let statements = answer["statements"].take();
        let mut job = wait.until(&format!("start job `{}`, which stays deployed", self.job), answer, is_settled)?;
        job["statements"] = statements;
        Ok(job)
    }
}

impl Order {
    pub(super) fn give(&self, rest: &Rest, job: &str) -> Result<Value> {
        let (verb, doing, parameters) = match self {
            Self::Pause => ("pause", "pausing", vec![]),
            Self::Resume { skip_lost_input } => {
                ("resume", "resuming", vec![("skip_lost_input", skip_lost_input.to_string())])
            }
            Self::Rescale { shards } => ("rescale", "rescaling", vec![("shards", shards.to_string())]),
            Self::Replay { from_time, from_offset, keep_state } => {
                let [time, offset] = [from_time, from_offset].map(|start| start.clone().unwrap_or_default());
                (
                    "replay",
                    "rewinding",
                    vec![("from_time", time), ("from_offset", offset), ("keep_state", keep_state.to_string())],
                )
            }
        };
        let parameters = parameters.iter().map(|(name, value)| (*name, value.as_str()));
        let path = with_parameters(&format!("/v1/jobs/{}/{verb}", escaped(job)), parameters);
        let wait = Wait::new(rest, job, doing);
        let answer = rest.json(&format!("{verb} job `{job}`"), Method::POST, &path, "")?;
        wait.until(&format!("finish {doing} job `{job}`, which stays asked for"), answer, |job| {
            Ok(match self {
                Self::Pause => job["status"] == "paused",
                Self::Resume { .. } => job["status"] == "running",
                _ => is_settled(job)?,
            })
        })
    }
}

fn truth(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

/// A rebuild does not count, as the former view answers meanwhile.
fn is_settled(job: &Value) -> Result<bool> {
    let is_up = job["status"] == "running" || job["status"] == "paused";
    Ok(is_up && items(&job["pending"]).all(|wish| wish != "rescale" && wish != "replay"))
}

/// Shows on standard error what a job is doing, if that is a terminal.
pub(super) struct Wait<'a> {
    rest: &'a Rest,
    job: &'a str,
    spinner: ProgressBar,
    doing: String,
}

impl<'a> Wait<'a> {
    pub(super) fn new(rest: &'a Rest, job: &'a str, doing: &str) -> Self {
        let doing = format!("{doing} `{}`", harmless(job));
        let spinner = ProgressBar::new_spinner().with_message(doing.clone());
        spinner.enable_steady_tick(POLL_INTERVAL / 2);
        Self { rest, job, spinner, doing }
    }

    /// `job` is its description so far. A job that keeps failing ends the wait.
    pub(super) fn until(self, action: &str, mut job: Value, is_done: impl Fn(&Value) -> Result<bool>) -> Result<Value> {
        let mut last_sound = Instant::now();
        while !is_done(&job)? {
            match job["error"].as_str() {
                Some(cause) if last_sound.elapsed() > FAILURE_PATIENCE => {
                    return Err(Error::new(action, harmless(cause)));
                }
                Some(_) => {}
                None => last_sound = Instant::now(),
            }
            let status = match job["restored_percent"].as_u64().map(|percent| percent.min(100) as usize) {
                Some(percent) => format!("restoring [{:20}] {percent}%", "#".repeat(percent / 5)),
                None => harmless(job["status"].as_str().unwrap_or_default()),
            };
            self.spinner.set_message(format!("{}: {status}, {} s", self.doing, self.spinner.elapsed().as_secs()));
            std::thread::sleep(POLL_INTERVAL);
            job = self.rest.job(self.job)?;
        }
        Ok(job)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
