//! The names that a job has on the broker and on disk. Stored jobs depend on them.

use serde::{Deserialize, Serialize};
pub(crate) use trift_client::INTERNAL_PREFIX;
use trift_client::Partition;

/// It leaves room for a generation and a suffix within Kafka's 249 characters.
const MAX_JOB_NAME_LEN: usize = 200;

/// The temporary jobs of queries have names that no user's job can have.
pub(crate) const QUERY_PREFIX: &str = "_query-";

pub(crate) fn is_query(job: &str) -> bool {
    job.strip_prefix(QUERY_PREFIX).is_some_and(|slot| slot.parse::<u16>().is_ok())
}

/// `of` says what is being named.
pub(crate) fn check_name(of: &str, name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if name.len() <= MAX_JOB_NAME_LEN
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
    {
        return Ok(());
    }
    Err(format!(
        "a {of}'s name starts with a letter or digit, and has up to {MAX_JOB_NAME_LEN} ASCII letters, digits, `-`, `_` and `.`"
    ))
}

/// The group whose offsets show a job's lag to Kafka's tools.
pub(crate) fn group(job: &str) -> String {
    format!("{}{job}", trift_client::JOB_GROUP_PREFIX)
}

/// One life of a part of a job. A part that is rescaled, replayed or deployed anew shares nothing with its former self.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Generation {
    pub(crate) job: String,
    /// Random, so that a disk's state is never taken for that of a job on another cluster.
    pub(crate) id: u64,
}

impl Generation {
    pub(crate) fn changelog_topic(&self) -> String {
        self.name("changelog")
    }

    pub(crate) fn changelog(&self, shard: usize) -> Partition {
        Partition::new(&self.changelog_topic(), shard as i32)
    }

    pub(crate) fn shuffle_topic(&self) -> String {
        self.name("shuffle")
    }

    pub(crate) fn dead_letter_topic(&self) -> String {
        if is_query(&self.job) { self.name("dead-letters") } else { dead_letter_topic(&self.job) }
    }

    /// A shard's transactional id, and the name of its local store.
    pub(crate) fn shard(&self, index: usize) -> String {
        self.name(&format!("shard-{index}"))
    }

    fn name(&self, suffix: &str) -> String {
        format!("{INTERNAL_PREFIX}{}.{:016x}.{suffix}", self.job, self.id)
    }

    /// The inverse of `shard`.
    pub(crate) fn and_shard(name: &str) -> Option<(Self, usize)> {
        Some((Self::owning(name)?, name.rsplit_once(".shard-")?.1.parse().ok()?))
    }

    /// The generation that an internal topic or a local store belongs to.
    pub(crate) fn owning(name: &str) -> Option<Self> {
        let (job_and_id, _suffix) = name.strip_prefix(INTERNAL_PREFIX)?.rsplit_once('.')?;
        let (job, id) = job_and_id.rsplit_once('.').filter(|(_, id)| id.len() == 16)?;
        Some(Self { job: job.into(), id: u64::from_str_radix(id, 16).ok()? })
    }
}

/// The shard that reads a source's partition or file. `name` spreads sources of one partition each over the shards.
pub(crate) fn reader_of(name: &[u8], partition: i32, shards: usize) -> usize {
    ((xxhash_rust::xxh3::xxh3_64(name) % shards as u64 + partition as u64) % shards as u64) as usize
}

pub(crate) fn dead_letter_topic(job: &str) -> String {
    format!("{job}.dead-letters")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn internal_names_lead_back_to_their_generation() {
        let generation = Generation { job: "site.v2".into(), id: 0xab };
        assert_eq!(generation.changelog_topic(), "_trift.site.v2.00000000000000ab.changelog");
        for name in [generation.changelog_topic(), generation.shuffle_topic(), generation.shard(12)] {
            assert_eq!(Generation::owning(&name).as_ref(), Some(&generation));
        }
        for name in ["_trift.jobs", "_trift.a.b.c", "site.00000000000000ab.changelog"] {
            assert_eq!(Generation::owning(name), None);
        }
    }

    #[test]
    fn the_longest_job_name_makes_legal_topics() {
        let job = "j".repeat(MAX_JOB_NAME_LEN);
        assert!(check_name("job", &job).is_ok());
        assert!(Generation { job, id: u64::MAX }.changelog_topic().len() <= 249);
        for name in ["", "..", "_trift", "a/b", "größe", &"j".repeat(MAX_JOB_NAME_LEN + 1)] {
            assert!(check_name("job", name).is_err(), "{name}");
        }
    }
}
