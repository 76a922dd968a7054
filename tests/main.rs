//! Tests of the real `freshet` binary. They are one program, so that it is linked once.

mod access;
mod bad_days;
mod bad_records;
mod chaos;
mod cli;
mod cluster;
mod databases;
mod differential;
mod doctor;
mod examples;
mod functions;
mod inputs;
mod inspect;
mod kafka;
mod left_out;
mod lookups;
mod metrics;
mod mirror;
mod processing_time;
mod recovery;
mod secrets;
mod sql;
mod support;
mod upgrade;
mod warehouse;
mod windows;
