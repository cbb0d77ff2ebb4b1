//! Tests of the `trift` binary as its users meet it: real processes on loopback, a real Kafka client, and HTTP.
//!
//! They are one test program, because each further one would cost another link. No test asserts how long anything
//! takes: they poll, with deadlines that suit a debug build on a loaded machine.

mod bad_records;
mod bounded_topics;
mod change_data;
mod cluster;
mod dead_letters;
mod examples;
mod file_jobs;
mod fixtures;
mod formats;
mod gateway;
mod graphs;
mod inputs;
mod job_commands;
mod jobs;
mod learning;
mod monitoring;
mod open_windows;
mod processors;
mod queries;
mod recovery;
mod run;
mod rust_jobs;
mod start_up;
mod support;
mod topics;
mod upserts;
mod views;
mod watch;
mod why;
mod windows;
