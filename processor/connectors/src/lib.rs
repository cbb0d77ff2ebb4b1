//! What tables read and write: formats, files and generated rows.

mod spec;

pub use spec::*;
