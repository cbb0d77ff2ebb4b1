//! What the control topic says: the deployed jobs, and the node that runs their shards.
//!
//! A record's key is `job/NAME` or `placement`. Its value is JSON with a `format`, or absent for a deleted job.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trift_config::job::MAX_SHARDS;

use crate::names::{Generation, check_job_name};

/// A job's format also covers its changelog, whose records have no version of their own.
const FORMAT: u32 = 1;
const JOB_KEY_PREFIX: &str = "job/";
const PLACEMENT_KEY: &str = "placement";

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    pub(crate) jobs: BTreeMap<String, Arc<JobRecord>>,
    pub(crate) placement: Option<Placement>,
    /// The offset after the last record applied.
    pub(crate) position: i64,
    /// Set once a record from a later release is met. Nothing may be run or deleted on such partial knowledge.
    pub(crate) newer_format: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub(crate) generation: u64,
    pub(crate) shards: usize,
    pub(crate) sql: String,
}

/// The node that has all the shards: the one that started last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// Random for each start of a process.
    pub(crate) node: u64,
    pub(crate) http_addr: String,
}

pub(crate) enum Change<'a> {
    Deploy(&'a str, &'a JobRecord),
    Delete(&'a str),
    Place(&'a Placement),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    body: T,
}

impl Change<'_> {
    pub(crate) fn encode(&self) -> serde_json::Result<(String, Option<Vec<u8>>)> {
        fn value(body: impl Serialize) -> serde_json::Result<Option<Vec<u8>>> {
            serde_json::to_vec(&Versioned { format: FORMAT, body }).map(Some)
        }
        Ok(match self {
            Self::Deploy(name, job) => (format!("{JOB_KEY_PREFIX}{name}"), value(job)?),
            Self::Delete(name) => (format!("{JOB_KEY_PREFIX}{name}"), None),
            Self::Place(placement) => (PLACEMENT_KEY.into(), value(placement)?),
        })
    }
}

impl Catalog {
    /// Gives false for a record that is not ours, which changes nothing.
    pub(crate) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> bool {
        let key = String::from_utf8_lossy(key);
        match (key.strip_prefix(JOB_KEY_PREFIX).filter(|name| check_job_name(name).is_ok()), value) {
            (Some(name), None) => drop(self.jobs.remove(name)),
            (Some(name), Some(value)) => {
                let job = self.decode::<JobRecord>(value).filter(|job| (1..=MAX_SHARDS).contains(&job.shards));
                let Some(job) = job else { return false };
                self.jobs.insert(name.into(), Arc::new(job));
            }
            (None, Some(value)) if key == PLACEMENT_KEY => {
                let Some(placement) = self.decode(value) else { return false };
                self.placement = Some(placement);
            }
            _ => return false,
        }
        true
    }

    fn decode<T: DeserializeOwned>(&mut self, value: &[u8]) -> Option<T> {
        let Versioned { format, body } = serde_json::from_slice::<Versioned<serde_json::Value>>(value).ok()?;
        if format > FORMAT {
            self.newer_format = Some(format);
            return None;
        }
        serde_json::from_value(body).ok()
    }

    pub(crate) fn holds(&self, generation: &Generation) -> bool {
        self.jobs.get(&generation.job).is_some_and(|job| job.generation == generation.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED_JOB: &str = r#"{"format":1,"generation":18446744073709551615,"shards":2,"sql":"SELECT 1"}"#;

    #[test]
    fn a_job_has_a_fixed_stored_form() {
        let job = JobRecord { generation: u64::MAX, shards: 2, sql: "SELECT 1".into() };
        let (key, value) = Change::Deploy("site", &job).encode().unwrap();
        assert_eq!((key.as_str(), value.as_deref()), ("job/site", Some(STORED_JOB.as_bytes())));
        let mut catalog = Catalog::default();
        assert!(catalog.apply(key.as_bytes(), value.as_deref()));
        assert_eq!(*catalog.jobs["site"], job);
        assert!(catalog.apply(key.as_bytes(), None));
        assert!(catalog.jobs.is_empty());
    }

    #[test]
    fn foreign_records_change_nothing_and_newer_ones_are_noticed() {
        let mut catalog = Catalog::default();
        catalog.apply(b"job/site", Some(STORED_JOB.as_bytes()));
        assert!(!catalog.apply(b"job/site", Some(b"hello")));
        assert!(!catalog.apply(b"job/site", Some(STORED_JOB.replace(":2,", ":0,").as_bytes())));
        assert!(!catalog.apply(b"job/../up", Some(STORED_JOB.as_bytes())));
        assert_eq!((catalog.jobs.len(), catalog.jobs["site"].shards, catalog.newer_format), (1, 2, None));
        assert!(!catalog.apply(b"job/next", Some(br#"{"format":2}"#)));
        assert_eq!(catalog.newer_format, Some(2));
    }
}
