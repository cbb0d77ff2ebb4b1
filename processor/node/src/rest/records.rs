//! Pages of a topic's records.

use trift_client::{Scan, StoredRecord};

use super::Api;
use super::parameters::Parameters;
use super::problem::Problem;
use crate::node::Node;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
const MAX_PAGE_BYTES: usize = 16 << 20;

pub(super) struct Paging {
    limit: usize,
    /// An offset for each partition that the topic had.
    cursor: Vec<i64>,
    latest: bool,
}

pub(super) struct RecordPage {
    pub(super) records: Vec<StoredRecord>,
    pub(super) next: Option<String>,
}

impl Api {
    /// `None` if there is no such topic.
    pub(super) async fn read_topic(&self, topic: String, paging: Paging) -> Result<Option<RecordPage>, Problem> {
        // The slot goes with the scan, which outlasts a caller that leaves.
        let slot = self.scan_slots.clone().acquire_owned().await.map_err(Problem::internal)?;
        self.blocking(move |node| (paging.read(node, &topic), slot).0).await?.map_err(Problem::unavailable)
    }
}

impl Paging {
    pub(super) fn take(parameters: &mut Parameters) -> Result<Self, Problem> {
        let limit = |text: &str| text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
        let limit = parameters.take_parsed("limit", &format!("a number from 1 to {MAX_LIMIT}"), limit)?;
        let offsets = |text: &str| text.split('.').map(|offset| offset.parse().ok()).collect();
        let cursor = parameters.take_parsed("cursor", "the `next` of an earlier page", offsets)?;
        let latest = parameters.take_flag("latest")?;
        if latest && cursor.is_some() {
            return Err(Problem::bad_request("`latest=true` gives one page, and takes no `cursor`"));
        }
        Ok(Self { limit: limit.unwrap_or(DEFAULT_LIMIT), cursor: cursor.unwrap_or_default(), latest })
    }

    fn read(&self, node: &Node, topic: &String) -> Result<Option<RecordPage>, trift_client::Error> {
        let (admin, cluster) = (&node.control.admin, &node.control.cluster);
        let partitions = admin.partitions([topic])?;
        let mut ranges = admin.ranges(&partitions)?;
        if partitions.is_empty() {
            return Ok(None);
        } else if self.latest {
            let records = Scan::last(cluster, &partitions, &ranges, (self.limit, MAX_PAGE_BYTES))?;
            return Ok(Some(RecordPage { records, next: None }));
        }
        ranges.iter_mut().zip(&self.cursor).for_each(|(range, &from)| range.start = range.start.max(from));
        let (mut scan, mut records, mut bytes) = (Scan::new(cluster, &partitions, ranges)?, Vec::new(), 0);
        while records.len() < self.limit && bytes < MAX_PAGE_BYTES {
            let Some(record) = scan.next_record()? else { break };
            bytes += record.content.bytes();
            records.push(record);
        }
        let cursor = Vec::from_iter(scan.positions().map(|offset| offset.to_string())).join(".");
        Ok(Some(RecordPage { records, next: scan.next_record()?.map(|_| cursor) }))
    }
}
