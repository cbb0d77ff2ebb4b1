//! Reads a view's rows from its shards' stores, as JSON. Rows come in key order, merged across shards.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use trift_config::job::MAX_KEY_BYTES;
use trift_connectors::{JsonRows, parse_text};
use trift_dataflow::{CountedRow, Entry, Keyspace, RowDecoder, View, encode_rows, shard_of};

use crate::store::{ShardStore, Snapshot};

/// A page ends early, with a cursor, once it has read or written this much. That bounds each request's time and memory.
const PAGE_BYTES: usize = 16 << 20;
/// Entries decoded at once.
const CHUNK_ENTRIES: usize = 1024;

/// The rows of one view whose columns have given values.
pub(crate) struct ViewQuery {
    view: View,
    /// Columns, with the encoded value that each must have.
    filters: Vec<(usize, Vec<u8>)>,
}

/// Where a page starts: at an entry, less the copies of its row that earlier pages held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    key: Vec<u8>,
    copies_shown: i64,
}

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) rows: Vec<Vec<u8>>,
    pub(crate) next: Option<Cursor>,
}

impl Cursor {
    pub(crate) fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode([&self.copies_shown.to_be_bytes(), self.key.as_slice()].concat())
    }

    pub(crate) fn decode(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (copies, key) = bytes.split_first_chunk()?;
        let cursor = Self { key: key.to_vec(), copies_shown: i64::from_be_bytes(*copies) };
        (cursor.copies_shown >= 0 && key.len() <= MAX_KEY_BYTES).then_some(cursor)
    }
}

impl ViewQuery {
    /// The error is for the client.
    pub(crate) fn new<'a>(view: &View, equal: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let filter = |(name, text): (&str, &str)| {
            let (column, field) = view.schema.column_with_name(name).ok_or_else(|| {
                let known: Vec<_> = view.schema.fields().iter().map(|field| field.name().as_str()).collect();
                format!("view `{}` has no column `{name}`. Its columns are: {}", view.name, known.join(", "))
            })?;
            let value = parse_text(field.data_type(), text).map_err(|reason| format!("column `{name}`: {reason}"))?;
            Ok((column, encode_rows(&[value], 1).map_err(|error| error.to_string())?.value(0).to_vec()))
        };
        Ok(Self { view: view.clone(), filters: equal.into_iter().map(filter).collect::<Result<_, String>>()? })
    }

    pub(crate) fn keyspace(&self) -> Keyspace {
        Keyspace::keyed(self.view.operator)
    }

    pub(crate) fn is_keyed(&self) -> bool {
        self.view.key.is_some()
    }

    /// The start of the key that the filters fix, and whether that is all of it.
    fn key_prefix(&self) -> (Vec<u8>, bool) {
        let Some(key) = &self.view.key else { return (Vec::new(), false) };
        let fixed = |column: &usize| Some(self.filters.iter().find(|(filtered, _)| filtered == column)?.1.as_slice());
        let parts: Vec<_> = key.iter().map_while(fixed).collect();
        (parts.concat(), parts.len() == key.len())
    }

    /// One page of the current state. A whole key costs one look-up on one shard.
    pub(crate) fn page(&self, stores: &[Arc<ShardStore>], from: &Cursor, limit: usize) -> Result<Page> {
        if let (key, true) = self.key_prefix() {
            let store_key = self.keyspace().store_key(&key);
            let value = stores[shard_of(&key, stores.len())].read(&store_key)?.filter(|_| key >= from.key);
            return self.fill_page(value.map(|value| Ok((store_key, value))).into_iter(), from, limit);
        }
        self.page_of(&stores.iter().map(|store| store.snapshot(None)).collect::<Result<Vec<_>>>()?, from, limit)
    }

    pub(crate) fn page_of(&self, snapshots: &[Snapshot], from: &Cursor, limit: usize) -> Result<Page> {
        let (prefix, _) = self.key_prefix();
        if prefix.len() > MAX_KEY_BYTES {
            return Ok(Page::default());
        }
        let (prefix, start) = (self.keyspace().store_key(&prefix), self.keyspace().store_key(&from.key));
        self.fill_page(
            merged(snapshots.iter().map(|snapshot| snapshot.entries(&prefix, &start)).collect())?,
            from,
            limit,
        )
    }

    fn fill_page(&self, mut entries: impl Iterator<Item = Result<Entry>>, from: &Cursor, limit: usize) -> Result<Page> {
        let (mut page, mut bytes) = (Page::default(), 0);
        loop {
            let wanted =
                if self.filters.is_empty() { CHUNK_ENTRIES.min(limit - page.rows.len() + 1) } else { CHUNK_ENTRIES };
            let chunk = take_chunk(&mut entries, wanted)?;
            if chunk.is_empty() {
                return Ok(page);
            }
            let counted = chunk.iter().map(|(_, value)| CountedRow::decode(value)).collect::<Result<Vec<_>, _>>()?;
            let rendered = self.render(counted.iter().map(|counted| counted.row))?;
            for (((key, value), counted), json) in chunk.iter().zip(counted).zip(rendered) {
                let key = &key[Keyspace::LEN..];
                let mut copies_shown = if key == from.key { from.copies_shown } else { 0 };
                loop {
                    let json = json.as_ref().filter(|_| copies_shown < counted.count);
                    if bytes > PAGE_BYTES || (json.is_some() && page.rows.len() == limit) {
                        return Ok(Page { next: Some(Cursor { key: key.to_vec(), copies_shown }), ..page });
                    }
                    let Some(json) = json else { break };
                    page.rows.push(json.clone());
                    (bytes, copies_shown) = (bytes + json.len(), copies_shown + 1);
                }
                bytes += value.len();
            }
        }
    }

    /// The JSON of each encoded row that passes the filters.
    pub(crate) fn render<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Option<Vec<u8>>>> {
        let rows =
            RecordBatch::try_new(self.view.schema.clone(), RowDecoder::for_schema(&self.view.schema)?.decode(rows)?)?;
        let encoded = |(column, _): &(usize, _)| encode_rows(&rows.columns()[*column..=*column], rows.num_rows());
        let filtered = self.filters.iter().map(encoded).collect::<Result<Vec<_>, _>>()?;
        let json = JsonRows::new(&rows);
        let render = |row| {
            self.filters.iter().zip(&filtered).all(|((_, wanted), values)| values.value(row) == wanted).then(|| {
                let mut text = Vec::new();
                json.write_row(row, &mut text);
                text
            })
        };
        Ok((0..rows.num_rows()).map(render).collect())
    }
}

/// Up to `wanted` entries, and fewer where they are large.
fn take_chunk(entries: &mut impl Iterator<Item = Result<Entry>>, wanted: usize) -> Result<Vec<Entry>> {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    while chunk.len() < wanted
        && bytes < PAGE_BYTES
        && let Some(entry) = entries.next().transpose()?
    {
        bytes += entry.1.len();
        chunk.push(entry);
    }
    Ok(chunk)
}

fn merged(mut shards: Vec<impl Iterator<Item = Result<Entry>>>) -> Result<impl Iterator<Item = Result<Entry>>> {
    let mut heads = BinaryHeap::new();
    for (shard, entries) in shards.iter_mut().enumerate() {
        heads.extend(entries.next().transpose()?.map(|entry| Reverse((entry, shard))));
    }
    Ok(std::iter::from_fn(move || {
        let Reverse((entry, shard)) = heads.pop()?;
        Some(shards[shard].next().transpose().map(|next| {
            heads.extend(next.map(|next| Reverse((next, shard))));
            entry
        }))
    }))
}
