//! A coordinator's HTTP API and console.
