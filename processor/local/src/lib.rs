//! Runs a job over bounded input in one process, with no broker.
