//! Records and rows that a job left out, as JSON for its dead-letter topic. They commit with the step's output.

use anyhow::Result;
use arrow::array::RecordBatch;
use serde::Serialize;
use serde_json::value::RawValue;
use trift_client::{Headers, Transaction, header_json, spelled};
use trift_connectors::JsonRows;
use trift_dataflow::{Changes, Keyspace, OperatorId, RejectKind, Store};

use super::records::Records;

/// The state under this label is the shard's count of dead letters, as 8 big-endian bytes.
const LABEL: &str = "trift/dead letters";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Undecodable,
    Failed,
    Late,
}

impl From<RejectKind> for Kind {
    fn from(kind: RejectKind) -> Self {
        match kind {
            RejectKind::Late => Self::Late,
            RejectKind::Failed => Self::Failed,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub(super) place: Place<'a>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub(super) enum Place<'a> {
    Topic {
        topic: &'a str,
        partition: i32,
        offset: i64,
        timestamp: Option<i64>,
        #[serde(skip)]
        headers: Headers<'a>,
    },
    File {
        file: &'a str,
        line: u64,
    },
    Generator {
        generated_row: u64,
    },
}

pub(super) struct Letter<'a> {
    pub(super) kind: Kind,
    pub(super) reason: &'a str,
    pub(super) operator: &'a str,
    pub(super) origin: Option<Origin<'a>>,
    pub(super) row: Option<&'a RecordBatch>,
}

#[derive(Serialize)]
struct Encoded<'a> {
    kind: Kind,
    reason: &'a str,
    operator: &'a str,
    #[serde(flatten)]
    place: Option<Place<'a>>,
    #[serde(flatten)]
    original: serde_json::Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    headers: &'a [serde_json::Value],
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<&'a RawValue>,
    truncated: bool,
}

impl Letter<'_> {
    /// Drops the row, then the headers, and then cuts every text, until the letter fits. `None` if it never does.
    fn encode(&self, max_bytes: usize) -> Result<Option<Vec<u8>>> {
        let row = self.row.map(|row| {
            let mut json = Vec::new();
            JsonRows::new(row).write_row(0, &mut json);
            serde_json::from_slice::<Box<RawValue>>(&json)
        });
        let row = row.transpose()?;
        let headers: Vec<_> = match self.origin {
            Some(Origin { place: Place::Topic { headers, .. }, .. }) => {
                headers.map(|(name, value)| header_json(name, value)).collect()
            }
            _ => Vec::new(),
        };
        let halves = std::iter::successors(Some(max_bytes), |&len| (len > 0).then_some(len / 2));
        // The row alone can go without a word where the original says as much.
        let lacks_original = self.origin.and_then(|origin| origin.key.or(origin.value)).is_none();
        let whole = [(row.as_deref(), None), (None, lacks_original.then_some(max_bytes))];
        for (row, cut) in whole.into_iter().chain(halves.map(|len| (None, Some(len)))) {
            let len = cut.unwrap_or(usize::MAX);
            let parts = self.origin.iter().flat_map(|origin| [("key", origin.key), ("value", origin.value)]);
            let json = serde_json::to_vec(&Encoded {
                kind: self.kind,
                reason: &self.reason[..self.reason.floor_char_boundary(len)],
                operator: self.operator,
                place: self.origin.map(|origin| origin.place),
                original: parts.filter_map(|(name, bytes)| Some(spelled(name, bytes?, len))).collect(),
                headers: if cut.is_none() { &headers } else { &[] },
                row,
                truncated: cut.is_some(),
            })?;
            if json.len() <= max_bytes {
                return Ok(Some(json));
            }
        }
        Ok(None)
    }
}

pub(super) struct DeadLetters {
    topic: String,
    max_record_bytes: usize,
    pending: Records,
    total: u64,
}

impl DeadLetters {
    pub(super) fn open(max_record_bytes: usize, topic: String, store: &dyn Store) -> Result<Self> {
        Ok(Self { topic, max_record_bytes, pending: Records::default(), total: stored_total(store)? })
    }

    pub(super) fn add(&mut self, letter: &Letter<'_>) -> Result<()> {
        let Some(json) = letter.encode(self.max_record_bytes)? else {
            anyhow::bail!("no dead letter fits topic `{}`: raise its max.message.bytes", self.topic);
        };
        self.pending.push(None, Some(&json));
        self.total += 1;
        Ok(())
    }

    pub(super) fn total(&self) -> u64 {
        self.total
    }

    pub(super) fn bytes(&self) -> usize {
        self.pending.memory_bytes()
    }

    pub(super) fn checkpoint(&self, changes: &mut Changes) {
        if self.bytes() > 0 {
            write_total(self.total, changes);
        }
    }

    pub(super) fn send(&mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        std::mem::take(&mut self.pending).send(&self.topic, transaction)
    }
}

pub(super) fn stored_total(store: &dyn Store) -> Result<u64> {
    let stored = store.get(keyspace().prefix())?.map(|total| <[u8; 8]>::try_from(total.as_slice())).transpose()?;
    Ok(stored.map_or(0, u64::from_be_bytes))
}

pub(super) fn write_total(total: u64, changes: &mut Changes) {
    changes.write(0, keyspace(), &[], Some(&total.to_be_bytes()));
}

fn keyspace() -> Keyspace {
    Keyspace::of_shard(OperatorId::of(LABEL))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn encode(value: &[u8], max_bytes: usize) -> Vec<u8> {
        let place =
            Place::Topic { topic: "clicks", partition: 2, offset: 7, timestamp: Some(9), headers: Headers::default() };
        let origin = Some(Origin { place, key: Some(b"k"), value: Some(value) });
        let letter = Letter { kind: Kind::Undecodable, reason: "not JSON", operator: "table t", origin, row: None };
        letter.encode(max_bytes).unwrap().unwrap()
    }

    #[test]
    fn a_letter_keeps_its_origin_and_its_bytes() {
        assert_eq!(
            serde_json::from_slice::<Value>(&encode(b"\xff\xfe", 1000)).unwrap(),
            json!({"kind": "undecodable", "reason": "not JSON", "operator": "table t", "topic": "clicks", "partition": 2,
                   "offset": 7, "timestamp": 9, "key": "k", "value_base64": "//4=", "truncated": false})
        );
    }

    #[test]
    fn an_oversized_letter_is_cut_and_says_so() {
        let value = "\u{1}é".repeat(10_000);
        let encoded = encode(value.as_bytes(), 1000);
        let letter: Value = serde_json::from_slice(&encoded).unwrap();
        let kept = letter["value"].as_str().unwrap();
        assert!(encoded.len() <= 1000 && !kept.is_empty() && value.starts_with(kept));
        assert_eq!((&letter["truncated"], &letter["offset"]), (&json!(true), &json!(7)));
    }
}
