//! A processor node: shards, their state and the REST API.
