//! Reads a view's rows from its shards' stores, as JSON. Rows come in key order, merged across shards.

mod filter;
mod open;
mod page;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use trift_config::job::MAX_KEY_BYTES;
use trift_connectors::JsonRows;
use trift_dataflow::{CountedRow, Entry, Graph, Keyspace, OpenWindows, RowDecoder, View, encode_rows, shard_of};

use self::filter::Filter;
pub(crate) use self::filter::{Comparison, Condition};
pub(crate) use self::open::TooManyOpen;
pub(crate) use self::page::{Cursor, Page};
use crate::store::{Access, ShardStore, Snapshot};

/// A page ends early, with a cursor, once it has read or written this much. That bounds each request's time and memory.
const PAGE_BYTES: usize = 16 << 20;
/// Rendering a chunk takes several times its size.
const CHUNK_BYTES: usize = 1 << 20;
/// Entries decoded at once.
const CHUNK_ENTRIES: usize = 1024;

type Entries = Box<dyn Iterator<Item = Result<Entry>>>;

/// The rows of one view that meet some conditions.
pub(crate) struct ViewQuery {
    view: View,
    filters: Vec<Filter>,
    /// Set if the rows of windows that have not closed are wanted too.
    open: Option<OpenWindows>,
}

impl ViewQuery {
    /// The error is for the client.
    pub(crate) fn new(view: &View, conditions: &[Condition]) -> Result<Self, String> {
        let filters = conditions.iter().map(|condition| Filter::new(view, condition)).collect::<Result<_, _>>()?;
        Ok(Self { view: view.clone(), filters, open: None })
    }

    /// The error is for the client.
    pub(crate) fn with_open_windows(self, graph: &Arc<Graph>) -> Result<Self, String> {
        let open = OpenWindows::of(graph, &self.view).ok_or_else(|| {
            format!(
                "view `{}` does not take `open=true`, which is for a window aggregation that is followed only by \
                 SELECT, WHERE, UNNEST, or UNION ALL with one that it neither reads nor feeds",
                self.view.name
            )
        })?;
        Ok(Self { open: Some(open), ..self })
    }

    pub(crate) fn keyspace(&self) -> Keyspace {
        Keyspace::keyed(self.view.operator)
    }

    pub(crate) fn is_keyed(&self) -> bool {
        self.view.key.is_some()
    }

    /// The start of the key that the filters fix, and the key's first column after that, if it has one.
    fn key_prefix(&self) -> (Vec<u8>, Option<usize>) {
        let key = self.view.key.as_deref().unwrap_or_default();
        let fixed = |column: &usize| self.filters.iter().filter(|it| it.column == *column).find_map(Filter::only_value);
        let parts: Vec<_> = key.iter().map_while(fixed).collect();
        (parts.concat(), key.get(parts.len()).copied())
    }

    /// The only key that can match. An open window lies with its aggregate's key, and not with the view's.
    fn whole_key(&self) -> Option<Vec<u8>> {
        let (prefix, rest) = self.key_prefix();
        (self.is_keyed() && rest.is_none() && self.open.is_none()).then_some(prefix)
    }

    pub(crate) fn is_lookup(&self) -> bool {
        self.whole_key().is_some()
    }

    /// Those of `count` shards that may have rows.
    pub(crate) fn shards(&self, count: usize) -> Vec<usize> {
        self.whole_key().map_or_else(|| (0..count).collect(), |key| vec![shard_of(&key, count)])
    }

    /// One page of some of those shards' state, each with its index. A whole key costs one look-up.
    pub(crate) fn page(&self, stores: &[(usize, &ShardStore, Access)], from: &Cursor, limit: usize) -> Result<Page> {
        if let (Some(key), [(_, store, access)]) = (self.whole_key(), stores) {
            let store_key = self.keyspace().store_key(&key);
            let value = store.read(&store_key, *access)?.filter(|_| key >= from.key);
            return self.fill_page(value.map(|value| Ok((store_key, value))).into_iter(), from, limit);
        }
        let snapshots = stores.iter().map(|(_, store, access)| store.snapshot(*access, None));
        let snapshots = snapshots.collect::<Result<Vec<_>>>()?;
        let Some(windows) = &self.open else { return self.page_of(&snapshots, from, limit) };
        // Shard by shard, so that only one's open rows are in memory.
        let mut page = Page::default();
        for (&(shard, ..), snapshot) in stores.iter().zip(snapshots) {
            let open = open::entries(windows, &snapshot, (!self.is_keyed()).then_some(shard))?;
            page = Page::merge(vec![page, self.page_with(&[snapshot], open, from, limit)?], limit);
        }
        Ok(page)
    }

    pub(crate) fn page_of(&self, snapshots: &[Snapshot], from: &Cursor, limit: usize) -> Result<Page> {
        self.page_with(snapshots, Vec::new(), from, limit)
    }

    /// `open` is in key order.
    fn page_with(&self, snapshots: &[Snapshot], mut open: Vec<Entry>, from: &Cursor, limit: usize) -> Result<Page> {
        let (prefix, next_column) = self.key_prefix();
        let (prefix, from_key) = (self.keyspace().store_key(&prefix), self.keyspace().store_key(&from.key));
        let bounding = || self.filters.iter().filter(|filter| Some(filter.column) == next_column);
        let mut start = bounding().map(|filter| [&prefix[..], &filter.least].concat()).fold(from_key, Ord::max);
        let end = bounding().filter_map(|filter| Some([&prefix[..], filter.end.as_ref()?].concat())).min();
        // No stored key is longer, and the store takes no bound that is.
        start.truncate(Keyspace::LEN + MAX_KEY_BYTES);
        if prefix.len() > Keyspace::LEN + MAX_KEY_BYTES {
            return Ok(Page::default());
        }
        open.retain(|(key, _)| key.starts_with(&prefix) && *key >= start);
        let stored = snapshots.iter().map(|snapshot| Box::new(snapshot.entries(&prefix, &start)) as Entries);
        let entries = merged(stored.chain([Box::new(open.into_iter().map(Ok)) as Entries]).collect())?;
        let is_past = |entry: &Result<Entry>| matches!((entry, &end), (Ok((key, _)), Some(end)) if key >= end);
        self.fill_page(entries.take_while(|entry| !is_past(entry)), from, limit)
    }

    fn fill_page(&self, mut entries: impl Iterator<Item = Result<Entry>>, from: &Cursor, limit: usize) -> Result<Page> {
        let (mut page, mut bytes) = (Page::default(), 0);
        loop {
            let wanted = if bytes == 0 { CHUNK_ENTRIES.min(limit + 1) } else { CHUNK_ENTRIES };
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
                    page.rows.push((Cursor { key: key.to_vec(), copies_shown }, json.clone()));
                    (bytes, copies_shown) = (bytes + key.len() + json.len(), copies_shown + 1);
                }
                bytes += value.len();
            }
        }
    }

    /// The JSON of each encoded row that passes the filters.
    pub(crate) fn render<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Option<Vec<u8>>>> {
        let rows =
            RecordBatch::try_new(self.view.schema.clone(), RowDecoder::for_schema(&self.view.schema)?.decode(rows)?)?;
        let encoded = |filter: &Filter| encode_rows(&rows.columns()[filter.column..=filter.column], rows.num_rows());
        let filtered = self.filters.iter().map(encoded).collect::<Result<Vec<_>, _>>()?;
        let json = JsonRows::new(&rows);
        let render = |row| {
            self.filters.iter().zip(&filtered).all(|(filter, values)| filter.admits(values.value(row))).then(|| {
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
        && bytes < CHUNK_BYTES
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
