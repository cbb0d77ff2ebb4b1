//! The client of schema registries.
//!
//! Only a registry's own word that it lacks a schema costs a record. Any other failure fails the step, which is repeated.

mod api;
mod directory;
mod transport;

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use trift_connectors::{AvroOptions, Encoder, RecordLayout, Registered};

use self::api::Registry;
pub(crate) use self::directory::Directory;
use crate::node::Node;

/// The registries of one source or sink of a shard, by the table's `url`. Every call blocks.
pub(crate) struct Registries {
    node: Arc<Node>,
    chosen: BTreeMap<Option<String>, Registry>,
}

impl Registries {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { node, chosen: BTreeMap::new() }
    }

    fn of(&mut self, options: &AvroOptions) -> Result<&mut Registry> {
        Ok(match self.chosen.entry(options.url.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let route = self.node.route_to_registry(options.url.as_deref())?.map_err(|refusal| anyhow!(refusal))?;
                place.insert(Registry::new(self.node.registries.transport(route)?))
            }
        })
    }

    /// For records that have just been fetched: what was missing before them may have been registered since.
    pub(crate) fn look_up_afresh(&mut self) -> impl FnMut(&AvroOptions, u32) -> Result<Registered> {
        self.chosen.values_mut().for_each(Registry::forget_misses);
        |options, id| self.of(options)?.schema(id).with_context(|| format!("cannot get the Avro schema {id}"))
    }

    /// With its schemas registered, if it writes Avro.
    pub(crate) fn encoder(mut self, topic: &str, layout: &RecordLayout) -> Result<Encoder> {
        let mut encoder = Encoder::new(layout);
        let registered = encoder.register_schemas(topic, |options, subject, schema| {
            let id = self.of(options).and_then(|registry| registry.register(subject, schema));
            id.map_err(|error| format!("cannot register the Avro schema of subject `{subject}`: {error:#}"))
        });
        registered.map(|()| encoder).map_err(|reason| anyhow!(reason))
    }
}
