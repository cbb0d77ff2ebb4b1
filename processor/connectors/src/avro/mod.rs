//! The formats `avro-confluent` and `debezium-avro-confluent`: a zero byte, a schema's id, and a value of that schema.
//!
//! Nothing here calls a registry. The caller looks up and registers schemas for it.

mod compile;
mod cursor;
mod debezium;
mod decimal;
mod derive;
mod identity;
mod read;
mod schema;
mod steps;
mod wire;
mod write;
mod write_plan;

pub(crate) use read::AvroReader;
pub use read::Registered;
pub(crate) use write_plan::AvroWriter;
pub use write_plan::{check_avro_schema, check_avro_writing};
